// Package ratelimit limits how often something may happen for each key, across all
// processes that share a Redis. No interval of one period has more than the limit.
//
// # Stored format, version 1
//
// larder:ratelimit:{<name>}:<key> is a string with a TTL of one period. It holds the total, the
// newest "<time> <count>", and then the others, oldest first. Times are Unix milliseconds by
// Redis's clock. Requests in the same 64th of a period expire together, with the last. A key of
// over 63 bytes is replaced by its SHA-256. There is no version field, and other text counts as
// empty.
package ratelimit

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

//go:embed allow.lua
var allowSource string

var allowScript = data.NewScript(allowSource)

const (
	maxBatch = 256 // requests in one call
	maxLimit = 1_000_000_000
	// maxPlainKey is the length above which a key is stored as its digest, which is longer and so cannot collide with a plain one.
	maxPlainKey = 63
)

// Options configures a limit. Give every process the same.
type Options struct {
	// Limit is how many requests a key may make in any Period: 1 to 1,000,000,000.
	Limit int
	// Period is the length of the sliding window: at least 1 ms.
	Period time.Duration
	// FailOpen makes Handler serve requests while Redis cannot be asked. By default it responds with 503.
	FailOpen bool
	// AllowEviction accepts a Redis with a volatile-* maxmemory-policy, which forgets counts when it
	// is full. It also accepts one that hides its policy.
	AllowEviction bool
}

// A Result is the decision on one request.
type Result struct {
	Allowed bool
	// Remaining is how many more requests the key may make now. It is 0 if this one was denied.
	Remaining int
	// RetryAfter is how long until a denied request would be allowed, if the key makes no other.
	RetryAfter time.Duration
}

// A Limiter is one named limit. It is safe for concurrent use.
type Limiter struct {
	server  *data.Server
	name    string
	prefix  string
	options Options
	batcher *data.Batcher[*request]
	failing atomic.Bool // Handler's last call to Redis failed
}

type request struct {
	key   string
	cost  int
	reply int64 // see allow.lua
}

// New returns the named limiter, which must be closed before c is. Without
// Options.AllowEviction, it refuses a Redis that may evict keys with a TTL.
func New(ctx context.Context, c *larder.Client, name string, o Options) (*Limiter, error) {
	if o.Limit < 1 || o.Limit > maxLimit || o.Period < time.Millisecond {
		return nil, fmt.Errorf("ratelimit: Options.Limit is %d and Period is %v: they must be 1 to %d, and at least 1ms", o.Limit, o.Period, maxLimit)
	}
	if err := data.CheckName(name); err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	server, err := data.Open(ctx, c, data.ExpiringKeys(o.AllowEviction))
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	// With one hash tag, a script can decide a batch of keys in a cluster too.
	l := &Limiter{server: server, name: name, prefix: server.Key("ratelimit:{" + name + "}:"), options: o}
	l.batcher = data.NewBatcher(server, maxBatch, l.decideBatch)
	return l, nil
}

// Close waits for the calls in flight, and fails later ones with larder.ErrClosed.
func (l *Limiter) Close() error {
	l.batcher.Close()
	return nil
}

// Allow counts one request of key, unless that would exceed the limit. Concurrent calls share a
// round trip. After an error the request is not allowed, and may or may not have been counted.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	return l.AllowN(ctx, key, 1)
}

// AllowN is Allow for n requests, all or none. n must be 1 to Options.Limit.
func (l *Limiter) AllowN(ctx context.Context, key string, n int) (Result, error) {
	if n < 1 || n > l.options.Limit {
		return Result{}, fmt.Errorf("ratelimit %s: n is %d, and must be 1 to Options.Limit (%d)", l.name, n, l.options.Limit)
	}
	if len(key) > maxPlainKey {
		key = fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
	}
	r := &request{key: l.prefix + key, cost: n}
	if err := l.batcher.Do(ctx, r, 1); err != nil {
		return Result{}, fmt.Errorf("ratelimit %s: %w", l.name, err)
	}
	if r.reply < 0 {
		return Result{RetryAfter: time.Duration(-r.reply) * time.Millisecond}, nil
	}
	return Result{Allowed: true, Remaining: int(r.reply)}, nil
}

func (l *Limiter) decideBatch(ctx context.Context, requests []*request) error {
	keys, args := make([]string, len(requests)), make([]any, 2+len(requests))
	args[0], args[1] = l.options.Limit, (l.options.Period + time.Millisecond - 1).Milliseconds()
	for i, r := range requests {
		keys[i], args[2+i] = r.key, r.cost
	}
	replies, err := l.server.Run(ctx, allowScript, keys, args...).Int64Slice()
	for i, reply := range replies {
		requests[i].reply = reply
	}
	return err
}
