package larder_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
)

func TestLoadsOnceForAllNodes(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("one")
		a, b := pair(r, db.options())
		for _, c := range []*larder.Cache[int, string]{a, a, b, b} {
			wantValue(t, c, 1, "one")
			wantError(t, c, 2, larder.ErrNotFound)
		}
		db.wantLoads(t, 2)
	})
}

func TestTiersAndStats(t *testing.T) {
	r := onRedis(t)
	a, b := pair(r, newTable("one").options())
	got := fmt.Sprint(tierOf(t, a, 1), tierOf(t, a, 1), tierOf(t, b, 1), tierOf(t, b, 1))
	if want := "loader memory redis memory"; got != want {
		t.Errorf("answered by %s, want %s", got, want)
	}
	if got, want := a.Stats(), (larder.Stats{LocalHits: 1, Loads: 1, LocalEntries: 1}); got != want {
		t.Errorf("a: %+v, want %+v", got, want)
	}
	if got, want := b.Stats(), (larder.Stats{LocalHits: 1, RedisHits: 1, LocalEntries: 1}); got != want {
		t.Errorf("b: %+v, want %+v", got, want)
	}
}

func TestEitherLoaderServesBothReads(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const rows = 1200 // several batches
		db, want := newTable(), map[int]string{}
		keys := []int{-1, 7, 7}
		for id := range rows {
			db.set(id, strconv.Itoa(id))
			keys, want[id] = append(keys, id), strconv.Itoa(id)
		}
		for i, o := range []larder.Options[int, string]{{Load: db.load}, {LoadMany: db.loadMany}} {
			c := cacheOn(r, r.node(), strconv.Itoa(i), o)
			wantValue(t, c, 3, "3")
			wantError(t, c, -2, larder.ErrNotFound)
			for range 2 {
				if got, err := c.GetMany(t.Context(), keys); err != nil || !maps.Equal(got, want) {
					t.Fatalf("GetMany gave %d rows and %v", len(got), err)
				}
			}
		}
	})
}

func TestNoStampede(t *testing.T) {
	r := onRedis(t)
	db := newTable("one", "two", "three")
	o := larder.Options[int, string]{LoadMany: db.loadMany}
	var nodes []*larder.Cache[int, string]
	for range 4 {
		nodes = append(nodes, cacheOn(r, r.node(), "c", o))
	}
	s := db.stallNext()
	var started, done sync.WaitGroup
	for i := range 1000 {
		started.Add(1)
		done.Go(func() {
			started.Done()
			c := nodes[i%4]
			if i%3 == 0 {
				if got, err := c.Get(t.Context(), 1); got != "one" || err != nil {
					t.Errorf("Get = %q, %v", got, err)
				}
			} else if got, err := c.GetMany(t.Context(), [][]int{{1, 2, 3}, {3, 2, 1}}[i%3-1]); len(got) != 3 || err != nil {
				t.Errorf("GetMany = %v, %v", got, err)
			}
		})
	}
	started.Wait()
	<-s.reached
	time.Sleep(1500 * time.Millisecond) // longer than a token lives unless it is renewed
	close(s.release)
	done.Wait()
	db.wantLoads(t, 3)
}

func TestACallerWhoLeavesFailsNobody(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("one", "two")
		c := cacheOn(r, r.node(), "c", db.options())
		s := db.stallNext()
		ctx, leave := context.WithCancel(t.Context())
		first := getLater(ctx, c, 1)
		<-s.reached
		second := joinLater(t.Context(), c, 1)
		leave()
		if got := <-first; !errors.Is(got.err, context.Canceled) {
			t.Fatalf("the caller who left got %v", got)
		}
		wantValue(t, c, 2, "two") // other keys go on
		close(s.release)
		if got := <-second; got != (outcome{value: "one"}) {
			t.Fatalf("the caller who stayed got %v", got)
		}
		db.wantLoads(t, 2)
	})
}

func TestLoaderSeesTheCallersValuesAndItsOwnDeadline(t *testing.T) {
	type tenant struct{}
	r := onRedis(t)
	c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, _ int) (string, error) {
		deadline, _ := ctx.Deadline()
		return fmt.Sprint(ctx.Value(tenant{}), " ", time.Until(deadline) <= 30*time.Second), nil
	}})
	ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), tenant{}, "acme"), time.Hour)
	defer cancel()
	if got, err := c.Get(ctx, 1); got != "acme true" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestAFailedLoadIsNotCachedAndLocksNothing(t *testing.T) {
	broken := errors.New("broken")
	everywhere(t, func(t *testing.T, r *rig) {
		stuck := make(chan struct{})
		defer close(stuck)
		faults := []struct {
			do   func() error
			want string
		}{
			{func() error { return broken }, "broken"},
			{func() error { panic("boom") }, "get_test.go"}, // the stack
			{func() error { runtime.Goexit(); return nil }, "did not return"},
			{func() error { <-stuck; return nil }, "took over 300ms"},
		}
		var healed atomic.Bool
		a, b := pair(r, larder.Options[int, string]{
			LoadTimeout: 300 * time.Millisecond,
			Load: func(_ context.Context, id int) (string, error) {
				if healed.Load() {
					return "well", nil
				}
				return "late", faults[id].do()
			},
		})
		for id, fault := range faults {
			healed.Store(false)
			if _, err := a.Get(t.Context(), id); err == nil || !strings.Contains(err.Error(), fault.want) {
				t.Errorf("got %v, want %q", err, fault.want)
			}
			healed.Store(true)
			wantValue(t, b, id, "well")
			wantValue(t, a, id, "well")
		}
		healed.Store(false)
		noError(t, a.Invalidate(t.Context(), 0))
		if got, err := a.GetMany(t.Context(), []int{1, 0}); got != nil || !errors.Is(err, broken) {
			t.Errorf("GetMany = %v, %v", got, err)
		}
	})
}

func TestALoaderThatEndsItsGoroutineStrandsNoOtherKey(t *testing.T) {
	r, db := onRedis(t), newTable("one")
	a := cacheOn(r, r.node(), "c", db.options())
	b := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(context.Context, int) (string, error) {
		runtime.Goexit()
		return "", nil
	}})
	s := db.stallNext()
	first := getLater(t.Context(), a, 1)
	<-s.reached
	if _, err := b.GetMany(t.Context(), []int{2, 1}); err == nil {
		t.Error("GetMany succeeded")
	}
	close(s.release)
	<-first
	wantValue(t, b, 1, "one")
}

func TestGetManyReportsTheLoadersErrorWhereverItComes(t *testing.T) {
	broken := errors.New("broken")
	everywhere(t, func(t *testing.T, r *rig) {
		var keys []int
		for id := range 100 {
			keys = append(keys, id)
		}
		for name, o := range map[string]larder.Options[int, int]{
			"one": {Load: func(_ context.Context, id int) (int, error) {
				return id, map[int]error{50: broken}[id]
			}},
			// Which key is absent, this does not say. None may be cached as absent.
			"many": {LoadMany: func(context.Context, []int) (map[int]int, error) { return nil, larder.ErrNotFound }},
		} {
			_, err := cacheOn(r, r.node(), name, o).GetMany(t.Context(), keys)
			if err == nil || errors.Is(err, larder.ErrNotFound) || errors.Is(err, broken) != (name == "one") {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestLoadsAreCappedAndShed(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		var running atomic.Int64
		c := cacheOn(r, r.node(), "c", larder.Options[int, string]{
			MaxLoads: 3,
			Load: func(context.Context, int) (string, error) {
				running.Add(1)
				<-release
				return "v", nil
			},
		})
		outcomes := make(chan outcome)
		for id := range 10 {
			go func() { outcomes <- <-getLater(t.Context(), c, id) }()
		}
		for range 7 {
			if got := <-outcomes; !errors.Is(got.err, larder.ErrOverloaded) {
				t.Errorf("got %v, want ErrOverloaded", got)
			}
		}
		if n, shed := running.Load(), c.Stats().Shed; n != 3 || shed != 7 {
			t.Errorf("%d loads ran and %d were shed, want 3 and 7", n, shed)
		}
		close(release)
		for range 3 {
			if got := <-outcomes; got.err != nil {
				t.Error(got.err)
			}
		}
	})
}

func TestLifetimes(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("default", "minute", "forever", "never")
		o := db.options()
		o.TTL = time.Hour
		o.TTLFor = func(_ int, row string) time.Duration {
			return map[string]time.Duration{"minute": time.Minute, "forever": larder.Forever, "never": larder.DontCache}[row]
		}
		c := cacheOn(r, r.node(), "c", o)
		for _, step := range []struct {
			advance time.Duration
			loaded  string
		}{
			{0, "12345"}, {0, "4"}, {31 * time.Second, "45"}, {30 * time.Second, "245"},
			{time.Hour, "1245"}, {50 * 365 * 24 * time.Hour, "1245"},
		} {
			r.clock.Advance(step.advance)
			loaded := ""
			for id := 1; id <= 5; id++ {
				if tierOf(t, c, id) == larder.Loader {
					loaded += strconv.Itoa(id)
				}
			}
			if loaded != step.loaded {
				t.Errorf("%v later, loaded %s; want %s", step.advance, loaded, step.loaded)
			}
		}
	})
}

func TestJitterSpreadsExpiryAndOnlyShortens(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	c := cacheOn(r, r.node(), "c", larder.Options[int, int]{
		TTL: 100 * time.Hour, Load: func(_ context.Context, id int) (int, error) { return id, nil },
	})
	for id := range 1000 {
		wantValue(t, c, id, id)
	}
	for _, step := range []struct{ hours, least, most int }{{89, 1000, 1000}, {6, 350, 650}, {5, 0, 0}} {
		r.clock.Advance(time.Duration(step.hours) * time.Hour)
		alive := 0
		for id := range 1000 {
			if _, ok := c.Peek(t.Context(), id); ok {
				alive++
			}
		}
		if alive < step.least || alive > step.most {
			t.Errorf("%d entries are alive, want %d to %d", alive, step.least, step.most)
		}
	}
}

func TestAFloodOfAbsentKeysEvictsNothing(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, ""), newTable()
	o := db.options()
	o.LocalSize = 100
	c := cacheOn(r, r.node(), "c", o)
	for id := range 100 {
		db.set(id, "row")
		wantValue(t, c, id, "row")
	}
	for id := range 5000 {
		for range 3 { // popular enough to win a place, were they allowed to compete
			wantError(t, c, -1-id, larder.ErrNotFound)
		}
	}
	for id := range 100 {
		if tier := tierOf(t, c, id); tier != larder.Memory {
			t.Fatalf("row %d came from the %v", id, tier)
		}
	}
}

func TestAFloodOfAbsentKeysDoesNotFillRedis(t *testing.T) {
	r := onRedis(t)
	client := r.node()
	c := cacheOn(r, client, "c", larder.Options[string, int]{
		LoadMany: func(context.Context, []string) (map[string]int, error) { return nil, nil },
	})
	keys := make([]string, 600)
	for i := range keys {
		keys[i] = fmt.Sprintf("%020000d", i)
	}
	for i := range keys {
		wantError(t, c, keys[i], larder.ErrNotFound)
	}
	var stored int
	for range client.Redis().Scan(t.Context(), 0, r.cfg.Namespace+":c:*", 1000).Iterator().Vals(t.Context()) {
		stored++
	}
	if stored == 0 || stored > len(keys)/2 {
		t.Errorf("Redis holds %d of %d absent keys", stored, len(keys))
	}
}

func TestLocalTierIsBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	load := func(context.Context, int) (string, error) { return strings.Repeat("x", 10_000), nil }
	for name, o := range map[string]larder.Options[int, string]{
		"entries":        {Load: load, LocalSize: 50},
		"bytes":          {Load: load, LocalBytes: 510_000},
		"entries, first": {Load: load, LocalSize: 50, LocalBytes: 1 << 30},
		"bytes, first":   {Load: load, LocalSize: 1000, LocalBytes: 510_000},
	} {
		c := cacheOn(r, r.node(), name, o)
		for id := range 500 {
			tierOf(t, c, id)
		}
		if n := c.Stats().LocalEntries; n < 45 || n > 50 {
			t.Errorf("bounded by %s, it holds %d entries; want about 50", name, n)
		}
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	type row struct {
		ID   int64
		Name string
		At   time.Time
	}
	r := newRig(t, "")
	c := cacheOn(r, r.node(), "c", larder.Options[string, row]{
		Load: func(context.Context, string) (row, error) { return row{1, "one", time.Now()}, nil },
		Tags: func(string, row) []string { return []string{"a", "b", "c"} },
	})
	warm(t, c, "key")
	ctx, id := t.Context(), int64(1)
	if n := testing.AllocsPerRun(1000, func() {
		_, _ = c.Get(ctx, "key")
		_, _ = c.Fetch(ctx, "key", func(r row) bool { return r.ID == id }, func(context.Context) (row, error) { return row{ID: id}, nil })
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestClose(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("one", "two"), r.node()
		c := cacheOn(r, client, "c", db.options())
		if _, err := larder.New(client, "c", db.options()); !errors.Is(err, larder.ErrNameTaken) {
			t.Errorf("a second cache of one name: %v", err)
		}
		c.Close()
		wantError(t, c, 1, larder.ErrClosed)

		c = cacheOn(r, client, "c", db.options())
		wantValue(t, c, 1, "one")
		s := db.stallNext()
		loading := getLater(t.Context(), c, 2)
		<-s.reached
		noError(t, client.Close())
		noError(t, client.Close())
		_, errNew := larder.New(client, "d", db.options())
		_, errGet := c.Get(t.Context(), 1)
		errUpdate := c.Update(t.Context(), 1, func(context.Context) error { panic("a write that cannot be announced") })
		for i, err := range []error{(<-loading).err, errNew, errGet, errUpdate, c.Invalidate(t.Context(), 1)} {
			if !errors.Is(err, larder.ErrClosed) {
				t.Errorf("call %d after Close: %v", i, err)
			}
		}
	})
}

func TestGetManyAsksTheLoaderForNoMoreThanItSays(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const count = 2500
		db, keys := newTable(slices.Repeat([]string{"row"}, count)...), make([]int, count)
		for i := range keys {
			keys[i] = i + 1
		}
		a, b := pair(r, larder.Options[int, string]{LoadMany: func(ctx context.Context, ids []int) (map[int]string, error) {
			if len(ids) > 256 {
				return nil, fmt.Errorf("asked for %d keys", len(ids))
			}
			return db.loadMany(ctx, ids)
		}})
		for _, c := range []*larder.Cache[int, string]{a, b} {
			if found, err := c.GetMany(t.Context(), keys); err != nil || len(found) != count {
				t.Fatalf("%d rows, %v", len(found), err)
			}
		}
		db.wantLoads(t, count)
	})
}

func TestAHungLoaderHoldsUpOnlyItsOwnKeys(t *testing.T) {
	const last = 299
	for _, behind := range []string{"a later LoadMany", "a later Load", "another node's load"} {
		t.Run(behind, func(t *testing.T) {
			r, hang := onRedis(t), make(chan struct{})
			defer close(hang)
			load := func(_ context.Context, id int) (string, error) {
				if id != last {
					<-hang
				}
				return "row", nil
			}
			o := larder.Options[int, string]{Load: load, LoadTimeout: 200 * time.Millisecond}
			keys := make([]int, last+1)
			for i := range keys {
				keys[i] = i
			}
			db := newTable()
			db.set(last, "row")
			other := db.stallNext()
			switch behind {
			case "a later LoadMany":
				o.Load, o.LoadMany = nil, func(ctx context.Context, ids []int) (map[int]string, error) {
					row, err := load(ctx, ids[0])
					return map[int]string{last: row}, err
				}
			case "another node's load":
				keys = []int{0, last}
				getLater(t.Context(), cacheOn(r, r.node(), "c", db.options()), last)
				<-other.reached
			}
			c := cacheOn(r, r.node(), "c", o)
			if _, err := c.GetMany(t.Context(), keys); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("GetMany: %v", err)
			}
			close(other.release)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if got, err := c.Get(ctx, last); got != "row" || err != nil {
				t.Fatalf("Get = %q, %v", got, err)
			}
		})
	}
}
