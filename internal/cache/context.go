package cache

import (
	"context"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/larder-go/larder/internal/loading"
)

// A readContext holds all of this package's context values, so that a read looks up one key.
type readContext struct {
	context.Context
	scope  *loadScope     // the load that is reading, or nil
	update *updateScope   // the innermost Update, or nil
	tier   *atomic.Uint32 // the slowest tier so far for WithTier, or nil
}

type readContextKey struct{}

// probeKey lets a hit walk its context once, not twice. A *gin.Context compares the key's
// text and returns itself. A readContext compares the text's address, which no other key
// has, and also returns itself.
var (
	probeText     = strings.Clone(loading.GinContextKey)
	probeKey  any = probeText
)

// deriveReadContext returns a child of ctx that inherits the fields of ctx's readContext.
func deriveReadContext(ctx context.Context) *readContext {
	var child readContext
	if parent := findReadContext(ctx); parent != nil {
		child = *parent
	}
	child.Context = ctx
	return &child
}

func (c *readContext) Value(key any) any {
	scope := c.getActiveScope()
	switch key := key.(type) {
	case string:
		if unsafe.StringData(key) == unsafe.StringData(probeText) {
			return c
		}
	case readContextKey:
		return c
	case loading.Key:
		if scope == nil {
			return nil
		}
		return scope
	}
	value := c.Context.Value(key)
	if scope != nil && c == &scope.ctx && isTransaction(value) {
		scope.restrict(private) // the loader may read uncommitted rows
		scope.lockTransaction()
	}
	return value
}

// findReadContext returns the innermost readContext of ctx, or nil.
func findReadContext(ctx context.Context) *readContext {
	found := ctx.Value(probeKey)
	c, ok := found.(*readContext)
	if !ok && found != nil {
		c, _ = loading.GetValue(ctx, readContextKey{}).(*readContext)
	}
	return c
}

// getActiveScope returns the load that records reads under c. It returns nil outside
// a loader, and after the loader has returned. c may be nil.
func (c *readContext) getActiveScope() *loadScope {
	if c == nil || c.scope == nil || c.scope.ended.Load() {
		return nil
	}
	return c.scope
}

// getActiveUpdate returns the innermost Update whose write has not returned, or nil. c may be nil.
func (c *readContext) getActiveUpdate() *updateScope {
	if c == nil {
		return nil
	}
	return c.update.findActive()
}
