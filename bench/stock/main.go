// Command stock compares stock.Reserve with a Lua call for each request, and
// with taking a lock to decrement a counter.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/stock"
)

var (
	ctx = context.Background()

	//go:embed same.lua
	same string
	//go:embed least.lua
	least string
)

// A shop is one client's way to sell. stockUp starts the sale afresh.
type shop struct {
	stockUp func(units int) error
	reserve func(id, buyer string) (admitted bool, err error)
}

type opener func(testserver.T, *testserver.Redis) shop

func main() {
	harness.Main(
		workload(64, 1, false), workload(256, 4, false), workload(1, 1, false),
		workload(64, 1, true), workload(1, 1, true),
	)
}

func workload(goroutines, clients int, soldOut bool) harness.Workload {
	state, units := "in-stock", 1_000_000_000
	if soldOut {
		state, units = "sold-out", 1000
	}
	contender := func(name string, open opener) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			server := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
			shops := make([]shop, clients)
			for i := range shops {
				shops[i] = open(t, server)
			}
			ask := func(worker, n int, want bool) error {
				number := strconv.Itoa(n)
				admitted, err := shops[worker%clients].reserve("order-"+number, "buyer-"+number)
				if err == nil && admitted != want {
					return fmt.Errorf("order %d: admitted is %v", n, admitted)
				}
				return err
			}
			return func(d time.Duration) harness.Result {
				harness.Check(t, shops[0].stockUp(units))
				if soldOut {
					harness.Each(t, 1, units, func(i int) error { return ask(0, -1-i, true) })
				}
				// Only what is done within d counts, so that waking those who sleep on a lock does not.
				done, end := make([]int, goroutines*16), time.Now().Add(d)
				harness.Drive(t, goroutines, d, func(worker, i int) error {
					err := ask(worker, i*goroutines+worker, !soldOut)
					if time.Now().Before(end) {
						done[worker*16]++ // a cache line each
					}
					return err
				})
				total := 0
				for _, n := range done {
					total += n
				}
				return harness.Result{Value: float64(total) / d.Seconds()}
			}
		}}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("%s-%d", state, goroutines),
		Title: fmt.Sprintf("Reserve, %s, %d goroutines on %d clients", state, goroutines, clients),
		Unit:  "requests/s",
		Contenders: []harness.Contender{
			contender("larder", openLarder),
			contender("Lua call, same features", openScript(same, []string{"left", "orders", "buyers", "holds"}, func(id, buyer string) []any {
				return []any{id, buyer, time.Now().Add(5 * time.Minute).UnixMilli()}
			})),
			contender("Lua call, buyer limit only", openScript(least, []string{"left", "buyers"}, func(_, buyer string) []any {
				return []any{buyer}
			})),
			contender("redsync, GET, DECR", openLocked),
		},
	}
}

func openLarder(t testserver.T, server *testserver.Redis) shop {
	c, err := larder.Open(ctx, larder.Config{Redis: server.URL()})
	harness.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	sale, err := stock.New(ctx, c, "tv", stock.Options{PerBuyer: 1})
	harness.Check(t, err)
	t.Cleanup(func() { _ = sale.Close() })
	return shop{
		stockUp: func(units int) error { return errors.Join(sale.Delete(ctx), sale.Add(ctx, "opening", units)) },
		reserve: func(id, buyer string) (bool, error) {
			err := sale.Reserve(ctx, stock.Order{ID: id, Buyer: buyer})
			if errors.Is(err, stock.ErrSoldOut) {
				return false, nil
			}
			return err == nil, err
		},
	}
}

func connect(t testserver.T, server *testserver.Redis) (*redis.Client, func(int) error) {
	c := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 64})
	t.Cleanup(func() { _ = c.Close() })
	return c, func(units int) error {
		return errors.Join(c.Unlink(ctx, "orders", "buyers", "holds").Err(), c.Set(ctx, "left", units, 0).Err())
	}
}

func openScript(source string, keys []string, args func(id, buyer string) []any) opener {
	script := redis.NewScript(source)
	return func(t testserver.T, server *testserver.Redis) shop {
		c, stockUp := connect(t, server)
		return shop{stockUp, func(id, buyer string) (bool, error) {
			answer, err := script.Run(ctx, c, keys, args(id, buyer)...).Int()
			return answer == 1, err
		}}
	}
}

func openLocked(t testserver.T, server *testserver.Redis) shop {
	c, stockUp := connect(t, server)
	locks := redsync.New(goredis.NewPool(c))
	return shop{stockUp, func(string, string) (bool, error) {
		m := locks.NewMutex("lock", redsync.WithTries(math.MaxInt))
		if err := m.LockContext(ctx); err != nil {
			return false, err
		}
		left, err := c.Get(ctx, "left").Int()
		if left > 0 {
			err = c.Decr(ctx, "left").Err()
		}
		_, unlockErr := m.UnlockContext(ctx)
		return left > 0, errors.Join(err, unlockErr)
	}}
}
