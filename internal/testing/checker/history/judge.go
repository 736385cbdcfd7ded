package history

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Tally counts calls by kind and outcome. A call that returns several rows counts once.
type Tally struct {
	Calls [len(kindNames)][Loader + 1]uint64
	Stale uint64 // reads that broke the promise
}

// Add adds another tally to t.
func (t *Tally) Add(other Tally) {
	for kind, outcomes := range other.Calls {
		for outcome, n := range outcomes {
			t.Calls[kind][outcome] += n
		}
	}
	t.Stale += other.Stale
}

// Reads returns how many reads had one of the outcomes.
func (t *Tally) Reads(outcomes ...Outcome) (n uint64) {
	for _, calls := range t.Calls[:Invalidate] {
		for _, outcome := range outcomes {
			n += calls[outcome]
		}
	}
	return n
}

// Answered returns how many reads did not fail.
func (t *Tally) Answered() uint64 { return t.Reads(Memory, Redis, Loader) }

// A Violation is the reads by one node that returned one version of a row after it was invalidated.
type Violation struct {
	Reader, Writer string
	Read           Event // the first of them
	Write          Event // the newest that it should have seen
	Count          int
}

func (v Violation) String() string {
	if v.Read.Kind == Garbled {
		return fmt.Sprintf("tick %d: %s got a garbled value for row %d from %v (%d times)", v.Read.Tick, v.Reader, v.Read.Row, v.Read.Outcome, v.Count)
	}
	return fmt.Sprintf("tick %d: %s read version %d of row %d (%v, from %v, %d times), but %s had invalidated for version %d at tick %d (%v)",
		v.Read.Tick, v.Reader, v.Read.Version, v.Read.Row, v.Read.Kind, v.Read.Outcome, v.Count,
		v.Writer, v.Write.Version, v.Write.Tick, v.Write.Kind)
}

type write struct {
	Event
	by string
}

// Judge reads the logs in dir, whose writers must have ended. It returns their tally, and in
// order of time every read that returned less than a write that had finished before it began, or
// than one that comes before it in its own log.
func Judge(dir string) (Tally, []Violation, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.events"))
	if err != nil {
		return Tally{}, nil, err
	}
	j := judge{found: map[Violation]int{}}
	for _, pass := range []func(string) error{j.collect, j.examine} {
		for _, path := range paths {
			if err := pass(path); err != nil {
				return Tally{}, nil, err
			}
		}
		slices.SortFunc(j.writes, func(a, b write) int { return cmp.Compare(a.Tick, b.Tick) })
	}
	slices.SortStableFunc(j.violations, func(a, b Violation) int { return cmp.Compare(a.Read.Tick, b.Read.Tick) })
	return j.tally, j.violations, nil
}

type judge struct {
	tally      Tally
	writes     []write // those that finished
	violations []Violation
	found      map[Violation]int // the place in violations, by reader, kind, row and version
}

// collect counts a log's calls, and keeps its finished writes.
func (j *judge) collect(path string) error {
	return each(path, func(e Event) {
		if !e.More {
			j.tally.Calls[e.Kind][e.Outcome]++
		}
		if e.Kind.IsWrite() && e.Outcome == Done {
			j.writes = append(j.writes, write{e, owner(path)})
		}
	})
}

// examine goes through a log's reads and all the writes side by side.
func (j *judge) examine(path string) error {
	newest, later := make([]write, MaxRow), j.writes
	counted := false // whether this call is already known to be stale
	return each(path, func(e Event) {
		if e.Kind.IsWrite() && e.Version > newest[e.Row].Version {
			newest[e.Row] = write{e, owner(path)} // a node heeds its own invalidation, even a pending one
		}
		if e.Kind.IsWrite() || e.Outcome == Failed {
			return
		}
		for ; len(later) > 0 && later[0].Tick <= e.Tick; later = later[1:] {
			// Two writers can finish in the opposite order to their commits.
			if w := later[0]; w.Version > newest[w.Row].Version {
				newest[w.Row] = w
			}
		}
		counted = counted && e.More
		if w := newest[e.Row]; e.Version < w.Version || e.Kind == Garbled {
			if !counted {
				counted = true
				j.tally.Stale++
			}
			j.report(owner(path), e, w)
		}
	})
}

func (j *judge) report(reader string, e Event, w write) {
	same := Violation{Reader: reader, Read: Event{Kind: e.Kind, Row: e.Row, Version: e.Version}}
	i, ok := j.found[same]
	if !ok {
		i, j.found[same] = len(j.violations), len(j.violations)
		j.violations = append(j.violations, Violation{Reader: reader, Writer: w.by, Read: e, Write: w.Event})
	}
	v := &j.violations[i]
	if v.Count++; e.Tick < v.Read.Tick {
		v.Read, v.Writer, v.Write = e, w.by, w.Event
	}
}

func owner(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return name
}

func each(path string, f func(Event)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReaderSize(file, 1<<16)
	for word := make([]byte, 8); ; {
		if _, err := io.ReadFull(r, word); err == io.EOF {
			return nil // it is full, or its owner was killed while making it
		} else if err != nil {
			return err
		}
		bits := binary.NativeEndian.Uint64(word)
		if bits == 0 {
			return nil
		}
		f(unpack(bits))
	}
}
