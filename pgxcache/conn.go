package pgxcache

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// conn is the state of one pooled connection, and lives as long as that does.
type conn struct {
	pool        *Pool
	inner       *pgx.Conn
	pooled      *pgxpool.Conn // the current acquisition
	cache       *querycache.Conn
	lastTag     pgconn.CommandTag // of the last statement that cache sent
	openBatches []*batchResults

	preparedSQL          map[string]string // by statement name
	hasUnknownStatements bool              // the next acquisition must load preparedSQL
}

func (c *conn) release() {
	c.cache.Rewrap(context.Background())
	c.pool.lastSession.Store(c.cache.GetShareableSession())
	c.pooled.Release()
}

func (c *conn) exec(ctx context.Context, sql string, args []any) (pgconn.CommandTag, error) {
	request, err := c.newRequest(ctx, sql, args)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	if len(request.Args) == 0 { // pgx does not prepare such a statement, and must not if a RETURNING clause is added
		request.DriverOptions = append(request.DriverOptions, pgx.QueryExecModeExec)
	}
	c.lastTag = pgconn.CommandTag{}
	_, err = c.cache.Exec(ctx, request)
	return c.lastTag, err
}

func (c *conn) query(ctx context.Context, sql string, args []any) *rows {
	request, err := c.newRequest(ctx, sql, args)
	if err != nil {
		return newFailedRows(err)
	}
	s := &scanner{typeMap: c.inner.TypeMap()}
	answer, err := c.cache.Query(ctx, request)
	if answer.Cached != nil && !s.canScan(answer.Cached) {
		request.Refusal = "another connection has cached it with a type that this one has not registered"
		answer, err = c.cache.Query(ctx, request)
	}
	if err != nil {
		return newFailedRows(err)
	}
	return &rows{result: answer.GetResult(), stream: answer.Stream, scanner: s}
}

func (c *conn) copyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (rowCount int64, err error) {
	err = c.cache.Run(ctx, "INSERT INTO "+table.Sanitize()+" SELECT NULL", func() (err error) {
		rowCount, err = c.inner.CopyFrom(ctx, table, columns, source)
		return err
	})
	return rowCount, err
}
