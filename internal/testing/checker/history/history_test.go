package history

import (
	"cmp"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEventsSurvivePacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := Event{
			Kind: Kind(rapid.IntRange(int(Get), int(Killed)).Draw(t, "kind")), Outcome: Outcome(rapid.IntRange(0, 3).Draw(t, "outcome")),
			More: rapid.Bool().Draw(t, "more"), Row: rapid.Uint32Max(MaxRow-1).Draw(t, "row"),
			Version: rapid.Uint32Max(maxVersion-1).Draw(t, "version"), Tick: rapid.Uint32Max(maxTick-1).Draw(t, "tick"),
		}
		if got := unpack(e.pack()); got != e {
			t.Fatalf("%+v came back as %+v", e, got)
		}
	})
}

func judged(t rapid.TB, logs ...[]Event) (Tally, []Violation) {
	dir, err := os.MkdirTemp("", "history")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	for _, events := range logs {
		log, err := NewLog(dir, "node")
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range events {
			log.Add(e)
		}
		log.Close()
	}
	tally, violations, err := Judge(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tally, violations
}

func TestJudgeAgreesWithTheDefinition(t *testing.T) {
	event := rapid.Custom(func(t *rapid.T) Event {
		return Event{
			Kind: rapid.SampledFrom([]Kind{Get, Invalidate}).Draw(t, "kind"), Outcome: Outcome(rapid.IntRange(0, 1).Draw(t, "outcome")),
			Row: rapid.Uint32Max(2).Draw(t, "row"), Version: rapid.Uint32Max(4).Draw(t, "version"), Tick: rapid.Uint32Max(6).Draw(t, "tick"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		logs := rapid.SliceOfN(rapid.SliceOfN(event, 0, 20), 1, 3).Draw(t, "logs")
		for _, log := range logs {
			slices.SortStableFunc(log, func(a, b Event) int { return cmp.Compare(a.Tick, b.Tick) })
		}
		all, want := slices.Concat(logs...), 0
		for _, log := range logs {
			for i, r := range log {
				newer := func(w Event) bool { return w.Kind == Invalidate && w.Row == r.Row && w.Version > r.Version }
				finished := func(w Event) bool { return newer(w) && w.Outcome == Done && w.Tick <= r.Tick }
				if r.Kind == Get && r.Outcome != Failed && (slices.ContainsFunc(all, finished) || slices.ContainsFunc(log[:i], newer)) {
					want++
				}
			}
		}
		tally, violations := judged(t, logs...)
		reported := 0
		for _, v := range violations {
			reported += v.Count
		}
		if tally.Stale != uint64(want) || reported != want {
			t.Fatalf("counted %d stale reads and reported %d, want %d", tally.Stale, reported, want)
		}
	})
}

func TestACallCountsOnce(t *testing.T) {
	tally, violations := judged(t,
		[]Event{{Kind: InvalidateAll, Outcome: Done, Row: 1, Version: 2, Tick: 1}, {Kind: InvalidateAll, Outcome: Done, More: true, Row: 2, Version: 2, Tick: 1}},
		[]Event{{Kind: GetMany, Outcome: Redis, Row: 1, Version: 1, Tick: 1}, {Kind: GetMany, Outcome: Redis, More: true, Row: 2, Version: 1, Tick: 1}},
		[]Event{{Kind: Garbled, Outcome: Memory, Row: 3}},
	)
	if tally.Answered() != 2 || tally.Stale != 2 || tally.Calls[InvalidateAll][Done] != 1 || len(violations) != 3 {
		t.Fatalf("got %+v and %v", tally, violations)
	}
}
