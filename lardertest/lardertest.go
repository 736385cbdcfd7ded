// Package lardertest gives unit tests a Larder client in one line:
//
//	client, clock := lardertest.New(t)
//
// The client is the real one, on a Redis inside the test's process, so there is nothing to install
// and nothing is shared between tests. Caches work on it, and so do the packages built on a client.
//
// Unlike in production, opening a client and taking the first lock do not wait for earlier leases
// to expire, and a read waits for a slow Redis instead of calling the loader after 250 ms. A test
// fails if closing its client reports unsent invalidations. Advancing the clock also advances
// Redis's TIME.
package lardertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/clock"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/embedded"
)

// New returns a client on an empty Redis of its own, and the clock by which its entries expire.
// The client logs to the test's output, and is closed when the test ends.
func New(t testing.TB) (*larder.Client, *Clock) {
	t.Helper()
	f := NewFleet(t)
	return f.Client(), f.Clock
}

// Fleet is an empty Redis that several clients share, to test what one node sees of another's writes.
type Fleet struct {
	// Clock is the clock of the Redis and of all its clients.
	Clock *Clock

	t testing.TB
}

// NewFleet starts a Redis, which is stopped when the test ends.
func NewFleet(t testing.TB) *Fleet {
	t.Helper()
	redis, err := embedded.Start()
	if err != nil {
		t.Fatalf("lardertest: %v", err)
	}
	t.Cleanup(redis.Close)
	return &Fleet{Clock: &Clock{redis: redis}, t: t}
}

// Client returns a new node of the fleet, with a local tier of its own. It is closed when the test
// that made the fleet ends, if not before.
func (f *Fleet) Client() *larder.Client {
	f.t.Helper()
	// No earlier lease can exist on a Redis this new, and a slow reply from it is a busy machine, not an outage.
	options := bridge.Options{Clock: &f.Clock.clients, NewServer: true, LongTimeouts: true}
	ctx := context.Background()
	client, err := bridge.Open(ctx, larder.Config{
		Redis:          f.Clock.redis.URL(),
		NeverRollsBack: true,
		Logger:         slog.New(slog.NewTextHandler(f.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}, options)
	if err != nil {
		f.t.Fatalf("lardertest: %v", err)
	}
	f.t.Cleanup(func() {
		if err := client.Close(); err != nil {
			f.t.Errorf("lardertest: closing the client: %v", err)
		}
	})
	if err := data.OnNewEmbedded(ctx, client); err != nil {
		f.t.Fatalf("lardertest: %v", err)
	}
	return client
}

// Clock is the time by which entries expire. It runs with the real time, plus what Advance has added.
// It is safe for concurrent use.
type Clock struct {
	clients clock.Clock
	redis   *embedded.Server
}

// Advance ages every entry by d, in memory and in Redis, before it returns. It panics if d is
// negative. Time-outs, contexts and time.Now are not affected.
func (c *Clock) Advance(d time.Duration) {
	if d < 0 {
		panic("lardertest: a clock cannot go back")
	}
	c.clients.Advance(d)
	c.redis.Advance(d)
}

// Now returns the time that the clock shows.
func (c *Clock) Now() time.Time { return time.Unix(0, c.clients.Now()) }
