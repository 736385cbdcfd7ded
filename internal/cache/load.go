package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

const (
	// slotTimeout is how long a load waits for a slot of Options.MaxLoads.
	slotTimeout = time.Second
	// Without a lease, readers share only a load that starts after they do. A load waits up to
	// coalesceTimeout for the previous load of its key, so that readers can join it meanwhile.
	coalesceTimeout = 100 * time.Millisecond
	// maxParallelLoads limits the concurrent calls of Options.Load for one GetMany.
	maxParallelLoads = 16
	maxLoadManyKeys  = 256
)

var (
	errLoaderExited = errors.New("the loader did not return")
	errLoadTimeout  = fmt.Errorf("Options.LoadTimeout elapsed: %w", context.DeadlineExceeded)
)

// loadAll runs the loader for toLoad and completes those flights. One failure fails the whole
// read, so it abandons the flights not yet started, and toPoll. It does so without waiting
// for a loader that ignores its timeout, because other readers may have joined them.
func (c *Cache[K, V]) loadAll(ctx context.Context, read *readState[K, V], toLoad, toPoll flights[K, V], fetch fetchFuncs[V]) {
	switch {
	case len(toLoad) == 0:
		return
	case len(toLoad)+len(toPoll) == 1:
		c.loadBatch(ctx, read, toLoad, fetch, func() {})
		return
	}
	var nextIndex atomic.Int64
	count, sharedRead := int64(len(toLoad)), *read
	abandonRemaining := func() {
		c.abandonFlights(toLoad[min(nextIndex.Swap(count), count):]...)
		c.abandonFlights(toPoll...)
	}
	batchSize, workerCount := c.chooseParallelism(read)
	runWorker := func() {
		for i := nextIndex.Add(batchSize) - batchSize; i < count; i = nextIndex.Add(batchSize) - batchSize {
			c.loadBatch(ctx, &sharedRead, toLoad[i:min(i+batchSize, count)], fetchFuncs[V]{}, abandonRemaining)
		}
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	for range min(workerCount, len(toLoad)) - 1 {
		workers.Go(runWorker)
	}
	runWorker()
}

// chooseParallelism returns the number of keys per loader call, and of concurrent calls.
func (c *Cache[K, V]) chooseParallelism(read *readState[K, V]) (batchSize int64, workerCount int) {
	switch {
	case c.options.LoadMany != nil:
		return maxLoadManyKeys, 1
	case read.inUpdate, read.ctx.getActiveScope().sharesSlotWith(c.table): // the calls share one transaction or slot
		return 1, 1
	case c.options.MaxLoads > 0:
		return 1, min(maxParallelLoads, c.options.MaxLoads)
	}
	return 1, maxParallelLoads
}

// loadBatch calls a loader once, under Options.MaxLoads and Options.LoadTimeout.
// It calls onFailure, possibly twice, as soon as the load fails.
func (c *Cache[K, V]) loadBatch(ctx context.Context, read *readState[K, V], batch flights[K, V], fetch fetchFuncs[V], onFailure func()) {
	failBatch := func(err error) {
		for _, f := range batch {
			c.failFlight(f, err)
		}
		onFailure()
	}
	ownsSlot, err := c.acquireSlot(ctx, read, batch)
	if err != nil {
		failBatch(err)
		return
	}
	if ownsSlot {
		defer func() { <-c.loadSlots }()
	}
	if !read.isCurrent {
		for _, f := range batch {
			f.Seal()
		}
	}

	scope := c.newLoadScope(read, batch, ownsSlot, fetch.load != nil)
	if fetch.load != nil {
		c.callFetchLoader(ctx, read, scope, batch[0], fetch)
		return
	}

	// The readers are released at the timeout even if the loader ignores its context.
	// The loader keeps its slot until it returns. Under an Update, it runs under the caller's context.
	stop := func() bool { return true }
	if !read.inUpdate {
		timeoutCtx, cancel := context.WithTimeoutCause(ctx, c.options.LoadTimeout, errLoadTimeout)
		defer cancel()
		ctx = timeoutCtx
		stop = context.AfterFunc(ctx, func() { failBatch(c.wrapLoadError(timeoutCtx, timeoutCtx.Err())) })
	}
	err = errLoaderExited
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
			c.client.logger.Error("larder: a loader panicked", "cache", c.name, "error", err)
		}
		if err != nil {
			c.counters.loadErrors.Add(1)
			failBatch(c.wrapLoadError(ctx, err))
		}
		if !stop() {
			onFailure() // the AfterFunc goroutine may not have called it yet
		}
	}()
	err = c.callLoader(ctx, read, scope, batch)
}

// callLoader calls Options.Load or Options.LoadMany, and stores each key's result.
func (c *Cache[K, V]) callLoader(ctx context.Context, read *readState[K, V], scope *loadScope, batch flights[K, V]) error {
	if len(batch) == 1 && c.options.Load != nil {
		var value V
		err := c.runInScope(ctx, scope, func(ctx context.Context) (err error) {
			value, err = c.options.Load(ctx, batch[0].Key)
			return err
		})
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		c.storeResult(read, scope, batch[0], value, err == nil)
		return nil
	}
	keys := make([]K, len(batch))
	for i, f := range batch {
		keys[i] = f.Key
	}
	var found map[K]V
	err := c.runInScope(ctx, scope, func(ctx context.Context) (err error) {
		found, err = c.options.LoadMany(ctx, keys)
		return err
	})
	if errors.Is(err, ErrNotFound) && len(keys) > 1 {
		// The error does not identify the absent key, so no reader may take it for its own.
		return fmt.Errorf("LoadMany must leave absent keys out, but returned: %v", err) //nolint:errorlint // must not match ErrNotFound
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	for _, f := range batch {
		value, ok := found[f.Key]
		c.storeResult(read, scope, f, value, ok && err == nil)
	}
	return nil
}

// runInScope calls loader under scope, and counts, times and traces the call.
func (c *Cache[K, V]) runInScope(ctx context.Context, scope *loadScope, loader func(context.Context) error) error {
	c.counters.loads.Add(1)
	defer c.counters.loadLatency.Since(time.Now())
	tracedErr := errLoaderExited
	if trace := c.client.trace; trace != nil {
		var endTrace func(error)
		ctx, endTrace = trace(ctx, Operation{"load", report.UnescapeName(c.name), len(scope.redisKeys)})
		defer func() { endTrace(tracedErr) }()
	}
	defer scope.end()
	err := loader(scope.begin(ctx))
	tracedErr = err
	if errors.Is(err, ErrNotFound) {
		tracedErr = nil
	}
	return err
}

func (c *Cache[K, V]) wrapLoadError(ctx context.Context, err error) error {
	switch {
	case c.ctx.Err() != nil:
		return protocol.ErrClosed
	case errors.Is(context.Cause(ctx), errLoadTimeout):
		return fmt.Errorf("larder: cache %s: the load took over %v: %w", c.name, c.options.LoadTimeout, ctx.Err())
	}
	return c.wrapError("loading", err)
}

// callFetchLoader calls the loader of a Fetch. Its caller receives the result even if f timed out.
func (c *Cache[K, V]) callFetchLoader(ctx context.Context, read *readState[K, V], scope *loadScope, f *keyFlight[K, V], fetch fetchFuncs[V]) {
	defer time.AfterFunc(c.options.LoadTimeout, func() { c.abandonFlights(f) }).Stop()
	var value V
	err := c.runInScope(ctx, scope, func(ctx context.Context) (err error) {
		value, err = fetch.load(ctx)
		return err
	})
	if err == nil || errors.Is(err, ErrNotFound) {
		f.Data.fetchResult = new(c.storeResult(read, scope, f, value, err == nil))
		return
	}
	c.counters.loadErrors.Add(1)
	f.Data.fetchResult = &loadResult[V]{err: err}
	if ctx.Err() != nil || scope.getCacheability() >= private {
		err = errAbandoned // the error is specific to this caller
	}
	c.failFlight(f, err)
}

// acquireSlot waits until batch may be loaded, and reports whether the caller must release a slot.
func (c *Cache[K, V]) acquireSlot(ctx context.Context, read *readState[K, V], batch flights[K, V]) (ownsSlot bool, err error) {
	if previousDone := batch[0].Data.previousDone; previousDone != nil {
		select {
		case <-previousDone:
		case <-time.After(coalesceTimeout):
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return false, errAbandoned
	}
	// A nested load uses its parent's slot, because waiting for another could deadlock. So could a
	// transaction that waits for loads which are blocked on its connection or its locks.
	if c.loadSlots == nil || read.inUpdate || read.ctx.getActiveScope().sharesSlotWith(c.table) {
		return false, nil
	}
	select {
	case c.loadSlots <- struct{}{}:
		return true, nil
	default:
	}
	if read.isBackground {
		return false, errAbandoned
	}
	for timeout, isWaiting := time.After(slotTimeout), true; isWaiting; {
		var statusChanged <-chan struct{}
		if !read.isCurrent {
			statusChanged = c.client.node.StatusChanged()
		}
		select {
		case c.loadSlots <- struct{}{}:
			return true, nil
		case <-ctx.Done():
			return false, errAbandoned
		case <-statusChanged:
			if c.client.node.CanServe() { // the readers start again, and may find the entry in memory
				return false, errAbandoned
			}
		case <-timeout:
			isWaiting = false
		}
	}
	for _, f := range batch {
		if f.Data.waitNode.waiterHasSlot.Load() {
			return false, nil
		}
	}
	c.counters.shed.Add(1)
	return false, fmt.Errorf("%w: cache %s has reached Options.MaxLoads of %d", ErrOverloaded, c.name, c.options.MaxLoads)
}
