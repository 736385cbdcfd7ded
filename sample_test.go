package larder_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestTheAuditorFindsAForgottenInvalidationOnly(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("right", "old", "old"), r.node()
		o := db.options()
		o.Audit = 1
		c := cacheOn(r, client, "c", o)
		_, err := c.GetMany(t.Context(), []int{1, 2, 3})
		noError(t, err)
		db.set(2, "forgotten")
		noError(t, c.Update(t.Context(), 3, func(context.Context) error {
			db.set(3, "committed, and about to be invalidated")
			_, err := c.GetMany(t.Context(), []int{1, 2, 3})
			waitFor(t, "the audits to load", func() bool { return db.loads.Load() >= 6 })
			return err
		}))
		waitFor(t, "the audits", func() bool { return c.Stats().Audited == 3 })
		if n := client.Stats()["c"].Mismatches; n != 1 {
			t.Errorf("%d mismatches, want 1", n)
		}
		wantValue(t, c, 2, "old") // it reports, and changes nothing
	})
}

func TestOverviewShowsEveryNodeAndItsHotKeys(t *testing.T) {
	r, db := onRedis(t), newTable("hot", "cold")
	c, operator := cacheOn(r, r.node(), "a cache", db.options()), bridge.Unwrap(r.node()).Node()
	waitFor(t, "a report with the hot key", func() bool {
		for i := range 5000 {
			tierOf(t, c, 1+i%10/9)
		}
		f, err := operator.Overview(t.Context())
		noError(t, err)
		for _, n := range f.Nodes {
			if len(f.Nodes) == 2 && n.Leased && len(n.Caches) == 1 && len(n.Caches[0].Hot) > 0 {
				got := n.Caches[0]
				return got.Name == "a+cache" && got.Hot[0].Key == "1" && got.LocalHits == c.Stats().LocalHits
			}
		}
		return false
	})
}

func TestAHitAllocatesNothingWhileKeysAreCounted(t *testing.T) {
	r := newRig(t, "")
	client := r.node()
	c := cacheOn(r, client, "c", larder.Options[string, int]{Load: func(context.Context, string) (int, error) { return 1, nil }})
	warm(t, c, "key")
	ctx, node := t.Context(), bridge.Unwrap(client).Node()
	node.ReportDetails() // after which each of the next 128 hits is sampled
	assert.Equal(t, testing.AllocsPerRun(100, func() { _, _ = c.Get(ctx, "key") }), 0)
	assert.Equal(t, node.ReportDetails().Caches[0].Hot[0].Key, "key")
}

func TestAHotKeyIsFoundAmongMoreKeysThanAreCounted(t *testing.T) {
	r := newRig(t, "")
	client := r.node()
	c := cacheOn(r, client, "c", larder.Options[int, string]{Load: func(context.Context, int) (string, error) { return "", nil }})
	node := bridge.Unwrap(client).Node()
	for key := range 2000 {
		if key%50 == 0 {
			node.ReportDetails() // so that every hit is sampled
		}
		if key%10 == 0 {
			key = -1
		}
		assert.Must(c.Get(t.Context(), key))
		assert.Must(c.Get(t.Context(), key))
	}
	hot := node.ReportDetails().Caches[0].Hot
	assert.Equal(t, len(hot), 1)
	assert.Equal(t, hot[0].Key, "-1")
}

// No other node removes the only member, so it resumes without rejoining.
func TestAMemberThatIsNotRemovedReportsItsTimeWithoutALease(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	proxy := testserver.NewProxy(t, server.Addr)
	client := newRig(t, proxy.Route(server.URL())).node()
	proxy.Set(testserver.Silent)
	assert.WaitUntil(t, "the lease has ended", func() bool { return !client.Health().Lease })
	unleasedAt := time.Now()
	proxy.Set(testserver.Healthy)
	assert.WaitUntil(t, "the node reports the interval", func() bool {
		return slices.ContainsFunc(bridge.Unwrap(client).Node().Report().Events, func(e report.Event) bool {
			return e.Kind == report.LeaseLost && e.End.After(unleasedAt)
		})
	})
}

func TestOverviewNamesTheNodeThatSlowsInvalidations(t *testing.T) {
	f := newFaulty(t)
	f.proxy.Set(testserver.Silent)
	f.write("new")
	all, err := bridge.Unwrap(f.writing).Node().Overview(t.Context())
	noError(t, err)
	var waited time.Duration
	for node, d := range all.Nodes[0].WaitedFor {
		if node != all.Nodes[0].ID {
			waited += d
		}
	}
	if len(all.Nodes) != 1 || waited < coherence.Lease/2 {
		t.Errorf("got %+v", all)
	}
}

func TestTraceSurroundsLoadsAndInvalidations(t *testing.T) {
	type span struct{}
	r := onRedis(t)
	var mu sync.Mutex
	var got []string
	r.cfg.Trace = func(ctx context.Context, op larder.Operation) (context.Context, func(error)) {
		return context.WithValue(ctx, span{}, op.Name), func(err error) {
			mu.Lock()
			defer mu.Unlock()
			got = append(got, fmt.Sprint(op, err != nil))
		}
	}
	c := cacheOn(r, r.node(), "a cache", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
		return ctx.Value(span{}).(string), map[int]error{2: larder.ErrNotFound, 3: errors.New("broken")}[id]
	}})
	wantValue(t, c, 1, "load")
	wantValue(t, c, 1, "load")
	_, _ = c.Get(t.Context(), 2)
	_, _ = c.Get(t.Context(), 3)
	_, _ = c.Fetch(t.Context(), 4, nil, giving("own"))
	noError(t, c.Invalidate(t.Context(), 1, 2))
	noError(t, c.Update(t.Context(), 1, func(context.Context) error { return nil }))
	want := []string{
		"{load a cache 1} false", "{load a cache 1} false", "{load a cache 1} true", "{load a cache 1} false",
		"{invalidate a cache 2} false", "{invalidate a cache 1} false",
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
