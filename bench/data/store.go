package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/store"
)

func values(goroutines, bytes int) harness.Workload {
	want := rowOf(bytes)
	round := func(t testserver.T, setAndGet func(key string) (row, error)) harness.Round {
		return func(d time.Duration) harness.Result {
			return harness.Drive(t, goroutines, d, func(worker, _ int) error {
				got, err := setAndGet(strconv.Itoa(worker))
				if err == nil && got != want {
					return errors.New("another value came back")
				}
				return err
			}).Rate()
		}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("store-%d-%dB", goroutines, bytes),
		Title: fmt.Sprintf("Set and get %d bytes, %d goroutines", bytes, goroutines),
		Unit:  "pairs/s",
		Contenders: pair(func(t testserver.T, c *larder.Client) harness.Round {
			s, err := store.New(ctx, c)
			harness.Check(t, err)
			return round(t, func(key string) (row, error) {
				value := store.NewValue[row](s, key)
				setErr := value.Set(ctx, want, time.Minute)
				got, _, err := value.Get(ctx)
				return got, errors.Join(setErr, err)
			})
		}, func(t testserver.T, c *redis.Client) harness.Round {
			return round(t, func(key string) (got row, err error) {
				text, _ := json.Marshal(want)
				setErr := c.Set(ctx, key, text, time.Minute).Err()
				text, err = c.Get(ctx, key).Bytes()
				err = errors.Join(setErr, err, json.Unmarshal(text, &got))
				return got, err
			})
		}),
	}
}
