// Command sql measures sqlcache against the same queries on a plain handle, and the change feed's delay.
package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/sakila"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func main() {
	var workloads []harness.Workload
	for _, e := range []testserver.Engine{testserver.MariaDB, testserver.Postgres} {
		workloads = append(workloads, queries(e)...)
	}
	workloads = append(workloads, newPgxWorkload())
	for _, e := range testserver.Engines {
		workloads = append(workloads, feedDelay(e, 1, 200), feedDelay(e, 20, 1000), feedDelay(e, 100, 1000))
	}
	workloads = append(workloads, scaling(testserver.MariaDB)...)
	workloads = append(workloads, scaling(testserver.Postgres)...)
	harness.Main(append(workloads, newPrecisionWorkloads()...)...)
}

const filmByKey = "SELECT film_id, title, rental_rate, length FROM film WHERE film_id = ?"

// A job is one statement, run with each of the keys from 1 to keys in turn.
type job struct {
	name, title, sql string
	keys             int
	cached           bool
	prepared         bool // once, by the caller
	inline           bool // the key is part of the text
	neverRepeats     bool // a second argument differs each time
}

func queries(e testserver.Engine) (workloads []harness.Workload) {
	for _, j := range []job{
		{name: "key", title: "Cached read by primary key", sql: filmByKey, keys: 1000, cached: true},
		{name: "prepared", title: "Cached read by primary key, prepared", sql: filmByKey, keys: 1000, cached: true, prepared: true},
		{name: "join", title: "Cached join of four tables, 16 rows at most", keys: 100, cached: true,
			sql: `SELECT c.name, count(*) FROM actor a JOIN film_actor fa USING (actor_id) JOIN film_category fc USING (film_id)
				JOIN category c USING (category_id) WHERE a.actor_id = ? GROUP BY c.name ORDER BY c.name`},
		{name: "view", title: "Cached view sales_by_film_category, 16 rows", sql: "SELECT * FROM sales_by_film_category", cached: true},
		{name: "list", title: "Cached view film_list, 997 rows", sql: "SELECT * FROM film_list", cached: true},
		{name: "write", title: "Update by primary key", sql: "UPDATE film SET length = length % 100 + 1 WHERE film_id = ?", keys: 1000},
	} {
		w := harness.Workload{
			Name: string(e) + "/" + j.name, Title: j.title + ", " + string(e), Unit: "ns/op", LowerIsBetter: true,
			Contenders: []harness.Contender{
				{Name: "sqlcache", Setup: func(t testserver.T) harness.Round {
					var tables []string
					if j.cached {
						tables = sakila.Tables
					}
					d := loaded(t, e)
					return j.round(t, d, cached(t, node(t, testserver.Namespace()), d, tables...))
				}},
				{Name: "sql.Open", Setup: func(t testserver.T) harness.Round {
					d := loaded(t, e)
					return j.round(t, d, plain(t, d))
				}},
			},
		}
		if j.name == "list" {
			w.Contenders = append(w.Contenders, harness.Contender{Name: "database/sql alone", Setup: func(t testserver.T) harness.Round {
				d := loaded(t, e)
				return j.round(t, d, canned(t, plain(t, d), j.sql))
			}})
		}
		workloads = append(workloads, w)
	}
	return append(workloads,
		overhead(e, job{name: "uncached", title: "a read by primary key of a table that is not listed", sql: filmByKey, keys: 1000}),
		overhead(e, job{name: "adhoc", title: "the same with a text never seen before", sql: filmByKey, keys: 1000, inline: true}),
		overhead(e, job{name: "missing", title: "a read of a listed table that never hits, once its misses are rationed",
			sql: filmByKey + " AND ? > 0", keys: 1000, neverRepeats: true}))
}

// overhead measures a difference that is smaller than that between two rounds, or two connections: it gives the
// handles turns on one connection, query by query, and compares the sums.
func overhead(e testserver.Engine, j job) harness.Workload {
	setup := func(t testserver.T) harness.Round {
		d := loaded(t, e)
		one := oneConnection(t, d)
		var tables []string
		if j.neverRepeats {
			tables = sakila.Tables
		}
		ops := [2]func(int, int) error{j.operation(t, d, cached(t, node(t, testserver.Namespace()), one, tables...)), j.operation(t, d, plain(t, one))}
		if j.neverRepeats {
			harness.Drive(t, 1, 3*time.Second, ops[0]) // long enough to lose one second to misses
		}
		return func(length time.Duration) harness.Result {
			var sums [2]harness.Timing
			for n := 0; sums[0].Elapsed+sums[1].Elapsed < length; n++ {
				start := time.Now()
				harness.Check(t, ops[n%2](0, n/2))
				sums[n%2] = sums[n%2].Plus(harness.Timing{Ops: 1, Elapsed: time.Since(start)})
			}
			with, without := sums[0].Nanos().Value, sums[1].Nanos().Value
			return harness.Result{Value: 100 * with / without}.With("sqlcache ns", with).With("sql.Open ns", without)
		}
	}
	return harness.Workload{
		Name: string(e) + "/" + j.name, Title: "Time for " + j.title + ", " + string(e), Unit: "% of sql.Open's", LowerIsBetter: true,
		Contenders: []harness.Contender{{Name: "sqlcache", Setup: setup}},
	}
}

// oneConnection returns d with a driver that gives every handle the same connection.
func oneConnection(t testserver.T, d *testserver.Database) *testserver.Database {
	conn, err := plain(t, d).Driver().Open(d.DSN)
	harness.Check(t, err)
	one := *d
	one.Driver += testserver.Namespace()
	sql.Register(one.Driver, lender{conn})
	return &one
}

type lender struct{ conn driver.Conn }

func (l lender) Open(string) (driver.Conn, error) { return l.conn, nil }

// serial makes texts that no handle, driver or server has seen before.
var serial int

func (j job) operation(t testserver.T, d *testserver.Database, db *sql.DB) func(worker, i int) error {
	text := sqltest.Rebind(d.Driver, j.sql)
	query := func(args ...any) (*sql.Rows, error) { return db.Query(text, args...) }
	if j.prepared {
		stmt, err := db.Prepare(text)
		harness.Check(t, err)
		query = stmt.Query
	}
	var s scanner
	return func(_, i int) error {
		var rows *sql.Rows
		var err error
		switch serial++; {
		case strings.HasPrefix(text, "UPDATE"):
			_, err = db.Exec(text, 1+i%j.keys)
			return err
		case j.inline:
			rows, err = db.Query(strings.Replace(j.sql, "?", fmt.Sprintf("%d AND %d > 0", 1+i%j.keys, serial), 1))
		case j.neverRepeats:
			rows, err = query(1+i%j.keys, serial)
		case j.keys > 0:
			rows, err = query(1 + i%j.keys)
		default:
			rows, err = query()
		}
		if err != nil {
			return err
		}
		return s.scan(rows)
	}
}

func (j job) round(t testserver.T, d *testserver.Database, db *sql.DB) harness.Round {
	op := j.operation(t, d, db)
	return func(length time.Duration) harness.Result {
		for i := range max(j.keys, 1) {
			if j.cached {
				harness.Check(t, op(0, i))
			}
		}
		return harness.Drive(t, 1, length, op).Nanos()
	}
}

// A scanner reads each integer column of one query into an int64, and each other into a string.
type scanner struct{ targets []any }

func (s *scanner) scan(rows *sql.Rows) error {
	defer rows.Close()
	if s.targets == nil {
		columns, err := rows.ColumnTypes()
		if err != nil {
			return err
		}
		for _, c := range columns {
			if strings.Contains(c.DatabaseTypeName(), "INT") {
				s.targets = append(s.targets, new(int64))
			} else {
				s.targets = append(s.targets, new(string))
			}
		}
	}
	n := 0
	for ; rows.Next(); n++ {
		if err := rows.Scan(s.targets...); err != nil {
			return err
		}
	}
	if n == 0 {
		return errors.Join(errors.New("no rows"), rows.Err())
	}
	return rows.Err()
}

var databases = map[testserver.Engine]*testserver.Database{}

// loaded returns the engine's one copy of Sakila.
func loaded(t testserver.T, e testserver.Engine) *testserver.Database {
	if databases[e] == nil {
		d := testserver.NewDatabase(t, e)
		db := plain(t, d)
		harness.Check(t, sakila.Load(context.Background(), db, d.Driver, 1<<30))
		if d.Driver == "mysql" {
			_, err := db.Exec("ANALYZE TABLE " + strings.Join(sakila.Tables, ", "))
			harness.Check(t, err)
		}
		databases[e] = d
	}
	return databases[e]
}

func node(t testserver.T, namespace string) *larder.Client {
	c, err := larder.Open(context.Background(), larder.Config{Redis: testserver.RedisURL(t), Namespace: namespace, Logger: slog.New(slog.DiscardHandler)})
	harness.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func plain(t testserver.T, d *testserver.Database) *sql.DB {
	db, err := sql.Open(d.Driver, d.DSN)
	harness.Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func cached(t testserver.T, c *larder.Client, d *testserver.Database, tables ...string) *sql.DB {
	db, err := sqlcache.Open(c, d.Driver, d.DSN, sqlcache.Options{Tables: tables})
	harness.Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
