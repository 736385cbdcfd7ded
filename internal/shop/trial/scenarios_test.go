package trial

import (
	"context"
	"database/sql"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A scriptedRun is one side of a scenario, whose requests a test sends in an order of its choice.
type scriptedRun struct {
	*stage
	t       *testing.T
	clock   *lardertest.Clock // nil in the outage
	request func(i int) error

	pendingRequests sync.WaitGroup
	isBlocking      atomic.Bool
	blockedCount    atomic.Int64
	unblocked       chan struct{}
}

// attach replaces the schedule of s with script, and its query time with none.
func (r *scriptedRun) attach(s *stage, script func(*scriptedRun)) {
	r.stage, r.unblocked = s, make(chan struct{})
	s.table.delay = func(ctx context.Context) {
		if r.isBlocking.Load() {
			r.blockedCount.Add(1)
			select {
			case <-r.unblocked:
			case <-ctx.Done():
			}
		}
	}
	s.drive = func(_ context.Context, _ []time.Duration, request func(int) error) {
		r.request = request
		s.meter.start()
		script(r)
	}
}

// send sends the requests first to first+count-1, one after another.
func (r *scriptedRun) send(first, count int) {
	r.t.Helper()
	for i := range count {
		if err := r.request(first + i); err != nil {
			assert.ErrorIs(r.t, err, larder.ErrNotFound)
		}
	}
}

// startBlocked starts the requests first to first+count-1, and blocks all queries until unblock.
func (r *scriptedRun) startBlocked(first, count int) {
	r.isBlocking.Store(true)
	for i := range count {
		r.pendingRequests.Go(func() {
			if err := r.request(first + i); err != nil {
				r.t.Errorf("request %d: %v", first+i, err)
			}
		})
	}
}

func (r *scriptedRun) unblock() {
	close(r.unblocked)
	r.pendingRequests.Wait()
}

func (r *scriptedRun) countQueries() int { return r.meter.outcome().Queries }

func (r *scriptedRun) waitForQueries(count int) {
	r.t.Helper()
	assert.WaitUntil(r.t, "the expected queries have started", func() bool { return r.countQueries() >= count })
}

// selectExpected returns the value that is expected on this side.
func (r *scriptedRun) selectExpected(plain, cached int) int {
	if r.withLarder {
		return cached
	}
	return plain
}

var scripts = map[string]func(*scriptedRun){
	"stampede": func(r *scriptedRun) {
		r.startBlocked(0, 200)
		r.waitForQueries(r.selectExpected(200, 1))
		r.unblock()
		assert.Equal(r.t, r.countQueries(), r.selectExpected(200, 1))
	},
	"flood": func(r *scriptedRun) {
		r.send(0, 200)
		if !r.withLarder {
			assert.Equal(r.t, r.countQueries(), 180)
		} else if r.countQueries() > 18 { // the Bloom filter has false positives
			r.t.Errorf("180 absent ids made %d queries, expected at most 18", r.countQueries())
		}
	},
	"expiry": func(r *scriptedRun) { // the TTL is an hour
		r.send(0, 100) // waits for the fills, whose tokens would expire below
		r.clock.Advance(51 * time.Minute)
		r.startBlocked(0, 100)
		r.pendingRequests.Wait() // no reader waits for the database
		if r.withLarder {
			r.waitForQueries(1) // a background refresh
		} else {
			assert.Equal(r.t, r.countQueries(), 0)
			r.clock.Advance(10 * time.Minute)
			r.startBlocked(100, 100)
			r.waitForQueries(100)
		}
		r.unblock()
	},
	"race": func(r *scriptedRun) {
		findRequest := func(expectedIsWrite bool) int {
			for i := 0; ; i++ {
				if id, isWrite := chooseRaceRequest(i); id == 0 && isWrite == expectedIsWrite {
					return i
				}
			}
		}
		read, write := findRequest(false), findRequest(true)
		r.send(write, 1) // the row is now uncached
		r.startBlocked(read, 1)
		assert.WaitUntil(r.t, "the reader has the old value", func() bool { return r.blockedCount.Load() == 1 })
		r.isBlocking.Store(false)
		r.send(write, 1)
		r.unblock()
		r.send(read, 1)
		assert.Equal(r.t, r.meter.outcome().Stale, r.selectExpected(1, 0))
	},
	"sale": func(r *scriptedRun) {
		r.startBlocked(0, units+10)
		r.waitForQueries(r.selectExpected(units+10, 1))
		r.unblock()
		assert.Equal(r.t, r.meter.outcome().Oversold, r.selectExpected(10, 0))
		assert.Equal(r.t, r.countQueries(), r.selectExpected(units+10, units))
	},
	"outage": func(r *scriptedRun) {
		const readCount = 10 // each row on each node
		waitForNodes := func(description string, condition func(larder.Health) bool) {
			assert.WaitUntil(r.t, description, func() bool { return condition(r.nodes[0].Health()) && condition(r.nodes[1].Health()) })
		}
		waitForNodes("both nodes have a lease", func(h larder.Health) bool { return h.Lease })
		r.send(cutRequest, 1)
		waitForNodes("both nodes are on the witness", func(h larder.Health) bool { return h.OnWitness })
		r.send(writeRequest, 1)
		time.Sleep(propagationTime) // from now on, the old value counts as stale
		if r.withLarder {
			assert.WaitUntil(r.t, "every read is a hit with Redis down", func() bool {
				queryCount := r.countQueries()
				r.send(0, readCount)
				return r.countQueries() == queryCount
			})
			r.send(restoreRequest, 1)
			waitForNodes("both nodes are back on Redis", func(h larder.Health) bool { return h.Lease && !h.OnWitness })
			r.send(0, readCount)
			assert.Equal(r.t, r.meter.outcome().Stale, 0)
			return
		}
		queryCount := r.countQueries()
		r.send(0, 2)
		assert.Equal(r.t, r.countQueries(), queryCount+2)
		r.send(restoreRequest, 1)
		assert.WaitUntil(r.t, "Redis returns the old value", func() bool {
			r.send(0, 1)
			return r.meter.outcome().Stale > 0
		})
	},
}

func openDatabase(t *testing.T) *sql.DB {
	source := dburl.File(filepath.Join(t.TempDir(), "trial.db"))
	source.DSN += "&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)"
	db := assert.Must(source.Open())
	t.Cleanup(func() { db.Close() })
	assert.Must(db.ExecContext(t.Context(), `CREATE TABLE shop_trial (run TEXT, id INTEGER, amount INTEGER, created BIGINT, PRIMARY KEY (run, id))`))
	return db
}

func runScript(t *testing.T, scenario Scenario, withLarder bool) {
	runner := New(openDatabase(t), func(query string) string { return query }, Servers{})
	run, script, play := &scriptedRun{t: t}, scripts[scenario.Name], scenario.play
	if scenario.Name == "expiry" {
		play = func(ctx context.Context, s *stage) error { return expiry(ctx, s, time.Hour) }
	}
	scenario.play = func(ctx context.Context, s *stage) error {
		run.attach(s, script)
		return play(ctx, s)
	}
	if scenario.relayed {
		redis := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
		runner.servers.Outage = larder.Config{Redis: redis.URL(), Namespace: "try", Logger: slog.New(slog.DiscardHandler)}
		_, err := runner.play(t.Context(), scenario, withLarder)
		assert.NoError(t, err)
	} else {
		// Neither side takes a slow reply for an outage.
		fleet, s := lardertest.NewFleet(t), runner.newStage(withLarder)
		run.clock, s.redisTimeout, s.nodes = fleet.Clock, time.Minute, [2]*larder.Client{fleet.Client(), fleet.Client()}
		assert.NoError(t, scenario.play(t.Context(), s))
	}
	assert.Equal(t, run.request != nil, true) // the script has run
}

func TestEachTrialShowsItsEffect(t *testing.T) {
	for _, scenario := range Scenarios {
		for side, withLarder := range map[string]bool{"plain": false, "larder": true} {
			t.Run(scenario.Name+"/"+side, func(t *testing.T) {
				t.Parallel()
				runScript(t, scenario, withLarder)
			})
		}
	}
}
