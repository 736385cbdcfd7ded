package stock_test

import (
	"context"
	"database/sql"
	"fmt"

	_ "modernc.org/sqlite"

	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/stock"
)

// record is the database's last word on an order, with a limit of two a buyer.
func record(ctx context.Context, db *sql.DB, o stock.Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	// The update locks the item's row, so that orders are decided one at a time.
	var left, known, bought int
	err = tx.QueryRowContext(ctx, `UPDATE items SET units = units - $1 WHERE name = 'tv' RETURNING units`, o.Quantity).Scan(&left)
	if err != nil {
		return err
	}
	err = tx.QueryRowContext(ctx, `SELECT (SELECT count(*) FROM orders WHERE id = $1),
		(SELECT coalesce(sum(units), 0) FROM orders WHERE buyer = $2)`, o.ID, o.Buyer).Scan(&known, &bought)
	switch {
	case err != nil || known > 0:
		return err // nil for an order that is here already
	case left < 0:
		return stock.ErrSoldOut
	case bought+o.Quantity > 2:
		return stock.ErrLimit
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2, $3)`, o.ID, o.Buyer, o.Quantity); err != nil {
		return err
	}
	return tx.Commit()
}

func createTables(db *sql.DB, units int) error {
	_, err := db.Exec(fmt.Sprintf(`CREATE TABLE items (name text PRIMARY KEY, units int);
		CREATE TABLE orders (id text PRIMARY KEY, buyer text, units int);
		CREATE INDEX by_buyer ON orders (buyer);
		INSERT INTO items VALUES ('tv', %d)`, units))
	return err
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	db, _ := sql.Open("sqlite", ":memory:")
	defer db.Close()
	db.SetMaxOpenConns(1)
	if err := createTables(db, 3); err != nil {
		panic(err)
	}

	sale, err := stock.New(ctx, client, "tv", stock.Options{PerBuyer: 2})
	if err != nil {
		panic(err)
	}
	defer sale.Close()
	if err := sale.Add(ctx, "opening", 3); err != nil {
		panic(err)
	}
	settled := make(chan error)
	go func() {
		settled <- sale.Settle(ctx, func(ctx context.Context, o stock.Order) error {
			return record(ctx, db, o)
		}, queue.ConsumeOptions{})
	}()

	buy := func(o stock.Order) error {
		if err := sale.Reserve(ctx, o); err != nil {
			return err
		}
		// Authorize the payment here, and Release if that fails.
		if err := sale.Confirm(ctx, o.ID); err != nil {
			return err
		}
		return sale.Wait(ctx, o.ID) // nil: the order is final
	}
	fmt.Println(buy(stock.Order{ID: "o1", Buyer: "b1", Quantity: 2}))
	fmt.Println(buy(stock.Order{ID: "o2", Buyer: "b1"}))
	fmt.Println(buy(stock.Order{ID: "o3", Buyer: "b2", Quantity: 2}))
	cancel()
	<-settled //nolint:errcheck // it only reports the cancellation
	// Output:
	// <nil>
	// stock: over the limit for one buyer
	// stock: sold out
}
