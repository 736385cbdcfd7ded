package main

import (
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func (j job) invalidation() harness.Workload {
	const title = "Invalidate a row that two nodes hold; only Larder waits for the other node"
	return j.workload("invalidate", title, anyLibrary, func(s stage, l library) harness.Round {
		writer, other := l.open(s, usualTier), l.open(s, usualTier)
		count := min(5000, 500*j.goroutines)
		if j.at == far {
			count = 20 * j.goroutines
		}
		return func(d time.Duration) harness.Result {
			var total harness.Timing
			for start := time.Now(); time.Since(start) < d; {
				// Peers' other nodes keep the old row, so the writer goes first and loads it again.
				s.fill(writer, count)
				s.fill(other, count)
				total = total.Plus(harness.Each(s.t, j.goroutines, count, func(i int) error { return writer.invalidate(s.ctx, int64(i)) }))
				if left := s.stored(writer, 0, int64(count)); left > 0 {
					s.t.Fatalf("%d invalidated rows are still in Redis", left)
				}
			}
			return total.Rate()
		}
	})
}

// A request is one step of a trace.
type request struct {
	id    int32 // numbered from 0 in order of first use
	write bool
}

// readTrace returns the requests of the trace, of which a seeded 1% are writes.
func readTrace(name string) ([]request, error) {
	f, err := os.Open(filepath.Join(*traces, name+".bin.gz"))
	if err != nil {
		return nil, fmt.Errorf("%w; name the folder with -traces", err)
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(unzipped)
	requests, ids, random := make([]request, len(data)/4), map[uint32]int32{}, rand.New(rand.NewPCG(1, 2))
	for i := range requests {
		key := binary.BigEndian.Uint32(data[4*i:])
		if _, ok := ids[key]; !ok {
			ids[key] = int32(len(ids))
		}
		requests[i] = request{ids[key], random.IntN(100) == 0}
	}
	return requests, err
}

// replay gives each contender the same requests from a cold start, up to 1,300,000 for each second of -round, because
// with a time limit the faster one would also be the warmer one.
func replay(trace string) harness.Workload {
	w := harness.Workload{Name: "trace-" + trace, Title: "The " + trace + " trace from cold: 2 nodes, 64 goroutines, 1 ms loads, 1% writes"}
	for _, l := range rows.libraries() {
		w.Contenders = append(w.Contenders, harness.Contender{Name: l.name, Setup: func(t testserver.T) harness.Round {
			requests, err := readTrace(trace)
			harness.Check(t, err)
			return func(d time.Duration) (r harness.Result) {
				count := min(len(requests), int(1_300_000*d.Seconds()))
				harness.Check(t, testserver.Run(func(t testserver.T) { r = newStage(t, near).replay(l, requests[:count]) }))
				return r
			}
		}})
	}
	return w
}

// replay counts a read as stale if it returns a version whose invalidation had returned before the read began.
func (s stage) replay(l library, requests []request) harness.Result {
	s.db.delay, s.db.versions = time.Millisecond, make([]atomic.Int64, len(requests))
	oldestAllowed := make([]atomic.Int64, len(requests))
	nodes := [2]node{l.open(s, usualTier), l.open(s, usualTier)}
	var stale atomic.Int64
	m := harness.Each(s.t, 64, len(requests), func(i int) error {
		n, id := &nodes[i%2], int64(requests[i].id)
		if requests[i].write {
			version := s.db.versions[id].Add(1)
			err := n.invalidate(s.ctx, id)
			for old := oldestAllowed[id].Load(); old < version && !oldestAllowed[id].CompareAndSwap(old, version); {
				old = oldestAllowed[id].Load()
			}
			return err
		}
		oldest := oldestAllowed[id].Load()
		version, err := n.get(s.ctx, id)
		if version < oldest {
			stale.Add(1)
		}
		return err
	})
	return m.Rate().With("loads", float64(s.db.loads.Load())).
		WithSum("stale reads", float64(stale.Load())).WithSum("of requests", float64(len(requests)))
}
