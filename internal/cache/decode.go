package cache

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder/internal/cache/local"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/cache/remote"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

// FindInvalidated applies the rule by which an entry from Redis is valid in a view of its epoch (rule 1).
// It returns the ID of the key, or of a dependency, that was invalidated after the entry's load began.
func (c *Client) FindInvalidated(ctx context.Context, view *protocol.View, key watermark.ID, header *record.Header, retention time.Duration) (id watermark.ID, found bool) {
	if id, found = c.node.FindInvalidated(ctx, view, []watermark.ID{key}, header.Position, retention); found {
		return id, true
	}
	return c.node.FindInvalidated(ctx, view, header.Deps, header.Position, retention)
}

// decodeEntry decodes the Redis value that f has looked up, and returns it with its encoded size. It returns
// nil if the value is corrupt, invalidated, past Options.StaleFor, or from another epoch or type.
func (c *Cache[K, V]) decodeEntry(ctx context.Context, read *readState[K, V], f *keyFlight[K, V], now int64) (item *local.Item[K, entry[V]], encodedSize int) {
	var header record.Header
	encoded, ok := record.Decode(f.Data.lookup.Value, &header)
	view := read.generation.view
	if !ok || header.Epoch != view.Epoch || header.Shape != c.values.shape {
		return nil, 0
	}
	life := lifetime{min(header.Due, header.Expires), header.Expires}
	if c.options.TTLFor == nil { // the writer may have a longer TTL, or a clock that is ahead
		life = life.limitTo(newLifetime(min(header.Loaded, now), c.options.TTL))
	}
	if now >= addDuration(life.expiresAt, c.options.StaleFor) {
		return nil, 0
	}
	item = new(local.Item[K, entry[V]])
	e := &item.Data
	e.absent = header.Absent
	e.setLifetime(life)
	if !e.absent && c.values.decode(encoded, &e.value) != nil {
		return nil, 0
	}
	if !e.absent && c.options.Tags != nil {
		c.addCurrentTags(f.Key, e, &header)
	}
	validAt, keyID := view.Position(), c.table.Key(f.Data.redisKey[len(c.keyPrefix):])
	if _, found := c.client.FindInvalidated(ctx, view, keyID, &header, c.getRetention()); found {
		return nil, 0
	}
	c.recordEntrySize(len(f.Data.lookup.Value))
	e.deps = newDependencies(header.Deps, validAt)
	return item, len(encoded)
}

// addCurrentTags adds the result of Options.Tags to an entry from Redis. The release that
// stored it may have assigned other tags, and the entry would survive an invalidation of these.
func (c *Cache[K, V]) addCurrentTags(key K, e *entry[V], header *record.Header) {
	defer func() { _ = recover() }() // Tags may read a field that the codec omits; the stored tags still apply
	ids := appendTagIDs(header.Deps, c.options.Tags(key, e.value))
	slices.Sort(ids)
	header.Deps = slices.Compact(ids)
}

// switchToOwnKey redirects load's lookup if it found an entry that a release with another value type is
// using. That entry stays, and this release's goes under a key that has its type's fingerprint.
func (c *Cache[K, V]) switchToOwnKey(read *readState[K, V], load *loadState[K, V]) bool {
	header, ok := record.DecodePrefix(load.lookup.Value)
	if !ok || header.Epoch != read.generation.view.Epoch || header.Shape == c.values.shape || load.entryKey != load.redisKey {
		return false
	}
	load.entryKey = load.redisKey + "}t" + strconv.FormatUint(c.values.shape, 36) // key texts contain no braces
	load.lookup = remote.Lookup{Key: load.entryKey}
	return true
}
