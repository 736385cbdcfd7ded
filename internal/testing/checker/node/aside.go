package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/testing/checker/history"
)

// cacheAside is the usual pattern, on one Redis: read, on a miss load and set; write, then delete.
// It is here to be caught.
type cacheAside struct {
	redis *redis.Client
	table table
}

func openCacheAside(url string, t table) (workload, func() error, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, err
	}
	client := redis.NewClient(options)
	return cacheAside{client, t}, client.Close, nil
}

func (c cacheAside) read(w *worker) history.Outcome {
	ctx, id := context.Background(), plainRows.any(w)
	if w.IntN(4) == 0 {
		id = max(w.board.Latest.Load(), plainRows.first)
	}
	return w.observe(history.Get, func() (rows, history.Outcome, error) {
		if version, err := c.redis.Get(ctx, fmt.Sprint(id)).Uint64(); err == nil {
			return rows{{id, uint32(version)}}, history.Redis, nil
		}
		list, err := c.table.load(ctx, id)
		if err != nil {
			return rows{}, history.Failed, err
		}
		c.redis.Set(ctx, fmt.Sprint(id), list[0].Version, 5*time.Minute)
		return rows{list[0]}, history.Loader, nil
	})
}

func (c cacheAside) write(w *worker) {
	id := plainRows.skewed(w)
	for range 1 + w.IntN(2) {
		written := c.table.write(id)
		w.finish(history.Invalidate, written, c.redis.Del(context.Background(), fmt.Sprint(id)).Err())
		time.Sleep(w.upTo(4 * time.Millisecond))
	}
}

func (cacheAside) hang(func(uint32)) error { return errors.New("cache-aside has no intents") }

func (cacheAside) writeIntended() (uint32, error) {
	return 0, errors.New("cache-aside has no pending invalidations")
}
