package trial

import (
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
)

func TestSummaryStatesGainsAndLosses(t *testing.T) {
	plain := Outcome{Point: Point{Queries: 600, Stale: 1, Slowest: 100}, Median: 0.2, P99: 12}
	cached := Outcome{Point: Point{Queries: 3, Slowest: 110}, Median: 0.01, P99: 40}
	assert.Equal(t, summarize(plain, cached),
		"Larder did better on stale reads (0 against 1) and database queries (3 against 600). It did worse on p99 latency (40 ms against 12 ms).")
	assert.Equal(t, summarize(plain, plain), "Larder did better on nothing. It did worse on nothing.")
}
