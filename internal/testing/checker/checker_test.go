package checker

import (
	"cmp"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/checker/history"
	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/mutation"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var allVariants = flag.Bool("all-variants", false, "check every variant, not only the first three")

func TestMain(m *testing.M) {
	node.RunIfAsked()
	testserver.Main(m)
}

// longRunOnly maps each fault that the short run omits to the similar one that it injects.
var longRunOnly = map[string]string{
	"node-paused": "node-frozen-repeatedly", "node-paused-long": "node-frozen-repeatedly", "node-silent-long": "node-silent",
	"node-slow": "redis-distant", "redis-killed": "redis-killed-and-rolled-back", "redis-restarted-from-aof": "redis-killed-briefly",
	"witness-down": "witness-and-redis-down", "redis-down-long": "writer-killed-in-outage",
}

// The short run injects every other fault once. The nodes are this binary, so -race covers them too.
var shortRun = []Round{
	{Topology: Single, Build: testserver.Redis62, Faults: []string{
		"first-replica-attaches", "new-release", "node-killed", "node-frozen-repeatedly", "subscription-cut",
		"writer-killed", "redis-killed-and-rolled-back", "redis-paused", "redis-killed-briefly", "redis-restarted-from-old-rdb",
		"redis-full", "redis-evicting", "control-key-evicted",
	}},
	{Topology: Single, Build: testserver.Valkey, Witness: true, Faults: []string{
		"writer-killed-in-outage", "witness-and-redis-down", "witness-down-and-node-cut-off", "node-mute", "redis-killed-and-rolled-back",
	}},
	{Topology: Single, Build: testserver.Redis7, HiddenID: true, Witness: true, Faults: []string{
		"redis-restarted-from-old-rdb", "node-deaf", "redis-killed-briefly", "control-key-evicted",
	}},
	{Topology: Sentinel, Build: testserver.Redis7, Faults: []string{
		"failover-by-crash", "node-reset", "node-refused", "redis-distant", "node-without-lease", "failover-by-command", "redis-flushed",
		"subscription-reset", "failover-split", "sentinel-killed", "redis-restarted-empty",
	}},
	{Topology: Cluster, Build: testserver.Redis8, Faults: []string{
		"slots-migrate", "control-slot-migrates", "shard-crash", "node-silent", "control-shard-crash", "scripts-flushed",
		"shard-handover", "shard-takeover", "control-shard-takeover", "node-saturated",
	}},
}

func TestNoReadIsStale(t *testing.T) {
	t.Parallel()
	for _, round := range shortRun {
		t.Run(round.String(), func(t *testing.T) {
			t.Parallel()
			round.Burst, round.Rest = 24, 12*time.Millisecond
			result, err := Run(round)
			if err != nil || result.Stale > 0 {
				t.Fatalf("%v\n%s\n%s", err, result.Summary(), result.Evidence())
			}
			t.Log(result.Summary())
			// A cache that never hit would be consistent too.
			for kind := history.Get; kind < history.Garbled; kind++ {
				if result.Calls[kind][history.Memory] == 0 {
					t.Errorf("memory answered no %v read:\n%s", kind, result.Table())
				}
			}
			if result.RemoteShare() < 0.1 {
				t.Errorf("expected at least 10%% of the reads from Redis or the loader: %s", result.Summary())
			}
			if result.Reads(history.Redis) == 0 || result.Refreshed == 0 || result.Rejected == 0 {
				t.Errorf("Redis, refresh-ahead or the guard was idle:\n%s", result.Table())
			}
		})
	}
}

func TestEveryVariantEditApplies(t *testing.T) {
	for _, variant := range Variants {
		if variant.edit == (mutation.Edit{}) {
			continue
		}
		if _, _, err := variant.edit.Apply(); err != nil {
			t.Errorf("variant %s: %v", variant.Name, err)
		}
	}
}

func TestWrongCachesAreCaught(t *testing.T) {
	t.Parallel()
	variants := Variants[:3]
	if *allVariants {
		variants = Variants
	}
	for _, v := range variants { // one at a time, since each takes a build
		t.Run(v.Name, func(t *testing.T) {
			variant := BuildVariant(t, v.Name)
			const tries = 10 // one nearly always does; some need a race to go the wrong way
			for seed := range uint64(tries) {
				result, err := Run(Round{Seed: seed, Topology: Single, Faults: v.Faults, Burst: 50, Rest: 3 * time.Millisecond, Variant: variant})
				if err != nil {
					t.Fatalf("%v\n%s", err, result.Log)
				}
				if result.Stale > 0 {
					t.Logf("seed %d: %s; the first: %v", seed, result.Summary(), result.Violations[0])
					return
				}
			}
			t.Fatalf("it went unnoticed in %d rounds", tries)
		})
	}
}

func TestEveryFaultIsPlanned(t *testing.T) {
	long := map[Topology][]string{}
	for seed := range uint64(30) {
		round := Plan(seed)
		long[round.Topology] = append(long[round.Topology], round.Faults...)
	}
	for _, topology := range Topologies {
		for _, name := range (Round{Topology: topology, Witness: true}).ListFaults() {
			if !slices.Contains(long[topology], name) {
				t.Errorf("the long run leaves %s out on %s", name, topology)
			}
			if !slices.ContainsFunc(shortRun, func(r Round) bool { return slices.Contains(r.Faults, cmp.Or(longRunOnly[name], name)) }) {
				t.Errorf("the short run leaves %s out", name)
			}
		}
	}
}
