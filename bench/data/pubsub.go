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
	"github.com/larder-go/larder/pubsub"
)

// messages gives each publisher a channel with some subscribers. It publishes,
// and then receives from each of them.
func messages(publishers, subscribers int) harness.Workload {
	want := rowOf(100)
	type receiver func() (row, error)
	round := func(t testserver.T, publish func(channel string) error, subscribe func(channel string) receiver) harness.Round {
		receivers := make([][]receiver, publishers)
		for i := range publishers * subscribers {
			receivers[i%publishers] = append(receivers[i%publishers], subscribe(strconv.Itoa(i%publishers)))
		}
		return func(d time.Duration) harness.Result {
			return harness.Drive(t, publishers, d, func(worker, _ int) error {
				if err := publish(strconv.Itoa(worker)); err != nil {
					return err
				}
				for _, receive := range receivers[worker] {
					if got, err := receive(); err != nil || got != want {
						return errors.Join(errors.New("the message did not come"), err)
					}
				}
				return nil
			}).Rate()
		}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("pubsub-%d-to-%d", publishers, subscribers),
		Title: fmt.Sprintf("Publish and receive, %d publishers with %d subscribers each", publishers, subscribers),
		Unit:  "messages/s",
		Contenders: pair(func(t testserver.T, c *larder.Client) harness.Round {
			topic, err := pubsub.New[row](c, "rows")
			harness.Check(t, err)
			return round(t, func(channel string) error { return topic.Publish(ctx, channel, want) }, func(channel string) receiver {
				s, err := topic.Subscribe(ctx, channel)
				harness.Check(t, err)
				t.Cleanup(func() { _ = s.Close() })
				return func() (row, error) {
					m, err := s.Receive(ctx)
					return m.Value, err
				}
			})
		}, func(t testserver.T, c *redis.Client) harness.Round {
			return round(t, func(channel string) error {
				text, _ := json.Marshal(want)
				return c.Publish(ctx, channel, text).Err()
			}, func(channel string) receiver {
				s := c.Subscribe(ctx, channel)
				t.Cleanup(func() { _ = s.Close() })
				_, err := s.Receive(ctx) // the confirmation
				harness.Check(t, err)
				return func() (got row, err error) {
					m, err := s.ReceiveMessage(ctx)
					if err == nil {
						err = json.Unmarshal([]byte(m.Payload), &got)
					}
					return got, err
				}
			})
		}),
	}
}
