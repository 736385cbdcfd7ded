package checker

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/larder-go/larder/internal/testing/checker/history"
)

// Add adds another result's counts to r's.
func (r *Result) Add(other Result) {
	r.Tally.Add(other.Tally)
	r.Refreshed += other.Refreshed
	r.Rejected += other.Rejected
	if r.Faults == nil {
		r.Faults = map[string]FaultTally{}
	}
	for name, tally := range other.Faults {
		r.Faults[name] = r.Faults[name].add(tally)
	}
}

// SumFaults returns the total of r.Faults.
func (r *Result) SumFaults() (total FaultTally) {
	for _, tally := range r.Faults {
		total = total.add(tally)
	}
	return total
}

// RemoteShare returns the fraction of the answered reads that came from Redis or the loader.
func (r *Result) RemoteShare() float64 {
	return float64(r.Reads(history.Redis, history.Loader)) / float64(max(r.Answered(), 1))
}

// Summary is the result in one line.
func (r *Result) Summary() string {
	total := r.SumFaults()
	return fmt.Sprintf("%d stale in %d reads (memory %d, redis %d, loader %d; %.1f%% not from memory), %d failed reads, %d reloads, %d faults",
		r.Stale, r.Answered(), r.Reads(history.Memory), r.Reads(history.Redis), r.Reads(history.Loader), 100*r.RemoteShare(),
		r.Reads(history.Failed), total.Reloads, total.Count)
}

// Table is the result by kind of read, of write and of fault.
func (r *Result) Table() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "reads\tmemory\tredis\tloader\tfailed")
	for kind := history.Get; kind <= history.Killed; kind++ {
		n := r.Calls[kind]
		if kind == history.Invalidate {
			fmt.Fprintln(w, "\nwrites\tfinished\tpending")
		}
		if kind.IsWrite() {
			fmt.Fprintf(w, "%v\t%d\t%d\n", kind, n[history.Done], n[history.Failed])
		} else {
			fmt.Fprintf(w, "%v\t%d\t%d\t%d\t%d\n", kind, n[history.Memory], n[history.Redis], n[history.Loader], n[history.Failed])
		}
	}
	fmt.Fprintf(w, "\nloads ahead of expiry\t%d\nreads answered by the guard\t%d\n\nfaults\ttimes\treloads\tfailed reads\n", r.Refreshed, r.Rejected)
	for _, f := range allFaults {
		if tally, ok := r.Faults[f.name]; ok {
			fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", f.name, tally.Count, tally.Reloads, tally.FailedReads)
		}
	}
	w.Flush()
	return text.String()
}

// Evidence is the round's log, and then its violations.
func (r *Result) Evidence() string {
	var text strings.Builder
	text.WriteString(r.Log)
	for _, v := range r.Violations {
		fmt.Fprintln(&text, "STALE", v)
	}
	return text.String()
}
