package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/larder-go/larder/internal/sql/querycache"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// driverConn is what a wrapped driver's connection must offer.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

// conn wraps one connection. database/sql never uses it from two goroutines at once.
type conn struct {
	db       *database
	inner    driverConn
	cache    *querycache.Conn
	resetDue bool // the driver's ResetSession has been put off
}

// ResetSession implements driver.SessionResetter. Drivers check the socket here, which costs more than a
// cache hit does, so that waits until the connection is really used.
func (c *conn) ResetSession(ctx context.Context) error {
	if c.cache.IsIdle() {
		c.resetDue = true
		return nil
	}
	return c.reset(ctx)
}

func (c *conn) reset(ctx context.Context) error {
	if r, ok := c.inner.(driver.SessionResetter); ok {
		return r.ResetSession(ctx)
	}
	return nil
}

// ready runs a reset that was put off. If that finds the connection dead it makes another, as the pool would have.
func (c *conn) ready(ctx context.Context) error {
	if !c.resetDue {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if errors.Is(c.reset(ctx), driver.ErrBadConn) {
		fresh, err := c.db.dial(ctx)
		if err != nil {
			return err
		}
		_ = c.inner.Close() // it is already broken
		c.inner = fresh
		c.cache.Reset()
	}
	c.resetDue = false
	return nil
}

// IsValid implements driver.Validator. It is called as the connection goes back to the pool.
func (c *conn) IsValid() bool {
	c.cache.Rewrap(context.Background())
	v, ok := c.inner.(driver.Validator)
	return !ok || v.IsValid()
}

// Ping implements driver.Pinger.
func (c *conn) Ping(ctx context.Context) error {
	if err := c.ready(ctx); err != nil {
		return err
	}
	if p, ok := c.inner.(driver.Pinger); ok {
		return p.Ping(ctx)
	}
	return nil
}

// CheckNamedValue implements driver.NamedValueChecker.
func (c *conn) CheckNamedValue(v *driver.NamedValue) error {
	if checker, ok := c.inner.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(v)
	}
	return driver.ErrSkip
}

// Close implements driver.Conn. An open transaction is rolled back, so nothing needs invalidating.
func (c *conn) Close() error {
	c.cache.Rewrap(context.Background())
	return c.inner.Close()
}

// Unwrap returns the driver's own connection, for users of sql.Conn.Raw. Since anything may be done through it,
// everything is invalidated when the sql.Conn is next used, or closed.
func (c *conn) Unwrap() driver.Conn {
	c.cache.Unwrap()
	return c.inner
}

// ExecContext implements driver.ExecerContext.
func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.cache.Exec(ctx, querycache.Request{Text: query, Args: args})
}

// QueryContext implements driver.QueryerContext.
func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, querycache.Request{Text: query, Args: args})
}

func (c *conn) query(ctx context.Context, r querycache.Request) (driver.Rows, error) {
	answer, err := c.cache.Query(ctx, r)
	if err != nil {
		return nil, err
	}
	return &rows{conn: c, result: answer.GetResult(), stream: answer.Stream}, nil
}

// Begin implements driver.Conn.
func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx implements driver.ConnBeginTx.
func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	t := &tx{conn: c, commitCtx: context.WithoutCancel(ctx), rollbackCtx: querycache.DetachContext(ctx)}
	err := c.cache.Run(ctx, "BEGIN", func() (err error) {
		t.inner, err = c.inner.BeginTx(ctx, opts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

type tx struct {
	conn        *conn
	inner       driver.Tx
	commitCtx   context.Context
	rollbackCtx context.Context // database/sql rolls back on its own goroutine once the request has ended
}

func (t *tx) Commit() error   { return t.end(t.commitCtx, sqltext.Commit, t.inner.Commit) }
func (t *tx) Rollback() error { return t.end(t.rollbackCtx, sqltext.Rollback, t.inner.Rollback) }

func (t *tx) end(ctx context.Context, control sqltext.Control, end func() error) error {
	sent := false
	err := t.conn.cache.EndTransaction(ctx, control, func() error {
		sent = true
		return end()
	})
	if !sent { // database/sql will not end the transaction again
		return errors.Join(err, t.inner.Rollback())
	}
	return err
}
