package cache

import "github.com/larder-go/larder/internal/cache/remote"

// recordLookup records whether a Redis lookup missed. After a miss, lookups claim a fill token in
// their first round trip. After hitsUntilPlainRead hits they use a plain read, which is cheaper.
func (c *Cache[K, V]) recordLookup(missed bool) {
	const hitsUntilPlainRead = 8
	if count := c.recentMisses.Load(); missed && count != hitsUntilPlainRead {
		c.recentMisses.Store(hitsUntilPlainRead)
	} else if !missed && count > 0 {
		c.recentMisses.CompareAndSwap(count, count-1)
	}
}

// recordEntrySize updates the size estimate that keeps batches of large values short.
func (c *Cache[K, V]) recordEntrySize(size int) {
	if old := int(c.entryBytes.Load()); old == 0 || remote.ComputeWeight(max(old, size)) > 1 {
		c.entryBytes.Store(int64(max(size, old-old/16, 1)))
	}
}

func (c *Cache[K, V]) estimateWeight() int { return remote.ComputeWeight(int(c.entryBytes.Load())) }

// chooseBatchSize returns how many of keyCount keys to read at once. Several Redis batches run
// concurrently only while lookups hit and the entry size is known, because other readers
// wait for every key in the batch that must be loaded.
func (c *Cache[K, V]) chooseBatchSize(keyCount int) int {
	size := max(remote.MaxBatchWeight/c.estimateWeight(), 1)
	if keyCount <= size || c.client.remote == nil || c.recentMisses.Load() > 0 || c.entryBytes.Load() == 0 {
		return size
	}
	return size * c.client.remote.GetConcurrency()
}
