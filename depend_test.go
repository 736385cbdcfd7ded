package larder_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
)

// over returns a cache whose loader reads inner, and treats any error as a value.
func over(r *rig, client *larder.Client, name string, inner *larder.Cache[int, string]) *larder.Cache[int, string] {
	return cacheOn(r, client, name, larder.Options[int, string]{TTL: larder.Forever, Load: func(ctx context.Context, id int) (string, error) {
		row, _ := inner.Get(ctx, id)
		return "<" + row + ">", nil
	}})
}

func TestInvalidationReachesWhatIsBuiltOnAnEntry(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		writing, reading := r.node(), r.node()
		for name, way := range ways {
			db := newTable()
			db.set(2, "two")
			rows := cacheOn(r, reading, name, tagged(db))
			writer := rows
			if writing != reading { // which knows nothing of the caches above
				writer = cacheOn(r, writing, name, tagged(db))
			}
			pages := over(r, reading, name+" pages", over(r, reading, name+" objects", rows))
			wantValue(t, pages, 1, "<<>>") // built on an absent row
			for i := range 4 {
				db.set(1, strconv.Itoa(i))
				noError(t, way(t.Context(), writing, writer))
				if i%2 == 0 { // built on a hit, as well as on a load
					wantValue(t, rows, 1, strconv.Itoa(i))
				}
				wantValue(t, pages, 1, "<<"+strconv.Itoa(i)+">>")
			}

			wantValue(t, pages, 2, "<<two>>")
			noError(t, writer.Invalidate(t.Context(), 1))
			if tier := tierOf(t, pages, 2); tier == larder.Loader {
				t.Errorf("%s: another row's page was dropped", name)
			}
		}
	})
}

func TestAnEntryExpiresWithWhatItIsBuiltOn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("old"), r.node()
		pages := over(r, client, "pages", cacheOn(r, client, "rows", db.options()))
		wantValue(t, pages, 1, "<old>")
		db.set(1, "new")
		r.clock.Advance(5 * time.Minute)
		wantValue(t, pages, 1, "<new>")
	})
}

func TestAResultThatCannotBeVouchedForIsNotStored(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		client := r.node()
		failing := func(context.Context, int) (string, error) { return "", errors.New("broken") }
		uncommitted := func(ctx context.Context, _ int) (string, error) { larder.DontStore(ctx); return "", nil }
		for name, inner := range map[string]*larder.Cache[int, string]{
			"failed":       cacheOn(r, client, "a", larder.Options[int, string]{Load: failing}),
			"uncommitted":  cacheOn(r, client, "b", larder.Options[int, string]{Load: uncommitted}),
			"other client": cacheOn(r, newRig(t, "").node(), "c", newTable().options()),
			"not cached":   cacheOn(r, client, "d", larder.Options[int, string]{Load: newTable().load, AbsentTTL: larder.DontCache}),
		} {
			outer := over(r, client, name, inner)
			wantValue(t, outer, 1, "<>")
			if tier := tierOf(t, outer, 1); tier != larder.Loader {
				t.Errorf("built on a read that was %s, it came from %v", name, tier)
			}
		}
	})
}

func TestDependOnTagsAnEntryFromItsLoader(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable(), r.node()
		rows := cacheOn(r, client, "rows", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			client.DependOn(ctx, "table")
			return db.load(ctx, id)
		}})
		pages := over(r, client, "pages", rows)
		wantValue(t, pages, 1, "<>")
		db.set(1, "new")
		noError(t, client.InvalidateTags(t.Context(), "unrelated"))
		wantValue(t, pages, 1, "<>")
		noError(t, client.InvalidateTags(t.Context(), "table"))
		wantValue(t, pages, 1, "<new>")
	})
}

func TestNestedLoadsUseTheirParentsSlot(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		var depth *larder.Cache[int, int]
		depth = cacheOn(r, r.node(), "c", larder.Options[int, int]{MaxLoads: 1, Load: func(ctx context.Context, id int) (int, error) {
			if id == 0 {
				return 0, nil
			}
			n, err := depth.Get(ctx, id-1)
			return n + 1, err
		}})
		wantValue(t, depth, 100, 100)
	})
}

func TestACycleIsAnError(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		// Keys 0 and 1 need each other, and so do 2 and 3, whose loads begin side by side.
		var both sync.WaitGroup
		both.Add(2)
		arrive := [4]func(){func() {}, func() {}, sync.OnceFunc(both.Done), sync.OnceFunc(both.Done)}
		var c *larder.Cache[int, string]
		c = cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			if arrive[id](); id >= 2 {
				both.Wait()
			}
			return c.Get(ctx, id^1)
		}})
		for _, reader := range []<-chan outcome{getLater(t.Context(), c, 0), getLater(t.Context(), c, 2), getLater(t.Context(), c, 3)} {
			if got := <-reader; !errors.Is(got.err, larder.ErrCycle) {
				t.Errorf("got %v, want ErrCycle", got)
			}
		}
	})
}

// paths loads each key by reading its parent, in the same cache. before, if not nil, runs first.
func paths(r *rig, name string, many bool, parent func(int) int, before func()) (c *larder.Cache[int, string]) {
	loadMany := func(ctx context.Context, ids []int) (map[int]string, error) {
		if before != nil {
			before()
		}
		var parents []int
		for _, id := range ids {
			if p := parent(id); p > 0 {
				parents = append(parents, p)
			}
		}
		above, err := c.GetMany(ctx, parents)
		found := map[int]string{}
		for _, id := range ids {
			found[id] = above[parent(id)] + "/" + strconv.Itoa(id)
		}
		return found, err
	}
	o := larder.Options[int, string]{LoadMany: loadMany, LoadTimeout: 10 * time.Second}
	if !many {
		o.LoadMany, o.Load = nil, func(ctx context.Context, id int) (string, error) {
			found, err := loadMany(ctx, []int{id})
			return found[id], err
		}
	}
	c = cacheOn(r, r.node(), name, o)
	return c
}

func TestABatchMayNeedItsOwnRows(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		var keys []int
		for id := 40; id > 0; id-- { // more children than loads run at once, before their parents
			keys = append(keys, id)
		}
		for _, many := range []bool{true, false} {
			tree := paths(r, fmt.Sprint("tree", many), many, func(id int) int { return min(id-1, 2) }, nil)
			if got, err := tree.GetMany(t.Context(), keys); got[40] != "/1/2/40" {
				t.Errorf("got %q, %v", got[40], err)
			}
			chain := paths(r, fmt.Sprint("chain", many), many, func(id int) int { return id - 1 }, nil)
			if got, err := chain.GetMany(t.Context(), []int{3, 4}); got[4] != "/1/2/3/4" {
				t.Errorf("got %q, %v", got[4], err)
			}
		}
	})
}

func TestBatchesOnTwoNodesMayNeedEachOthersRows(t *testing.T) {
	r := onRedis(t)
	var holding, done sync.WaitGroup
	holding.Add(2)
	for _, keys := range [][]int{{1, 3}, {4, 2}} {
		c := paths(r, "c", true, func(id int) int { return map[int]int{1: 2, 4: 3}[id] }, sync.OnceFunc(func() {
			holding.Done()
			holding.Wait()
		}))
		done.Go(func() {
			if got, err := c.GetMany(t.Context(), keys); got[keys[0]] != map[int]string{1: "/2/1", 4: "/3/4"}[keys[0]] {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
	done.Wait()
}

func TestARefreshRenewsWhatAnEntryIsBuiltOn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("0"), r.node()
		pages := over(r, client, "pages", cacheOn(r, client, "rows", db.options()))
		wantValue(t, pages, 1, "<0>")
		for _, row := range []string{"1", "2", "3"} {
			db.set(1, row)
			r.clock.Advance(4*time.Minute + 10*time.Second)
			if tier := tierOf(t, pages, 1); tier == larder.Loader {
				t.Fatalf("a reader waited for row %s", row)
			}
			waitFor(t, "the refresh", func() bool { page, _ := pages.Peek(t.Context(), 1); return page == "<"+row+">" })
		}
	})
}
