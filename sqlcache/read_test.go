package sqlcache_test

import (
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-go/larder"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/sqlcache"
)

func TestHitEqualsDatabase(t *testing.T) {
	tables := map[string][]string{
		"mysql": {`CREATE TABLE typed (id INT PRIMARY KEY, a BIGINT UNSIGNED, b FLOAT, c DOUBLE, d DECIMAL(9,3), e VARCHAR(9), f BLOB,
			g DATETIME(6), h TIMESTAMP NULL, i DATE, j TIME, k JSON, l BIT(3), m BOOLEAN, n ENUM('x'), o YEAR, p TINYINT UNSIGNED NOT NULL DEFAULT 1)`,
			`INSERT INTO typed VALUES (1, 18446744073709551615, 1.1, -2.5e300, 1.250, 'é', x'00ff', '2024-03-31 02:30:00.123456',
			'2024-07-01 00:00:00', '1000-01-01', '-100:00:00', '{"a": 1}', 5, true, 'x', 2001, 255)`},
		"pgx": {`CREATE TABLE typed (id int PRIMARY KEY, a bigint, b real, c float8, d numeric(9,3), e varchar(9), f bytea, g timestamp,
			h timestamptz, i date, j interval, k jsonb, l int[], m boolean, n uuid, o oid)`,
			`INSERT INTO typed VALUES (1, 9223372036854775807, 1.1, 'NaN', 1.250, 'é', '\x00ff', '2024-03-31 02:30:00.123456',
			'2024-07-01 00:00:00+05:45', 'infinity', '1 day', '{"a": 1}', '{1,NULL}', true, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 7)`},
		"sqlite": {"CREATE TABLE typed (id INTEGER PRIMARY KEY, a INT, b REAL, e TEXT, f BLOB, g DATETIME, h TIMESTAMP, m BOOLEAN, n)",
			"INSERT INTO typed VALUES (1, 9223372036854775807, 1.1, 'é', x'00ff', '2024-03-31 02:30:00.123456', '2024-07-01 00:00:00+05:45', 1, 'any')"},
	}
	on(t, all, func(r *rig) {
		Exec(r, r.raw, tables[r.Driver]...)
		Exec(r, r.raw, "INSERT INTO typed (id) VALUES (2)")
		r.exec(r.raw, "INSERT INTO typed (id, e, f) VALUES (3, '', ?)", []byte{})
		options := map[string][]string{
			"mysql":  {"", "&parseTime=false", "&sql_mode=@@sql_mode", "&parseTime=false&sql_mode=@@sql_mode", "&loc=Europe%2FBerlin", "&loc=Local&interpolateParams=true", "&columnsWithAlias=true", "&time_zone=%27%2B09%3A00%27"},
			"pgx":    {"", "&default_query_exec_mode=simple_protocol", "&timezone=Asia/Tokyo"},
			"sqlite": {"", "&_texttotime=1"},
		}[r.Driver]
		for _, option := range options { // all share the namespace, and none may get another's types
			raw, err := sql.Open(r.Driver, r.DSN+option)
			Check(r, err)
			first, second := r.openAt(r.node(), r.DSN+option, "typed"), r.openAt(r.node(), r.DSN+option, "typed")
			for _, q := range [][]any{{"SELECT * FROM typed ORDER BY id"}, {"SELECT * FROM typed WHERE id >= ? ORDER BY id", 2}, {"SELECT * FROM typed WHERE id = ?", 9}} {
				query, args := r.sql(q[0].(string)), q[1:]
				want, _ := Read(r, raw, query, args...)
				miss, _ := Read(r, first, query, args...)
				for i, got := range []string{miss, Warm(r, first, query, args...), Warm(r, second, query, args...)} {
					if got != want {
						r.Fatalf("%q, read %d of %s:\ngot:  %s\nwant: %s", option, i, query, got, want)
					}
				}
				want = r.prepared(raw, query, args...)
				if got := r.prepared(first, query, args...); got != want {
					r.Fatalf("%q, prepared %s:\ngot:  %s\nwant: %s", option, query, got, want)
				}
			}
			Check(r, raw.Close())
		}
	})
}

// prepared returns the second answer of a prepared statement.
func (r *rig) prepared(db *sql.DB, query string, args ...any) (dump string) {
	stmt, err := db.Prepare(query)
	Check(r, err)
	defer stmt.Close()
	for range 2 {
		rows, err := stmt.Query(args...) //nolint:rowserrcheck // DumpRows checks it
		Check(r, err)
		dump, err = DumpRows(rows)
		Check(r, err)
	}
	return dump
}

func TestCallersCannotEditTheCache(t *testing.T) {
	on(t, "mariadb sqlite", func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE b (x BLOB, y BLOB)", "INSERT INTO b VALUES (x'0102', x'0304')")
		db := r.open(r.alone(), "b")
		for range 3 {
			rows, err := db.Query("SELECT * FROM b")
			Check(r, err)
			names, err := rows.Columns()
			Check(r, err)
			var x, y sql.RawBytes
			rows.Next()
			Check(r, rows.Scan(&x, &y))
			x[0], names[0] = 9, "edited"
			if _ = append(x, 9); y[0] != 3 {
				r.Fatal("one column's bytes run into the next's")
			}
			Check(r, rows.Err())
			Check(r, rows.Close())
			r.same(db, "SELECT * FROM b")
		}
	})
}

func TestNeverCached(t *testing.T) {
	cases := []struct{ engines, query, reason string }{
		{all, "SELECT * FROM other", "not in Options.Tables"},
		{all, "SELECT i.n FROM item i, other", "not in Options.Tables"},
		{all, "SELECT n FROM item WHERE id IN (SELECT n FROM other)", "not in Options.Tables"},
		{all, "SELECT CURRENT_TIMESTAMP FROM item", "CURRENT_TIMESTAMP"},
		{all, "SELECT * FROM clock", "()"},
		{all, "SELECT 1", "reads no table"},
		{"mariadb mysql postgres", "SELECT * FROM item FOR UPDATE", "locking"},
		{"mariadb mysql postgres", "SELECT * FROM (SELECT * FROM item FOR UPDATE) x", "locking"},
		{"mariadb mysql postgres", "SELECT NOW() FROM item", "now()"},
		{"mariadb mysql postgres", "SELECT count(*) FROM item, information_schema.schemata", "not a table"},
		{mysqls, "SELECT * FROM item LOCK IN SHARE MODE", "locking"},
		{mysqls, "SELECT @x, n FROM item", "variable"},
		{mysqls, "SELECT SQL_NO_CACHE n FROM item", "SQL_NO_CACHE"},
		{mysqls, "SELECT UNIX_TIMESTAMP() FROM item", "unix_timestamp"},
		{mysqls, "SELECT * FROM loose", "no transactions"},
		{"postgres", "SELECT 'now'::timestamp FROM item", "present time"},
		{"postgres", "SELECT * FROM item TABLESAMPLE SYSTEM (50)", "TABLESAMPLE"},
		{"postgres", "SELECT item.extra FROM item", "not immutable"},
		{"sqlite", "SELECT date('NOW') FROM item", "present time"},
		{"sqlite", "SELECT datetime() FROM item", "datetime"},
		{"sqlite", "SELECT 1 IN other FROM item", "not in Options.Tables"},
	}
	on(t, all, func(r *rig) {
		r.items()
		chance := map[string]string{"mysql": "rand()", "pgx": "random()", "sqlite": "random()"}[r.Driver]
		Exec(r, r.raw, "CREATE TABLE other (n INT)", "CREATE VIEW clock AS SELECT "+chance+" AS x FROM item", map[string]string{
			"mysql": "CREATE TABLE loose (n INT) ENGINE=MyISAM", "sqlite": "SELECT 1",
			"pgx": "CREATE FUNCTION extra(item) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM other'",
		}[r.Driver])
		db := r.open(r.alone(), "item", "clock", "loose")
		for _, c := range cases {
			if r.is(c.engines) {
				r.neverHits(db, c.query)
				if e := r.explain(db, c.query); e.Cached || !strings.Contains(e.Reason, c.reason) {
					r.Errorf("%s: %v; want %q", c.query, e, c.reason)
				}
			}
		}
		switch r.Driver {
		case "pgx":
			r.neverHits(db, "SELECT n, ?::date FROM item", "today")
			r.neverHits(db, "SELECT n FROM item WHERE id = @id", pgx.NamedArgs{"id": 1})
		case "sqlite":
			r.neverHits(db, "SELECT n, date(?) FROM item", "now")
		}
	})
}

func TestExplain(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		db := r.open(r.alone(), append(r.shop()[3:], "PARTS")...)
		for query, want := range map[string]string{
			"SELECT * FROM sale WHERE id = 1": "cached by primary key of main.sale\n  main.sale (all columns), by id",
			"SELECT * FROM part_sums":         "cached until a write to main.maker, main.part\n  main.maker (all columns), whole table\n  main.part (all columns), whole table",
			"SELECT * FROM part":              "not cached: main.part is not in Options.Tables",
			"DELETE FROM maker":               "writes main.maker, main.note, main.part\n  main.maker (all columns), whole table\n  main.note (all columns), whole table\n  main.part (all columns), whole table",
			"DROP TABLE note":                 "invalidates everything: it changes the schema",
		} {
			if got := r.explain(db, query).String(); got != want {
				r.Errorf("%s: %q, want %q", query, got, want)
			}
		}
		r.wantInt(db, 2, "SELECT count(*) FROM note")
		if _, err := sqlcache.Explain(r.Context(), r.raw, "SELECT 1"); err == nil {
			r.Fatal("a plain handle was explained")
		}
	})
}

func TestLargeResultStreams(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE big (id INT PRIMARY KEY, s TEXT)")
		for id := range 12 {
			r.exec(r.raw, "INSERT INTO big VALUES (?, ?)", id, strings.Repeat(string(rune('a'+id)), 40_000))
		}
		db := r.open(r.alone(), "big")
		const query = "SELECT a.s FROM big a, big b WHERE a.id >= ? ORDER BY a.id"
		count := func() (n int) {
			rows, err := db.Query(r.sql(query), 0)
			Check(r, err)
			defer rows.Close()
			for last := ""; rows.Next(); n++ {
				var s string
				if Check(r, rows.Scan(&s)); len(s) != 40_000 || s < last {
					r.Fatalf("row %d is wrong", n)
				}
				last = s
			}
			Check(r, rows.Err())
			return n
		}
		first := count()
		r.exec(r.raw, "DELETE FROM big WHERE id = 0") // unseen, so only the database can know
		if second := count(); first != 144 || second != 121 {
			r.Fatalf("%d rows and then %d", first, second)
		}
	})
}

func TestSessionsDoNotShare(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		other := newRig(r.T, r.engine)
		other.items()
		other.exec(other.raw, "UPDATE item SET n = 99")
		db := r.open(r.node(), "item", "stamp")
		Warm(r, db, firstN)
		r.wantInt(other.open(r.node(), "item"), 99, firstN)

		conn := r.conn(db)
		Warm(r, conn, firstN)
		Exec(r, conn, "CREATE TEMPORARY TABLE item (id INT, n INT)", "INSERT INTO item VALUES (1, 77)")
		r.wantInt(conn, 77, firstN)
		r.wantInt(db, 10, firstN)
		Exec(r, conn, "DROP TABLE item")
		Warm(r, conn, firstN)

		switch r.Driver {
		case "mysql":
			stmt, err := conn.PrepareContext(r.Context(), bump)
			Check(r, err)
			defer stmt.Close()
			Exec(r, conn, "USE "+other.name)
			r.wantInt(conn, 99, firstN)
			r.changes(db, firstN, func() { _, err = stmt.Exec(); Check(r, err) }) // it still means the first database
			const hour = "SELECT HOUR(FROM_UNIXTIME(0)) FROM item"
			Exec(r, conn, "SET time_zone = '+01:00'")
			Warm(r, conn, hour)
			Exec(r, conn, "SET @@session.time_zone = '+02:00'")
			r.wantInt(conn, 2, hour)
			Exec(r, conn, "SET sql_select_limit = 1")
			r.changes(other.open(r.node(), "item"), "SELECT 1 FROM item WHERE id = 2", func() {
				Exec(r, conn, "USE "+other.name, "DELETE FROM item WHERE id = 2")
				r.raw = other.raw
			})
		case "pgx":
			Exec(r, conn, "SELECT set_config('search_path', 'later, public', false)")
			Warm(r, conn, firstN)
			Exec(r, db, "CREATE SCHEMA later; CREATE TABLE later.item AS SELECT 1 AS id, 55 AS n")
			r.wantInt(conn, 55, firstN)
			r.wantInt(db, 10, firstN)
			Warm(r, conn, firstN)
			Exec(r, db, "UPDATE later.item SET n = 56")
			r.wantInt(conn, 56, firstN)
		default:
			const like = "SELECT 'a' LIKE 'A' FROM item"
			Warm(r, conn, like)
			Exec(r, conn, "PRAGMA case_sensitive_like = 1")
			r.wantInt(conn, 0, like)
		}
	})
}

func TestTemporaryTablesDisturbNothing(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item", "scratch")
		Warm(r, db, allItems)
		conn := r.conn(db)
		Exec(r, conn, "CREATE TEMPORARY TABLE scratch AS SELECT * FROM item", "UPDATE scratch SET n = 0")
		r.neverHits(conn, "SELECT * FROM scratch")
		Exec(r, conn, "DROP TABLE scratch")
		if !r.same(conn, allItems) {
			r.Fatal("the entry was invalidated")
		}
	})
}

func TestDatabasesInMemoryAreEachTheirOwn(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		db := r.openAt(r.alone(), ":memory:", "item")
		a, b := r.conn(db), r.conn(db)
		Exec(r, a, "CREATE TABLE item (id INT, n INT)", "INSERT INTO item VALUES (1, 1)")
		Exec(r, b, "CREATE TABLE item (id INT, n INT)", "INSERT INTO item VALUES (1, 2)")
		Warm(r, a, firstN)
		r.wantInt(b, 2, firstN)
	})
}

func TestArgumentsTellQueriesApart(t *testing.T) {
	on(t, "sqlite postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		when := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
		query, args := "SELECT quote(?), typeof(?1) FROM item WHERE id = 1", []any{nil, "", []byte{}, []byte("1"), "1", 1, 1.0, true, false,
			when, when.In(time.FixedZone("", 3600)), sql.NullInt64{Int64: 2, Valid: true}}
		if r.Driver == "pgx" {
			query, args = "SELECT ?::int[] FROM item WHERE id = 1", []any{nil, []int{}, []int(nil), []int{1, 2}, []int{12}, []*int{nil}, [][]int{{1}, {2}}}
		}
		for _, arg := range args {
			if r.same(db, query, arg); !r.same(db, query, arg) {
				r.Errorf("not cached with %#v", arg)
			}
		}
	})
}

func TestErrorsAreTheDrivers(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		for _, q := range [][]any{{"SELECT nonsense FROM item"}, {"SELECT n FROM item WHERE id = ? AND n = ?", 1}, {"SELECT 'open"}, {"INSERT INTO item VALUES (?, 0)", 1}} {
			_, want := Dump(r.Context(), r.raw, r.sql(q[0].(string)), q[1:]...)
			if _, got := Dump(r.Context(), db, r.sql(q[0].(string)), q[1:]...); got == nil || got.Error() != want.Error() {
				r.Errorf("%s: %v, want %v", q[0], got, want)
			}
		}
		Warm(r, db, firstN)
	})
}

func TestDeadConnectionIsReplaced(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		db.SetMaxOpenConns(1)
		stmt, err := db.Prepare(bump)
		Check(r, err)
		defer stmt.Close()
		var id string
		Check(r, db.QueryRow("SELECT CONNECTION_ID()").Scan(&id))
		Exec(r, r.raw, "KILL "+id)
		WaitFor(r, "the connection to go", func() bool {
			return r.raw.QueryRow("SELECT id FROM information_schema.processlist WHERE id = "+id).Scan(&id) != nil
		})
		r.changes(db, "SELECT sum(n) FROM item", func() { _, err = stmt.Exec(); Check(r, err) })
	})
}

func TestConcurrentReadersNeverGoBack(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		r.items()
		nodes := []*sql.DB{r.open(r.node(), "item"), r.open(r.node(), "item")}
		var wg sync.WaitGroup
		for w := range 4 {
			wg.Go(func() {
				for i := range 40 {
					var floor, got int
					_, err := nodes[w%2].Exec(bump)
					query := []string{firstN, "SELECT max(n) FROM item WHERE id < 2"}[i%2]
					if floor = 10 + i + 1; err == nil {
						err = nodes[1-w%2].QueryRow(query).Scan(&got)
					}
					if err != nil || got < floor {
						r.Errorf("read %d after %d writes: %v", got, i+1, err)
						return
					}
				}
			})
		}
		wg.Wait()
		for _, db := range nodes {
			r.wantInt(db, 170, firstN)
			r.wantInt(db, 170, "SELECT max(n) FROM item WHERE id < 2")
		}
	})
}

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	c := Client(t, "", "")
	sql.Register("other", struct{ driver.Driver }{})
	for want, open := range map[string]struct {
		client *larder.Client
		driver string
		sqlcache.Options
	}{
		"client is nil":  {nil, "sqlite", sqlcache.Options{}},
		"unknown driver": {c, "missing", sqlcache.Options{}},
		"not one for":    {c, "other", sqlcache.Options{}},
		"not one name":   {c, "sqlite", sqlcache.Options{Tables: []string{"film, actor"}}},
		"Options.TTL":    {c, "sqlite", sqlcache.Options{TTL: 60}},
	} {
		if _, err := sqlcache.Open(open.client, open.driver, "", open.Options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
