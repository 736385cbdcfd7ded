// Package trial is the shop's "try it" page. It puts the same traffic on hand-written cache-aside
// code and on Larder, against the real database and Redis, and measures what happens.
//
// A run touches only its own rows of shop_trial and its own keys, and removes or expires them.
package trial

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
)

// The errors of Run that are the caller's doing.
var (
	ErrUnknown = errors.New("no such scenario")
	ErrBusy    = errors.New("too many runs are waiting; try again in a minute")
)

// runLimit ends a run that a slow machine or server has drawn out.
const runLimit = time.Minute

// maxRuns bounds the runs that are under way or waiting.
const maxRuns = 16

// Servers says where runs find Redis. Give each a namespace that nothing else uses.
type Servers struct {
	Caches larder.Config
	Sale   larder.Config // a Redis that does not evict
	Outage larder.Config // one server at a redis:// URL, since the run reaches it through a relay
}

// A Scenario is one kind of trouble.
type Scenario struct {
	Name, Title, Story string
	Plain, Larder      string // what each side's code does

	servers func(Servers) larder.Config // nil: Caches
	relayed bool
	play    func(context.Context, *stage) error
}

// Result has what the same traffic did to each side.
type Result struct {
	Plain  Outcome `json:"plain"`
	Larder Outcome `json:"larder"`
	// Summary says in sentences what differed.
	Summary string `json:"summary"`
}

// A Runner runs one scenario at a time.
type Runner struct {
	db       *sql.DB
	bind     func(string) string
	servers  Servers
	id       string
	running  chan struct{} // holds a token during a run
	runCount atomic.Int64  // under way or waiting
}

// New returns a Runner. bind adapts a query written with ? for its parameters to db.
func New(db *sql.DB, bind func(query string) string, servers Servers) *Runner {
	return &Runner{db: db, bind: bind, servers: servers, id: newID(), running: make(chan struct{}, 1)}
}

func newID() string { return rand.Text()[:12] }

// Run plays the named scenario with plain code, and then with Larder. It first waits for earlier runs.
func (r *Runner) Run(ctx context.Context, name string) (result Result, err error) {
	i := slices.IndexFunc(Scenarios, func(s Scenario) bool { return s.Name == name })
	if i < 0 {
		return result, ErrUnknown
	}
	defer r.runCount.Add(-1)
	if r.runCount.Add(1) > maxRuns {
		return result, ErrBusy
	}
	select {
	case r.running <- struct{}{}:
		defer func() { <-r.running }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()

	if result.Plain, err = r.play(ctx, Scenarios[i], false); err != nil {
		return result, fmt.Errorf("with plain code: %w", err)
	}
	if result.Larder, err = r.play(ctx, Scenarios[i], true); err != nil {
		return result, fmt.Errorf("with Larder: %w", err)
	}
	result.Summary = summarize(result.Plain, result.Larder)
	return result, nil
}

// A stage is what one side of a run plays on: two instances, a table and a meter, all new.
type stage struct {
	withLarder bool
	runner     string
	nodes      [2]*larder.Client
	relay      *relay // between the nodes and Redis, if the scenario cuts them off
	table      *table
	meter      *meter

	redisTimeout time.Duration // of the plain code
	// drive sends the scenario's requests. Tests replace it, to force one order of events.
	drive func(ctx context.Context, times []time.Duration, request func(i int) error)
}

// newStage returns a stage that lacks only its nodes.
func (r *Runner) newStage(withLarder bool) *stage {
	m := &meter{}
	return &stage{
		withLarder: withLarder, runner: r.id, meter: m, redisTimeout: redisTimeout, drive: m.drive,
		table: &table{
			db: r.db, bind: r.bind, run: newID(), meter: m, slots: make(chan struct{}, connections),
			delay: func(ctx context.Context) { sleep(ctx, queryTime) },
		},
	}
}

func (r *Runner) play(ctx context.Context, scenario Scenario, withLarder bool) (_ Outcome, err error) {
	s := r.newStage(withLarder)
	defer func() { err = errors.Join(err, s.table.drop(ctx)) }()

	config := r.servers.Caches
	if scenario.servers != nil {
		config = scenario.servers(r.servers)
	}
	if config.Redis == "" {
		return Outcome{}, errors.New("no Redis is configured for this scenario")
	}
	if scenario.relayed {
		if s.relay, config.Redis, err = startRelay(config.Redis); err != nil {
			return Outcome{}, err
		}
		defer s.relay.close()
		// Every node of a namespace must have the same witness, and the other scenarios have none.
		config.Witness, config.Namespace = r.db, config.Namespace+"-outage"
	}
	for i := range s.nodes {
		if s.nodes[i], err = larder.Open(ctx, config); err != nil {
			return Outcome{}, err
		}
		defer s.nodes[i].Close()
	}
	if err := waitUntilReady(ctx, s.nodes[0]); err != nil {
		return Outcome{}, fmt.Errorf("reaching Redis: %w", err)
	}
	if err := scenario.play(ctx, s); err != nil {
		return Outcome{}, err
	}
	return s.meter.outcome(), ctx.Err()
}

// waitUntilReady waits out the first second of a new namespace, in which nothing is cached. It fails if Redis is down.
func waitUntilReady(ctx context.Context, node *larder.Client) error {
	for {
		if err := node.Redis().Ping(ctx).Err(); err != nil {
			return err
		}
		if err := node.InvalidateTags(ctx, "ready"); !errors.Is(err, larder.ErrPending) || !sleep(ctx, step) {
			return err
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
