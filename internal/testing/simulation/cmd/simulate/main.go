// Command simulate plays seeds of the protocol simulation until one fails.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/larder-go/larder/internal/testing/simulation"
)

func main() {
	first := flag.Uint64("seed", 0, "the first seed")
	runCount := flag.Uint64("runs", 100_000, "the number of seeds")
	verbose := flag.Bool("v", false, "print every fault, write and call")
	step := flag.Uint64("step", 1, "the difference between seeds; 8 keeps to one format, or to the directed scenarios")
	flag.Parse()
	debug.SetGCPercent(1600)

	var options simulation.Options
	if *verbose {
		options.Log = os.Stdout
	}
	interpreter := simulation.NewInterpreter()
	var total simulation.Result
	for seed := *first; seed < *first+*runCount**step; seed += *step {
		result := simulation.Run(interpreter, seed, options)
		if result.Failure != "" {
			fmt.Printf("seed %d (%s) failed %s\nReplay it with -seed %d -runs 1 -v\n", seed, result.Scenario, result.Failure, seed)
			os.Exit(1)
		}
		total.Hits, total.Loads, total.Confirmed = total.Hits+result.Hits, total.Loads+result.Loads, total.Confirmed+result.Confirmed
	}
	fmt.Printf("%d runs passed: %d hits, %d loads, %d confirmed invalidations\n", *runCount, total.Hits, total.Loads, total.Confirmed)
}
