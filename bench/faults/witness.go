package main

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A witnessCase is a fault that outlasts a lease.
type witnessCase struct {
	name, title string
	setUp       faultSetup
	nodeCount   int
	duration    time.Duration
	killsNode   bool
}

func listWitnessFaults() (workloads []harness.Workload) {
	for _, c := range []witnessCase{
		{"empty", "Redis is killed, and returns empty after 5 s", newEmptyRestart(5 * time.Second), nodeCount, trafficDuration, false},
		{"sentinel-crash", "A primary crashes, and Sentinel promotes a lagging replica", setUpSentinelCrash, nodeCount, trafficDuration, false},
		{"cluster-crash", "The log's shard crashes, and Cluster promotes a lagging replica", setUpClusterCrash, nodeCount, trafficDuration, false},
		{"minute", "Redis is killed, and returns empty after 60 s", newEmptyRestart(time.Minute), nodeCount, time.Minute + trafficDuration/2, false},
		{"sole-node", "The Sentinel crash, with a sole node", setUpSentinelCrash, 1, trafficDuration, false},
		{"third-lost", "The Sentinel crash, and one node of three is lost with it", setUpSentinelCrash, nodeCount, trafficDuration, true},
	} {
		workload := harness.Workload{Name: c.name, Title: c.title, Unit: "failed reads, %", LowerIsBetter: true, Once: true}
		workload.Contenders = []harness.Contender{
			fixture.NewContender("larder, witness", func(t testserver.T) harness.Result {
				return c.measure(t, larderLibrary, testserver.NewDatabase(t, testserver.Postgres))
			}),
		}
		for _, lib := range allLibraries {
			if c.nodeCount == nodeCount && c.duration == trafficDuration && !c.killsNode {
				workload.Contenders = append(workload.Contenders, fixture.NewContender(lib.name, func(t testserver.T) harness.Result { return c.measure(t, lib, nil) }))
			}
		}
		workloads = append(workloads, workload)
	}
	return append(workloads, harness.Workload{
		Name: "pending", Title: "With Redis down, 20 nodes each write once and are lost at once",
		Unit: "longest time from the write until another node sees it, ms", LowerIsBetter: true, Once: true,
		Contenders: []harness.Contender{fixture.NewContender("larder, witness", measureVisibility)},
	})
}

// addProxies routes a node through proxies. Cutting them loses the node, as its death would: it cannot leave.
func addProxies(t testserver.T, target endpoint) (routed endpoint, cut func()) {
	redisProxy, witnessProxy, witness := testserver.NewProxy(t, target.allAddresses...), testserver.NewProxy(t, target.witness.Addr), *target.witness
	witness.DSN = witnessProxy.Route(witness.DSN)
	return endpoint{url: redisProxy.Route(target.url), witness: &witness}, func() {
		redisProxy.Set(testserver.Refuse)
		witnessProxy.Set(testserver.Refuse)
	}
}

func (c witnessCase) measure(t testserver.T, lib library, witness *testserver.Database) harness.Result {
	target, injectFault := c.setUp(t)
	target.witness = witness
	targets, loseNode := slices.Repeat([]endpoint{target}, c.nodeCount), func() {}
	if c.killsNode {
		targets[c.nodeCount-1], loseNode = addProxies(t, target)
	}
	return measureTraffic(t, lib, targets, c.duration, func(run *trafficRun) {
		if c.killsNode {
			run.liveCount.Add(-1)
			loseNode()
		}
		injectFault()
	})
}

func newEmptyRestart(downtime time.Duration) faultSetup {
	return func(t testserver.T) (endpoint, func()) {
		server := testserver.StartRedis(t, testserver.RedisOptions{})
		return getEndpoint(server), func() {
			server.Kill()
			time.Sleep(downtime)
			server.RestartEmpty()
		}
	}
}

// crashWithLag kills a primary whose replicas lack its last 0.3 s of writes.
func crashWithLag(primary *testserver.Redis) {
	primary.CutReplication()
	time.Sleep(300 * time.Millisecond)
	primary.Kill()
}

func setUpSentinelCrash(t testserver.T) (endpoint, func()) {
	deployment, target := startSentinel(t)
	return target, func() {
		crashWithLag(deployment.Primary())
		deployment.Primary()
	}
}

func setUpClusterCrash(t testserver.T) (endpoint, func()) {
	cluster := testserver.StartCluster(t, testserver.RedisOptions{})
	slot := cluster.Slot("{larder}")
	return endpoint{url: cluster.URL(), addresses: cluster.Addrs()}, func() {
		crashWithLag(cluster.PrimaryOf(slot))
		cluster.PrimaryOf(slot)
	}
}

func measureVisibility(t testserver.T) harness.Result {
	server := fixture.StartRedis(t)
	target := getEndpoint(server)
	target.witness = testserver.NewDatabase(t, testserver.Postgres)
	var version atomic.Int64
	load := func(context.Context, int64) (int64, error) { return version.Load(), nil }
	reader := openLarder(t, target, load)
	writers, cuts := make([]node, 20), make([]func(), 20)
	for index := range writers {
		var routed endpoint
		routed, cuts[index] = addProxies(t, target)
		writers[index] = openLarder(t, routed, load)
	}
	readVersion := func() int64 {
		value, err := reader.get(ctx, 0)
		harness.Check(t, err)
		return value
	}
	readVersion()
	server.Kill()
	var delays []time.Duration
	for index, writer := range writers {
		time.Sleep(time.Duration(index) * 23 * time.Millisecond) // so that writes fall anywhere between two polls
		start, expected := time.Now(), version.Add(1)
		lost := make(chan struct{})
		go func() {
			defer close(lost)
			_ = writer.invalidate(ctx, 0) // ErrPending
			cuts[index]()
		}()
		fixture.WaitUntil(t, "the reader to see the write", func() bool { return readVersion() == expected })
		delays = append(delays, time.Since(start))
		<-lost
	}
	return harness.Result{Value: fixture.ToMillis(fixture.GetPercentile(delays, 100))}.With("median, ms", fixture.ToMillis(fixture.GetPercentile(delays, 50)))
}
