// Package store gives types to the Redis data structures that hold an
// application's own data: values, counters, hashes, lists, sets and sorted sets.
//
// Keys are "<namespace>:store:<key>" and values are JSON, so redis-cli and other
// languages can read them. A value that JSON would change is refused. Each
// method is one Redis command, sent once: after a network error it may or may
// not have run. For other commands, use the client's Redis with [Key.Name].
//
// Handles cost nothing to make, and are safe for concurrent use.
//
// # JSON
//
// All data packages use encoding/json's format without HTML escaping. They refuse:
//   - a string or map key that is not UTF-8 (use []byte);
//   - an unexported field that is not tagged json:"-", and two fields with one JSON name;
//   - a channel, function, complex number or interface with methods;
//   - a struct, time or []byte in an any, which would return as a map or a string;
//   - a struct that embeds a marshaller, such as time.Time, and would lose its other fields (give
//     the embedded field a name).
//
// A type's own MarshalJSON or MarshalText is trusted. Reading leaves missing fields zero.
//
// # Stored format, version 1
//
// A key is a string, hash, list, set or sorted set. Values and members are plain JSON, so a string
// member has its quotes. Hash fields are plain text. testdata/format1.json is a sample.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

// Forever is the TTL of a key that does not expire.
const Forever = larder.Forever

// A Store is the part of a client's Redis that holds plain data.
type Store struct{ server *data.Server }

// An Option configures a Store.
type Option func(*options)

type options struct{ allowEviction bool }

// AllowEviction accepts a Redis with a volatile-* maxmemory-policy, the default
// of many hosted services, where a key with a TTL can be lost before it expires.
// It also accepts one that hides its policy: check that this is not allkeys-*.
func AllowEviction() Option { return func(o *options) { o.allowEviction = true } }

// New returns c's store. Without AllowEviction, it refuses a Redis that may
// evict any key, or that hides its maxmemory-policy.
func New(ctx context.Context, c *larder.Client, opts ...Option) (*Store, error) {
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	server, err := data.Open(ctx, c, data.ExpiringKeys(o.allowEviction))
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	return &Store{server}, nil
}

// A Key has the methods that every kind of handle shares.
type Key struct {
	store *Store
	name  string
}

func (s *Store) key(key string) Key { return Key{s, s.server.Key("store:" + key)} }

// Name returns the key's whole name in Redis.
func (k Key) Name() string { return k.name }

// Exists reports whether the key holds anything.
func (k Key) Exists(ctx context.Context) (bool, error) { return k.command("exists").run(ctx).Bool() }

// Delete removes the key, and reports whether it was there.
func (k Key) Delete(ctx context.Context) (bool, error) { return k.command("unlink").run(ctx).Bool() }

// Expire gives the key a TTL, which must be positive, and reports whether the
// key was there. To remove a TTL, use Persist.
func (k Key) Expire(ctx context.Context, ttl time.Duration) (bool, error) {
	return k.expire(ttl).run(ctx).Bool()
}

func (k Key) expire(ttl time.Duration) command {
	if ttl <= 0 || ttl == Forever {
		return k.command("pexpire").fail(fmt.Errorf("the TTL is %v, and must be positive and not Forever", ttl))
	}
	return k.command("pexpire", milliseconds(ttl))
}

// milliseconds rounds up, since Redis takes 0 for "delete" or for an error.
func milliseconds(ttl time.Duration) int64 { return int64((ttl-1)/time.Millisecond) + 1 }

// Persist removes the key's TTL, and reports whether it had one.
func (k Key) Persist(ctx context.Context) (bool, error) { return k.command("persist").run(ctx).Bool() }

// TTL returns the time that the key has left, or Forever, and whether it is there.
func (k Key) TTL(ctx context.Context) (time.Duration, bool, error) {
	switch ms, err := k.command("pttl").run(ctx).Int64(); {
	case err != nil || ms == -2:
		return 0, false, err
	case ms == -1:
		return Forever, true, nil
	default:
		return time.Duration(ms) * time.Millisecond, true, nil
	}
}

// A command is built once, for running alone or in a transaction.
type command struct {
	key  Key
	args []any
	err  error // it could not be built
}

func (k Key) command(name string, args ...any) command {
	return command{key: k, args: append(append(make([]any, 0, 2+len(args)), name, k.name), args...)}
}

func (c command) fail(err error) command {
	c.err = errors.Join(c.err, err)
	return c
}

func (c command) with(args ...any) command {
	c.args = append(c.args, args...)
	return c
}

// withJSON appends values to a command.
func withJSON[T any](c command, values ...T) command {
	for _, v := range values {
		text, err := data.Marshal(v)
		if err != nil {
			return c.fail(err)
		}
		c = c.with(text)
	}
	return c
}

func (c command) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store: %s %.128q: %w", c.args[0], c.key.name, err)
}

func (c command) run(ctx context.Context) *redis.Cmd {
	if c.err != nil {
		return redis.NewCmdResult(nil, c.wrap(c.err))
	}
	cmd := c.key.store.server.Do(ctx, c.args...)
	cmd.SetErr(c.wrap(cmd.Err()))
	return cmd
}

// count runs a command that takes a list and returns a number. Redis would
// refuse an empty list.
func (c command) count(ctx context.Context) (int64, error) {
	if c.empty() {
		return 0, nil
	}
	return c.run(ctx).Int64()
}

func (c command) empty() bool { return len(c.args) == 2 && c.err == nil }

// found turns Redis's "nothing there" into false.
func found[T any](v T, err error) (T, bool, error) {
	if errors.Is(err, redis.Nil) {
		return v, false, nil
	}
	return v, err == nil, err
}

// one runs a command that returns a value or nothing.
func one[T any](ctx context.Context, c command) (T, bool, error) {
	var zero T
	c = c.fail(data.CheckType[T]()) // before a pop removes anything
	text, ok, err := found(c.run(ctx).Text())
	if !ok {
		return zero, false, err
	}
	v, err := decode[T](c, text)
	return v, err == nil, err
}

// many runs a command that returns a list of values.
func many[T any](ctx context.Context, c command) ([]T, error) {
	texts, err := c.run(ctx).StringSlice()
	if err != nil {
		return nil, err
	}
	values := make([]T, len(texts))
	for i, text := range texts {
		if values[i], err = decode[T](c, text); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func decode[T any](c command, text string) (T, error) {
	v, err := data.Unmarshal[T](text)
	if err != nil {
		return v, c.wrap(&UnreadableError{JSON: text, Err: err})
	}
	return v, nil
}

// An UnreadableError holds what Redis had in place of JSON of the handle's type.
// After a pop, it is the only copy.
type UnreadableError struct {
	JSON string
	Err  error
}

func (e *UnreadableError) Error() string { return e.Err.Error() }

// Unwrap returns the decoder's error.
func (e *UnreadableError) Unwrap() error { return e.Err }
