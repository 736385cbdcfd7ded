package trial

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/larder-go/larder"
)

// A cache is one instance's way to the table: a plainCache or a larderCache.
type cache interface {
	Get(ctx context.Context, id int) (int, error)
	Update(ctx context.Context, id int, write func(context.Context) error) error
	warm(ctx context.Context) error
}

// A fleet is a cache on each instance.
type fleet [2]cache

// node spreads requests over the instances, as a load balancer does.
func (f fleet) node(request int) cache { return f[request%len(f)] }

// setup describes the data that a scenario begins with.
type setup struct {
	rows, amount int
	ttl          time.Duration // by default, longer than a run
	guard, warm  bool
}

// caches fills the table, and puts this side's kind of cache in front of it.
func (s *stage) caches(ctx context.Context, o setup) (f fleet, err error) {
	if err := s.table.fill(ctx, o.rows, o.amount); err != nil {
		return f, err
	}
	if o.ttl == 0 {
		o.ttl = runLimit
	}
	for i, node := range s.nodes {
		if !s.withLarder {
			f[i] = plainCache{node.Redis(), node.Namespace() + ":plain:" + s.table.run + ":", o.ttl, s.redisTimeout, s.table}
		} else if f[i], err = newLarderCache(ctx, node, s.table, o); err != nil {
			return f, err
		}
	}
	if o.warm {
		err = f[0].warm(ctx)
	}
	return f, err
}

type larderCache struct {
	*larder.Cache[int, int]
	table *table
}

func newLarderCache(ctx context.Context, node *larder.Client, t *table, o setup) (larderCache, error) {
	options := larder.Options[int, int]{Load: t.load, TTL: o.ttl}
	if o.guard {
		options.Keys = func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				rows, err := t.all(ctx)
				if err != nil {
					yield(0, err)
				}
				for id := range rows {
					if !yield(id, nil) {
						return
					}
				}
			}
		}
	}
	c, err := larder.New(node, t.run, options)
	// A service builds its guard as it starts, so the run waits until this one answers.
	for absent := -1; err == nil && o.guard && c.Stats().Guarded == 0; absent-- {
		if _, err = c.Get(ctx, absent); errors.Is(err, larder.ErrNotFound) {
			err = nil
		}
	}
	return larderCache{c, t}, err
}

// warm fills the cache from one query, as the plain code does, so that all entries are of one age.
func (c larderCache) warm(ctx context.Context) error {
	rows, err := c.table.all(ctx)
	if err != nil {
		return err
	}
	errs := make(chan error)
	for id, amount := range rows {
		go func() {
			_, err := c.Fetch(ctx, id, nil, func(context.Context) (int, error) { return amount, nil })
			errs <- err
		}()
	}
	for range rows {
		err = errors.Join(err, <-errs)
	}
	return err
}
