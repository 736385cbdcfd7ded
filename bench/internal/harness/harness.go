// Package harness compares contenders in one run. Their rounds are interleaved, so that a busy moment on the
// machine falls on all alike, and the medians are printed as Markdown tables.
//
//	func main() {
//		harness.Main(harness.Workload{Name: "push", Title: "Enqueue, 64 goroutines", Contenders: []harness.Contender{
//			{Name: "larder", Setup: func(t testserver.T) harness.Round {
//				q := open(t, testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence}))
//				return func(d time.Duration) harness.Result {
//					return harness.Drive(t, 64, d, func(worker, i int) error { return q.Push(ctx, i) }).Rate()
//				}
//			}},
//			{Name: "a peer", Setup: ...},
//		}})
//	}
//
// Every such program takes -run, -only, -round, -rounds, -cpuprofile and -list.
package harness

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/testing/testserver"
)

// A Workload is one job done by several contenders, and gives one table.
type Workload struct {
	Name          string // for -run
	Title         string
	Unit          string // of Result.Value; default "ops/s"
	LowerIsBetter bool
	Once          bool        // a long or exact measurement: one round, and no warm-up
	Contenders    []Contender // each is compared with the first
}

// A Contender is one way to do a workload.
type Contender struct {
	Name string // for -only
	// Setup is not timed. What it starts under t lasts until the workload ends.
	Setup func(t testserver.T) Round
}

// A Round does the work for about d. If the work was not really done, it fails the T that Setup was given.
type Round func(d time.Duration) Result

// Result is what one round measured.
type Result struct {
	Value  float64
	Extras []Extra // further columns
}

// An Extra is a further figure. The table shows its median, or with Sum its total over the rounds.
type Extra struct {
	Name  string
	Value float64
	Sum   bool
}

// With returns r with one more column.
func (r Result) With(name string, value float64) Result {
	r.Extras = append(r.Extras, Extra{Name: name, Value: value})
	return r
}

// WithSum is With for a count of rare events, which a median would hide.
func (r Result) WithSum(name string, value float64) Result {
	r.Extras = append(r.Extras, Extra{Name: name, Value: value, Sum: true})
	return r
}

type settings struct {
	run, only *regexp.Regexp
	round     time.Duration
	rounds    int
	profile   string
}

// Main parses the command line, runs the chosen workloads and prints their tables. A workload that fails is
// reported and the rest go on; the exit status is then 1.
func Main(workloads ...Workload) {
	s := settings{run: regexp.MustCompile(""), only: regexp.MustCompile("")}
	flag.TextVar(s.run, "run", regexp.MustCompile(""), "run the workloads whose names match this `regexp`")
	flag.TextVar(s.only, "only", regexp.MustCompile(""), "run the contenders whose names match this `regexp`")
	flag.DurationVar(&s.round, "round", time.Second, "length of a round")
	flag.IntVar(&s.rounds, "rounds", 5, "rounds for each contender, after a short one to warm up")
	flag.StringVar(&s.profile, "cpuprofile", "", "write a CPU profile of one workload's rounds to this `file`")
	list := flag.Bool("list", false, "list the workloads")
	flag.Parse()
	if *list {
		for _, w := range workloads {
			fmt.Printf("%-20s %s\n", w.Name, w.Title)
		}
		return
	}
	err := s.runAll(os.Stdout, workloads)
	testserver.StopShared()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (s settings) runAll(out io.Writer, workloads []Workload) error {
	var chosen []Workload
	for _, w := range workloads {
		w.Contenders = slices.DeleteFunc(slices.Clone(w.Contenders), func(c Contender) bool { return !s.only.MatchString(c.Name) })
		if s.run.MatchString(w.Name) && len(w.Contenders) > 0 {
			chosen = append(chosen, w)
		}
	}
	switch {
	case len(chosen) == 0:
		return errors.New("-run and -only match nothing; see -list")
	case s.rounds < 1 || s.round <= 0:
		return errors.New("-rounds and -round must be positive")
	case s.profile != "" && len(chosen) > 1:
		return fmt.Errorf("-cpuprofile needs one workload, and -run matches %d", len(chosen))
	}
	fmt.Fprintf(out, "%s, %d CPUs; medians of %d rounds of %v. Ratio: how many times better the first row is.\n",
		runtime.Version(), runtime.GOMAXPROCS(0), s.rounds, s.round)
	var failures []error
	for _, w := range chosen {
		var current string
		if err := testserver.Run(func(t testserver.T) { writeTable(out, w, s.measure(t, w, &current)) }); err != nil {
			failures = append(failures, fmt.Errorf("%s: %s: %w", w.Name, current, err))
		}
	}
	return errors.Join(failures...)
}

// measure returns each contender's results, and keeps the name of the one at work in current.
func (s settings) measure(t testserver.T, w Workload, current *string) [][]Result {
	rounds := make([]Round, len(w.Contenders))
	for i, c := range w.Contenders {
		*current = c.Name
		if rounds[i] = c.Setup(t); !w.Once {
			rounds[i](s.round / 5)
		}
	}
	if s.profile != "" {
		f, err := os.Create(s.profile)
		Check(t, err)
		Check(t, pprof.StartCPUProfile(f))
		defer func() {
			pprof.StopCPUProfile()
			Check(t, f.Close())
		}()
	}
	if w.Once {
		s.rounds = 1
	}
	results := make([][]Result, len(rounds))
	for r := range s.rounds {
		for turn := range rounds {
			i := (r + turn) % len(rounds) // each round starts with another contender
			*current = w.Contenders[i].Name
			runtime.GC() // no one pays for another's garbage
			results[i] = append(results[i], rounds[i](s.round))
		}
	}
	return results
}

// Check fails t if err is not nil.
func Check(t testserver.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
