package postgres_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/integration/postgres/books"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pgxcache"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	selectValue = "SELECT n FROM item WHERE id = $1"
	selectSum   = "SELECT sum(n) FROM item WHERE owner = 1"
	increment   = "UPDATE item SET n = n + 1 WHERE id = $1"
)

// A fixture is a database with the table item, and a node without Redis, on which each hit is certain.
type fixture struct {
	*testing.T
	database *testserver.Database
	plain    *pgxpool.Pool
	client   *larder.Client
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, database: testserver.NewDatabase(t, testserver.Postgres), client: sqltest.Client(t, "", "")}
	f.plain = f.openPool(func(*pgxpool.Config) {})
	f.exec(f.plain, `CREATE TABLE item (id serial PRIMARY KEY, owner int, n int); CREATE INDEX ON item (owner);
		INSERT INTO item (owner, n) VALUES (1, 10), (2, 20)`)
	return f
}

func (f *fixture) openPool(configure func(*pgxpool.Config)) *pgxpool.Pool {
	config := assert.Must(pgxpool.ParseConfig(f.database.URL))
	configure(config)
	pool := assert.Must(pgxpool.NewWithConfig(f.Context(), config))
	f.closeOnCleanup(pool)
	return pool
}

func (f *fixture) closeOnCleanup(pool interface {
	Stat() *pgxpool.Stat
	Close()
},
) {
	f.Cleanup(func() {
		assert.WaitUntil(f, "every connection is released", func() bool { return pool.Stat().AcquiredConns() == 0 })
		pool.Close()
	})
}

func (f *fixture) wrapPool(client *larder.Client, pool *pgxpool.Pool, tables ...string) *pgxcache.Pool {
	db := assert.Must(pgxcache.New(f.Context(), client, pool, pgxcache.Options{Tables: append(tables, "item")}))
	f.closeOnCleanup(db)
	return db
}

func (f *fixture) openCached(tables ...string) *pgxcache.Pool {
	return f.wrapPool(f.client, f.openPool(func(*pgxpool.Config) {}), tables...)
}

func (f *fixture) exec(db books.DBTX, sql string, args ...any) {
	f.Helper()
	_, err := db.Exec(f.Context(), sql, args...)
	assert.NoError(f, err)
}

// dumpQuery returns all that a caller can observe of a query, with its rows sorted, and the tier that answered it.
func (f *fixture) dumpQuery(db books.DBTX, sql string, args ...any) (string, larder.Tier) {
	ctx, getTier := larder.WithTier(f.Context())
	rows, _ := db.Query(ctx, sql, args...) // rows.Err has the error
	defer rows.Close()
	header := fmt.Sprint(rows.FieldDescriptions())
	var lines []string
	for rows.Next() {
		values, err := rows.Values()
		line := fmt.Sprintf("%q %v", rows.RawValues(), err)
		for i, value := range values {
			line += fmt.Sprintf(" %T(%[1]v) %t", value, rows.RawValues()[i] == nil)
			clear(rows.RawValues()[i]) // must not reach the cache
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return fmt.Sprint(header, strings.Join(lines, "\n"), rows.CommandTag(), rows.Err()), getTier()
}

// assertSameAnswer fails unless db answers as the database does. It reports whether that was a hit.
func (f *fixture) assertSameAnswer(db books.DBTX, sql string, args ...any) (isHit bool) {
	f.Helper()
	actual, tier := f.dumpQuery(db, sql, args...)
	if expected, _ := f.dumpQuery(f.plain, sql, args...); actual != expected {
		f.Fatalf("%s %v from %v\ngot:      %.1000s\nexpected: %.1000s", sql, args, tier, actual, expected)
	}
	return tier == larder.Memory || tier == larder.Redis
}

func (f *fixture) assertCached(db books.DBTX, sql string, args ...any) {
	f.Helper()
	if f.assertSameAnswer(db, sql, args...); !f.assertSameAnswer(db, sql, args...) {
		f.Fatalf("%s %v is not cached", sql, args)
	}
}

// assertInvalidates fails unless write changes the cached answer to sql, and db then gives the new one.
func (f *fixture) assertInvalidates(db books.DBTX, sql string, write func()) {
	f.Helper()
	f.assertCached(db, sql)
	before, _ := f.dumpQuery(f.plain, sql)
	write()
	if after, _ := f.dumpQuery(f.plain, sql); after == before {
		f.Fatalf("the write did not change the answer to %s", sql)
	}
	f.assertSameAnswer(db, sql)
}

func scanInt(row pgx.Row) (n int, err error) {
	err = row.Scan(&n)
	return n, err
}
