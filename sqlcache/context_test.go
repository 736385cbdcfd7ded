package sqlcache_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
)

// pooledContext counts the values that are read from it after its request has ended.
type pooledContext struct {
	context.Context
	released      atomic.Bool
	lateReadCount atomic.Int32
}

func (c *pooledContext) Value(key any) any {
	if c.released.Load() {
		c.lateReadCount.Add(1)
	}
	return c.Context.Value(key)
}

// database/sql may make both of these final calls on its own goroutine.
func TestContextIsNotReadAfterItsCall(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")

		ctx := &pooledContext{Context: context.Background()}
		rows := assert.Must(db.QueryContext(ctx, "UPDATE item SET n = n + 1 RETURNING repeat('x', 3000000)")) //nolint:rowserrcheck // the rows, too large to buffer, are only closed
		ctx.released.Store(true)
		assert.NoError(r, rows.Close())
		assert.Equal(r, ctx.lateReadCount.Load(), 0)

		ctx = &pooledContext{Context: context.Background()}
		tx := assert.Must(db.BeginTx(ctx, nil))
		r.exec(tx, bump)
		ctx.released.Store(true)
		assert.NoError(r, tx.Rollback())
		assert.Equal(r, ctx.lateReadCount.Load(), 0)
	})
}
