package querycache

import (
	"context"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Unwrap must be called before the application gets the driver's own connection. Since anything may be done
// through it, everything is invalidated by the next statement, or by Rewrap.
func (c *Conn) Unwrap() {
	ctx, cancel := context.WithTimeout(context.Background(), internalQueryTimeout)
	defer cancel()
	_, _ = c.plan(ctx, Request{}) // for the catalog; a connection that is broken says so when it is used
	c.unwrapped, c.changed = true, true
}

// Rewrap accounts for what may have been done since Unwrap: writes, DDL, settings, and a transaction left open.
func (c *Conn) Rewrap(ctx context.Context) {
	if !c.unwrapped {
		return
	}
	c.unwrapped, c.doubt = false, true
	if c.schema == nil {
		return
	}
	if c.db.engine == sqltext.MySQL {
		c.unshadowed = map[*catalog.Table]bool{}
	}
	var all sqlplan.Changes
	all.Schema(c.schema.Catalog)
	c.db.announce(ctx, all.Tags())
	c.db.wrote(ctx)
	if c.pending.Merge(&all); c.planned == nil { // it may be yet to commit
		c.planned = c.schema
	}
}
