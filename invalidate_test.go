package larder_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

// ways are the ways to invalidate key 1 of a cache made from tagged(db).
var ways = map[string]func(context.Context, *larder.Client, *larder.Cache[int, string]) error{
	"key": func(ctx context.Context, _ *larder.Client, c *larder.Cache[int, string]) error {
		return c.Invalidate(ctx, 9, 1)
	},
	"all": func(ctx context.Context, _ *larder.Client, c *larder.Cache[int, string]) error {
		return c.InvalidateAll(ctx)
	},
	"tag": func(ctx context.Context, client *larder.Client, _ *larder.Cache[int, string]) error {
		return client.InvalidateTags(ctx, "other", "row 1")
	},
	"update": func(ctx context.Context, _ *larder.Client, c *larder.Cache[int, string]) error {
		return c.Update(ctx, 1, func(context.Context) error { return nil })
	},
}

func tagged(db *table) larder.Options[int, string] {
	o := db.options()
	o.Tags = func(id int, _ string) []string { return []string{"rows", "row " + strconv.Itoa(id)} }
	return o
}

// everyWay runs a test for each way to invalidate, with the writer on one node and a reader on another.
func everyWay(t *testing.T, test func(t *testing.T, db *table, writer, reader *larder.Cache[int, string], invalidate func())) {
	everywhere(t, func(t *testing.T, r *rig) {
		writing, reading := r.node(), r.node()
		for name, way := range ways {
			t.Run(name, func(t *testing.T) {
				db := newTable("old")
				writer := cacheOn(r, writing, name, tagged(db))
				reader := writer
				if reading != writing {
					reader = cacheOn(r, reading, name, tagged(db))
				}
				test(t, db, writer, reader, func() { noError(t, way(t.Context(), writing, writer)) })
			})
		}
	})
}

func TestInvalidationReachesEveryNodeBeforeItReturns(t *testing.T) {
	everyWay(t, func(t *testing.T, db *table, writer, reader *larder.Cache[int, string], invalidate func()) {
		for i := range 50 {
			db.set(1, strconv.Itoa(i))
			invalidate()
			wantValue(t, reader, 1, strconv.Itoa(i))
			wantValue(t, writer, 1, strconv.Itoa(i))
		}
	})
}

func TestAnInsertEndsNotFound(t *testing.T) {
	everyWay(t, func(t *testing.T, db *table, writer, reader *larder.Cache[int, string], invalidate func()) {
		clear(db.rows)
		wantError(t, reader, 1, larder.ErrNotFound)
		wantError(t, writer, 1, larder.ErrNotFound)
		db.set(1, "new")
		invalidate()
		wantValue(t, reader, 1, "new")
		wantValue(t, writer, 1, "new")
	})
}

func TestASlowLoadCannotPutAnOldRowBack(t *testing.T) {
	everyWay(t, func(t *testing.T, db *table, writer, reader *larder.Cache[int, string], invalidate func()) {
		s := db.stallNext()
		early := getLater(t.Context(), reader, 1)
		<-s.reached
		db.set(1, "new")
		invalidate()
		close(s.release)
		if got := <-early; got != (outcome{value: "old"}) {
			t.Fatalf("the reader who came first got %v", got)
		}
		wantValue(t, reader, 1, "new")
		wantValue(t, writer, 1, "new")
	})
}

func TestAnInvalidatedLoadDoesNotReplaceTheNextEntry(t *testing.T) {
	r, db := onRedis(t), newTable("old", "other")
	r.size = -1
	slow, fast := pair(r, db.options())
	s := db.stallNext()
	early := getLater(t.Context(), slow, 1)
	<-s.reached
	db.set(1, "new")
	noError(t, fast.Invalidate(t.Context(), 1))
	wantValue(t, fast, 1, "new")
	wantValue(t, fast, 1, "new") // from Redis, so the fill has arrived
	close(s.release)
	<-early
	wantValue(t, slow, 2, "other") // its round trip carries the slow load's fill or release
	wantValue(t, fast, 1, "new")
	db.wantLoads(t, 3)
}

func TestALateReaderDoesNotTakeAnOldLoad(t *testing.T) {
	everyWay(t, func(t *testing.T, db *table, writer, reader *larder.Cache[int, string], invalidate func()) {
		s := db.stallNext()
		early := getLater(t.Context(), reader, 1)
		<-s.reached
		db.set(1, "new")
		invalidate()
		sameNode, otherNode := joinLater(t.Context(), reader, 1), joinLater(t.Context(), writer, 1)
		close(s.release)
		<-early
		for _, late := range []<-chan outcome{sameNode, otherNode} {
			if got := <-late; got != (outcome{value: "new"}) {
				t.Errorf("a reader who came later got %v", got)
			}
		}
	})
}

func TestInvalidationLeavesOtherEntriesAlone(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("one", "two", "three"), r.node()
		c, other := cacheOn(r, client, "c", tagged(db)), cacheOn(r, client, "other", db.options())
		wantValue(t, c, 3, "three")
		noError(t, c.Invalidate(t.Context(), 1))
		noError(t, c.Invalidate(t.Context()))
		noError(t, client.InvalidateTags(t.Context(), "row 2", "c", "3"))
		noError(t, other.Invalidate(t.Context(), 3))
		noError(t, other.InvalidateAll(t.Context()))
		wantValue(t, c, 3, "three")
		db.wantLoads(t, 1)
	})
}

func TestANewNodeKnowsOfEarlierInvalidations(t *testing.T) {
	r := onRedis(t)
	first := r.node()
	for name, way := range ways {
		db := newTable("old")
		c := cacheOn(r, first, name, tagged(db))
		wantValue(t, c, 1, "old")
		wantValue(t, cacheOn(r, r.node(), name, tagged(db)), 1, "old")
		db.set(1, "new")
		noError(t, way(t.Context(), first, c))
		wantValue(t, cacheOn(r, r.node(), name, tagged(db)), 1, "new")
	}
}

func TestManyKeysAtOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		var version atomic.Int64
		a, b := pair(r, larder.Options[int, int64]{LoadMany: func(_ context.Context, ids []int) (map[int]int64, error) {
			rows := map[int]int64{}
			for _, id := range ids {
				rows[id] = version.Load()
			}
			return rows, nil
		}})
		keys := rand.Perm(1500)
		for range 2 {
			want := version.Add(1)
			noError(t, a.Invalidate(t.Context(), keys...))
			rows, err := b.GetMany(t.Context(), keys)
			noError(t, err)
			for _, id := range keys {
				if rows[id] != want {
					t.Fatalf("row %d has version %d, want %d", id, rows[id], want)
				}
			}
		}
	})
}

// Seeded readers and writers race on a few hot keys. No read may be older than the
// last invalidation that had returned when it began, and none may starve.
func TestThePromiseUnderRaces(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const keys = 3
		var committed, announced [keys]atomic.Int64
		type node struct {
			client       *larder.Client
			inner, outer *larder.Cache[int, int64]
		}
		open := func() node {
			n := node{client: r.node()}
			n.inner = cacheOn(r, n.client, "inner", larder.Options[int, int64]{
				Load: func(_ context.Context, id int) (int64, error) {
					defer time.Sleep(time.Duration(rand.IntN(300)) * time.Microsecond)
					return committed[id].Load(), nil
				},
				Tags: func(id int, _ int64) []string { return []string{strconv.Itoa(id)} },
			})
			n.outer = cacheOn(r, n.client, "outer", larder.Options[int, int64]{Load: n.inner.Get})
			return n
		}
		nodes := []node{open()}
		if r.only == nil {
			nodes = append(nodes, open())
		}
		var writers, readers sync.WaitGroup
		var stop atomic.Bool
		for seed := range uint64(6) {
			readers.Go(func() {
				for rnd := rand.New(rand.NewPCG(seed, 1)); !stop.Load(); time.Sleep(50 * time.Microsecond) {
					n, id := nodes[rnd.IntN(len(nodes))], rnd.IntN(keys)
					least := announced[id].Load()
					got, err := []*larder.Cache[int, int64]{n.inner, n.outer}[rnd.IntN(2)].Get(t.Context(), id)
					if got < least || err != nil {
						t.Errorf("seed %d read version %d, %v after %d was announced", seed, got, err, least)
						return
					}
				}
			})
		}
		for id := range keys {
			writers.Go(func() {
				rnd := rand.New(rand.NewPCG(uint64(id), 2))
				for range 150 {
					n, version := nodes[rnd.IntN(len(nodes))], committed[id].Add(1)
					target := []larder.Target{n.inner.Key(id), n.inner.Key(id), larder.Tag(strconv.Itoa(id)), n.inner.All()}[rnd.IntN(4)]
					if err := n.client.Invalidate(t.Context(), target); err != nil {
						t.Error(err)
					}
					announced[id].Store(version)
					time.Sleep(time.Duration(rnd.IntN(2000)) * time.Microsecond)
				}
			})
		}
		writers.Wait()
		stop.Store(true)
		readers.Wait()
	})
}

func TestUpdateInvalidatesHoweverTheWriteEnds(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("0")
		a, b := pair(r, db.options())
		update := func(ctx context.Context, row string, then func() error) error {
			tierOf(t, a, 1)
			tierOf(t, b, 1)
			return a.Update(ctx, 1, func(context.Context) error {
				db.set(1, row)
				return then()
			})
		}

		unknown := errors.New("connection lost during commit")
		if err := update(t.Context(), "1", func() error { return unknown }); !errors.Is(err, unknown) || errors.Is(err, larder.ErrPending) {
			t.Errorf("a failed write: %v", err)
		}
		wantValue(t, b, 1, "1")

		if err := update(t.Context(), "2", func() error { return larder.ErrPending }); err == nil || errors.Is(err, larder.ErrPending) {
			t.Errorf("a write that failed on an invalidation of its own: %v", err)
		}

		func() {
			defer func() { _ = recover() }()
			_ = update(t.Context(), "3", func() error { panic("after the commit") })
			t.Error("the panic was swallowed")
		}()
		wantValue(t, b, 1, "3")

		ctx, cancel := context.WithCancel(t.Context())
		if err := update(ctx, "4", func() error { cancel(); return nil }); err != nil && !errors.Is(err, larder.ErrPending) {
			t.Errorf("a write whose caller left: %v", err)
		}
		wantValue(t, a, 1, "4")
		waitFor(t, "the other node", func() bool { row, _ := b.Get(t.Context(), 1); return row == "4" })
	})
}

func TestNarrowReplacesTheTargets(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("one"), r.node()
		c := cacheOn(r, client, "c", db.options())
		wantValue(t, c, 1, "one")
		wantError(t, c, 2, larder.ErrNotFound)
		noError(t, client.Update(t.Context(), func(ctx context.Context) error {
			db.set(2, "two")
			larder.Narrow(ctx, c.Key(2))
			larder.Narrow(ctx, c.Key(3)) // adds to the first
			return nil
		}, c.All()))
		wantValue(t, c, 1, "one")
		wantValue(t, c, 2, "two")
		db.wantLoads(t, 3)
	})
}

func TestRefreshLeavesTheNewValueWarm(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("old")
		a, b := pair(r, db.options())
		wantValue(t, b, 1, "old")
		db.set(1, "new")
		noError(t, a.Refresh(t.Context(), 1, 2))
		db.wantLoads(t, 3)
		wantValue(t, b, 1, "new")
		db.wantLoads(t, 3)
	})
}

func TestBadTargetsAreRefusedBeforeTheWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	foreign := cacheOn(r, newRig(t, "").node(), "c", newTable().options())
	for want, target := range map[string]larder.Target{
		"another Client": foreign.All(),
		"over the limit": larder.Tag(strings.Repeat("x", larder.MaxKeySize+1)),
	} {
		err := r.node().Update(t.Context(), func(context.Context) error { return errors.New("written") }, target)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLardersOwnTagsDoNotEndNotFound(t *testing.T) {
	r, db := onRedis(t), newTable()
	client := r.node()
	c := cacheOn(r, client, "c", tagged(db))
	wantError(t, c, 1, larder.ErrNotFound)
	noError(t, client.InvalidateTags(t.Context(), watermark.InternalTagPrefix+"/a/page"))
	wantError(t, c, 1, larder.ErrNotFound)
	db.wantLoads(t, 1)
	db.set(1, "new")
	noError(t, client.InvalidateTags(t.Context(), watermark.InternalTagPrefix+"/a/page", "\x00 a user's"))
	wantValue(t, c, 1, "new")
}
