package larder_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

type tenantKey struct{}

// A recycledContext fails the test if it is used after its request has returned.
type recycledContext struct {
	context.Context
	t        *testing.T
	recycled atomic.Bool
}

func (c *recycledContext) getParent(method string) context.Context {
	if c.recycled.Load() {
		c.t.Errorf("%s was called after the request returned", method)
	}
	return c.Context
}

func (c *recycledContext) Value(key any) any           { return c.getParent("Value").Value(key) }
func (c *recycledContext) Done() <-chan struct{}       { return c.getParent("Done").Done() }
func (c *recycledContext) Err() error                  { return c.getParent("Err").Err() }
func (c *recycledContext) Deadline() (time.Time, bool) { return c.getParent("Deadline").Deadline() }

// serveRequest reads key under a context that carries tenant, and then recycles that context.
func serveRequest(ctx context.Context, t *testing.T, c *larder.Cache[int, string], key int, tenant any) outcome {
	request := &recycledContext{Context: context.WithValue(ctx, tenantKey{}, tenant), t: t}
	defer request.recycled.Store(true)
	value, err := c.Get(request, key)
	return outcome{value, err}
}

// pooledState stands for a router's per-request state.
type pooledState struct{ tenant string }

func (s *pooledState) Reset() { s.tenant = "" }

func getTenant(ctx context.Context) string {
	switch value := ctx.Value(tenantKey{}).(type) {
	case string:
		return value
	case []string:
		return value[0]
	case *pooledState:
		return value.tenant
	}
	return "no tenant"
}

func TestLoadThatOutlivesItsCallerUsesASnapshotOrIsDiscarded(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("a", "b")
		c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			_, err := db.load(ctx, id)
			return getTenant(ctx), err
		}})
		// In the first load the context key is not yet known, so the snapshot lacks it.
		for index, expected := range []string{"waiter", "leader"} {
			id, blocked := index+1, db.stallNext()
			ctx, cancel := context.WithCancel(t.Context())
			go func() { <-blocked.reached; cancel() }()
			assert.ErrorIs(t, serveRequest(ctx, t, c, id, "leader").err, context.Canceled)
			waiter := joinLater(context.WithValue(t.Context(), tenantKey{}, "waiter"), c, id)
			close(blocked.release)
			assert.Equal(t, <-waiter, outcome{value: expected})
			wantValue(t, c, id, expected)
		}
	})
}

func TestLoaderThatHoldsPooledStateEndsBeforeItsCaller(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("a")
		var runningCount atomic.Int32
		c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			state, isPooled := ctx.Value(tenantKey{}).(*pooledState)
			if !isPooled {
				return db.load(ctx, id)
			}
			runningCount.Add(1)
			defer runningCount.Add(-1)
			_, _ = db.load(ctx, id)
			return state.tenant, nil
		}})
		blocked, state := db.stallNext(), &pooledState{"leader"}
		ctx, cancel := context.WithCancel(t.Context())
		waiter := make(chan (<-chan outcome), 1)
		go func() { <-blocked.reached; waiter <- joinLater(t.Context(), c, 1); cancel() }()
		assert.ErrorIs(t, serveRequest(ctx, t, c, 1, state).err, context.Canceled)
		assert.Equal(t, runningCount.Load(), 0)
		state.Reset()
		assert.Equal(t, <-<-waiter, outcome{value: "a"})
	})
}

func TestRefreshAndAuditUseASnapshotOfTheContext(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]larder.Options[int, string]{"refresh": {TTL: time.Hour}, "audit": {TTL: larder.Forever, Audit: 1}} {
		t.Run(name, func(t *testing.T) {
			r, isBackground := newRig(t, ""), false
			returned, seen := make(chan struct{}), make(chan string, 8)
			options.TTLFor = func(int, string) time.Duration { return options.TTL }
			options.Load = func(ctx context.Context, _ int) (string, error) {
				if isBackground {
					<-returned
					seen <- getTenant(ctx)
				}
				return getTenant(ctx), nil
			}
			c := cacheOn(r, r.node(), "c", options)
			for id := range 3 {
				assert.Equal(t, serveRequest(t.Context(), t, c, id, "acme"), outcome{value: "acme"})
			}
			isBackground = true
			r.clock.Advance(50 * time.Minute)
			parameters := []string{"acme"}
			for id, tenant := range []any{&pooledState{"acme"}, new(fakeTransaction), parameters} {
				assert.Equal(t, serveRequest(t.Context(), t, c, id, tenant), outcome{value: "acme"})
			}
			parameters[0] = "another request"
			close(returned)
			assert.Equal(t, <-seen, "acme")
			assert.NoError(t, r.node().Close())
			assert.Equal(t, len(seen), 0) // the request-bound values started no load
		})
	}
}

func TestOpenNamesQuotesAndWhitespace(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ namespace, url, cause string }{
		{namespace: `"shop"`, cause: "quotes"}, {namespace: `'shop'`, cause: "quotes"}, {namespace: `""`, cause: "quotes"},
		{namespace: "\"shop\"\r", cause: "quotes"}, {namespace: "\u201cshop\u201d", cause: "quotes"},
		{namespace: "shop ", cause: "whitespace"}, {namespace: "shop\r", cause: "whitespace"}, {namespace: "\ufeffshop", cause: "invisible"},
		{url: `"redis://:secret@localhost"`, cause: "Config.Redis begins with quotes"}, {url: ` 'redis://localhost'`, cause: "quotes"},
	} {
		_, err := larder.Open(t.Context(), larder.Config{Namespace: test.namespace, Redis: test.url})
		assert.ErrorContains(t, err, test.cause)
	}
	assert.NoError(t, assert.Must(larder.Open(t.Context(), larder.Config{Namespace: "Joe's shop"})).Close())
}
