package trial

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
)

// Scenarios lists what can be run.
var Scenarios = []Scenario{
	{
		Name: "stampede", Title: "Stampede",
		Story:  "Three times, 200 visitors ask at the same moment for a row that is not cached.",
		Plain:  "Everyone who misses asks the database.",
		Larder: "One load serves them all, on both instances.",
		play:   stampede,
	},
	{
		Name: "flood", Title: "Absent-id flood",
		Story:  "600 requests a second, and nine in ten are for an id that does not exist, never the same one twice.",
		Plain:  "Each is a miss. Caching “not found” would not help.",
		Larder: "The Bloom guard answers from memory.",
		play:   flood,
	},
	{
		Name: "expiry", Title: "Mass expiry",
		Story:  "100 rows are cached together for two seconds, and read 1,000 times a second.",
		Plain:  "They expire together, and readers wait.",
		Larder: "Lifetimes are jittered, and hot entries reload in the background.",
		play:   func(ctx context.Context, s *stage) error { return expiry(ctx, s, 2*time.Second) },
	},
	{
		Name: "race", Title: "Write race",
		Story:  "Four rows get 500 reads and about 40 writes a second.",
		Plain:  "Write, then delete the key. A slow reader puts the old value back.",
		Larder: "A load that began before the write cannot fill the cache.",
		play:   race,
	},
	{
		Name: "outage", Title: "Redis outage",
		Story:   "Five rows are read 200 times a second. From 0.3 s to 3.3 s the run’s own connections to Redis go silent, and meanwhile one row is written. From 1.5 s after that write, its old value counts as stale.",
		Plain:   "Each request waits 250 ms for Redis, then asks the database. The write cannot delete its key, so the old value returns with Redis.",
		Larder:  "The database acts as a witness: it carries the invalidation, so memory keeps serving. The write itself waits about a second for Redis. The witness’s own queries, about two a second for each instance, are not counted.",
		servers: func(s Servers) larder.Config { return s.Outage }, relayed: true, play: outage,
	},
	{
		Name: "sale", Title: "Flash sale",
		Story:   "200 buyers want 20 units, within half a second.",
		Plain:   "Check the cached stock, then order. (Checking in SQL is safe too, but sends every buyer to the database.)",
		Larder:  "Redis admits 20, and a queue takes them to the database.",
		servers: func(s Servers) larder.Config { return s.Sale }, play: flashSale,
	},
}

// read has request number i read the row id(i), at times[i].
func (s *stage) read(ctx context.Context, o setup, times []time.Duration, id func(i int) int) error {
	caches, err := s.caches(ctx, o)
	if err != nil {
		return err
	}
	s.drive(ctx, times, func(i int) error {
		_, err := caches.node(i).Get(ctx, id(i))
		return err
	})
	return nil
}

func stampede(ctx context.Context, s *stage) error {
	const waves, crowd = 3, 200
	var times []time.Duration
	for wave := range waves {
		times = append(times, slices.Repeat([]time.Duration{time.Duration(2+6*wave) * step}, crowd)...)
	}
	return s.read(ctx, setup{rows: waves}, times, func(i int) int { return i / crowd })
}

func flood(ctx context.Context, s *stage) error {
	const rows = 20
	return s.read(ctx, setup{rows: rows, guard: true, warm: true}, evenly(600, 2*time.Second), func(i int) int {
		if i%10 == 0 {
			return i / 10 % rows
		}
		return rows + i
	})
}

func expiry(ctx context.Context, s *stage, ttl time.Duration) error {
	const rows = 100
	o := setup{rows: rows, ttl: ttl, warm: true}
	return s.read(ctx, o, evenly(1000, 2600*time.Millisecond), func(i int) int { return i % rows })
}

const raceRowCount = 4

// chooseRaceRequest returns the row and the kind of request number i, which are the same on both sides.
func chooseRaceRequest(i int) (id int, isWrite bool) {
	random := rand.New(rand.NewPCG(uint64(i), 1))
	return random.IntN(raceRowCount), random.IntN(540) < 40
}

func race(ctx context.Context, s *stage) error {
	caches, err := s.caches(ctx, setup{rows: raceRowCount, warm: true})
	if err != nil {
		return err
	}
	// Each write adds one to its row. So once n writes have returned, a read that gets less is stale.
	var written [raceRowCount]atomic.Int64
	s.drive(ctx, evenly(540, 2*time.Second), func(i int) error {
		id, isWrite := chooseRaceRequest(i)
		if isWrite {
			err := caches.node(i).Update(ctx, id, func(ctx context.Context) error { return s.table.add(ctx, id, 1) })
			if err == nil {
				written[id].Add(1)
			}
			return err
		}
		atLeast := written[id].Load()
		amount, err := caches.node(i).Get(ctx, id)
		if err == nil && int64(amount) < atLeast {
			s.meter.add(func(p *Point) { p.Stale++ })
		}
		return err
	})
	return nil
}

// The outage has 200 requests a second. These are the numbers of those that do not only read.
const (
	cutRequest     = 60
	writeRequest   = 100
	restoreRequest = 660
)

// propagationTime is the time within which every node applies an invalidation during an outage.
const propagationTime = 1500 * time.Millisecond

func outage(ctx context.Context, s *stage) error {
	const rows = 5
	caches, err := s.caches(ctx, setup{rows: rows, warm: true})
	if err != nil {
		return err
	}
	// Both instances have been serving for a while.
	for i := range rows * len(caches) {
		if _, err := caches.node(i).Get(ctx, i%rows); err != nil {
			return err
		}
	}
	var writtenAt atomic.Pointer[time.Time]
	s.drive(ctx, evenly(200, 4*time.Second), func(i int) error {
		switch i {
		case cutRequest:
			s.relay.cut()
		case restoreRequest:
			s.relay.mend()
		case writeRequest:
			err := caches.node(i).Update(ctx, 0, func(ctx context.Context) error { return s.table.add(ctx, 0, 1) })
			if err != nil && !errors.Is(err, larder.ErrPending) {
				return err
			}
			writtenAt.Store(new(time.Now()))
			return nil
		}
		written := writtenAt.Load()
		expectsWrite := i%rows == 0 && written != nil && time.Since(*written) > propagationTime
		amount, err := caches.node(i).Get(ctx, i%rows)
		if err == nil && expectsWrite && amount == 0 {
			s.meter.add(func(p *Point) { p.Stale++ })
		}
		return err
	})
	return nil
}
