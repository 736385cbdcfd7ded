package cache

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/report"
)

const (
	minSampleRate   = 1.0 / 128
	countingPeriod  = 10 * time.Second // how long keys are counted after a report of hot keys, and the time constant of their decay
	samplesPerRate  = 128              // after a report every hit is sampled, and the rate halves after this many samples
	minHotSamples   = 2.5              // any key may be sampled once or twice
	minCountedHits  = 0.1
	maxCountedKeys  = 512
	maxReportedKeys = 10
)

// A sampler inspects a fraction of a cache's hits, to find hot keys and to audit entries.
type sampler[K comparable, V any] struct {
	threshold    atomic.Uint64 // the sample rate, as a fraction of 2^64
	minThreshold uint64
	countUntil   atomic.Int64 // Unix nanoseconds
	reportSQL    atomic.Pointer[func() *report.SQL]

	mu            sync.Mutex
	role          report.Role
	describeValue func(V) string // may be nil
	counts        []keyCount[K]
	countIndexes  map[K]int // into counts
	sampleCount   int       // since the last report
	auditing      map[K]bool
	mismatched    []string
}

// A keyCount decays exponentially, and a report does not reset it, so that every operator sees the same count.
type keyCount[K comparable] struct {
	key           K
	hits, samples float64
	description   string
}

func (s *sampler[K, V]) setRate(auditRate float64) {
	s.minThreshold = math.MaxUint64
	if rate := max(auditRate, minSampleRate); rate < 1 {
		s.minThreshold = uint64(rate*(1<<63)) << 1
	}
	s.threshold.Store(s.minThreshold)
}

// shouldSample uses now as its source of randomness, because a hit has already read the clock.
func (s *sampler[K, V]) shouldSample(now int64, hash uint64) bool {
	return (uint64(now)^hash)*0x9e3779b97f4a7c15 <= s.threshold.Load()
}

func (c *Cache[K, V]) sampleHit(ctx context.Context, key K, e *entry[V], now int64, canAudit bool) {
	s := &c.sampler
	threshold, shouldCount := s.threshold.Load(), now < s.countUntil.Load()
	if !shouldCount && threshold != s.minThreshold {
		s.threshold.Store(s.minThreshold)
	}
	rate := float64(threshold) / (1 << 64)
	if shouldCount {
		c.countKey(key, e, 1/rate)
	}
	if c.options.Audit > 0 && canAudit && rand.Float64()*rate < c.options.Audit {
		c.startAudit(ctx, c.keyType.Clone(key), e) // key may be a substring of a large string
	}
}

func (c *Cache[K, V]) startAudit(ctx context.Context, key K, e *entry[V]) {
	s := &c.sampler
	if !s.beginAudit(key) {
		return
	}
	started := c.startIndependentTask(ctx, func(ctx context.Context, detached *detachedContext) {
		defer s.endAudit(key)
		c.auditEntry(ctx, detached, key, e)
	})
	if !started {
		s.endAudit(key)
	}
}

// beginAudit reports whether an audit of key may start. If so, the caller must call endAudit.
func (s *sampler[K, V]) beginAudit(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.auditing) >= maxConcurrentAudits || s.auditing[key] {
		return false
	}
	if s.auditing == nil {
		s.auditing = map[K]bool{}
	}
	s.auditing[key] = true
	return true
}

func (s *sampler[K, V]) endAudit(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.auditing, key)
}

// countKey implements the Misra-Gries frequent items algorithm, for a sample that stands for weight hits.
// It allocates only for a key that is not yet counted.
func (c *Cache[K, V]) countKey(key K, e *entry[V], weight float64) {
	s := &c.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sampleCount++; s.sampleCount%samplesPerRate == 0 && s.threshold.Load() != s.minThreshold {
		s.threshold.Store(max(s.threshold.Load()/2, s.minThreshold))
	}
	if index, isCounted := s.countIndexes[key]; isCounted {
		s.counts[index].hits += weight
		s.counts[index].samples++
		return
	}
	count := keyCount[K]{key: c.keyType.Clone(key), hits: weight, samples: 1} // key may be a substring of a large string
	if s.describeValue != nil && !e.absent {
		count.description = s.describeValue(e.value)
	}
	if s.countIndexes == nil {
		s.countIndexes = map[K]int{}
	}
	s.countIndexes[count.key] = len(s.counts)
	s.counts = append(s.counts, count)
	if len(s.counts) > maxCountedKeys {
		s.sortCounts()
		s.reduceCounts(1, s.counts[maxCountedKeys/2].hits)
	}
}

// sortCounts puts the hottest keys first. The caller must then call reduceCounts, which rebuilds countIndexes.
func (s *sampler[K, V]) sortCounts() {
	slices.SortFunc(s.counts, func(a, b keyCount[K]) int { return cmp.Compare(b.hits, a.hits) })
}

// reduceCounts multiplies each sorted count by factor, subtracts offset from its hits, and deletes those below minCountedHits.
func (s *sampler[K, V]) reduceCounts(factor, offset float64) {
	clear(s.countIndexes)
	for index := range s.counts {
		count := &s.counts[index]
		count.hits, count.samples = count.hits*factor-offset, count.samples*factor
		if count.hits < minCountedHits {
			s.counts = slices.Delete(s.counts, index, len(s.counts))
			return
		}
		s.countIndexes[count.key] = index
	}
}

// formatLabel returns key as it is shown to an operator.
func (c *Cache[K, V]) formatLabel(key K) string { return report.Label(c.formatKey(key)) }

// SetSQLReporter sets the source of report.Cache.SQL, which is called when an operator asks for a report.
func (c *Cache[K, V]) SetSQLReporter(reportSQL func() *report.SQL) {
	c.sampler.reportSQL.Store(&reportSQL)
}

// SetRole sets report.Cache.Role. describeValue, unless it is nil, returns a hot key's description from its value.
func (c *Cache[K, V]) SetRole(role report.Role, describeValue func(V) string) {
	c.sampler.mu.Lock()
	defer c.sampler.mu.Unlock()
	c.sampler.role, c.sampler.describeValue = role, describeValue
}

// buildReport describes the cache. With includeHotKeys it also reports the
// key counts, and enables counting for countingPeriod.
func (c *Cache[K, V]) buildReport(includeHotKeys bool) report.Cache {
	stats := c.Stats()
	r := report.Cache{
		Name: c.name, Shape: c.values.shape, ZeroKey: new(c.formatKey(*new(K))),
		LoadLatency: c.counters.loadLatency.Histogram(), LocalEntries: stats.LocalEntries,
		LocalHits: stats.LocalHits, RedisHits: stats.RedisHits, Shared: stats.Shared, Guarded: stats.Guarded, Stale: stats.Stale,
		Loads: stats.Loads, LoadErrors: stats.LoadErrors, Shed: stats.Shed, Uncached: stats.Uncached,
		Audited: stats.Audited, Mismatches: stats.Mismatches,
	}
	s := &c.sampler
	if reportSQL := s.reportSQL.Load(); reportSQL != nil && includeHotKeys {
		r.SQL = (*reportSQL)()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.Role, r.Mismatched = s.role, slices.Clone(s.mismatched)
	if !includeHotKeys {
		return r
	}
	countUntil := addDuration(c.client.clock.Now(), countingPeriod)
	sinceLastReport := time.Duration(countUntil - s.countUntil.Swap(countUntil))
	s.sortCounts()
	s.reduceCounts(math.Exp(-max(sinceLastReport, 0).Seconds()/countingPeriod.Seconds()), 0)
	s.threshold.Store(math.MaxUint64)
	s.sampleCount = 0
	for _, count := range s.counts {
		if count.samples >= minHotSamples && len(r.Hot) < maxReportedKeys {
			r.Hot = append(r.Hot, report.KeyCount{Key: c.formatLabel(count.key), Description: count.description, Count: uint64(math.Ceil(count.hits))})
		}
	}
	return r
}
