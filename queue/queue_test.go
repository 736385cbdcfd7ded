package queue_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/queue"
)

type job struct {
	N    int    `json:"n"`
	Text string `json:"text,omitempty"`
}

type (
	message = queue.Message[job]
	options = queue.ConsumeOptions
)

func open(t *testing.T, site dt.Site) *queue.Queue[job] { return openWith(t, site, queue.Options{}) }

func openWith(t *testing.T, site dt.Site, o queue.Options) *queue.Queue[job] {
	t.Helper()
	q, err := queue.New[job](t.Context(), site.Open(t), "mail", o)
	dt.Check(t, err)
	t.Cleanup(func() { _ = q.Close() })
	return q
}

func jobs(n int) []job {
	all := make([]job, n)
	for i := range all {
		all[i].N = i
	}
	return all
}

// consume starts a consumer, and returns what stops it and gives its error.
func consume(t *testing.T, q *queue.Queue[job], o options, handle func(context.Context, message) error) func() error {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- q.Consume(ctx, handle, o) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

// collect starts a consumer that acknowledges everything.
func collect(t *testing.T, q *queue.Queue[job], o options) (<-chan message, func() error) {
	got := make(chan message, 10_000)
	return got, consume(t, q, o, func(_ context.Context, m message) error {
		got <- m
		return nil
	})
}

func awaitStats(t *testing.T, q *queue.Queue[job], want queue.Stats) {
	t.Helper()
	want.Name = "mail"
	dt.Eventually(t, fmt.Sprintf("the queue has %+v", want), func() bool {
		got, _ := q.Stats(t.Context())
		return got == want
	})
}

func leavesNothing(t *testing.T, site dt.Site) {
	t.Helper()
	var keys []string
	for part := range strings.FieldsSeq("ready active delayed dead letters workers calls discarded") {
		keys = append(keys, site.Namespace+":queue:{mail}:"+part)
	}
	n, err := site.Open(t).Redis().Exists(t.Context(), keys...).Result()
	dt.Check(t, err)
	dt.Equal(t, n, 0)
}

func TestInOrderAndNoGrowth(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		q := open(t, site)
		dt.Check(t, q.Send(t.Context(), jobs(20)...))
		got, stop := collect(t, open(t, site), options{Concurrency: 1})
		for i := 20; i < 40; i++ {
			dt.Check(t, q.Send(t.Context(), job{N: i}))
		}
		for i := range 40 {
			m := dt.Await(t, got)
			dt.Equal(t, m, message{ID: m.ID, Body: job{N: i}, Attempt: 1})
		}
		dt.Check(t, stop())
		leavesNothing(t, site)
	})
}

func TestBulkySendWakesConsumers(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, q, big := dt.Context(t), open(t, site), job{Text: strings.Repeat("x", 40<<10)}
		wakeups := site.Open(t).Redis().Subscribe(ctx, site.Namespace+":queue:{mail}")
		defer wakeups.Close()
		_, err := wakeups.Receive(ctx) // the confirmation
		dt.Check(t, errors.Join(err, q.Send(ctx, big, job{N: 1})))
		_, err = wakeups.ReceiveMessage(ctx)
		dt.Check(t, err)
		got, _ := collect(t, q, options{Concurrency: 1})
		dt.Equal(t, dt.Await(t, got).Body == big && dt.Await(t, got).Body == job{N: 1}, true)
	})
}

func TestEachMessageGoesToOneConsumer(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		const n = 2500
		q := open(t, site)
		var counts [n]atomic.Int32
		for range 2 {
			consume(t, open(t, site), options{Concurrency: 300}, func(_ context.Context, m message) error {
				counts[m.Body.N].Add(1)
				return nil
			})
		}
		dt.Check(t, q.Send(t.Context(), jobs(n)[100:]...))
		sent := make(chan error)
		for _, j := range jobs(100) {
			go func() { sent <- q.Send(t.Context(), j) }()
		}
		for range 100 {
			dt.Check(t, dt.Await(t, sent))
		}
		awaitStats(t, q, queue.Stats{Consumers: 2})
		for i := range counts {
			dt.Equal(t, counts[i].Load(), 1)
		}
	})
}

func TestRetriesAndDeadLetters(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, q := dt.Context(t), open(t, site)
		var mu sync.Mutex
		attempts := map[string][]time.Time{}
		stop := consume(t, q, options{MaxAttempts: 3, Backoff: 40 * time.Millisecond}, func(_ context.Context, m message) error {
			mu.Lock()
			defer mu.Unlock()
			if attempts[m.Body.Text] = append(attempts[m.Body.Text], time.Now()); m.Attempt != len(attempts[m.Body.Text]) {
				t.Errorf("%+v is delivery %d", m, len(attempts[m.Body.Text]))
			}
			switch {
			case m.Body.Text == "panics":
				panic("boom")
			case m.Body.Text == "exits":
				runtime.Goexit()
			case m.Body.Text == "hopeless":
				return fmt.Errorf("no such\nuser: %w", queue.ErrPermanent)
			case m.Body.Text == "recovers" && m.Attempt == 2:
				return nil
			}
			return errors.New("try later")
		})
		for text := range strings.FieldsSeq("panics exits hopeless recovers fails") {
			dt.Check(t, q.Send(ctx, job{Text: text}))
		}
		awaitStats(t, q, queue.Stats{Dead: 4, Consumers: 1})
		dt.Check(t, stop())
		at := attempts["fails"]
		dt.Equal(t, at[1].Sub(at[0]) >= 18*time.Millisecond && at[2].Sub(at[1]) >= 38*time.Millisecond, true)

		letters, err := q.Dead(ctx, 0, 10)
		dt.Check(t, err)
		summary, ids := map[string]string{}, map[string]string{}
		for _, l := range letters {
			var j job
			dt.Check(t, json.Unmarshal([]byte(l.Body), &j))
			summary[j.Text], ids[j.Text] = fmt.Sprintf("%d %.12q", l.Attempts, l.Error), l.ID
		}
		dt.Equal(t, fmt.Sprint(summary), `map[exits:3 "the handler " fails:3 "try later" hopeless:1 "no such\nuser" panics:3 "panic: boom\n"]`)
		page, err := q.Dead(ctx, 1, 1)
		dt.Check(t, err)
		dt.Equal(t, fmt.Sprint(page), fmt.Sprint(letters[1:2]))

		n, err := q.Resend(ctx, ids["fails"], ids["fails"], "unknown")
		dt.Check(t, err)
		dt.Equal(t, n, 1)
		got, stop := collect(t, q, options{})
		dt.Equal(t, dt.Await(t, got), message{ID: ids["fails"], Body: job{Text: "fails"}, Attempt: 1})
		dt.Check(t, stop())
		n, err = q.Discard(ctx, ids["panics"], ids["exits"], ids["hopeless"])
		dt.Check(t, err)
		dt.Equal(t, n, 3)
		leavesNothing(t, site)
	})
}

func TestBoundedAndStopsGracefully(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		q := open(t, site)
		dt.Check(t, q.Send(t.Context(), jobs(5)...))
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() {
			stopped <- q.Consume(ctx, func(handling context.Context, m message) error {
				if <-ctx.Done(); m.Body.N == 1 {
					<-handling.Done() // outstays the grace
					return handling.Err()
				}
				return nil
			}, options{Concurrency: 3, Grace: 200 * time.Millisecond})
		}()
		awaitStats(t, q, queue.Stats{Ready: 2, Active: 3, Consumers: 1})
		began := time.Now()
		cancel()
		dt.Check(t, dt.Await(t, stopped))
		dt.Equal(t, time.Since(began) >= 200*time.Millisecond, true)
		awaitStats(t, q, queue.Stats{Ready: 3})
		got, _ := collect(t, q, options{Concurrency: 1})
		m := dt.Await(t, got)
		dt.Equal(t, m, message{ID: m.ID, Body: job{N: 1}, Attempt: 1})
	})
}

func TestNotRedeliveredWhileWorking(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	q := open(t, site)
	var deliveries atomic.Int32
	for range 2 {
		consume(t, open(t, site), options{Concurrency: 1, Lease: 3 * time.Second}, func(ctx context.Context, _ message) error {
			deliveries.Add(1)
			time.Sleep(5 * time.Second)
			return ctx.Err()
		})
	}
	dt.Check(t, q.Send(t.Context(), job{}))
	awaitStats(t, q, queue.Stats{Consumers: 2})
	dt.Equal(t, deliveries.Load(), 1)
}

func TestFormat1(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, c := dt.Context(t), site.Open(t)
		dt.Load(t, c, "testdata/format1.json")
		other, err := queue.New[string](ctx, c, "alerts", queue.Options{})
		dt.Check(t, err)
		defer other.Close()
		all, err := queue.List(ctx, c)
		dt.Check(t, err)
		dt.Equal(t, fmt.Sprint(all), "[{alerts 0 0 0 0 0} {mail 1 2 1 1 0}]")

		q := open(t, site)
		letters, err := q.Dead(ctx, 0, 1)
		dt.Check(t, err)
		dt.Equal(t, letters[0], queue.DeadLetter{ID: "DEAD", Body: `{"n":5}`, Attempts: 20, Error: "no such\nuser", Died: time.UnixMilli(1700000002000)})
		got, _ := collect(t, q, options{Concurrency: 1})
		for _, want := range []message{{"FIRST", job{N: 1}, 1}, {"SECOND", job{N: 2}, 2}, {"READY", job{3, "two words"}, 1}, {"DELAYED", job{N: 4}, 4}} {
			dt.Equal(t, dt.Await(t, got), want)
		}
	})
}

func TestUnreadableMessagesAreKept(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	q := open(t, site)
	stored := []any{"2 future", `1 TYPE 0 {"n":"x"}`, `1 CRASHES 1 {"n":1}`}
	dt.Check(t, site.Open(t).Redis().RPush(ctx, site.Namespace+":queue:{mail}:ready", stored...).Err())
	got, _ := collect(t, q, options{MaxAttempts: 1})
	awaitStats(t, q, queue.Stats{Dead: 3, Consumers: 1})
	dt.Equal(t, len(got), 0)
	letters, err := q.Dead(ctx, 0, 3)
	dt.Check(t, err)
	for _, l := range letters {
		dt.Says(t, errors.New(l.Error), map[string]string{"2 future": "format 1", `{"n":"x"}`: "cannot unmarshal", `{"n":1}`: "consumer died"}[l.Body])
		dt.Equal(t, l.Body != "", true)
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	q, c := open(t, site), site.Open(t)
	dt.Says(t, q.Send(ctx, job{}, job{Text: "\xff"}), "UTF-8")
	dt.Says(t, q.Send(ctx, job{Text: strings.Repeat("x", 1<<20)}), "limit")
	dt.Check(t, q.Send(ctx))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	dt.Is(t, q.Send(cancelled, job{}), context.Canceled)
	ignore := func(context.Context, message) error { return nil }
	dt.Says(t, q.Consume(ctx, ignore, options{Lease: 30}), "Lease")
	dt.Says(t, q.Consume(ctx, ignore, options{Concurrency: -1}), "Concurrency")
	_, err := q.Dead(ctx, 0, 0)
	dt.Says(t, err, "limit")
	dt.Check(t, q.Close())
	dt.Is(t, q.Send(ctx, job{}), larder.ErrClosed)
	leavesNothing(t, site)

	_, err = queue.New[job](ctx, c, "{a}", queue.Options{})
	dt.Says(t, err, "no { or }")
	_, err = queue.New[struct{ id int }](ctx, c, "a", queue.Options{})
	dt.Says(t, err, "id is unexported")
	orphan, err := queue.New[job](ctx, c, "a", queue.Options{})
	dt.Check(t, err)
	defer orphan.Close()
	dt.Check(t, c.Close())
	dt.Is(t, orphan.Consume(ctx, ignore, options{}), larder.ErrClosed)
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	type Email struct{ To string }
	emails, err := queue.New[Email](ctx, client, "emails", queue.Options{})
	if err != nil {
		panic(err)
	}
	defer emails.Close()

	if err := emails.Send(ctx, Email{To: "a@example.com"}); err != nil {
		panic(err)
	}
	// Consume runs until ctx ends, and then finishes what it has begun.
	err = emails.Consume(ctx, func(ctx context.Context, m queue.Message[Email]) error {
		fmt.Println("to", m.Body.To, "attempt", m.Attempt)
		cancel()
		return nil // an error would have it tried again
	}, queue.ConsumeOptions{Concurrency: 4})
	fmt.Println(err)
	// Output:
	// to a@example.com attempt 1
	// <nil>
}
