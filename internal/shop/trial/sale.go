package trial

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/stock"
)

const units = 20

// A buyFunc sells one unit under an order number, or returns stock.ErrSoldOut.
type buyFunc func(order int) error

func flashSale(ctx context.Context, s *stage) error {
	sell := plainSale
	if s.withLarder {
		sell = larderSale
	}
	var sold atomic.Int64
	err := sell(ctx, s, func(buy buyFunc) {
		s.drive(ctx, evenly(400, 500*time.Millisecond), func(i int) error {
			err := buy(i + 1) // row 0 is the stock
			if err == nil && sold.Add(1) > units {
				s.meter.add(func(p *Point) { p.Oversold++ })
			}
			if errors.Is(err, stock.ErrSoldOut) {
				return nil
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	// What the buyers were told must be what the database holds.
	rows, err := s.table.all(ctx)
	if orders := len(rows) - 1; err == nil && int64(orders) != sold.Load() {
		err = fmt.Errorf("%d buyers were told yes, and the database has %d orders", sold.Load(), orders)
	}
	return err
}

func plainSale(ctx context.Context, s *stage, crowd func(buyFunc)) error {
	caches, err := s.caches(ctx, setup{rows: 1, amount: units, warm: true})
	if err != nil {
		return err
	}
	crowd(func(order int) error {
		left, err := caches.node(order).Get(ctx, 0)
		switch {
		case err != nil:
			return err
		case left <= 0:
			return stock.ErrSoldOut
		}
		return caches.node(order).Update(ctx, 0, func(ctx context.Context) error { return s.table.sell(ctx, order, false) })
	})
	return nil
}

func larderSale(ctx context.Context, s *stage, crowd func(buyFunc)) (err error) {
	if err := s.table.fill(ctx, 1, units); err != nil {
		return err
	}
	var sales [len(s.nodes)]*stock.Sale
	for i, node := range s.nodes {
		if sales[i], err = stock.New(ctx, node, s.runner, stock.Options{}); err != nil {
			return err
		}
		defer sales[i].Close()
	}

	// Settling outlasts ctx, so that a run which is cut short still leaves no order in Redis.
	settling, stop := context.WithCancel(context.WithoutCancel(ctx))
	settled := make(chan error, len(sales))
	var settlers sync.WaitGroup
	defer func() {
		err = errors.Join(err, removeSale(settling, sales[0]))
		stop()
		settlers.Wait()
		for range sales {
			err = errors.Join(err, <-settled)
		}
	}()
	for _, sale := range sales {
		settlers.Go(func() {
			settled <- sale.Settle(settling, func(ctx context.Context, o stock.Order) error {
				order, err := strconv.Atoi(o.ID)
				if err != nil {
					return stock.ErrRefused
				}
				return s.table.sell(ctx, order, true)
			}, queue.ConsumeOptions{})
		})
	}
	if err := sales[0].Add(ctx, s.table.run, units); err != nil {
		return err
	}

	crowd(func(order int) error {
		sale, id := sales[order%len(sales)], strconv.Itoa(order)
		if err := sale.Reserve(ctx, stock.Order{ID: id, Buyer: id}); err != nil {
			return err
		}
		if err := sale.Confirm(ctx, id); err != nil {
			return err
		}
		return sale.Wait(ctx, id)
	})
	return nil
}

// removeSale deletes the sale from Redis, as soon as its last order is settled.
func removeSale(ctx context.Context, sale *stock.Sale) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for {
		if err := sale.Delete(ctx); err == nil || !sleep(ctx, step) {
			return err
		}
	}
}
