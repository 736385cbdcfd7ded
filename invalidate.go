package larder

import (
	"context"

	"github.com/larder-go/larder/internal/cache"
)

// Invalidate removes keys from every node and from Redis. Call it after the write
// has committed, for inserts too. Once it has returned nil, no read that starts
// afterwards returns an older value, nor anything that a loader built on one.
//
// It takes two round trips, and up to 1.3 s if a node has just died. An error
// wraps ErrPending. If ctx ends, the invalidation goes on.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return c.impl().Client().Invalidate(ctx, c.Key(keys...))
}

// InvalidateAll is Invalidate for the whole cache, in constant time.
func (c *Cache[K, V]) InvalidateAll(ctx context.Context) error {
	return c.impl().Client().Invalidate(ctx, c.All())
}

// InvalidateTags is Cache.Invalidate for every entry, in any cache, that has one
// of the tags. Its cost does not depend on how many do.
func (c *Client) InvalidateTags(ctx context.Context, tags ...string) error {
	return c.Invalidate(ctx, Tag(tags...))
}

// Update runs write, which must commit before it returns, and invalidates key.
// See Client.Update.
func (c *Cache[K, V]) Update(ctx context.Context, key K, write func(context.Context) error) error {
	return c.impl().Client().Update(ctx, write, c.Key(key))
}

// Refresh invalidates keys and loads them again, so that they stay warm. Under an
// Update it only invalidates.
func (c *Cache[K, V]) Refresh(ctx context.Context, keys ...K) error {
	if err := c.Invalidate(ctx, keys...); err != nil {
		return err
	}
	return c.impl().Preload(ctx, keys)
}

// A Target is something to invalidate: see Cache.Key, Cache.All and Tag. Its zero value is nothing.
type Target = cache.Target

// Key returns some keys as a Target.
func (c *Cache[K, V]) Key(keys ...K) Target { return c.impl().Key(keys...) }

// All returns the whole cache as a Target.
func (c *Cache[K, V]) All() Target { return c.impl().All() }

// Tag returns some tags as a Target.
func Tag(tags ...string) Target { return cache.Tag(tags...) }

// Invalidate is Cache.Invalidate for several targets, at the cost of one.
func (c *Client) Invalidate(ctx context.Context, targets ...Target) error {
	return c.impl().Invalidate(ctx, targets...)
}

// Update runs write, which must commit before it returns, and invalidates targets.
// It first records its intent in Redis, so that if this process dies after the
// commit, another node invalidates for it: within about two seconds, then at widening
// intervals, and last after ctx's deadline (or 30 s), in case the commit was late.
// With Redis down the write goes ahead.
//
// The context that write receives is a transaction scope. Reads under it use
// neither tier and share nothing: they call the loader on the calling goroutine,
// under the caller's context. Invalidations and Updates under it are sent at once,
// and again after write returns, so they may precede the commit.
//
// If the error wraps ErrPending, the write succeeded. Any other is write's own, or
// says why write was not called. Targets are invalidated even if write fails or
// panics, since a commit can succeed and still report an error.
func (c *Client) Update(ctx context.Context, write func(context.Context) error, targets ...Target) error {
	return c.impl().Update(ctx, write, targets...)
}

// UpdateInTransaction is Update for a write that does not commit: a statement of the
// transaction that an enclosing Update begins and commits. If ctx is not under that
// Update, it returns an error and does not call write. Generated wrappers use it.
//
// The targets, or those given to Narrow, are invalidated after the enclosing write
// returns. If both writes fail, the statement is taken to be rolled back and its
// targets are dropped, so a failed insert whose target is Cache.All costs nothing.
func (c *Client) UpdateInTransaction(ctx context.Context, write func(context.Context) error, targets ...Target) error {
	return c.impl().UpdateInTransaction(ctx, write, targets...)
}

// Narrow, called under the context that Update gives its write, says exactly what
// the write changed, such as the key that an insert was given. If the write succeeds,
// the targets of all such calls are invalidated in place of Update's, which stand for
// the case that the process dies. Elsewhere it does nothing.
func Narrow(ctx context.Context, targets ...Target) { cache.Narrow(ctx, targets...) }
