// Package simulation runs the real protocol machine and the real Lua script against a simulated
// Redis, witness, network and clock. A seed determines the whole run, so a failure replays exactly.
//
// After every event it checks each read that could start, against the versions whose invalidation
// has returned nil. After the faults it checks that the fleet recovers.
package simulation

import (
	"container/heap"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// Options adds observers to a run, and does not change it.
type Options struct {
	// Log receives a line for each fault, write and call.
	Log io.Writer
	// OnCall is called for each run of the script, with the hash before and after it.
	OnCall func(before, after map[string]string, args, reply, published []string)
}

// Result describes a run.
type Result struct {
	Scenario               string
	Failure                string // empty if every check passed
	Hits, Loads, Confirmed int
	Digest                 uint64 // of every call and its time
}

type simulation struct {
	Options
	interpreter *Interpreter
	random      *rand.Rand
	now         time.Duration
	events      eventQueue
	eventCount  uint64
	result      Result
	digest      xxhash.Digest

	primary      *server // the one that a survey finds
	serverCount  int
	nodes        []*node
	latency      time.Duration
	format       protocol.Format
	witness      Witness
	lostBranches []branch
	lastLoss     time.Duration

	versions, required [keyCount]int // in the database; and the latest whose invalidation has returned nil
	entries            []entry       // in Redis's data shards
	abandonsWrites     bool
	writesEnd          time.Duration
	pendingCount       int
	longestWrite       time.Duration
}

// Run plays one seed.
func Run(interpreter *Interpreter, seed uint64, options Options) Result {
	s := &simulation{Options: options, interpreter: interpreter, random: rand.New(rand.NewPCG(seed, 0)), latency: 200 * time.Microsecond}
	s.digest.Reset()
	s.primary = s.newServer(map[string]string{})
	scenario := pickScenario(seed)
	s.format, s.result.Scenario = scenario.format, scenario.name+", format "+scenario.format.EncodeFormat()
	scenario.play(s)
	s.checkRecovery()
	s.result.Digest = s.digest.Sum64()
	return s.result
}

func (s *simulation) logf(format string, args ...any) {
	if s.Log != nil {
		fmt.Fprintf(s.Log, "%9.4f %s\n", s.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

func (s *simulation) fail(format string, args ...any) {
	if s.result.Failure == "" {
		s.result.Failure = fmt.Sprintf("at %v: %s", s.now, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) pickDuration(low, high time.Duration) time.Duration {
	return low + time.Duration(s.random.Int64N(int64(high-low)+1))
}

func (s *simulation) requireVersion(key, version int) {
	s.required[key] = max(s.required[key], version)
	for _, n := range s.nodes {
		n.checkLeasedReads()
	}
}

func (s *simulation) runScript(srv *server, caller *node, args []string) []string {
	var before map[string]string
	if s.OnCall != nil {
		before = maps.Clone(srv.hash)
	}
	var published []string
	reply, err := s.interpreter.Run(srv.hash, args, func(message string) { published = append(published, message) })
	if err != nil {
		s.fail("the script failed: %v", err)
	}
	for _, message := range published {
		for _, sub := range srv.subscriptions {
			sub.deliver(func() { sub.subscriber.Message(message) })
		}
	}
	if s.OnCall != nil {
		s.OnCall(before, srv.hash, args, reply, published)
	}
	if s.Log != nil {
		s.logf("%s calls %s with %q: %q", caller.name, srv.route.id, args, reply)
	}
	for _, field := range append(reply[:len(reply):len(reply)], args[6]) {
		_, _ = s.digest.WriteString(field)
	}
	maxSnapshots, interval := 4, 8
	if s.format.HiddenID {
		maxSnapshots, interval = 32, 3
	}
	if s.random.IntN(interval) == 0 {
		srv.snapshots = append(srv.snapshots[max(len(srv.snapshots)-maxSnapshots, 0):], maps.Clone(srv.hash))
	}
	return reply
}

// checkRecovery requires that, once the faults have ended, every invalidation is confirmed, every node can serve, and no pending row is left.
func (s *simulation) checkRecovery() {
	isRecovered := func() bool {
		for _, n := range s.getLiveNodes() {
			if status := n.machine.Status(); n.machine.HasUnconfirmed() || !status.Settled || status.Failure != nil || !status.CanServe {
				return false
			}
		}
		return len(s.witness.rows) == 0
	}
	s.writesEnd = s.now
	for deadline := s.now + 25*time.Second; !isRecovered() && s.result.Failure == ""; s.advance(100 * time.Millisecond) {
		if s.now > deadline {
			s.fail("the fleet has not recovered")
		}
	}
}

func (s *simulation) getLiveNodes() (live []*node) {
	for _, n := range s.nodes {
		if !n.isDead {
			live = append(live, n)
		}
	}
	return live
}

type event struct {
	at       time.Duration
	sequence uint64
	run      func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].sequence < q[j].sequence
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(*event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (s *simulation) schedule(delay time.Duration, run func()) {
	s.eventCount++
	heap.Push(&s.events, &event{s.now + delay, s.eventCount, run})
}

// advance runs the events of the next period, or until a check fails.
func (s *simulation) advance(period time.Duration) {
	end := s.now + period
	for s.result.Failure == "" && len(s.events) > 0 && s.events[0].at <= end {
		e := heap.Pop(&s.events).(*event)
		s.now = e.at
		e.run()
	}
	s.now = end
}
