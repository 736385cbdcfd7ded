package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/sql/querycache"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Options configures [Open].
type Options struct {
	// Tables lists the tables and views whose reads may be cached, as "name" or "schema.name", in any letter
	// case. A view stands for all that it reads, and a partitioned table for its partitions. Writes invalidate
	// whether their table is listed or not, so nodes may list different tables, and one that only writes none.
	Tables []string

	// TTL is the longest time for which a result is kept, and so for which a write or a schema change that
	// Larder does not see can go unnoticed. The default is five minutes.
	TTL time.Duration

	// TableTTL replaces TTL for the results of some of Tables. A query on several tables gets the shortest.
	TableTTL map[string]time.Duration

	// LocalBytes bounds the results held in this process. The default is 64 MiB.
	LocalBytes int64
}

// Open is sql.Open with a cache. Like sql.Open, it does not connect. Close the handle before c.
//
// An invalidation never makes its statement fail. If it cannot be delivered, that is logged, and c goes on
// retrying. Once c is closed, writes are refused.
func Open(c *larder.Client, driver, dsn string, o Options) (*sql.DB, error) {
	connector, err := connectorFor(driver, dsn)
	if err != nil {
		return nil, err
	}
	d := &database{Connector: connector, engine: engineOf(connector.Driver(), driver)}
	if d.engine == 0 {
		return nil, fmt.Errorf("sqlcache: driver %q is not one for MySQL, MariaDB, PostgreSQL or SQLite", driver)
	}
	d.cache, err = querycache.Open(c, querycache.Config{
		Engine:   d.engine,
		Identity: driver + " " + withoutPassword(dsn), // its options choose Go types and time zones
		Dial: func(ctx context.Context) (querycache.TextConn, error) {
			inner, err := d.dial(ctx)
			return textConn{inner}, err
		},
		DiscardsRowsOnCancel: true,
	}, querycache.Options(o))
	if err != nil {
		return nil, fmt.Errorf("sqlcache: %w", err)
	}
	return sql.OpenDB(d), nil
}

// WithScope returns a context under which a query is not sent twice, even if its tables are not listed or it
// runs in a transaction. Use one for each request. The scope is emptied by any write made under it, and by any
// write through the same sql.DB. It does not hear of other nodes' writes, except for the queries that the
// shared cache answers. Locking reads and volatile queries are always sent.
//
// The scope holds up to 16 MiB, is safe for concurrent use, and is freed with the context.
func WithScope(ctx context.Context) context.Context { return querycache.WithScope(ctx) }

// WithoutCache returns a context under which every query is sent to the database, and its result is not stored.
// Writes still invalidate, and a loader still depends on what it reads.
func WithoutCache(ctx context.Context) context.Context { return querycache.WithoutCache(ctx) }

// PrimaryKey returns the [larder.Options.Rows] of a cache whose key is the primary key of table. Each change to a
// row that any node makes through sqlcache, or that the feed sees, then invalidates that row's entry and feeds the
// cache's guard. db must come from [Open], and the table must exist; it need not be listed.
//
// For a key of several columns, K is a struct with one exported field for each, in the key's order.
// If the key's type is not an integer, text, bytes or a UUID, any write to the table invalidates all its entries.
func PrimaryKey[K comparable](ctx context.Context, db *sql.DB, table string) (rows larder.Rows[K], err error) {
	err = withConn(ctx, db, func(c *conn) error {
		rows, err = querycache.NewRows[K](ctx, c.cache, table)
		return err
	})
	return rows, err
}

// InvalidateTables invalidates every result that reads one of tables, and all that is built on one, on every node.
// Call it after a write that Larder did not see has committed. It does not follow triggers or foreign keys.
// db must come from [Open].
func InvalidateTables(ctx context.Context, db *sql.DB, tables ...string) error {
	return withConn(ctx, db, func(c *conn) error { return c.cache.InvalidateTables(ctx, tables) })
}

func withConn(ctx context.Context, db *sql.DB, f func(*conn) error) error {
	pooled, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer pooled.Close()
	return pooled.Raw(func(raw any) error {
		c, ok := raw.(*conn)
		if !ok {
			return errors.New("sqlcache: the database was not opened by sqlcache.Open")
		}
		return f(c)
	})
}

// database is the driver.Connector of one handle.
type database struct {
	driver.Connector
	engine sqltext.Engine
	cache  *querycache.Database
}

// Connect implements driver.Connector.
func (d *database) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := d.dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{db: d, inner: inner}
	c.cache = d.cache.NewConn(sender{c})
	return c, nil
}

func (d *database) dial(ctx context.Context) (driverConn, error) {
	opened, err := d.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	inner, ok := opened.(driverConn)
	if !ok {
		return nil, errors.Join(fmt.Errorf("sqlcache: the driver's %T does not take contexts", opened), opened.Close())
	}
	return inner, nil
}

// Close is called by sql.DB.Close.
func (d *database) Close() error {
	d.cache.Close()
	if closer, ok := d.Connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
