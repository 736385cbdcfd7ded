// Declarative caches a SQLite repository through a generated wrapper. The directives are in users.go.
//
//	go run ./examples/declarative
//
// Set LARDER_REDIS to a URL to use Redis too.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "modernc.org/sqlite"

	"github.com/larder-go/larder"
)

func main() {
	if err := run(context.Background(), os.Getenv("LARDER_REDIS")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, redisURL string) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, team TEXT)"); err != nil {
		return err
	}
	// The database is new on each run, so its namespace is too.
	client, err := larder.Open(ctx, larder.Config{Redis: redisURL, Namespace: fmt.Sprint("example", os.Getpid())})
	if err != nil {
		return err
	}
	defer client.Close()

	store := &sqlUsers{db: db}
	users, err := NewCachedUsers(client, store, CachedUsersOptions{
		Get: larder.Options[int64, User]{LocalSize: 50_000},
	})
	if err != nil {
		return err
	}

	show := func(when string) {
		u, err := users.Get(ctx, 1)
		names, _ := users.Names(ctx, "red", 10)
		fmt.Printf("%s: %v, %v; team %v; %d reads so far\n", when, u, err, names, store.reads)
	}
	show("empty")
	show("again")
	id, err := users.Create(ctx, User{Name: "Ada", Team: "red"})
	if err != nil {
		return err
	}
	show("created")
	if err := users.Rename(ctx, id, "Grace"); err != nil {
		return err
	}
	show("renamed")
	fmt.Println("hits of Get:", users.Caches.Get.Stats().LocalHits)
	return nil
}
