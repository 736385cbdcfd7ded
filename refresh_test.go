package larder_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
)

func TestAHotEntryIsRefreshedOnceAndNobodyWaits(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("old")
		a, b := pair(r, db.options())
		wantValue(t, a, 1, "old")
		wantValue(t, b, 1, "old")
		db.set(1, "new")
		s := db.stallNext()
		r.clock.Advance(4*time.Minute + 10*time.Second)
		for range 20 {
			wantValue(t, a, 1, "old")
			wantValue(t, b, 1, "old")
			if _, ok := a.Peek(t.Context(), 1); !ok {
				t.Fatal("the entry was removed for the refresh")
			}
		}
		<-s.reached
		close(s.release)
		for _, c := range []*larder.Cache[int, string]{a, b} {
			waitFor(t, "the new row", func() bool { row, _ := c.Peek(t.Context(), 1); return row == "new" })
		}
		r.clock.Advance(time.Minute)
		wantValue(t, b, 1, "new")
		db.wantLoads(t, 2)
	})
}

func TestAnInvalidationDuringARefreshWins(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		client := r.node()
		for name, way := range ways {
			db := newTable("old")
			c := cacheOn(r, client, name, tagged(db))
			wantValue(t, c, 1, "old")
			s := db.stallNext()
			r.clock.Advance(4*time.Minute + 10*time.Second)
			wantValue(t, c, 1, "old")
			<-s.reached
			db.set(1, "new")
			noError(t, way(t.Context(), client, c))
			close(s.release)
			for range 20 {
				if row, ok := c.Peek(t.Context(), 1); ok {
					t.Fatalf("%s: the refresh stored %q", name, row)
				}
				time.Sleep(time.Millisecond)
			}
			wantValue(t, c, 1, "new")
		}
	})
}

func TestStaleForCoversAFailingLoader(t *testing.T) {
	broken := errors.New("broken")
	everywhere(t, func(t *testing.T, r *rig) {
		var failing atomic.Bool
		db := newTable("one", "two", "three")
		a, b := pair(r, larder.Options[int, string]{
			TTL: time.Minute, StaleFor: time.Hour,
			Load: func(ctx context.Context, id int) (string, error) {
				if failing.Load() {
					return "", broken
				}
				return db.load(ctx, id)
			},
		})
		_, err := a.GetMany(t.Context(), []int{1, 2, 3})
		noError(t, err)
		r.clock.Advance(2 * time.Minute)
		db.set(3, "new")
		wantValue(t, b, 3, "new") // a loader that works is preferred

		failing.Store(true)
		noError(t, a.Invalidate(t.Context(), 2))
		for _, c := range []*larder.Cache[int, string]{a, b} {
			wantValue(t, c, 1, "one")
			wantError(t, c, 2, broken)
		}
		r.clock.Advance(time.Hour)
		wantError(t, a, 1, broken)
	})
}

func TestNodesThatWarmTogetherLoadEachKeyOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable(slices.Repeat([]string{"row"}, 250)...)
		a, b := pair(r, larder.Options[int, string]{LoadMany: db.loadMany, Keys: db.keys})
		var wg sync.WaitGroup
		for _, c := range []*larder.Cache[int, string]{a, b} {
			wg.Go(func() {
				var progress []int
				err := c.Warm(t.Context(), nil, larder.WarmOptions{Progress: func(n int) { progress = append(progress, n) }})
				if err != nil || !slices.Equal(progress, []int{100, 200, 250}) {
					t.Errorf("Warm reported %v and returned %v", progress, err)
				}
			})
		}
		wg.Wait()
		wantValue(t, b, 250, "row")
		db.wantLoads(t, 250)
	})
}

func TestWarmKeepsToItsRateAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, ""), newTable()
	c := cacheOn(r, r.node(), "c", db.options())
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	err := c.Warm(ctx, slices.Values([]int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}), larder.WarmOptions{PerSecond: 2})
	if n := db.loads.Load(); !errors.Is(err, context.DeadlineExceeded) || n > 2 {
		t.Errorf("Warm made %d loads and returned %v", n, err)
	}
	if c.Warm(t.Context(), nil, larder.WarmOptions{}) == nil {
		t.Error("Warm with no keys to read succeeded")
	}
}
