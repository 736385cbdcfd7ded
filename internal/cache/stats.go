package cache

import (
	"sync/atomic"
	"unsafe"

	"github.com/larder-go/larder/internal/report"
)

// Stats has the fields of larder.Stats, which documents them.
type Stats struct {
	LocalHits, RedisHits, Shared, Guarded, Stale uint64
	Loads, LoadErrors, Shed, Uncached            uint64
	Audited, Mismatches                          uint64
	LocalEntries                                 int
}

// Stats implements larder.Cache.Stats.
func (c *Cache[K, V]) Stats() Stats {
	s := &c.counters
	return Stats{
		LocalHits: s.localHits.sum(), RedisHits: s.redisHits.sum(), Shared: s.shared.Load(),
		Guarded: s.filtered.sum(), Stale: s.stale.Load(),
		Loads: s.loads.Load(), LoadErrors: s.loadErrors.Load(), Shed: s.shed.Load(), Uncached: s.uncached.Load(),
		Audited: s.audited.Load(), Mismatches: s.mismatches.Load(), LocalEntries: c.generation.Load().present.Len(),
	}
}

// Stats implements larder.Client.Stats.
func (c *Client) Stats() map[string]Stats {
	c.caches.mu.Lock()
	defer c.caches.mu.Unlock()
	byName := make(map[string]Stats, len(c.caches.byName))
	for name, cache := range c.caches.byName {
		byName[report.UnescapeName(name)] = cache.Stats()
	}
	return byName
}

type counters struct {
	_                                                            [64]byte // avoids false sharing with the fields that a hit reads
	localHits, redisHits, filtered                               stripedCounter
	shared, stale, loads, loadErrors, shed, uncached, unstorable atomic.Uint64
	audited, mismatches                                          atomic.Uint64
	loadLatency                                                  report.Timer
}

// A stripedCounter spreads increments over CPU cache lines to avoid contention.
type stripedCounter [32]struct {
	count atomic.Uint64
	_     [56]byte
}

func (s *stripedCounter) increment() {
	// A stack address is the cheapest value that distinguishes goroutines.
	var onStack byte
	s[uint32(uintptr(unsafe.Pointer(&onStack))>>11)*2654435761>>27].count.Add(1)
}

func (s *stripedCounter) sum() (total uint64) {
	for i := range s {
		total += s[i].count.Load()
	}
	return total
}
