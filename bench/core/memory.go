package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
)

func heapPerEntry() harness.Workload {
	const entries = largeTier / 2
	const title = "Heap per local entry, beyond what the row takes in a slice"
	w := on(1).workload("heap", title, hasLocalTier, func(s stage, l library) harness.Round {
		return func(time.Duration) (r harness.Result) {
			start := harness.Heap()
			plain := make([]Row, entries)
			for i := range plain {
				plain[i] = newRow(int64(i))
			}
			perRow := (harness.Heap() - start) / entries
			runtime.KeepAlive(plain)

			s.scoped(func(s stage) {
				start := harness.Heap()
				n := l.open(s, largeTier)
				s.fill(n, entries)
				s.fill(n, entries)
				perEntry := (harness.Heap() - start) / entries
				_, fromRedis := s.served(1, func() harness.Timing {
					return harness.Each(s.t, 1, entries, func(i int) error { return s.read(&n, int64(i)) })
				})
				if fromRedis > 0.01 {
					s.t.Fatalf("%.1f%% of the rows were not in the local tier", 100*fromRedis)
				}
				r = harness.Result{Value: perEntry - perRow}.With("with the row", perEntry)
			})
			return r
		}
	})
	w.Unit, w.LowerIsBetter, w.Once = "bytes", true, true
	return w
}

// largeLocalTier has one contender's entries in memory at a time, so that a collection is charged to it alone.
func largeLocalTier(entries int) harness.Workload {
	j, title := on(1), fmt.Sprint("Scattered local hits among ", entries, " entries, without Redis")
	j.at = nowhere
	w := j.workload(fmt.Sprint("tier", entries), title, func(l library) bool { return l.alone }, func(s stage, l library) harness.Round {
		return func(d time.Duration) (r harness.Result) {
			s.scoped(func(s stage) {
				before, n := harness.Heap(), l.open(s, 2*entries)
				filling := harness.Each(s.t, 2, entries, func(i int) error { return s.read(&n, int64(i)) })
				read := func(_, i int) error { return s.read(&n, int64(i*7919%entries)) }
				harness.Each(s.t, 1, entries, func(i int) error { return read(0, i) })
				heap := harness.Heap() - before
				hits, _ := s.served(1, func() harness.Timing { return harness.Drive(s.t, 1, 3*d, read) })
				collections := harness.Each(s.t, 1, 3, func(int) error { runtime.GC(); return nil })
				runtime.KeepAlive(n)
				r = hits.Rate().With("ms a collection", collections.Nanos().Value/1e6).With("heap, MB", heap/1e6).
					With("loads/s", filling.Rate().Value)
			})
			return r
		}
	})
	w.Once = true
	return w
}
