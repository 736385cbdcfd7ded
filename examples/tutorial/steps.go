package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/alicebob/miniredis/v2"
	_ "modernc.org/sqlite"

	"github.com/larder-go/larder"
)

func stampede(ctx context.Context, client *larder.Client, db *database) {
	db.delay = 10 * time.Millisecond
	crowd(500, func(int) (int, error) { return db.price(ctx, 1) })
	fmt.Println("500 readers at once, no cache:", db.count(), "queries")

	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.price}))
	crowd(500, func(int) (int, error) { return prices.Get(ctx, 1) })
	fmt.Println("500 readers at once, cold cache:", db.count(), "query")
}

// load tells Larder that a missing row is an answer, and no failure.
func (db *database) load(ctx context.Context, id int) (int, error) {
	price, err := db.price(ctx, id)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, larder.ErrNotFound
	}
	return price, err
}

func absent(ctx context.Context, client *larder.Client, db *database) {
	before := must(larder.New(client, "before", larder.Options[int, int]{Load: db.price}))
	inTurn(500, func(int) (int, error) { return before.Get(ctx, -1) })
	fmt.Println("one absent id 500 times, as an error:", db.count(), "queries")

	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.load}))
	inTurn(500, func(int) (int, error) { return prices.Get(ctx, -1) })
	fmt.Println("one absent id 500 times, as ErrNotFound:", db.count(), "query")
}

func guard(ctx context.Context, client *larder.Client, db *database) {
	before := must(larder.New(client, "before", larder.Options[int, int]{Load: db.load}))
	inTurn(5000, func(i int) (int, error) { return before.Get(ctx, products+i) })
	fmt.Println("5000 absent ids, no guard:", db.count(), "queries")

	prices := must(larder.New(client, "prices", larder.Options[int, int]{
		Load: db.load,
		Keys: db.ids, // SELECT id FROM products
	}))

	for id := -1; prices.Stats().Guarded == 0; id-- { // the filter is built in the background
		_, _ = prices.Get(ctx, id)
	}
	db.count()
	inTurn(5000, func(i int) (int, error) { return prices.Get(ctx, products+i) })
	fmt.Println("5000 absent ids, guarded, under 25 queries:", db.count() < 25)
}

func warm(ctx context.Context, client *larder.Client, db *database) {
	prices := must(larder.New(client, "prices", larder.Options[int, int]{
		LoadMany: db.prices, // SELECT id, price FROM products WHERE id IN (...)
		Keys:     db.ids,
		TTL:      10 * time.Minute,
	}))
	check(prices.Warm(ctx, nil, larder.WarmOptions{}))

	fmt.Println("warming 1000 rows:", db.count(), "queries")
	crowd(products, func(id int) (int, error) { return prices.Get(ctx, id) })
	fmt.Println("the first 1000 readers:", db.count(), "queries")
}

func write(ctx context.Context, client *larder.Client, db *database) {
	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.load}))
	must(prices.Get(ctx, 1))
	check(db.setPrice(ctx, 1, 11))
	fmt.Println("set to 11 behind the cache's back:", must(prices.Get(ctx, 1)))

	check(prices.Update(ctx, 1, func(ctx context.Context) error {
		return db.setPrice(ctx, 1, 12)
	}))

	fmt.Println("set to 12 inside Update:", must(prices.Get(ctx, 1)))
}

func depend(ctx context.Context, client *larder.Client, db *database) {
	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.load}))

	labels := must(larder.New(client, "labels", larder.Options[int, string]{
		Load: func(ctx context.Context, id int) (string, error) {
			price, err := prices.Get(ctx, id) // under the loader's context
			return fmt.Sprintf("only %d!", price), err
		},
	}))

	fmt.Println("the label:", must(labels.Get(ctx, 1)))
	check(prices.Update(ctx, 1, func(ctx context.Context) error { return db.setPrice(ctx, 1, 8) }))
	fmt.Println("the label, once the price is 8:", must(labels.Get(ctx, 1)))
}

func fleet(ctx context.Context, _ *larder.Client, db *database) {
	redis := must(miniredis.Run())
	defer redis.Close()

	seenByOther := func(redisURL string, id int) int {
		a, b := open(redisURL, nil), open(redisURL, nil)
		defer a.Close()
		defer b.Close()
		here := must(larder.New(a, "prices", larder.Options[int, int]{Load: db.load}))
		there := must(larder.New(b, "prices", larder.Options[int, int]{Load: db.load}))
		must(there.Get(ctx, id)) // now it is in b's memory
		check(here.Update(ctx, id, func(ctx context.Context) error { return db.setPrice(ctx, id, 12) }))
		return must(there.Get(ctx, id))
	}

	fmt.Println("set to 12 on another node, no Redis:", seenByOther("", 1))
	fmt.Println("set to 12 on another node, with Redis:", seenByOther("redis://"+redis.Addr(), 2))
}

func outage(ctx context.Context, _ *larder.Client, db *database) {
	redis := must(miniredis.Run())
	client := open("redis://"+redis.Addr(), nil)
	defer client.Close()
	db.delay = 20 * time.Millisecond

	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.load, MaxLoads: 4}))
	redis.Close()
	crowd(100, func(id int) (int, error) { return prices.Get(ctx, id) })

	fmt.Println("100 readers with Redis down:", db.peak(), "queries at once")
	fmt.Println("a price with Redis down:", must(prices.Get(ctx, 1)))
}

func witness(ctx context.Context, _ *larder.Client, db *database) {
	directory := must(os.MkdirTemp("", "larder-tutorial-"))
	defer os.RemoveAll(directory)
	pool := must(sql.Open("sqlite", filepath.Join(directory, "shop.db")+"?_pragma=busy_timeout(5000)"))
	defer pool.Close()
	redis := must(miniredis.Run())

	client := open("redis://"+redis.Addr(), pool)
	defer client.Close()
	prices := must(larder.New(client, "prices", larder.Options[int, int]{Load: db.load}))
	crowd(100, func(id int) (int, error) { return prices.Get(ctx, id) })
	db.count()

	redis.Close()
	time.Sleep(2 * time.Second) // twice as long as a lease from Redis
	crowd(100, func(id int) (int, error) { return prices.Get(ctx, id) })
	fmt.Println("100 readers with Redis down:", db.count(), "queries")
}
