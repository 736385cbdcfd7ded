package querycache

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	maxStatements         = 2000 // shapes in the registry
	maxReportedStatements = 100
	maxReportedTables     = 10_000
	maxReasons            = 8   // for one shape
	maxTagClasses         = 256 // for one shape
	tagSamplingInterval   = 32  // after this many executions, the tags of one in this many are recorded
	writeTagsPeriod       = 5 * time.Minute
)

// statementRegistry holds the statistics of each statement shape.
type statementRegistry struct {
	mu     sync.Mutex
	byText map[string]*statementStats
	texts  map[uint64]string // by statementStats.id
}

// getStats returns the statistics of the shape of text, whose plan is p.
func (r *statementRegistry) getStats(p *sqlplan.Plan, text string, syntax sqltext.Syntax) *statementStats {
	switch {
	case p.Schema: // a migration has many statements that run once
		text = "(schema changes, and statements that are not understood)"
	case p.Script.Query || p.Writes():
		text = sqltext.Normalize(text, syntax)
	default:
		text = "(other statements)"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byText == nil {
		r.byText, r.texts = map[string]*statementStats{}, map[uint64]string{}
	}
	if r.byText[text] == nil {
		r.insert(&statementStats{id: xxhash.Sum64String(text), text: text, reasons: map[string]uint64{}, tags: map[report.TagClass]uint64{}})
	}
	return r.byText[text]
}

// restore registers stats again if it was evicted. It returns false if its shape has other statistics by now.
func (r *statementRegistry) restore(stats *statementStats) bool {
	if !stats.isEvicted.Load() {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byText[stats.text] == nil {
		r.insert(stats)
	}
	return r.byText[stats.text] == stats
}

// insert adds stats. r.mu must be held.
func (r *statementRegistry) insert(stats *statementStats) {
	if len(r.byText) >= maxStatements {
		r.evictIdle()
	}
	r.byText[stats.text], r.texts[stats.id] = stats, stats.text
	stats.isEvicted.Store(false)
}

// evictIdle removes the half of the shapes that had the fewest calls since the last eviction. r.mu must be held.
func (r *statementRegistry) evictIdle() {
	type candidate struct {
		stats           *statementStats
		recentCallCount uint64
	}
	candidates := make([]candidate, 0, len(r.byText))
	for _, stats := range r.byText {
		counts := stats.getCounts()
		candidates = append(candidates, candidate{stats, counts.CountCalls() - stats.lastCallCount})
		stats.lastCallCount = counts.CountCalls()
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.recentCallCount, b.recentCallCount) })
	for _, idle := range candidates[:len(candidates)/2] {
		delete(r.byText, idle.stats.text)
		delete(r.texts, idle.stats.id)
		idle.stats.isEvicted.Store(true)
	}
}

// findText returns the text of the shape with the given id, or "".
func (r *statementRegistry) findText(id uint64) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.texts[id]
}

// statementStats counts the executions of one shape. It is safe for concurrent use.
type statementStats struct {
	id                             uint64 // a hash of text
	text                           string
	hits, misses, uncached, writes atomic.Uint64
	savedTime                      atomic.Int64

	isEvicted     atomic.Bool // from the registry; a plan may still refer to it
	lastCallCount uint64      // at the last eviction; guarded by the registry's mutex

	mu      sync.Mutex
	reasons map[string]uint64
	tags    map[report.TagClass]uint64
	budget  missBudget

	// For a write, tags covers only the writeTagsPeriod that began at period.
	period           time.Time
	periodWriteCount uint64
	previousTags     map[report.TagClass]uint64
}

func (s *statementStats) recordHit(queryTime time.Duration) {
	s.hits.Add(1)
	s.savedTime.Add(int64(queryTime))
}

func (s *statementStats) recordUncached(reason string) {
	s.uncached.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reasons) < maxReasons || s.reasons[reason] > 0 {
		s.reasons[reason]++
	}
}

// countMiss returns the weight with which to call recordTags, or 0 if this execution is not sampled.
func (s *statementStats) countMiss() uint64 { return getSampleWeight(s.misses.Add(1)) }

// countWrite is countMiss for a write.
func (s *statementStats) countWrite(now time.Time) uint64 {
	s.writes.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rotateWriteTags(now)
	s.periodWriteCount++
	return getSampleWeight(s.periodWriteCount)
}

// rotateWriteTags discards the tags of old writes, so that a migration does not stay a read's main invalidator.
func (s *statementStats) rotateWriteTags(now time.Time) {
	period := now.Truncate(writeTagsPeriod)
	if s.writes.Load() == 0 || !period.After(s.period) {
		return
	}
	if s.previousTags = nil; period.Sub(s.period) == writeTagsPeriod {
		s.previousTags = s.tags
	}
	s.tags, s.period, s.periodWriteCount = map[report.TagClass]uint64{}, period, 0
}

func getSampleWeight(count uint64) uint64 {
	switch {
	case count <= tagSamplingInterval:
		return 1
	case count%tagSamplingInterval == 0:
		return tagSamplingInterval
	}
	return 0
}

// recordTags counts the classes of tags, as those of weight executions.
func (s *statementStats) recordTags(tags []string, weight uint64) {
	classes := map[report.TagClass]bool{}
	for _, tag := range tags {
		withoutValue := catalog.RemoveValue(tag)
		class := report.TagClass(xxhash.Sum64String(withoutValue) << 1)
		if withoutValue != tag {
			class |= 1
		}
		if classes[class] = true; len(classes) == maxTagClasses {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for class := range classes {
		if len(s.tags) < maxTagClasses || s.tags[class] > 0 {
			s.tags[class] += weight
		}
	}
}

func (s *statementStats) admitMiss() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.budget.admit(time.Duration(s.savedTime.Load()))
}

func (s *statementStats) chargeOverhead(overhead, queryTime time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget.charge(overhead, queryTime)
}

func (s *statementStats) getCounts() report.Statement {
	return report.Statement{
		Text: s.text, Hits: s.hits.Load(), Misses: s.misses.Load(), Uncached: s.uncached.Load(), Writes: s.writes.Load(),
		SavedTime: time.Duration(s.savedTime.Load()),
	}
}

// addDetails sets statement's Reason and Tags.
func (s *statementStats) addDetails(statement *report.Statement, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rotateWriteTags(now)
	statement.Tags = maps.Clone(s.tags)
	for class, count := range s.previousTags {
		statement.Tags[class] += count
	}
	for _, reason := range slices.Sorted(maps.Keys(s.reasons)) {
		if s.reasons[reason] > s.reasons[statement.Reason] {
			statement.Reason = reason
		}
	}
}

// getMostFrequent returns the statistics of up to maxReportedStatements shapes.
func (r *statementRegistry) getMostFrequent() (statements []report.Statement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, stats := range r.byText {
		if statement := stats.getCounts(); statement.CountCalls() > 0 {
			statements = append(statements, statement)
		}
	}
	slices.SortFunc(statements, func(a, b report.Statement) int { return cmp.Compare(b.CountCalls(), a.CountCalls()) })
	statements = statements[:min(len(statements), maxReportedStatements)]
	for i := range statements {
		r.byText[statements[i].Text].addDetails(&statements[i], time.Now())
	}
	return statements
}

func (d *Database) buildReport() *report.SQL {
	sql := &report.SQL{Statements: d.statements.getMostFrequent()}
	for _, cat := range d.getCatalogs() {
		for _, table := range cat.Tables {
			if !table.View && len(sql.Tables) < maxReportedTables {
				sql.Tables = append(sql.Tables, table.Tags.Unnamed)
			}
		}
	}
	return sql
}
