// Command data puts store, session and pubsub each beside the same job done
// with plain go-redis and encoding/json.
package main

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var ctx = context.Background()

type row struct {
	ID   int
	Text string
}

func rowOf(bytes int) row { return row{7, strings.Repeat("x", bytes)} }

func main() {
	harness.Main(
		values(1, 100), values(64, 100), values(1, 100<<10),
		sessions(1), sessions(64),
		newRateLimitWorkload(1), newRateLimitWorkload(256),
		messages(1, 1), messages(64, 1), messages(1, 100), messages(1, 1000),
	)
}

// pair returns the two contenders, each with a server of its own.
func pair(ours func(testserver.T, *larder.Client) harness.Round, plain func(testserver.T, *redis.Client) harness.Round) []harness.Contender {
	start := func(t testserver.T) *testserver.Redis {
		return testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
	}
	return []harness.Contender{
		{Name: "larder", Setup: func(t testserver.T) harness.Round {
			c, err := larder.Open(ctx, larder.Config{Redis: start(t).URL()})
			harness.Check(t, err)
			t.Cleanup(func() { _ = c.Close() })
			return ours(t, c)
		}},
		{Name: "go-redis", Setup: func(t testserver.T) harness.Round {
			c := redis.NewClient(&redis.Options{Addr: start(t).Addr, PoolSize: 64})
			t.Cleanup(func() { _ = c.Close() })
			return plain(t, c)
		}},
	}
}
