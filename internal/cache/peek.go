package cache

import (
	"context"

	"github.com/larder-go/larder/internal/cache/remote"
)

// Peek implements larder.Cache.Peek.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (value V, ok bool) {
	var read readState[K, V]
	c.beginRead(ctx, &read)
	if !read.isCurrent {
		return value, false
	}
	e, tier := c.findLocal(&read, key, 0), TierMemory
	if e != nil {
		c.counters.localHits.increment()
	} else if e, tier = c.peekRedis(ctx, &read, key), TierRedis; e == nil {
		return value, false
	}
	if c.sampler.shouldSample(read.now, 0) {
		c.sampleHit(ctx, key, e, read.now, false)
	}
	scope := read.ctx.getActiveScope()
	isOwnKey := scope != nil && scope.client == c.client && len(scope.redisKeys) == 1 && scope.redisKeys[0] == c.formatRedisKey(key)
	switch {
	case isOwnKey && e.deps != nil:
		scope.addDependencies(unlimitedLifetime, e.deps.ids)
	case !isOwnKey && read.ctx != nil:
		c.recordDependency(&read, key, e, tier)
	}
	value, err := c.copyValue(e)
	return value, err == nil
}

// PeekLocal is Fetch for a hit in the local tier under a lease. It never calls Redis.
func (c *Cache[K, V]) PeekLocal(ctx context.Context, key K) (value V, ok bool) {
	var read readState[K, V]
	if c.checkLease(ctx, &read); !read.isCurrent {
		return value, false
	}
	// As for Fetch, the presence of a loader prevents a background refresh or audit. It is not called.
	e := c.getLocal(ctx, &read, key, fetchFuncs[V]{load: func(context.Context) (V, error) { return *new(V), errAbandoned }})
	if e == nil {
		return value, false
	}
	value, err := c.copyValue(e)
	return value, err == nil
}

// peekRedis returns key's entry from Redis, or nil. It reads under a flight, so that
// the entry can be stored in the local tier.
func (c *Cache[K, V]) peekRedis(ctx context.Context, read *readState[K, V], key K) *entry[V] {
	options := c.newReadOptions(read)
	if options.Link == nil {
		return nil
	}
	options.Claim = false
	request := keyRequest[K, V]{key: key}
	c.joinOrStart(read, &request, false)
	if !request.isLeader { // the existing flight may be a load, which a peek must not wait for
		request.unshared = true
		c.joinOrStart(read, &request, false)
	}
	defer c.abandonFlights(request.flight) // no effect once it is complete
	load := &request.flight.Data
	load.redisKey = c.formatRedisKey(key)
	load.entryKey, load.lookup.Key = load.redisKey, load.redisKey
	for again := true; again; again = c.switchToOwnKey(read, load) {
		if c.client.remote.Read(ctx, options, []*remote.Lookup{&load.lookup}) != nil {
			return nil
		}
	}
	item, encodedSize := c.decodeEntry(ctx, read, request.flight, read.now)
	if item == nil || read.now >= item.Data.expiresAt {
		return nil
	}
	c.counters.redisHits.increment()
	c.completeFlight(read, request.flight, loadResult[V]{entry: &item.Data, tier: TierRedis}, item, encodedSize)
	return &item.Data
}
