package larder

import (
	"context"
	"time"

	"github.com/larder-go/larder/internal/cache"
)

// DependOn, called under a loader's context, gives tags to the entry being loaded,
// even an absent one, and to every entry built on it. Elsewhere it does nothing.
func (c *Client) DependOn(ctx context.Context, tags ...string) {
	c.impl().DependOn(ctx, tags...)
}

// RecentlyInvalidated, called under a loader's context, reports whether the entry being loaded may
// have been invalidated within the given time. A loader that reads a SQL replica passes the
// replica's greatest lag, and reads the primary if the result is true.
//
// It covers the key, its cache, its tags, and what the loader has depended on so far, so call it
// after DependOn. It is true where Larder cannot tell: outside a loader, without Redis's log, in a
// node's first moments, and in a cache with Options.Tags after any tag's invalidation.
func RecentlyInvalidated(ctx context.Context, within time.Duration) bool {
	return cache.RecentlyInvalidated(ctx, within)
}

// DontStore, called under a loader's context, keeps the result, and all that is
// built on it, from being cached or shared with other callers. It is for a load
// that has read something uncommitted. Elsewhere it does nothing.
func DontStore(ctx context.Context) { cache.DontStore(ctx) }
