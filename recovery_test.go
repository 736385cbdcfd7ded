package larder_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func (f *faulty) getControlField(name string) any {
	return f.server.Must("HGET", f.key("control"), name)
}

func TestARecoveryKeepsBothTiers(t *testing.T) {
	t.Parallel()
	for name, inject := range map[string]func(*faulty){
		"the control hash is evicted": func(f *faulty) { f.server.Must("DEL", f.key("control")) },
		"the first replica attaches": func(f *faulty) {
			host, port, _ := net.SplitHostPort(f.server.Addr)
			testserver.StartRedis(f.t, testserver.RedisOptions{}).Must("REPLICAOF", host, port)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFaulty(t)
			warm(t, f.reader, 2)
			f.write("newer than key 2's entry")
			term, epoch := f.getControlField("term"), f.getControlField("epoch")
			inject(f)
			assert.WaitUntil(t, "a new term has settled", func() bool {
				return f.getControlField("term") != term && f.getControlField("status") == "settled"
			})
			assert.Equal(t, f.getControlField("epoch"), epoch)
			assert.Equal(t, tierOf(t, f.reader, 2), larder.Memory)
			f.steady = true
			assert.Equal(t, tierOf(t, cacheOn(f.rig, f.node(), "c", tagged(f.db)), 2), larder.Redis)
			f.write("new")
		})
	}
}

func TestAnEntryWhoseDeleteWasLostIsInvalidOnANewNode(t *testing.T) {
	f := newFaulty(t)
	entryKey := f.cfg.Namespace + ":c:c:1"
	for _, invalidate := range ways {
		assert.WaitUntil(t, "the entry is in Redis", func() bool { return f.server.Must("STRLEN", entryKey).(int64) > 9 })
		entry, row := f.server.Must("GET", entryKey), time.Now().String()
		f.db.set(1, row)
		assert.NoError(t, invalidate(t.Context(), f.writing, f.writer))
		f.server.Must("SET", entryKey, entry)
		wantValue(t, cacheOn(f.rig, f.node(), "c", tagged(f.db)), 1, row)
	}
}

func TestANodeThatMissesInvalidationsLosesOnlyThose(t *testing.T) {
	f := newFaulty(t)
	warm(t, f.reader, 2)
	f.proxy.Set(testserver.Refuse)
	f.write("new")
	health := f.reading.Health()
	assert.Equal(t, health.Serving || health.Lease || health.Redis == nil, false)

	f.proxy.Set(testserver.Healthy)
	assert.WaitUntil(t, "the node has rejoined", func() bool { return f.reading.Health() == larder.Health{Serving: true, Lease: true} })
	assert.Equal(t, tierOf(t, f.reader, 2), larder.Memory)
	f.want("new")
}

func TestAPendingInvalidationIsCountedAndSparesOtherKeys(t *testing.T) {
	r, db := onRedis(t), newTable("old", "other")
	client := r.node()
	c := cacheOn(r, client, "c", db.options())
	warm(t, c, 1)
	warm(t, c, 2)
	proxy := testserver.NewProxy(t, strings.TrimPrefix(r.cfg.Redis, "redis://"))
	r.nodeAt(proxy.Route(r.cfg.Redis))
	proxy.Set(testserver.Refuse) // so nothing is confirmed for over a second

	db.set(1, "new")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, c.Invalidate(ctx, 1), larder.ErrPending)
	assert.Equal(t, client.Health().Pending, 1)
	wantValue(t, c, 1, "new")
	assert.Equal(t, tierOf(t, c, 2), larder.Memory)
	assert.WaitUntil(t, "it is confirmed", func() bool { return client.Health().Pending == 0 })
}

func TestANodeWithoutALeaseHitsAndIsNoMember(t *testing.T) {
	f := newFaulty(t)
	f.cfg.NoLease, f.steady = true, true
	client := f.node()
	c := cacheOn(f.rig, client, "c", tagged(f.db))
	for _, invalidate := range ways {
		warm(t, c, 1)
		row := time.Now().String()
		f.db.set(1, row)
		assert.NoError(t, invalidate(t.Context(), f.writing, f.writer))
		wantValue(t, c, 1, row)
	}
	f.db.set(1, "its own write")
	assert.NoError(t, c.Invalidate(t.Context(), 1))
	f.want("its own write")
	assert.Equal(t, client.Health(), larder.Health{Serving: true})
	if count := f.members(); count > 2 {
		t.Errorf("there are %d members, expected 2", count)
	}
}

func TestStaleForNeedsAnUnreachableRedis(t *testing.T) {
	r, db := onRedis(t), newTable("old")
	r.cfg.NoLease = true
	options := db.options()
	options.StaleFor = time.Hour
	writer, reader := pair(r, options)
	warm(t, reader, 1)
	db.set(1, "new")
	assert.NoError(t, writer.Invalidate(t.Context(), 1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if row, err := reader.Get(ctx, 1); row == "old" {
		t.Errorf("a canceled read returned %q, %v", row, err)
	}
}

func TestADistantRedisGivesHitsAndInvalidations(t *testing.T) {
	f := newFaulty(t)
	proxy := testserver.NewProxy(t, f.server.Addr)
	proxy.Delay(100 * time.Millisecond)
	c := cacheOn(f.rig, f.nodeAt(proxy.Route(f.server.URL())), "c", tagged(f.db))
	warm(t, c, 1)
	f.db.set(1, "new")
	assert.NoError(t, c.Invalidate(t.Context(), 1))
	f.want("new")
}

func TestOpenRefusesANamespaceWithLiveVersion1Nodes(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	r := newRig(t, server.URL())
	control := "{" + r.cfg.Namespace + "}:control"
	server.Must("HSET", control, "epoch", "0123456789abcdef", "seq", 7, "primaries", "id", "members", "node", "beats", 1)
	renewing, stop := context.WithCancel(t.Context())
	var version1 sync.WaitGroup
	version1.Go(func() {
		for ticks := time.Tick(50 * time.Millisecond); renewing.Err() == nil; <-ticks {
			server.Must("HINCRBY", control, "beats", 1)
		}
	})
	_, err := larder.Open(t.Context(), r.cfg)
	stop()
	version1.Wait()
	assert.ErrorContains(t, err, "they use protocol version 1", "version 1", "stop them first")
	assert.Equal(t, server.Must("HGET", control, "seq"), any("7"))

	warm(t, cacheOn(r, r.node(), "c", newTable("row").options()), 1)
	if _, err := server.Do("HINCRBY", control, "seq", 1); err == nil {
		t.Error("a version 1 node could number an invalidation")
	}
}

func TestTwoValueTypesEachLoadAKeyOnce(t *testing.T) {
	r, db := onRedis(t), newTable("old")
	r.size = -1
	text := cacheOn(r, r.node(), "c", db.options())
	type wrapped struct{ Row string }
	structured := cacheOn(r, r.node(), "c", larder.Options[int, wrapped]{Load: func(ctx context.Context, id int) (wrapped, error) {
		row, err := db.load(ctx, id)
		return wrapped{row}, err
	}})
	for round, row := range []string{"old", "new", "newer"} {
		db.set(1, row)
		assert.NoError(t, text.Invalidate(t.Context(), 1))
		for range 5 {
			wantValue(t, text, 1, row)
			wantValue(t, structured, 1, wrapped{row})
		}
		db.wantLoads(t, 2*(round+1))
	}
}

func TestInvalidateAllFreesEntriesThatNeverExpire(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{"one server": testserver.RedisURL(t), "cluster": testserver.ClusterURL(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := steadyRig(t, url)
			r.cfg.Namespace += "[*]"
			client := r.node()
			options := larder.Options[int, int]{TTL: larder.Forever, Load: func(_ context.Context, id int) (int, error) { return id, nil }}
			invalidated, kept := cacheOn(r, client, "c", options), cacheOn(r, client, "c2", options)
			const keyCount = 50
			countEntries := func(cache string) (count int) {
				for id := range keyCount {
					count += int(client.Redis().Exists(t.Context(), fmt.Sprint(r.cfg.Namespace, ":c:", cache, ":", id)).Val())
				}
				return count
			}
			for id := range keyCount {
				wantValue(t, invalidated, id, id)
				wantValue(t, kept, id, id)
			}
			assert.Equal(t, countEntries("c"), keyCount)
			assert.NoError(t, invalidated.InvalidateAll(t.Context()))
			wantValue(t, invalidated, 0, 0)
			assert.WaitUntil(t, "only the new entry is left", func() bool { return countEntries("c") == 1 })
			assert.Equal(t, countEntries("c2"), keyCount)
		})
	}
}

type logWriter struct{ lines chan string }

func (w logWriter) Write(line []byte) (int, error) {
	select {
	case w.lines <- string(line):
	default:
	}
	return len(line), nil
}

func TestCachesLeaveMemoryForTheDataInRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory 16mb", "maxmemory-policy noeviction"}})
	r, log := steadyRig(t, server.URL()), logWriter{make(chan string, 100)}
	r.cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	value := strings.Repeat("x", 10_000)
	c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(context.Context, int) (string, error) { return value, nil }})
	for id := range 2000 {
		wantValue(t, c, id, value)
	}
	server.Must("SET", "an order", strings.Repeat("y", 100_000))
	assert.WaitUntil(t, "it is logged", func() bool { return len(log.lines) > 0 && strings.Contains(<-log.lines, "stopped filling") })
}

func TestALoaderOnALaggingReplicaLeavesNothingStale(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const maxLag = 500 * time.Millisecond
		primary, replica := newTable("old", "other"), newTable("old", "other")
		options := tagged(primary)
		options.TTLFor = func(int, string) time.Duration { return larder.DontCache }
		options.Load = func(ctx context.Context, id int) (string, error) {
			if larder.RecentlyInvalidated(ctx, maxLag) {
				return primary.load(ctx, id)
			}
			return replica.load(ctx, id)
		}
		client := r.node()
		writer := cacheOn(r, client, "c", options)
		reader := writer
		if r.only == nil {
			reader = cacheOn(r, r.node(), "c", options)
		}
		readsReplica := func(id int) bool {
			loadsBefore := replica.loads.Load()
			assert.Must(reader.Get(t.Context(), id))
			return replica.loads.Load() > loadsBefore
		}
		for _, target := range []larder.Target{writer.Key(1), writer.All(), larder.Tag("row 1")} {
			assert.WaitUntil(t, "the loader reads the replica", func() bool { return readsReplica(1) })
			row, committedAt := time.Now().String(), time.Now()
			primary.set(1, row)
			assert.NoError(t, client.Invalidate(t.Context(), target))
			if actual := assert.Must(reader.Get(t.Context(), 1)); actual != row && time.Since(committedAt) < maxLag {
				t.Fatalf("got %q from the replica, expected %q", actual, row)
			}
			replica.set(1, row)
		}
		assert.Equal(t, larder.RecentlyInvalidated(t.Context(), maxLag), true)
	})
}
