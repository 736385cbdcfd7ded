package sqlcache_test

import (
	"database/sql"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
)

func TestExecWithReturningInvalidates(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		writes := []string{"DELETE FROM item WHERE id = 1 RETURNING id", "INSERT INTO item VALUES (1, 11) RETURNING id"}
		if r.is("mariadb sqlite") {
			writes = append(writes, "REPLACE INTO item VALUES (1, 12) RETURNING id")
		}
		for _, write := range writes {
			r.changes(db, firstN, func() { r.exec(db, write) })
		}
	})
}

func TestCapturedWriteWithTrailingComment(t *testing.T) {
	on(t, "postgres sqlite", func(r *rig) {
		db := r.createUsersAndTasks()
		r.changes(db, taskList, func() { r.exec(db, "UPDATE tasks SET title = 'x' WHERE user_id = 1; -- note") }, 1)
	})
}

// RAISE(FAIL) keeps the rows that the statement has already changed.
func TestTriggerErrorIsNotResent(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		db := r.createUsersAndTasks()
		r.exec(db, "CREATE TRIGGER validate AFTER UPDATE ON tasks BEGIN SELECT RAISE(FAIL, 'no such column: syntax error in address'); END")
		r.changes(db, taskList, func() {
			_, err := db.Exec("UPDATE tasks SET done = done + 1 WHERE id = 1")
			assert.ErrorContains(r, err, "syntax error in address")
		}, 1)
		r.wantInt(r.raw, 1, "SELECT done FROM tasks WHERE id = 1")
	})
}

// A sequence is not rolled back, so it counts the trigger's executions.
func TestPostgresTriggerErrorIsNotResent(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		db := r.createUsersAndTasks()
		Exec(r, db, "CREATE SEQUENCE executions",
			`CREATE FUNCTION reject() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN PERFORM nextval('executions'); RAISE insufficient_privilege; END $$`,
			"CREATE TRIGGER reject AFTER UPDATE ON tasks FOR EACH ROW EXECUTE FUNCTION reject()")
		_, err := db.Exec("UPDATE tasks SET done = 1 WHERE id = 1")
		assert.ErrorContains(r, err, "42501")
		r.wantInt(r.raw, 1, "SELECT last_value FROM executions")
	})
}

func TestUnmatchedRowIsNotLocked(t *testing.T) {
	on(t, mysqls, func(r *rig) {
		db := r.createUsersAndTasks()
		for _, condition := range []string{"id = 1 AND title = 'absent'", "(id = 1 AND done > 5)"} {
			tx := assert.Must(db.BeginTx(r.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted}))
			r.exec(tx, "UPDATE tasks SET done = 1 WHERE "+condition)
			r.wantInt(r.raw, 0, "SELECT done FROM tasks WHERE id = 1 FOR UPDATE NOWAIT")
			assert.NoError(r, tx.Rollback())
		}
	})
}

func TestSQLiteWriteWithTriggerIsCaptured(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.createUsersAndTasks()
		Exec(r, r.raw, "ALTER TABLE tasks ADD COLUMN kind INT", "CREATE INDEX kind ON tasks (kind)",
			"CREATE TRIGGER touch AFTER UPDATE ON tasks BEGIN UPDATE users SET last_login_at = last_login_at + 1; END")
		db := r.open(r.alone(), "users", "tasks")
		r.assertSurvives(db, taskList, func() { r.exec(db, "UPDATE tasks SET done = 1 WHERE id = ?", 3) }, 1)

		Exec(r, r.raw, "DROP INDEX kind", "ALTER TABLE tasks DROP COLUMN kind") // which db goes on capturing
		r.changes(db, taskList, func() { r.exec(db, "UPDATE tasks SET done = 1 WHERE id = ?", 1) }, 1)
		r.wantInt(db, 2, "SELECT last_login_at FROM users WHERE id = 1")
	})
}
