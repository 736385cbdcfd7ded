// Package coherence keeps the nodes that share a Redis coherent. It is where the promise is kept:
// once Invalidate has returned nil, no node serves the old value.
//
// The rules are in package protocol. This package runs them on goroutines, against Redis. Besides
// the control hash that protocol/log.lua describes, it uses these names:
//
//	{ns}:log:<database>  the channel on which records and intents are published
//	{ns}:report:<node>   a node's answer to an operator; see overview.go
//	{ns}:reporters       the nodes that have answered and are not members
//	{ns}:history:<hour>  the last state of each member in that hour; see history.go
package coherence

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/witness"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/worker"
)

// Lease is the longest that a node serves from memory without contact with Redis.
const Lease = protocol.Lease

// ErrWitness marks the errors of Join that come from Config.Witness.
var ErrWitness = errors.New("opening the witness")

// Caches is what a node keeps coherent. Reset and Apply are called one at a time, and must not call the node.
type Caches interface {
	protocol.Caches
	// Report describes each cache; with hot, its hot keys too.
	Report(hot bool) []report.Cache
}

// Config configures a Node.
type Config struct {
	Redis     *redisconn.Deployment // nil if the node is alone in its process
	Witness   *sql.DB               // may be nil
	Namespace string
	Instance  string // may be empty
	Caches    Caches
	Logger    *slog.Logger
	Trace     func(context.Context, []protocol.Change) (context.Context, func(error)) // of invalidations; may be nil

	NeverRollsBack bool // Redis's replication ids are not read
	NoLease        bool
	NewServer      bool          // see protocol.Config
	MinTimeout     time.Duration // see protocol.Config; Join also outlasts failures for that long
}

// EntryPrefix returns what the Redis keys of a cache's entries begin with.
func EntryPrefix(namespace, cache string) string { return namespace + ":c:" + cache + ":" }

// ControlKey returns the key of the hash that holds a namespace's log.
func ControlKey(namespace string) string { return "{" + namespace + "}:control" }

// A Node is one process's part in the protocol. It is safe for concurrent use.
type Node struct {
	Config
	RedisLatency        report.Timer
	invalidationLatency report.Timer

	id, controlKey, channel string
	startedAt               time.Time
	witness                 *witness.Witness // nil without Config.Witness

	ctx     context.Context // of the requests to Redis; ends at Close
	cancel  context.CancelFunc
	workers *worker.Pool

	status         atomic.Pointer[statusSnapshot]
	isBreakerOpen  atomic.Bool // reads leave Redis alone until the next renewal
	isEveryShardUp atomic.Bool

	mu           sync.Mutex // serializes the machine, and guards the rest
	machine      *protocol.Machine
	standalone   *protocol.Standalone // in place of machine, without Redis
	timer        *time.Timer
	isClosed     bool
	lastReported string
	events       eventLog

	history historyWriter
}

// A statusSnapshot is the machine's status after a renewal, for callers that take no lock.
type statusSnapshot struct {
	protocol.Status
	replaced chan struct{}
}

func (s *statusSnapshot) getLink() *redisconn.Link {
	if s.Route == nil {
		return nil
	}
	return s.Route.(*redisconn.Shard).Link
}

// Join starts a node, and waits until it can serve or has found Redis unreachable. It fails
// if ctx ends, Redis refuses the configuration, the witness is unusable, or incompatible nodes use the namespace,
// and then closes config.Redis.
func Join(ctx context.Context, config Config) (*Node, error) {
	n := &Node{Config: config, startedAt: time.Now(), workers: worker.NewPool()}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.status.Store(&statusSnapshot{replaced: make(chan struct{})})
	if config.Redis == nil {
		n.id, n.standalone = "local", protocol.NewStandalone(config.Caches, n.startedAt)
		return n, nil
	}
	format := protocol.Format{HiddenID: config.Redis.HasHiddenID()}
	if config.Witness != nil {
		var err error
		if n.witness, err = witness.Open(ctx, config.Witness, config.Namespace); err != nil {
			n.cancel()
			return nil, errors.Join(fmt.Errorf("%w: %w", ErrWitness, err), config.Redis.Close())
		}
		format.WitnessID = n.witness.ID
	}
	n.controlKey = ControlKey(config.Namespace)
	n.channel = n.getKey("log:" + strconv.Itoa(config.Redis.DB())) // channels ignore the database number
	n.mu.Lock()
	n.machine = protocol.New((*environment)(n), protocol.Config{
		Caches: config.Caches, Logger: config.Logger, Channel: n.channel, Format: format,
		NoLease: config.NoLease, NewServer: config.NewServer, MinTimeout: config.MinTimeout, Renewed: n.publishStatus,
	})
	n.id = n.machine.ID()
	n.timer = time.AfterFunc(0, n.tick)
	n.mu.Unlock()

	err := n.waitUntilJoined(ctx)
	if err == nil {
		err = n.checkPermissions(ctx)
	}
	if err != nil {
		defer n.Wait()
		return nil, errors.Join(fmt.Errorf("opening Redis: %w", err), n.Close(), config.Redis.Close())
	}
	return n, nil
}

func (n *Node) getKey(name string) string { return "{" + n.Namespace + "}:" + name }

// publishStatus runs under n.mu, after each attempt to renew.
func (n *Node) publishStatus() {
	status := &statusSnapshot{n.machine.Status(), make(chan struct{})}
	if status.Failure != nil || n.isEveryShardUp.Load() {
		n.isBreakerOpen.Store(status.Failure != nil)
	}
	previous := n.status.Swap(status)
	close(previous.replaced)
	n.recordEvents(&previous.Status, &status.Status)
	n.answerOperator(status)
}

// StatusChanged returns a channel that is closed after the next attempt to renew.
func (n *Node) StatusChanged() <-chan struct{} { return n.status.Load().replaced }

func (n *Node) waitUntilJoined(ctx context.Context) error {
	timeout := time.NewTimer(max(8*Lease, n.MinTimeout)) // outlasts the wait for an install
	defer timeout.Stop()
	for {
		status := n.status.Load()
		switch {
		case redisconn.Misconfigured(status.Failure), errors.Is(status.Failure, protocol.ErrIncompatible):
			return status.Failure
		case redisconn.Misconfigured(status.SubscriptionError):
			return status.SubscriptionError
		case status.Failure != nil && n.MinTimeout == 0, status.Active && n.NoLease && !n.Redis.HasHiddenID():
			return nil
		case status.Active && status.Subscribed && !status.LeaseEnd.IsZero() && (n.witness == nil || status.Listed || status.WitnessFailure != nil):
			return nil
		}
		select {
		case <-status.replaced:
		case <-timeout.C:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// checkPermissions sends each command that joining did not, to no effect, so that an ACL that
// forbids one fails now and not at the first write.
func (n *Node) checkPermissions(ctx context.Context) error {
	link := n.Link()
	if link == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*n.ReadTimeout())
	defer cancel()
	entry, pipe := EntryPrefix(n.Namespace, "")+n.id, link.Redis.Pipeline()
	for _, args := range [][]any{
		{"set", entry, "", "xx"}, {"pexpire", entry, 1}, {"mget", entry}, {"getex", entry}, {"del", entry}, {"unlink", entry},
		{"hkeys", n.getKey("reporters")}, {"publish", n.channel, ""}, {"eval", "return 0", 1, entry},
		{"eval", "return 0", 3, entry, entry + "a", entry + "b"}, // a sharded server refuses it, which redisconn notes
	} {
		pipe.Do(ctx, args...)
	}
	commands, _ := pipe.Exec(ctx)
	for _, command := range commands {
		if redisconn.Misconfigured(command.Err()) {
			return fmt.Errorf("%s %s: %w", command.Name(), command.Args()[1], command.Err())
		}
	}
	return nil
}

// Link returns the connections for reads and fills, or nil if they should leave Redis alone.
func (n *Node) Link() *redisconn.Link {
	if n.isBreakerOpen.Load() {
		return nil
	}
	return n.status.Load().getLink()
}

// OpenBreaker makes Link return nil until the next renewal, after a read has found Redis failing.
func (n *Node) OpenBreaker() { n.isBreakerOpen.Store(true) }

// IsBreakerOpen reports whether reads leave Redis alone.
func (n *Node) IsBreakerOpen() bool { return n.isBreakerOpen.Load() }

// ReadTimeout returns how long a read waits for one answer from Redis. It follows the round trip, and the node's scheduling delay.
func (n *Node) ReadTimeout() time.Duration { return cmp.Or(n.status.Load().ReadTimeout, Lease/4) }

// CanServe reports whether, at the last renewal, reads could be answered from the cache.
func (n *Node) CanServe() bool { return n.status.Load().CanServe }

// Confirmed returns a time after which a majority still named the primary with this replication id,
// or zero if they no longer do. Where two primaries cannot overlap, it is the present.
func (n *Node) Confirmed(replicationID string) time.Time {
	if !n.Redis.Overlaps() || n.NeverRollsBack || n.Redis.HasHiddenID() {
		return time.Now()
	}
	if status := n.status.Load(); status.Route != nil && slices.Contains(status.getLink().Primaries, replicationID) {
		return status.SurveyedAt
	}
	return time.Time{}
}

// Status returns the node's current state.
func (n *Node) Status() protocol.Status {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.standalone != nil {
		status := protocol.Status{Active: !n.isClosed, Settled: !n.isClosed, CanServe: !n.isClosed, Position: n.standalone.View.LogPosition()}
		if !n.isClosed {
			status.LeaseEnd = time.Now().Add(Lease)
		}
		return status
	}
	return n.machine.Status()
}

// Close stops serving, waits for its invalidations to be confirmed, and leaves, so that no writer
// waits for this node. It reports invalidations that it could not send.
func (n *Node) Close() error {
	defer n.cancel()
	defer n.recordClose()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.standalone != nil {
		n.isClosed = true
		n.standalone.Close()
		return nil
	}
	n.machine.BeginClose()
	for began := time.Now(); !n.machine.IsDrained(); {
		timeout := 4*Lease + n.MinTimeout
		if status := n.machine.Status(); status.Failure != nil {
			if timeout = Lease / 5; n.witness != nil && status.WitnessFailure == nil && n.machine.HasUnsent() {
				timeout = 2 * Lease
			}
		} else if !n.machine.HasUnconfirmed() {
			timeout = n.ReadTimeout()
		}
		if time.Since(began) > timeout {
			break
		}
		n.mu.Unlock()
		time.Sleep(200 * time.Microsecond)
		n.mu.Lock()
	}
	var err error
	if n.machine.HasUnsent() {
		cause := cmp.Or(n.machine.Status().Failure, errors.New("they were not confirmed in time"))
		err = fmt.Errorf("larder: closed with invalidations unsent, so other nodes may serve old values until they expire: %w", cause)
	}
	n.machine.Stop()
	n.isClosed = true
	n.timer.Stop()
	return err
}

// Wait returns once the node's goroutines have ended, and then releases the witness's connection.
// Call it once, after closing the node and then its Redis.
func (n *Node) Wait() {
	if <-n.workers.Close(); n.witness != nil {
		n.witness.Close()
	}
}
