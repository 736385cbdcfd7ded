// Package pgxcache is package sqlcache for a pgxpool.Pool. A [Pool] satisfies the DBTX interface that sqlc generates.
//
// Both packages analyse statements in the same way, and each one's writes invalidate the other's results.
// sqlcache.WithScope and sqlcache.WithoutCache apply here too.
package pgxcache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/sql/querycache"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/sqlcache"
)

// connKey is the key of a *conn in a connection's CustomData.
const connKey = "larder/pgxcache"

// Options configures [New].
type Options = sqlcache.Options

// Pool is a pgxpool.Pool with a query cache. Its methods behave as those of the same name there do.
// It is safe for concurrent use.
type Pool struct {
	inner           *pgxpool.Pool // private, so that no other code changes its sessions
	cache           *querycache.Database
	hasAfterConnect bool // so its connections may have registered types and prepared statements

	// lastSession is that of the connection that was released last, which the pool would hand out next.
	// While it is not nil, a hit needs no connection.
	lastSession atomic.Pointer[querycache.Session]
	scanners    sync.Pool // of *scanner, for those hits
}

// New opens a second pool with pool's configuration, and uses one connection to read the catalog. The two share no
// connection, so a session setting that is changed on pool cannot affect cached results. Close the Pool before c.
//
// Writes made on pool are not seen until the TTL, unless package feed is running. New refuses a pool with a
// PrepareConn, BeforeAcquire or AfterRelease hook, which could change a session's settings. AfterConnect is supported.
func New(ctx context.Context, c *larder.Client, pool *pgxpool.Pool, o Options) (*Pool, error) {
	if pool == nil {
		return nil, errors.New("pgxcache: the pool is nil")
	}
	config := pool.Config()
	if config.PrepareConn != nil || config.BeforeAcquire != nil || config.AfterRelease != nil { //nolint:staticcheck // pgxpool still calls BeforeAcquire
		return nil, errors.New("pgxcache: the pool has a PrepareConn, BeforeAcquire or AfterRelease hook, which could change a session's role " +
			"or search path unseen and so leak results between users; use AfterConnect, or SET LOCAL in a transaction")
	}
	inner, err := openPool(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("pgxcache: %w", err)
	}
	p := &Pool{inner: inner, hasAfterConnect: config.AfterConnect != nil}
	p.scanners.New = func() any { return &scanner{typeMap: pgtype.NewMap()} }
	err = inner.AcquireFunc(ctx, func(pooled *pgxpool.Conn) (err error) {
		p.cache, err = querycache.Open(c, querycache.Config{
			Engine:   sqltext.Postgres,
			Identity: fmt.Sprint("pgxcache ", pooled.Conn().Config().DefaultQueryExecMode, p.hasAfterConnect),
			Dial:     func(ctx context.Context) (querycache.TextConn, error) { return dial(ctx, inner.Config()) },
		}, querycache.Options(o))
		return err
	})
	if err != nil {
		inner.Close()
		return nil, fmt.Errorf("pgxcache: %w", err)
	}
	if _, err := p.Explain(ctx, "SELECT 1"); err != nil {
		p.Close()
		return nil, fmt.Errorf("pgxcache: %w", err)
	}
	return p, nil
}

// openPool opens a pool with the constructor that config came from. pgxpool.NewWithConfig panics on that of pgxpool.New2.
func openPool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	if config.New2Options != nil {
		return pgxpool.New2(ctx, config.ConnString(), *config.New2Options)
	}
	return pgxpool.NewWithConfig(ctx, config)
}

// Close waits until all connections are released, closes them and frees the cache. It does not close the pool given to [New].
func (p *Pool) Close() {
	p.inner.Close()
	p.cache.Close()
}

// Stat returns the statistics of p's own connections.
func (p *Pool) Stat() *pgxpool.Stat { return p.inner.Stat() }

// acquire returns a connection, which the caller must release once.
func (p *Pool) acquire(ctx context.Context) (*conn, error) {
	pooled, err := p.inner.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	data := pooled.Conn().PgConn().CustomData()
	c, ok := data[connKey].(*conn)
	if !ok {
		c = &conn{pool: p, inner: pooled.Conn(), preparedSQL: map[string]string{}, hasUnknownStatements: p.hasAfterConnect}
		c.cache, data[connKey] = p.cache.NewConn(c), c
	}
	if c.hasUnknownStatements {
		if err := c.loadPreparedStatements(ctx); err != nil {
			pooled.Release()
			return nil, err
		}
	}
	c.pooled = pooled
	return c, nil
}

func withConn[T any](ctx context.Context, p *Pool, f func(*conn) (T, error)) (result T, err error) {
	c, err := p.acquire(ctx)
	if err != nil {
		return result, err
	}
	defer c.release()
	return f(c)
}

// Exec runs a statement, and invalidates what it changed before it returns.
func (p *Pool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return withConn(ctx, p, func(c *conn) (pgconn.CommandTag, error) { return c.exec(ctx, sql, args) })
}

// Query answers a query from the cache or the database. The rows must be closed. Their Conn method returns nil.
func (p *Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	r := p.query(ctx, sql, args)
	return r, r.err
}

// QueryRow is Query for at most one row.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return (*row)(p.query(ctx, sql, args))
}

func (p *Pool) query(ctx context.Context, sql string, args []any) *rows {
	if r := p.queryLocal(ctx, sql, args); r != nil {
		return r
	}
	c, err := p.acquire(ctx)
	if err != nil {
		return newFailedRows(err)
	}
	var r *rows
	defer func() {
		if r == nil || r.isClosed { // r is nil after a panic
			c.release()
		} else {
			r.ownedConn = c
		}
	}()
	r = c.query(ctx, sql, args)
	return r
}

// queryLocal answers a query from memory without a connection, or returns nil. With AfterConnect it cannot:
// the registered types are in each connection's type map, whose codecs are not safe for concurrent use.
func (p *Pool) queryLocal(ctx context.Context, sql string, args []any) *rows {
	session := p.lastSession.Load()
	if session == nil || p.hasAfterConnect || ctx.Err() != nil {
		return nil
	}
	s := p.scanners.Get().(*scanner)
	var result *querycache.Result
	if request, err := newRequest(ctx, nil, sql, args, s.argsBuffer[:0]); err == nil {
		result = p.cache.GetLocal(ctx, session, request)
	}
	if clear(s.argsBuffer[:]); result == nil || !s.canScan(result) {
		p.scanners.Put(s)
		return nil
	}
	return &rows{result: result, scanner: s, scannerPool: &p.scanners}
}

// SendBatch sends a batch, whose queries are not cached. Its writes are invalidated before the results' Close returns.
func (p *Pool) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	c, err := p.acquire(ctx)
	if err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	return c.sendBatch(ctx, batch, nil)
}

// CopyFrom copies rows into a table, and invalidates as an INSERT of unknown values does.
func (p *Pool) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return withConn(ctx, p, func(c *conn) (int64, error) { return c.copyFrom(ctx, table, columns, source) })
}

// Begin is BeginTx with the default options.
func (p *Pool) Begin(ctx context.Context) (pgx.Tx, error) { return p.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx starts a transaction. Its queries bypass the shared cache, and its writes are invalidated before Commit
// returns. A call of its Conn method, through which anything can be done, makes it invalidate everything.
func (p *Pool) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	c, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	t, err := c.begin(ctx, options)
	if err != nil {
		c.release()
		return nil, err
	}
	return t, nil
}

// Ping checks a connection to the database.
func (p *Pool) Ping(ctx context.Context) error { return p.inner.Ping(ctx) }

// Explain is [sqlcache.Explain].
func (p *Pool) Explain(ctx context.Context, sql string, args ...any) (sqlcache.Explanation, error) {
	return withConn(ctx, p, func(c *conn) (sqlcache.Explanation, error) {
		request, err := c.newRequest(ctx, sql, args)
		if err != nil {
			return sqlcache.Explanation{}, err
		}
		explanation, err := c.cache.Explain(ctx, request)
		return sqlcache.Explanation(explanation), err
	})
}

// InvalidateTables is [sqlcache.InvalidateTables].
func (p *Pool) InvalidateTables(ctx context.Context, tables ...string) error {
	_, err := withConn(ctx, p, func(c *conn) (struct{}, error) { return struct{}{}, c.cache.InvalidateTables(ctx, tables) })
	return err
}

// PrimaryKey is [sqlcache.PrimaryKey].
func PrimaryKey[K comparable](ctx context.Context, p *Pool, table string) (larder.Rows[K], error) {
	return withConn(ctx, p, func(c *conn) (larder.Rows[K], error) { return querycache.NewRows[K](ctx, c.cache, table) })
}
