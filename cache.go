package larder

import (
	"context"
	"iter"

	"github.com/larder-go/larder/internal/cache"
)

// A Cache holds values of one kind, in memory and in Redis. Caches of the same
// name in the same namespace are one cache, on every node. It is safe for
// concurrent use.
type Cache[K comparable, V any] cache.Cache[K, V]

func (c *Cache[K, V]) impl() *cache.Cache[K, V] { return (*cache.Cache[K, V])(c) }

// New makes a cache. K is a string, an integer, a UUID, or a struct or array of
// such. It refuses a V whose values would not come back from Redis as they went.
func New[K comparable, V any](client *Client, name string, o Options[K, V]) (*Cache[K, V], error) {
	c, err := cache.New(client.impl(), name, cache.Options[K, V](o))
	return (*Cache[K, V])(c), err
}

// Close ends the cache's loads, and frees its memory and its name. Entries in
// Redis stay. Client.Close closes every cache.
func (c *Cache[K, V]) Close() { c.impl().Close() }

// Get returns the value for key, or ErrNotFound: from memory, else from Redis,
// else from the loader, which runs once for all who ask, on all nodes. It returns
// within 10 ms of the end of ctx, and the load goes on for the others;
// Options.Load and Client.Update describe the exceptions.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.impl().Get(ctx, key)
}

// Fetch is Get with a loader of the caller's own, for a load that needs more than
// the key. load runs on the calling goroutine, under ctx, and never in the
// background. Those who wait for it share its result or its error; if it panics,
// outlasts Options.LoadTimeout or its ctx ends, one of them takes over.
//
// If fresh is not nil, a cached value for which it is false is loaded again and
// replaced, while those who accept it are still served. fresh must not edit the value.
func (c *Cache[K, V]) Fetch(ctx context.Context, key K, fresh func(V) bool, load func(context.Context) (V, error)) (V, error) {
	return c.impl().Fetch(ctx, key, fresh, load)
}

// GetMany is Get for many keys, in few round trips. Absent keys are left out.
// If any other key fails, it returns only the error. A batch has 256 keys, or fewer
// if values exceed 8 KiB, and takes one round trip and at most one call of LoadMany.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	return c.impl().GetMany(ctx, keys)
}

// Peek returns key's value if either tier holds it. It neither loads nor waits for a load.
//
// A loader that peeks at the key that it is loading, to keep what has not
// changed, takes over the old value's tags and dependencies, but not its expiry.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (v V, ok bool) {
	return c.impl().Peek(ctx, key)
}

// WarmOptions configures Cache.Warm.
type WarmOptions struct {
	// Batch is how many keys are read at once. It defaults to 100.
	Batch int
	// PerSecond limits the keys read a second. It defaults to 10,000; negative is no limit.
	PerSecond int
	// Progress, if set, is told after each batch how many keys are done.
	Progress func(done int)
}

// Warm reads keys into the cache, or if keys is nil, all that Options.Keys yields.
// Nodes that warm at the same time load each key once between them. It returns nil
// when all have been read, so it can gate a readiness check; otherwise the first
// error, or that of ctx.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], o WarmOptions) error {
	return c.impl().Warm(ctx, keys, cache.WarmOptions(o))
}
