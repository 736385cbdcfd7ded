// Package checker tests Larder's promise from outside. It runs node processes against a real Redis
// and PostgreSQL, breaks things while they read and write, and reports each read that returned
// what a finished invalidation had removed.
//
// A round starts PostgreSQL, a Redis deployment and three node processes, each behind its own proxy.
// After each fault it waits until every node serves from its cache again. faults.go lists the faults.
// Half of those of a Redis server come just after a node has been cut off, while its lease still runs.
//
// Every row has a version that rises with each write, and "not found" is version 0. The nodes read
// plain, tagged, dependent, refreshed and guarded entries, and write in every way that Larder offers.
// Loaders sleep at random, so that writes overtake them. Half the readers keep to rows that are seldom
// written, and the others favour the row last invalidated. One node has almost no memory tier, and
// readers slow down once memory has answered eight reads for each one from Redis or the loader.
//
//   - A read is stale if it returns a lower version than a write that had finished before it began. A killed
//     writer's commit counts as finished after 3 s, or after 1.5 s if it left a pending row on the witness.
//   - A read has failed if it returns an error. Its deadline is one second, which a pause of its process can exceed.
//   - A reload is a load of a plain or tagged row that returns the same version as the row's previous load.
//
// A read counts under the slowest tier that it used. A GetMany is one read.
//
// Package node is the workload, package history the record and its judge, and cmd/check the command.
// A program that calls [Run] is also its nodes, and must call node.RunIfAsked first.
package checker

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/testing/checker/history"
	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// Topology is a way to deploy Redis.
type Topology string

// The topologies.
const (
	Single   Topology = "single"
	Sentinel Topology = "sentinel"
	Cluster  Topology = "cluster"
)

// Topologies lists them all.
var Topologies = []Topology{Single, Sentinel, Cluster}

// A Round is one deployment, and the faults that befall it one after another.
type Round struct {
	Seed     uint64 // decides the victims, the lengths of faults and each goroutine's calls
	Topology Topology
	Build    testserver.Build
	Faults   []string      // from [Round.ListFaults]
	Burst    int           // how many reads from memory a reader makes, and
	Rest     time.Duration // how long it then rests
	Variant  *Variant      // nil for Larder as it is

	RedisReaders int  // reading goroutines on the node with almost no memory tier; at least 2 are used
	NoLease      bool // the first node starts with Config.NoLease
	Witness      bool // the database is also Config.Witness
	HiddenID     bool // the URL has replication_id=hidden; only for a single server
}

// String describes the deployment.
func (r Round) String() string {
	text := string(r.Topology)
	if r.HiddenID {
		text += " with a hidden id"
	}
	if r.Witness {
		text += " and a witness"
	}
	return text
}

// Result is what one or more rounds found.
type Result struct {
	history.Tally
	Faults    map[string]FaultTally // by name
	Refreshed uint64                // loads ahead of an expiry
	Rejected  uint64                // reads that the guard answered

	Violations []history.Violation `json:"-"`
	Log        string              `json:"-"` // the faults and what the nodes logged, by tick
}

// A FaultTally counts the injections of a fault, and what happened from each until the nodes had recovered.
type FaultTally struct{ Count, Reloads, FailedReads uint64 }

func (t FaultTally) add(other FaultTally) FaultTally {
	return FaultTally{t.Count + other.Count, t.Reloads + other.Reloads, t.FailedReads + other.FailedReads}
}

// run is a Round under way.
type run struct {
	Round
	*rand.Rand
	t     testserver.T
	dir   string
	board *history.Board
	own   *history.Log // the first rows, and the writes of killed nodes
	log   *os.File

	single   *testserver.Redis // one of these three is set
	sentinel *testserver.Sentinel
	cluster  *testserver.Cluster
	nodes    []*process
	witness  *testserver.Proxy // through which all nodes reach it; nil without one
}

// Run plays a round, and stops all that it started. An error means that the round could not be
// completed: a node crashed, say, or did not recover from a fault.
func Run(round Round) (result Result, err error) {
	for _, name := range round.Faults {
		if !slices.Contains(round.ListFaults(), name) {
			return result, fmt.Errorf("%s has no fault %q; it has %v", round, name, round.ListFaults())
		}
	}
	err = testserver.Run(func(t testserver.T) {
		r := &run{Round: round, Rand: rand.New(rand.NewPCG(round.Seed, 0)), t: t, dir: testserver.Dir(t)}
		t.Cleanup(func() {
			text, _ := os.ReadFile(filepath.Join(r.dir, "log")) // missing if the round failed at once
			result.Log = string(text)
		})
		r.start()
		result.Faults = map[string]FaultTally{}
		for _, name := range round.Faults {
			r.note("fault %s", name)
			reloads, failedReads := r.board.Reloads.Load(), r.board.FailedReads.Load()
			r.inject(name)
			r.awaitRecovery()
			result.Faults[name] = result.Faults[name].add(FaultTally{1, r.board.Reloads.Load() - reloads, r.board.FailedReads.Load() - failedReads})
		}
		for _, n := range r.nodes {
			n.close()
		}
		result.Refreshed, result.Rejected = r.board.Refreshed.Load(), r.board.Rejected.Load()
		tally, violations, err := history.Judge(r.dir)
		r.check(err)
		result.Tally, result.Violations = tally, violations
	})
	return result, err
}

func (r *run) start() {
	board, unmap, err := history.OpenBoard(r.dir)
	r.check(err)
	r.board = board
	r.t.Cleanup(unmap)
	r.own, err = history.NewLog(r.dir, "the checker")
	r.check(err)
	r.t.Cleanup(r.own.Close)
	r.log, err = os.OpenFile(filepath.Join(r.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	r.check(err)
	r.t.Cleanup(func() { r.log.Close() })

	db := testserver.NewDatabase(r.t, testserver.Postgres)
	_, err = db.Open().Exec(node.Schema)
	r.check(err)
	for row := uint32(1); row <= node.IntendedRow; row++ { // so that "not found" is stale for these from the start
		r.own.Add(history.Event{Kind: history.Insert, Outcome: history.Done, More: true, Row: row, Version: 1})
	}
	url, addrs := r.startRedis()
	if r.HiddenID {
		url += "?replication_id=hidden"
	}
	var witnessDSN string
	if r.Witness {
		r.witness = testserver.NewProxy(r.t, db.Addr)
		witnessDSN = r.witness.Route(db.DSN)
	}
	for i := range history.Nodes {
		n := &process{run: r, proxy: testserver.NewProxy(r.t, addrs...)}
		n.config = node.Config{Index: i, Dir: r.dir, Redis: n.proxy.Route(url), Database: db.DSN, Witness: witnessDSN, Burst: r.Burst, Rest: r.Rest}
		n.config.Readers, n.config.NoLease = 2, r.NoLease && i == 0
		if i == history.Nodes-1 { // most of its reads test the Redis tier
			n.config.LocalSize, n.config.Readers = 2, max(r.RedisReaders, 2)
		}
		n.start()
		r.nodes = append(r.nodes, n)
	}
	r.awaitRecovery()
}

func (r *run) startRedis() (url string, addrs []string) {
	o := testserver.RedisOptions{Build: r.Build, DownAfter: 1200 * time.Millisecond}
	switch r.Topology {
	case Sentinel:
		r.sentinel = testserver.StartSentinel(r.t, o)
		return r.sentinel.URL(), r.sentinel.Addrs()
	case Cluster:
		r.cluster = testserver.StartCluster(r.t, o)
		return r.cluster.URL(), r.cluster.Addrs()
	}
	r.single = testserver.StartRedis(r.t, o)
	return r.single.URL(), []string{r.single.Addr}
}

// awaitRecovery waits until Redis is whole, writes finish, and every node serves from its cache
// again. Whatever a fault has left stale is then there to be read.
func (r *run) awaitRecovery() {
	if r.sentinel != nil {
		r.sentinel.Settle()
	} else if r.cluster != nil {
		r.cluster.Settle()
	}
	r.awaitWrites(10)
	const minHitCount = 100
	for i := range r.nodes {
		hitCount := r.board.Hits[i].Load()
		r.await(fmt.Sprintf("node %d to serve from its cache", i), func() bool { return r.board.Hits[i].Load() >= hitCount+minHitCount })
	}
	r.note("recovered")
}

func (r *run) awaitWrites(n uint32) {
	tick := r.board.Tick.Load()
	r.await("writes to finish", func() bool { return r.board.Tick.Load() >= tick+n })
}

func (r *run) await(what string, done func() bool) {
	const timeout = time.Minute
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		for i, n := range r.nodes {
			if !n.Running() {
				r.t.Fatalf("node %d crashed", i)
			}
		}
		if time.Since(start) > timeout {
			r.t.Fatalf("waited %v for %s", timeout, what)
		}
	}
}

func (r *run) note(format string, args ...any) {
	fmt.Fprintf(r.log, "tick=%d %s %s\n", r.board.Tick.Load(), time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (r *run) check(err error) {
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}
