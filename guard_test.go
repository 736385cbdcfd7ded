package larder_test

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// keys is Options.Keys for a table.
func (db *table) keys(context.Context) iter.Seq2[int, error] {
	db.mu.Lock()
	ids := slices.Collect(maps.Keys(db.rows))
	db.mu.Unlock()
	return func(yield func(int, error) bool) {
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

var unusedKey atomic.Int64

// awaitGuard returns once the guard has rejected a key.
func awaitGuard(t *testing.T, c *larder.Cache[int, string]) {
	t.Helper()
	before := c.Stats().Guarded
	waitFor(t, "the guard", func() bool {
		wantError(t, c, int(unusedKey.Add(-1)), larder.ErrNotFound)
		return c.Stats().Guarded > before
	})
}

func guardedOptions(db *table) larder.Options[int, string] {
	return larder.Options[int, string]{LoadMany: db.loadMany, Keys: db.keys}
}

func TestTheGuardStopsAbsentKeysEvenAfterTheTableGrows(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, ""), newTable("one")
	c := cacheOn(r, r.node(), "c", guardedOptions(db))
	awaitGuard(t, c)
	var added, absent []int
	for id := range 20_000 {
		db.set(id, "row")
		added, absent = append(added, id), append(absent, 1e6+id)
	}
	noError(t, c.Invalidate(t.Context(), added...))
	if rows, err := c.GetMany(t.Context(), added); len(rows) != len(added) {
		t.Fatalf("%d of %d announced rows were found: %v", len(rows), len(added), err)
	}
	waitFor(t, "a larger filter", func() bool {
		for i := range absent {
			absent[i] += len(absent)
		}
		before := c.Stats().Guarded
		_, err := c.GetMany(t.Context(), absent)
		noError(t, err)
		return int(c.Stats().Guarded-before) >= len(absent)*999/1000
	})
}

func TestAnAnnouncedRowIsNeverRejected(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("one"), r.node()
		o := guardedOptions(db)
		o.Rows = larder.Rows[int]{Table: "t", Key: strconv.Itoa}
		c := cacheOn(r, client, "c", o)
		pages, writing := over(r, client, "pages", c), r.node()
		for i, announce := range []func(id int) error{
			func(id int) error { return c.Invalidate(t.Context(), id) },
			func(id int) error { return writing.InvalidateTags(t.Context(), "t\x00"+strconv.Itoa(id)) },
			func(int) error { return writing.InvalidateTags(t.Context(), "t") },
			func(int) error { return c.InvalidateAll(t.Context()) },
			func(int) error { r.clock.Advance(5 * time.Minute); return nil }, // unannounced, but a TTL later
		} {
			id := 10 + i
			awaitGuard(t, c)
			wantValue(t, pages, id, "<>")
			db.set(id, "new")
			noError(t, announce(id))
			wantValue(t, pages, id, "<new>")
			wantValue(t, c, 1, "one")
		}
	})
}

func TestARowAnnouncedDuringTheScanIsNotRejected(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("one")
		scanned, release := make(chan struct{}, 100), make(chan struct{})
		o := guardedOptions(db)
		o.Keys = func(ctx context.Context) iter.Seq2[int, error] {
			snapshot := db.keys(ctx)
			scanned <- struct{}{}
			<-release
			return snapshot
		}
		c := cacheOn(r, r.node(), "c", o)
		<-scanned
		wantValue(t, c, 1, "one") // reads are answered meanwhile
		db.set(2, "two")
		noError(t, c.Invalidate(t.Context(), 2))
		close(release)
		awaitGuard(t, c)
		wantValue(t, c, 2, "two")
	})
}

func TestAScanThatFailsRejectsNothingAndIsRetried(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, ""), newTable("one")
	var scans atomic.Int64
	o := guardedOptions(db)
	o.Keys = func(ctx context.Context) iter.Seq2[int, error] {
		switch scans.Add(1) {
		case 1:
			return func(yield func(int, error) bool) { yield(0, errors.New("cut short")) }
		case 2:
			panic("boom")
		}
		return db.keys(ctx)
	}
	c := cacheOn(r, r.node(), "c", o)
	awaitGuard(t, c)
	wantValue(t, c, 1, "one")
}

func TestARowInsertedWhileANodeWasAwayIsNotRejected(t *testing.T) {
	f := newFaulty(t)
	db := f.db
	writer, reader := cacheOn(f.rig, f.writing, "g", guardedOptions(db)), cacheOn(f.rig, f.reading, "g", guardedOptions(db))
	awaitGuard(t, reader)
	f.proxy.Set(testserver.Refuse)
	db.set(3, "three")
	noError(t, writer.Invalidate(t.Context(), 3))
	wantValue(t, reader, 3, "three")
	f.proxy.Set(testserver.Healthy)
	awaitGuard(t, reader)
	wantValue(t, reader, 3, "three")
}

// While two primaries overlap, an insert may be announced to the old one alone.
func TestARowAnnouncedDuringAFailoverIsNotRejected(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t, testserver.RedisOptions{})
	r, db := newRig(t, s.URL()), newTable()
	nodes := []*larder.Cache[int, string]{cacheOn(r, r.node(), "c", guardedOptions(db))}
	nodes = append(nodes, cacheOn(r, r.node(), "c", guardedOptions(db)))
	var announced sync.Map
	var writes sync.WaitGroup
	var stop atomic.Bool
	writes.Go(func() {
		ticker := time.NewTicker(5 * time.Millisecond)
		defer ticker.Stop()
		for id := 1; !stop.Load(); id++ {
			<-ticker.C
			writes.Go(func() {
				db.set(id, "row")
				announced.Store(id, nodes[id%2].Invalidate(t.Context(), id) == nil)
			})
		}
	})
	getTerm := func(server *testserver.Redis) any {
		return server.Must("HGET", "{"+r.cfg.Namespace+"}:control", "term")
	}
	oldTerm, primary := getTerm(s.Primary()), s.Failover()
	waitFor(t, "a new term", func() bool { return getTerm(primary) != oldTerm })
	stop.Store(true)
	writes.Wait()
	for _, c := range nodes {
		awaitGuard(t, c)
		for id, ok := range announced.Range {
			if ok.(bool) {
				wantValue(t, c, id.(int), "row")
			}
		}
	}
}

func TestAPanicInRowsKeyDoesNotStopTheNode(t *testing.T) {
	r, db := onRedis(t), newTable("old")
	o := guardedOptions(db)
	o.Rows = larder.Rows[int]{Table: "t", Key: func(id int) string { return []string{"a", "b"}[id] }}
	c := cacheOn(r, r.node(), "c", o)
	wantValue(t, c, 1, "old")
	db.set(1, "new")
	noError(t, c.Invalidate(t.Context(), 5, 1))
	wantValue(t, c, 1, "new")
}
