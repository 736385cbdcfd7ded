package sqlcache_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const bump = "UPDATE item SET n = n + 1 WHERE id = 1"

func TestTransactionSeesItsWritesAndSharesNone(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		db, other := r.open(r.node(), "item"), r.open(r.node(), "item")
		Warm(r, db, firstN)
		tx := r.begin(db)
		r.neverHits(tx, firstN)
		r.exec(tx, bump)
		r.wantInt(tx, 11, firstN)
		r.wantInt(tx, 61, "SELECT sum(n) FROM item")
		r.wantInt(other, 60, "SELECT sum(n) FROM item")
		Check(r, tx.Rollback())
		r.same(db, "SELECT sum(n) FROM item")

		tx = r.begin(db)
		r.exec(tx, bump)
		r.changes(other, firstN, func() { Check(r, tx.Commit()) })
		Warm(r, db, firstN)
	})
}

// In each script the last statement commits the write, and none before it does.
func TestTransactionsSentAsText(t *testing.T) {
	scripts := []struct{ engines, script string }{
		{all, "BEGIN | W | COMMIT"},
		{all, "begin; W | /* done */ commit;"},
		{all, "BEGIN | W | SAVEPOINT a | W | ROLLBACK TO SAVEPOINT a | RELEASE SAVEPOINT a | COMMIT"},
		{all, "BEGIN | W | ROLLBACK | W"},
		{"mariadb mysql postgres", "START TRANSACTION | COMMIT AND CHAIN | W | COMMIT"},
		{"mariadb mysql postgres", "BEGIN | ROLLBACK AND CHAIN | W | COMMIT WORK"},
		{"postgres sqlite", "BEGIN | W | CREATE TABLE extra (n INT) | END"},
		{"postgres", "BEGIN | SET LOCAL search_path = nowhere, public | W | COMMIT"},
		{"postgres", "BEGIN | W | SAVEPOINT a | !SELECT nonsense | ROLLBACK TO a | COMMIT"},
		{"postgres", "!BEGIN; SELECT nonsense | ROLLBACK | W"},
		{"postgres", "!SELECT nonsense; BEGIN | W"},
		{"sqlite", "SAVEPOINT a | W | SAVEPOINT b | RELEASE b | RELEASE a"},
		{"sqlite", "BEGIN IMMEDIATE | !INSERT OR ROLLBACK INTO item VALUES (1, 0) | W"},
		{"mariadb mysql sqlite", "BEGIN | W | !INSERT INTO item VALUES (1, 0) | COMMIT"},
		{mysqls, "BEGIN | W | CREATE TABLE extra (n INT)"},
		{mysqls, "BEGIN | W | !CREATE TABLE extra (n INT)"},
		{mysqls, "BEGIN | W | BEGIN"},
		{mysqls, "BEGIN | W | LOCK TABLES item WRITE"},
		{mysqls, "UNLOCK TABLES | BEGIN | W | ANALYZE TABLE item"},
		{mysqls, "SET autocommit = 0 | W | COMMIT"},
		{mysqls, "W | SET autocommit = 1"},
		{mysqls, "CALL opens() | W | COMMIT"},
		{mysqls, "BEGIN | W | CALL commits()"},
		{mysqls, "SET completion_type = 1 | BEGIN | COMMIT | W | COMMIT AND NO CHAIN"},
		{mysqls, "SET completion_type = 0 | XA START 'ID' | W | XA END 'ID' | XA PREPARE 'ID' | XA COMMIT 'ID'"},
	}
	on(t, all, func(r *rig) {
		r.items()
		if r.Driver == "mysql" {
			Exec(r, r.raw, "CREATE PROCEDURE opens() START TRANSACTION", "CREATE PROCEDURE commits() COMMIT")
		}
		c := r.alone()
		reader, conn := r.open(c, "item"), r.conn(r.open(c, "item"))
		run := func(statement string) {
			statement, fails := strings.CutPrefix(statement, "!")
			statement = strings.NewReplacer("; W", "; "+bump, "'ID'", "'"+r.name+"'").Replace(statement)
			if statement == "W" {
				statement = bump
			}
			if _, err := conn.ExecContext(r.Context(), statement); (err != nil) != fails {
				r.Fatalf("%s: %v", statement, err)
			}
		}
		for _, s := range scripts {
			if !r.is(s.engines) {
				continue
			}
			r.Log(s.script)
			steps := strings.Split(s.script, " | ")
			for _, step := range steps[:len(steps)-1] {
				run(step)
				if step == "W" {
					r.neverHits(conn, firstN)
				}
				r.same(reader, firstN)
			}
			r.changes(reader, firstN, func() {
				if run(steps[len(steps)-1]); strings.HasPrefix(steps[len(steps)-1], "LOCK") {
					run("UNLOCK TABLES")
				}
			})
		}
		Warm(r, conn, firstN) // no doubt is left
	})
}

// A deadlock ends a MySQL transaction, after which the statements of its sql.Tx commit one by one.
func TestWriteAfterDeadlock(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		victim, winner := r.begin(db), r.begin(r.raw)
		r.exec(victim, "UPDATE item SET n = 0 WHERE id = 2")
		Exec(r, winner, "INSERT INTO item VALUES (7, 0), (8, 0), (9, 0)", "UPDATE item SET n = 0 WHERE id = 3")
		blocked := make(chan error)
		go func() {
			_, err := winner.Exec("UPDATE item SET n = 1 WHERE id = 2")
			blocked <- err
		}()
		if _, err := victim.Exec("UPDATE item SET n = 1 WHERE id = 3"); err == nil || !strings.Contains(err.Error(), "Deadlock") {
			r.Errorf("the lighter transaction got %v", err)
		}
		Check(r, errors.Join(<-blocked, winner.Rollback()))
		r.changes(db, firstN, func() { r.exec(victim, bump) })
	})
}

func TestCommitSucceedsWithoutRedis(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		proxy := testserver.NewProxy(r, r.redisAddr())
		writer, reader := r.open(Client(r, proxy.Route(r.redis), r.namespace), "item"), r.open(r.node(), "item")
		Warm(r, reader, firstN)
		Warm(r, writer, firstN)
		tx := r.begin(writer)
		r.exec(tx, bump)
		proxy.Set(testserver.Refuse)
		Check(r, tx.Commit())
		r.exec(writer, bump)
		r.wantInt(writer, 12, firstN)
		proxy.Set(testserver.Healthy)
		want, _ := Read(r, r.raw, firstN)
		WaitFor(r, "the retried invalidation", func() bool { got, _ := Read(r, reader, firstN); return got == want })
	})
}

func TestWritesAreRefusedOnceTheClientIsClosed(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		c := r.node()
		db := r.open(c, "item")
		tx := r.begin(db)
		r.exec(tx, bump)
		Check(r, c.Close())
		if err := tx.Commit(); !errors.Is(err, larder.ErrClosed) {
			r.Fatal(err)
		}
		if _, err := db.Exec(bump); !errors.Is(err, larder.ErrClosed) {
			r.Fatal(err)
		}
		r.wantInt(db, 10, firstN)
	})
}

func TestFailedCommitAmongRows(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int REFERENCES a DEFERRABLE INITIALLY DEFERRED)")
		var id int
		if err := r.open(r.alone()).QueryRow("INSERT INTO b VALUES (1) RETURNING id").Scan(&id); err == nil {
			r.Fatal("the commit failed, and the caller was not told")
		}
	})
}

func TestReturningMoreThanIsBuffered(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		rows, err := db.Query("UPDATE item SET n = n + 1 RETURNING repeat('x', 30000000)")
		Check(r, err)
		Warm(r, db, firstN) // before the commit, which waits for the rows to be read
		for rows.Next() {
		}
		Check(r, rows.Err())
		r.wantInt(db, 11, firstN)
	})
}

func TestOpenRowsHoldASnapshot(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		conn := r.conn(db)
		rows, err := conn.QueryContext(r.Context(), "SELECT random() FROM item")
		Check(r, err)
		defer rows.Close()
		rows.Next()
		r.exec(db, bump)
		r.wantInt(conn, 10, firstN)
		r.wantInt(db, 11, firstN)
		Check(r, rows.Err())
	})
}

func TestReadUncommittedIsNotShared(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		r.exec(r.begin(db), bump)
		conn := r.conn(db)
		for _, scope := range []string{"", "SESSION"} {
			r.exec(conn, "SET "+scope+" TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
			r.wantInt(conn, 11, firstN)
			r.wantInt(db, 10, firstN)
		}
	})
}

func TestStatementsUnderClientUpdate(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		client := r.node()
		db, other := r.open(client, "item"), r.open(r.node(), "item")
		readFirst := func(ctx context.Context, db Querier) (n int) {
			ctx, getTier := larder.WithTier(ctx)
			rows := assert.Must(db.QueryContext(ctx, firstN))
			defer rows.Close()
			rows.Next()
			assert.NoError(r, errors.Join(rows.Scan(&n), rows.Err()))
			assert.Equal(r, getTier() == larder.Memory || getTier() == larder.Redis, false)
			return n
		}
		runTransaction := func(end func(*sql.Tx) error) error {
			return client.Update(r.Context(), func(ctx context.Context) error {
				tx := assert.Must(db.BeginTx(ctx, nil))
				assert.Must(tx.ExecContext(ctx, bump))
				assert.Equal(r, readFirst(ctx, tx), 11)
				assert.Equal(r, readFirst(ctx, db), 10)
				r.wantInt(other, 10, firstN)
				return end(tx)
			})
		}
		Warm(r, db, firstN)
		assert.NoError(r, runTransaction((*sql.Tx).Rollback))
		r.wantInt(db, 10, firstN)
		r.changes(other, firstN, func() { assert.NoError(r, runTransaction((*sql.Tx).Commit)) })

		// The statement's exact changes must not replace the enclosing Update's targets.
		tagged := assert.Must(larder.New(client, "tagged", larder.Options[int, int]{Load: func(ctx context.Context, _ int) (n int, err error) {
			client.DependOn(ctx, "outer")
			err = r.raw.QueryRowContext(ctx, firstN).Scan(&n)
			return n, err
		}}))
		assert.Equal(r, assert.Must(tagged.Get(r.Context(), 1)), 11)
		r.changes(other, firstN, func() {
			assert.NoError(r, client.Update(r.Context(), func(ctx context.Context) error {
				_, err := db.ExecContext(ctx, bump)
				return err
			}, larder.Tag("outer")))
		})
		assert.Equal(r, assert.Must(tagged.Get(r.Context(), 1)), 12)
	})
}
