// Faults measures what failovers, slow nodes and lost nodes cost a service that uses Larder's public API.
//
//	cd bench && go run ./faults     # -list names the cases, -run selects cases, and -only selects contenders
//
// Set BENCH_LOG=1 to see Larder's log.
package main

import (
	"context"
	"os"
	"slices"

	"github.com/larder-go/larder/bench/internal/harness"
)

var ctx = context.Background()

func main() {
	if config := os.Getenv(childVariable); config != "" {
		runChild(config)
		return
	}
	harness.Main(append(slices.Concat(listRedisFaults(), listWitnessFaults()),
		outage, isolatedNode, saturatedNode, frozenNode, lostNode,
		newWritersWorkload(50), newWritersWorkload(500), twoReleases, foreverCleanup)...)
}
