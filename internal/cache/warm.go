package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/backoff"
)

// WarmOptions has the fields of larder.WarmOptions, which documents them.
type WarmOptions struct {
	Batch     int
	PerSecond int
	Progress  func(done int)
}

// Warm implements larder.Cache.Warm.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], o WarmOptions) error {
	if o.Batch < 0 {
		return fmt.Errorf("larder: WarmOptions.Batch is %d, and cannot be negative", o.Batch)
	}
	batchSize, perSecond := cmp.Or(o.Batch, 100), cmp.Or(o.PerSecond, 10_000)
	if perSecond > 0 {
		batchSize = min(batchSize, perSecond)
	}
	if keys == nil {
		if c.options.Keys == nil {
			return errors.New("larder: Warm needs keys, or Options.Keys")
		}
		// The scan finishes first, because it may hold the connection that the loader needs.
		var all []K
		for key, err := range c.options.Keys(ctx) {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return c.wrapError("Options.Keys", err)
			}
			all = append(all, key)
		}
		keys = slices.Values(all)
	}

	var batch []K
	var nextBatchAt time.Time
	doneCount := 0
	loadBatch := func() error {
		if err := cmp.Or(backoff.Sleep(ctx, time.Until(nextBatchAt)), ctx.Err()); err != nil {
			return err
		}
		if perSecond > 0 {
			nextBatchAt = time.Now().Add(time.Second * time.Duration(len(batch)) / time.Duration(perSecond))
		}
		if err := c.Preload(ctx, batch); err != nil {
			return err
		}
		doneCount, batch = doneCount+len(batch), batch[:0]
		if o.Progress != nil {
			o.Progress(doneCount)
		}
		return nil
	}
	for key := range keys {
		batch = append(batch, key)
		if len(batch) == batchSize {
			if err := loadBatch(); err != nil {
				return err
			}
		}
	}
	if len(batch) == 0 {
		return ctx.Err()
	}
	return loadBatch()
}
