package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/ratelimit"
)

// newRateLimitWorkload times allowed requests on 1,000 keys, against go-redis/redis_rate.
func newRateLimitWorkload(goroutines int) harness.Workload {
	const limit, keyCount = 100_000, 1000
	newRound := func(t testserver.T, allow func(key string) (bool, error)) harness.Round {
		return func(d time.Duration) harness.Result {
			return harness.Drive(t, goroutines, d, func(worker, i int) error {
				allowed, err := allow(strconv.Itoa((worker*31 + i) % keyCount))
				if err == nil && !allowed {
					return errors.New("a request was denied")
				}
				return err
			}).Rate()
		}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("ratelimit-%d", goroutines),
		Title: fmt.Sprintf("Check a rate limit, %d goroutines", goroutines),
		Unit:  "checks/s",
		Contenders: pair(func(t testserver.T, c *larder.Client) harness.Round {
			l, err := ratelimit.New(ctx, c, "api", ratelimit.Options{Limit: limit, Period: time.Minute})
			harness.Check(t, err)
			t.Cleanup(func() { _ = l.Close() })
			return newRound(t, func(key string) (bool, error) {
				result, err := l.Allow(ctx, key)
				return result.Allowed, err
			})
		}, func(t testserver.T, c *redis.Client) harness.Round {
			l := redis_rate.NewLimiter(c)
			return newRound(t, func(key string) (bool, error) {
				result, err := l.Allow(ctx, key, redis_rate.PerMinute(limit))
				return err == nil && result.Allowed == 1, err
			})
		}),
	}
}
