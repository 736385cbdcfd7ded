package postgres_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/integration/postgres/books"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pgxcache"
	"github.com/larder-go/larder/sqlcache"
)

var (
	statementCount = flag.Int("statements", 1000, "statements in each differential test")
	seed           = flag.Uint64("seed", 1, "seed of the differential tests")
)

func newBatch(sql string, args ...any) *pgx.Batch {
	batch := new(pgx.Batch)
	batch.Queue(sql, args...)
	return batch
}

func TestEachKindOfWriteInvalidates(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, db := t.Context(), f.openCached()
	standard := assert.Must(sqlcache.Open(f.client, "pgx", f.database.DSN, sqlcache.Options{Tables: []string{"item"}}))
	defer standard.Close()

	writes := map[string]func(books.DBTX){
		"Exec":              func(db books.DBTX) { f.exec(db, increment, 1) },
		"Exec without args": func(db books.DBTX) { f.exec(db, "UPDATE item SET n = n + 1 WHERE id = 1") },
		"named arguments": func(db books.DBTX) {
			f.exec(db, "UPDATE item SET n = n + 1 WHERE id = @id", pgx.StrictNamedArgs{"id": 1})
		},
		"QueryRow":    func(db books.DBTX) { assert.Must(scanInt(db.QueryRow(ctx, increment+" RETURNING owner", 1))) },
		"unread rows": func(db books.DBTX) { assert.Must(db.Query(ctx, increment+" RETURNING *", 1)).Close() },
		"batch":       func(db books.DBTX) { assert.NoError(t, db.SendBatch(ctx, newBatch(increment, 1)).Close()) },
		"failed callback": func(db books.DBTX) {
			batch := newBatch(increment, 1)
			batch.QueuedQueries[0].Exec(func(pgconn.CommandTag) error { return errors.ErrUnsupported })
			assert.ErrorIs(t, db.SendBatch(ctx, batch).Close(), errors.ErrUnsupported)
		},
		"CopyFrom": func(db books.DBTX) {
			assert.Equal(t, assert.Must(db.CopyFrom(ctx, pgx.Identifier{"public", "item"}, []string{"owner", "n"}, pgx.CopyFromRows([][]any{{1, 5}}))), 1)
		},
	}
	for name, write := range writes {
		t.Log(name)
		f.assertCached(db, selectValue, 2)
		sqltest.Warm(t, standard, selectSum)
		f.assertInvalidates(db, selectSum, func() { write(db) })
		_, isHit := sqltest.Read(t, standard, selectSum)
		assert.Equal(t, isHit, false)

		tx := assert.Must(db.Begin(ctx))
		savepoint := assert.Must(tx.Begin(ctx))
		write(savepoint)
		assert.NoError(t, savepoint.Commit(ctx))
		f.dumpQuery(tx, selectSum) // must not be stored
		f.assertInvalidates(db, selectSum, func() { assert.NoError(t, tx.Commit(ctx)) })
		assert.Equal(t, f.assertSameAnswer(db, selectValue, 2), true)

		_, err := savepoint.Exec(ctx, increment, 1)
		assert.ErrorIs(t, err, pgx.ErrTxClosed)
		assert.ErrorIs(t, tx.Rollback(ctx), pgx.ErrTxClosed)
	}
	f.assertInvalidates(db, selectSum, func() { sqltest.Exec(t, standard, "UPDATE item SET n = 0 WHERE id = 1") })
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, db := t.Context(), f.openCached()
	holder := assert.Must(db.Begin(ctx)) // so that the empty batch is a new connection's first statement
	assert.NoError(t, db.SendBatch(ctx, new(pgx.Batch)).Close())
	assert.NoError(t, holder.Rollback(ctx))

	batch := new(pgx.Batch)
	batch.BeginTx(pgx.TxOptions{})
	batch.Queue(increment, 1)
	results := db.SendBatch(ctx, batch)
	assert.NoError(t, results.Close())
	f.dumpQuery(results.Tx(), selectSum)
	f.assertInvalidates(db, selectSum, func() { assert.NoError(t, results.Tx().Commit(ctx)) })

	tx := assert.Must(db.Begin(ctx))
	assert.Must(tx.Conn().Exec(ctx, increment, 1))
	f.assertInvalidates(db, selectSum, func() { assert.NoError(t, tx.Commit(ctx)) })

	tx = assert.Must(db.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN; UPDATE item SET n = 3 WHERE id = 1", CommitQuery: "END"}))
	f.assertInvalidates(db, selectSum, func() { assert.NoError(t, tx.Commit(ctx)) })

	scoped := sqlcache.WithScope(ctx)
	tx = assert.Must(db.Begin(ctx))
	assert.Must(tx.Prepare(ctx, "add one", increment))
	savepoint := assert.Must(tx.Begin(ctx))
	f.exec(savepoint, "add one", 1)
	assert.Equal(t, assert.Must(scanInt(tx.QueryRow(scoped, selectValue, 1))), 4)
	assert.NoError(t, savepoint.Rollback(ctx))
	assert.Equal(t, assert.Must(scanInt(tx.QueryRow(scoped, selectValue, 1))), 3)
	assert.NoError(t, tx.Rollback(ctx))
	assert.Equal(t, f.assertSameAnswer(db, selectSum), true)

	tx = assert.Must(db.Begin(ctx))
	f.exec(tx, increment, 1)
	_, err := tx.Exec(ctx, "SELECT 1 / 0")
	assert.ErrorContains(t, err, "division by zero")
	assert.ErrorIs(t, tx.Commit(ctx), pgx.ErrTxCommitRollback)
	f.assertCached(db, selectSum)
}

func TestTransactionEndsBeforeBatchIsClosed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, db := t.Context(), f.wrapPool(f.client, f.openPool(func(config *pgxpool.Config) { config.MaxConns = 1 }))
	for _, batch := range []*pgx.Batch{new(pgx.Batch), newBatch(increment, 1)} {
		tx := assert.Must(db.Begin(ctx))
		f.exec(tx, increment, 1)
		results := tx.SendBatch(ctx, batch)
		f.assertInvalidates(f.openCached(), selectSum, func() { assert.NoError(t, tx.Commit(ctx)) })

		closed := make(chan error)
		go func() { closed <- results.Close() }() // the race detector reports any use of the connection's state
		f.exec(db, increment, 1)
		assert.NoError(t, <-closed)
	}

	expected := assert.Must(scanInt(f.plain.QueryRow(ctx, selectValue, 1)))
	tx, batch := assert.Must(db.Begin(ctx)), newBatch(increment, 1)
	batch.QueuedQueries[0].Exec(func(pgconn.CommandTag) error { return errors.ErrUnsupported })
	results := tx.SendBatch(ctx, batch)
	assert.ErrorIs(t, tx.Commit(ctx), errors.ErrUnsupported)
	assert.ErrorIs(t, results.Close(), errors.ErrUnsupported)
	assert.Equal(t, assert.Must(scanInt(db.QueryRow(ctx, selectValue, 1))), expected)
}

// connRecorder is a pgx.RowScanner that records the result of each Rows.Conn.
type connRecorder []*pgx.Conn

func (r *connRecorder) ScanRow(rows pgx.Rows) error {
	*r = append(*r, rows.Conn())
	return nil
}

func TestBatchRowsHaveNoConnection(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var recorder connRecorder
	batch := newBatch(selectValue, 1)
	batch.Queue(selectValue, 1).Query(recorder.ScanRow)
	batch.Queue(selectValue, 1).QueryRow(func(row pgx.Row) error { return row.Scan(&recorder) })
	results := f.openCached().SendBatch(t.Context(), batch)
	rows := assert.Must(results.Query())
	assert.NoError(t, recorder.ScanRow(rows))
	assert.Must(pgx.ForEachRow(rows, []any{&recorder}, func() error { return nil }))
	assert.NoError(t, results.Close())
	assert.Equal(t, fmt.Sprint(recorder), "[<nil> <nil> <nil> <nil>]")
}

func TestLargeWriteHoldsIntentUntilClose(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	namespace := testserver.Namespace()
	client := sqltest.Client(t, testserver.RedisURL(t), namespace)
	db := f.wrapPool(client, f.plain)
	hasIntent := func() bool { return client.Redis().HGet(t.Context(), "{"+namespace+"}:control", "intents").Val() != "" }
	assert.WaitUntil(t, "an intent exists while the rows are open", func() bool { // a node without a lease records none
		rows := assert.Must(db.Query(t.Context(), "UPDATE item SET n = n + 1 RETURNING repeat('x', 4200000)"))
		defer rows.Close()
		return hasIntent()
	})
	assert.WaitUntil(t, "the intent is removed", func() bool { return !hasIntent() })
}

func TestByteaRestrictions(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, `CREATE TABLE token (id int PRIMARY KEY, hash bytea UNIQUE, n int); INSERT INTO token VALUES (1, '\x00ff', 0), (2, 'b', 0);
		CREATE TABLE session (hash bytea PRIMARY KEY, n int); INSERT INTO session VALUES ('a', 0)`)
	const selectToken, updateByID, updateByHash = "SELECT n FROM token WHERE hash = $1", "UPDATE token SET n = n + 1 WHERE id = $1", "UPDATE token SET n = n + 1 WHERE hash = $1"
	ctx, db, hash := t.Context(), f.openCached("token"), []byte{0, 0xff}
	writes := []func(){
		func() { f.exec(db, updateByHash, hash) },
		func() { f.exec(db, updateByID, 1) },
		func() { f.exec(db, updateByID, pgx.QueryExecModeSimpleProtocol, 1) },
	}
	for _, driverName := range []string{"pgx", "postgres"} {
		standard := assert.Must(sqlcache.Open(f.client, driverName, f.database.URL, sqlcache.Options{}))
		defer standard.Close()
		writes = append(writes, func() { assert.Must(standard.Exec(updateByID, 1)) }, func() { assert.Must(standard.Exec(updateByHash, hash)) })
	}
	preciseWriteCount := len(writes)
	writes = append(writes,
		func() { f.exec(db, updateByHash, `\x00FF`) },
		func() { f.exec(db, `UPDATE token SET n = n + 1 WHERE hash = '\000\377'`) },
		func() {
			assert.NoError(t, pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				f.exec(tx, "SET LOCAL bytea_output = escape")
				f.dumpQuery(tx, updateByID+" RETURNING hash", pgx.QueryExecModeSimpleProtocol, 1)
				return nil
			}))
		})
	for i, write := range writes {
		t.Log("write", i)
		f.assertCached(db, selectToken, hash)
		f.assertCached(db, selectToken, `\x00ff`)
		f.assertCached(db, selectToken, []byte("b"))
		write()
		assert.Equal(t, assert.Must(scanInt(db.QueryRow(ctx, selectToken, hash))), i+1)
		f.assertSameAnswer(db, selectToken, `\x00ff`)
		if i < preciseWriteCount {
			assert.Equal(t, f.assertSameAnswer(db, selectToken, []byte("b")), true)
		}
	}

	stringKeys, byteKeys := assert.Must(pgxcache.PrimaryKey[string](ctx, db, "session")), assert.Must(pgxcache.PrimaryKey[[1]byte](ctx, db, "session"))
	for name, key := range map[string]string{"string": stringKeys.Key("a"), "bytes": byteKeys.Key([1]byte{'a'})} {
		values := assert.Must(larder.New(f.client, name, larder.Options[int, int]{
			Rows: larder.Rows[int]{Table: stringKeys.Table, Key: func(int) string { return key }},
			Load: func(ctx context.Context, _ int) (int, error) {
				return scanInt(f.plain.QueryRow(ctx, "SELECT n FROM session"))
			},
		}))
		before := assert.Must(values.Get(ctx, 0))
		f.exec(db, "UPDATE session SET n = n + 1 WHERE hash = $1", []byte("a"))
		assert.Equal(t, assert.Must(values.Get(ctx, 0)), before+1)
	}
}

// Behind a pooler, the server goes on running a write whose client has left.
func TestLateCommitIsInvalidated(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.database = testserver.StartPgBouncer(t, f.database)
	poolURL := assert.Must(url.Parse(f.database.URL))
	poolURL.RawQuery += "&default_query_exec_mode=exec"
	for _, pool := range []*pgxpool.Pool{
		assert.Must(pgxpool.New(t.Context(), poolURL.String())),
		assert.Must(pgxpool.New2(t.Context(), poolURL.String(), pgxpool.Options{})),
	} {
		f.closeOnCleanup(pool)
		f.exec(f.plain, "UPDATE item SET n = 10 WHERE id = 1")
		assertLateCommitIsInvalidated(f, f.wrapPool(sqltest.Client(t, "", ""), pool))
	}
}

func assertLateCommitIsInvalidated(f *fixture, db *pgxcache.Pool) {
	t := f.T
	lockHolder := assert.Must(f.plain.Begin(t.Context()))
	f.exec(lockHolder, "SELECT FROM item FOR UPDATE")

	const update = "UPDATE item SET n = 11 WHERE id = 1"
	const retry = "; EXCEPTION WHEN query_canceled THEN " + update + "; END" // the server may signal a cancel request twice
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- db.SendBatch(ctx, newBatch("DO $$ BEGIN BEGIN "+update+retry+retry+" $$")).Close() }()
	assert.WaitUntil(t, "the write is blocked", func() bool {
		return f.plain.QueryRow(t.Context(), "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'").Scan() == nil
	})
	cancel()
	assert.ErrorIs(t, <-done, context.Canceled)
	assert.WaitUntil(t, "the old row is cached", func() bool {
		_, tier := f.dumpQuery(db, selectValue, 1)
		return tier == larder.Memory
	})
	assert.NoError(t, lockHolder.Rollback(t.Context()))
	assert.WaitUntil(t, "the late commit is visible", func() bool { return assert.Must(scanInt(db.QueryRow(t.Context(), selectValue, 1))) == 11 })
}

// describeWrite sends write in one of several ways, and returns all that its caller can observe.
func (f *fixture) describeWrite(db interface {
	books.DBTX
	Begin(context.Context) (pgx.Tx, error)
}, write sqltest.Statement, round int,
) (description string) {
	send := func(db books.DBTX) {
		switch {
		case round%5 == 0:
			results := db.SendBatch(f.Context(), newBatch(write.SQL, write.Args...))
			tag, err := results.Exec()
			description = fmt.Sprint(tag, err, results.Close())
		case strings.Contains(write.SQL, "RETURNING"):
			description, _ = f.dumpQuery(db, write.SQL, write.Args...)
			_, description, _ = strings.Cut(description, "]") // the fields have each database's own OIDs
		default:
			description = fmt.Sprint(db.Exec(f.Context(), write.SQL, write.Args...))
		}
	}
	if round%3 != 0 {
		send(db)
		return description
	}
	err := pgx.BeginFunc(f.Context(), db, func(tx pgx.Tx) error { send(tx); return nil })
	return fmt.Sprint(description, err)
}

// TestPgxDifference compares random reads with the database's answers after each random write,
// and each write's outcome with that of the same write on a twin database without the cache.
func TestPgxDifference(t *testing.T) {
	t.Parallel()
	f, twin := newFixture(t), newFixture(t)
	generator := sqltest.NewGenerator("pgx", *seed)
	generator.CreateTables(t, f.database.Open())
	generator.CreateTables(t, twin.database.Open())
	db := f.openCached(sqltest.GeneratorTables...)
	reads := make([]sqltest.Statement, 19)
	for i := range reads {
		reads[i] = generator.GenerateRead()
	}
	hitCount := 0
	for round := range *statementCount / (len(reads) + 1) {
		write := generator.GenerateWrite()
		if actual, expected := f.describeWrite(db, write, round), twin.describeWrite(twin.plain, write, round); actual != expected {
			t.Fatalf("%v: got %s, expected %s", write, actual, expected)
		}
		for _, read := range reads {
			if f.assertSameAnswer(db, read.SQL, read.Args...) {
				hitCount++
			}
		}
		reads[round%len(reads)] = generator.GenerateRead()
	}
	if t.Logf("0 differences in %d statements, with %d hits", *statementCount, hitCount); hitCount == 0 {
		t.Fatal("nothing was cached")
	}
}
