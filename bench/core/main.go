// Command core measures Larder's cache beside other Go caches, on real Redis servers that it starts itself.
//
//	cd bench && go run ./core        # everything; -list names the workloads, and -h the flags
//
// Each contender has a Redis of its own. Unless a title says otherwise, keys are int64, values are rows of about
// 250 bytes, local tiers are on and full, and contexts can be cancelled. A round fails unless
// counters show that the tier under test really answered.
package main

import (
	"flag"

	"github.com/larder-go/larder/bench/internal/harness"
)

var (
	traces = flag.String("traces", "../../shared/data/traces", "the folder of orm-busy.bin.gz and web12.bin.gz")
	large  = flag.Int("large", 10_000_000, "keys behind the guard; the largest cache invalidated holds a tenth as many")
)

func main() {
	all := []harness.Workload{
		on(1).localHit(), on(64).localHit(), on(1000).localHit(), on(1).deep(10).localHit(),
		on(1).of("string", "string keys", stringKeys.libraries()).localHit(),
		on(1).of("struct", "struct keys", structKeys.libraries()).localHit(),
		on(1).of("4KB", "4KB strings", texts(4<<10).libraries()).localHit(),

		on(64).withoutTier().redisHit(), on(1).withoutTier().redisHit(),
		on(64).of("string", "string keys", stringKeys.libraries()).redisHit(),
		on(64).of("struct", "struct keys", structKeys.libraries()).redisHit(),
		on(1).withoutTier().many(100),

		on(64).invalidation(), on(1).invalidation(),
		replay("orm-busy"), replay("web12"),
		heapPerEntry(), largeLocalTier(100_000), largeLocalTier(1_000_000),
	}
	for _, goroutines := range []int{1, 8, 64, 1000} {
		all = append(all, on(goroutines).redisHit(), on(goroutines).coldMiss())
	}
	for _, keys := range []int{1, 10, 100, 1000, 10_000} {
		all = append(all, on(1).many(keys))
	}
	for _, j := range []job{on(8).sized("16B", 16), on(8).sized("4KB", 4<<10), on(8).sized("100KB", 100<<10), on(1).sized("5MB", 5<<20)} {
		all = append(all, j.redisHit(), j.coldMiss())
	}
	all = append(all, copied("pointer", "a pointer to a row", pointers)...)
	all = append(all, copied("slice", "slices of 20 rows", lists)...)
	all = append(all, copied("map", "maps of 20 numbers", tables)...)
	for _, j := range []job{on(64).inCluster(), on(1).delayed(), on(8).delayed(), on(64).delayed()} {
		all = append(all, j.redisHit(), j.coldMiss(), j.invalidation())
	}
	all = append(all, on(1).inCluster().many(100), on(1).delayed().many(1000))
	harness.Main(append(all, featureHits(), tagChurn(), invalidationBySize(), guardSize(), hotKey())...)
}

// copied times values that Larder copies for each caller. sturdyc hands all callers the same one, as Immutable does.
func copied[V any](name, title string, k kind[int64, V]) []harness.Workload {
	return []harness.Workload{
		on(1).of(name, title, k.libraries()).localHit(),
		on(1).of(name+"-immutable", title+", Immutable", k.sharing().libraries()).localHit(),
		on(64).of(name, title, k.libraries()).redisHit(),
	}
}
