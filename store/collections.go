package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/larder-go/larder/internal/data"
)

// A Hash maps plain field names to values.
type Hash[T any] struct{ Key }

// NewHash returns a handle to the hash at key.
func NewHash[T any](s *Store, key string) Hash[T] { return Hash[T]{s.key(key)} }

// Get returns a field's value, and whether there is one.
func (h Hash[T]) Get(ctx context.Context, field string) (T, bool, error) {
	return one[T](ctx, h.command("hget", field))
}

// Set stores a field's value.
func (h Hash[T]) Set(ctx context.Context, field string, value T) error {
	return h.set(field, value).run(ctx).Err()
}

func (h Hash[T]) set(field string, value T) command { return withJSON(h.command("hset", field), value) }

// Add adds n to a field that holds an integer or nothing, and returns the sum.
// T must be able to hold a number.
func (h Hash[T]) Add(ctx context.Context, field string, n int64) (int64, error) {
	return h.add(field, n).run(ctx).Int64()
}

func (h Hash[T]) add(field string, n int64) command {
	c := h.command("hincrby", field, n)
	if _, err := data.Unmarshal[T]("1"); err != nil {
		return c.fail(fmt.Errorf("the handle could not read the sum: %w", err))
	}
	return c
}

// Remove removes fields, and returns how many were there.
func (h Hash[T]) Remove(ctx context.Context, fields ...string) (int64, error) {
	return h.remove(fields).count(ctx)
}

func (h Hash[T]) remove(fields []string) command {
	c := h.command("hdel")
	for _, field := range fields {
		c = c.with(field)
	}
	return c
}

// All returns every field.
func (h Hash[T]) All(ctx context.Context) (map[string]T, error) {
	c := h.command("hgetall")
	texts, err := c.run(ctx).StringSlice()
	if err != nil {
		return nil, err
	}
	all := make(map[string]T, len(texts)/2)
	for pair := range slices.Chunk(texts, 2) {
		if all[pair[0]], err = decode[T](c, pair[1]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Len returns the number of fields.
func (h Hash[T]) Len(ctx context.Context) (int64, error) { return h.command("hlen").run(ctx).Int64() }

// A List is a sequence of values. Positions count from 0 at the front, or from
// -1 at the back, and ranges include both ends.
type List[T any] struct{ Key }

// NewList returns a handle to the list at key.
func NewList[T any](s *Store, key string) List[T] { return List[T]{s.key(key)} }

// PushBack appends values.
func (l List[T]) PushBack(ctx context.Context, values ...T) error {
	_, err := withJSON(l.command("rpush"), values...).count(ctx)
	return err
}

// PushFront puts each value in turn at the front, so the last ends up first.
func (l List[T]) PushFront(ctx context.Context, values ...T) error {
	_, err := withJSON(l.command("lpush"), values...).count(ctx)
	return err
}

// PopFront removes and returns the first value, if there is one.
func (l List[T]) PopFront(ctx context.Context) (T, bool, error) {
	return one[T](ctx, l.command("lpop"))
}

// PopBack removes and returns the last value, if there is one.
func (l List[T]) PopBack(ctx context.Context) (T, bool, error) { return one[T](ctx, l.command("rpop")) }

// Range returns the values from first to last. Range(ctx, 0, -1) is all.
func (l List[T]) Range(ctx context.Context, first, last int64) ([]T, error) {
	return many[T](ctx, l.command("lrange", first, last))
}

// Trim keeps only the values from first to last.
func (l List[T]) Trim(ctx context.Context, first, last int64) error {
	return l.command("ltrim", first, last).run(ctx).Err()
}

// Len returns the number of values.
func (l List[T]) Len(ctx context.Context) (int64, error) { return l.command("llen").run(ctx).Int64() }

// A Set holds distinct members. Two are the same if their JSON is.
type Set[T any] struct{ Key }

// NewSet returns a handle to the set at key.
func NewSet[T any](s *Store, key string) Set[T] { return Set[T]{s.key(key)} }

// Add adds members, and returns how many were new.
func (s Set[T]) Add(ctx context.Context, members ...T) (int64, error) {
	return withJSON(s.command("sadd"), members...).count(ctx)
}

// Remove removes members, and returns how many were there.
func (s Set[T]) Remove(ctx context.Context, members ...T) (int64, error) {
	return withJSON(s.command("srem"), members...).count(ctx)
}

// Has reports whether member is in the set.
func (s Set[T]) Has(ctx context.Context, member T) (bool, error) {
	return withJSON(s.command("sismember"), member).run(ctx).Bool()
}

// All returns the members, in no order.
func (s Set[T]) All(ctx context.Context) ([]T, error) { return many[T](ctx, s.command("smembers")) }

// Len returns the number of members.
func (s Set[T]) Len(ctx context.Context) (int64, error) { return s.command("scard").run(ctx).Int64() }
