package sqlcache_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func TestTemporaryTableMadeOutOfSight(t *testing.T) {
	const create = "CREATE TEMPORARY TABLE item AS SELECT 1 AS id, 77 AS n"
	on(t, "mariadb mysql postgres", func(r *rig) {
		r.items()
		ways := [][]string{{"CALL hide()"}, {"CREATE TEMPORARY TABLE spare AS SELECT 1 AS id, 77 AS n", "ALTER TABLE spare RENAME TO item"}}
		if r.Driver == "pgx" {
			Exec(r, r.raw, `CREATE TABLE inlet (n int);
				CREATE FUNCTION hide() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE '`+create+`'; RETURN NULL; END $$;
				CREATE TRIGGER hide AFTER INSERT ON inlet EXECUTE FUNCTION hide()`)
			ways[0] = []string{"INSERT INTO inlet VALUES (1)"}
		} else {
			Exec(r, r.raw, "CREATE PROCEDURE hide() BEGIN PREPARE s FROM '"+create+"'; EXECUTE s; END")
		}
		Exec(r, r.raw, "CREATE TABLE other (n INT)")
		db := r.open(r.alone(), "item", "other")
		for _, way := range ways {
			conn := r.conn(db)
			Exec(r, conn, way...)
			r.wantInt(conn, 77, firstN)
			r.wantInt(db, 10, firstN)
			r.wantInt(conn, 77, firstN)
			Warm(r, conn, "SELECT * FROM other")
		}
	})
}

func TestQuestionsAboutTheLastStatement(t *testing.T) {
	on(t, mysqls, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		conn := r.conn(db)
		afterHit := func(query string, args ...any) {
			Warm(r, db, query, args...)
			r.wantInt(conn, 5, "SELECT 5 FROM item WHERE id = 1 AND rand() < 2")
			Warm(r, conn, query, args...)
		}
		afterHit("SELECT * FROM item WHERE id > ?", 1)
		r.wantInt(conn, 2, "SELECT found_rows ()")
		afterHit("SELECT n / 0 FROM item")
		if warnings, _ := Read(r, conn, "SHOW WARNINGS"); !strings.Contains(warnings, "Division by 0") {
			r.Fatal(warnings)
		}

		// Neither the catalog nor the session is read in between.
		r.wantInt(conn, 1, "SELECT SQL_CALC_FOUND_ROWS id FROM item ORDER BY id LIMIT 1")
		r.exec(db, "CREATE TABLE other (n INT)")
		r.wantInt(conn, 3, "SELECT FOUND_ROWS()")
		r.exec(conn, "DROP TABLE IF EXISTS absent")
		r.wantInt(conn, 1, "SELECT @@session.warning_count")

		r.exec(conn, "UPDATE item SET n = 0")
		r.changes(r.conn(db), firstN, func() {
			r.exec(conn, "UPDATE item SET n = 1 WHERE id > 1")
			r.exec(conn, "UPDATE item SET n = ROW_COUNT() WHERE id = 1")
		})
	})
}

// The replica applies what it has, which is nothing, and never connects to its source.
func TestReplicaThatIsNotReadOnly(t *testing.T) {
	t.Parallel()
	for e, start := range map[testserver.Engine]string{
		testserver.MariaDB: "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ?, MASTER_LOG_FILE = 'binlog.000002'",
		testserver.MySQL:   "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = ?, SOURCE_LOG_FILE = 'binlog.000002'",
	} {
		t.Run(string(e), func(t *testing.T) {
			t.Parallel()
			d := testserver.StartSQL(t, e, testserver.SQLOptions{}).NewDatabase(t)
			_, port, _ := strings.Cut(testserver.FreeAddr(t), ":")
			admin := d.Open()
			Exec(t, admin, "CREATE TABLE item (id INT)", "CREATE USER app", "GRANT ALL ON "+d.Name+".* TO app", strings.Replace(start, "?", port, 1))
			for _, state := range []struct{ command, reason string }{{"START", "the server is a replica, which may lag"}, {"STOP", ""}} {
				Exec(t, admin, state.command+" REPLICA SQL_THREAD")
				for _, user := range []string{"root@", "app@"} {
					db, err := sqlcache.Open(Client(t, "", ""), d.Driver, strings.Replace(d.DSN, "root@", user, 1), sqlcache.Options{Tables: []string{"item"}})
					Check(t, err)
					if e, err := sqlcache.Explain(t.Context(), db, "SELECT * FROM item"); err != nil || e.Reason != state.reason {
						t.Errorf("%s after %s: %v, %v", user, state.command, e, err)
					}
					Check(t, db.Close())
				}
			}
			if e == testserver.MySQL {
				multiPrimary(t, d)
			}
		})
	}
}

// A reader on shared storage, such as Aurora's, has innodb_read_only on, read_only off and no applier thread.
func TestServerWithReadOnlyStorageIsNotCached(t *testing.T) {
	t.Parallel()
	server := testserver.StartSQL(t, testserver.MariaDB, testserver.SQLOptions{})
	database := server.NewDatabase(t)
	Exec(t, database.Open(), "CREATE TABLE item (id INT PRIMARY KEY, n INT)")
	server.RestartWith("innodb-read-only=1")

	var log bytes.Buffer
	client := assert.Must(larder.Open(t.Context(), larder.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	defer client.Close()
	db := assert.Must(sqlcache.Open(client, database.Driver, database.DSN, sqlcache.Options{Tables: []string{"item"}}))
	defer db.Close()
	db.SetMaxIdleConns(0) // each read probes a new session
	for range 3 {
		_, hit := Read(t, db, firstN)
		assert.Equal(t, hit, false)
	}
	assert.Equal(t, strings.Count(log.String(), `cause="innodb_read_only is ON, so the server may be a replica that lags" remedy="connect to the primary"`), 1)
}

func TestReadOnlySessionOnPrimaryIsCached(t *testing.T) {
	on(t, mysqls, func(r *rig) {
		r.items()
		conn := r.conn(r.open(r.alone(), "item"))
		r.exec(conn, "SET SESSION TRANSACTION READ ONLY")
		Warm(r, conn, firstN)
	})
}

// multiPrimary sets a server up as a member of a group in which others write too. The group is never started.
func multiPrimary(t *testing.T, d *testserver.Database) {
	Exec(t, d.Open(), "INSTALL PLUGIN group_replication SONAME 'group_replication.so'", "SET GLOBAL group_replication_single_primary_mode = OFF")
	for level, cached := range map[string]bool{"EVENTUAL": false, "BEFORE": true} {
		db, err := sqlcache.Open(Client(t, "", ""), d.Driver, d.DSN+"&group_replication_consistency=%27"+level+"%27", sqlcache.Options{Tables: []string{"item"}})
		Check(t, err)
		if e, err := sqlcache.Explain(t.Context(), db, "SELECT * FROM item"); err != nil || e.Cached != cached {
			t.Errorf("%s: %v, %v", level, e, err)
		}
		Check(t, db.Close())
	}
}

func TestSubscribedTableIsNotCached(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		publisher := newRig(r.T, r.engine)
		publisher.items()
		r.items()
		Exec(r, publisher.raw, "CREATE PUBLICATION items FOR TABLE item")
		Exec(r, r.raw, "CREATE TABLE own (n int)",
			"CREATE SUBSCRIPTION items CONNECTION '"+publisher.DSN+"' PUBLICATION items WITH (enabled = false, create_slot = false)")
		db := r.open(r.alone(), "item", "own")
		r.neverHits(db, firstN)
		Warm(r, db, "TABLE own")
	})
}

// SET TRANSACTION holds until a statement uses a table, and nothing that sqlcache sends may be that statement.
func TestSettingForTheNextTransaction(t *testing.T) {
	on(t, mysqls, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		conn := r.conn(db)
		Exec(r, conn, "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "DO 1")
		r.exec(db, "CREATE TABLE other (n INT)")
		r.exec(r.begin(r.raw), bump)
		r.wantInt(conn, 11, firstN)
		r.wantInt(db, 10, firstN)
		Warm(r, conn, firstN)
	})
}
