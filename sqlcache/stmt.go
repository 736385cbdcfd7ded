package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/larder-go/larder/internal/sql/querycache"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// driverStmt is what a wrapped driver's statement must offer.
type driverStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// stmt is a prepared statement.
type stmt struct {
	conn    *conn
	text    string
	inner   driverStmt
	on      driverConn           // the connection that prepared it
	session querycache.SessionID // and its session then
	inputs  int
	variant *stmt // the same statement with a capture's clause, if that has been needed
}

// Prepare implements driver.Conn.
func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

// PrepareContext implements driver.ConnPrepareContext.
func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if _, err := c.cache.Settle(ctx, query); err != nil {
		return nil, err
	}
	s := &stmt{conn: c, text: query}
	inner, err := s.prepared(ctx)
	if err != nil {
		c.cache.RecordFailure()
		return nil, err
	}
	s.inputs = inner.NumInput()
	return s, nil
}

func (c *conn) prepare(ctx context.Context, query string) (driverStmt, error) {
	prepared, err := c.inner.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	if s, ok := prepared.(driverStmt); ok {
		return s, nil
	}
	return contextlessStmt{prepared}, nil
}

// contextlessStmt adapts a statement that takes no context, such as lib/pq's for COPY.
type contextlessStmt struct{ driver.Stmt }

func (s contextlessStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return callWithValues(ctx, args, s.Exec)
}

func (s contextlessStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return callWithValues(ctx, args, s.Query)
}

func callWithValues[T any](ctx context.Context, args []driver.NamedValue, call func([]driver.Value) (T, error)) (result T, err error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return result, fmt.Errorf("sqlcache: argument %q is named, which the driver's statement does not support", arg.Name)
		}
		values[i] = arg.Value
	}
	if err := ctx.Err(); err != nil {
		return result, err
	}
	return call(values)
}

// prepared returns the driver's statement, which it prepares anew if the connection has been replaced.
func (s *stmt) prepared(ctx context.Context) (driverStmt, error) {
	if s.on != s.conn.inner {
		inner, err := s.conn.prepare(ctx, s.text)
		if err != nil {
			return nil, err
		}
		s.inner, s.on, s.session = inner, s.conn.inner, s.conn.cache.GetSessionID()
	}
	return s.inner, nil
}

// IsDisplaced implements querycache.Prepared.
func (s *stmt) IsDisplaced() bool {
	return s.conn.db.engine == sqltext.MySQL && s.on == s.conn.inner && s.session != s.conn.cache.GetSessionID()
}

// GetVariant implements querycache.Prepared.
func (s *stmt) GetVariant(text string) querycache.Prepared {
	if s.variant == nil || s.variant.text != text || s.variant.IsDisplaced() {
		s.closeVariant()
		s.variant = &stmt{conn: s.conn, text: text}
	}
	return s.variant
}

func (s *stmt) closeVariant() {
	if s.variant != nil {
		_ = s.variant.Close() // a broken connection is reported when it is next used
	}
}

func (s *stmt) Close() error {
	s.closeVariant()
	if s.on != s.conn.inner {
		return nil
	}
	return s.inner.Close()
}

func (s *stmt) NumInput() int { return s.inputs }

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.cache.Exec(ctx, querycache.Request{Text: s.text, Args: args, Prepared: s})
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, querycache.Request{Text: s.text, Args: args, Prepared: s})
}

var errNoContext = errors.New("sqlcache: use ExecContext or QueryContext")

// Exec and Query complete driver.Stmt. database/sql never calls them.
func (s *stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errNoContext }
func (s *stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errNoContext }
