package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var outage = harness.Workload{
	Name: "outage", Title: "Redis out for 3 s: 4 nodes with a cap of 4 loads, 32 readers, 1 ms loads",
	Unit: "longest read, ms", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{
		fixture.NewContender("killed", func(t testserver.T) harness.Result {
			r := fixture.StartRedis(t)
			return measureOutage(t, r.URL(), r.Kill, r.Restart)
		}),
		fixture.NewContender("frozen", func(t testserver.T) harness.Result {
			r := fixture.StartRedis(t)
			return measureOutage(t, r.URL(), r.Pause, r.Resume)
		}),
		fixture.NewContender("Sentinel, all cut off", func(t testserver.T) harness.Result {
			s := testserver.StartSentinel(t, testserver.RedisOptions{Config: testserver.NoPersistence})
			return measureCut(t, s.URL(), s.Addrs())
		}),
		fixture.NewContender("Cluster, all cut off", func(t testserver.T) harness.Result {
			c := testserver.StartCluster(t, testserver.RedisOptions{Config: testserver.NoPersistence})
			return measureCut(t, c.URL(), c.Addrs())
		}),
	},
}

func measureCut(t testserver.T, url string, addrs []string) harness.Result {
	p := testserver.NewProxy(t, addrs...)
	return measureOutage(t, p.Route(url), func() { p.Set(testserver.Silent) }, func() { p.Set(testserver.Healthy) })
}

func storeMax(peak *atomic.Int64, n int64) {
	for old := peak.Load(); n > old && !peak.CompareAndSwap(old, n); {
		old = peak.Load()
	}
}

func measureOutage(t testserver.T, url string, begin, end func()) harness.Result {
	const nodes, loadCap, readers = 4, 4, 32
	var running, peak, reads, failed, longest atomic.Int64
	load := func(_ context.Context, key int64) (int64, error) {
		storeMax(&peak, running.Add(1))
		defer running.Add(-1)
		time.Sleep(time.Millisecond)
		return key, nil
	}
	var caches []*fixture.Cache
	for range nodes {
		_, c := fixture.OpenNode(t, url, fixture.Options{Load: load, MaxLoads: loadCap})
		fixture.WarmKey(t, c, 0)
		caches = append(caches, c)
	}

	reading, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer stop()
	for i := range readers {
		wg.Go(func() {
			for ; reading.Err() == nil; time.Sleep(time.Millisecond) {
				key := rand.Int64N(100)
				if key < 20 {
					key = rand.Int64() // a fifth are cold
				}
				began := time.Now()
				if got, err := caches[i%nodes].Get(ctx, key); err != nil || got != key {
					failed.Add(1)
				}
				storeMax(&longest, int64(time.Since(began)))
				reads.Add(1)
			}
		})
	}

	time.Sleep(500 * time.Millisecond)
	begin()
	time.Sleep(3 * time.Second)
	for _, c := range caches {
		if fixture.ReadTier(t, c, 0) != larder.Loader {
			t.Fatalf("a node served from a cache 3 s into the outage")
		}
	}
	end()
	back := time.Now()
	for _, c := range caches {
		fixture.WarmKey(t, c, 0)
	}
	resumed := time.Since(back)
	stop()
	wg.Wait()
	return harness.Result{Value: fixture.ToMillis(time.Duration(longest.Load()))}.
		With("reads", float64(reads.Load())).With("failed", float64(failed.Load())).
		With("most loads at once", float64(peak.Load())).With("hits resume, ms", fixture.ToMillis(resumed))
}
