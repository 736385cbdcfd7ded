package sqlcache_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// uncancellableBump is bump in a block that survives PostgreSQL's cancel request, which the server signals twice.
const (
	retryBump         = "; EXCEPTION WHEN query_canceled THEN " + bump + "; END"
	uncancellableBump = "DO $$ BEGIN BEGIN " + bump + retryBump + retryBump + " $$"
)

func (r *rig) startPgBouncer(settings ...string) *testserver.Database {
	return testserver.StartPgBouncer(r, r.database, settings...)
}

// waitUntilBlocked waits until a session of the database is waiting for a row lock.
func (r *rig) waitUntilBlocked() {
	r.Helper()
	query := "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state = 'updating'"
	if r.Driver == "pgx" {
		query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
	}
	assert.WaitUntil(r, "the write is blocked", func() bool { return r.raw.QueryRow(query).Scan(new(int)) == nil })
}

// assertLateCommitIsInvalidated caches the old row, releases lockHolder, and expects db to show the blocked write.
func (r *rig) assertLateCommitIsInvalidated(db *sql.DB, lockHolder *sql.Tx) {
	r.Helper()
	Warm(r, db, firstN)
	assert.NoError(r, lockHolder.Rollback())
	for _, source := range []*sql.DB{r.raw, db} {
		assert.WaitUntil(r, "the late commit is visible", func() bool {
			var n int
			return source.QueryRow(firstN).Scan(&n) == nil && n == 11
		})
	}
}

func (r *rig) lockFirstItem() *sql.Tx {
	lockHolder := r.begin(r.raw)
	r.exec(lockHolder, "UPDATE item SET n = n WHERE id = 1")
	return lockHolder
}

// cancelBlockedWrite sends write, and cancels its context once it is blocked.
func (r *rig) cancelBlockedWrite(db Querier, write string) {
	r.Helper()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { _, err := db.ExecContext(ctx, write); done <- err }()
	r.waitUntilBlocked()
	cancel()
	assert.ErrorIs(r, <-done, context.Canceled)
}

func TestCancelledWriteCommitsLater(t *testing.T) {
	on(t, "mysql postgres", func(r *rig) {
		r.items()
		write := bump
		if r.Driver == "pgx" {
			write = uncancellableBump
		}
		db := r.open(r.alone(), "item")
		db.SetMaxOpenConns(1)
		lockHolder := r.lockFirstItem()
		r.cancelBlockedWrite(db, write)
		r.assertLateCommitIsInvalidated(db, lockHolder)
	})
}

// The write runs on another backend than the one that its connection was probed on, which stays alive.
func TestCancelledWriteBehindPgBouncerCommitsLater(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		pooled := r.startPgBouncer()
		db := r.openAt(r.alone(), pooled.DSN, "item")
		db.SetMaxOpenConns(1)
		Warm(r, db, firstN)
		r.exec(r.begin(pooled.Open()), "SELECT 1") // occupies the pool's only backend
		lockHolder := r.lockFirstItem()
		r.cancelBlockedWrite(db, uncancellableBump)
		r.assertLateCommitIsInvalidated(db, lockHolder)
	})
}

// PgBouncer reports its query_timeout with a SQLSTATE, and leaves the backend running.
func TestWriteThatPgBouncerTimesOutCommitsLater(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		client := r.alone()
		reader, writer := r.open(client, "item"), r.openAt(client, r.startPgBouncer("query_timeout=3").DSN)
		lockHolder := r.lockFirstItem()
		_, err := writer.ExecContext(r.Context(), bump)
		assert.ErrorContains(r, err, "SQLSTATE 08P01")
		r.waitUntilBlocked()
		r.assertLateCommitIsInvalidated(reader, lockHolder)
	})
}

func TestCacheBehindPgBouncer(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		db := r.openAt(r.alone(), r.startPgBouncer("server_round_robin=1").DSN, "item")
		r.changes(db, firstN, func() { r.exec(db, bump) })
		tx := r.begin(db)
		r.exec(tx, bump)
		r.changes(db, firstN, func() { assert.NoError(r, tx.Commit()) })
	})
}
