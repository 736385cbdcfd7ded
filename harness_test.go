package larder_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/clock"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A rig is the nodes of one namespace, on one clock that a test can advance.
type rig struct {
	t      *testing.T
	cfg    larder.Config
	clock  clock.Clock
	size   int            // the LocalSize of caches that set none
	steady bool           // its namespace is new and its Redis never fails, so nodes need not allow for either
	only   *larder.Client // without Redis, every node is this one
}

func newRig(t *testing.T, url string) *rig {
	return &rig{t: t, cfg: larder.Config{Redis: url, Namespace: testserver.Namespace(), Logger: slog.New(slog.DiscardHandler)}}
}

func steadyRig(t *testing.T, url string) *rig {
	r := newRig(t, url)
	r.steady = true
	return r
}

// onRedis makes a parallel test's rig on the shared server.
func onRedis(t *testing.T) *rig {
	t.Parallel()
	return steadyRig(t, testserver.RedisURL(t))
}

// everywhere runs one test of behaviour in every configuration.
func everywhere(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("process", func(t *testing.T) { t.Parallel(); test(t, newRig(t, "")) })
	t.Run("two tiers", func(t *testing.T) { test(t, onRedis(t)) })
	t.Run("Redis only", func(t *testing.T) { r := onRedis(t); r.size = -1; test(t, r) })
	t.Run("cluster", func(t *testing.T) { t.Parallel(); test(t, steadyRig(t, testserver.ClusterURL(t))) })
}

func (r *rig) node() *larder.Client { return r.nodeAt(r.cfg.Redis) }

func (r *rig) nodeAt(url string) *larder.Client {
	r.t.Helper()
	if r.only != nil {
		return r.only
	}
	cfg := r.cfg
	cfg.Redis = url
	c, err := bridge.Open(r.t.Context(), cfg, bridge.Options{Clock: &r.clock, NewServer: r.steady, LongTimeouts: r.steady})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = c.Close() })
	if url == "" {
		r.only = c
	}
	return c
}

func cacheOn[K comparable, V any](r *rig, c *larder.Client, name string, o larder.Options[K, V]) *larder.Cache[K, V] {
	r.t.Helper()
	if o.LocalSize == 0 {
		o.LocalSize = r.size
	}
	cache, err := larder.New(c, name, o)
	if err != nil {
		r.t.Fatal(err)
	}
	return cache
}

// pair returns one cache as two nodes see it.
func pair[K comparable, V any](r *rig, o larder.Options[K, V]) (a, b *larder.Cache[K, V]) {
	r.t.Helper()
	if a = cacheOn(r, r.node(), "c", o); r.only != nil {
		return a, a
	}
	return a, cacheOn(r, r.node(), "c", o)
}

// A table stands for the database.
type table struct {
	mu    sync.Mutex
	rows  map[int]string
	loads atomic.Int64 // keys asked for
	stall atomic.Pointer[stall]
}

// A stall holds a load back after it has read its row.
type stall struct{ reached, release chan struct{} }

func newTable(rows ...string) *table {
	db := &table{rows: map[int]string{}}
	for i, row := range rows {
		db.rows[i+1] = row
	}
	return db
}

func (db *table) set(id int, row string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows[id] = row
}

func (db *table) stallNext() *stall {
	s := &stall{make(chan struct{}), make(chan struct{})}
	db.stall.Store(s)
	return s
}

func (db *table) load(ctx context.Context, id int) (string, error) {
	rows, err := db.loadMany(ctx, []int{id})
	if row, ok := rows[id]; ok || err != nil {
		return row, err
	}
	return "", larder.ErrNotFound
}

func (db *table) loadMany(ctx context.Context, ids []int) (map[int]string, error) {
	db.loads.Add(int64(len(ids)))
	found := map[int]string{}
	db.mu.Lock()
	for _, id := range ids {
		if row, ok := db.rows[id]; ok {
			found[id] = row
		}
	}
	db.mu.Unlock()
	if s := db.stall.Swap(nil); s != nil {
		close(s.reached)
		select {
		case <-s.release:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return found, nil
}

func (db *table) options() larder.Options[int, string] {
	return larder.Options[int, string]{Load: db.load}
}

func (db *table) wantLoads(t *testing.T, want int) {
	t.Helper()
	if got := db.loads.Load(); got != int64(want) {
		t.Fatalf("%d loads, want %d", got, want)
	}
}

func wantValue[K, V comparable](t *testing.T, c *larder.Cache[K, V], key K, want V) {
	t.Helper()
	if got, err := c.Get(t.Context(), key); got != want || err != nil {
		t.Fatalf("Get(%v) = %v, %v; want %v", key, got, err, want)
	}
}

func wantError[K comparable, V any](t *testing.T, c *larder.Cache[K, V], key K, want error) {
	t.Helper()
	if got, err := c.Get(t.Context(), key); !errors.Is(err, want) {
		t.Fatalf("Get(%v) = %v, %v; want error %v", key, got, err, want)
	}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tierOf reads key, and returns which tier answered.
func tierOf[K comparable, V any](t *testing.T, c *larder.Cache[K, V], key K) larder.Tier {
	t.Helper()
	ctx, tier := larder.WithTier(t.Context())
	if _, err := c.Get(ctx, key); err != nil && !errors.Is(err, larder.ErrNotFound) {
		t.Fatal(err)
	}
	return tier()
}

// waitFor polls for what no signal announces.
func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// warm reads key until memory answers.
func warm[K comparable, V any](t *testing.T, c *larder.Cache[K, V], key K) {
	t.Helper()
	waitFor(t, "a hit in memory", func() bool { return tierOf(t, c, key) == larder.Memory })
}

type outcome struct {
	value string
	err   error
}

// getLater starts a Get, whose outcome arrives on the channel.
func getLater(ctx context.Context, c *larder.Cache[int, string], key int) <-chan outcome {
	out := make(chan outcome, 1)
	go func() {
		v, err := c.Get(ctx, key)
		out <- outcome{v, err}
	}()
	return out
}

// A watched context tells when a read under it has begun to wait.
type watched struct {
	context.Context
	once    sync.Once
	waiting chan struct{}
}

func (w *watched) Done() <-chan struct{} {
	w.once.Do(func() { close(w.waiting) })
	return w.Context.Done()
}

// joinLater is getLater, and returns once the Get waits, or is over.
func joinLater(ctx context.Context, c *larder.Cache[int, string], key int) <-chan outcome {
	w := &watched{Context: ctx, waiting: make(chan struct{})}
	out := getLater(w, c, key)
	select {
	case <-w.waiting:
	case got := <-out:
		done := make(chan outcome, 1)
		done <- got
		return done
	}
	return out
}
