package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
)

const (
	hotRows  = 1 << 10 // all in the local tier
	coldRows = 20_000  // a hundred times smallTier, and read in turn, so that the local tier misses
)

// hotID walks the hot rows in a scattered order, from another start on each goroutine.
func hotID(worker, i int) int64 { return int64((worker*97 + i*389) & (hotRows - 1)) }

// localHits loads the hot rows and returns a function that times reads of them.
func (s stage) localHits(n node, goroutines int) func(time.Duration) harness.Timing {
	s.fill(n, hotRows)
	s.fill(n, hotRows) // rueidis keeps a row locally only once it has read it from Redis
	return func(d time.Duration) harness.Timing {
		m, fromRedis := s.served(1, func() harness.Timing {
			return harness.Drive(s.t, goroutines, d, func(worker, i int) error { return s.read(&n, hotID(worker, i)) })
		})
		if fromRedis*float64(m.Ops) > hotRows+float64(m.Ops)/1000 {
			s.t.Fatalf("%.1f%% of reads went to Redis", 100*fromRedis)
		}
		return m
	}
}

func (j job) localHit() harness.Workload {
	return j.workload("local-hit", "Local hit", hasLocalTier, func(s stage, l library) harness.Round {
		hits := s.localHits(l.open(s, usualTier), j.goroutines)
		return func(d time.Duration) harness.Result { return hits(d).Rate() }
	})
}

// fromRedis returns a round in which each call of read takes keysPerOp rows from Redis, starting at an id.
func (j job) fromRedis(s stage, l library, keysPerOp int, read func(n *node, first int64) error) harness.Round {
	s.scoped(func(s stage) { s.fill(l.open(s, noTier), j.rows) })
	n := l.open(s, j.tier(smallTier))
	var next atomic.Int64
	return func(d time.Duration) harness.Result {
		m, fromRedis := s.served(keysPerOp, func() harness.Timing {
			return harness.Drive(s.t, j.goroutines, d, func(_, _ int) error {
				return read(&n, next.Add(int64(keysPerOp))%int64(j.rows))
			})
		})
		if fromRedis+1/float64(m.Ops) < 0.9 { // sturdyc keeps one row at least
			s.t.Fatalf("only %.1f%% of reads went to Redis", 100*fromRedis)
		}
		// With its local tier on, rueidis sends PTTL with each GET, and so shows 2.
		return m.Rate().With("Redis hits/key", fromRedis)
	}
}

func (j job) redisHit() harness.Workload {
	return j.workload("redis-hit", "Redis hit", anyLibrary, func(s stage, l library) harness.Round {
		return j.fromRedis(s, l, 1, s.read)
	})
}

func (j job) many(keys int) harness.Workload {
	suits := func(l library) bool { return l.many && (j.at != cluster || l.name != "sturdyc") } // its adapter uses MGET
	return j.workload(fmt.Sprint("many", keys), fmt.Sprint(keys, " keys from Redis"), suits, func(s stage, l library) harness.Round {
		return j.fromRedis(s, l, keys, func(n *node, first int64) error { return n.getMany(s.ctx, first, keys) })
	})
}

func (j job) coldMiss() harness.Workload {
	const title = "Cold miss with an instant loader, until Redis holds every row"
	return j.workload("cold-miss", title, anyLibrary, func(s stage, l library) harness.Round {
		n := l.open(s, j.tier(usualTier))
		var next atomic.Int64
		return func(d time.Duration) harness.Result {
			from, start := next.Load(), time.Now()
			m := harness.Drive(s.t, j.goroutines, d, func(_, _ int) error { return s.read(&n, next.Add(1)-1) })
			// Larder and sturdyc write to Redis after the caller has its row. The clock runs until the last
			// rows are there; checking all the others takes too long to be timed.
			to := next.Load()
			s.drain(n, max(from, to-4*int64(j.goroutines)), to)
			m.Elapsed = time.Since(start)
			if s.stored(n, from, to) != to-from || s.db.loads.Load() != to {
				s.t.Fatalf("%d rows were read and %d loaded, and %d of the last %d reached Redis", to, s.db.loads.Load(), s.stored(n, from, to), to-from)
			}
			return m.Rate()
		}
	})
}
