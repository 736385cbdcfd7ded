package sqlcache_test

import (
	"database/sql"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/sakila"
	. "github.com/larder-go/larder/internal/testing/sqltest"
)

var (
	statements = flag.Int("statements", 1500, "statements for each engine in TestDifference")
	seed       = flag.Uint64("seed", 1, "seed of TestDifference")
)

// A template is a statement, with one letter for each argument: see argument.
type template struct {
	weight             int
	engines, sql, args string
}

var sakilaReads = []template{
	{20, all, "SELECT * FROM film WHERE film_id = ?", "k"},
	{10, all, "SELECT * FROM actor WHERE actor_id = ?", "k"},
	{10, all, "SELECT * FROM rental WHERE rental_id = ?", "k"},
	{6, all, "SELECT * FROM payment WHERE payment_id = ?", "p"},
	{6, all, "SELECT * FROM city WHERE city_id = ?", "k"},
	{4, "mariadb mysql sqlite", "SELECT title FROM film_text WHERE film_id = ?", "k"},
	{4, all, "SELECT * FROM actor WHERE actor_id = ?", "n"},
	{3, all, "SELECT count(*) FROM category WHERE category_id = ?", "k"},
	{3, all, "SELECT first_name FROM actor WHERE actor_id IN (?, ?) ORDER BY actor_id", "sn"},
	{4, all, "SELECT * FROM film_category WHERE film_id = ? AND category_id = ?", "ss"},
	{4, all, "SELECT actor_id, film_id FROM film_actor WHERE actor_id = ? ORDER BY film_id", "k"},
	{4, all, "SELECT a.first_name, f.title FROM film f JOIN film_actor fa USING (film_id) JOIN actor a USING (actor_id) WHERE f.film_id = ? ORDER BY a.actor_id", "s"},
	{3, all, "SELECT title, (SELECT name FROM language l WHERE l.language_id = f.language_id) FROM film f WHERE film_id = ?", "s"},
	{2, all, "WITH c AS (SELECT * FROM city WHERE city_id < 30) SELECT c.city, k.country, k.country_id FROM c, country k WHERE k.country_id = c.country_id ORDER BY c.city_id", ""},
	{3, all, "SELECT * FROM customer_list WHERE id = ?", "s"},
	{2, all, "SELECT * FROM staff_list ORDER BY id", ""},
	{1, all, "SELECT store, manager, round(total_sales, 2) FROM sales_by_store ORDER BY store", ""},
	{2, all, "SELECT count(*), count(rental_id), max(amount) FROM payment WHERE customer_id < ?", "s"},
	{2, all, "SELECT name FROM category UNION SELECT name FROM language ORDER BY 1", ""},
	{2, "postgres", "SELECT count(*) FROM payment_p2007_01", ""},
}

var sakilaWrites = []template{
	{10, all, "UPDATE film SET title = ? WHERE film_id = ?", "tk"},
	{6, all, "UPDATE actor SET first_name = ? WHERE actor_id = ?", "tk"},
	{2, all, "UPDATE actor SET last_name = ? WHERE actor_id BETWEEN ? AND ?", "tss"},
	{3, all, "UPDATE actor SET actor_id = ? WHERE actor_id = ?", "nk"},
	{3, all, "UPDATE actor SET actor_id = ? WHERE actor_id = ?", "kn"},
	{3, all, "INSERT INTO actor (actor_id, first_name, last_name, last_update) VALUES (?, ?, 'new', '2020-01-01 00:00:00')", "nt"},
	{1, all, "INSERT INTO actor (first_name, last_name, last_update) VALUES (?, 'new', '2020-01-01 00:00:00')", "t"},
	{4, all, "DELETE FROM actor WHERE actor_id = ?", "n"},
	{2, all, "DELETE FROM rental WHERE rental_id = ?", "k"},
	{2, all, "INSERT INTO rental (rental_id, rental_date, inventory_id, customer_id, staff_id, last_update) VALUES (?, '2020-01-01 00:00:00', ?, ?, 1, '2020-01-01 00:00:00')", "kkk"},
	{3, all, "UPDATE payment SET amount = ?, rental_id = ? WHERE payment_id = ?", "skp"},
	{2, all, "UPDATE city SET city = ?, country_id = ? WHERE city_id = ?", "tsk"},
	{1, all, "UPDATE country SET country_id = 300 - country_id WHERE country_id IN (?, 300 - ?)", "ss"},
	{1, all, "UPDATE language SET language_id = 10 - language_id, name = ? WHERE language_id IN (1, 9)", "t"},
	{2, all, "UPDATE address SET phone = ? WHERE address_id = ?", "ts"},
	{1, all, "UPDATE staff SET first_name = ? WHERE staff_id = ?", "ts"},
	{2, all, "DELETE FROM film_category WHERE film_id = ?", "s"},
	{3, all, "INSERT INTO film_category (film_id, category_id, last_update) VALUES (?, ?, '2020-01-01 00:00:00')", "ss"},
	{2, "mariadb postgres sqlite", "DELETE FROM category WHERE category_id = ? RETURNING name", "k"},
	{2, mysqls, "INSERT INTO category (category_id, name) VALUES (?, ?) ON DUPLICATE KEY UPDATE name = VALUES(name)", "kt"},
	{2, "postgres sqlite", "INSERT INTO category VALUES (?, ?, '2020-01-01 00:00:00') ON CONFLICT (category_id) DO UPDATE SET name = excluded.name", "kt"},
	{2, "mariadb mysql sqlite", "REPLACE INTO film_text (film_id, title) VALUES (?, ?)", "kt"},
	{1, mysqls, "UPDATE film f JOIN language l USING (language_id) SET f.length = ? WHERE f.film_id = ?", "sk"},
	{1, "postgres", "WITH gone AS (DELETE FROM film_actor WHERE actor_id = ? AND film_id < 100 RETURNING film_id) UPDATE film SET length = 1 WHERE film_id IN (TABLE gone)", "k"},
	{1, "postgres", "INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date) VALUES (1, 1, 200, ?, '2007-01-05')", "s"},
	{1, all, "UPDATE film SET rental_duration = rental_duration % 7 + 1 WHERE film_id = 2; UPDATE actor SET last_name = first_name WHERE actor_id = 3", ""},
}

// argument makes a value: a Key, skewed towards low ones; a Small key; a New key; a Payment's key; or a Text.
func argument(random *rand.Rand, kind rune) any {
	switch kind {
	case 'k':
		return 1 + random.IntN(1+random.IntN(40))
	case 's':
		return 1 + random.IntN(5)
	case 'n':
		return 201 + random.IntN(8)
	case 'p':
		return []int{8, 33, 60, 86, 108, 146, 174, 207}[random.IntN(8)]
	}
	return strings.Repeat(string(rune('A'+random.IntN(26))), 1+random.IntN(8))
}

// drawer returns a function that draws statements for r's engine.
func (r *rig) drawer(random *rand.Rand, templates []template) func() (string, []any) {
	var urn []template
	for _, t := range templates {
		if t.sql = r.sql(t.sql); r.is(t.engines) {
			urn = append(urn, slices.Repeat([]template{t}, t.weight)...)
		}
	}
	return func() (string, []any) {
		t := urn[random.IntN(len(urn))]
		var args []any
		for _, kind := range t.args {
			args = append(args, argument(random, kind))
		}
		return t.sql, args
	}
}

// TestDifference sends random statements through two nodes, and compares each answer with the database's.
func TestDifference(t *testing.T) {
	if !sakila.Present() {
		t.Skipf("no Sakila in %s", sakila.Dir())
	}
	on(t, all, func(r *rig) {
		Check(r, sakila.Load(r.Context(), r.raw, r.Driver, 300))
		// Sakila's triggers and cascades must not keep a read by key from outliving a write to another row.
		alone, film := r.open(r.alone(), "film"), "SELECT * FROM film WHERE film_id = 1"
		Warm(r, alone, film)
		if r.exec(alone, "UPDATE film SET length = 50 WHERE film_id = 2"); !r.same(alone, film) {
			r.Fatal("a write to film 2 invalidated film 1")
		}

		nodes := []*sql.DB{r.open(r.node(), sakila.Tables...), r.open(r.node(), sakila.Tables...)}
		random := rand.New(rand.NewPCG(*seed, 0))
		drawRead, drawWrite := r.drawer(random, sakilaReads), r.drawer(random, sakilaWrites)
		var reads, hits, writes, refused int
		read := func() {
			query, args := drawRead()
			if reads++; r.same(nodes[random.IntN(2)], query, args...) {
				hits++
			}
		}
		write := func(db Querier) (err error) {
			query, args := drawWrite()
			if strings.Contains(query, "RETURNING name") {
				_, err = Dump(r.Context(), db, query, args...)
			} else {
				_, err = db.ExecContext(r.Context(), query, args...)
			}
			if writes++; err != nil {
				if text := strings.ToLower(err.Error()); !strings.Contains(text, "constraint") && !strings.Contains(text, "duplicate") {
					r.Fatalf("%s: %v", query, err)
				}
				refused++
			}
			return err
		}
		for start := time.Now(); ; {
			switch db, dice := nodes[random.IntN(2)], random.IntN(200); {
			case reads+writes >= *statements:
				r.Logf("%d statements in %v, 0 differences: %d reads, %.1f%% of them hits; %d writes, %d of them refused by a constraint",
					reads+writes, time.Since(start).Round(time.Second), reads, 100*float64(hits)/float64(reads), writes, refused)
				if hits == 0 {
					r.Fatal("nothing was cached")
				}
				return
			case dice < 5:
				_ = write(db)
			case dice < 7: // a transaction, with others' reads between its writes
				tx, err := db.Begin()
				Check(r, err)
				for n := 1 + random.IntN(3); n > 0 && err == nil; n-- {
					err = write(tx)
					query, args := drawRead()
					_, _ = Dump(r.Context(), tx, query, args...) // would fill the cache with what may be rolled back
					read()
				}
				if err != nil || random.IntN(3) == 0 {
					Check(r, tx.Rollback())
				} else {
					Check(r, tx.Commit())
				}
			default:
				read()
			}
		}
	})
}
