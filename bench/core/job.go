package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A job is the conditions of a workload.
type job struct {
	goroutines int
	libraries  []library
	at         place
	bare       bool // local tiers are off
	rows       int  // that reads from Redis take in turn
	depth      int  // of values in the callers' context

	names, titles []string // of what is unusual in it
}

// on returns the usual job, for that many goroutines.
func on(goroutines int) job {
	return job{goroutines: goroutines, libraries: rows.libraries(), rows: coldRows}
}

func (j job) with(name, title string) job {
	j.names, j.titles = append(j.names[:len(j.names):len(j.names)], name), append(j.titles[:len(j.titles):len(j.titles)], title)
	return j
}

func (j job) of(name, title string, libraries []library) job {
	j.libraries = libraries
	return j.with(name, title)
}

func (j job) withoutTier() job {
	j.bare = true
	return j.with("bare", "local tiers off")
}

func (j job) sized(name string, bytes int) job {
	j.bare, j.rows = true, min(coldRows, 100<<20/bytes)
	return j.of(name, name+" strings, local tiers off", texts(bytes).libraries())
}

func (j job) inCluster() job {
	j.at = cluster
	return j.with("cluster", "Cluster")
}

func (j job) delayed() job {
	j.at, j.rows = far, coldRows/2
	return j.with("far", "1 ms of added delay")
}

func (j job) deep(values int) job {
	j.depth = values
	return j.with("deep", fmt.Sprintf("a context %d values deep", values))
}

func (j job) tier(size int) int {
	if j.bare {
		return noTier
	}
	return size
}

type contextKey int

// workload sets up each library that suits it on a stage of its own.
func (j job) workload(name, title string, suits func(library) bool, setup func(stage, library) harness.Round) harness.Workload {
	w := harness.Workload{
		Name:  strings.Join(append([]string{name, fmt.Sprint(j.goroutines)}, j.names...), "-"),
		Title: strings.Join(append([]string{title, fmt.Sprint("goroutines: ", j.goroutines)}, j.titles...), "; "),
	}
	for _, l := range j.libraries {
		if suits(l) && (j.goroutines > 1 || !l.concurrent) {
			w.Contenders = append(w.Contenders, harness.Contender{Name: l.name, Setup: func(t testserver.T) harness.Round {
				s := newStage(t, j.at)
				for i := range j.depth {
					s.ctx = context.WithValue(s.ctx, contextKey(i), i) //nolint:fatcontext // that is what is measured
				}
				return setup(s, l)
			}})
		}
	}
	return w
}

func anyLibrary(library) bool     { return true }
func hasLocalTier(l library) bool { return l.local && !l.concurrent }
