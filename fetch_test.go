package larder_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/larder-go/larder"
)

func giving(row string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return row, nil }
}

func TestFetchReplacesWhatIsNotFresh(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		a, b := pair(r, larder.Options[int, string]{Load: larder.PerCall[int, string]})
		isNew := func(row string) bool { return row == "new" }
		fetch := func(c *larder.Cache[int, string], fresh func(string) bool, load func(context.Context) (string, error), want string) {
			t.Helper()
			if got, err := c.Fetch(t.Context(), 1, fresh, load); got != want {
				t.Fatalf("Fetch = %q, %v; want %q", got, err, want)
			}
		}
		fetch(a, nil, giving("old"), "old")
		fetch(b, nil, giving("unused"), "old")
		fetch(a, isNew, func(context.Context) (string, error) { return "", errors.New("broken") }, "")
		fetch(a, isNew, func(ctx context.Context) (string, error) {
			if old, _ := a.Peek(ctx, 1); old != "old" {
				t.Errorf("while it is replaced, the entry is %q", old)
			}
			if a != b {
				fetch(b, nil, giving("unused"), "old")
			}
			return "new", nil
		}, "new")
		fetch(b, isNew, giving("unused"), "new")
	})
}

// A reader waits for a Fetch whose result it may not have, and then loads for itself.
func TestAWaiterTakesOverFromAFetch(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		o := newTable("own", "own", "own", "own").options()
		o.LoadTimeout = 500 * time.Millisecond
		c := cacheOn(r, r.node(), "c", o)
		for i, end := range []func(context.Context, func(), <-chan outcome){
			func(_ context.Context, cancel func(), _ <-chan outcome) { cancel() },
			func(context.Context, func(), <-chan outcome) { panic("boom") },
			func(ctx context.Context, _ func(), _ <-chan outcome) { larder.DontStore(ctx) },
			func(_ context.Context, _ func(), waiter <-chan outcome) { // outlasts the limit
				waitFor(t, "the waiter", func() bool { return len(waiter) == 1 })
			},
		} {
			var waiter <-chan outcome
			func() {
				defer func() { _ = recover() }()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				got, err := c.Fetch(ctx, i+1, nil, func(ctx context.Context) (string, error) {
					waiter = joinLater(t.Context(), c, i+1)
					end(ctx, cancel, waiter)
					return "leader's", ctx.Err()
				})
				if got != "leader's" && !errors.Is(err, context.Canceled) {
					t.Errorf("case %d: the leader got %q, %v", i, got, err)
				}
			}()
			if got := <-waiter; got != (outcome{value: "own"}) {
				t.Errorf("case %d: the waiter got %v", i, got)
			}
			wantValue(t, c, i+1, "own")
		}
	})
}

func TestPeekNeverLoadsAndKeepsWhatRedisHas(t *testing.T) {
	r, db := onRedis(t), newTable("one")
	a, b := pair(r, db.options())
	if row, ok := b.Peek(t.Context(), 1); ok {
		t.Fatalf("found %q in an empty cache", row)
	}
	wantValue(t, a, 1, "one")
	waitFor(t, "the fill", func() bool { row, _ := b.Peek(t.Context(), 1); return row == "one" })
	if tier := tierOf(t, b, 1); tier != larder.Memory {
		t.Errorf("after a peek, the %v answered", tier)
	}
	noError(t, a.Invalidate(t.Context(), 1))
	if row, ok := b.Peek(t.Context(), 1); ok {
		t.Fatalf("found %q after its invalidation", row)
	}
	db.wantLoads(t, 1)
}

func TestFetchDoesNotTakeWhatOnlyAnotherCallerFindsFresh(t *testing.T) {
	r := onRedis(t)
	r.size = -1
	c := cacheOn(r, r.node(), "c", newTable("old").options())
	wantValue(t, c, 1, "old")
	strict := make(chan string)
	_, err := c.Fetch(t.Context(), 1, func(string) bool {
		joining := &watched{Context: t.Context(), waiting: make(chan struct{})}
		go func() {
			row, _ := c.Fetch(joining, 1, func(row string) bool { return row != "old" }, giving("new"))
			strict <- row
		}()
		<-joining.waiting
		return true
	}, giving("unused"))
	if row := <-strict; row != "new" || err != nil {
		t.Fatalf("got %q, %v", row, err)
	}
}
