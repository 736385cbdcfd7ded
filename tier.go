package larder

import (
	"context"

	"github.com/larder-go/larder/internal/cache"
)

// A Tier is where an answer came from.
type Tier uint32

// The tiers, fastest first. The zero Tier is no read at all.
const (
	Memory = Tier(cache.TierMemory)
	Redis  = Tier(cache.TierRedis)
	Loader = Tier(cache.TierLoader)
)

// String returns "memory", "redis", "loader" or "none".
func (t Tier) String() string {
	switch t {
	case Memory:
		return "memory"
	case Redis:
		return "redis"
	case Loader:
		return "loader"
	}
	return "none"
}

// WithTier returns a context, and a function that tells the slowest tier to have
// answered a read under it.
func WithTier(ctx context.Context) (context.Context, func() Tier) {
	ctx, getTier := cache.WithTier(ctx)
	return ctx, func() Tier { return Tier(getTier()) }
}
