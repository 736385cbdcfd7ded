package sqlcache_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"uuid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/sqlcache"
)

// describeWrite runs a write, and returns all that its caller can observe.
func (r *rig) describeWrite(db Querier, write Statement) string {
	if strings.Contains(write.SQL, "RETURNING") {
		dump, err := Dump(r.Context(), db, write.SQL, write.Args...)
		return fmt.Sprint(dump, err)
	}
	result, err := db.ExecContext(r.Context(), write.SQL, write.Args...)
	if err != nil {
		return strings.ReplaceAll(err.Error(), r.name, "")
	}
	return fmt.Sprint(result.RowsAffected()) + " " + fmt.Sprint(result.LastInsertId())
}

// TestDifferenceByPredicate compares random reads with the database's answers after each random write,
// and each write's outcome with that of the same write on a twin database without the cache.
func TestDifferenceByPredicate(t *testing.T) {
	on(t, all, func(r *rig) {
		twin := newRig(r.T, r.engine)
		generator := NewGenerator(r.Driver, *seed)
		generator.CreateTables(r, r.raw)
		generator.CreateTables(r, twin.raw)
		twin.raw.SetMaxIdleConns(0) // twinWriter must be a new session, as writer is
		client := r.alone()
		reader, writer, twinWriter := r.open(client, GeneratorTables...), r.conn(r.open(client)), r.conn(twin.raw)
		reads, writeCount := generator.NewReadSet(20), 0
		for round := 0; reads.ReadCount+writeCount < *statements; round++ {
			writes := []Statement{generator.GenerateWrite()}
			if round%4 == 0 {
				writes = []Statement{{SQL: "BEGIN"}, writes[0], generator.GenerateWrite(), {SQL: "COMMIT"}}
			}
			for _, write := range writes {
				actual := r.describeWrite(writer, write)
				if expected := twin.describeWrite(twinWriter, write); actual != expected {
					r.Fatalf("%v: got %s, expected %s", write, actual, expected)
				}
			}
			writeCount += len(writes)
			reads.Verify(r, reader, r.raw, writes)
		}
		r.Logf("0 differences in %d reads and %d writes; %d of %d possible hits", reads.ReadCount, writeCount, reads.HitCount, reads.PossibleHitCount)
		if reads.HitCount == 0 {
			r.Fatal("nothing was cached")
		}
	})
}

func (r *rig) createUsersAndTasks() *sql.DB {
	for _, statement := range []string{
		"CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(50) UNIQUE, name VARCHAR(50), last_login_at INT)",
		"CREATE TABLE tasks (id AUTOKEY, user_id INT, title VARCHAR(50), done INT, FOREIGN KEY (user_id) REFERENCES users (id))",
		"INSERT INTO users VALUES (1, 'ann@example.com', 'Ann', 0), (2, 'bob@example.com', 'Bob', 0), (3, 'cy@example.com', 'Cy', 0)",
		"INSERT INTO tasks VALUES (1, 1, 'a', 0), (2, 1, 'b', 0), (3, 2, 'c', 0), (4, 2, 'd', 0), (5, 2, 'e', 0)",
	} {
		r.exec(r.raw, statement)
	}
	return r.open(r.alone(), "users", "tasks")
}

// assertSurvives fails unless query is still a hit, and correct, after write.
func (r *rig) assertSurvives(db *sql.DB, query string, write func(), args ...any) {
	r.Helper()
	Warm(r, db, r.sql(query), args...)
	if write(); !r.same(db, query, args...) {
		r.Errorf("%s %v was invalidated", query, args)
	}
}

const taskList = "SELECT t.title, t.done, u.name FROM tasks t JOIN users u ON u.id = t.user_id WHERE t.user_id = ? ORDER BY t.id"

func TestUnrelatedWritesLeaveReadsCached(t *testing.T) {
	tests := []struct{ engines, read, write string }{
		{all, taskList, "UPDATE users SET last_login_at = last_login_at + 1 WHERE id = 1"},
		{all, "SELECT t.title, u.name FROM tasks t JOIN users u ON u.id = t.user_id WHERE t.id > ? ORDER BY t.id", "UPDATE users SET last_login_at = 7"},
		{all, "SELECT name FROM users WHERE id = ?", "UPDATE users SET last_login_at = 8 WHERE id = 1"},
		{all, "SELECT last_login_at FROM users WHERE id = ?", "UPDATE users SET last_login_at = 9 WHERE id = 2"},
		{all, taskList, "UPDATE users SET name = 'Robert' WHERE id = 2"},
		{all, taskList, "UPDATE tasks SET done = 1 WHERE id = 3"},
		{all, taskList, "BEGIN | UPDATE tasks SET done = 2 WHERE id = 3 | COMMIT"},
		{all, taskList, "UPDATE tasks SET done = 3 WHERE user_id = 2"},
		{all, taskList, "INSERT INTO tasks (user_id, title) VALUES (2, 'new')"},
		{all, taskList, "DELETE FROM tasks WHERE id = 4"},
		{all, taskList, "UPDATE tasks SET user_id = 3 WHERE id = 5 AND user_id = 2"},
		{all, "SELECT * FROM users WHERE id = ?", "UPDATE users SET name = 'Bobby' WHERE email = 'bob@example.com'"},
		{all, "SELECT * FROM users WHERE email = 'ann@example.com' AND 1 = ?", "UPDATE users SET name = 'Rob' WHERE id = 2"},
		{all, "SELECT * FROM tasks WHERE 1 = ? ORDER BY id", "UPDATE tasks SET done = 5 WHERE title = 'absent'"},
		{all, "SELECT * FROM tasks WHERE 1 = ? ORDER BY id", "DELETE FROM users WHERE id = 99"},
		{all, "SELECT (SELECT count(*) FROM tasks t WHERE t.user_id = u.id) FROM users u WHERE u.id = ?", "INSERT INTO tasks (user_id) VALUES (2)"},
		{all, "SELECT u.name, t.title FROM users u LEFT JOIN tasks t ON t.user_id = u.id WHERE u.id = ? ORDER BY t.id", "UPDATE tasks SET title = 'z' WHERE id = 3"},
		{"postgres", "SELECT * FROM users WHERE id = ?::bigint", "UPDATE users SET name = 'B' WHERE id = '2'::int"},
		{"postgres sqlite", taskList, "UPDATE tasks SET done = 6 WHERE id = 3 RETURNING *"},
	}
	on(t, all, func(r *rig) {
		db := r.createUsersAndTasks()
		conn := r.conn(db)
		for _, test := range tests {
			if r.is(test.engines) {
				r.Log(test.write)
				r.assertSurvives(db, test.read, func() {
					for statement := range strings.SplitSeq(test.write, " | ") {
						if strings.Contains(statement, "RETURNING") {
							Read(r, conn, statement)
						} else {
							r.exec(conn, statement)
						}
					}
				}, 1)
			}
		}
	})
}

func TestPreparedWriteIsCaptured(t *testing.T) {
	on(t, all, func(r *rig) {
		db := r.createUsersAndTasks()
		stmt := assert.Must(db.Prepare(r.sql("UPDATE tasks SET done = done + 1 WHERE id = ?")))
		defer stmt.Close()
		update := func(id int) func() {
			return func() { assert.Equal(r, assert.Must(assert.Must(stmt.Exec(id)).RowsAffected()), 1) }
		}
		r.assertSurvives(db, taskList, update(3), 1)
		r.changes(db, taskList, update(1), 1)
	})
}

// Another writer moves the row to user 2 after the write has read its values.
func TestRowMovesBeforeItsWrite(t *testing.T) {
	on(t, "mariadb mysql postgres", func(r *rig) {
		db := r.createUsersAndTasks()
		lockHolder := r.begin(r.raw)
		r.exec(lockHolder, "UPDATE tasks SET user_id = 2 WHERE id = 1")
		const doneCount = "SELECT sum(done) FROM tasks WHERE user_id = 2" // which the move alone does not change
		r.changes(db, doneCount, func() {
			done := make(chan error)
			go func() { _, err := db.Exec("UPDATE tasks SET done = done + 1 WHERE id = 1"); done <- err }()
			r.waitUntilBlocked()
			assert.NoError(r, lockHolder.Commit())
			assert.NoError(r, <-done)
		})
		r.wantInt(db, 1, doneCount)
	})
}

func TestIndexChangedOutside(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		client := r.alone()
		oldCatalog := r.open(client)
		r.exec(oldCatalog, bump)
		Exec(r, r.raw, "ALTER TABLE item ADD COLUMN kind INT", "CREATE INDEX kind ON item (kind)")
		newCatalog := r.open(client, "item")
		r.changes(newCatalog, "SELECT count(*) FROM item WHERE kind = 5", func() { r.exec(oldCatalog, "UPDATE item SET kind = 5 WHERE id = 1") })

		// newCatalog goes on capturing a column that no longer exists.
		if r.Driver != "mysql" {
			r.exec(r.raw, "DROP INDEX kind")
		}
		r.exec(r.raw, "ALTER TABLE item DROP COLUMN kind")
		tx := r.begin(newCatalog)
		r.exec(tx, bump)
		r.changes(newCatalog, firstN, func() { assert.NoError(r, tx.Commit()) })
	})
}

func TestUnsortedResultFollowsScanOrder(t *testing.T) {
	on(t, all, func(r *rig) {
		db := r.createUsersAndTasks()
		r.exec(db, "CREATE INDEX by_title ON tasks (user_id, title)")
		write := "UPDATE tasks SET title = 'z' WHERE id = 1"
		if r.Driver == "pgx" { // where any update moves the row to the end of the heap
			write = "UPDATE tasks SET done = 1 WHERE id = 1"
			r.exec(db, "DROP INDEX by_title")
		}
		r.changes(db, "SELECT id FROM tasks WHERE user_id = 1", func() { r.exec(db, write) })
	})
}

func TestOuterSortDoesNotHideScanOrder(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		db := r.createUsersAndTasks()
		for read, id := range map[string]int{
			"SELECT user_id, string_agg(title, ',') FROM tasks WHERE user_id = 1 GROUP BY user_id ORDER BY user_id": 1,
			"SELECT title FROM (SELECT title FROM tasks WHERE user_id = 2 LIMIT 2) s ORDER BY title":                3,
		} {
			r.changes(db, read, func() { r.exec(db, "UPDATE tasks SET done = 1 WHERE id = ?", id) })
		}
	})
}

// The planner may scan either side of a join first, even if the join is on that side's primary key.
func TestKeyJoinFollowsScanOrder(t *testing.T) {
	for name, query := range map[string]string{
		"one to one":  "SELECT b.id FROM big b JOIN small s ON s.id = b.id LIMIT 1",
		"many to one": "SELECT s.id FROM small s JOIN big b ON b.id = s.big_id",
		"left join":   "SELECT s.id, b.id FROM small s LEFT JOIN big b ON b.id = s.big_id",
		"semi-join":   "SELECT s.id FROM small s WHERE EXISTS (SELECT 1 FROM big b WHERE b.id = s.big_id)",
	} {
		t.Run(name, func(t *testing.T) {
			on(t, "postgres", func(r *rig) {
				Exec(r, r.raw, `CREATE TABLE big (id int PRIMARY KEY, unread int); INSERT INTO big SELECT generate_series(1, 50);
					CREATE TABLE small (id int PRIMARY KEY, big_id int); INSERT INTO small VALUES (1, 1), (2, 2); ANALYZE big, small;
					ALTER DATABASE `+r.name+` SET enable_nestloop = off; ALTER DATABASE `+r.name+` SET enable_mergejoin = off`)
				r.raw.SetMaxIdleConns(0) // the settings apply to new sessions
				db := r.open(r.alone(), "big", "small")
				r.changes(db, query, func() { r.exec(db, "UPDATE big SET unread = 1 WHERE id = 1") })
			})
		})
	}
}

func TestPostgresColumnsThatNoStatementNames(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		Exec(r, r.raw, `CREATE TABLE doc (id int PRIMARY KEY, body text, words tsvector, "user" text UNIQUE, n int,
				doubled int GENERATED ALWAYS AS (2 * n) STORED, rejected int);
			CREATE TRIGGER words BEFORE UPDATE ON doc FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', body);
			CREATE FUNCTION reject() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN OLD.rejected := 1; RETURN OLD; END $$;
			CREATE TRIGGER reject BEFORE UPDATE ON doc FOR EACH ROW WHEN (NEW.n < 0) EXECUTE FUNCTION reject();
			INSERT INTO doc (id, body, "user", n) VALUES (1, 'a', 'ann', 1)`)
		db := r.open(r.alone(), "doc")
		for read, write := range map[string]string{
			"SELECT words FROM doc WHERE id = 1":           "body = body || ' b'",
			"SELECT doubled FROM doc WHERE id = 1":         "n = n + 1",
			"SELECT rejected FROM doc WHERE id = 1":        "n = -1",
			"SELECT to_json(d) FROM doc d WHERE id = 1":    "n = n + 1",
			"SELECT d.to_json FROM doc d WHERE id = 1":     "n = n + 1",
			"SELECT xmin::text FROM doc WHERE id = 1":      "n = n + 1",
			"SELECT n FROM doc WHERE user = 'postgres'":    "n = n + 1",
			"SELECT (d).n FROM doc AS d WHERE d.id IN (1)": "n = n + 1",
		} {
			r.changes(db, read, func() { r.exec(db, "UPDATE doc SET "+write+" WHERE id = 1") })
		}
	})
}

func TestArrayArgumentsAreKeys(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		const query = "SELECT * FROM item WHERE id = ANY(?) ORDER BY id"
		for _, array := range []any{[]int64{1, 2}, "{1,2}"} {
			r.assertSurvives(db, query, func() { r.exec(db, "UPDATE item SET n = n + 1 WHERE id = ANY(?)", []int{3}) }, array)
			r.changes(db, query, func() { r.exec(db, "UPDATE item SET n = n + 1 WHERE id = ANY(?)", []int{2, 3}) }, array)
		}
	})
}

// 'a' and 'A' have one canonical form, so finding one row does not show that both keys exist.
func TestKeysWithOneCanonicalForm(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE word (w text PRIMARY KEY, n int)", "INSERT INTO word VALUES ('a', 0)")
		db := r.open(r.alone(), "word")
		r.changes(db, "SELECT n FROM word WHERE w IN ('a', 'A')", func() { r.exec(db, "INSERT INTO word VALUES ('A', 1)") })
	})
}

func TestStandardUUIDKey(t *testing.T) {
	on(t, all, func(r *rig) {
		columnType := "CHAR(36)"
		if r.is("postgres mariadb") {
			columnType = "UUID"
		}
		r.exec(r.raw, "CREATE TABLE thing (id "+columnType+" PRIMARY KEY, n INT)")
		first, second := uuid.New(), uuid.New()
		toArgument := func(id uuid.UUID) any {
			if r.Driver == "mysql" { // whose driver does not take a uuid.UUID
				return id.String()
			}
			return id
		}
		r.exec(r.raw, "INSERT INTO thing VALUES (?, 0), (?, 0)", toArgument(first), toArgument(second))
		client := r.alone()
		db := r.open(client, "thing")
		const query = "SELECT n FROM thing WHERE id = ?"
		typed := assert.Must(larder.New(client, "things", larder.Options[uuid.UUID, int]{
			Rows: assert.Must(sqlcache.PrimaryKey[uuid.UUID](r.Context(), db, "thing")),
			Load: func(ctx context.Context, id uuid.UUID) (n int, err error) {
				err = r.raw.QueryRowContext(ctx, r.sql(query), toArgument(id)).Scan(&n)
				return n, err
			},
		}))
		assert.Equal(r, assert.Must(typed.Get(r.Context(), first)), 0)
		r.assertSurvives(db, query, func() { r.exec(db, "UPDATE thing SET n = 1 WHERE id = ?", toArgument(second)) }, toArgument(first))
		r.changes(db, query, func() { r.exec(db, "UPDATE thing SET n = 2 WHERE id = ?", toArgument(first)) }, toArgument(first))
		assert.Equal(r, assert.Must(typed.Get(r.Context(), first)), 2)
	})
}
