package queue_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
)

func TestDelayAndDeduplication(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, q, due := dt.Context(t), open(t, site), time.Now().Add(300*time.Millisecond)
		send := func(n int, o queue.SendOptions) bool { return assert.Must(q.SendWith(ctx, job{N: n}, o)) }
		assert.Equal(t, send(0, queue.SendOptions{Delay: time.Hour, Key: "later"}), true)
		assert.Equal(t, send(0, queue.SendOptions{Key: "later"}), false)
		assert.Equal(t, send(1, queue.SendOptions{At: due, Key: "soon"}), true)
		messages, _ := collect(t, q, options{})
		assert.Equal(t, dt.Await(t, messages).Body.N, 1)
		assert.Equal(t, time.Now().Before(due), false)
		assert.Equal(t, send(0, queue.SendOptions{Key: "soon"}), false)

		assert.Equal(t, send(2, queue.SendOptions{Key: "brief", KeyTTL: time.Millisecond}), true)
		assert.Equal(t, dt.Await(t, messages).Body.N, 2)
		rdb := site.Open(t).Redis()
		assert.WaitUntil(t, "the expired key is removed", func() bool { return rdb.ZCard(ctx, site.Namespace+":queue:{mail}:keys").Val() == 2 })
		assert.Equal(t, send(3, queue.SendOptions{Key: "brief"}), true)
		assert.Equal(t, dt.Await(t, messages).Body.N, 3)
		awaitStats(t, q, queue.Stats{Delayed: 1, Consumers: 1})

		for _, o := range []queue.SendOptions{{Delay: 1, At: due}, {KeyTTL: time.Hour}, {Key: strings.Repeat("k", 1025)}} {
			_, err := q.SendWith(ctx, job{}, o)
			assert.ErrorContains(t, err, "SendOptions")
		}
		assert.NoError(t, q.Close())
		_, err := q.SendWith(ctx, job{}, queue.SendOptions{})
		assert.ErrorIs(t, err, larder.ErrClosed)
	})
}

func TestPostponeUsesNoAttemptAndTimeoutDoes(t *testing.T) {
	t.Parallel()
	q, attempts, testEnded := open(t, dt.Single(t)), make(chan int, 10), make(chan struct{})
	defer close(testEnded)
	steps := make(chan func(context.Context) error, 4)
	steps <- func(context.Context) error { return fmt.Errorf("busy: %w", queue.Postpone(time.Millisecond)) }
	steps <- func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	steps <- func(context.Context) error { <-testEnded; return nil }
	steps <- func(context.Context) error { return nil }
	assert.NoError(t, q.Send(t.Context(), job{}))
	stop := consume(t, q, options{Concurrency: 1, Backoff: time.Millisecond, Timeout: 500 * time.Millisecond}, func(ctx context.Context, m message) error {
		attempts <- m.Attempt
		return (<-steps)(ctx)
	})
	for _, expected := range []int{1, 1, 2, 3} {
		assert.Equal(t, dt.Await(t, attempts), expected)
	}
	assert.NoError(t, stop())
	awaitStats(t, q, queue.Stats{})
}

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "still running") {
		l <- string(p)
	}
	return len(p), nil
}

func TestSlowHandlerIsLogged(t *testing.T) {
	t.Parallel()
	site, lines, testEnded := dt.Single(t), make(logLines, 100), make(chan struct{})
	defer close(testEnded)
	c := assert.Must(larder.Open(t.Context(), larder.Config{Redis: site.URL, Namespace: site.Namespace, Logger: slog.New(slog.NewTextHandler(lines, nil))}))
	t.Cleanup(func() { _ = c.Close() })
	q := assert.Must(queue.New[job](t.Context(), c, "mail", queue.Options{}))
	defer q.Close()
	assert.NoError(t, q.Send(t.Context(), job{}))
	consume(t, q, options{Lease: time.Second}, func(context.Context, message) error { <-testEnded; return nil })
	assert.Equal(t, strings.Contains(dt.Await(t, lines), "queue=mail"), true)
}

func startPeriodicJob(t *testing.T, q *queue.Queue[job], every time.Duration) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := q.SendPeriodically(t.Context(), "a job", queue.Schedule{Every: every}, func(tick time.Time) job { return job{N: int(tick.Unix())} })
		if err != nil {
			t.Error(err)
		}
	})
}

func TestEachTickIsEnqueuedOnceAcrossRestart(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"appendfsync always"}})
	site := dt.At(server.URL())
	for range 3 {
		startPeriodicJob(t, open(t, site), time.Second)
	}
	messages, _ := collect(t, open(t, site), options{Concurrency: 1})
	first := dt.Await(t, messages)
	assert.Equal(t, first.ID, fmt.Sprintf("a+job@%d000", first.Body.N))
	server.Restart()
	for i := 1; i <= 3; i++ {
		assert.Equal(t, dt.Await(t, messages).Body.N, first.Body.N+i)
	}
}

func TestOnlyTheLastMissedTicksAreSent(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		const week = 7 * 24 * time.Hour
		assert.NoError(t, site.Open(t).Redis().HSet(t.Context(), site.Namespace+":queue:{mail}:schedules", "a job", 1000).Err())
		q := open(t, site)
		startPeriodicJob(t, q, week)
		startPeriodicJob(t, q, week)
		messages, _ := collect(t, q, options{Concurrency: 1})
		seconds := int(week / time.Second)
		for age := 99; age >= 0; age-- {
			assert.Equal(t, dt.Await(t, messages).Body.N, (int(time.Now().Unix())/seconds-age)*seconds)
		}
	})
}

func ExampleQueue_SendPeriodically() {
	client, stop := dt.Example()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	type Report struct{ Until time.Time }
	reports, err := queue.New[Report](ctx, client, "reports", queue.Options{})
	if err != nil {
		panic(err)
	}
	defer reports.Close()

	added, err := reports.SendWith(ctx, Report{}, queue.SendOptions{Delay: time.Hour, Key: "first"})
	fmt.Println(added, err)

	cancel() // a service would run it until it stops
	weekdays := queue.Schedule{Cron: "30 2 * * MON-FRI", Location: time.UTC}
	err = reports.SendPeriodically(ctx, "nightly", weekdays, func(tick time.Time) Report {
		return Report{Until: tick}
	})
	fmt.Println(err)
	// Output:
	// true <nil>
	// <nil>
}

func ExamplePostpone() {
	client, stop := dt.Example()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	exports, err := queue.New[string](ctx, client, "exports", queue.Options{})
	if err != nil {
		panic(err)
	}
	defer exports.Close()
	if err := exports.Send(ctx, "orders.csv"); err != nil {
		panic(err)
	}

	var isReady atomic.Bool
	err = exports.Consume(ctx, func(_ context.Context, m queue.Message[string]) error {
		if !isReady.Swap(true) {
			return queue.Postpone(10 * time.Millisecond)
		}
		fmt.Println(m.Body, "attempt", m.Attempt)
		cancel()
		return nil
	}, queue.ConsumeOptions{Timeout: time.Minute})
	fmt.Println(err)
	// Output:
	// orders.csv attempt 1
	// <nil>
}
