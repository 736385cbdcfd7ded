package lock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
)

// succeeds has l take the lock from a holder that will not release it.
func succeeds(t *testing.T, l *lock.Locker, old *lock.Lock) {
	t.Helper()
	held := take(t, l, "x")
	dt.Is(t, context.Cause(old.Context()), lock.ErrLost)
	if held.Token() <= old.Token() {
		t.Fatalf("token %d after %d", held.Token(), old.Token())
	}
	dt.Is(t, old.Unlock(t.Context()), lock.ErrLost)
	dt.Check(t, held.Unlock(t.Context()))
}

func TestHolderIsCutOff(t *testing.T) {
	t.Parallel()
	// Each leaves the holder's lease running, and Redis without a trace of it.
	for name, lose := range map[string]func(r *testserver.Redis, before []byte){
		"nothing lost": func(*testserver.Redis, []byte) {},
		"flushed":      func(r *testserver.Redis, _ []byte) { r.Must("flushall") },
		"restarted":    func(r *testserver.Redis, _ []byte) { r.RestartEmpty() },
		"rolled back":  func(r *testserver.Redis, before []byte) { r.RestartFrom(before) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, testserver.RedisOptions{})
			site, proxy := dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
			a := node(t, site.Via(proxy))
			dt.Check(t, take(t, a, "x").Unlock(t.Context()))
			before := server.Snapshot()
			old := take(t, a, "x")
			proxy.Set(testserver.Silent)
			defer proxy.Set(testserver.Refuse)
			lose(server, before)
			succeeds(t, node(t, site), old)
		})
	}
}

func TestLockOutlastsAnOutageAndTryLockReportsIt(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	l := node(t, dt.At(server.URL()))
	server.Kill()
	_, err := l.TryLock(t.Context(), "x")
	dt.Says(t, err, "refused")
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = l.Lock(brief, "x")
	dt.Is(t, err, context.DeadlineExceeded)
	dt.Says(t, err, "refused")

	done := make(chan error)
	go func() { done <- l.Do(dt.Context(t), "x", func(context.Context, int64) error { return nil }) }()
	server.Restart()
	dt.Check(t, dt.Await(t, done))
}

func TestWaiterThatHearsNothingStillGetsItsTurn(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site, proxy := dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
	a, b, c := node(t, site), node(t, site.Via(proxy)), site.Open(t)
	held := take(t, a, "x")
	proxy.Set(testserver.CutSubscriptions)
	defer proxy.Set(testserver.Healthy)
	done := make(chan error)
	go func() { done <- b.Do(dt.Context(t), "x", func(context.Context, int64) error { return nil }) }()
	dt.Eventually(t, "it is in line", func() bool { return places(t, c, "x") == 2 })
	dt.Check(t, held.Unlock(t.Context()))
	dt.Check(t, dt.Await(t, done))
}

func TestPassNeedsNoCallAndAnOldOneGrantsNothing(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site, proxy := dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
	a, b, c := node(t, site), node(t, site.Via(proxy)), site.Open(t)
	held, got := take(t, a, "x"), make(chan *lock.Lock, 1)
	go func() {
		next, _ := b.Lock(t.Context(), "x")
		got <- next
	}()
	// b's ticket, deadline, serial number and tokens.
	place := func() []string {
		if all := line(t, c, "x"); len(all) > 1 {
			return all[1]
		}
		return nil
	}
	asksAgain := func() []string {
		before := place()
		dt.Eventually(t, "it asks", func() bool { return !slices.Equal(place(), before) })
		return before
	}
	dt.Eventually(t, "it is in line", func() bool { return len(place()) > 0 })
	old := asksAgain()
	dt.Eventually(t, "it hears a pass that is out of date", func() bool {
		return c.Redis().Publish(t.Context(), site.Namespace+":lock:"+old[0][:16], old[2]+" 1 x").Val() == 1
	})
	asksAgain()
	dt.Equal(t, len(got), 0)

	proxy.Set(testserver.CutRequests)
	dt.Check(t, held.Unlock(t.Context()))
	token, err := c.Redis().HGet(t.Context(), site.Namespace+":lock:all", "token").Int64()
	dt.Check(t, err)
	dt.Equal(t, token > held.Token(), true) // granted, though b could not ask
	proxy.Set(testserver.Healthy)
	dt.Equal(t, dt.Await(t, got).Token() >= token, true)
}

// The holder goes on reaching the old primary, which goes on taking its
// renewals, but it cannot reach the sentinels that have replaced that primary.
func TestSentinelSplitBrain(t *testing.T) {
	t.Parallel()
	deployment := testserver.StartSentinel(t, testserver.RedisOptions{})
	var sentinels []string
	for _, s := range deployment.Sentinels {
		sentinels = append(sentinels, s.Addr)
	}
	site, proxy := dt.At(deployment.URL()), testserver.NewProxy(t, sentinels...)
	old, b := take(t, node(t, site.Via(proxy)), "x"), node(t, site)
	proxy.Set(testserver.Silent)
	defer proxy.Set(testserver.Refuse)
	deployment.Failover()
	succeeds(t, b, old)
}

func TestClusterPromotesAReplicaThatNeverSawTheHolder(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.RedisOptions{})
	site, proxy := dt.At(cluster.URL()), testserver.NewProxy(t, cluster.Addrs()...)
	slot := cluster.Slot(site.Namespace + ":lock:all")
	a, b := node(t, site.Via(proxy)), node(t, site)
	dt.Check(t, take(t, a, "x").Unlock(t.Context()))
	cluster.PrimaryOf(slot).CutReplication()
	old := take(t, a, "x")
	proxy.Set(testserver.Silent)
	defer proxy.Set(testserver.Refuse)
	cluster.Failover(slot, "TAKEOVER")
	succeeds(t, b, old)
}
