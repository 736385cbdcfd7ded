package main

import (
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const (
	isolationDuration  = 10 * time.Second
	saturationDuration = 10 * time.Second
	stallThreshold     = 100 * time.Millisecond
)

// openWriter starts a healthy node.
func openWriter(t testserver.T, server *testserver.Redis) *fixture.Cache {
	_, cache := fixture.OpenNode(t, server.URL(), fixture.Options{TTL: ttl})
	fixture.WarmKey(t, cache, -1)
	return cache
}

// timeInvalidations invalidates a key that no other node reads, with pauses of 5 ms, and returns the latencies.
func timeInvalidations(t testserver.T, writer *fixture.Cache, duration time.Duration) (latencies []time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		start := time.Now()
		harness.Check(t, writer.Invalidate(ctx, -1))
		latencies = append(latencies, time.Since(start))
	}
	return latencies
}

// addStalls adds the number and the total of the latencies over stallThreshold to result.
func addStalls(result harness.Result, latencies []time.Duration) harness.Result {
	var total time.Duration
	var stallCount float64
	for _, latency := range latencies {
		if latency > stallThreshold {
			total += latency
			stallCount++
		}
	}
	return result.With("writes over 100 ms", stallCount).With("their total, ms", fixture.ToMillis(total))
}

func summarizeStalls(latencies []time.Duration) harness.Result {
	return addStalls(harness.Result{Value: fixture.ToMillis(fixture.GetPercentile(latencies, 100))}, latencies)
}

var isolatedNode = harness.Workload{
	Name: "isolated", Title: "A node with 10,000 keys is isolated for 10 s, and misses 200 invalidations",
	Unit: "other keys still in memory, %", Once: true,
	Contenders: []harness.Contender{
		fixture.NewContender("cut off", func(t testserver.T) harness.Result { return measureIsolation(t, false) }),
		fixture.NewContender("paused", func(t testserver.T) harness.Result { return measureIsolation(t, true) }),
	},
}

func measureIsolation(t testserver.T, isPaused bool) harness.Result {
	const writtenCount = 200
	server := fixture.StartRedis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	writer, isolated := openWriter(t, server), startChild(t, childConfig{URL: proxy.Route(server.URL())})
	writtenKeys, otherKeys := fixture.ListKeys(0, writtenCount), fixture.ListKeys(writtenCount, keyCount-writtenCount)

	if isPaused {
		isolated.Pause()
	} else {
		proxy.Set(testserver.Refuse)
	}
	start := time.Now()
	for i, key := range writtenKeys {
		harness.Check(t, writer.Invalidate(ctx, key))
		time.Sleep(time.Until(start.Add(isolationDuration * time.Duration(i+1) / writtenCount)))
	}
	isolated.Resume()
	proxy.Set(testserver.Healthy)

	// Half of the written keys are read at once, and half after the node has a lease.
	recoveryStart := time.Now()
	staleCount := isolated.countStaleReads(writtenKeys[:writtenCount/2], 1)
	isolated.runRequest(childRequest{Version: 1, WaitForLease: true})
	recoveryDuration := time.Since(recoveryStart)
	staleCount += isolated.countStaleReads(writtenKeys, 1)
	response := isolated.runRequest(childRequest{Version: 1, Keys: otherKeys})
	return harness.Result{Value: 100 * float64(response.LocalHits) / float64(len(otherKeys))}.
		With("stale reads", float64(staleCount)).With("lease regained after, ms", fixture.ToMillis(recoveryDuration))
}

var saturatedNode = harness.Workload{
	Name: "saturated", Title: "A node with one processor and 1,000 goroutines of 1 ms each, for 10 s, beside a healthy writer",
	Unit: "warm reads that load, %", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{fixture.NewContender("larder", measureSaturation)},
}

func measureSaturation(t testserver.T) harness.Result {
	server := fixture.StartRedis(t)
	writer, saturated := openWriter(t, server), startChild(t, childConfig{URL: server.URL()})
	// The saturated node invalidates a prefix of these keys, which the healthy node has in memory.
	observedKeys := fixture.ListKeys(keyCount, 200)
	for _, key := range observedKeys {
		fixture.WarmKey(t, writer, key)
	}

	saturated.sendRequest(childRequest{Saturate: true})
	end := time.Now().Add(saturationDuration * 95 / 100)
	earlyLatencies := timeInvalidations(t, writer, saturationDuration/2)
	lateLatencies := timeInvalidations(t, writer, time.Until(end))
	var deliveredCount float64
	for _, key := range observedKeys {
		if fixture.ReadTier(t, writer, key) != larder.Memory {
			deliveredCount++
		}
	}
	response := saturated.receiveResponse()
	return addStalls(harness.Result{Value: 100 * float64(response.Loads) / float64(response.Reads)}.
		With("reads", float64(response.Reads)).With("failed", float64(response.FailedReads)).
		With("invalidations", float64(response.Invalidations)).With("delivered during the overload", deliveredCount).
		With("returned an error", float64(response.FailedInvalidations)).
		With("healthy writer's median in the second half, ms", fixture.ToMillis(fixture.GetPercentile(lateLatencies, 50))),
		append(earlyLatencies, lateLatencies...))
}

var frozenNode = harness.Workload{
	Name: "frozen", Title: "A process is frozen 6 times for 1.5 s, and runs for 0.1 s between, beside a healthy writer",
	Unit: "longest write, ms", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{
		fixture.NewContender("NoLease", func(t testserver.T) harness.Result { return measureFreezes(t, true) }),
		fixture.NewContender("default", func(t testserver.T) harness.Result { return measureFreezes(t, false) }),
	},
}

func measureFreezes(t testserver.T, noLease bool) harness.Result {
	server := fixture.StartRedis(t)
	writer, frozen := openWriter(t, server), startChild(t, childConfig{URL: server.URL(), NoLease: noLease})
	writtenKeys, otherKeys := fixture.ListKeys(0, 10), fixture.ListKeys(10, 100)
	var latencies []time.Duration
	var staleCount int
	var loadCount uint64
	for version := int64(1); version <= 6; version++ {
		frozen.Pause()
		latencies = append(latencies, timeInvalidations(t, writer, 1500*time.Millisecond)...)
		harness.Check(t, writer.Invalidate(ctx, writtenKeys...))
		frozen.Resume()
		staleCount += frozen.countStaleReads(writtenKeys, version)
		loadCount += frozen.runRequest(childRequest{Version: version, Keys: otherKeys}).Loads
		time.Sleep(100 * time.Millisecond)
	}
	return summarizeStalls(latencies).With("stale reads", float64(staleCount)).With("loads in 600 warm reads", float64(loadCount))
}

var lostNode = harness.Workload{
	Name: "lost-node", Title: "Consecutive invalidations for 3 s, from when one node of three is lost",
	Unit: "longest write, ms", LowerIsBetter: true, Once: true,
	Contenders: []harness.Contender{
		newLostNode("killed", func(lost *child, _ *testserver.Proxy) { lost.Kill() }),
		newLostNode("no replies", func(_ *child, proxy *testserver.Proxy) { proxy.Set(testserver.CutReplies) }),
		newLostNode("no subscription", func(_ *child, proxy *testserver.Proxy) { proxy.Set(testserver.CutSubscriptions) }),
	},
}

func newLostNode(name string, injectFault func(*child, *testserver.Proxy)) harness.Contender {
	return fixture.NewContender(name, func(t testserver.T) harness.Result {
		server := fixture.StartRedis(t)
		proxy := testserver.NewProxy(t, server.Addr)
		writer := openWriter(t, server)
		openWriter(t, server)
		injectFault(startChild(t, childConfig{URL: proxy.Route(server.URL())}), proxy)
		return summarizeStalls(timeInvalidations(t, writer, 3*time.Second))
	})
}
