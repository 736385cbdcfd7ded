package main

import (
	"net"
	"slices"
	"time"

	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A faultSetup starts a deployment with the configuration in deploy/, and returns a function that injects its fault.
type faultSetup func(testserver.T) (target endpoint, injectFault func())

func listRedisFaults() []harness.Workload {
	return []harness.Workload{
		newTrafficWorkload("replica", "The first replica attaches", allLibraries, setUpFirstReplica),
		newTrafficWorkload("restart", "Redis is killed, and restarted after 0.4 s", allLibraries, setUpRestart),
		newTrafficWorkload("sentinel", "A planned Sentinel failover", allLibraries, setUpSentinelFailover),
		newTrafficWorkload("data-shard", "A planned failover of a Cluster data shard", allLibraries, newShardFailover(false)),
		newTrafficWorkload("log-shard", "A planned failover of the shard with the log", []library{larderLibrary}, newShardFailover(true)),
		newTrafficWorkload("distant", "Redis at a 200 ms round trip", []library{larderLibrary}, setUpDistantRedis),
	}
}

func newTrafficWorkload(name, title string, libraries []library, setUp faultSetup) harness.Workload {
	workload := harness.Workload{Name: name, Title: title, Unit: "failed reads, %", LowerIsBetter: true, Once: true}
	for _, lib := range libraries {
		workload.Contenders = append(workload.Contenders, fixture.NewContender(lib.name, func(t testserver.T) harness.Result {
			target, injectFault := setUp(t)
			return measureTraffic(t, lib, slices.Repeat([]endpoint{target}, nodeCount), trafficDuration, func(*trafficRun) { injectFault() })
		}))
	}
	return workload
}

func setUpFirstReplica(t testserver.T) (endpoint, func()) {
	primary, replica := testserver.StartRedis(t, testserver.RedisOptions{}), testserver.StartRedis(t, testserver.RedisOptions{})
	host, port, err := net.SplitHostPort(primary.Addr)
	harness.Check(t, err)
	return getEndpoint(primary), func() {
		replica.Must("REPLICAOF", host, port)
		fixture.WaitUntil(t, "the replica to attach", func() bool { return fixture.ReadInfo(t, primary, "replication", "connected_slaves") == 1 })
	}
}

func setUpRestart(t testserver.T) (endpoint, func()) {
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	return getEndpoint(server), func() {
		server.Kill()
		time.Sleep(400 * time.Millisecond)
		server.Restart()
	}
}

func startSentinel(t testserver.T) (*testserver.Sentinel, endpoint) {
	deployment := testserver.StartSentinel(t, testserver.RedisOptions{})
	target := endpoint{url: deployment.URL(), masterName: testserver.MasterName, allAddresses: deployment.Addrs()}
	for _, sentinel := range deployment.Sentinels {
		target.addresses = append(target.addresses, sentinel.Addr)
	}
	return deployment, target
}

func setUpSentinelFailover(t testserver.T) (endpoint, func()) {
	deployment, target := startSentinel(t)
	return target, func() { deployment.Failover() }
}

func newShardFailover(isLogShard bool) faultSetup {
	const slotCount = 16384
	return func(t testserver.T) (endpoint, func()) {
		cluster := testserver.StartCluster(t, testserver.RedisOptions{})
		slot := cluster.Slot("{larder}") // the default namespace's hash tag
		if !isLogShard {
			slot = (slot + slotCount/2) % slotCount // each shard has a contiguous third of the slots
		}
		return endpoint{url: cluster.URL(), addresses: cluster.Addrs()}, func() { cluster.Failover(slot) }
	}
}

func setUpDistantRedis(t testserver.T) (endpoint, func()) {
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	proxy := testserver.NewProxy(t, server.Addr)
	proxy.Delay(100 * time.Millisecond)
	return endpoint{url: proxy.Route(server.URL())}, func() {}
}
