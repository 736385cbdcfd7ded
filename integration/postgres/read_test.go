package postgres_test

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/integration/postgres/books"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pgxcache"
	"github.com/larder-go/larder/sqlcache"
)

const typesSchema = `CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TYPE pair AS (a int, b text);
	CREATE TABLE sample (id uuid PRIMARY KEY, words text[], grid int[][], doc jsonb, span int4range, mood mood, price numeric,
		at timestamptz, period interval, address inet, data bytea, empty text, absent int, moods mood[], pair pair);
	INSERT INTO sample VALUES (gen_random_uuid(), '{a,"b c"}', '{{1,2},{3,4}}', '{"k":[1,null]}', '[1,5)', 'calm', 12.50,
		now(), '90 minutes', '10.0.0.1/8', '\x00ff', '', NULL, '{cross,calm}', (1, 'x'))`

type sample struct {
	ID      uuid.UUID
	Words   []string
	Grid    [][]int32
	Doc     map[string]any
	Span    pgtype.Range[pgtype.Int4]
	Mood    string
	Price   pgtype.Numeric
	At      time.Time
	Period  time.Duration
	Address netip.Prefix
	Data    []byte
	Empty   *string
	Absent  *int
}

type registeredSample struct {
	Mood  string
	Moods []string
	Pair  struct {
		A int
		B string
	}
}

func registerTypes(config *pgxpool.Config) {
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		types, err := conn.LoadTypes(ctx, []string{"mood", "_mood", "pair"})
		conn.TypeMap().RegisterTypes(types)
		return err
	}
}

func collectRows[T any](ctx context.Context, db books.DBTX, sql string) []T {
	return assert.Must(pgx.CollectRows(assert.Must(db.Query(ctx, sql)), pgx.RowToStructByName[T]))
}

// assertScansFromHits scans sql into T from several goroutines, and compares that with plain's answer.
func assertScansFromHits[T any](f *fixture, db *pgxcache.Pool, plain *pgxpool.Pool, sql string) {
	expected := collectRows[T](f.Context(), plain, sql)
	assert.WaitUntil(f, "the query hits", func() bool {
		_, tier := f.dumpQuery(db, sql)
		return tier == larder.Memory
	})
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 4 {
		readers.Go(func() {
			for range 20 {
				if actual := collectRows[T](f.Context(), db, sql); !reflect.DeepEqual(actual, expected) {
					f.Errorf("got %+v, expected %+v", actual, expected)
				}
			}
		})
	}
}

func TestHitsScanAsPgxDoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, typesSchema)
	const selectSample = "SELECT id, words, grid, doc, span, mood, price, at, period, address, data, empty, absent FROM sample"
	db := f.openCached("sample")
	f.assertCached(db, "SELECT * FROM sample")
	f.assertCached(db, "SELECT * FROM sample", pgx.QueryExecModeSimpleProtocol)
	f.assertCached(db, "SELECT FROM item")
	f.assertCached(db, "SELECT n FROM item WHERE id = @id", pgx.NamedArgs{"id": 1})
	f.assertCached(db, "SELECT n FROM item WHERE id = @id", pgx.NamedArgs{"id": 2})
	assert.Equal(t, f.assertSameAnswer(db, "SELECT * FROM sample", pgx.QueryResultFormats{pgx.TextFormatCode}), false)
	assertScansFromHits[sample](f, db, f.plain, selectSample)

	const selectRegistered = "SELECT mood, moods, pair FROM sample"
	registered := f.openPool(registerTypes)
	assertScansFromHits[registeredSample](f, f.wrapPool(f.client, registered, "sample"), registered, selectRegistered)

	redisURL, namespace := testserver.RedisURL(t), testserver.Namespace()
	first := f.wrapPool(sqltest.Client(t, redisURL, namespace), f.plain, "sample")
	second := f.wrapPool(sqltest.Client(t, redisURL, namespace), f.plain, "sample")
	version := 0
	assert.WaitUntil(t, "the second node hits in Redis", func() bool { // a node may lose its lease on a busy machine
		version++
		sql := fmt.Sprintf("SELECT *, %d FROM sample", version)
		f.assertSameAnswer(first, sql)
		return f.assertSameAnswer(second, sql)
	})
}

func TestResultWithUnregisteredTypeIsNotUsed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, typesSchema)
	redisURL, namespace := testserver.RedisURL(t), testserver.Namespace()
	newer := f.wrapPool(sqltest.Client(t, redisURL, namespace), f.openPool(registerTypes), "sample")
	older := f.wrapPool(sqltest.Client(t, redisURL, namespace), f.openPool(func(config *pgxpool.Config) {
		config.AfterConnect = func(context.Context, *pgx.Conn) error { return nil }
	}), "sample")
	version := 0
	assert.WaitUntil(t, "the older node finds the newer one's result", func() bool {
		version++
		sql := fmt.Sprintf("SELECT moods, pair, %d FROM sample", version)
		f.dumpQuery(newer, sql)
		return f.assertSameAnswer(older, sql)
	})
}

func TestReadErrorsAreThoseOfPgx(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	db := f.openCached()
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, read := range map[string]func(books.DBTX) error{
		"no row":      func(db books.DBTX) error { return db.QueryRow(t.Context(), selectValue, 99).Scan(new(int)) },
		"wrong type":  func(db books.DBTX) error { return db.QueryRow(t.Context(), selectValue, 1).Scan(new(time.Time)) },
		"wrong count": func(db books.DBTX) error { return db.QueryRow(t.Context(), selectValue, 1).Scan(nil, nil) },
		"driver bytes": func(db books.DBTX) error {
			return db.QueryRow(t.Context(), selectValue, 1).Scan(new(pgtype.DriverBytes))
		},
		"no argument":   func(db books.DBTX) error { return db.QueryRow(t.Context(), selectValue).Scan(new(int)) },
		"syntax":        func(db books.DBTX) error { return db.QueryRow(t.Context(), "SELECT n FROM item WHERE").Scan() },
		"in a last row": func(db books.DBTX) error { return db.QueryRow(t.Context(), "SELECT 1 / (2 - id) FROM item").Scan(nil) },
		"canceled":      func(db books.DBTX) error { return db.QueryRow(canceled, selectValue, 1).Scan(new(int)) },
	} {
		for range 2 {
			f.assertCached(db, selectValue, 1)
			if actual, expected := read(db), read(f.plain); actual == nil || actual.Error() != expected.Error() {
				t.Errorf("%s: got %v, expected %v", name, actual, expected)
			}
		}
	}
}

func TestHitNeedsNoConnection(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	db := f.openCached()
	f.assertCached(db, selectValue, 1)
	acquireCount := db.Stat().AcquireCount()
	f.exec(f.plain, increment, 1)
	assert.Equal(t, assert.Must(scanInt(db.QueryRow(t.Context(), selectValue, 1))), 10)
	assert.Equal(t, db.Stat().AcquireCount(), acquireCount)

	assert.Equal(t, assert.Must(scanInt(db.QueryRow(sqlcache.WithoutCache(t.Context()), selectValue, 1))), 11)
	assert.NoError(t, db.InvalidateTables(t.Context(), "item"))
	f.assertSameAnswer(db, selectValue, 1)
}

func TestLargeResultsStream(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	db := f.openCached()
	sumLengths := func(sql string) (total int) {
		for _, text := range assert.Must(pgx.CollectRows(assert.Must(db.Query(t.Context(), sql)), pgx.RowTo[string])) {
			total += len(text)
		}
		return total
	}
	for range 2 {
		assert.Equal(t, sumLengths("SELECT repeat('x', 4200000) FROM item"), 8400000)
	}
	f.assertInvalidates(db, selectSum, func() {
		assert.Equal(t, sumLengths("UPDATE item SET n = n + 1 RETURNING repeat('x', 4200000)"), 8400000)
	})
}

func TestSessionChangesAreFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, "CREATE SCHEMA tenant; CREATE TABLE tenant.item AS SELECT 1 AS id, 77 AS n")
	db := f.wrapPool(f.client, f.openPool(func(config *pgxpool.Config) { config.MaxConns = 1 }))
	for _, step := range []struct {
		sql      string
		expected int
	}{
		{"SELECT 1", 10},
		{"SET search_path = tenant", 77},
		{"RESET search_path", 10},
		{"CREATE TEMP TABLE item AS SELECT 1 AS id, 88 AS n", 88},
	} {
		f.exec(db, step.sql)
		for range 3 {
			assert.Equal(t, assert.Must(scanInt(db.QueryRow(t.Context(), selectValue, 1))), step.expected)
		}
	}

	hooked := f.openPool(func(config *pgxpool.Config) {
		config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, nil }
	})
	_, err := pgxcache.New(t.Context(), f.client, hooked, pgxcache.Options{})
	assert.ErrorContains(t, err, "PrepareConn")
}

func TestSessionChangesOnWrappedPoolDoNotLeak(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, "CREATE SCHEMA tenant; CREATE TABLE tenant.item AS SELECT 1 AS id, 77 AS n")
	new2Pool := assert.Must(pgxpool.New2(t.Context(), f.database.URL, pgxpool.Options{MaxConns: 1}))
	f.closeOnCleanup(new2Pool)
	for _, pool := range []*pgxpool.Pool{f.openPool(func(config *pgxpool.Config) { config.MaxConns = 1 }), new2Pool} {
		db := f.wrapPool(sqltest.Client(t, "", ""), pool)
		f.exec(pool, "SET search_path = tenant")
		f.assertCached(db, selectValue, 1)
		assert.Equal(t, db.Stat().MaxConns(), 1)
		db.Close()
		assert.Equal(t, assert.Must(scanInt(pool.QueryRow(t.Context(), selectValue, 1))), 77)
	}
}

func TestNamedPreparedStatements(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, writeNames := t.Context(), []string{"increment", "close order", "close " + strings.Repeat("x", 70)}
	db := f.wrapPool(f.client, f.openPool(func(config *pgxpool.Config) {
		config.MaxConns = 1
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			for _, name := range writeNames {
				assert.Must(conn.Prepare(ctx, name, increment))
			}
			_, err := conn.Prepare(ctx, "get user", selectValue)
			return err
		}
	}))
	tx := assert.Must(db.Begin(ctx))
	assert.Must(tx.Conn().Prepare(ctx, "close account", increment))
	assert.NoError(t, tx.Commit(ctx))

	values := assert.Must(larder.New(f.client, "values", larder.Options[int, int]{
		Load: func(ctx context.Context, id int) (int, error) { return scanInt(db.QueryRow(ctx, "get user", id)) },
	}))
	f.assertCached(db, selectValue, 2)
	for _, name := range append(writeNames, "close account") {
		before := assert.Must(values.Get(ctx, 1))
		f.assertInvalidates(db, selectSum, func() { f.exec(db, name, 1) })
		assert.Equal(t, assert.Must(values.Get(ctx, 1)), before+1)
		assert.Equal(t, f.assertSameAnswer(db, selectValue, 2), true)
	}
}

func TestExecOfQueryInformsLoader(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, db := t.Context(), f.openCached()
	var querier books.DBTX = db
	rowCounts := assert.Must(larder.New(f.client, "counts", larder.Options[int, int]{
		Load: func(ctx context.Context, owner int) (int, error) {
			tag, err := querier.Exec(ctx, "SELECT FROM item WHERE owner = $1", owner)
			return int(tag.RowsAffected()), err
		},
	}))
	assert.Equal(t, assert.Must(rowCounts.Get(ctx, 1)), 1)
	_, isStored := rowCounts.Peek(ctx, 1)
	assert.Equal(t, isStored, true)
	f.exec(db, "INSERT INTO item (owner) VALUES (1)")
	assert.Equal(t, assert.Must(rowCounts.Get(ctx, 1)), 2)

	tx := assert.Must(db.Begin(ctx))
	f.exec(tx, "INSERT INTO item (owner) VALUES (3)")
	querier = tx
	assert.Equal(t, assert.Must(rowCounts.Get(ctx, 3)), 1)
	assert.NoError(t, tx.Rollback(ctx))
	querier = db
	assert.Equal(t, assert.Must(rowCounts.Get(ctx, 3)), 0)
}

func TestLoadersDependOnQueries(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	db := f.openCached()
	f.assertCached(db, selectValue, 1)
	rows := assert.Must(pgxcache.PrimaryKey[int](t.Context(), db, "item"))
	for name, options := range map[string]larder.Options[int, int]{
		"hit":  {Load: func(ctx context.Context, id int) (int, error) { return scanInt(db.QueryRow(ctx, selectValue, id)) }},
		"rows": {Load: func(ctx context.Context, id int) (int, error) { return scanInt(f.plain.QueryRow(ctx, selectValue, id)) }, Rows: rows},
		"batch": {Load: func(ctx context.Context, id int) (n int, err error) {
			var batch pgx.Batch
			batch.Queue(selectValue, id).QueryRow(func(row pgx.Row) error { return row.Scan(&n) })
			err = db.SendBatch(ctx, &batch).Close()
			return n, err
		}},
	} {
		f.assertCached(db, selectValue, 1)
		values := assert.Must(larder.New(f.client, name, options))
		before := assert.Must(values.Get(t.Context(), 1))
		f.exec(db, increment, 2)
		assert.Equal(t, assert.Must(values.Get(t.Context(), 1)), before)
		assert.Equal(t, values.Stats().Loads, 1)
		f.exec(db, increment, 1)
		assert.Equal(t, assert.Must(values.Get(t.Context(), 1)), before+1)
	}
}
