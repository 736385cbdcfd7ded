package cache

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Get implements larder.Cache.Get.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	var read readState[K, V]
	c.beginRead(ctx, &read)
	if e := c.getLocal(ctx, &read, key, fetchFuncs[V]{}); e != nil {
		if c.values.shared && !e.absent {
			return e.value, nil
		}
		return c.copyValue(e)
	}
	return c.resolveKey(ctx, &read, key, fetchFuncs[V]{})
}

// Fetch implements larder.Cache.Fetch.
func (c *Cache[K, V]) Fetch(ctx context.Context, key K, fresh func(V) bool, load func(context.Context) (V, error)) (V, error) {
	if load == nil {
		return *new(V), errors.New("larder: Fetch needs a loader")
	}
	var read readState[K, V]
	c.beginRead(ctx, &read)
	if e := c.getLocal(ctx, &read, key, fetchFuncs[V]{fresh, load}); e != nil {
		return c.copyValue(e)
	}
	return c.resolveKey(ctx, &read, key, fetchFuncs[V]{fresh, load})
}

// GetMany implements larder.Cache.GetMany.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	found := make(map[K]V, len(keys))
	err := c.visitEntries(ctx, keys, func(key K, e *entry[V]) (err error) {
		if !e.absent {
			found[key], err = c.copyValue(e)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// Preload reads keys into the cache, and discards their values. It does nothing
// under an Update, where no result would be stored.
func (c *Cache[K, V]) Preload(ctx context.Context, keys []K) error {
	if findReadContext(ctx).getActiveUpdate() != nil {
		return nil
	}
	return c.visitEntries(ctx, keys, func(K, *entry[V]) error { return nil })
}

// visitEntries reads keys in batches, and passes each entry to visit.
func (c *Cache[K, V]) visitEntries(ctx context.Context, keys []K, visit func(K, *entry[V]) error) error {
	var read readState[K, V]
	var requests []keyRequest[K, V]
	for len(keys) > 0 {
		c.beginRead(ctx, &read)
		batchSize := c.chooseBatchSize(len(keys))
		for requests = requests[:0]; len(keys) > 0 && len(requests) < batchSize; keys = keys[1:] {
			if e := c.getLocal(ctx, &read, keys[0], fetchFuncs[V]{}); e == nil {
				requests = append(slices.Grow(requests, min(len(keys), batchSize-len(requests))), keyRequest[K, V]{key: keys[0]})
			} else if err := visit(keys[0], e); err != nil {
				return err
			}
		}
		if err := c.resolveRequests(ctx, &read, requests, fetchFuncs[V]{}); err != nil {
			return err
		}
		for _, request := range requests {
			if err := visit(request.key, request.entry); err != nil {
				return err
			}
		}
	}
	return nil
}

// readState is the state that a read captures when it begins.
type readState[K comparable, V any] struct {
	generation   *generation[K, V]
	startedAt    time.Time
	now          int64            // startedAt on the expiry clock
	isCurrent    bool             // generation is current, by a lease or by the log's head
	isCanceled   bool             // its context ended before Redis could say whether generation is current
	ctx          *readContext     // nil outside a loader and WithTier
	detached     *detachedContext // the context of this read, if it runs in the background
	inUpdate     bool             // it runs under the write of an Update, so it uses neither tier and shares nothing
	isBackground bool             // no caller waits for this read
	// isRefresh is true during a background refresh, including its nested reads. These reject
	// an entry that needs a refresh, because a result built on it would need one too.
	isRefresh bool
}

func (r *readState[K, V]) acceptsEntry(e *entry[V], now int64, fetch fetchFuncs[V]) bool {
	return fetch.acceptsEntry(e) && (!r.isRefresh || !e.needsRefresh(now))
}

// fetchFuncs holds the arguments of Fetch, and is zero for other reads. The functions
// are called but never stored, so that they do not escape to the heap.
type fetchFuncs[V any] struct {
	isFresh func(V) bool
	load    func(context.Context) (V, error)
}

func (f fetchFuncs[V]) acceptsEntry(e *entry[V]) bool {
	return f.isFresh == nil || e.absent || f.isFresh(e.value)
}

// beginRead checks the lease, or without one the log's head, and must precede every lookup. An invalidation that returned
// before this call has been applied to read.generation, or else read.isCurrent is false.
func (c *Cache[K, V]) beginRead(ctx context.Context, read *readState[K, V]) {
	c.checkLease(ctx, read)
	if !read.isCurrent && !read.inUpdate {
		view := c.client.node.Synchronize(ctx)
		read.generation, read.now = c.generation.Load(), c.client.clock.Now()
		read.isCurrent, read.isCanceled = view == read.generation.view, ctx.Err() != nil
	}
}

// checkLease is beginRead without a call to Redis.
func (c *Cache[K, V]) checkLease(ctx context.Context, read *readState[K, V]) {
	read.ctx = findReadContext(ctx)
	if read.ctx != nil {
		read.inUpdate = read.ctx.getActiveUpdate() != nil
		c.prepareNestedRead(read)
	}
	read.startedAt = time.Now()
	read.now = c.client.clock.At(read.startedAt)
	// A lagging node can catch up between loading the generation and checking the lease.
	// That lease does not cover a generation that the node dropped while catching up.
	for read.generation = nil; read.generation != c.generation.Load(); {
		read.generation = c.generation.Load()
		read.isCurrent = !read.inUpdate && read.generation.view.HasLease(read.startedAt)
	}
}

// getLocal returns key's entry from the local tier or the key filter, or nil on a miss.
func (c *Cache[K, V]) getLocal(ctx context.Context, read *readState[K, V], key K, fetch fetchFuncs[V]) *entry[V] {
	gen, hash := read.generation, c.hashKey(key)
	if !read.isCurrent {
		return c.findStaleIfUnleased(read, key, fetch)
	}
	item := gen.present.Get(key, hash, uint64(read.now))
	if item == nil {
		if e := c.checkFilter(read, key); e != nil {
			return e
		}
		if item = gen.absent.Get(key, hash, uint64(read.now)); item == nil {
			return nil
		}
	}
	e := &item.Data
	if !e.deps.isValid(gen.view) || !fetch.acceptsEntry(e) {
		return nil
	}
	if e.needsRefresh(read.now) {
		if read.now >= e.expiresAt || read.isRefresh {
			return nil
		}
		if fetch.load == nil {
			c.startRefresh(ctx, key, e, read.now)
		}
	}
	c.counters.localHits.increment()
	if c.sampler.shouldSample(read.now, hash) {
		c.sampleHit(ctx, key, e, read.now, fetch.load == nil)
	}
	if read.ctx != nil {
		c.recordDependency(read, key, e, TierMemory)
	}
	return e
}

// copyValue returns e's value for a caller to own, or ErrNotFound.
func (c *Cache[K, V]) copyValue(e *entry[V]) (V, error) {
	if e.absent {
		return *new(V), ErrNotFound
	}
	if e.uncopied {
		return e.value, nil
	}
	value, err := c.values.copy(&e.value)
	if err != nil {
		return *new(V), c.wrapError("copying a value", err)
	}
	return value, nil
}
