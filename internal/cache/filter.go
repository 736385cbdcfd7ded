package cache

import (
	"context"
	"fmt"
	"hash/maphash"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/cache/bloom"
)

// A keyFilter holds the keys that may exist; the public documentation calls it the guard.
// It belongs to a generation, so a node that may have missed an insert has no filter
// until the next scan.
type keyFilter struct {
	current atomic.Pointer[expiringFilter]

	mu              sync.Mutex
	scanning        bool
	addedDuringScan []uint64
}

type expiringFilter struct {
	*bloom.Filter
	expiresAt int64 // so that a row inserted without an invalidation appears within one TTL
}

var filterRetryPolicy = backoff.Policy{Min: time.Second, Max: time.Minute}

// hashForFilter hashes key, or with Options.Rows its row name, which is all that a row's tag contains.
func (c *Cache[K, V]) hashForFilter(key K) uint64 {
	if c.options.Rows.Key != nil {
		return c.hashRow(c.options.Rows.Key(key))
	}
	return c.hashKey(key)
}

func (c *Cache[K, V]) hashRow(row string) uint64 { return maphash.String(c.seed, row) }

// checkFilter returns an absent entry if the filter proves that key does not exist, or else nil.
func (c *Cache[K, V]) checkFilter(read *readState[K, V], key K) *entry[V] {
	filter := read.generation.filter.current.Load()
	if filter == nil || read.now >= filter.expiresAt || filter.MayHave(c.hashForFilter(key)) {
		return nil
	}
	c.counters.filtered.increment()
	if read.ctx != nil {
		e := &entry[V]{absent: true, deps: newDependencies(appendTagIDs(nil, c.formatRowTags(key)), 0)}
		e.setLifetime(newLifetime(read.now, min(c.options.AbsentTTL, time.Duration(filter.expiresAt-read.now))))
		c.recordDependency(read, key, e, TierMemory)
	}
	return &c.absentEntry
}

// addToFilter adds the hash of an invalidated key, because the invalidation may be for an insert.
func (c *Cache[K, V]) addToFilter(gen *generation[K, V], hash uint64) {
	gen.filter.mu.Lock()
	defer gen.filter.mu.Unlock()
	if gen.filter.scanning {
		gen.filter.addedDuringScan = append(gen.filter.addedDuringScan, hash)
	}
	if filter := gen.filter.current.Load(); filter != nil {
		filter.Add(hash)
		if filter.Outgrown() && !gen.filter.scanning {
			c.requestFilterRebuild()
		}
	}
}

func (c *Cache[K, V]) requestFilterRebuild() {
	select {
	case c.filterRebuild <- struct{}{}:
	default:
	}
}

// maintainFilter rebuilds the filter on request and before it expires, until the cache is closed.
func (c *Cache[K, V]) maintainFilter() {
	renewTimer := time.NewTimer(Forever)
	defer renewTimer.Stop()
	var scanDuration time.Duration
	for failureCount := 0; ; {
		select {
		case <-c.filterRebuild:
		case <-renewTimer.C:
		case <-c.ctx.Done():
			return
		}
		// A new epoch or InvalidateAll reaches all nodes at once, so the scans are jittered.
		if backoff.Sleep(c.ctx, backoff.Shorten(4*scanDuration, 1)) != nil {
			return
		}
		// A scan is of use only in a view that follows the log.
		gen := c.generation.Load()
		for ; gen.view.Epoch == 0; gen = c.generation.Load() {
			if backoff.Sleep(c.ctx, 50*time.Millisecond) != nil {
				return
			}
		}
		select {
		case <-c.filterRebuild: // this scan satisfies the request, unless the generation changes
		default:
		}
		startedAt := time.Now()
		err := c.buildFilter(gen)
		scanDuration = time.Since(startedAt)
		if c.generation.Load() != gen {
			c.requestFilterRebuild()
		}
		// The delay limits scanning to a fifth of the time.
		delay := backoff.Shorten(max(8*scanDuration, 200*time.Millisecond), 0.5)
		if err == nil {
			failureCount = 0
			renewTimer.Reset(backoff.Shorten(c.options.TTL/10*9, 0.25) - 2*scanDuration)
		} else if c.ctx.Err() == nil {
			c.client.logger.Warn("larder: Options.Keys failed; the guard will be built again", "cache", c.name, "error", err)
			delay = max(delay, filterRetryPolicy.Delay(failureCount))
			failureCount++
			c.requestFilterRebuild()
		}
		if backoff.Sleep(c.ctx, delay) != nil {
			return
		}
	}
}

// buildFilter scans Options.Keys and replaces gen's filter. The scan finds each row committed
// before it began. A row committed later is invalidated later, and is in addedDuringScan.
func (c *Cache[K, V]) buildFilter(gen *generation[K, V]) (err error) {
	gen.filter.mu.Lock()
	gen.filter.scanning = true
	gen.filter.mu.Unlock()
	var built *expiringFilter
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
		gen.filter.mu.Lock()
		defer gen.filter.mu.Unlock()
		if built != nil {
			for _, hash := range gen.filter.addedDuringScan {
				built.Add(hash)
			}
			gen.filter.current.Store(built)
			if built.Outgrown() {
				c.requestFilterRebuild()
			}
		}
		gen.filter.scanning, gen.filter.addedDuringScan = false, nil
	}()

	expiresAt := addDuration(c.client.clock.Now(), c.options.TTL)
	ctx, cancel := context.WithTimeout(c.ctx, min(max(c.options.TTL, c.options.LoadTimeout), time.Hour))
	defer cancel()
	var hashes []uint64
	for key, err := range c.options.Keys(ctx) {
		if err != nil {
			return err
		}
		if c.generation.Load() != gen {
			return nil
		}
		hashes = append(hashes, c.hashForFilter(key))
	}
	if err := ctx.Err(); err != nil {
		return err // the scan may be incomplete
	}
	filter := &expiringFilter{bloom.New(len(hashes)), expiresAt}
	for _, hash := range hashes {
		filter.Add(hash)
	}
	built = filter
	return nil
}
