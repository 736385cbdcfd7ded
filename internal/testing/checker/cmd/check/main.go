// Command check runs the consistency checker. With no flags it makes the long run: rounds on all
// three topologies and four builds of Redis, until it has judged 100 million reads over 200 faults.
// It exits with 1 after the first round that has a stale read or cannot be completed.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/testing/checker"
	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var (
	seed      = flag.Uint64("seed", 0, "the first round's seed, which decides its topology, build and faults")
	rounds    = flag.Int("rounds", 0, "stop after this many rounds (default: at -reads and -faults)")
	reads     = flag.Uint64("reads", 100_000_000, "go on until this many reads")
	faults    = flag.Uint64("faults", 200, "go on until this many faults")
	duration  = flag.Duration("duration", 0, "start no round after this much time (default: no limit)")
	parallel  = flag.Int("parallel", 1, "run this many rounds at a time")
	resume    = flag.String("resume", "", "keep the totals in this `file`, and go on from those that it holds")
	topology  = flag.String("topology", "", "use only single, sentinel or cluster")
	inject    = flag.String("inject", "", "inject these faults, separated by commas, in place of the seed's")
	variant   = flag.String("variant", "", "check a cache that is known to be wrong: "+variantNames())
	showTrace = flag.Bool("v", false, "print each round's log")
)

// progress is what -resume keeps.
type progress struct {
	mu sync.Mutex

	Seeds      []uint64 // of the rounds in Totals
	Incomplete []uint64 // seeds of the rounds that ended with an error, and were not judged
	Seconds    float64  // summed over the rounds
	Totals     map[checker.Topology]*checker.Result
}

func main() {
	node.RunIfAsked()
	flag.Parse()
	var failure error
	err := testserver.Run(func(t testserver.T) { failure = check(t) })
	testserver.StopShared()
	if err = errors.Join(err, failure); err != nil {
		fmt.Fprintln(os.Stderr, "check:", err)
		os.Exit(1)
	}
}

func check(t testserver.T) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if *parallel < 1 {
		return fmt.Errorf("-parallel is %d, expected at least 1", *parallel)
	}
	p, err := load()
	if err != nil {
		return err
	}
	var wrong *checker.Variant
	if *variant != "" {
		wrong = checker.BuildVariant(t, *variant)
	}
	err = p.runRounds(wrong)
	fmt.Printf("\n%s\n", p.sum().Table())
	for _, name := range checker.Topologies {
		if total := p.Totals[name]; total != nil {
			fmt.Printf("%s: %s\n", name, total.Summary())
		}
	}
	fmt.Printf("in all: %s, in %.0f s\n", p.sum().Summary(), p.Seconds)
	if len(p.Incomplete) > 0 {
		fmt.Println("incomplete rounds, by seed:", p.Incomplete)
	}
	return err
}

// runRounds runs the seeds that p lacks, -parallel at a time, until a limit is reached or a round fails.
func (p *progress) runRounds(variant *checker.Variant) (err error) {
	start, nextSeed, startedCount := time.Now(), *seed, 0
	isFinished := func() bool {
		return err != nil || p.enough() || *rounds > 0 && startedCount >= *rounds || *duration > 0 && time.Since(start) > *duration
	}
	var workers sync.WaitGroup
	for range *parallel {
		workers.Go(func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			for !isFinished() {
				round := plan(nextSeed, variant)
				nextSeed++
				if slices.Contains(p.Seeds, round.Seed) || *topology != "" && string(round.Topology) != *topology {
					continue
				}
				startedCount++
				p.mu.Unlock()
				roundStart := time.Now()
				result, roundErr := checker.Run(round)
				p.mu.Lock()
				err = errors.Join(err, p.recordRound(round, result, roundErr, time.Since(roundStart)), p.save())
			}
		})
	}
	workers.Wait()
	return err
}

func plan(seed uint64, wrong *checker.Variant) checker.Round {
	round := checker.Plan(seed)
	if wrong != nil {
		round.Variant, round.Faults = wrong, wrong.Faults
		if *topology == "" {
			round.Topology = checker.Single
		}
		round.Witness, round.HiddenID = false, false
	}
	if *inject != "" {
		round.Faults = strings.Split(*inject, ",")
	}
	return round
}

// recordRound prints a round's result and adds it to p. It returns an error if the round ended with err, or had a stale read.
func (p *progress) recordRound(round checker.Round, result checker.Result, err error, elapsed time.Duration) error {
	fmt.Printf("seed %d, %s, %s: %s\n", round.Seed, round, round.Build, strings.Join(round.Faults, ","))
	if err != nil || result.Stale > 0 || *showTrace {
		fmt.Print(result.Evidence())
	}
	if err != nil {
		p.Incomplete = append(p.Incomplete, round.Seed)
		return fmt.Errorf("seed %d: %w", round.Seed, err)
	}
	fmt.Printf("    %s, %.0f s\n", result.Summary(), elapsed.Seconds())
	if p.Totals[round.Topology] == nil {
		p.Totals[round.Topology] = &checker.Result{}
	}
	p.Totals[round.Topology].Add(result)
	p.Seeds, p.Seconds = append(p.Seeds, round.Seed), p.Seconds+elapsed.Seconds()
	if result.Stale > 0 {
		return fmt.Errorf("seed %d: %s", round.Seed, result.Summary())
	}
	return nil
}

func (p *progress) save() error {
	if *resume == "" {
		return nil
	}
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return os.WriteFile(*resume, text, 0o644)
}

func load() (*progress, error) {
	if *topology != "" && !slices.Contains(checker.Topologies, checker.Topology(*topology)) {
		return nil, fmt.Errorf("there is no topology %q; there are %v", *topology, checker.Topologies)
	}
	p := &progress{Totals: map[checker.Topology]*checker.Result{}}
	text, err := os.ReadFile(*resume)
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err == nil {
		err = json.Unmarshal(text, p)
	}
	if err != nil {
		return nil, fmt.Errorf("resuming from %s: %w", *resume, err)
	}
	return p, nil
}

func (p *progress) sum() *checker.Result {
	var sum checker.Result
	for _, total := range p.Totals {
		sum.Add(*total)
	}
	return &sum
}

func (p *progress) enough() bool {
	return p.sum().Answered() >= *reads && p.sum().SumFaults().Count >= *faults
}

func variantNames() string {
	var names []string
	for _, v := range checker.Variants {
		names = append(names, v.Name)
	}
	return strings.Join(names, ", ")
}
