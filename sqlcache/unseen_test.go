package sqlcache_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// beforeInvalidation returns a node, and a function that sets what happens between its next commit and that
// commit's invalidation.
func (r *rig) beforeInvalidation(redis string) (*larder.Client, func(func())) {
	var next atomic.Pointer[func()]
	c, err := bridge.Open(r.Context(), larder.Config{
		Redis: redis, Namespace: r.namespace,
		Trace: func(ctx context.Context, op larder.Operation) (context.Context, func(error)) {
			if op.Name == "invalidate" {
				if f := next.Swap(nil); f != nil {
					(*f)()
				}
			}
			return ctx, func(error) {}
		},
	}, bridge.Options{NewServer: true})
	Check(r, err)
	r.Cleanup(func() { _ = c.Close() })
	return c, func(f func()) { next.Store(&f) }
}

func TestSuccessWaitsForItsInvalidationThoughTheContextEnds(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		proxy := testserver.NewProxy(r, r.redisAddr())
		c, then := r.beforeInvalidation(r.redis)
		writer, reader := r.open(c), r.open(Client(r, proxy.Route(r.redis), r.namespace), "item")
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		r.exec(writer, "DELETE FROM item WHERE id = 3")
		r.changes(reader, firstN, func() {
			then(func() { proxy.Set(testserver.Silent); cancel() })
			_, err := writer.ExecContext(ctx, bump)
			Check(r, err)
		})
		proxy.Set(testserver.Healthy)
	})
}

// A deaf node holds an invalidation up for a lease, which is longer than the statement has left.
func TestReturningSucceedsThoughItsDeadlinePasses(t *testing.T) {
	on(t, "postgres sqlite", func(r *rig) {
		r.items()
		proxy := testserver.NewProxy(r, r.redisAddr())
		c, then := r.beforeInvalidation(r.redis)
		writer, reader := r.open(c), r.open(Client(r, proxy.Route(r.redis), r.namespace), "item")
		r.exec(writer, "DELETE FROM item WHERE id = 3")
		r.changes(reader, firstN, func() {
			ctx, cancel := context.WithTimeout(r.Context(), coherence.Lease*9/10)
			defer cancel()
			then(func() { proxy.Set(testserver.Silent) })
			var n int
			if Check(r, writer.QueryRowContext(ctx, bump+" RETURNING n").Scan(&n)); n != 11 {
				r.Fatalf("it returned %d", n)
			}
		})
		proxy.Set(testserver.Healthy)
	})
}

// database/sql may discard the rows of a cancelled query, but the write is invalidated in either case.
func TestReturningIsInvalidatedThoughItsContextIsCancelled(t *testing.T) {
	on(t, "postgres sqlite", func(r *rig) {
		r.items()
		client, setHook := r.beforeInvalidation(r.redis)
		writer, reader := r.open(client), r.open(r.node(), "item")
		r.exec(writer, "DELETE FROM item WHERE id = 3")
		r.changes(reader, firstN, func() {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			setHook(cancel)
			if err := writer.QueryRowContext(ctx, bump+" RETURNING n").Scan(new(int)); err != nil {
				assert.ErrorIs(r, err, context.Canceled)
			}
		})
	})
}

func TestColumnsOfAWriteKeepTheirCase(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		r.items()
		r.same(r.open(r.alone(), "item"), `DELETE FROM item WHERE id = 9 RETURNING n AS "MixedCase"`)
	})
}

// The writer hears of a new trigger only after its commit, when the reader has already heard and loaded again.
func TestSchemaChangeThatTheWriterHearsOfLate(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		Exec(r, r.raw, "CREATE TABLE log (n INT)")
		c, then := r.beforeInvalidation("")
		db := r.open(c, "log")
		r.changes(db, "SELECT count(*) FROM log", func() {
			Exec(r, r.raw, "CREATE TRIGGER logged AFTER UPDATE ON item BEGIN INSERT INTO log VALUES (1); END")
			then(func() { Check(r, c.InvalidateTags(r.Context(), catalog.SchemaTag(sqltext.SQLite, ""))) })
			r.exec(db, bump)
		})
	})
}

func TestWhatIsDoneThroughUnwrapIsAccountedFor(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		unwrapped := func(statements ...string) *sql.Conn {
			conn := r.conn(db)
			Check(r, conn.Raw(func(raw any) (err error) {
				inner := raw.(interface{ Unwrap() driver.Conn }).Unwrap().(driver.ExecerContext)
				for i := 0; i < len(statements) && err == nil; i++ {
					_, err = inner.ExecContext(r.Context(), statements[i], nil)
				}
				return err
			}))
			return conn
		}
		r.changes(db, firstN, func() { Check(r, unwrapped(bump).Close()) })

		conn := unwrapped("BEGIN", bump)
		r.wantInt(conn, 12, firstN)
		r.wantInt(db, 11, firstN)
		r.changes(db, firstN, func() { r.exec(conn, "COMMIT") })
		Warm(r, conn, firstN)
	})
}

// PostgreSQL prints a definition only once it can lock the tables that it names.
func TestLockedTableDoesNotHoldUpOthers(t *testing.T) {
	on(t, "mariadb mysql postgres", func(r *rig) {
		r.items()
		Exec(r, r.raw, "CREATE TABLE busy (n INT)", "CREATE VIEW seen AS SELECT * FROM busy", "CREATE VIEW items AS SELECT * FROM item")
		writes, lock := []string{bump, "UPDATE items SET n = n + 1"}, []string{"LOCK TABLES busy WRITE"}
		if r.Driver == "pgx" {
			Exec(r, r.raw, "CREATE FUNCTION counted() RETURNS bigint RETURN (SELECT count(*) FROM busy)",
				"CREATE FUNCTION bumped() RETURNS int LANGUAGE sql AS $$ "+bump+"; SELECT 1 $$", "CREATE VIEW bumps AS SELECT bumped()",
				"CREATE TABLE inlet (n int DEFAULT bumped())", "CREATE RULE r AS ON DELETE TO inlet DO INSTEAD "+bump)
			writes, lock = append(writes, "TABLE bumps", "INSERT INTO inlet DEFAULT VALUES", "DELETE FROM inlet"), []string{"BEGIN", "LOCK TABLE busy"}
		}
		c := r.alone()
		early, late := r.open(c, "item", "items"), r.open(c, "item", "items")
		r.exec(early, "CREATE TABLE extra (n INT)")
		migration := r.conn(r.raw)
		Exec(r, migration, lock...)
		for _, db := range []*sql.DB{early, late} { // one must read the catalog again, the other for the first time
			ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
			defer cancel()
			_, err := db.ExecContext(ctx, bump)
			Check(r, err)
			for _, write := range writes {
				r.changes(db, firstN, func() { r.same(db, "SELECT sum(n) FROM items"); r.exec(db, write) })
				r.same(db, "SELECT sum(n) FROM items")
			}
		}
		Exec(r, migration, "BEGIN", "ROLLBACK") // which ends either kind of lock
		Warm(r, late, "SELECT sum(n) FROM items")
	})
}

func TestCodeThatNoStatementNames(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		const lookUp = " LANGUAGE sql AS 'SELECT max(n) FROM rate'"
		Exec(r, r.raw, `CREATE TABLE rate (n int); INSERT INTO rate VALUES (1); CREATE TYPE coin AS ENUM ('a'); CREATE TYPE note AS ENUM ('a');
			CREATE TABLE purse (id int PRIMARY KEY, c coin, notes note[]); INSERT INTO purse VALUES (1, 'a', '{a}');
			CREATE FUNCTION rated(int, int) RETURNS int STABLE`+lookUp+`; CREATE OPERATOR <+> (LEFTARG = int, RIGHTARG = int, FUNCTION = rated);
			CREATE VIEW scaled AS SELECT n <+> 1 AS n FROM item;
			CREATE FUNCTION worth(coin) RETURNS int`+lookUp+`; CREATE CAST (coin AS int) WITH FUNCTION worth AS IMPLICIT;
			CREATE FUNCTION equal(note, int) RETURNS bool LANGUAGE sql AS 'SELECT max(n) % 2 = $2 FROM rate';
			CREATE OPERATOR = (LEFTARG = note, RIGHTARG = int, FUNCTION = equal);
			CREATE FUNCTION final(int) RETURNS int`+lookUp+`; CREATE AGGREGATE first(int) (SFUNC = int4pl, STYPE = int, FINALFUNC = final);
			CREATE FUNCTION given(x int DEFAULT final(1)) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT x';
			CREATE FUNCTION bumped() RETURNS int LANGUAGE sql AS $$ `+bump+`; SELECT 1 $$;
			CREATE DOMAIN counted AS int CHECK (bumped() = 1); CREATE TABLE checked (n counted);
			CREATE DOMAIN filled AS int DEFAULT bumped(); CREATE TABLE defaulted (n filled)`)
		db := r.open(r.alone(), "item", "purse", "rate", "scaled", "checked")
		const raise = "UPDATE rate SET n = n + 1"
		for _, query := range []string{
			"SELECT n<+>1 FROM item WHERE id = 1", "SELECT * FROM scaled", "SELECT c + 0 FROM purse WHERE id = 1",
			"SELECT 'a'::coin::int FROM item", "SELECT notes[1] IN (0) FROM purse",
		} {
			r.changes(db, query, func() { r.exec(db, raise) })
		}
		r.neverHits(db, "SELECT first(n) FROM item")
		r.neverHits(db, "SELECT given() FROM item")
		r.neverHits(r.open(r.alone(), "purse"), "SELECT c + 0 FROM purse")
		for _, write := range []string{"INSERT INTO checked VALUES (1)", "INSERT INTO defaulted DEFAULT VALUES", "SELECT 1::counted"} {
			r.changes(db, firstN, func() { r.exec(db, write) })
		}
		for _, query := range []string{firstN, "SELECT * FROM checked"} { // in which none of it can run
			Warm(r, db, query)
			if r.exec(db, raise); !r.same(db, query) {
				r.Errorf("%s was invalidated", query)
			}
		}
	})
}

func TestTriggerThatChangesTheSession(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		Exec(r, r.raw, `CREATE SCHEMA other; CREATE TABLE other.item AS SELECT 1 AS id, 55 AS n; CREATE TABLE inlet (n int);
			CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET search_path = other; RETURN NULL; END $$;
			CREATE TRIGGER move AFTER INSERT ON inlet EXECUTE FUNCTION move()`)
		conn := r.conn(r.open(r.alone(), "item"))
		Warm(r, conn, firstN)
		r.exec(conn, "INSERT INTO inlet VALUES (1)")
		r.wantInt(conn, 55, firstN)
	})
}

func TestTextThatOnlyLooksLikeAKey(t *testing.T) {
	on(t, "mariadb postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item", "tagged")
		if r.Driver == "mysql" { // "id" is a string, which equals 0
			r.changes(db, `SELECT sum(n) FROM item WHERE "id" = 0`, func() { r.exec(db, bump) })
			return
		}
		Exec(r, db, "CREATE TABLE tagged (tags int[], id serial PRIMARY KEY, n int)")
		r.changes(db, "SELECT tags FROM tagged WHERE id = 1", func() { r.exec(db, "INSERT INTO tagged VALUES (ARRAY[7, 8, 9])") })
	})
}

func TestCheckOrTriggerWhoseReadWrites(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		Exec(r, r.raw, "CREATE FUNCTION bumped() RETURNS int LANGUAGE sql AS $$ "+bump+"; SELECT 1 $$", "CREATE TABLE checked (n int CHECK (bumped() = 1))")
		Exec(r, r.raw, `CREATE VIEW bumps AS SELECT bumped(); CREATE TABLE inlet (n int);
			CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM * FROM bumps; RETURN NULL; END $$;
			CREATE TRIGGER look AFTER INSERT ON inlet EXECUTE FUNCTION look()`)
		db := r.open(r.alone(), "item")
		for _, table := range []string{"checked", "inlet"} {
			r.changes(db, firstN, func() { r.exec(db, "INSERT INTO "+table+" VALUES (1)") })
		}
	})
}
