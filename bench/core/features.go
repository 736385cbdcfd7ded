package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// variant is a contender in a workload that compares Larder with itself.
func variant(name string, setup func(s stage, client *larder.Client) harness.Round) harness.Contender {
	return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
		s := newStage(t, near)
		return setup(s, s.larderClient())
	}}
}

func threeTags(id int64, _ Row) []string {
	return []string{"row:" + strconv.FormatInt(id, 10), "category:" + strconv.FormatInt(id%100, 10), "rows"}
}

func keysBelow(n int) func(context.Context) iter.Seq2[int64, error] {
	return func(context.Context) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			for id := 0; id < n && yield(int64(id), nil); {
				id++
			}
		}
	}
}

// guarded returns a cache of rows 0 to n-1 whose guard is built.
func (s stage) guarded(client *larder.Client, n int) *larder.Cache[int64, Row] {
	cache := larderCache(s, client, larder.Options[int64, Row]{
		LocalSize: usualTier, Keys: keysBelow(n),
		Load: func(ctx context.Context, id int64) (Row, error) {
			if id < 0 || id >= int64(n) {
				return Row{}, larder.ErrNotFound
			}
			return s.db.load(ctx, id)
		},
	})
	var probe int64
	built := await(func() bool {
		time.Sleep(10 * time.Millisecond)
		probe--
		harness.Check(s.t, s.absent(cache, probe))
		return cache.Stats().Guarded > 0
	})
	if !built {
		s.t.Fatalf("the guard rejects nothing")
	}
	return cache
}

func (s *stage) absent(cache *larder.Cache[int64, Row], id int64) error {
	if _, err := cache.Get(s.ctx, id); err != larder.ErrNotFound && !errors.Is(err, larder.ErrNotFound) { //nolint:errorlint // == spares the timed loop a call
		return fmt.Errorf("row %d should be absent: %w", id, err)
	}
	return nil
}

func featureHits() harness.Workload {
	nanos := func(s stage, client *larder.Client, get func(context.Context, int64) (Row, error)) harness.Round {
		n := rows.larderNode(s, nil)
		n.get = func(ctx context.Context, id int64) (int64, error) {
			row, err := get(ctx, id)
			return rows.check(id, row, err)
		}
		hits := s.localHits(n, 1)
		return func(d time.Duration) harness.Result {
			// Entries are checked against a table of stamps that is neither empty nor older than they are.
			harness.Each(s.t, 64, 1000, func(i int) error { return client.InvalidateTags(s.ctx, fmt.Sprint("other:", i)) })
			return hits(d).Nanos()
		}
	}
	return harness.Workload{
		Name: "feature-hits", Title: "What a feature adds to a local hit, 1 goroutine", Unit: "ns/op", LowerIsBetter: true,
		Contenders: []harness.Contender{
			variant("plain", func(s stage, client *larder.Client) harness.Round {
				return nanos(s, client, larderCache(s, client, larder.Options[int64, Row]{Load: s.db.load, LocalSize: usualTier}).Get)
			}),
			variant("three tags", func(s stage, client *larder.Client) harness.Round {
				return nanos(s, client, larderCache(s, client, larder.Options[int64, Row]{Load: s.db.load, LocalSize: usualTier, Tags: threeTags}).Get)
			}),
			variant("generated wrapper", func(s stage, client *larder.Client) harness.Round {
				store, err := newCachedRowStore(client, s.db, cachedRowStoreOptions{get: larder.Options[int64, Row]{LocalSize: usualTier, TTL: ttl}})
				harness.Check(s.t, err)
				return nanos(s, client, store.get)
			}),
			variant("rejected by the guard", func(s stage, client *larder.Client) harness.Round {
				cache := s.guarded(client, 100_000)
				return func(d time.Duration) harness.Result {
					before := cache.Stats().Guarded
					m := harness.Drive(s.t, 1, d, func(_, i int) error { return s.absent(cache, 1e9+hotID(0, i)) })
					if rejected := cache.Stats().Guarded - before; float64(rejected) < 0.99*float64(m.Ops) {
						s.t.Fatalf("the guard rejected %d of %d reads", rejected, m.Ops)
					}
					return m.Nanos()
				}
			}),
		},
	}
}

// tagChurn reads 10,000 tagged rows, each once a second, while another node invalidates tags that none of them has.
// Another 10,000 are read only before and after, which shows wear that frequent reads would repair or dilute.
func tagChurn() harness.Workload {
	const count, perSecond = 10_000, 5000
	contender := func(name string, tier int) harness.Contender {
		return variant(name, func(s stage, client *larder.Client) harness.Round {
			cache := larderCache(s, client, larder.Options[int64, Row]{Load: s.db.load, LocalSize: tier, Tags: threeTags})
			n, writer := rows.larderNode(s, cache), s.larderClient()
			s.fill(n, 2*count)
			percentHit := func(work func() harness.Timing) float64 {
				loads := s.db.loads.Load()
				reads := work().Ops
				return 100 - 100*float64(s.db.loads.Load()-loads)/float64(reads)
			}
			return func(d time.Duration) harness.Result {
				var churn harness.Timing
				var group errgroup.Group
				group.Go(func() error {
					return testserver.Run(func(t testserver.T) {
						churn = paced(t, perSecond, 30*d, func(i int) error { return writer.InvalidateTags(s.ctx, fmt.Sprint("other:", i)) })
					})
				})
				busy := percentHit(func() harness.Timing {
					return paced(s.t, count, 30*d, func(i int) error { return s.read(&n, int64(i%count)) })
				})
				harness.Check(s.t, group.Wait())
				idle := percentHit(func() harness.Timing {
					return harness.Each(s.t, 64, count, func(i int) error { return s.read(&n, int64(count+i)) })
				})
				return harness.Result{Value: busy}.With("% of unread rows kept", idle).
					With("tags invalidated", float64(churn.Ops)).With("a second", churn.Rate().Value)
			}
		})
	}
	return harness.Workload{
		Name: "tag-churn", Title: "Unrelated tagged rows under 5,000 tag invalidations a second, for 30 round lengths",
		Unit: "% hits", Once: true,
		Contenders: []harness.Contender{contender("in memory", largeTier), contender("in Redis only", noTier)},
	}
}

// paced calls op at a steady rate for d.
func paced(t testserver.T, perSecond int, d time.Duration, op func(i int) error) harness.Timing {
	start, gap := time.Now(), time.Second/time.Duration(perSecond)
	return harness.Each(t, 64, int(d/gap), func(i int) error {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		return op(i)
	})
}

func invalidationBySize() harness.Workload {
	contender := func(name string, entries func() int, whole bool) harness.Contender {
		return variant(name, func(s stage, client *larder.Client) harness.Round {
			count := entries()
			cache := larderCache(s, client, larder.Options[int64, int64]{
				LocalSize: 2 * count, Tags: func(int64, int64) []string { return []string{"all"} },
				Load: func(_ context.Context, id int64) (int64, error) { s.db.loads.Add(1); return id, nil },
			})
			s.larderClient() // a second node to wait for
			read := func(i int) error { _, err := cache.Get(s.ctx, int64(i)); return err }
			invalidate := func(int) error {
				if whole {
					return cache.InvalidateAll(s.ctx)
				}
				return client.InvalidateTags(s.ctx, "all")
			}
			return func(time.Duration) harness.Result {
				harness.Each(s.t, 64, count, read)
				harness.Heap() // let the fills and their garbage settle
				harness.Each(s.t, 1, 100, func(int) error { return client.InvalidateTags(s.ctx, "warm-up") })
				first, later := harness.Each(s.t, 1, 1, invalidate), harness.Each(s.t, 1, 200, invalidate)
				loads := s.db.loads.Load()
				if harness.Each(s.t, 1, 10, read); s.db.loads.Load() != loads+10 {
					s.t.Fatalf("invalidated entries were served")
				}
				return harness.Result{Value: later.Plus(first).Nanos().Value / 1000}.
					With("the first, µs", first.Nanos().Value/1000).With("entries", float64(count))
			}
		})
	}
	few, many := func() int { return 10 }, func() int { return max(10, *large/10) }
	return harness.Workload{
		Name: "invalidate-size", Title: "Invalidating a tag or a whole cache, by the entries it covers; 2 nodes",
		Unit: "µs", LowerIsBetter: true, Once: true,
		Contenders: []harness.Contender{
			contender("tag, small", few, false), contender("tag, large", many, false),
			contender("cache, small", few, true), contender("cache, large", many, true),
		},
	}
}

func guardSize() harness.Workload {
	return harness.Workload{
		Name: "guard", Title: "The guard over a large table, asked for a million distinct absent ids",
		Unit: "% let through", LowerIsBetter: true, Once: true,
		Contenders: []harness.Contender{variant("larder", func(s stage, client *larder.Client) harness.Round {
			return func(time.Duration) harness.Result {
				const absent = 1_000_000
				heap, start := harness.Heap(), time.Now()
				cache := s.guarded(client, *large)
				built, bytes := time.Since(start), harness.Heap()-heap
				before := cache.Stats().Guarded
				harness.Each(s.t, 4, absent, func(i int) error { return s.absent(cache, int64(*large+i)) })
				through := absent - (cache.Stats().Guarded - before)
				n := rows.larderNode(s, cache)
				harness.Each(s.t, 64, 10_000, func(i int) error { return s.read(&n, int64(i)*int64(*large)/10_000) })
				return harness.Result{Value: 100 * float64(through) / absent}.With("keys", float64(*large)).
					With("bytes/key", bytes/float64(*large)).With("build, s", built.Seconds())
			}
		})},
	}
}

func hotKey() harness.Workload {
	const loadTime = 50 * time.Millisecond
	return harness.Workload{
		Name: "hot-key", Title: "A hot key with a 50 ms loader and a 2 s TTL; 2 nodes, for 10 round lengths",
		Unit: "reads that waited 25 ms", LowerIsBetter: true, Once: true,
		Contenders: []harness.Contender{variant("larder", func(s stage, client *larder.Client) harness.Round {
			s.db.delay = loadTime
			o := larder.Options[int64, Row]{Load: s.db.load, LocalSize: usualTier, TTL: 2 * time.Second}
			nodes := [2]node{rows.larderNode(s, larderCache(s, client, o)), rows.larderNode(s, larderCache(s, s.larderClient(), o))}
			return func(d time.Duration) harness.Result {
				harness.Each(s.t, 1, 2, func(i int) error { return s.read(&nodes[i], 1) })
				var waited atomic.Int64
				m := paced(s.t, 10_000, 10*d, func(i int) error {
					start := time.Now()
					err := s.read(&nodes[i%2], 1)
					if time.Since(start) > loadTime/2 {
						waited.Add(1)
					}
					return err
				})
				return harness.Result{Value: float64(waited.Load())}.With("reads", float64(m.Ops)).
					With("loads", float64(s.db.loads.Load())).With("seconds", m.Elapsed.Seconds())
			}
		})},
	}
}
