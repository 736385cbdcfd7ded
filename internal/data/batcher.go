package data

import (
	"context"
	"errors"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/redisconn/batch"
)

// A Batcher puts a batch.Batcher before a call to Redis that can fail. A caller
// that has nobody to share with makes the call itself. Like any call of go-redis,
// that one keeps to its context's deadline, and is not cancelled once sent.
type Batcher[T any] struct {
	server *Server
	send   func(context.Context, []T) error
	shared *batch.Batcher[*call[T]]
}

type call[T any] struct {
	ctx  context.Context
	item T
	err  error
}

// NewBatcher returns a batcher whose batches weigh at most limit. send may run
// several times at once, and its error is that of every item.
func NewBatcher[T any](server *Server, limit int, send func(context.Context, []T) error) *Batcher[T] {
	b := &Batcher[T]{server: server, send: send}
	b.shared = batch.NewOverlapping(limit, b.flush)
	return b
}

// Do sends item, unless ctx ends before its turn. After an error it may still
// be on its way, and the caller must not read what send writes.
func (b *Batcher[T]) Do(ctx context.Context, item T, weight int) error {
	err := ctx.Err()
	if err != nil || b.shared.Alone(weight, func([]*call[T]) { err = b.send(ctx, []T{item}) }) {
		return err
	}
	c := &call[T]{ctx: ctx, item: item}
	if err := Submit(ctx, b.shared, c, weight); err != nil {
		return err
	}
	return c.err
}

// Close waits for the calls under way, and fails later ones with larder.ErrClosed.
func (b *Batcher[T]) Close() { b.shared.Close() }

func (b *Batcher[T]) flush(calls []*call[T]) {
	items := make([]T, 0, len(calls))
	for _, c := range calls {
		if c.err = c.ctx.Err(); c.err == nil {
			items = append(items, c.item)
		}
	}
	if len(items) == 0 {
		return
	}
	ctx, cancel := b.server.WithTimeout(context.Background())
	defer cancel()
	err := b.send(ctx, items)
	for _, c := range calls {
		if c.err == nil {
			c.err = err
		}
	}
}

// Submit is b.Do, with Larder's error for a batcher that is closed.
func Submit[T any](ctx context.Context, b *batch.Batcher[T], item T, weight int) error {
	err := b.Do(ctx, item, weight)
	if errors.Is(err, batch.ErrClosed) {
		return larder.ErrClosed
	}
	return err
}
