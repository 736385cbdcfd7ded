package cache

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"github.com/larder-go/larder/internal/cache/flight"
	"github.com/larder-go/larder/internal/cache/keytext"
	"github.com/larder-go/larder/internal/cache/local"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

const maxNameLength = 256

// Cache implements larder.Cache.
type Cache[K comparable, V any] struct {
	generation atomic.Pointer[generation[K, V]]
	client     *Client
	seed       maphash.Seed
	values     values[V]
	options    Options[K, V]
	keyType    *keytext.Type[K]

	name      string            // escaped, as in Redis keys and log records
	keyPrefix string            // of the cache's Redis keys
	table     watermark.TableID // of its keys' watermarks
	ctx       context.Context
	cancel    context.CancelFunc

	loadSlots     chan struct{} // the semaphore for Options.MaxLoads; nil if unlimited
	absentLimiter *rate.Limiter // limits writes of absent entries to Redis
	filterRebuild chan struct{} // requests a new key filter
	absentEntry   entry[V]      // returned for keys that the filter rejects
	counters      counters
	sampler       sampler[K, V]
	contextKeys   contextKeys

	recentMisses        atomic.Int32 // positive while Redis lookups tend to miss
	entryBytes          atomic.Int64 // approximates the size of the larger recent entries; 0 before the first
	invalidateAllQueued atomic.Bool  // see invalidateAllLater
	usesTagTable        atomic.Bool
	cleanupRequests     atomic.Int64 // see startCleanup
}

// A generation is a cache's in-memory state. Replacing it drops every entry and
// detaches every flight in constant time.
type generation[K comparable, V any] struct {
	view    *protocol.View
	present local.Tier[K, entry[V]]
	absent  local.Tier[K, entry[V]] // separate, so that absent keys cannot evict values
	filter  keyFilter

	flights         flight.Table[K, loadState[K, V]]
	unleasedFlights flight.Table[K, loadState[K, V]] // joinable only until their loader starts
}

// New implements larder.New.
func New[K comparable, V any](client *Client, name string, options Options[K, V]) (*Cache[K, V], error) {
	c, err := newCache(client, name, options)
	if err != nil {
		return nil, fmt.Errorf("larder: cache %q: %w", name, err)
	}
	c.ctx, c.cancel = context.WithCancel(client.ctx)
	if err := client.caches.add(c.name, c); err != nil {
		c.cancel()
		return nil, err
	}
	client.node.UseTable(c.table, c.getRetention())
	if options.Tags != nil || options.Rows.Key != nil {
		c.useTagTable()
	}
	if options.Keys != nil {
		client.workers.Start(c.maintainFilter)
	}
	return c, nil
}

func newCache[K comparable, V any](client *Client, name string, options Options[K, V]) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("the Client is nil")
	}
	if name == "" || len(name) > maxNameLength {
		return nil, fmt.Errorf("the name has %d bytes, and must have 1 to %d bytes", len(name), maxNameLength)
	}
	if err := options.validate(); err != nil {
		return nil, err
	}
	options.applyDefaults()
	keyType, err := keytext.For[K]()
	if err != nil {
		return nil, err
	}
	vs, err := newValues(options.Codec, options.Immutable)
	if err != nil {
		return nil, err
	}
	// An absent entry stored by a release without Options.Tags would survive a tag's invalidation.
	if options.Tags != nil {
		vs.shape ^= xxhash.Sum64String("has tags")
	}
	vs.shape ^= xxhash.Sum64String("rows of " + options.Rows.Table)

	c := &Cache[K, V]{
		client: client, seed: maphash.MakeSeed(), values: vs, options: options, keyType: keyType,
		name:          url.QueryEscape(name), // escapes ':' and braces
		absentLimiter: rate.NewLimiter(1000, 10_000),
		filterRebuild: make(chan struct{}, 1),
	}
	c.keyPrefix, c.table = coherence.EntryPrefix(client.namespace, c.name), watermark.CacheTable(c.name)
	c.absentEntry.absent = true
	c.sampler.setRate(options.Audit)
	if options.MaxLoads > 0 {
		c.loadSlots = make(chan struct{}, options.MaxLoads)
	}
	return c, nil
}

// Close implements larder.Cache.Close.
func (c *Cache[K, V]) Close() {
	c.cancel()
	c.client.caches.remove(c.name, c)
}

// Client returns the client that owns c.
func (c *Cache[K, V]) Client() *Client { return c.client }

func (c *Cache[K, V]) hashKey(key K) uint64 { return maphash.Comparable(c.seed, key) }

// formatRedisKey returns the Redis key of key's entry.
func (c *Cache[K, V]) formatRedisKey(key K) string {
	var buf [128]byte
	return string(c.keyType.Append(append(buf[:0], c.keyPrefix...), key))
}

// formatKey returns key as it appears in log records.
func (c *Cache[K, V]) formatKey(key K) string { return c.formatRedisKey(key)[len(c.keyPrefix):] }

func (c *Cache[K, V]) computeKeyID(key K) watermark.ID { return c.table.Key(c.formatKey(key)) }

// getRetention returns how long after its load began an entry can be served.
func (c *Cache[K, V]) getRetention() time.Duration {
	const longest = 30 * 365 * 24 * time.Hour
	o := &c.options
	if o.TTLFor != nil {
		return longest
	}
	return min(o.TTL, longest) + min(o.StaleFor, longest) + min(o.LoadTimeout, longest)
}

func (c *Cache[K, V]) useTagTable() {
	if !c.usesTagTable.Swap(true) {
		c.client.node.UseTable(watermark.TagTable, c.getRetention())
	}
}

// formatRowTags returns the tags that Options.Rows assigns to key.
func (c *Cache[K, V]) formatRowTags(key K) []string {
	if rows := c.options.Rows; rows.Key != nil {
		return []string{rows.Table, rows.Table + "\x00" + rows.Key(key)}
	}
	return nil
}

// resetGeneration starts an empty generation in view. Running flights complete in
// the previous generation, which no later read uses.
func (c *Cache[K, V]) resetGeneration(view *protocol.View) {
	gen := &generation[K, V]{view: view}
	if o := &c.options; o.LocalSize >= 0 {
		gen.present.Limits = local.Limits{Entries: o.LocalSize, Bytes: o.LocalBytes}
		// Keys from requests can be long, so absent entries always have a byte limit.
		const bytesPerAbsentEntry = 512
		gen.absent.Limits.Entries = (o.LocalSize + 9) / 10
		gen.absent.Limits.Bytes = (o.LocalBytes + 9) / 10
		if o.LocalBytes == 0 {
			gen.absent.Limits.Bytes = int64(min(max(gen.absent.Limits.Entries, 1000), 1<<24)) * bytesPerAbsentEntry
		}
	}
	previous := c.generation.Swap(gen)
	if previous != nil && previous.view.Epoch != 0 {
		c.startCleanup()
	}
	c.requestFilterRebuild()
}

// wrapError adds the cache's name and the failed operation to err.
func (c *Cache[K, V]) wrapError(operation string, err error) error {
	return fmt.Errorf("larder: cache %s: %s: %w", c.name, operation, err)
}
