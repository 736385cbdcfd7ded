package data_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/queue"
)

// saturateCPU runs 1,000 goroutines of 1 ms each on one processor, so that a goroutine that the network
// wakes waits a second. They follow one schedule, which keeps that delay the same on a busy machine.
func saturateCPU() (stop func()) {
	previous := runtime.GOMAXPROCS(1)
	var (
		workers   sync.WaitGroup
		stopped   atomic.Bool
		taskCount atomic.Int64
	)
	start := time.Now()
	for range 1000 {
		workers.Go(func() {
			for !stopped.Load() {
				for end := time.Duration(taskCount.Add(1)) * time.Millisecond; time.Since(start) < end; {
					continue
				}
				runtime.Gosched()
			}
		})
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		workers.Wait()
		runtime.GOMAXPROCS(previous)
	})
}

// startConsumer returns the context of each delivery. Handlers return when release is closed.
func startConsumer(t *testing.T, c *larder.Client, lease time.Duration, release <-chan struct{}) (*queue.Queue[int], <-chan context.Context) {
	q := assert.Must(queue.New[int](t.Context(), c, "jobs", queue.Options{}))
	deliveries := make(chan context.Context, 100)
	var consumer sync.WaitGroup
	consumer.Go(func() {
		err := q.Consume(t.Context(), func(ctx context.Context, _ queue.Message[int]) error {
			deliveries <- ctx
			select {
			case <-release:
			case <-t.Context().Done():
			}
			return nil
		}, queue.ConsumeOptions{Lease: lease})
		if err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		consumer.Wait()
		_ = q.Close()
	})
	return q, deliveries
}

// openLocker first records the server as the primary, which skips the wait of a new namespace.
func openLocker(t *testing.T, c *larder.Client) *lock.Locker {
	primary := data.ReplicationID(assert.Must(data.ParseInfo(c.Redis().Info(t.Context(), "replication").Result())))
	assert.NoError(t, c.Redis().HSet(t.Context(), c.Namespace()+":lock:all", "primary", primary).Err())
	locker := assert.Must(lock.New(t.Context(), c))
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

// assertLeasesLast fails t if a context ends within duration, which must be longer than its lease.
func assertLeasesLast(t *testing.T, duration time.Duration, held *lock.Lock, delivery context.Context) {
	t.Helper()
	select {
	case <-held.Context().Done():
	case <-delivery.Done():
	case <-time.After(duration):
	}
	assert.NoError(t, context.Cause(held.Context()))
	assert.NoError(t, context.Cause(delivery))
}

func waitUntilDrained(t *testing.T, q *queue.Queue[int]) {
	t.Helper()
	assert.WaitUntil(t, "every message is acknowledged", func() bool {
		return assert.Must(q.Stats(t.Context())) == queue.Stats{Name: "jobs", Consumers: 1}
	})
}

// This test is not parallel, because it takes the whole process.
func TestLocksAndConsumersSurviveSaturatedCPU(t *testing.T) {
	ctx, c := dt.Context(t), dt.Single(t).Open(t)
	locker, release := openLocker(t, c), make(chan struct{})
	q, deliveries := startConsumer(t, c, 4*time.Second, release)
	assert.NoError(t, q.Send(ctx, 1))
	held, delivery := assert.Must(locker.Lock(ctx, "held")), dt.Await(t, deliveries)

	stop := saturateCPU()
	defer stop()
	acquired, sent := make(chan error, 1), make(chan error, 1)
	go func() { acquired <- locker.Do(ctx, "other", func(context.Context, int64) error { return nil }) }()
	go func() { sent <- q.Send(ctx, 2) }()
	assertLeasesLast(t, 4500*time.Millisecond, held, delivery)
	assert.NoError(t, dt.Await(t, sent))
	dt.Await(t, deliveries)
	assert.NoError(t, dt.Await(t, acquired))
	stop()

	assert.NoError(t, held.Unlock(ctx))
	close(release)
	waitUntilDrained(t, q)
	assert.Equal(t, len(deliveries), 0)
}

func TestLocksAndConsumersSurviveDistantRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	proxy := testserver.NewProxy(t, server.Addr)
	proxy.Delay(100 * time.Millisecond) // in each direction
	ctx, c := dt.Context(t), dt.At(server.URL()).Via(proxy).Open(t)
	first, second, release := openLocker(t, c), openLocker(t, c), make(chan struct{})
	q, deliveries := startConsumer(t, c, 2*time.Second, release)
	assert.NoError(t, q.Send(ctx, 1))
	delivery, held := dt.Await(t, deliveries), assert.Must(first.Lock(ctx, "x"))
	acquired := make(chan error, 1)
	go func() { acquired <- second.Do(ctx, "x", func(context.Context, int64) error { return nil }) }()

	proxy.Reset() // every connection has to be made again
	assertLeasesLast(t, 3500*time.Millisecond, held, delivery)
	assert.Equal(t, len(acquired), 0)
	assert.NoError(t, held.Unlock(ctx))
	assert.NoError(t, dt.Await(t, acquired))
	close(release)
	waitUntilDrained(t, q)
	assert.Equal(t, len(deliveries), 0)
}

func TestTimeoutFollowsRoundTrip(t *testing.T) {
	t.Parallel()
	server := assert.Must(data.Connect(dt.Single(t).Open(t)))
	assert.Equal(t, server.ScaleTimeout(time.Millisecond), time.Millisecond)
	assert.NoError(t, server.Do(t.Context(), "wait", 1, 300).Err()) // there is no replica, so it takes 300 ms
	assert.Equal(t, server.ScaleTimeout(time.Millisecond) >= 1200*time.Millisecond, true)
	assert.WaitUntil(t, "the timeout has fallen", func() bool {
		assert.NoError(t, server.Do(t.Context(), "ping").Err())
		return server.ScaleTimeout(time.Second) == time.Second
	})
}
