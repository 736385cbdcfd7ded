package sqlcache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/sqlcache"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// films makes a database and a client. A Config with a Redis URL would share the cache between nodes.
func films() (client *larder.Client, dsn string, cleanUp func()) {
	dir, err := os.MkdirTemp("", "films")
	must(err)
	dsn = filepath.Join(dir, "films.db")
	db, err := sql.Open("sqlite", dsn)
	must(err)
	_, err = db.Exec(`CREATE TABLE film (id INTEGER PRIMARY KEY, title TEXT); INSERT INTO film VALUES (1, 'Alien');
		CREATE TABLE rental (id INTEGER PRIMARY KEY, film INT REFERENCES film ON DELETE CASCADE)`)
	must(errors.Join(err, db.Close()))
	client, err = larder.Open(context.Background(), larder.Config{})
	must(err)
	return client, dsn, func() { must(errors.Join(client.Close(), os.RemoveAll(dir))) }
}

func Example() {
	client, dsn, cleanUp := films()
	defer cleanUp()

	db, err := sqlcache.Open(client, "sqlite", dsn, sqlcache.Options{Tables: []string{"film"}})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	read := func() {
		ctx, tier := larder.WithTier(context.Background())
		var title string
		must(db.QueryRowContext(ctx, "SELECT title FROM film WHERE id = ?", 1).Scan(&title))
		fmt.Println(title, "from", tier())
	}
	read()
	read()
	_, err = db.Exec("UPDATE film SET title = 'Aliens' WHERE id = 1")
	must(err)
	read()
	// Output:
	// Alien from loader
	// Alien from memory
	// Aliens from loader
}

func ExampleExplain() {
	client, dsn, cleanUp := films()
	defer cleanUp()
	db, err := sqlcache.Open(client, "sqlite", dsn, sqlcache.Options{Tables: []string{"film"}})
	must(err)
	defer db.Close()
	ctx := context.Background()

	for _, query := range []string{
		"SELECT title FROM film WHERE id = 1",
		"SELECT title FROM film JOIN rental ON rental.film = film.id",
		"DELETE FROM film WHERE id = 1",
	} {
		explanation, err := sqlcache.Explain(ctx, db, query)
		must(err)
		fmt.Println(explanation)
	}
	// Output:
	// cached by primary key of main.film
	//   main.film (id, title), by id
	// not cached: main.rental is not in Options.Tables
	// writes main.film, main.rental
	//   main.film (all columns), by id
	//   main.rental (all columns), whole table
}

func ExamplePrimaryKey() {
	client, dsn, cleanUp := films()
	defer cleanUp()
	db, err := sqlcache.Open(client, "sqlite", dsn, sqlcache.Options{})
	must(err)
	defer db.Close()
	ctx := context.Background()

	rows, err := sqlcache.PrimaryKey[int64](ctx, db, "film")
	must(err)
	titles, err := larder.New(client, "titles", larder.Options[int64, string]{
		Rows: rows,
		Load: func(ctx context.Context, id int64) (title string, err error) {
			err = db.QueryRowContext(ctx, "SELECT title FROM film WHERE id = ?", id).Scan(&title)
			if errors.Is(err, sql.ErrNoRows) {
				err = larder.ErrNotFound
			}
			return title, err
		},
	})
	must(err)

	_, err = titles.Get(ctx, 2)
	fmt.Println(errors.Is(err, larder.ErrNotFound))
	_, err = db.Exec("INSERT INTO film (title) VALUES ('Brazil')")
	must(err)
	fmt.Println(titles.Get(ctx, 2))
	// Output:
	// true
	// Brazil <nil>
}

func ExampleWithScope() {
	client, dsn, cleanUp := films()
	defer cleanUp()
	db, err := sqlcache.Open(client, "sqlite", dsn, sqlcache.Options{})
	must(err)
	defer db.Close()

	ctx := sqlcache.WithScope(context.Background()) // once for each request

	count := func() {
		var n int
		must(db.QueryRowContext(ctx, "SELECT count(*) FROM rental").Scan(&n))
		fmt.Println(n)
	}
	count()
	count() // not sent
	_, err = db.ExecContext(ctx, "INSERT INTO rental (film) VALUES (1)")
	must(err)
	count()
	// Output:
	// 0
	// 0
	// 1
}
