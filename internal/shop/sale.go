package shop

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/stock"
)

// perBuyer is the most units of one product that an account may buy.
const perBuyer = 3

// openSales joins the sale of each flash product.
func (s *Shop) openSales(ctx context.Context, t *till) error {
	products, err := s.products.list(ctx)
	if err != nil {
		return err
	}
	for _, p := range products {
		if !p.Flash {
			continue
		}
		sale, err := stock.New(ctx, s.config.Data, fmt.Sprint("product-", p.ID), stock.Options{PerBuyer: perBuyer, Hold: 30 * time.Second})
		if err != nil {
			return err
		}
		t.sales[p.ID] = sale
	}
	return s.offerStock(ctx, t)
}

// buy returns nil once the database has the order. Until the stock runs out, Redis alone answers
// the crowd, and after that this instance's memory does.
func (s *Shop) buy(ctx context.Context, sale *stock.Sale, order stock.Order) error {
	if err := sale.Reserve(ctx, order); err != nil {
		return err
	}
	// A real shop authorizes the payment here, and calls Release if that fails.
	if err := sale.Confirm(ctx, order.ID); err != nil { // puts the order on the queue
		return err
	}
	return sale.Wait(ctx, order.ID)
}

// settle takes a product's orders from the queue to the database, until ctx ends. Every instance does.
func (s *Shop) settle(ctx context.Context, t *till, product int64) error {
	return t.sales[product].Settle(ctx, func(ctx context.Context, o stock.Order) error {
		sold, err := s.record(ctx, product, o)
		if err != nil {
			return err
		}
		// The order stands whatever becomes of these two, and the job mends the ranking.
		err = errors.Join(t.ranking.Set(ctx, product, float64(sold.Sold)),
			s.notices.publish(ctx, "orders", fmt.Sprintf("%s: %d sold, %d left", sold.Name, sold.Sold, sold.Stock)))
		if err != nil {
			s.config.Data.Logger().WarnContext(ctx, "an order is recorded, but not announced", "error", err)
		}
		return nil
	}, queue.ConsumeOptions{Concurrency: 1, Timeout: time.Minute}) // so that one stuck transaction cannot stall the sale
}

// record is the database's last word on an order. It may see one twice, and if Redis has lost its
// data, too many. It returns the product as the order left it.
func (s *Shop) record(ctx context.Context, product int64, o stock.Order) (Product, error) {
	buyer, err := strconv.ParseInt(o.Buyer, 10, 64)
	if err != nil {
		return Product{}, stock.ErrRefused
	}
	db := s.config.DB
	tx, err := s.products.cached.BeginTx(ctx, nil) // so its commit invalidates the product, and the home page
	if err != nil {
		return Product{}, err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit

	// The lock on the product's row has its orders decided one at a time.
	p, err := selectOne[Product](ctx, tx, db.bind(selectProducts+` WHERE id = ?`+db.dialect.forUpdate), product)
	if err != nil {
		return p, err
	}
	var known, bought int
	err = tx.QueryRowContext(ctx, db.bind(`
		SELECT COUNT(CASE WHEN id = ? THEN 1 END), COALESCE(SUM(units), 0) FROM shop_order WHERE product_id = ? AND user_id = ?`),
		o.ID, product, buyer).Scan(&known, &bought)
	units := int64(o.Quantity)
	switch {
	case err != nil || known > 0:
		return p, err
	case p.Stock < units: // Redis offered too many: it writes off one, and the others go back on sale
		return p, stock.ErrSoldOut
	case bought+o.Quantity > perBuyer:
		return p, stock.ErrLimit
	}
	if _, err := tx.ExecContext(ctx, db.bind(`INSERT INTO shop_order VALUES (?, ?, ?, ?, ?)`), product, buyer, o.ID, units, now()); err != nil {
		return p, err
	}
	p.Stock, p.Sold = p.Stock-units, p.Sold+units
	if _, err := tx.ExecContext(ctx, db.bind(`UPDATE shop_product SET stock = ?, sold = ? WHERE id = ?`), p.Stock, p.Sold, product); err != nil {
		return p, err
	}
	return p, tx.Commit()
}

// A delivery is a row of shop_restock.
type delivery struct {
	id, product int64
	units       int
}

func (d *delivery) fields() []any { return []any{&d.id, &d.product, &d.units} }

// restock raises the database's count first, and then Redis's.
func (s *Shop) restock(ctx context.Context, t *till, product int64, units int) error {
	db := s.config.DB
	tx, err := s.products.cached.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit

	if _, err := tx.ExecContext(ctx, db.bind(`UPDATE shop_product SET stock = stock + ? WHERE id = ?`), units, product); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, db.bind(`INSERT INTO shop_restock (product_id, units) VALUES (?, ?)`), product, units); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	if err := s.offerStock(ctx, t); err != nil {
		s.config.Data.Logger().WarnContext(ctx, "a delivery is recorded, and the job will put it on sale", "error", err)
	}
	return nil
}

// offerStock tells Redis of every delivery. Each counts once, so any instance may call it at any time.
// A Redis that has lost its data then offers sold units again, which record refuses.
func (s *Shop) offerStock(ctx context.Context, t *till) error {
	deliveries, err := selectAll[delivery](ctx, s.config.DB, `SELECT id, product_id, units FROM shop_restock`)
	if err != nil {
		return err
	}
	for _, d := range deliveries {
		if sale := t.sales[d.product]; sale != nil {
			if err := sale.Add(ctx, fmt.Sprint("delivery-", d.id), d.units); err != nil {
				return err
			}
		}
	}
	return nil
}
