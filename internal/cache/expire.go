package cache

import (
	"time"

	"github.com/larder-go/larder/internal/backoff"
)

// The delay between sweeps is sweepIntervalFactor times the duration of the last one,
// within these limits, so that sweeps of large caches use a bounded share of a CPU.
const (
	minSweepInterval    = time.Second
	maxSweepInterval    = 5 * time.Second
	sweepIntervalFactor = 50
)

// sweepExpiredEntries frees the expired local entries of every cache, until the client is closed.
func (c *Client) sweepExpiredEntries() {
	for interval := minSweepInterval; backoff.Sleep(c.ctx, interval) == nil; {
		startedAt := time.Now()
		for _, cache := range c.caches.getAll() {
			cache.removeExpired(c.clock.Now())
		}
		interval = min(max(sweepIntervalFactor*time.Since(startedAt), minSweepInterval), maxSweepInterval)
	}
}

// removeExpired frees the local entries that cannot be served after now.
func (c *Cache[K, V]) removeExpired(now int64) {
	gen := c.generation.Load()
	gen.present.RemoveExpired(now)
	gen.absent.RemoveExpired(now)
}
