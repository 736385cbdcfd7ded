package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/sakila"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

const sqlite testserver.Engine = "sqlite"

const (
	precisionReadCount  = 6000
	sakilaRentalCount   = 16049
	sakilaFilmCount     = 1000
	sakilaCustomerCount = 599
)

// application is a workload whose hits are compared with its possible hits:
// the reads for which the database's answer is what it was when last asked.
type application struct {
	name, title  string
	migration    []string
	serveRequest func(*simulation)
}

var applications = []application{
	{name: "storefront", title: "a storefront, one write in twenty", serveRequest: serveStorefrontRequest},
	{name: "accounts", title: "a multi-user application, one write in each request", serveRequest: serveAccountRequest, migration: []string{
		"ALTER TABLE customer ADD COLUMN last_seen INT",
		"CREATE TABLE api_token (token VARCHAR(50) PRIMARY KEY, customer_id INT NOT NULL)",
		"CREATE INDEX api_token_customer ON api_token (customer_id)",
		"INSERT INTO api_token SELECT email, customer_id FROM customer",
	}},
}

func serveStorefrontRequest(s *simulation) {
	film, customer := s.drawKey(sakilaFilmCount), s.drawKey(sakilaCustomerCount)
	switch s.random.IntN(80) {
	case 0:
		s.write("UPDATE film SET rental_duration = rental_duration % 7 + 1 WHERE film_id = ?", film)
	case 1:
		s.write("UPDATE customer SET first_name = ? WHERE customer_id = ?", fmt.Sprint("N", s.readCount), customer)
	case 2:
		s.rentFilm(customer)
	case 3:
		s.returnFilm()
	default:
		read := []sqltest.Statement{
			{SQL: "SELECT film_id, title, rental_rate, rental_duration FROM film WHERE film_id = ?", Args: []any{film}},
			{SQL: "SELECT inventory_id, store_id FROM inventory WHERE film_id = ? ORDER BY inventory_id", Args: []any{film}},
			{SQL: "SELECT customer_id, first_name FROM customer WHERE address_id = ?", Args: []any{customer + 4}},
			{SQL: `SELECT f.title, a.first_name, a.last_name FROM film f JOIN film_actor fa ON fa.film_id = f.film_id
				JOIN actor a ON a.actor_id = fa.actor_id WHERE f.film_id = ? ORDER BY a.actor_id`, Args: []any{film}},
			{SQL: `SELECT f.film_id, f.title, f.rental_rate FROM film f JOIN film_category fc USING (film_id)
				WHERE fc.category_id = ? ORDER BY f.title LIMIT 10 OFFSET ?`, Args: []any{s.drawKey(16), 10 * (s.drawKey(5) - 1)}},
			{SQL: "SELECT count(*) FROM rental WHERE customer_id = ? AND return_date IS NULL", Args: []any{customer}},
			{SQL: "SELECT rental_id, return_date FROM rental WHERE customer_id = ? ORDER BY rental_id DESC LIMIT 10", Args: []any{customer}},
			{SQL: `SELECT count(*) FROM inventory i JOIN rental r ON r.inventory_id = i.inventory_id
				WHERE i.film_id = ? AND r.return_date IS NULL`, Args: []any{film}},
		}
		chosen := read[s.random.IntN(len(read))]
		s.read(chosen.SQL, chosen.Args...)
	}
}

func serveAccountRequest(s *simulation) {
	customer := s.drawKey(sakilaCustomerCount)
	var token string
	harness.Check(s.t, s.plain.QueryRow(s.rebind("SELECT token FROM api_token WHERE customer_id = ?"), customer).Scan(&token))
	s.read("SELECT c.customer_id, c.first_name, c.active FROM api_token t JOIN customer c ON c.customer_id = t.customer_id WHERE t.token = ?", token)
	s.write("UPDATE customer SET last_seen = ? WHERE customer_id = ?", s.readCount, customer)
	s.read(`SELECT r.rental_id, r.return_date, f.title FROM rental r JOIN inventory i ON i.inventory_id = r.inventory_id
		JOIN film f ON f.film_id = i.film_id WHERE r.customer_id = ? ORDER BY r.rental_id DESC LIMIT 20`, customer)
	s.read(`SELECT c.last_name, count(r.rental_id) FROM customer c LEFT JOIN rental r ON r.customer_id = c.customer_id
		WHERE c.customer_id = ? GROUP BY c.last_name`, customer)
	switch s.random.IntN(20) {
	case 0:
		s.rentFilm(customer)
	case 1:
		s.returnFilm()
	}
}

// simulation runs an application's statements, and checks each read against the database.
type simulation struct {
	t             testserver.T
	driver        string
	cached, plain *sql.DB
	random        *rand.Rand
	lastAnswers   map[string]string

	readCount, hitCount, possibleHitCount int
}

func (s *simulation) rebind(query string) string { return sqltest.Rebind(s.driver, query) }

// drawKey returns a key from 1 to count, with a Zipf distribution.
func (s *simulation) drawKey(count int) int {
	return 1 + int(rand.NewZipf(s.random, 1.1, 1, uint64(count-1)).Uint64())
}

func (s *simulation) read(query string, args ...any) {
	ctx, getTier := larder.WithTier(context.Background())
	actual, err := sqltest.Dump(ctx, s.cached, s.rebind(query), args...)
	harness.Check(s.t, err)
	expected, err := sqltest.Dump(context.Background(), s.plain, s.rebind(query), args...)
	harness.Check(s.t, err)
	key := fmt.Sprint(query, args)
	if actual != expected {
		s.t.Fatalf("%s: got %s, expected %s", key, actual, expected)
	}
	if s.readCount++; s.lastAnswers[key] == expected {
		s.possibleHitCount++
	}
	if tier := getTier(); tier == larder.Memory || tier == larder.Redis {
		s.hitCount++
	}
	s.lastAnswers[key] = expected
}

func (s *simulation) write(query string, args ...any) {
	_, err := s.cached.Exec(s.rebind(query), args...)
	harness.Check(s.t, err)
}

// getClock returns a time that differs for each request.
func (s *simulation) getClock() time.Time {
	return time.Date(2020, 1, 1, 0, 0, s.readCount, 0, time.UTC)
}

func (s *simulation) rentFilm(customer int) {
	const inventoryCount = 4581
	s.write("INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id, last_update) VALUES (?, ?, ?, 1, ?)",
		s.getClock(), 1+s.random.IntN(inventoryCount), customer, s.getClock())
}

func (s *simulation) returnFilm() {
	s.write("UPDATE rental SET return_date = ? WHERE rental_id = ?", s.getClock(), 1+s.random.IntN(sakilaRentalCount))
}

func newPrecisionWorkloads() (workloads []harness.Workload) {
	for _, app := range applications {
		w := harness.Workload{Name: "precision/" + app.name, Title: "Hits in " + app.title, Unit: "% of possible hits", Once: true}
		for _, engine := range []testserver.Engine{testserver.MariaDB, testserver.MySQL, testserver.Postgres, sqlite} {
			w.Contenders = append(w.Contenders, harness.Contender{Name: string(engine), Setup: func(t testserver.T) harness.Round {
				s := newSimulation(t, engine, app)
				return func(time.Duration) harness.Result {
					for s.readCount < precisionReadCount {
						app.serveRequest(s)
					}
					return harness.Result{Value: 100 * float64(s.hitCount) / float64(s.possibleHitCount)}.
						With("% of reads", 100*float64(s.hitCount)/float64(s.readCount))
				}
			}})
		}
		workloads = append(workloads, w)
	}
	return workloads
}

// newSimulation uses a client without Redis, so that no lost lease causes a miss.
func newSimulation(t testserver.T, engine testserver.Engine, app application) *simulation {
	source := dburl.File(filepath.Join(testserver.Dir(t), "sakila.db"))
	source.DSN += "&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	if engine != sqlite {
		database := testserver.NewDatabase(t, engine)
		source = dburl.Source{Driver: database.Driver, DSN: database.DSN}
	}
	s := &simulation{t: t, driver: source.Driver, random: rand.New(rand.NewPCG(1, 0)), lastAnswers: map[string]string{}}
	s.plain = plain(t, &testserver.Database{Driver: source.Driver, DSN: source.DSN})
	harness.Check(t, sakila.Load(context.Background(), s.plain, s.driver, sakilaRentalCount))
	for _, statement := range app.migration {
		_, err := s.plain.Exec(statement)
		harness.Check(t, err)
	}
	client, err := larder.Open(context.Background(), larder.Config{})
	harness.Check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	s.cached, err = sqlcache.Open(client, source.Driver, source.DSN, sqlcache.Options{Tables: append([]string{"api_token"}, sakila.Tables...), TTL: time.Hour})
	harness.Check(t, err)
	t.Cleanup(func() { _ = s.cached.Close() })
	return s
}
