package cache

import (
	"bytes"
	"context"
	"errors"
	"reflect"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/coherence"
)

const (
	// auditDelay is long enough for a committed write to be invalidated, even if its writer crashed.
	auditDelay            = 3 * coherence.Lease
	maxConcurrentAudits   = 4
	maxReportedMismatches = 10
)

// auditEntry reports e if it differs from the loader's result twice, auditDelay apart,
// and is then still served. An invalidated write would have evicted it by then.
func (c *Cache[K, V]) auditEntry(ctx context.Context, detached *detachedContext, key K, e *entry[V]) {
	mismatched := c.differsFromSource(ctx, detached, key, e) && backoff.Sleep(ctx, auditDelay) == nil &&
		c.differsFromSource(ctx, detached, key, e) && c.isStillServed(ctx, key, e)
	s := &c.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	if mismatched {
		label := c.formatLabel(key)
		s.mismatched = append(s.mismatched[max(len(s.mismatched)+1-maxReportedMismatches, 0):], label)
		c.client.logger.Warn("larder: an entry differs from the database; a write may lack its invalidation", "cache", c.name, "key", label)
		c.counters.mismatches.Add(1)
	}
	c.counters.audited.Add(1)
}

// differsFromSource loads key without caching the result, and compares that with e.
func (c *Cache[K, V]) differsFromSource(ctx context.Context, detached *detachedContext, key K, e *entry[V]) bool {
	read, request := readState[K, V]{detached: detached, isBackground: true}, keyRequest[K, V]{key: key, unshared: true}
	c.beginRead(ctx, &read)
	c.joinOrStart(&read, &request, false)
	load := &request.flight.Data
	load.redisKey = c.formatRedisKey(key)
	c.loadBatch(ctx, &read, flights[K, V]{request.flight}, fetchFuncs[V]{}, func() {})
	<-request.flight.Done()
	switch {
	case load.err != nil, load.cacheability == discarded:
		return false
	case load.entry.absent || e.absent:
		return load.entry.absent != e.absent
	case reflect.DeepEqual(load.entry.value, e.value):
		return false
	}
	// NaN differs from itself, but its encoding does not.
	loaded, loadedErr := c.values.adopt(new(V), load.entry.value, nil)
	cached, cachedErr := c.values.adopt(new(V), e.value, nil)
	return errors.Join(loadedErr, cachedErr) == nil && !bytes.Equal(loaded, cached)
}

// isStillServed reports whether a read of key would return the result of the load that produced e.
func (c *Cache[K, V]) isStillServed(ctx context.Context, key K, e *entry[V]) bool {
	var read readState[K, V]
	c.beginRead(ctx, &read)
	if !read.isCurrent {
		return false
	}
	current := c.findLocal(&read, key, 0)
	if current == nil {
		current = c.peekRedis(ctx, &read, key)
	}
	return current == e || current != nil && current.expiresAt == e.expiresAt && reflect.DeepEqual(current.value, e.value)
}
