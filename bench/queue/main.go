// Command queue compares package queue with asynq, from Send to acknowledgement.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
)

var ctx = context.Background()

type job struct {
	ID   int
	Text string
}

// A pipe is a queue with a consumer running.
type pipe struct {
	send   func(job) error
	active func() (int64, error) // messages not yet acknowledged
}

type opener func(t testserver.T, server *testserver.Redis, handlers int, handle func(job)) pipe

func main() {
	harness.Main(workload(64, 64, 100), workload(10, 10, 100), workload(1, 1, 100), workload(10, 10, 64<<10))
}

func workload(senders, handlers, bytes int) harness.Workload {
	text := strings.Repeat("x", bytes)
	contender := func(name string, open opener) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			var handled atomic.Int64
			server := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
			p := open(t, server, handlers, func(j job) {
				if len(j.Text) == bytes {
					handled.Add(1)
				}
			})
			return func(d time.Duration) harness.Result {
				handled.Store(0)
				began := time.Now()
				sent := harness.Drive(t, senders, d, func(_, i int) error { return p.send(job{i, text}) }).Ops
				for active := int64(1); active > 0; time.Sleep(time.Millisecond) {
					if time.Since(began) > time.Minute {
						t.Fatalf("%d of %d messages were handled", handled.Load(), sent)
					}
					if handled.Load() == int64(sent) {
						var err error
						active, err = p.active()
						harness.Check(t, err)
					}
				}
				return harness.Result{Value: float64(sent) / time.Since(began).Seconds()}
			}
		}}
	}
	return harness.Workload{
		Name:       fmt.Sprintf("queue-%d-%dB", senders, bytes),
		Title:      fmt.Sprintf("Send, handle and acknowledge %d bytes, %d senders and %d handlers", bytes, senders, handlers),
		Unit:       "messages/s",
		Contenders: []harness.Contender{contender("larder", openLarder), contender("asynq", openAsynq)},
	}
}

func openLarder(t testserver.T, server *testserver.Redis, handlers int, handle func(job)) pipe {
	c, err := larder.Open(ctx, larder.Config{Redis: server.URL()})
	harness.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	q, err := queue.New[job](ctx, c, "jobs", queue.Options{})
	harness.Check(t, err)
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() {
		ended <- q.Consume(running, func(_ context.Context, m queue.Message[job]) error {
			handle(m.Body)
			return nil
		}, queue.ConsumeOptions{Concurrency: handlers})
	}()
	t.Cleanup(func() {
		stop()
		<-ended //nolint:errcheck // it only reports the cancellation
		_ = q.Close()
	})
	return pipe{
		send: func(j job) error { return q.Send(ctx, j) },
		active: func() (int64, error) {
			stats, err := q.Stats(ctx)
			return stats.Active, err
		},
	}
}

func openAsynq(t testserver.T, server *testserver.Redis, handlers int, handle func(job)) pipe {
	connection := asynq.RedisClientOpt{Addr: server.Addr, PoolSize: 128}
	// By default it sleeps for a second whenever it finds the queue empty.
	consumer := asynq.NewServer(connection, asynq.Config{
		Concurrency: handlers, TaskCheckInterval: 5 * time.Millisecond, LogLevel: asynq.ErrorLevel,
	})
	harness.Check(t, consumer.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		var j job
		err := json.Unmarshal(task.Payload(), &j)
		handle(j)
		return err
	})))
	t.Cleanup(consumer.Shutdown)
	producer, observer := asynq.NewClient(connection), server.Client()
	t.Cleanup(func() { _ = producer.Close() })
	return pipe{
		send: func(j job) error {
			payload, err := json.Marshal(j)
			if err == nil {
				_, err = producer.EnqueueContext(ctx, asynq.NewTask("job", payload))
			}
			return err
		},
		active: func() (int64, error) { return observer.LLen(ctx, "asynq:{default}:active").Result() },
	}
}
