package larder_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A gauge is a loader that notes how many of its calls ever ran at once.
type gauge struct{ running, peak, loads atomic.Int64 }

func (g *gauge) load(_ context.Context, id int) (string, error) {
	now := g.running.Add(1)
	defer g.running.Add(-1)
	for peak := g.peak.Load(); now > peak && !g.peak.CompareAndSwap(peak, now); {
		peak = g.peak.Load()
	}
	g.loads.Add(1)
	time.Sleep(time.Millisecond) // the query
	return fmt.Sprint("row ", id), nil
}

func TestReadsGoOnWithinTheCapWhileRedisIsOut(t *testing.T) {
	t.Parallel()
	const nodes, loadCap, readers = 2, 3, 12
	for name, outage := range map[string]struct{ begin, end func(*testserver.Redis) }{
		"dead": {(*testserver.Redis).Kill, (*testserver.Redis).Restart},
		"hung": {(*testserver.Redis).Pause, (*testserver.Redis).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, testserver.RedisOptions{})
			r := newRig(t, server.URL())
			var db gauge
			var caches []*larder.Cache[int, string]
			for range nodes {
				c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: db.load, MaxLoads: loadCap})
				warm(t, c, 0)
				caches = append(caches, c)
			}

			reading, stop := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			defer wg.Wait()
			defer stop()
			var next atomic.Int64
			for i := range nodes * readers {
				wg.Go(func() {
					for reading.Err() == nil {
						id := int(next.Add(1)) // always a miss
						if row, err := caches[i%nodes].Get(t.Context(), id); err != nil || row != fmt.Sprint("row ", id) {
							t.Errorf("Get(%d) = %q, %v", id, row, err)
							return
						}
					}
				})
			}
			moreLoads := func(when string) {
				from := db.loads.Load()
				waitFor(t, "loads "+when, func() bool { return db.loads.Load() > from+200 })
			}

			moreLoads("before the outage")
			outage.begin(server)
			for _, c := range caches {
				waitFor(t, "the lease to end", func() bool { return tierOf(t, c, 0) == larder.Loader })
			}
			moreLoads("during the outage")
			outage.end(server)
			for _, c := range caches {
				warm(t, c, 0)
			}
			if peak := db.peak.Load(); peak > nodes*loadCap || peak <= loadCap {
				t.Errorf("the database saw %d queries at once; want both nodes busy, and at most %d", peak, nodes*loadCap)
			}
		})
	}
}

func TestADeadOrDeafNodeStopsDelayingWrites(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]testserver.Fault{"dead": testserver.Silent, "deaf": testserver.CutSubscriptions} {
		t.Run(name, func(t *testing.T) {
			f := newFaulty(t)
			f.proxy.Set(fault)
			writes := 0
			waitFor(t, "the node to be removed", func() bool {
				writes++
				f.write(fmt.Sprint("write ", writes))
				return f.members() == 1
			})
			assert.Equal(t, f.reading.Health().Lease, false)
			f.proxy.Set(testserver.Healthy)
			f.recovers(fmt.Sprint("write ", writes))
		})
	}
}

func TestLosingADataShardFailsNoInvalidation(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	n := newTwoNodes(newRig(t, c.URL()), 60)
	n.warm()
	logShard := c.PrimaryOf(c.Slot("{" + n.cfg.Namespace + "}:control"))
	lost := c.Nodes[slices.IndexFunc(c.Nodes, func(shard *testserver.Redis) bool { return shard != logShard })]
	snapshot := lost.Snapshot()
	lost.Kill()

	n.change()
	assert.NoError(t, n.writer.Invalidate(t.Context(), n.ids...))
	n.read(n.reader)
	lost.RestartFrom(snapshot) // with the entries that were never deleted
	n.read(cacheOn(n.rig, n.node(), "c", n.db.options()))
}

func TestTimeSpentDecodingIsNotHeldAgainstRedis(t *testing.T) {
	r, db := onRedis(t), newTable("one", "two")
	r.size = -1
	writer, slowOptions := cacheOn(r, r.node(), "c", tagged(db)), tagged(db)
	r.steady = false // the reader has the usual timeouts
	client := r.node()
	var isSlow atomic.Bool
	slowOptions.Tags = func(int, string) []string {
		if isSlow.Swap(false) {
			<-time.After(2 * bridge.Unwrap(client).Node().ReadTimeout())
		}
		return nil
	}
	reader := cacheOn(r, client, "c", slowOptions)
	wantValue(t, writer, 1, "one")
	assert.WaitUntil(t, "key 1 is in Redis", func() bool { _, ok := reader.Peek(t.Context(), 1); return ok })
	isSlow.Store(true)
	assert.Must(reader.GetMany(t.Context(), []int{1, 2}))
	assert.WaitUntil(t, "the miss has been filled", func() bool { _, ok := writer.Peek(t.Context(), 2); return ok })
}

func TestALoadThatOutlastsARestartKeepsNobodyFromRedis(t *testing.T) {
	t.Parallel()
	server, db := testserver.StartRedis(t, testserver.RedisOptions{}), newTable("one", "two")
	r := steadyRig(t, server.URL())
	r.size = -1
	client := r.node()
	c, s := cacheOn(r, client, "c", db.options()), db.stallNext()
	defer close(s.release)
	getLater(t.Context(), c, 1)
	<-s.reached
	server.RestartEmpty()
	waitFor(t, "a hit", func() bool { return tierOf(t, c, 2) == larder.Redis })
	node := bridge.Unwrap(client).Node()
	for range 4 { // the token is renewed as often as the lease
		changed := node.StatusChanged()
		assert.Equal(t, tierOf(t, c, 2), larder.Redis)
		<-changed
	}
}

// It is not parallel, since it sets GOMAXPROCS.
func TestASaturatedNodeKeepsItsHitsAndSendsItsInvalidations(t *testing.T) {
	r, db := steadyRig(t, testserver.RedisURL(t)), newTable("one", "old")
	other := cacheOn(r, r.node(), "c", db.options())
	r.steady = false // the node has the usual timeouts
	c := cacheOn(r, r.node(), "c", db.options())
	warm(t, other, 2)
	warm(t, c, 1)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))

	loadsBefore, end := db.loads.Load(), time.Now().Add(3*coherence.Lease)
	var readers sync.WaitGroup
	var readCount atomic.Int64
	for range 300 {
		readers.Go(func() {
			for time.Now().Before(end) {
				for began := time.Now(); time.Since(began) < time.Millisecond; { // the request's own work
				}
				_, _ = c.Get(t.Context(), 1)
				readCount.Add(1)
			}
		})
	}
	db.set(2, "new")
	err := c.Invalidate(t.Context(), 2)
	readers.Wait()
	assert.NoError(t, err)
	if loadCount := db.loads.Load() - loadsBefore; loadCount*100 > readCount.Load() {
		t.Errorf("%d of %d reads loaded", loadCount, readCount.Load())
	}
	wantValue(t, other, 2, "new")
}
