package larder_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A faulty rig has a Redis of its own, and two nodes that hold key 1 in memory.
// The reader's connections pass through a proxy.
type faulty struct {
	*rig
	server           *testserver.Redis
	proxy            *testserver.Proxy
	db               *table
	writing, reading *larder.Client
	writer, reader   *larder.Cache[int, string]
}

func newFaulty(t *testing.T, change ...func(*larder.Options[int, string])) *faulty {
	t.Parallel()
	f := &faulty{server: testserver.StartRedis(t, testserver.RedisOptions{}), db: newTable("old", "other")}
	f.rig, f.proxy = newRig(t, f.server.URL()), testserver.NewProxy(t, f.server.Addr)
	f.writing, f.reading = f.node(), f.nodeAt(f.proxy.Route(f.server.URL()))
	o := tagged(f.db)
	for _, change := range change {
		change(&o)
	}
	f.writer, f.reader = cacheOn(f.rig, f.writing, "c", o), cacheOn(f.rig, f.reading, "c", o)
	warm(t, f.writer, 1)
	warm(t, f.reader, 1)
	return f
}

// write changes row 1, and checks the promise.
func (f *faulty) write(row string) {
	f.t.Helper()
	f.db.set(1, row)
	waitFor(f.t, "an invalidation to succeed", func() bool { return f.writer.Invalidate(f.t.Context(), 1) == nil })
	f.want(row)
}

func (f *faulty) want(row string) {
	f.t.Helper()
	wantValue(f.t, f.reader, 1, row)
	wantValue(f.t, f.writer, 1, row)
}

// recovers checks that both nodes come to serve row from memory, and nothing else on the way.
func (f *faulty) recovers(row string) {
	f.t.Helper()
	waitFor(f.t, "hits", func() bool {
		f.want(row)
		return tierOf(f.t, f.reader, 1) == larder.Memory && tierOf(f.t, f.writer, 1) == larder.Memory
	})
	f.want(row)
}

// writerCaches reads row 1 on the writer's node, and reports whether that now has it cached as row.
func (f *faulty) writerCaches(row string) bool {
	tierOf(f.t, f.writer, 1)
	cached, _ := f.writer.Peek(f.t.Context(), 1)
	return cached == row
}

func (f *faulty) key(name string) string { return "{" + f.cfg.Namespace + "}:" + name }

func (f *faulty) members() int {
	list, _ := f.server.Must("HGET", f.key("control"), "members").(string)
	return len(list) / protocol.MemberIDSize
}

func (f *faulty) hasIntents() bool {
	intents, _ := f.server.Must("HGET", f.key("control"), "intents").(string)
	return intents != ""
}

func TestANodeThatIsCutOffStopsServing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]testserver.Fault{
		"reset": testserver.Refuse, "silent": testserver.Silent, "no requests": testserver.CutRequests,
		"no replies": testserver.CutReplies, "deaf": testserver.CutSubscriptions,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFaulty(t)
			f.proxy.Set(fault)
			f.write("new")
			waitFor(t, "its removal, after which no write waits for it", func() bool { return f.members() == 1 })
			f.write("newer")
			f.proxy.Set(testserver.Healthy)
			f.recovers("newer")
		})
	}
}

func TestALapseWithoutAGapKeepsTheLocalTier(t *testing.T) {
	f := newFaulty(t)
	f.proxy.Set(testserver.Refuse)
	waitFor(t, "the lease to end", func() bool { return tierOf(t, f.reader, 1) == larder.Loader })
	f.proxy.Set(testserver.Healthy)
	waitFor(t, "a hit", func() bool {
		tier := tierOf(t, f.reader, 1)
		if tier == larder.Redis {
			t.Fatal("the local tier was dropped")
		}
		return tier == larder.Memory
	})
}

func TestRedisLosingItsStateWhileANodeIsCutOff(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*faulty){
		"flushed":         func(f *faulty) { f.server.Must("FLUSHALL") },
		"control evicted": func(f *faulty) { f.server.Must("DEL", f.key("control")) },
		"control garbled": func(f *faulty) { f.server.Must("SET", f.key("control"), "garbage") },
		"restarted empty": func(f *faulty) { f.server.RestartEmpty() },
		"restarted":       func(f *faulty) { f.server.Restart() },
		"scripts flushed": func(f *faulty) { f.server.Must("SCRIPT", "FLUSH") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFaulty(t)
			f.proxy.Set(testserver.Silent) // Redis forgets a member that goes on serving
			lose(f)
			f.write("new")
			f.proxy.Set(testserver.Healthy)
			f.recovers("new")
		})
	}
}

func TestADeleteThatRedisLosesIsNotUndone(t *testing.T) {
	f := newFaulty(t)
	before := f.server.Snapshot()
	f.write("new")
	noError(t, f.writing.Close())
	noError(t, f.reading.Close())
	f.server.RestartFrom(before) // and no node is left that remembers
	wantValue(t, cacheOn(f.rig, f.node(), "c", tagged(f.db)), 1, "new")
}

func TestAPrimaryThatTurnsReplicaIsNotRead(t *testing.T) {
	f := newFaulty(t)
	entry := f.cfg.Namespace + ":c:c:1"
	old := f.server.Must("GET", entry)
	f.db.set(1, "new")
	noError(t, f.writer.Invalidate(t.Context(), 1))
	// As if it had been rolled back to a lagging server's data, under open connections.
	host, port, _ := net.SplitHostPort(testserver.FreeAddr(t))
	f.server.Must("SET", entry, old)
	f.server.Must("REPLICAOF", host, port)
	wantValue(t, f.reader, 1, "new")
	if rows, err := f.writer.GetMany(t.Context(), []int{1, 2}); rows[1] != "new" {
		t.Fatalf("GetMany = %v, %v", rows, err)
	}
}

func TestNodesMayDifferOnNeverRollsBack(t *testing.T) {
	f := newFaulty(t)
	epoch := f.server.Must("HGET", f.key("control"), "epoch")
	f.cfg.NeverRollsBack = true
	noError(t, cacheOn(f.rig, f.node(), "c", tagged(f.db)).Invalidate(t.Context(), 1))
	if f.server.Must("HGET", f.key("control"), "epoch") != epoch {
		t.Error("the new node started an epoch")
	}
}

func TestAFullRedisIsNoOutage(t *testing.T) {
	f := newFaulty(t)
	f.server.Must("CONFIG", "SET", "maxmemory-policy", "noeviction")
	f.server.Must("CONFIG", "SET", "maxmemory", "1")
	for _, way := range ways {
		row := time.Now().String()
		f.db.set(1, row)
		noError(t, way(t.Context(), f.writing, f.writer))
		f.recovers(row)
	}
	time.Sleep(1200 * time.Millisecond)
	if tier := tierOf(t, f.reader, 1); tier != larder.Memory {
		t.Errorf("a lease later, the %v answered", tier)
	}
}

func TestAPendingInvalidationIsAppliedLocallyAndRetried(t *testing.T) {
	f := newFaulty(t)
	f.proxy.Set(testserver.Refuse)
	err := f.reader.Update(t.Context(), 1, func(context.Context) error {
		f.db.set(1, "new")
		return nil
	})
	if !errors.Is(err, larder.ErrPending) {
		t.Fatalf("got %v, want ErrPending", err)
	}
	wantValue(t, f.reader, 1, "new") // though its lease has not ended yet
	f.proxy.Set(testserver.Healthy)
	waitFor(t, "the retry", func() bool {
		wantValue(t, f.reader, 1, "new")
		return f.writerCaches("new")
	})
	f.recovers("new")
	noError(t, f.reading.Close())
}

func TestTooManyPendingKeysInvalidateOnlyTheirCache(t *testing.T) {
	f := newFaulty(t)
	epoch := f.server.Must("HGET", f.key("control"), "epoch")
	f.proxy.Set(testserver.Refuse)
	keys := make([]int, 210_000)
	for i := range keys {
		keys[i] = i
	}
	f.db.set(1, "new")
	if err := f.reader.Invalidate(t.Context(), keys...); !errors.Is(err, larder.ErrPending) {
		t.Fatalf("got %v, want ErrPending", err)
	}
	waitFor(t, "the lease to end", func() bool { return f.members() == 1 })
	f.proxy.Set(testserver.Healthy)
	waitFor(t, "the other node", func() bool {
		wantValue(t, f.reader, 1, "new")
		return f.writerCaches("new")
	})
	f.recovers("new")
	if f.server.Must("HGET", f.key("control"), "epoch") != epoch {
		t.Error("a new epoch has invalidated every cache")
	}
}

func TestCloseReportsWhatIsUnsent(t *testing.T) {
	f := newFaulty(t)
	f.proxy.Set(testserver.Refuse)
	_ = f.reader.Invalidate(t.Context(), 1)
	if err := f.reading.Close(); err == nil || !strings.Contains(err.Error(), "unsent") {
		t.Fatalf("Close = %v", err)
	}
}

func TestCloseLeavesTheFleet(t *testing.T) {
	f := newFaulty(t)
	noError(t, f.reader.Update(t.Context(), 1, func(context.Context) error { return nil }))
	noError(t, f.reading.Close())
	if n, intents := f.members(), f.hasIntents(); n != 1 || intents {
		t.Fatalf("%d members are left, and intents: %v", n, intents)
	}
}

func TestASurvivorCarriesOutADeadWritersIntent(t *testing.T) {
	f := newFaulty(t)
	sees := func(want string) func() bool {
		return func() bool { return f.writerCaches(want) }
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	_ = f.reader.Update(ctx, 1, func(context.Context) error {
		f.db.set(1, "new")
		f.proxy.Set(testserver.Refuse)
		waitFor(t, "the first invalidation", sees("new"))
		f.db.set(1, "committed late")
		waitFor(t, "the one after the deadline", sees("committed late"))
		waitFor(t, "the intent's removal", func() bool { return !f.hasIntents() })
		return nil
	})
}

func TestAnotherNodeTakesOverADeadLoad(t *testing.T) {
	f := newFaulty(t)
	s := f.db.stallNext()
	dying := getLater(t.Context(), f.reader, 2)
	<-s.reached
	f.proxy.Set(testserver.Refuse)
	wantValue(t, f.writer, 2, "other")
	close(s.release)
	<-dying
}

func TestWithoutALeaseReadersShareOnlyALaterLoad(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, "redis://"+testserver.FreeAddr(t)), newTable("old")
	c := cacheOn(r, r.node(), "c", db.options())
	s := db.stallNext()
	early := getLater(t.Context(), c, 1)
	<-s.reached
	db.set(1, "new") // and is invalidated by a node that can reach Redis
	var late []<-chan outcome
	for range 20 {
		late = append(late, joinLater(t.Context(), c, 1))
	}
	close(s.release)
	<-early
	for _, reader := range late {
		if got := <-reader; got != (outcome{value: "new"}) {
			t.Errorf("got %v", got)
		}
	}
	if n := db.loads.Load(); n > 10 {
		t.Errorf("21 readers made %d loads", n)
	}
}

func TestStaleForServesWhatIsNotKnownToBeInvalidated(t *testing.T) {
	f := newFaulty(t, func(o *larder.Options[int, string]) { o.StaleFor = time.Hour })
	f.db.set(3, "third")
	warm(t, f.reader, 2)
	warm(t, f.reader, 3)
	f.proxy.Set(testserver.Refuse)
	f.db.set(1, "new")
	noError(t, f.writer.Invalidate(t.Context(), 1)) // it still waits out the reader's lease
	wantValue(t, f.reader, 1, "old")
	if n := f.reader.Stats().Stale; n != 1 {
		t.Errorf("%d stale reads were counted", n)
	}

	f.db.set(2, "changed")
	f.db.set(3, "changed")
	_ = f.reading.Invalidate(t.Context(), f.reader.Key(2), larder.Tag("row 3"))
	wantValue(t, f.reader, 2, "changed")
	wantValue(t, f.reader, 3, "changed")
	wantValue(t, f.reader, 1, "old")
	f.proxy.Set(testserver.Healthy)
	waitFor(t, "the new row", func() bool { row, _ := f.reader.Get(t.Context(), 1); return row == "new" })
}

// The claim of a lone miss times out on the caller's goroutine, and Redis still executes it.
func TestALoneMissSurvivesASlowRedis(t *testing.T) {
	t.Parallel()
	const keyCount = 200
	server, db := testserver.StartRedis(t, testserver.RedisOptions{}), newTable(slices.Repeat([]string{"row"}, keyCount)...)
	r, proxy := steadyRig(t, server.URL()), testserver.NewProxy(t, server.Addr)
	r.size = -1
	lone, other := cacheOn(r, r.nodeAt(proxy.Route(server.URL())), "c", db.options()), cacheOn(r, r.node(), "c", db.options())
	for key := 1; key <= keyCount; key++ {
		if key == keyCount-1 {
			proxy.Delay(20 * time.Millisecond)
		}
		wantValue(t, lone, key, "row")
	}
	for key := 1; key <= keyCount; key++ {
		wantValue(t, other, key, "row")
	}
	db.wantLoads(t, keyCount)
}

// A lone reader talks to Redis on its own goroutine, with little patience.
func TestALoneReaderOutwaitsASlowRedisAndLeavesASilentOne(t *testing.T) {
	t.Parallel()
	server, db := testserver.StartRedis(t, testserver.RedisOptions{}), newTable("row")
	r := steadyRig(t, server.URL())
	r.size = -1
	reader := func() (*larder.Cache[int, string], *testserver.Proxy) {
		proxy := testserver.NewProxy(t, server.Addr)
		c := cacheOn(r, r.nodeAt(proxy.Route(server.URL())), "c", db.options())
		for range 200 {
			wantValue(t, c, 1, "row")
		}
		return c, proxy
	}
	c, proxy := reader()
	proxy.Delay(20 * time.Millisecond)
	if tier := tierOf(t, c, 1); tier != larder.Redis {
		t.Errorf("a slow read was answered by %v", tier)
	}
	c, proxy = reader()
	proxy.Set(testserver.CutReplies)
	defer proxy.Set(testserver.Healthy)
	ctx, leave := context.WithCancel(t.Context())
	left := joinLater(ctx, c, 1)
	leave()
	if got := <-left; !errors.Is(got.err, context.Canceled) {
		t.Errorf("Get returned %v", got)
	}
	db.wantLoads(t, 1)
}
