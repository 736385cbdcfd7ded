package querycache

import (
	"math/rand/v2"
	"testing"
	"time"
)

// budgetModel is one statement on a node, with simulated times.
type budgetModel struct {
	budget                 missBudget
	queryTime, overhead    time.Duration
	cached                 map[int]bool
	savedTime, elapsedTime time.Duration
}

// run reads the keys that getKey gives, and returns their time as a fraction of that without a cache.
func (m *budgetModel) run(readCount int, getKey func() int) float64 {
	m.elapsedTime = 0
	for range readCount {
		switch key := getKey(); {
		case m.cached[key]:
			m.savedTime += m.queryTime
		case m.budget.admit(m.savedTime):
			m.budget.charge(m.overhead, m.queryTime)
			m.cached[key], m.elapsedTime = true, m.elapsedTime+m.queryTime+m.overhead
		default:
			m.elapsedTime += m.queryTime
		}
	}
	return float64(m.elapsedTime) / float64(time.Duration(readCount)*m.queryTime)
}

func TestMissBudget(t *testing.T) {
	for _, queryTime := range []time.Duration{40 * time.Microsecond, time.Millisecond, 100 * time.Millisecond} {
		m := &budgetModel{queryTime: queryTime, overhead: time.Millisecond, cached: map[int]bool{}}
		random := rand.New(rand.NewPCG(1, 0))
		if m.run(900, random.Int); len(m.cached) != 900 {
			t.Errorf("%v: a cold cache stored %d of its first 900 results", queryTime, len(m.cached))
		}
		m.run(10_000, random.Int)
		if ratio := m.run(50_000, random.Int); ratio > 1.015 {
			t.Errorf("%v: reads that never hit took %.3f times as long", queryTime, ratio)
		}
		getHotKey := func() int { return random.IntN(200) }
		m.run(50_000, getHotKey)
		if ratio := m.run(1000, getHotKey); ratio > 0 {
			t.Errorf("%v: reads that could all hit still took %.3f of their time", queryTime, ratio)
		}
	}
}
