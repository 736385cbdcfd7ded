package cache

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/cache/local"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

const (
	maxTTLJitter        = 0.1 // the largest fraction that is subtracted from a TTL
	maxPooledBufferSize = 1 << 20
)

var bufferPool = sync.Pool{New: func() any { return new([]byte) }}

// storeResult builds an entry from a loader's result, stores it if it is cacheable, and completes f.
func (c *Cache[K, V]) storeResult(read *readState[K, V], scope *loadScope, f *keyFlight[K, V], value V, found bool) loadResult[V] {
	item := new(local.Item[K, entry[V]])
	e := &item.Data
	ttl, deps, tagNames := c.computeMetadata(scope, f.Key, value, found)
	e.absent, e.deps = !found, newDependencies(deps, scope.startPosition)
	now := c.client.clock.Now()
	e.setLifetime(newLifetime(now, ttl).limitTo(scope.lifetime))
	result := loadResult[V]{entry: e, tier: TierLoader, cacheability: scope.getCacheability()}
	if scope.mayReadReplica && !scope.view.Valid(deps, scope.replicaPosition) { // a dependency was added after RecentlyInvalidated
		result.cacheability = max(result.cacheability, uncacheable)
	}
	if !c.usesTagTable.Load() && slices.ContainsFunc(deps, func(id watermark.ID) bool { return id.Table() == watermark.TagTable }) {
		c.useTagTable()
	}

	buffer := bufferPool.Get().(*[]byte)
	defer bufferPool.Put(buffer)
	encoded := (*buffer)[:0]
	var unstorableErr error
	if found {
		encoded, unstorableErr = c.values.adopt(&e.value, value, encoded)
		if unstorableErr != nil {
			// The value cannot be copied either, so the leader receives it and the other readers load their own.
			e.value, e.uncopied, result.cacheability, encoded = value, true, max(result.cacheability, private), nil
		} else if len(encoded) <= maxPooledBufferSize {
			*buffer = encoded
		}
	}
	if len(encoded) > record.MaxValue || len(deps) > maxDependencies {
		unstorableErr = fmt.Errorf("it has %d bytes and %d dependencies, and the limits are %d and %d",
			len(encoded), len(deps), record.MaxValue, maxDependencies)
	}
	if unstorableErr != nil && c.counters.unstorable.Add(1) == 1 {
		c.client.logger.Warn("larder: a value cannot be cached; Stats.Uncached counts others", "cache", c.name, "error", unstorableErr)
	}

	shouldStore := result.cacheability == cacheable && e.expiresAt > now && unstorableErr == nil
	if shouldStore {
		c.recordEntrySize(len(encoded))
	} else {
		c.counters.uncached.Add(1)
		item = nil
	}

	// The Redis write is queued before the readers wake, so that their next read finds it,
	// unless they would have to wait for compression.
	isCompressed := len(encoded) >= record.CompressFrom
	if isCompressed {
		c.completeFlight(read, f, result, item, len(encoded))
	}
	if shouldStore && e.deps.isValid(read.generation.view) {
		c.fillRedis(read, &f.Data, e, &record.Header{Position: scope.logPosition, Loaded: now, Tags: tagNames}, encoded)
	}
	c.client.remote.Release(f.Data.token) // no effect after a fill
	if !isCompressed {
		c.completeFlight(read, f, result, item, len(encoded))
	}
	return result
}

// computeMetadata returns a loaded result's TTL, all of its dependencies, and the names of its own tags.
func (c *Cache[K, V]) computeMetadata(scope *loadScope, key K, value V, found bool) (ttl time.Duration, deps []watermark.ID, tagNames record.Names) {
	o, tags := &c.options, c.formatRowTags(key)
	ttl, deps = applyJitter(o.TTL), slices.Clone(scope.deps)
	if !found {
		ttl = applyJitter(o.AbsentTTL)
		if o.Tags != nil { // there is no value to compute tags from, so any tag may apply
			deps = append(deps, watermark.AnyTag)
		}
	}
	if found && o.Tags != nil {
		tags = append(tags, o.Tags(key, value)...)
	}
	if found && o.TTLFor != nil {
		ttl = cmp.Or(o.TTLFor(key, value), ttl)
	}
	return ttl, appendTagIDs(deps, tags), scope.tagNames.With(tags)
}

// applyJitter shortens ttl randomly, so that entries loaded together do not expire together.
func applyJitter(ttl time.Duration) time.Duration {
	if ttl == Forever || ttl == DontCache {
		return ttl
	}
	return backoff.Shorten(ttl, maxTTLJitter)
}

// fillRedis writes e to Redis, if load holds a fill token.
func (c *Cache[K, V]) fillRedis(read *readState[K, V], load *loadState[K, V], e *entry[V], header *record.Header, encoded []byte) {
	// Absent entries are rate-limited, so that they cannot make Redis evict values.
	if load.token == nil || e.absent && !c.absentLimiter.AllowN(time.Now(), 1+len(load.redisKey)/128) {
		return
	}
	var redisTTL time.Duration
	if end := addDuration(e.expiresAt, c.options.StaleFor); end != noExpiry {
		redisTTL = time.Duration(end - header.Loaded)
	}
	header.Epoch, header.Shape = read.generation.view.Epoch, c.values.shape
	header.Due, header.Expires, header.Absent = e.getLifetime().refreshAt, e.expiresAt, e.absent
	if e.deps != nil {
		header.Deps = e.deps.ids
	}
	stored := record.Encode(header, encoded)
	if load.replacedID != "" {
		c.client.remote.Replace(load.token, load.entryKey, load.replacedID, stored, redisTTL)
	} else {
		c.client.remote.Fill(load.token, stored, redisTTL)
	}
}
