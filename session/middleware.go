package session

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/larder-go/larder"
)

var errTooLate = errors.New("session: the response has begun, so the cookie cannot be set")

// A visit is one request's view of its session.
type visit struct {
	response *response
	offered  id // in the request's cookie

	mu    sync.Mutex
	state state
	err   error // from reading it
	ended bool  // by another, since it was read
}

// Handler reads the session that a request's cookie names, which restarts its
// idle time. A request without the cookie costs Redis nothing. If Redis fails,
// next runs all the same, and gets the error when it uses the session.
//
// A response whose handler used the session gets "Vary: Cookie", and unless it
// has its own Cache-Control, "private, no-cache". One that sets the cookie gets
// "no-store" in any case.
func (m *Manager[T]) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if ctx.Value(m) != nil { // wrapped twice
			next.ServeHTTP(w, r)
			return
		}
		v := &visit{response: &response{ResponseWriter: w}}
		if cookie, err := r.Cookie(m.options.Cookie); err == nil {
			if i, ok := parseID(cookie.Value); ok {
				v.offered = i
				v.state, _, v.err = m.call(context.WithoutCancel(ctx), i) // see end
			}
		}
		defer v.response.begin()
		next.ServeHTTP(v.response, r.WithContext(context.WithValue(ctx, m, v)))
	})
}

// begin returns the request's visit, locked.
func (m *Manager[T]) begin(ctx context.Context) (*visit, error) {
	v, ok := ctx.Value(m).(*visit)
	if !ok {
		return nil, errors.New("session: the context is not that of a request which came through this Manager's Handler")
	}
	// A cache inside Handler never sees the headers that mark the response private.
	larder.DontStore(ctx)
	v.response.markPersonal()
	if v.err != nil {
		return nil, v.err
	}
	v.mu.Lock()
	return v, nil
}

// A response adds the session's headers at the last moment, so that the handler
// cannot undo them, and knows when that moment has passed.
type response struct {
	http.ResponseWriter

	mu       sync.Mutex
	started  bool
	personal bool
	cookie   *http.Cookie
}

func (r *response) begun() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.started
}

func (r *response) markPersonal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.personal = true
}

func (r *response) setCookie(c *http.Cookie) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		return errTooLate
	}
	r.cookie = c
	return nil
}

func (r *response) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started {
		return
	}
	r.started = true
	if !r.personal {
		return
	}
	header := r.Header()
	header.Add("Vary", "Cookie")
	if r.cookie != nil {
		http.SetCookie(r.ResponseWriter, r.cookie)
		header.Set("Cache-Control", "no-store")
	} else if header.Get("Cache-Control") == "" {
		header.Set("Cache-Control", "private, no-cache")
	}
}

func (r *response) WriteHeader(status int) {
	if status >= 200 || status == http.StatusSwitchingProtocols {
		r.begin()
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(p []byte) (int, error) {
	r.begin()
	return r.ResponseWriter.Write(p)
}

func (r *response) ReadFrom(from io.Reader) (int64, error) {
	r.begin()
	return io.Copy(r.ResponseWriter, from)
}

func (r *response) Flush() { _ = r.FlushError() }

func (r *response) FlushError() error {
	r.begin()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.begin()
	return http.NewResponseController(r.ResponseWriter).Hijack()
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }
