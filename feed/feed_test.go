package feed_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/feed"
	"github.com/larder-go/larder/internal/cli"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func TestMain(m *testing.M) {
	time.Local = assert.Must(time.LoadLocation("America/New_York")) // for TestTimestampInRepeatedHour
	testserver.Main(m)
}

func logged(e testserver.Engine) testserver.SQLOptions {
	o := testserver.SQLOptions{ChangeLog: true}
	if e == testserver.MySQL {
		o.Settings = []string{"gtid-mode=ON", "enforce-gtid-consistency=ON"}
	}
	return o
}

// A rig is a database that is written from outside, and a node that caches it.
type rig struct {
	*testing.T
	db               *testserver.Database
	outside, cached  *sql.DB
	redis, namespace string
}

func newRig(t *testing.T, server *testserver.SQL, redis string) *rig {
	r := &rig{T: t, db: server.NewDatabase(t), redis: redis, namespace: testserver.Namespace()}
	r.outside = r.db.Open()
	r.exec("CREATE TABLE item (id INT PRIMARY KEY, n INT)", "INSERT INTO item VALUES (1, 0), (2, 0)")
	r.cached = r.cache(r.node())
	return r
}

// on runs a test on each engine. The engines run side by side, but the tests one after another, since DDL or
// a long transaction in one database of a server can concern the feed of another.
func on(t *testing.T, engines []testserver.Engine, test func(*rig)) {
	for _, e := range engines {
		t.Run(string(e), func(t *testing.T) {
			t.Parallel()
			test(newRig(t, testserver.SharedSQL(t, e, logged(e)), testserver.RedisURL(t)))
		})
	}
}

func only(e ...testserver.Engine) []testserver.Engine { return e }

func (r *rig) node() *larder.Client { return Client(r, r.redis, r.namespace) }

func (r *rig) cache(c *larder.Client) *sql.DB {
	db, err := sqlcache.Open(c, r.db.Driver, r.db.DSN, sqlcache.Options{TTL: time.Hour, Tables: strings.Fields("item child grandchild log heap wide word late")})
	Check(r, err)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *rig) exec(statements ...string) { r.Helper(); Exec(r, r.outside, statements...) }

// A runner is a running feed.
type runner struct {
	working atomic.Bool
	terms   atomic.Int32
	stop    func()
}

func (r *rig) start(c *larder.Client, dsn string) *runner {
	ctx, cancel := context.WithCancel(context.Background())
	f, done := &runner{}, make(chan error)
	go func() {
		done <- feed.Run(ctx, c, r.db.Driver, dsn, feed.Options{OnWorking: func(working bool) {
			if f.working.Store(working); working {
				f.terms.Add(1)
			}
		}})
	}()
	f.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.Errorf("Run: %v", err)
		}
	})
	r.Cleanup(f.stop)
	return f
}

func (r *rig) work(c *larder.Client, dsn string) *runner {
	r.Helper()
	f := r.start(c, dsn)
	WaitFor(r, "the feed to work", f.working.Load)
	return f
}

const (
	first = "SELECT * FROM item WHERE id = 1"
	bump  = "UPDATE item SET n = n + 1 WHERE id = 1"
)

// reaches fails unless an outside write changes the answer to a cached query, and the cache follows.
func (r *rig) reaches(db *sql.DB, query string, write func()) {
	r.Helper()
	before := Warm(r, db, query)
	write()
	want, _ := Read(r, r.outside, query)
	if want == before {
		r.Fatalf("%s: the write did not change the answer", query)
	}
	WaitFor(r, "a fresh answer to "+query, func() bool {
		got, err := Dump(r.Context(), db, query)
		return err == nil && got == want
	})
}

func (r *rig) follows(query string, statements ...string) {
	r.Helper()
	r.reaches(r.cached, query, func() {
		conn, err := r.outside.Conn(r.Context())
		Check(r, err)
		defer conn.Close()
		Exec(r, conn, statements...)
	})
}

func TestOutsideWrites(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		postgres := r.db.Engine == testserver.Postgres
		r.exec("CREATE TABLE child (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"CREATE TABLE grandchild (id INT PRIMARY KEY, child INT, FOREIGN KEY (child) REFERENCES child (id) ON DELETE SET NULL)",
			"CREATE TABLE heap (n INT)", "CREATE TABLE word (n INT, w VARCHAR(30) PRIMARY KEY)",
			"INSERT INTO child VALUES (1, 2)", "INSERT INTO grandchild VALUES (1, 1)", "INSERT INTO heap VALUES (0)",
			"INSERT INTO word VALUES (0, 'It''s new-tuple: a]:b'), (0, 'é')")
		if postgres {
			r.exec(`CREATE TABLE wide ("a ""b" text[], id bigint PRIMARY KEY, n int) PARTITION BY HASH (id)`,
				`CREATE TABLE "Wide, 0" PARTITION OF wide FOR VALUES WITH (MODULUS 1, REMAINDER 0)`, "INSERT INTO wide VALUES ('{x}', 4000000000, 0)")
		} else {
			r.exec("CREATE TABLE wide (j JSON, id INT UNSIGNED PRIMARY KEY, n INT)", "INSERT INTO wide VALUES ('{}', 4000000000, 0)")
		}
		f := r.work(r.node(), r.db.DSN)

		r.follows(first, bump)
		r.follows("SELECT * FROM item WHERE id = 3", "INSERT INTO item VALUES (3, 0)")
		r.follows("SELECT * FROM item WHERE id = 3", "UPDATE item SET id = 4 WHERE id = 3")
		r.follows("SELECT * FROM item WHERE id = 5", "UPDATE item SET id = 5 WHERE id = 4")
		r.follows("SELECT * FROM child WHERE id = 1", "UPDATE item SET id = 6 WHERE id = 2")
		r.follows("SELECT * FROM grandchild WHERE id = 1", "DELETE FROM item WHERE id = 6")
		r.follows("SELECT * FROM heap", "UPDATE heap SET n = 1")
		r.follows("SELECT * FROM heap", "DELETE FROM heap")
		r.follows("SELECT n FROM wide WHERE id = 4000000000", "UPDATE wide SET n = 1")
		r.follows("SELECT n FROM word WHERE w = 'It''s new-tuple: a]:b'", "UPDATE word SET n = 1 WHERE w LIKE 'It%'")
		r.follows("SELECT n FROM word WHERE w = 'é'", "UPDATE word SET n = 2 WHERE n = 0")
		r.follows(first, "BEGIN", "SAVEPOINT a", "INSERT INTO heap VALUES (1)", "ROLLBACK TO SAVEPOINT a", bump, "COMMIT")
		many := "INSERT INTO item VALUES (1000, 0)"
		for id := 1001; id < 3500; id++ {
			many += fmt.Sprintf(", (%d, 0)", id)
		}
		r.follows("SELECT * FROM item WHERE id = 3499", many)
		r.follows("SELECT n FROM wide WHERE id = 4000000000", "TRUNCATE TABLE wide")

		// A migration, after which the feed and the node both know of the new table and its foreign key.
		r.follows("SELECT count(*) FROM word", "ALTER TABLE word RENAME TO old_word", "CREATE TABLE word (n INT)",
			"CREATE TABLE late (n INT, id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES item (id) ON DELETE CASCADE)", "INSERT INTO late VALUES (0, 5)")
		r.follows("SELECT * FROM late WHERE id = 5", "UPDATE late SET n = 1")
		r.follows("SELECT * FROM late WHERE id = 5", "DELETE FROM item WHERE id = 5")

		if postgres {
			r.follows("SELECT count(*) FROM heap", "DROP TABLE heap", "CREATE TABLE heap (id int PRIMARY KEY DEFERRABLE)", "INSERT INTO heap VALUES (1), (2)")
			r.follows("SELECT * FROM heap WHERE id = 1", "UPDATE heap SET id = 3 WHERE id = 1")
			r.exec("CREATE MATERIALIZED VIEW log AS SELECT * FROM item WHERE id = 1", "CREATE UNIQUE INDEX ON log (id)")
			WaitFor(r, "the view to be known", func() bool { e, _ := sqlcache.Explain(r.Context(), r.cached, "TABLE log"); return e.Cached })
			for range 2 { // by the second round, no DDL is left to invalidate it
				r.follows("TABLE log", bump, "REFRESH MATERIALIZED VIEW CONCURRENTLY log")
			}
			r.exec("ALTER TABLE item REPLICA IDENTITY FULL")
			r.follows("SELECT * FROM item WHERE id = 1000", "UPDATE item SET id = 10 WHERE id = 1000")
		} else {
			r.follows("SELECT * FROM item WHERE id = 1000", "SET binlog_row_image = MINIMAL", "UPDATE item SET id = 10 WHERE id = 1000")
			r.follows(first, "FLUSH BINARY LOGS", bump)
			r.follows(first, "XA START 'x'", bump, "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")
			r.follows(first, "SET binlog_format = STATEMENT", bump, "SET binlog_format = ROW")
		}
		if r.db.Engine == testserver.MySQL {
			r.follows(first, "SET binlog_transaction_compression = ON", "UPDATE item SET n = n + 1 WHERE id < 1500")
		}
		if terms := f.terms.Load(); terms != 1 { // each start invalidates everything, which would hide a fault
			r.Fatalf("the feed started %d times", terms)
		}
	})
}

func TestOtherRowsSurvive(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		c := Client(r, "", "") // with no lease to lose, a miss is the feed's doing
		db := r.cache(c)
		r.work(c, r.db.DSN)
		const second = "SELECT * FROM item WHERE id = 2"
		for range 2 { // by the second round, what other tests wrote to the server has been read
			Warm(r, db, second)
			r.reaches(db, first, func() { r.exec(bump) })
		}
		if _, hit := Read(r, db, second); !hit {
			r.Fatal("a write to row 1 invalidated row 2")
		}
	})
}

// The log's reader does not know MariaDB's compressed columns: it fails at one, and misreads what follows a NULL.
func TestRowsThatCannotBeDecoded(t *testing.T) {
	on(t, only(testserver.MariaDB), func(r *rig) {
		const create = "CREATE TABLE word (packed VARCHAR(300) COMPRESSED, w VARCHAR(9) PRIMARY KEY, n INT)"
		elsewhere := testserver.SharedSQL(r, r.db.Engine, logged(r.db.Engine)).NewDatabase(r).Open()
		Exec(r, elsewhere, create)
		r.exec(create, "INSERT INTO word VALUES (NULL, 'a', 0)")
		f := r.work(r.node(), r.db.DSN)
		Exec(r, elsewhere, "INSERT INTO word VALUES ('text', 'a', 0)")
		r.follows("SELECT n FROM word WHERE w = 'a'", "UPDATE word SET n = 1")
		r.follows("SELECT n FROM word WHERE w = 'a'", "UPDATE word SET n = 2, packed = 'text'")
		if terms := f.terms.Load(); terms != 1 {
			r.Fatalf("the feed started %d times", terms)
		}
	})
}

// A restored dump, or a migration that is run on each server in turn, keeps its DDL out of the log.
func TestSchemaChangeThatIsNotLogged(t *testing.T) {
	t.Parallel()
	r := newRig(t, testserver.StartSQL(t, testserver.MariaDB, logged(testserver.MariaDB)), "") // where no other DDL hides it
	c := r.node()
	r.work(c, r.db.DSN)
	for _, change := range []struct{ table, ddl string }{
		{"late", "CREATE TABLE late (id INT PRIMARY KEY, n INT) SELECT * FROM item"},
		{"item", "ALTER TABLE item ADD other INT DEFAULT 7 FIRST"},
		{"late", "ALTER TABLE late MODIFY n BIGINT FIRST"},
	} {
		r.exec("SET STATEMENT sql_log_bin = 0 FOR " + change.ddl)
		db := r.cache(c) // which reads the catalog anew
		for range 2 {
			r.reaches(db, "SELECT n FROM "+change.table+" WHERE id = 1", func() { r.exec("UPDATE " + change.table + " SET n = n + 5 WHERE id = 1") })
		}
	}
}

func TestRoleThatLosesItsRights(t *testing.T) {
	on(t, only(testserver.Postgres), func(r *rig) {
		user := "r" + r.db.Name
		r.exec("CREATE ROLE "+user+" LOGIN BYPASSRLS", "GRANT SELECT ON item TO "+user, "ALTER TABLE item ENABLE ROW LEVEL SECURITY")
		r.work(r.node(), r.db.DSN)
		admin := r.outside
		r.db.DSN = strings.Replace(r.db.DSN, "postgres@", user+"@", 1) + "&default_query_exec_mode=exec" // the server keeps old plans
		r.outside = r.db.Open()
		r.reaches(r.cache(r.node()), first, func() { Exec(r, admin, "ALTER ROLE "+user+" NOBYPASSRLS") })
	})
}

func TestLockedTableDoesNotHoldUpTheFeed(t *testing.T) {
	on(t, only(testserver.Postgres), func(r *rig) {
		r.exec("CREATE TABLE busy (n INT)", "CREATE VIEW seen AS SELECT * FROM busy")
		f := r.work(r.node(), r.db.DSN)
		migration, err := r.outside.Begin()
		Check(r, err)
		defer migration.Rollback() //nolint:errcheck // it only ends the lock
		Exec(r, migration, "LOCK TABLE busy")
		r.follows("SELECT * FROM item", "ALTER TABLE item RENAME TO old", "CREATE TABLE item (id INT PRIMARY KEY, n INT)")
		r.follows(first, "INSERT INTO item VALUES (1, 0)")
		if terms := f.terms.Load(); terms != 1 {
			r.Fatalf("the feed started %d times", terms)
		}
	})
}

// PostgreSQL's log is in the database's encoding, whatever its clients use.
func TestDatabaseInAnotherEncoding(t *testing.T) {
	on(t, only(testserver.Postgres), func(r *rig) {
		r.exec("CREATE DATABASE " + r.db.Name + "x ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
		r.db.DSN = strings.Replace(r.db.DSN, r.db.Name, r.db.Name+"x", 1) + "&client_encoding=UTF8"
		r.outside, r.cached = r.db.Open(), r.cache(r.node())
		r.exec("CREATE TABLE word (w text PRIMARY KEY, n int)", "INSERT INTO word VALUES ('é', 0)",
			"CREATE TABLE café AS SELECT 0 AS n", "CREATE VIEW log AS TABLE café")
		r.work(r.node(), r.db.DSN)
		r.follows("SELECT n FROM word WHERE w = 'é'", "UPDATE word SET n = 1")
		r.follows("TABLE log", "UPDATE café SET n = 1")
	})
}

func TestStandbyTakesOver(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		proxy := testserver.NewProxy(r, r.db.Addr)
		hanging := r.work(r.node(), proxy.Route(r.db.DSN))
		standby := r.start(r.node(), r.db.DSN)
		r.follows(first, bump)
		if standby.working.Load() {
			r.Fatal("two feeds work")
		}
		// Another deployment's feed does not wait for this one's.
		r.work(Client(r, r.redis, testserver.Namespace()), r.db.DSN).stop()

		proxy.Set(testserver.Silent)
		r.follows(first, bump)
		WaitFor(r, "the standby to work", standby.working.Load)
		if r.db.Engine == testserver.Postgres {
			WaitFor(r, "the silent feed's slot to go", func() bool { return r.slots() == 1 })
		}
		hanging.stop()

		standby.stop()
		r.reaches(r.cached, first, func() { r.exec(bump); r.work(r.node(), r.db.DSN).stop() })
		if r.db.Engine == testserver.Postgres {
			WaitFor(r, "every slot to go", func() bool { return r.slots() == 0 })
		}
	})
}

func (r *rig) slots() (n int) {
	Check(r, r.outside.QueryRow("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()").Scan(&n))
	return n
}

func TestServersAreKilled(t *testing.T) {
	for _, e := range testserver.Engines {
		t.Run(string(e), func(t *testing.T) {
			t.Parallel()
			server, redis := testserver.StartSQL(t, e, logged(e)), testserver.StartRedis(t, testserver.RedisOptions{})
			r := newRig(t, server, redis.URL())
			f := r.work(r.node(), r.db.DSN)
			r.reaches(r.cached, first, func() {
				server.Restart()
				WaitFor(t, "the database", func() bool { _, err := r.outside.Exec(bump); return err == nil })
			})
			WaitFor(t, "the feed to work again", func() bool { return f.terms.Load() >= 2 && f.working.Load() })
			r.follows(first, bump)

			r.reaches(r.cached, first, func() {
				redis.Kill()
				r.exec(bump)
				WaitFor(t, "the feed to step down", func() bool { return !f.working.Load() })
				redis.Restart()
			})
			WaitFor(t, "the feed to work again", f.working.Load)
			r.follows(first, bump)
		})
	}
}

// PostgreSQL logs a commit, and only when a synchronous standby has it lets queries see it.
func TestCommitThatShowsLate(t *testing.T) {
	t.Parallel()
	o := testserver.SQLOptions{ChangeLog: true, Settings: []string{"synchronous_standby_names=absent", "synchronous_commit=local"}}
	r := newRig(t, testserver.StartSQL(t, testserver.Postgres, o), testserver.RedisURL(t))
	r.work(r.node(), r.db.DSN+"&application_name=absent") // which must not make the feed that standby
	r.reaches(r.cached, first, func() {
		done := make(chan error)
		go func() {
			_, err := r.outside.Exec("BEGIN; SET LOCAL synchronous_commit = on; " + bump + "; COMMIT")
			done <- err
		}()
		var pid int
		WaitFor(t, "the feed to have read the commit", func() bool {
			return r.outside.QueryRow(`SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'
				AND EXISTS (SELECT FROM pg_stat_replication WHERE write_lsn >= pg_current_wal_flush_lsn())`).Scan(&pid) == nil
		})
		Warm(t, r.cached, first) // the old row, which an early invalidation would leave for good
		r.exec(fmt.Sprintf("SELECT pg_cancel_backend(%d)", pid))
		Check(t, <-done)
	})
}

func wantRefusal(t *testing.T, driver, dsn, want string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := feed.Run(ctx, Client(t, "", ""), driver, dsn, feed.Options{OnWorking: func(bool) { cancel() }})
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestServerThatIsNotSetUp(t *testing.T) {
	t.Parallel()
	for e, want := range map[testserver.Engine]string{testserver.MariaDB: "log_bin", testserver.Postgres: "wal_level"} {
		db := testserver.NewDatabase(t, e)
		wantRefusal(t, db.Driver, db.DSN, want)
	}
	db := testserver.StartSQL(t, testserver.MySQL, testserver.SQLOptions{ChangeLog: true, Settings: []string{"gtid-mode=OFF"}}).NewDatabase(t)
	wantRefusal(t, db.Driver, db.DSN, "gtid_mode=ON")
	Exec(t, db.Open(), "SET GLOBAL binlog_format = MIXED")
	wantRefusal(t, db.Driver, db.DSN, "binlog_format is MIXED")
	Exec(t, db.Open(), "SET GLOBAL read_only = 1")
	wantRefusal(t, db.Driver, db.DSN, "primary")

	db = testserver.StartSQL(t, testserver.Postgres, testserver.SQLOptions{
		ChangeLog: true, Settings: []string{"synchronous_standby_names=ANY 1 (a, *)", "synchronous_commit=local"},
	}).NewDatabase(t)
	wantRefusal(t, db.Driver, db.DSN, "synchronous_standby_names")

	wantRefusal(t, "sqlite", "a.db", "no change log")
	wantRefusal(t, "mysql", "root:hunter2@tcp(127.0.0.1:1", "form")
	wantRefusal(t, "mysql", "root:hunter2@tcp("+db.Addr+")/", "no database")
	wantRefusal(t, "pgx", "postgres://a:hunter2@127.0.0.1:port/b", "valid")
	wantRefusal(t, "pgx", "postgres://a:hunter2@"+testserver.FreeAddr(t)+"/b", "connecting")
}

func TestPgBouncerIsRefused(t *testing.T) {
	on(t, only(testserver.Postgres), func(r *rig) {
		for _, mode := range []string{"transaction", "session"} {
			// With one backend and no reset, the query below sees whatever the feed left.
			pooled := testserver.StartPgBouncer(r, r.db, "pool_mode="+mode, "default_pool_size=1", "server_reset_query=")
			wantRefusal(r.T, pooled.Driver, pooled.URL, "connect the feed to PostgreSQL's own host and port")
			var leftoverCount int
			assert.NoError(r, pooled.Open().QueryRow(`SELECT (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
				+ (SELECT count(*) FROM pg_prepared_statements) + current_setting('idle_session_timeout')::int`).Scan(&leftoverCount))
			assert.Equal(r, leftoverCount+r.slots(), 0)
		}
	})
}

// Each error names the next grant, and those are enough.
func TestGrants(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		r.exec("CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES item (id) ON DELETE CASCADE)", "INSERT INTO child VALUES (2)")
		user := "u" + r.db.Name
		dsn := strings.NewReplacer("root@", user+":hunter2@", "postgres@", user+":hunter2@").Replace(r.db.DSN)
		if r.db.Engine == testserver.Postgres {
			r.exec("CREATE ROLE " + user + " LOGIN")
			wantRefusal(r.T, r.db.Driver, dsn, "ALTER ROLE ... REPLICATION")
			r.exec("ALTER ROLE " + user + " REPLICATION")
		} else {
			r.exec("CREATE USER "+user+" IDENTIFIED BY 'hunter2'", "GRANT SELECT ON "+r.db.Name+".* TO "+user)
			for _, grant := range []string{"GRANT REPLICATION CLIENT ON *.*", "GRANT REPLICATION SLAVE ON *.*", "GRANT REFERENCES ON `" + r.db.Name + "`.*"} {
				wantRefusal(r.T, r.db.Driver, dsn, grant)
				r.exec(grant + " TO " + user)
			}
			r.exec("REVOKE SELECT ON " + r.db.Name + ".* FROM " + user)
		}
		r.work(r.node(), dsn)
		r.follows("SELECT * FROM child", "DELETE FROM item WHERE id = 2")
		r.follows(first, bump)
	})
}

func TestWatchCommand(t *testing.T) {
	on(t, only(testserver.MariaDB, testserver.Postgres), func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		var stderr bytes.Buffer
		done := make(chan int, 1)
		r.reaches(r.cached, first, func() {
			r.exec(bump)
			go func() {
				done <- cli.Run(ctx, []string{"watch", "--db", r.db.URL, "--redis", r.redis, "--namespace", r.namespace}, &stderr, &stderr)
			}()
		})
		r.follows(first, bump)
		cancel()
		if code := <-done; code != 0 || !strings.Contains(stderr.String(), "feed: working") {
			r.Fatalf("exit %d: %s", code, &stderr)
		}
		for _, args := range [][]string{{"--redis", r.redis}, {"--db", r.db.URL}, {"--db", r.db.URL, "--redis", ""}, {"--db", "sqlite:a.db", "--redis", r.redis}} {
			if code := cli.Run(r.Context(), append([]string{"watch"}, args...), &stderr, &stderr); code != 2 {
				r.Errorf("%q: exit %d", args, code)
			}
		}
	})
}
