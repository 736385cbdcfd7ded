package main

import (
	"context"
	"database/sql"
	"iter"
	"sync"
	"time"
)

// products is how many rows there are. Their ids begin at 0, and each costs 10.
const products = 1000

// database stands in for a table of prices, and counts its queries.
type database struct {
	mu      sync.Mutex
	changed map[int]int
	delay   time.Duration

	queries, running, mostAtOnce int
}

// price is SELECT price FROM products WHERE id = ?.
func (db *database) price(ctx context.Context, id int) (int, error) {
	prices, err := db.prices(ctx, []int{id})
	if len(prices) == 0 {
		return 0, sql.ErrNoRows
	}
	return prices[id], err
}

// prices is SELECT id, price FROM products WHERE id IN (...).
func (db *database) prices(_ context.Context, ids []int) (map[int]int, error) {
	db.mu.Lock()
	db.queries++
	db.running++
	db.mostAtOnce = max(db.mostAtOnce, db.running)
	db.mu.Unlock()
	time.Sleep(db.delay)

	db.mu.Lock()
	defer db.mu.Unlock()
	db.running--
	found := map[int]int{}
	for _, id := range ids {
		if price, ok := db.changed[id]; ok {
			found[id] = price
		} else if 0 <= id && id < products {
			found[id] = 10
		}
	}
	return found, nil
}

// ids is SELECT id FROM products.
func (db *database) ids(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for id := 0; id < products && yield(id, nil); id++ {
		}
	}
}

// setPrice is UPDATE products SET price = ? WHERE id = ?.
func (db *database) setPrice(_ context.Context, id, price int) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.changed == nil {
		db.changed = map[int]int{}
	}
	db.changed[id] = price
	return nil
}

// count returns the queries since it was last called.
func (db *database) count() (queries int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	queries, db.queries = db.queries, 0
	return queries
}

// peak returns the most queries that have run at once.
func (db *database) peak() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.mostAtOnce
}
