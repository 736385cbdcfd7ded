package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/querycache"
)

// textConn implements querycache.TextConn.
type textConn struct{ driverConn }

func (c textConn) QueryText(ctx context.Context, query string) ([][]string, error) {
	return catalog.Over(c.driverConn)(ctx, query)
}

// sender implements querycache.Driver. It is not conn itself, whose methods sql.Conn.Raw exposes.
type sender struct{ conn *conn }

func (s sender) QueryText(ctx context.Context, query string) ([][]string, error) {
	return catalog.Over(s.conn.inner)(ctx, query)
}

func (s sender) Exec(ctx context.Context, r querycache.Request) (driver.Result, error) {
	if r.Prepared != nil {
		prepared, err := r.Prepared.(*stmt).prepared(ctx)
		if err != nil {
			return nil, err
		}
		return prepared.ExecContext(ctx, r.Args)
	}
	result, err := s.conn.inner.ExecContext(ctx, r.Text, r.Args)
	if !errors.Is(err, driver.ErrSkip) {
		return result, err
	}
	prepared, err := s.prepareOnce(ctx, r)
	if err != nil {
		return nil, err
	}
	defer prepared.Close()
	return prepared.ExecContext(ctx, r.Args)
}

func (s sender) Query(ctx context.Context, r querycache.Request) (_ querycache.Cursor, err error) {
	out := new(cursor)
	var prepared driverStmt
	if r.Prepared != nil {
		prepared, err = r.Prepared.(*stmt).prepared(ctx)
	} else if out.Rows, err = s.conn.inner.QueryContext(ctx, r.Text, r.Args); errors.Is(err, driver.ErrSkip) {
		prepared, err = s.prepareOnce(ctx, r)
		out.stmt = prepared
	}
	if prepared != nil {
		out.Rows, err = prepared.QueryContext(ctx, r.Args)
	}
	if err != nil && out.stmt != nil {
		_ = out.stmt.Close() // the query's error matters more
	}
	return out, err
}

// prepareOnce does what database/sql does for a driver that takes arguments only in prepared statements.
func (s sender) prepareOnce(ctx context.Context, r querycache.Request) (driverStmt, error) {
	prepared, err := s.conn.prepare(ctx, r.Text)
	if err != nil {
		return nil, err
	}
	if expected := prepared.NumInput(); expected >= 0 && expected != len(r.Args) {
		return nil, errors.Join(fmt.Errorf("sql: expected %d arguments, got %d", expected, len(r.Args)), prepared.Close())
	}
	return prepared, nil
}

func (sender) DecodeValues(_ []querycache.Column, values []driver.Value) []driver.Value {
	return values
}

func (s sender) MakeReady(ctx context.Context) error { return s.conn.ready(ctx) }

func (s sender) InTransaction(ctx context.Context) bool {
	return catalog.InTransaction(ctx, s.QueryText, s.conn.db.engine)
}

func (s sender) IsBroken(ctx context.Context) bool {
	if validator, ok := s.conn.inner.(driver.Validator); ok {
		return !validator.IsValid()
	}
	pinger, ok := s.conn.inner.(driver.Pinger)
	return !ok || pinger.Ping(ctx) != nil
}
