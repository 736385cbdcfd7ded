package lock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
)

func TestMain(m *testing.M) { dt.Main(m) }

func node(t *testing.T, site dt.Site) *lock.Locker {
	t.Helper()
	l, err := lock.New(t.Context(), site.Open(t))
	dt.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func take(t *testing.T, l *lock.Locker, name string) *lock.Lock {
	t.Helper()
	held, err := l.Lock(dt.Context(t), name)
	dt.Check(t, err)
	return held
}

// line returns the places in line for a name: each one's ticket, deadline, serial number, tokens and neighbours.
func line(t *testing.T, c *larder.Client, name string) (all [][]string) {
	fields := c.Redis().HGetAll(t.Context(), c.Namespace()+":lock:all").Val()
	for ticket := fields["lock:"+name]; ticket != "" && (all == nil || ticket != all[0][0]); ticket = all[len(all)-1][5] {
		all = append(all, strings.Fields(ticket+" "+fields["place:"+ticket]))
	}
	return all
}

func places(t *testing.T, c *larder.Client, name string) int { return len(line(t, c, name)) }

func TestTryAndUnlock(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, a, b := dt.Context(t), node(t, site), node(t, site)
		const name = "any {bytes} \xff;"
		waited, cancel := context.WithCancel(ctx)
		first, err := a.TryLock(waited, name)
		dt.Check(t, err)
		cancel()
		dt.Check(t, first.Context().Err())
		for _, l := range []*lock.Locker{a, b} {
			_, err = l.TryLock(ctx, name)
			dt.Is(t, err, lock.ErrHeld)
		}
		dt.Check(t, take(t, b, "other").Unlock(ctx))

		dt.Check(t, first.Unlock(ctx))
		dt.Is(t, context.Cause(first.Context()), lock.ErrReleased)
		second, err := b.TryLock(ctx, name)
		dt.Check(t, err)
		dt.Equal(t, second.Token() > first.Token() && second.Token() < 1<<53, true)

		dt.Is(t, first.Unlock(ctx), lock.ErrReleased)
		_, err = a.TryLock(ctx, name)
		dt.Is(t, err, lock.ErrHeld)
		dt.Check(t, second.Unlock(ctx))
		dt.Equal(t, places(t, site.Open(t), name), 0)

		_, err = a.Lock(ctx, "")
		dt.Says(t, err, "name")
	})
}

func TestExclusionAndRisingTokens(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx := dt.Context(t)
		var holder atomic.Pointer[lock.Lock]
		var all sync.WaitGroup
		for range 3 {
			l := node(t, site)
			for g := range 6 {
				all.Go(func() {
					for i := 0; i < 15 && ctx.Err() == nil; {
						wait, cancel := context.WithCancel(ctx)
						if g == 0 && i%2 == 0 { // waiters that give up must leave nothing behind
							time.AfterFunc(time.Duration(i)*100*time.Microsecond, cancel)
						}
						held, err := l.Lock(wait, "x")
						cancel()
						if i++; err != nil {
							if !errors.Is(err, context.Canceled) {
								t.Error(err)
							}
							continue
						}
						if before := holder.Swap(held); before != nil && (before.Context().Err() == nil || before.Token() >= held.Token()) {
							t.Errorf("token %d after %d, whose context has error %v", held.Token(), before.Token(), before.Context().Err())
						}
						if err := held.Unlock(ctx); err != nil {
							t.Error(err)
						}
					}
				})
			}
		}
		all.Wait()
		dt.Check(t, ctx.Err())
	})
}

func TestProcessesTakeTurnsInOrder(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, c := dt.Context(t), site.Open(t)
		greedy, others := node(t, site), []*lock.Locker{node(t, site), node(t, site), node(t, site)}
		held := take(t, greedy, "x")
		order := make(chan int, 4)
		var all sync.WaitGroup
		defer all.Wait()
		for i, l := range append(others, greedy) {
			all.Go(func() {
				if err := l.Do(ctx, "x", func(context.Context, int64) error { order <- i; return nil }); err != nil {
					t.Error(err)
				}
			})
			dt.Eventually(t, "it is in line", func() bool { return places(t, c, "x") == min(i+2, 4) })
		}
		dt.Check(t, held.Unlock(ctx))
		for i := range 4 {
			dt.Equal(t, dt.Await(t, order), i)
		}
	})
}

func TestRenewedWhileHeld(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		a, b := node(t, site), node(t, site)
		held := take(t, a, "x")
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second) // over a lease
		defer cancel()
		_, err := b.Lock(ctx, "x")
		dt.Is(t, err, context.DeadlineExceeded)
		dt.Check(t, held.Context().Err())
		c := site.Open(t)
		dt.Eventually(t, "the waiter has left", func() bool { return places(t, c, "x") == 1 })
		dt.Check(t, held.Unlock(t.Context()))
	})
}

func TestDo(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	l := node(t, site)
	failed := errors.New("failed")
	dt.Is(t, l.Do(ctx, "x", func(context.Context, int64) error { return failed }), failed)
	func() {
		defer func() { dt.Equal(t, recover(), any("boom")) }()
		_ = l.Do(ctx, "x", func(context.Context, int64) error { panic("boom") })
	}()
	outer, cancel := context.WithCancel(ctx)
	dt.Is(t, l.Do(outer, "x", func(ctx context.Context, _ int64) error {
		cancel()
		dt.Await(t, ctx.Done())
		return ctx.Err()
	}), context.Canceled)
	dt.Is(t, l.Do(ctx, "x", func(ctx context.Context, _ int64) error {
		dt.Check(t, site.Open(t).Redis().Del(ctx, site.Namespace+":lock:all").Err())
		dt.Await(t, ctx.Done())
		return nil
	}), lock.ErrLost)
}

func TestClose(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	a, b, c := node(t, site), node(t, site), site.Open(t)
	mine, theirs := take(t, a, "mine"), take(t, b, "theirs")
	waited := make(chan error)
	for _, name := range []string{"mine", "theirs"} {
		go func() {
			_, err := a.Lock(ctx, name)
			waited <- err
		}()
	}
	dt.Eventually(t, "it is in line", func() bool { return places(t, c, "theirs") == 2 })
	dt.Check(t, a.Close())
	dt.Is(t, dt.Await(t, waited), larder.ErrClosed)
	dt.Is(t, dt.Await(t, waited), larder.ErrClosed)
	dt.Is(t, context.Cause(mine.Context()), larder.ErrClosed)
	dt.Is(t, mine.Unlock(ctx), lock.ErrLost)
	dt.Equal(t, places(t, c, "theirs"), 1)
	dt.Check(t, theirs.Unlock(ctx))
	dt.Check(t, take(t, b, "mine").Unlock(ctx))

	l, err := lock.New(ctx, c)
	dt.Check(t, err)
	defer l.Close()
	dt.Check(t, c.Close())
	_, err = l.Lock(ctx, "x")
	dt.Is(t, err, larder.ErrClosed)
}

func TestFormat1(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	c := site.Open(t)
	dt.Load(t, c, "testdata/format1.json")
	l := node(t, site)
	_, err := l.TryLock(ctx, "report")
	dt.Is(t, err, lock.ErrHeld)
	dt.Equal(t, c.Redis().HExists(ctx, site.Namespace+":lock:all", "lock:abandoned").Val(), false)
	dt.Equal(t, c.Redis().HLen(ctx, site.Namespace+":lock:all").Val(), 7) // the state, and the line for the report
	dt.Equal(t, take(t, l, "abandoned").Token(), 8000000000000001)        // the counter is ahead of the clock

	// A node that has seen a token never goes below it.
	dt.Check(t, c.Redis().Del(ctx, site.Namespace+":lock:all").Err())
	dt.Equal(t, take(t, l, "next").Token() > 8000000000000001, true)

	dt.Check(t, c.Redis().HSet(ctx, site.Namespace+":lock:all", "format", 2).Err())
	_, err = lock.New(ctx, c)
	dt.Says(t, err, `format "2"`)
}

func TestEvictionAndFullRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy allkeys-lru"}})
	site := dt.At(server.URL())
	_, err := lock.New(t.Context(), site.Open(t))
	dt.Says(t, err, "maxmemory-policy is allkeys-lru")
	server.Must("config", "set", "maxmemory-policy", "volatile-lru")
	l := node(t, site)
	server.Must("config", "set", "maxmemory", 1)
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = l.TryLock(brief, "x")
	dt.Says(t, err, "new namespace")
	dt.Check(t, take(t, l, "x").Unlock(t.Context()))
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx := context.Background()
	_ = data.OnNewEmbedded(ctx, client) // spares this example a new namespace's wait

	locks, err := lock.New(ctx, client)
	if err != nil {
		panic(err)
	}
	defer locks.Close()

	err = locks.Do(ctx, "nightly-report", func(ctx context.Context, token int64) error {
		// ctx ends before anybody else can have the lock.
		_, err := locks.TryLock(ctx, "nightly-report")
		fmt.Println(err)
		return nil
	})
	fmt.Println(err)
	// Output:
	// lock: held by another
	// <nil>
}
