package store

import (
	"context"
	"fmt"
	"time"
)

// A Value is a Redis string that holds one T.
type Value[T any] struct{ Key }

// NewValue returns a handle to the value at key.
func NewValue[T any](s *Store, key string) Value[T] { return Value[T]{s.key(key)} }

// Get returns the value, and whether there is one.
func (v Value[T]) Get(ctx context.Context) (T, bool, error) { return one[T](ctx, v.command("get")) }

// Set stores value for ttl. With 0 or Forever it does not expire.
func (v Value[T]) Set(ctx context.Context, value T, ttl time.Duration) error {
	return v.set(value, ttl).run(ctx).Err()
}

// SetIfAbsent is Set unless the key exists. It reports whether it stored value.
func (v Value[T]) SetIfAbsent(ctx context.Context, value T, ttl time.Duration) (bool, error) {
	_, stored, err := found(v.set(value, ttl).with("nx").run(ctx).Text())
	return stored, err
}

// Take removes the value and returns it, to one caller only.
func (v Value[T]) Take(ctx context.Context) (T, bool, error) { return one[T](ctx, v.command("getdel")) }

func (v Value[T]) set(value T, ttl time.Duration) command {
	c := withJSON(v.command("set"), value)
	switch {
	case ttl == 0 || ttl == Forever:
		return c
	case ttl < 0:
		return c.fail(fmt.Errorf("the TTL is %v, and must not be negative", ttl))
	}
	return c.with("px", milliseconds(ttl))
}

// A Counter is a Value that can be added to atomically. An absent one counts from 0.
type Counter struct{ Value[int64] }

// NewCounter returns a handle to the counter at key.
func NewCounter(s *Store, key string) Counter { return Counter{NewValue[int64](s, key)} }

// Add adds n, which may be negative, and returns the sum. The TTL stays as it is.
func (c Counter) Add(ctx context.Context, n int64) (int64, error) {
	return c.command("incrby", n).run(ctx).Int64()
}
