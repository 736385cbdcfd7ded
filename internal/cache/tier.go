package cache

import (
	"context"
	"sync/atomic"
)

// A Tier is the source of a read's result. Slower tiers have greater values.
type Tier uint32

// The tiers. The zero Tier means that nothing was read.
const (
	TierMemory Tier = iota + 1
	TierRedis
	TierLoader
)

// WithTier implements larder.WithTier.
func WithTier(ctx context.Context) (context.Context, func() Tier) {
	c := deriveReadContext(ctx)
	c.tier = new(atomic.Uint32)
	return c, func() Tier { return Tier(c.tier.Load()) }
}

// recordTier raises the tier that WithTier reports. c may be nil.
func (c *readContext) recordTier(tier Tier) {
	for c != nil && c.tier != nil {
		if old := c.tier.Load(); old >= uint32(tier) || c.tier.CompareAndSwap(old, uint32(tier)) {
			return
		}
	}
}
