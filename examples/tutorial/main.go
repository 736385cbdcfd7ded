// Command tutorial adds one protection at a time to a table of prices, and prints the effect of
// each. docs/tutorial.md walks through it.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/larder-go/larder"
)

func main() {
	for i, step := range []func(context.Context, *larder.Client, *database){
		stampede, absent, guard, warm, write, depend, fleet, outage, witness,
	} {
		fmt.Printf("Step %d\n", i+1)
		client := open("", nil)
		step(context.Background(), client, &database{})
		check(client.Close())
	}
}

// open returns a node. Without a Redis URL, its caches stay in this process.
func open(redis string, witness *sql.DB) *larder.Client {
	return must(larder.Open(context.Background(), larder.Config{
		Redis:          redis,
		Witness:        witness,
		NeverRollsBack: true, // for miniredis alone: leave it out on a real server
		Logger:         slog.New(slog.DiscardHandler),
	}))
}

// crowd makes n reads at the same time.
func crowd(n int, read func(i int) (int, error)) {
	var readers sync.WaitGroup
	for i := range n {
		readers.Go(func() {
			if _, err := read(i); !errors.Is(err, larder.ErrOverloaded) {
				check(err)
			}
		})
	}
	readers.Wait()
}

// inTurn makes n reads, one after another, for ids that do not exist.
func inTurn(n int, read func(i int) (int, error)) {
	for i := range n {
		if _, err := read(i); err == nil {
			panic("an absent id was found")
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
