package trial

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/larder-go/larder"
)

// step is the time that one Point covers.
const step = 100 * time.Millisecond

// A Point is what happened in a tenth of a second, or in a whole run.
type Point struct {
	Requests int     `json:"requests"`
	Queries  int     `json:"queries"`
	Slowest  float64 `json:"slowest_ms"` // of the requests that ended
	Stale    int     `json:"stale"`      // reads of a value older than a write that had returned before they began
	Oversold int     `json:"oversold"`
	Failed   int     `json:"failed"`
}

// Outcome is what happened to one side.
type Outcome struct {
	Point
	PeakQueries int     `json:"peak_queries"` // in any one Point
	Median      float64 `json:"p50_ms"`
	P99         float64 `json:"p99_ms"`
	Failure     string  `json:"failure,omitempty"` // of the first request that failed
	Points      []Point `json:"points"`
}

// A meter sends requests on schedule, and records what happens from then on.
type meter struct {
	mu        sync.Mutex
	began     time.Time
	points    []Point
	latencies []float64
	failure   error
}

// evenly is the schedule of perSecond requests a second, for d.
func evenly(perSecond int, d time.Duration) (times []time.Duration) {
	for at := time.Duration(0); at < d; at += time.Second / time.Duration(perSecond) {
		times = append(times, at)
	}
	return times
}

// start begins the first Point, and returns its time.
func (m *meter) start() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.began = time.Now()
	return m.began
}

// drive starts request number i at times[i], whether or not earlier ones have ended, as visitors do.
// It returns when all have.
func (m *meter) drive(ctx context.Context, times []time.Duration, request func(i int) error) {
	began := m.start()
	var requests sync.WaitGroup
	defer requests.Wait()
	for i, at := range times {
		if wait := time.Until(began.Add(at)); wait > 0 && !sleep(ctx, wait) {
			return
		}
		sent := time.Now()
		requests.Go(func() {
			err := request(i)
			ms := time.Since(sent).Seconds() * 1000
			m.add(func(p *Point) {
				p.Requests++
				p.Slowest = max(p.Slowest, ms)
				m.latencies = append(m.latencies, ms)
				if err != nil && !errors.Is(err, larder.ErrNotFound) {
					p.Failed++
					if m.failure == nil {
						m.failure = err
					}
				}
			})
		})
	}
}

// add changes the present Point. Before start it does nothing.
func (m *meter) add(change func(*Point)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.began.IsZero() {
		return
	}
	i := int(time.Since(m.began) / step)
	for len(m.points) <= i {
		m.points = append(m.points, Point{})
	}
	change(&m.points[i])
}

func (m *meter) outcome() Outcome {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := Outcome{Points: slices.Clone(m.points)}
	for _, p := range m.points {
		o.Requests += p.Requests
		o.Queries += p.Queries
		o.Stale += p.Stale
		o.Oversold += p.Oversold
		o.Failed += p.Failed
		o.Slowest = max(o.Slowest, p.Slowest)
		o.PeakQueries = max(o.PeakQueries, p.Queries)
	}
	if n := len(m.latencies); n > 0 {
		slices.Sort(m.latencies)
		o.Median, o.P99 = m.latencies[n/2], m.latencies[n*99/100]
	}
	if m.failure != nil {
		o.Failure = m.failure.Error()
	}
	return o
}
