// Command lock compares package lock with redsync, on one contended name.
package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
)

var ctx = context.Background()

// A client is what one process would have. It runs work under the lock.
type client func(work func()) error

func main() {
	harness.Main(workload(64, 1), workload(640, 1), workload(64, 4), workload(64, 64), workload(640, 640), workload(1, 1))
}

func workload(goroutines, clients int) harness.Workload {
	contender := func(name string, open func(testserver.T, *testserver.Redis) client) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			server := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
			all := make([]client, clients)
			for i := range all {
				all[i] = open(t, server)
			}
			harness.Check(t, all[0](func() {}))
			return func(d time.Duration) harness.Result { return contend(t, all, goroutines, d) }
		}}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("lock-%d-on-%d", goroutines, clients),
		Title: fmt.Sprintf("Lock and unlock, %d goroutines on %d clients", goroutines, clients),
		Unit:  "acquisitions/s",
		Contenders: []harness.Contender{
			contender("larder", openLarder),
			contender("redsync", openRedsync()),
			contender("redsync, retry after 5 ms", openRedsync(redsync.WithRetryDelay(5*time.Millisecond))),
		},
	}
}

// contend counts only what happens within d, so that waking redsync's sleepers
// at the end does not count against it. A hand-off is an acquisition by another
// goroutine than the last.
func contend(t testserver.T, clients []client, goroutines int, d time.Duration) harness.Result {
	var inside sync.Mutex
	var acquired, handedOff, last int
	var longest time.Duration
	overlapped := false
	end := time.Now().Add(d)
	harness.Drive(t, goroutines, d, func(worker, _ int) error {
		asked := time.Now()
		return clients[worker%len(clients)](func() {
			if !inside.TryLock() {
				overlapped = true
				return
			}
			defer inside.Unlock()
			now := time.Now()
			if longest = max(longest, now.Sub(asked)); now.Before(end) {
				if acquired++; worker != last {
					handedOff++
				}
			}
			last = worker
		})
	})
	if overlapped {
		harness.Check(t, errors.New("two held the lock at once"))
	}
	return harness.Result{Value: float64(acquired) / d.Seconds()}.
		With("hand-offs/s", float64(handedOff)/d.Seconds()).
		With("longest wait, ms", longest.Seconds()*1000)
}

func openLarder(t testserver.T, server *testserver.Redis) client {
	c, err := larder.Open(ctx, larder.Config{Redis: server.URL()})
	harness.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	locks, err := lock.New(ctx, c)
	harness.Check(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return func(work func()) error {
		held, err := locks.Lock(ctx, "x")
		if err != nil {
			return err
		}
		work()
		return held.Unlock(ctx)
	}
}

func openRedsync(options ...redsync.Option) func(testserver.T, *testserver.Redis) client {
	options = append(options, redsync.WithTries(math.MaxInt))
	return func(t testserver.T, server *testserver.Redis) client {
		c := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 64})
		t.Cleanup(func() { _ = c.Close() })
		locks := redsync.New(goredis.NewPool(c))
		return func(work func()) error {
			m := locks.NewMutex("x", options...)
			if err := m.LockContext(ctx); err != nil {
				return err
			}
			work()
			_, err := m.UnlockContext(ctx)
			return err
		}
	}
}
