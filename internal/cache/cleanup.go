package cache

import (
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/cache/record"
)

const (
	// minCleanupRetention is the entry lifetime from which a scan of Redis is better than waiting for expiry.
	minCleanupRetention = time.Hour
	// cleanupDelay lets a burst of invalidations share one scan.
	cleanupDelay = 500 * time.Millisecond
)

// startCleanup frees, in the background, the entries in Redis that InvalidateAll or a new epoch has
// invalidated. One of the nodes that have the cache does the work.
func (c *Cache[K, V]) startCleanup() {
	if c.client.redis == nil || c.ctx.Err() != nil || c.getRetention() < minCleanupRetention || c.cleanupRequests.Add(1) > 1 {
		return
	}
	c.client.workers.Start(func() {
		const maxAttempts = 3
		for delay, attempt := cleanupDelay, 1; backoff.Sleep(c.ctx, delay) == nil; {
			requestCount, began := c.cleanupRequests.Load(), time.Now()
			err := c.deleteInvalidatedEntries(attempt)
			delay = cleanupDelay + 4*time.Since(began)
			if err != nil && attempt < maxAttempts {
				delay, attempt = delay+2*time.Second, attempt+1
				continue
			}
			if attempt = 1; err != nil {
				c.client.logger.Warn("larder: invalidated entries could not be freed, and stay in Redis until they are read or expire", "cache", c.name, "error", err)
			}
			if c.cleanupRequests.CompareAndSwap(requestCount, 0) {
				return
			}
		}
	})
}

func (c *Cache[K, V]) deleteInvalidatedEntries(attempt int) error {
	view := c.generation.Load().view
	floor := view.Floor(c.table)
	if view.Epoch == 0 { // the cache is closed
		return nil
	}
	claimKey := fmt.Sprintf("{%s}:cleanup:%s:%x:%d:%d", c.client.namespace, c.name, view.Epoch, floor, attempt)
	return c.client.remote.DeleteMatching(c.ctx, claimKey, c.keyPrefix, func(prefix string) bool {
		header, ok := record.DecodePrefix(prefix)
		return !record.IsToken(prefix) && (!ok || header.Epoch != view.Epoch || header.Position < floor) && c.generation.Load().view == view
	})
}
