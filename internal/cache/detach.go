package cache

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/larder-go/larder/internal/loading"
	"github.com/larder-go/larder/internal/worker"
)

// maxContextKeys limits the context keys that a cache remembers.
const maxContextKeys = 128

// contextKeys is the set of keys that a cache's loaders have looked up. A context cannot be
// enumerated, so these are the keys whose values a snapshot copies.
type contextKeys struct {
	keys atomic.Pointer[[]any] // copied on write
}

func (s *contextKeys) getAll() []any {
	if keys := s.keys.Load(); keys != nil {
		return *keys
	}
	return nil
}

func (s *contextKeys) add(key any) {
	for {
		old := s.keys.Load()
		keys := s.getAll()
		if slices.Contains(keys, key) || len(keys) >= maxContextKeys || !reflect.ValueOf(key).Comparable() {
			return
		}
		if s.keys.CompareAndSwap(old, new(append(slices.Clip(keys), key))) {
			return
		}
	}
}

// A detachedContext is the context of background work: it has a cache's cancellation and a
// caller's values. Routers recycle a request's context, so the caller's is consulted only
// until release, and a snapshot of its values is used afterwards.
type detachedContext struct {
	context.Context
	cancel        context.CancelFunc
	keys          *contextKeys
	outer         *detachedContext // of the enclosing load, or nil
	running       sync.WaitGroup
	transactionMu sync.Mutex  // see loadScope.lockTransaction
	hasLoaned     atomic.Bool // a request-bound value was returned before release
	// incomplete is true once a lookup could not be answered as the caller's context would have
	// answered it. What is loaded under this context may then be wrong, and is discarded.
	incomplete atomic.Bool

	mu       sync.RWMutex
	caller   context.Context // nil after release
	snapshot []contextValue
}

type contextValue struct {
	key, value any
	withheld   bool // the value is request-bound
}

// detachContext must be called on the goroutine of ctx's owner, which must call release before it returns.
func (c *Cache[K, V]) detachContext(ctx context.Context) *detachedContext {
	d := &detachedContext{keys: &c.contextKeys, caller: ctx}
	d.Context, d.cancel = context.WithCancel(c.ctx)
	if outer := findReadContext(ctx); outer != nil && outer.scope != nil {
		d.outer = outer.scope.detached
	}
	return d
}

// startTask runs task in the background, and reports whether workers accepted it.
func (d *detachedContext) startTask(workers *worker.Pool, task func()) bool {
	d.running.Add(1)
	finish := func() {
		d.cancel()
		d.running.Done()
	}
	started := workers.Start(func() {
		defer finish()
		task()
	})
	if !started {
		finish()
	}
	return started
}

// startIndependentTask runs task in the background, outside the caller's load, with a snapshot of ctx's values.
// It reports false, without running task, if a loader would need a request-bound value or the client is closed.
func (c *Cache[K, V]) startIndependentTask(ctx context.Context, task func(context.Context, *detachedContext)) bool {
	d := c.detachContext(ctx)
	d.release()
	if slices.ContainsFunc(d.snapshot, func(v contextValue) bool { return v.withheld }) {
		d.cancel()
		return false
	}
	return d.startTask(c.client.workers, func() { task(&readContext{Context: d}, d) })
}

// release replaces the caller's context with a snapshot. If the loader holds a request-bound
// value, release also cancels the loader and waits for it to return.
func (d *detachedContext) release() {
	d.mu.Lock()
	for _, key := range d.keys.getAll() {
		if value := d.caller.Value(key); isRequestBound(value) {
			d.snapshot = append(d.snapshot, contextValue{key: key, withheld: true})
		} else {
			d.snapshot = append(d.snapshot, contextValue{key: key, value: copyIfSlice(value)})
		}
	}
	d.caller = nil
	d.mu.Unlock()
	if d.hasLoaned.Load() {
		d.incomplete.Store(true) // so that other readers retry, and do not receive the cancellation
		d.cancel()
		d.running.Wait()
	}
}

// isIncomplete reports whether d or an enclosing context is incomplete. d may be nil.
func (d *detachedContext) isIncomplete() bool {
	return d != nil && (d.incomplete.Load() || d.outer.isIncomplete())
}

func (d *detachedContext) Value(key any) any {
	if value := d.Context.Value(key); value != nil {
		return value // package context is looking for the parent's cancelCtx
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if key == (loading.ListenerKey{}) {
		return d.getListener()
	}
	d.keys.add(key)
	if d.caller != nil {
		value := d.caller.Value(key)
		if isRequestBound(value) {
			d.hasLoaned.Store(true)
		}
		return copyIfSlice(value)
	}
	index := slices.IndexFunc(d.snapshot, func(v contextValue) bool { return v.key == key })
	if index < 0 || d.snapshot[index].withheld {
		d.incomplete.Store(true)
		return nil
	}
	return d.snapshot[index].value
}

// getListener returns the caller's loading.Listener. It never returns nil, because
// loading.GetValue would then look up the request-bound *gin.Context. d.mu must be held.
func (d *detachedContext) getListener() any {
	if d.caller != nil {
		if listener := loading.GetValue(d.caller, loading.ListenerKey{}); listener != nil {
			return listener
		}
	}
	return struct{}{}
}
