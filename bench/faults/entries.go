package main

import (
	"context"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var twoReleases = harness.Workload{
	Name: "releases", Title: "Two releases with different value types and no local tier alternate, reading 1,000 keys 5 times each",
	Unit: "loads per key and release", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{fixture.NewContender("larder", measureReleases)},
}

func openRelease[V any](t testserver.T, url string) *larder.Cache[int64, V] {
	cache, err := larder.New(fixture.OpenClient(t, larder.Config{Redis: url}), "rows", larder.Options[int64, V]{
		LocalSize: -1, Load: func(context.Context, int64) (value V, _ error) { return value, nil },
	})
	harness.Check(t, err)
	return cache
}

func measureReleases(t testserver.T) harness.Result {
	const sharedKeyCount = 1000
	type oldRow struct{ Name string }
	type newRow struct{ Name, Email string }
	url := fixture.StartRedis(t).URL()
	oldRelease, newRelease := openRelease[oldRow](t, url), openRelease[newRow](t, url)
	keys := fixture.ListKeys(0, sharedKeyCount)
	for range 5 {
		_, err := oldRelease.GetMany(ctx, keys)
		harness.Check(t, err)
		_, err = newRelease.GetMany(ctx, keys)
		harness.Check(t, err)
	}
	return harness.Result{Value: float64(oldRelease.Stats().Loads+newRelease.Stats().Loads) / (2 * sharedKeyCount)}
}

var foreverCleanup = harness.Workload{
	Name: "forever", Title: "InvalidateAll on a Forever cache of a million entries",
	Unit: "until 99% of their memory is freed, ms", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{fixture.NewContender("larder", measureCleanup)},
}

func measureCleanup(t testserver.T) harness.Result {
	server := fixture.StartRedis(t)
	_, cache := fixture.OpenNode(t, server.URL(), fixture.Options{TTL: larder.Forever, LocalSize: -1})
	readUsedBytes := func() float64 { return fixture.ReadInfo(t, server, "memory", "used_memory") }
	emptyBytes := readUsedBytes()
	fixture.FillCache(t, server, cache, 1_000_000)
	entryBytes := readUsedBytes() - emptyBytes
	server.Must("SLOWLOG", "RESET")

	start := time.Now()
	harness.Check(t, cache.InvalidateAll(ctx))
	callDuration := time.Since(start)
	fixture.WaitUntil(t, "Redis to free the entries", func() bool { return readUsedBytes()-emptyBytes < entryBytes/100 })
	return fixture.AddSlowlog(t, server, harness.Result{Value: fixture.ToMillis(time.Since(start))}.
		With("the call, ms", fixture.ToMillis(callDuration)).With("entries, MiB", entryBytes/(1<<20)))
}
