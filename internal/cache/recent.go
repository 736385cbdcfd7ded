package cache

import (
	"context"
	"time"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// RecentlyInvalidated implements larder.RecentlyInvalidated.
func RecentlyInvalidated(ctx context.Context, within time.Duration) bool {
	scope := findReadContext(ctx).getActiveScope()
	if scope == nil || scope.getCacheability() != cacheable {
		return true
	}
	position, isKnown := scope.view.PositionAt(time.Now().Add(-within))
	if !isKnown || !scope.view.Valid(scope.cache.appendOwnIDs(nil, scope.redisKeys), position) {
		return true
	}
	scope.mu.Lock()
	defer scope.mu.Unlock()
	if scope.ended.Load() || !scope.view.Valid(scope.deps, position) {
		return true
	}
	if !scope.mayReadReplica || position < scope.replicaPosition {
		scope.mayReadReplica, scope.replicaPosition = true, position
	}
	return false
}

// appendOwnIDs appends what the entries with the given Redis keys depend on, whatever their loader reads.
func (c *Cache[K, V]) appendOwnIDs(ids []watermark.ID, redisKeys []string) []watermark.ID {
	if c.options.Tags != nil { // the tags are computed from a value that has yet to be loaded
		ids = append(ids, watermark.AnyTag)
	}
	for _, redisKey := range redisKeys {
		text := redisKey[len(c.keyPrefix):]
		key, _ := c.keyType.Parse(text) // this cache formatted it
		ids = appendTagIDs(append(ids, c.table.Key(text)), c.formatRowTags(key))
	}
	return ids
}
