package larder_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, names := context.Background(), map[int64]string{1: "apple"}

	client, err := larder.Open(ctx, larder.Config{}) // Redis: "redis://localhost:6379" joins a fleet
	check(err)
	defer client.Close()

	products, err := larder.New(client, "products", larder.Options[int64, string]{
		Load: func(_ context.Context, id int64) (string, error) { return names[id], nil }, // your query
	})
	check(err)

	fmt.Println(products.Get(ctx, 1)) // loads once, however many ask

	check(products.Update(ctx, 1, func(context.Context) error { names[1] = "pear"; return nil }))
	fmt.Println(products.Get(ctx, 1)) // on every node, from now on

	// Output:
	// apple <nil>
	// pear <nil>
}

func ExampleOpen_witness() {
	ctx := context.Background()
	db, err := sql.Open("pgx", "postgres://db.internal/shop")
	check(err)
	defer db.Close()

	client, err := larder.Open(ctx, larder.Config{Redis: "redis://cache.internal", Witness: db})
	check(err)
	defer client.Close()
}

func ExampleCache_GetMany() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()

	squares, err := larder.New(client, "squares", larder.Options[int, int]{
		LoadMany: func(_ context.Context, ids []int) (map[int]int, error) {
			fmt.Println("loading", ids)
			rows := map[int]int{}
			for _, id := range ids {
				if id > 0 { // absent rows are left out
					rows[id] = id * id
				}
			}
			return rows, nil
		},
	})
	check(err)

	fmt.Println(squares.GetMany(ctx, []int{-1, 2}))
	fmt.Println(squares.GetMany(ctx, []int{-1, 2, 3}))
	fmt.Println(squares.Get(ctx, -1))

	// Output:
	// loading [-1 2]
	// map[2:4] <nil>
	// loading [3]
	// map[2:4 3:9] <nil>
	// 0 larder: not found
}

func ExampleClient_InvalidateTags() {
	type Product struct{ Name, Brand string }
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()

	products, err := larder.New(client, "products", larder.Options[int, Product]{
		Load: func(_ context.Context, id int) (Product, error) {
			fmt.Println("loading", id)
			return Product{"product " + strconv.Itoa(id), []string{"north", "south"}[id%2]}, nil
		},
		Tags: func(_ int, p Product) []string { return []string{"brand:" + p.Brand} },
	})
	check(err)

	for range 2 {
		for id := range 2 {
			_, err := products.Get(ctx, id)
			check(err)
		}
		check(client.InvalidateTags(ctx, "brand:south"))
	}

	// Output:
	// loading 0
	// loading 1
	// loading 1
}

// A value whose loader read other caches is invalidated with them.
func Example_dependencies() {
	ctx, price := context.Background(), 10
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()

	prices, err := larder.New(client, "prices", larder.Options[int, int]{
		Load: func(context.Context, int) (int, error) { return price, nil },
	})
	check(err)
	labels, err := larder.New(client, "labels", larder.Options[int, string]{
		Load: func(ctx context.Context, id int) (string, error) {
			p, err := prices.Get(ctx, id) // under the loader's context
			return fmt.Sprintf("only $%d", p), err
		},
	})
	check(err)

	fmt.Println(labels.Get(ctx, 1))
	check(prices.Update(ctx, 1, func(context.Context) error { price = 8; return nil }))
	fmt.Println(labels.Get(ctx, 1))

	// Output:
	// only $10 <nil>
	// only $8 <nil>
}

func ExampleClient_Update() {
	ctx, names := context.Background(), map[int]string{}
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()
	products, err := larder.New(client, "products", larder.Options[int, string]{
		Load: func(_ context.Context, id int) (string, error) { return names[id], nil },
	})
	check(err)

	err = client.Update(ctx, func(context.Context) error {
		names[1] = "pear" // begin, write, commit
		return nil
	}, products.Key(1), larder.Tag("fruit"))
	switch {
	case err == nil:
		fmt.Println("written, and no node serves the old value")
	case errors.Is(err, larder.ErrPending):
		fmt.Println("written; the invalidation is being retried")
	default:
		fmt.Println("the write failed")
	}

	// Output: written, and no node serves the old value
}

// With Keys, a Bloom filter answers for keys that do not exist.
func Example_guard() {
	ctx, names := context.Background(), map[int]string{1: "apple"}
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()

	ids := slices.Collect(maps.Keys(names))
	products, err := larder.New(client, "products", larder.Options[int, string]{
		Load: func(_ context.Context, id int) (string, error) {
			if name, ok := names[id]; ok {
				return name, nil
			}
			return "", larder.ErrNotFound
		},
		Keys: func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for _, id := range ids { // SELECT id FROM products
					if !yield(id, nil) {
						return
					}
				}
			}
		},
	})
	check(err)

	for id := -1; products.Stats().Guarded == 0; id-- { // it is built in the background
		_, _ = products.Get(ctx, id)
	}
	fmt.Println(products.Get(ctx, 2))
	check(products.Update(ctx, 2, func(context.Context) error { names[2] = "pear"; return nil }))
	fmt.Println(products.Get(ctx, 2))

	// Output:
	//  larder: not found
	// pear <nil>
}

func ExampleCache_Warm() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()
	products, err := larder.New(client, "products", larder.Options[int, int]{
		Load: func(_ context.Context, id int) (int, error) { return id, nil },
	})
	check(err)

	err = products.Warm(ctx, slices.Values([]int{1, 2, 3}), larder.WarmOptions{
		Batch:    2,
		Progress: func(done int) { fmt.Println(done, "warm") },
	})
	fmt.Println("ready:", err == nil)

	// Output:
	// 2 warm
	// 3 warm
	// ready: true
}

func Example_staleFor() {
	ctx, down := context.Background(), false
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()

	rates, err := larder.New(client, "rates", larder.Options[string, float64]{
		TTL:      10 * time.Millisecond,
		StaleFor: time.Hour,
		Load: func(context.Context, string) (float64, error) {
			if down {
				return 0, errors.New("the bank is down")
			}
			return 1.25, nil
		},
	})
	check(err)

	fmt.Println(rates.Get(ctx, "EUR"))
	down = true
	time.Sleep(20 * time.Millisecond)
	fmt.Println(rates.Get(ctx, "EUR"))

	// Output:
	// 1.25 <nil>
	// 1.25 <nil>
}

func ExampleCache_Fetch() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	check(err)
	defer client.Close()
	reports, err := larder.New(client, "reports", larder.Options[int, string]{Load: larder.PerCall[int, string]})
	check(err)

	for _, title := range []string{"first", "second"} {
		fmt.Println(reports.Fetch(ctx, 2026, nil, func(context.Context) (string, error) { return title, nil }))
	}

	// Output:
	// first <nil>
	// first <nil>
}
