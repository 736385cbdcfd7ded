package main

import (
	"context"
	"fmt"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var fanOut = harness.Workload{
	Name: "nodes", Title: "Invalidating one key, by the number of nodes",
	Unit: "median, µs", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{withNodes(2), withNodes(10), withNodes(50), withNodes(500)},
}

func withNodes(nodes int) harness.Contender {
	return fixture.NewContender(fmt.Sprint(nodes, " nodes"), func(t testserver.T) harness.Result {
		r := fixture.StartRedis(t)
		var c *fixture.Cache
		for range nodes {
			_, c = fixture.OpenNode(t, r.URL(), fixture.Options{})
			fixture.WarmKey(t, c, 0)
		}
		// cpuDuring returns the seconds of processor time that Redis spends while f runs.
		cpuDuring := func(f func()) float64 {
			used := func() float64 {
				return fixture.ReadInfo(t, r, "cpu", "used_cpu_sys") + fixture.ReadInfo(t, r, "cpu", "used_cpu_user")
			}
			before := used()
			f()
			return used() - before
		}
		const each = time.Second
		idle := cpuDuring(func() { time.Sleep(each) })

		var took []time.Duration
		lone := cpuDuring(func() {
			harness.Drive(t, 1, each, func(_, i int) error {
				began := time.Now()
				err := c.Invalidate(ctx, int64(i))
				took = append(took, time.Since(began))
				return err
			})
		})
		percentile := func(p int) float64 { return fixture.GetPercentile(took, p).Seconds() * 1e6 }

		busy := harness.Drive(t, 64, each, func(worker, i int) error { return c.Invalidate(ctx, int64(i*64+worker)) })
		return fixture.AddSlowlog(t, r, harness.Result{Value: percentile(50)}.With("p99, µs", percentile(99)).
			With("Redis CPU each, µs", lone*1e6/float64(len(took))).With("Redis CPU idle, %", 100*idle/each.Seconds()).
			With("64 writers, ops/s", busy.Rate().Value))
	})
}

var millionKeys = harness.Workload{
	Name: "million", Title: "Invalidating a million cached entries, with a second node",
	Unit: "ms", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{
		invalidateMillion("by key", false, func(_ *larder.Client, c *fixture.Cache, keys []int64) error { return c.Invalidate(ctx, keys...) }),
		invalidateMillion("by key, depended on", true, func(_ *larder.Client, c *fixture.Cache, keys []int64) error { return c.Invalidate(ctx, keys...) }),
		invalidateMillion("by tag", false, func(client *larder.Client, _ *fixture.Cache, _ []int64) error {
			return client.InvalidateTags(ctx, "rows")
		}),
	},
}

// invalidateMillion times invalidate. If dependedOn, another cache is built on this one.
func invalidateMillion(name string, dependedOn bool, invalidate func(*larder.Client, *fixture.Cache, []int64) error) harness.Contender {
	return fixture.NewContender(name, func(t testserver.T) harness.Result {
		r := fixture.StartRedis(t)
		o := fixture.Options{TTL: time.Hour, Tags: func(int64, int64) []string { return []string{"rows"} }}
		client, writer := fixture.OpenNode(t, r.URL(), o)
		_, reader := fixture.OpenNode(t, r.URL(), o)
		if dependedOn {
			outer, err := larder.New(client, "outer", fixture.Options{
				Load: func(ctx context.Context, key int64) (int64, error) { return writer.Get(ctx, key) },
			})
			harness.Check(t, err)
			fixture.WarmKey(t, outer, 0)
		}
		const count = 1_000_000
		fixture.FillCache(t, r, writer, count)
		fixture.WarmKey(t, reader, count-1)

		keys := fixture.ListKeys(0, count)
		began := time.Now()
		harness.Check(t, invalidate(client, writer, keys))
		took := time.Since(began)
		if fixture.ReadTier(t, reader, count-1) != larder.Loader {
			t.Fatalf("the other node still had the last key")
		}
		return fixture.AddSlowlog(t, r, harness.Result{Value: fixture.ToMillis(took)})
	})
}

var tenMillionEntries = harness.Workload{
	Name: "ten-million", Title: "Random hits in Redis, 64 goroutines, by the number of 8-byte entries it holds", Once: true,
	Contenders: []harness.Contender{withEntries("100,000", 100_000), withEntries("10 million", 10_000_000)},
}

func withEntries(name string, count int64) harness.Contender {
	return fixture.NewContender(name, func(t testserver.T) harness.Result {
		r := fixture.StartRedis(t)
		o := fixture.Options{TTL: time.Hour, LocalSize: -1}
		_, c := fixture.OpenNode(t, r.URL(), o)
		began := time.Now()
		fixture.FillCache(t, r, c, count)
		filled := time.Since(began)

		loads := c.Stats().Loads
		hits := harness.Drive(t, 64, 2*time.Second, func(worker, i int) error {
			_, err := c.Get(ctx, int64(i*64+worker)*2654435761%count)
			return err
		})
		loads = c.Stats().Loads - loads

		began = time.Now()
		harness.Check(t, c.InvalidateAll(ctx))
		cleared := time.Since(began)
		if fixture.ReadTier(t, c, 0) != larder.Loader {
			t.Fatalf("an entry outlived InvalidateAll")
		}
		return fixture.AddSlowlog(t, r, harness.Result{Value: hits.Rate().Value}.With("misses", float64(loads)).
			With("filled in, s", filled.Seconds()).With("Redis bytes per entry", fixture.ReadInfo(t, r, "memory", "used_memory")/float64(count)).
			With("InvalidateAll, ms", fixture.ToMillis(cleared)))
	})
}
