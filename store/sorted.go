package store

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// A SortedSet is a Set whose members have scores. Ties are in the order of the
// members' JSON.
type SortedSet[T any] struct{ Key }

// A Scored is a member of a SortedSet, with its score.
type Scored[T any] struct {
	Member T
	Score  float64
}

// NewSortedSet returns a handle to the sorted set at key.
func NewSortedSet[T any](s *Store, key string) SortedSet[T] { return SortedSet[T]{s.key(key)} }

// Set gives member a score, and adds it if it is new.
func (z SortedSet[T]) Set(ctx context.Context, member T, score float64) error {
	return withJSON(z.command("zadd", score), member).run(ctx).Err()
}

// Add adds to member's score, which is 0 if it is new, and returns the sum.
func (z SortedSet[T]) Add(ctx context.Context, member T, score float64) (float64, error) {
	return withJSON(z.command("zincrby", score), member).run(ctx).Float64()
}

// Remove removes members, and returns how many were there.
func (z SortedSet[T]) Remove(ctx context.Context, members ...T) (int64, error) {
	return withJSON(z.command("zrem"), members...).count(ctx)
}

// Score returns member's score, and whether it is in the set.
func (z SortedSet[T]) Score(ctx context.Context, member T) (float64, bool, error) {
	return found(withJSON(z.command("zscore"), member).run(ctx).Float64())
}

// Rank returns member's place in Top, from 0, and whether it is in the set.
func (z SortedSet[T]) Rank(ctx context.Context, member T) (int64, bool, error) {
	return found(withJSON(z.command("zrevrank"), member).run(ctx).Int64())
}

// Top returns up to limit members, highest score first, after skipping offset of them.
func (z SortedSet[T]) Top(ctx context.Context, offset, limit int64) ([]Scored[T], error) {
	c := z.command("zrevrange", offset, offset+limit-1, "withscores")
	if offset < 0 || limit < 1 || offset+limit < 0 {
		c = c.fail(fmt.Errorf("offset is %d and limit is %d: they must be at least 0 and 1", offset, limit))
	}
	return scored[T](ctx, c)
}

// Between returns the members whose scores are from low to high, lowest first.
// Either may be infinite.
func (z SortedSet[T]) Between(ctx context.Context, low, high float64) ([]Scored[T], error) {
	return scored[T](ctx, z.command("zrangebyscore", low, high, "withscores"))
}

// Len returns the number of members.
func (z SortedSet[T]) Len(ctx context.Context) (int64, error) {
	return z.command("zcard").run(ctx).Int64()
}

func scored[T any](ctx context.Context, c command) ([]Scored[T], error) {
	texts, err := c.run(ctx).StringSlice()
	if err != nil {
		return nil, err
	}
	all := make([]Scored[T], 0, len(texts)/2)
	for pair := range slices.Chunk(texts, 2) {
		member, err := decode[T](c, pair[0])
		if err != nil {
			return nil, err
		}
		score, err := strconv.ParseFloat(pair[1], 64)
		if err != nil {
			return nil, c.wrap(err)
		}
		all = append(all, Scored[T]{member, score})
	}
	return all, nil
}
