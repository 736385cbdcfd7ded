package querycache

import (
	"fmt"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
)

func getQueryStats(registry *statementRegistry, text string) *statementStats {
	return registry.getStats(&sqlplan.Plan{Script: &sqltext.Script{Query: true}}, text, sqltext.Syntax{Engine: sqltext.Postgres})
}

func TestIdleShapesAreEvicted(t *testing.T) {
	var registry statementRegistry
	active, idle := getQueryStats(&registry, "SELECT * FROM active"), getQueryStats(&registry, "SELECT * FROM idle")
	replaced := getQueryStats(&registry, "SELECT * FROM replaced")
	for range 10 * maxStatements {
		idle.recordHit(0)
	}
	for i := range 3 * maxStatements {
		active.recordUncached(fmt.Sprint("reason ", i))
		stats := getQueryStats(&registry, fmt.Sprint("SELECT * FROM t", i))
		assert.Equal(t, stats.countMiss(), 1)
		assert.Equal(t, stats.misses.Load(), 1) // so it shares no miss budget
		assert.Equal(t, len(registry.byText) <= maxStatements, true)
		if i%100 == 0 { // idle and replaced must be the only shapes without recent calls
			for _, other := range registry.byText {
				if other != idle && other != replaced {
					other.recordHit(0)
				}
			}
		}
	}
	statements := registry.getMostFrequent()
	assert.Equal(t, len(statements), maxReportedStatements)
	assert.Equal(t, statements[0].Uncached, 3*maxStatements)
	assert.Equal(t, len(active.reasons), maxReasons)

	assert.Equal(t, registry.restore(idle), true)
	assert.Equal(t, registry.getMostFrequent()[0].Hits, 10*maxStatements)
	getQueryStats(&registry, "SELECT * FROM replaced")
	assert.Equal(t, registry.restore(replaced), false)
}

func TestWriteTagsAreSampledAndExpire(t *testing.T) {
	stats, start := getQueryStats(new(statementRegistry), "SELECT 1"), time.Now()
	for i := range 10 * tagSamplingInterval {
		if weight := stats.countWrite(start); weight > 0 {
			stats.recordTags([]string{fmt.Sprint("sql:t\x00", i)}, weight)
		}
	}
	for periodCount, expected := range []uint64{10 * tagSamplingInterval, 10 * tagSamplingInterval, 0} {
		var statement report.Statement
		stats.addDetails(&statement, start.Add(time.Duration(periodCount)*writeTagsPeriod))
		var actual uint64
		for class, count := range statement.Tags {
			assert.Equal(t, class.HasValue(), true)
			actual += count
		}
		assert.Equal(t, actual, expected)
	}
}
