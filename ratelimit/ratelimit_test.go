package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/embedded"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/ratelimit"
)

func TestMain(m *testing.M) { dt.Main(m) }

func openLimiter(t *testing.T, site dt.Site, o ratelimit.Options) *ratelimit.Limiter {
	l := assert.Must(ratelimit.New(t.Context(), site.Open(t), "api", o))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestFleetAllowsExactlyTheLimit(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		var (
			callers sync.WaitGroup
			allowed [2]atomic.Int64
		)
		keys := [2]string{"{a} \xff", strings.Repeat("b", 5000)}
		for range 4 {
			l := openLimiter(t, site, ratelimit.Options{Limit: 300, Period: time.Hour})
			for range 64 {
				callers.Go(func() {
					for i := range 4 {
						result, err := l.Allow(t.Context(), keys[i%2])
						if result.Allowed {
							allowed[i%2].Add(1)
						} else if err != nil || result.RetryAfter < 58*time.Minute {
							t.Errorf("got %+v and %v", result, err)
						}
					}
				})
			}
		}
		callers.Wait()
		assert.Equal(t, [2]int64{allowed[0].Load(), allowed[1].Load()}, [2]int64{300, 300})
	})
}

// Steps are multiples of 7 hours, so the time that the test takes changes no decision.
func TestDecisionsMatchASlidingWindow(t *testing.T) {
	t.Parallel()
	const limit, period = 10, 24 * time.Hour
	server := assert.Must(embedded.Start())
	t.Cleanup(server.Close)
	l, run := openLimiter(t, dt.Site{URL: server.URL(), Embedded: true}, ratelimit.Options{Limit: limit, Period: period}), 0
	rapid.Check(t, func(r *rapid.T) {
		run++
		var (
			now    time.Duration
			window []time.Duration // the time of each allowed request
		)
		for range 8 {
			step, n := 7*time.Hour*time.Duration(rapid.IntRange(0, 2).Draw(r, "step")), rapid.IntRange(1, limit).Draw(r, "n")
			server.Advance(step)
			for now += step; len(window) > 0 && window[0]+period < now; {
				window = window[1:]
			}
			expected := ratelimit.Result{Allowed: true, Remaining: limit - len(window) - n}
			if expected.Remaining < 0 {
				expected = ratelimit.Result{RetryAfter: window[-expected.Remaining-1] + period - now}
			}
			for i := 0; expected.Allowed && i < n; i++ {
				window = append(window, now)
			}
			actual := assert.Must(l.AllowN(t.Context(), fmt.Sprint(run), n))
			if actual.RetryAfter = actual.RetryAfter.Round(time.Hour); actual != expected {
				r.Fatalf("got %+v, expected %+v", actual, expected)
			}
		}
	})
}

func TestHandler(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	site := dt.At(server.URL())
	closed := openLimiter(t, site, ratelimit.Options{Limit: 1, Period: time.Hour})
	open := openLimiter(t, site, ratelimit.Options{Limit: 1, Period: time.Hour, FailOpen: true})
	serve := func(l *ratelimit.Limiter, addr string) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = addr
		l.Handler(ratelimit.ByRemoteAddr, http.NotFoundHandler()).ServeHTTP(w, r)
		return fmt.Sprint(w.Code, len(w.Header().Get("Retry-After")))
	}
	assert.Equal(t, serve(closed, "[2001:db8::1]:1"), "404 0")
	assert.Equal(t, serve(open, "[2001:db8::2]:2"), "429 4")
	assert.Equal(t, serve(closed, "192.0.2.1:1"), "404 0")
	assert.Equal(t, server.Must("ttl", site.Namespace+":ratelimit:{api}:192.0.2.1").(int64) > 3500, true)
	_, err := closed.AllowN(t.Context(), "k", 2)
	assert.ErrorContains(t, err, "n is 2")
	_, err = ratelimit.New(t.Context(), site.Open(t), "api", ratelimit.Options{Limit: 1, Period: 60})
	assert.ErrorContains(t, err, "Period is 60ns")
	server.Kill()
	assert.Equal(t, serve(closed, "192.0.2.2:1"), "503 1")
	assert.Equal(t, serve(open, "192.0.2.1:1"), "404 0")
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx := context.Background()

	logins, err := ratelimit.New(ctx, client, "logins", ratelimit.Options{Limit: 5, Period: time.Minute})
	if err != nil {
		panic(err)
	}
	defer logins.Close()
	result, err := logins.Allow(ctx, "alice")
	fmt.Println(result.Allowed, result.Remaining, err)

	mux := http.NewServeMux()
	mux.Handle("POST /login", logins.Handler(ratelimit.ByRemoteAddr, http.NotFoundHandler()))
	// Output: true 4 <nil>
}
