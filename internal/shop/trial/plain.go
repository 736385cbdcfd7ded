package trial

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// redisTimeout is how long the plain code waits for Redis: as long as Larder does.
const redisTimeout = 250 * time.Millisecond

// plainCache is cache-aside as it is usually written by hand.
type plainCache struct {
	redis   redis.UniversalClient
	prefix  string
	ttl     time.Duration
	timeout time.Duration // of each Redis command
	table   *table
}

func (c plainCache) key(id int) string { return c.prefix + strconv.Itoa(id) }

func (c plainCache) Get(ctx context.Context, id int) (int, error) {
	brief, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	amount, redisErr := c.redis.Get(brief, c.key(id)).Int()
	if redisErr == nil {
		return amount, nil
	}
	amount, err := c.table.load(ctx, id)
	if err == nil && errors.Is(redisErr, redis.Nil) {
		brief, cancel := context.WithTimeout(ctx, c.timeout)
		defer cancel()
		c.redis.Set(brief, c.key(id), amount, c.ttl) // a failure costs only another miss
	}
	return amount, err
}

func (c plainCache) Update(ctx context.Context, id int, write func(context.Context) error) error {
	if err := write(ctx); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	c.redis.Del(brief, c.key(id)) // if this fails, the old value stays until it expires
	return nil
}

func (c plainCache) warm(ctx context.Context) error {
	rows, err := c.table.all(ctx)
	if err != nil {
		return err
	}
	_, err = c.redis.Pipelined(ctx, func(p redis.Pipeliner) error {
		for id, amount := range rows {
			p.Set(ctx, c.key(id), amount, c.ttl)
		}
		return nil
	})
	return err
}
