package cache

import (
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// applyChange applies an invalidation to this cache. The node has already raised the
// watermarks, which is sufficient for tags, and acknowledges when this returns.
func (c *Cache[K, V]) applyChange(change protocol.Change) (ok bool) {
	gen := c.generation.Load()
	defer func() {
		if p := recover(); p != nil {
			c.client.logger.Error("larder: Options.Rows.Key panicked", "cache", c.name, "panic", p)
			c.resetGeneration(gen.view)
			ok = true
		}
	}()
	switch change.Kind {
	case protocol.All:
		c.resetGeneration(gen.view)
	case protocol.Keys:
		for _, text := range change.Items {
			key, ok := c.keyType.Parse(text)
			if !ok {
				c.invalidateAllLater()
				return false
			}
			if c.options.Keys != nil {
				c.addToFilter(gen, c.hashForFilter(key))
			}
			hash := c.hashKey(key)
			gen.flights.Detach(key, hash, func() {
				gen.present.Remove(hash)
				gen.absent.Remove(hash)
			})
		}
	case protocol.Tags, protocol.AllTags:
		table := c.options.Rows.Table
		if c.options.Keys == nil || table == "" {
			return true
		}
		if change.Kind == protocol.AllTags || slices.Contains(change.Items, table) {
			c.resetGeneration(gen.view)
			return true
		}
		for _, tag := range change.Items {
			if row, ok := strings.CutPrefix(tag, table+"\x00"); ok {
				c.addToFilter(gen, c.hashRow(row))
			}
		}
	}
	return true
}

// invalidateAllLater handles a key that does not parse as K. It comes from a release with another key
// type, and may correspond to any entry, so nodes that start later must not use those in Redis either.
func (c *Cache[K, V]) invalidateAllLater() {
	if !c.invalidateAllQueued.Swap(true) {
		c.client.workers.Start(func() {
			c.invalidateAllQueued.Store(false)
			c.client.logger.Info("larder: an invalidated key has another type; invalidating the whole cache", "cache", c.name)
			_ = c.client.Invalidate(c.ctx, c.All()) // the node retries on failure
		})
	}
}
