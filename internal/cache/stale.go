package cache

import "github.com/larder-go/larder/internal/coherence/watermark"

// allowsStale reports whether the node held a lease within Options.StaleFor before read began.
func (c *Cache[K, V]) allowsStale(read *readState[K, V]) bool {
	return c.options.StaleFor > 0 && !read.inUpdate && !read.isCanceled && read.generation.view.VerifiedWithin(read.startedAt, c.options.StaleFor)
}

// findStaleIfUnleased returns the local entry that Options.StaleFor allows without a lease, or nil.
func (c *Cache[K, V]) findStaleIfUnleased(read *readState[K, V], key K, fetch fetchFuncs[V]) *entry[V] {
	if !c.allowsStale(read) {
		return nil
	}
	// An expired entry is served only after the loader has failed too.
	return c.serveStale(read, c.findLocal(read, key, 0), fetch)
}

// findStaleIfError returns the entry that Options.StaleFor allows after load has failed, or nil.
func (c *Cache[K, V]) findStaleIfError(read *readState[K, V], key K, load *loadState[K, V], fetch fetchFuncs[V]) *entry[V] {
	if !c.allowsStale(read) {
		return nil
	}
	e := c.findLocal(read, key, c.options.StaleFor)
	if e == nil && load.replacedEntry != nil && load.replacedEntry.deps.isValid(read.generation.view) &&
		read.generation.view.Valid([]watermark.ID{c.computeKeyID(key)}, load.replacedAt) {
		e = load.replacedEntry
	}
	return c.serveStale(read, e, fetch)
}

// serveStale counts and returns e, if the reader accepts it.
func (c *Cache[K, V]) serveStale(read *readState[K, V], e *entry[V], fetch fetchFuncs[V]) *entry[V] {
	if e == nil || !fetch.acceptsEntry(e) {
		return nil
	}
	c.counters.stale.Add(1)
	read.ctx.recordTier(TierMemory)
	read.ctx.getActiveScope().restrict(uncacheable)
	return e
}
