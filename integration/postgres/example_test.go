package postgres_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/integration/postgres/books"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pgxcache"
)

func Example_sqlc() {
	err := testserver.Run(func(t testserver.T) {
		ctx := context.Background()
		client := assert.Must(larder.Open(ctx, larder.Config{})) // a Redis URL would share the cache between nodes
		defer client.Close()
		pool := assert.Must(pgxpool.New(ctx, testserver.NewDatabase(t, testserver.Postgres).URL))
		defer pool.Close()
		assert.Must(pool.Exec(ctx, books.Schema))
		if err := runBookQueries(ctx, client, pool); err != nil {
			t.Fatalf("%v", err)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [{1 Austen Emma [novel]}] from loader
	// [{1 Austen Emma [novel]}] from memory
	// [{1 Austen Persuasion [novel]}] from loader
}

func runBookQueries(ctx context.Context, client *larder.Client, pool *pgxpool.Pool) error {
	db, err := pgxcache.New(ctx, client, pool, pgxcache.Options{Tables: []string{"books"}})
	if err != nil {
		return err
	}
	defer db.Close()
	queries := books.New(db) // in place of books.New(pool)

	printBooks := func() {
		ctx, getTier := larder.WithTier(ctx)
		list := assert.Must(queries.ListBooks(ctx, "Austen"))
		fmt.Println(list, "from", getTier())
	}
	id := assert.Must(queries.CreateBook(ctx, "Austen", "Emma", []string{"novel"}))
	printBooks()
	assert.Must(queries.CreateBook(ctx, "Eliot", "Middlemarch", nil)) // another author's: the list stays cached
	printBooks()
	defer printBooks()
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return queries.WithTx(tx).RenameBook(ctx, id, "Persuasion") })
}
