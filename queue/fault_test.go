package queue_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
)

const workerEnv = "QUEUE_TEST_WORKER"

func TestMain(m *testing.M) {
	if namespace, url, ok := strings.Cut(os.Getenv(workerEnv), " "); ok {
		panic(hoard(url, namespace))
	}
	dt.Main(m)
}

// hoard takes messages, and works on them until the process is killed. One that
// says "crash" ends the process, and those that say "slow" take a while.
func hoard(url, namespace string) error {
	ctx := context.Background()
	c, err := larder.Open(ctx, larder.Config{Redis: url, Namespace: namespace})
	if err != nil {
		return err
	}
	q, err := queue.New[job](ctx, c, "mail", queue.Options{})
	if err != nil {
		return err
	}
	return q.Consume(ctx, func(_ context.Context, m message) error {
		switch m.Body.Text {
		case "crash":
			os.Exit(1)
		case "slow":
			time.Sleep(100 * time.Millisecond)
			return nil
		}
		select {}
	}, options{Concurrency: 12, Lease: time.Second, MaxAttempts: 1})
}

func spawnWorker(t *testing.T, site dt.Site) *testserver.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), workerEnv+"="+site.Namespace+" "+site.URL)
	return testserver.Spawn(t, cmd)
}

func TestCrashUsesUpOnlyTheAttemptsOfItsCause(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	q, slow := open(t, site), job{Text: "slow"}
	dt.Check(t, q.Send(t.Context(), slow, slow, job{Text: "crash"}, slow, slow))
	worker := spawnWorker(t, site)
	dt.Eventually(t, "the queue is empty", func() bool {
		if !worker.Running() {
			worker = spawnWorker(t, site)
		}
		stats, err := q.Stats(t.Context())
		return err == nil && stats.Ready+stats.Active == 0
	})
	letters, err := q.Dead(t.Context(), 0, 5)
	dt.Check(t, err)
	dt.Equal(t, len(letters), 1)
	dt.Equal(t, letters[0].Body, `{"n":0,"text":"crash"}`)
}

func TestSuspectIsHandledAlone(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		q, finish := open(t, site), make(chan struct{})
		stored := []any{`1 A 0! {"n":0}`, `1 B 0!! {"n":1}`, `1 C 0 {"n":2}`, `1 D 0 {"n":3}`}
		dt.Check(t, site.Open(t).Redis().RPush(t.Context(), site.Namespace+":queue:{mail}:ready", stored...).Err())
		got := make(chan string, 4)
		consume(t, q, options{}, func(_ context.Context, m message) error {
			got <- m.ID
			<-finish
			return nil
		})
		defer close(finish)
		for i, id := range []string{"A", "B"} {
			dt.Equal(t, dt.Await(t, got), id)
			awaitStats(t, q, queue.Stats{Ready: 2, Active: int64(2 - i), Consumers: 1})
			dt.Equal(t, len(got), 0)
			finish <- struct{}{}
		}
		awaitStats(t, q, queue.Stats{Active: 2, Consumers: 1})
	})
}

func TestWorkerIsKilled(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		if site.Embedded {
			t.Skip("the embedded server serves one process")
		}
		q := open(t, site)
		dt.Check(t, q.Send(t.Context(), jobs(12)...))
		worker := spawnWorker(t, site)
		awaitStats(t, q, queue.Stats{Active: 12, Consumers: 1})
		worker.Kill()
		got, stop := collect(t, q, options{Concurrency: 1})
		for i := range 12 {
			m := dt.Await(t, got)
			dt.Equal(t, m, message{ID: m.ID, Body: job{N: i}, Attempt: 1})
		}
		dt.Check(t, stop())
		leavesNothing(t, site)
	})
}

func TestHandlerIsStoppedBeforeItsMessageMovesOn(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site, proxy := dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
	q, contexts := open(t, site), make(chan context.Context, 10)
	consume(t, open(t, site.Via(proxy)), options{Lease: 2 * time.Second}, func(ctx context.Context, m message) error {
		if contexts <- ctx; m.Body.N == 0 {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	dt.Check(t, q.Send(t.Context(), job{}))
	first := dt.Await(t, contexts)
	proxy.Set(testserver.Silent)
	errs := make(chan error, 1)
	stop := consume(t, q, options{}, func(context.Context, message) error {
		errs <- first.Err()
		return nil
	})
	dt.Is(t, dt.Await(t, errs), context.Canceled)
	dt.Check(t, stop())

	// Back again, it neither returns the message that it lost nor stays idle.
	proxy.Set(testserver.Healthy)
	dt.Check(t, q.Send(t.Context(), job{N: 1}))
	dt.Await(t, contexts)
	awaitStats(t, q, queue.Stats{Consumers: 1})
	dt.Equal(t, len(contexts), 0)
}

func TestLostRepliesNeitherStrandNorDouble(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site, proxy := dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
	direct, q := open(t, site), open(t, site.Via(proxy))
	dt.Check(t, q.Send(t.Context(), job{N: 0})) // loads the script

	heal := func() {
		proxy.Reset()
		proxy.Set(testserver.Healthy)
	}
	proxy.Set(testserver.CutReplies)
	sent := make(chan error)
	go func() { sent <- q.Send(t.Context(), job{N: 1}) }()
	awaitStats(t, direct, queue.Stats{Ready: 2})
	heal()
	dt.Says(t, dt.Await(t, sent), "queue mail")
	awaitStats(t, direct, queue.Stats{Ready: 2})

	dt.Check(t, direct.Send(t.Context(), jobs(50)[2:]...))
	got, finish := make(chan message, 50), make(chan struct{})
	consume(t, q, options{Concurrency: 1}, func(_ context.Context, m message) error {
		got <- m
		<-finish
		return nil
	})
	defer close(finish)
	// The cut may catch another call than the one that takes the next message: then try again.
	for n, lost := 0, false; ; n++ {
		m := dt.Await(t, got)
		dt.Equal(t, m, message{ID: m.ID, Body: job{N: n}, Attempt: 1})
		if lost {
			return
		}
		proxy.Set(testserver.CutReplies)
		finish <- struct{}{}
		for began := time.Now(); !lost && time.Since(began) < 500*time.Millisecond; {
			stats, err := direct.Stats(t.Context())
			dt.Check(t, err)
			lost = stats.Ready == int64(48-n)
		}
		heal()
	}
}

// Redis forgets an acknowledgement, while the consumer that gave it lives on.
func TestRollbackStrandsNothing(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	q, finish := open(t, dt.At(server.URL())), make(chan struct{})
	dt.Check(t, q.Send(t.Context(), job{}))
	consume(t, q, options{Lease: 2 * time.Second}, func(context.Context, message) error {
		<-finish
		return nil
	})
	awaitStats(t, q, queue.Stats{Active: 1, Consumers: 1})
	before := server.Snapshot()
	close(finish)
	awaitStats(t, q, queue.Stats{Consumers: 1})
	server.RestartFrom(before)
	awaitStats(t, q, queue.Stats{Consumers: 1})
}

func TestNoAcceptedMessageIsLost(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url string, replicas int, fail func()){
		"AOF": func(t *testing.T) (string, int, func()) {
			r := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"appendfsync always"}})
			return r.URL(), 0, r.Restart
		},
		"sentinel": func(t *testing.T) (string, int, func()) {
			s := testserver.StartSentinel(t, testserver.RedisOptions{})
			return s.URL(), 0, func() {
				old := s.Primary()
				old.Kill()
				s.Primary()
				old.Restart()
				s.Settle()
			}
		},
		"cluster": func(t *testing.T) (string, int, func()) {
			c := testserver.StartCluster(t, testserver.RedisOptions{})
			return c.URL(), 1, func() {
				old := c.PrimaryOf(c.Slot("mail"))
				old.Kill()
				c.PrimaryOf(c.Slot("mail"))
				old.Restart()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, replicas, fail := start(t)
			site := dt.At(url)
			q := openWith(t, site, queue.Options{Replicas: replicas})
			var accepted, handled sync.Map
			consume(t, open(t, site), options{Lease: 2 * time.Second}, func(_ context.Context, m message) error {
				handled.Store(m.Body.N, true)
				return nil
			})
			ctx, cancel := context.WithCancel(t.Context())
			var senders sync.WaitGroup
			defer senders.Wait()
			defer cancel()
			var next, count atomic.Int64
			for range 8 {
				senders.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
						if n := int(next.Add(1)); q.Send(ctx, job{N: n}) == nil {
							accepted.Store(n, true)
							count.Add(1)
						}
					}
				})
			}
			more := func() {
				from := count.Load()
				dt.Eventually(t, "more are accepted", func() bool { return count.Load() > from+100 })
			}
			more()
			fail()
			more()
			cancel()
			senders.Wait()
			dt.Eventually(t, "every accepted message is handled", func() bool {
				for n := range accepted.Range {
					if _, ok := handled.Load(n); !ok {
						return false
					}
				}
				return true
			})
			awaitStats(t, q, queue.Stats{Consumers: 1})
		})
	}
}

func TestReplicasAndResharding(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.RedisOptions{})
	slot, ctx := cluster.Slot("mail"), dt.Context(t)
	site := dt.At(cluster.URL())
	q, automatic, unreplicated := openWith(t, site, queue.Options{Replicas: 1}), open(t, site), openWith(t, site, queue.Options{Replicas: queue.NoReplicas})
	got, _ := collect(t, q, options{Concurrency: 1})
	from := cluster.PrimaryOf(slot)
	dt.Check(t, automatic.Send(ctx, job{N: 1}))
	restore := from.CutReplication()
	dt.Is(t, automatic.Send(ctx, job{N: 1}), queue.ErrNotReplicated)
	dt.Is(t, q.Send(ctx, job{N: 1}), queue.ErrNotReplicated)
	dt.Check(t, unreplicated.Send(ctx, job{N: 1}))
	restore()
	for range 4 {
		dt.Equal(t, dt.Await(t, got).Body.N, 1)
	}

	to := cluster.Nodes[0]
	if to == from {
		to = cluster.Nodes[1]
	}
	cluster.Migrate(slot, to, nil)
	dt.Check(t, q.Send(ctx, job{N: 2}))
	dt.Equal(t, dt.Await(t, got).Body.N, 2)
}

func TestFullRedisRefusesSendsAndIsDrained(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site := dt.At(server.URL())
	q := open(t, site)
	dt.Check(t, q.Send(t.Context(), jobs(3)...))
	server.Must("config", "set", "maxmemory", 1)
	dt.Says(t, q.Send(t.Context(), job{}), "OOM")
	got, _ := collect(t, open(t, site), options{})
	awaitStats(t, q, queue.Stats{Consumers: 1})
	dt.Equal(t, len(got), 3)

	server.Must("config", "set", "maxmemory", "1gb")
	server.Must("config", "set", "maxmemory-policy", "allkeys-lfu")
	_, err := queue.New[job](t.Context(), site.Open(t), "mail", queue.Options{})
	dt.Says(t, err, "maxmemory-policy is allkeys-lfu")
}
