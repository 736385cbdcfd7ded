package httpcache

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// node is one process's view of a site: a page cache with a clock that a test can move, before a counted handler.
type node struct {
	*Cache
	t       *testing.T
	handler http.Handler
	calls   atomic.Int64
	offset  atomic.Int64
}

// newNode keeps its pages in the process, so that no lease can turn a hit into a miss.
func newNode(t *testing.T, handler http.HandlerFunc) *node {
	return openNode(t, larder.Config{}, Options{}, handler)
}

func openNode(t *testing.T, cfg larder.Config, o Options, handler http.HandlerFunc) *node {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	client, err := bridge.Open(context.Background(), cfg, bridge.Options{LongTimeouts: true})
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	// Tests control their handlers with these headers, which must not make variants by themselves.
	o.IgnoreHeaders = append(o.IgnoreHeaders, "X-Who", "X-Shape", "X-Team", "X-Then", "X-Slow", "X-Fail", "X-Shared", "X-Dont-Store", "X-Outer", "X-Dir", "X-Assets")
	c, err := New(client, o)
	check(t, err)
	t.Cleanup(c.Close)
	n := &node{Cache: c, t: t}
	c.now = func() time.Time { return time.Now().Add(time.Duration(n.offset.Load())) }
	c.limits = limits{wait: time.Hour, stream: time.Hour} // so that no test passes by timing out
	n.handler = c.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.calls.Add(1)
		handler(w, r)
	}))
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) advance(d time.Duration) { n.offset.Add(int64(d)) }

// addHeaders takes lines like "Name: value".
func addHeaders(h http.Header, lines ...string) {
	for _, line := range lines {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
}

// numbered answers with these headers and the bodies "1", "2" and so on.
func numbered(headers ...string) http.HandlerFunc {
	var count atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), headers...)
		fmt.Fprint(w, count.Add(1))
	}
}

const minute = "Cache-Control: max-age=60"

// newRequest takes a target, with a method before it unless that is GET.
func newRequest(line string, headers ...string) *http.Request {
	method, target, ok := strings.Cut(line, " ")
	if !ok {
		method, target = http.MethodGet, line
	}
	r := httptest.NewRequest(method, target, nil)
	addHeaders(r.Header, headers...)
	return r
}

type reply struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func (n *node) serve(r *http.Request) reply {
	w := httptest.NewRecorder()
	n.handler.ServeHTTP(w, r)
	return reply{w, n.t}
}

func (n *node) do(line string, headers ...string) reply { return n.serve(newRequest(line, headers...)) }

// start sends a request in the background. The function returned waits for the reply.
func (n *node) start(line string, headers ...string) func() reply {
	done := make(chan reply, 1)
	go func() { done <- n.do(line, headers...) }()
	return sync.OnceValue(func() reply { return await(n.t, done) })
}

func await[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(20 * time.Second):
		t.Fatal("timed out")
		panic("unreachable")
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !ok(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

// gather gives requests that were just started the time to join a load. Nothing signals that; a test must pass
// without it, and merely proves less.
func gather() { time.Sleep(50 * time.Millisecond) }

func (r reply) body(want string) reply {
	r.t.Helper()
	if got := r.Body.String(); got != want {
		r.t.Errorf("body %.80q (%s), want %.80q", got, r.Header()[cacheStatus], want)
	}
	return r
}

func (r reply) code(want int) reply {
	r.t.Helper()
	if r.Code != want {
		r.t.Errorf("status %d, want %d", r.Code, want)
	}
	return r
}

func (r reply) header(name, want string) reply {
	r.t.Helper()
	if got := strings.Join(r.Header().Values(name), ", "); got != want {
		r.t.Errorf("%s is %q, want %q", name, got, want)
	}
	return r
}

func (r reply) status(want string) reply {
	r.t.Helper()
	return r.header(cacheStatus, "Larder; "+want)
}

func (r reply) hit() bool { return r.Header().Get(cacheStatus) == "Larder; hit" }

func (n *node) wantCalls(want int64) {
	n.t.Helper()
	if got := n.calls.Load(); got != want {
		n.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// gate holds a handler until the test opens it.
type gate struct {
	arrived chan struct{}
	opened  chan struct{}
	open    func()
}

func newGate(t *testing.T) *gate {
	g := &gate{arrived: make(chan struct{}, 1000), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) wait() {
	g.arrived <- struct{}{}
	<-g.opened
}
