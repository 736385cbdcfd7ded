package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/session"
)

// sessions times a request that reads its session and restarts its idle time.
// The plain way is one GETEX, which has no lifetime and no defence of a logout.
func sessions(goroutines int) harness.Workload {
	want := rowOf(100)
	answer := func(w http.ResponseWriter, got row, err error) {
		if err != nil || got != want {
			w.WriteHeader(http.StatusForbidden)
		}
	}
	round := func(t testserver.T, login func() *http.Cookie, app http.Handler) harness.Round {
		requests := make([]*http.Request, goroutines)
		for i := range requests {
			requests[i] = httptest.NewRequest(http.MethodGet, "/", nil)
			requests[i].AddCookie(login())
		}
		return func(d time.Duration) harness.Result {
			return harness.Drive(t, goroutines, d, func(worker, _ int) error {
				w := httptest.NewRecorder()
				if app.ServeHTTP(w, requests[worker]); w.Code != http.StatusOK {
					return errors.New("the session was not read")
				}
				return nil
			}).Rate()
		}
	}
	return harness.Workload{
		Name:  fmt.Sprintf("session-%d", goroutines),
		Title: fmt.Sprintf("Read a session, %d goroutines", goroutines),
		Unit:  "requests/s",
		Contenders: pair(func(t testserver.T, c *larder.Client) harness.Round {
			m, err := session.New[row](ctx, c, session.Options{})
			harness.Check(t, err)
			t.Cleanup(func() { _ = m.Close() })
			return round(t, func() *http.Cookie {
				w := httptest.NewRecorder()
				m.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					harness.Check(t, m.Login(r.Context(), func(v *row) error { *v = want; return nil }))
				})).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
				cookie, err := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
				harness.Check(t, err)
				return cookie
			}, m.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				got, err := m.Get(r.Context())
				answer(w, got, err)
			})))
		}, func(t testserver.T, c *redis.Client) harness.Round {
			return round(t, func() *http.Cookie {
				id := rand.Text()
				text, _ := json.Marshal(want)
				harness.Check(t, c.Set(ctx, id, text, 30*time.Minute).Err())
				return &http.Cookie{Name: "session", Value: id}
			}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var got row
				cookie, _ := r.Cookie("session")
				text, err := c.GetEx(r.Context(), cookie.Value, 30*time.Minute).Bytes()
				err = errors.Join(err, json.Unmarshal(text, &got))
				answer(w, got, err)
			}))
		}),
	}
}
