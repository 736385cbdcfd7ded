package main

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// scaling times results of 1 to 100,000 rows, IN lists of 1 to 10,000 keys, and new texts of as many terms.
// The largest result is not cached.
func scaling(e testserver.Engine) []harness.Workload {
	rows := func(_ string, n int) (string, []any) {
		return fmt.Sprint("SELECT id, label FROM counted WHERE id <= ", n), nil
	}
	list := func(driver string, n int) (string, []any) {
		marks, args := make([]string, n), make([]any, n)
		for i := range n {
			if marks[i], args[i] = "?", i+1; driver == "pgx" {
				marks[i] = fmt.Sprint("$", i+1)
			}
		}
		return "SELECT id, label FROM counted WHERE id IN (" + strings.Join(marks, ", ") + ")", args
	}
	terms := func(_ string, n int) (string, []any) {
		return "SELECT id, label FROM counted WHERE id = 1 AND label NOT IN (" + strings.Repeat("'another label', ", n) + "'" + novel + "')", nil
	}
	return []harness.Workload{
		sizes(e, "rows", "A result of so many rows", 100_000, rows),
		sizes(e, "in", "An IN list of so many keys", 10_000, list),
		sizes(e, "text", "A text never seen before, of so many literals", 10_000, terms),
	}
}

// novel, in a text, stands for a number that is new each time.
const novel = "NOVEL"

// sizes has a column for each power of ten, and shares a round among them. Its value is the time for the largest.
func sizes(e testserver.Engine, name, title string, largest int, query func(driver string, n int) (string, []any)) harness.Workload {
	contender := func(name string, open func(testserver.T, *testserver.Database) *sql.DB) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			d := counted(t, e)
			db := open(t, d)
			return func(length time.Duration) (result harness.Result) {
				for n := 1; n <= largest; n *= 10 {
					text, args := query(d.Driver, n)
					before, after, isNovel := strings.Cut(text, novel)
					var s scanner
					op := func(int, int) error {
						if serial++; isNovel {
							text = fmt.Sprint(before, serial, after)
						}
						rows, err := db.Query(text, args...)
						if err != nil {
							return err
						}
						return s.scan(rows)
					}
					harness.Check(t, op(0, 0))
					result.Value = harness.Drive(t, 1, length/6, op).Nanos().Value / 1000
					if n < largest {
						result = result.With(fmt.Sprint("µs for ", n), result.Value)
					}
				}
				return result
			}
		}}
	}
	return harness.Workload{
		Name: string(e) + "/" + name, Title: title + ", " + string(e), Unit: fmt.Sprint("µs for ", largest), LowerIsBetter: true,
		Contenders: []harness.Contender{
			contender("sqlcache", func(t testserver.T, d *testserver.Database) *sql.DB {
				return cached(t, node(t, testserver.Namespace()), d, "counted")
			}),
			contender("sqlcache, not listed", func(t testserver.T, d *testserver.Database) *sql.DB {
				return cached(t, node(t, testserver.Namespace()), d)
			}),
			contender("sql.Open", plain),
		},
	}
}

var countedIn = map[testserver.Engine]*testserver.Database{}

// counted returns the engine's one database with a table of 100,000 rows.
func counted(t testserver.T, e testserver.Engine) *testserver.Database {
	if countedIn[e] == nil {
		d, numbers, analyze := testserver.NewDatabase(t, e), "seq_1_to_100000", "ANALYZE TABLE counted"
		if e == testserver.Postgres {
			numbers, analyze = "generate_series(1, 100000) AS seq", "ANALYZE counted"
		}
		db := plain(t, d)
		for _, statement := range []string{
			"CREATE TABLE counted (id INT PRIMARY KEY, label VARCHAR(20))",
			"INSERT INTO counted SELECT seq, CONCAT('row ', seq) FROM " + numbers,
			analyze,
		} {
			_, err := db.Exec(statement)
			harness.Check(t, err)
		}
		countedIn[e] = d
	}
	return countedIn[e]
}
