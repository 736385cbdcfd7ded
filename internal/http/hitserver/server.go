// Package hitserver is an HTTP/1.1 server that answers cache hits itself and lends the connection to net/http for
// every other request.
//
// net/http spends a goroutine, a context, several deadline changes and, above 4 KB, two writes on each request. A hit
// needs none of that: here it is one read and one writev. The server understands only requests of the plainest
// form. Of one of those that is not a hit, net/http gets exactly the bytes. From the first request of any other form
// it gets them all, so the two never disagree on where a request ends.
package hitserver

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/backoff"
)

// Config describes a Server. Every field is required.
type Config struct {
	// Hit answers a GET or HEAD and returns true, or leaves w untouched. It must set Content-Length and Date, write
	// the body in one call, and keep no reference to w or r. It is not offered a
	// request for a range.
	Hit func(w http.ResponseWriter, r *http.Request) bool
	// Handler serves everything else. It must flush and hijack through http.ResponseController.
	Handler http.Handler
	Logger  *slog.Logger

	MaxConns       int // a further one replaces an idle one, or else waits
	MaxHeaderBytes int
	HeaderTimeout  time.Duration // to send a request's headers
	BodyTimeout    time.Duration // to send its body, unless Handler moves the read deadline
	IdleTimeout    time.Duration // between requests
	WriteTimeout   time.Duration // for a client that takes nothing more of a response
}

// Server serves one listener.
type Server struct {
	Config
	listener net.Listener
	inner    *http.Server
	loans    loanListener

	started time.Time
	slots   chan struct{}
	closing atomic.Bool
	stopped context.Context // ended when Shutdown begins
	stop    context.CancelFunc
	aborted context.Context // ended when Shutdown stops waiting; the parent of every request's context
	abort   context.CancelFunc

	mu      sync.Mutex
	conns   map[*conn]struct{}
	running sync.WaitGroup
}

// New returns a server for l.
func New(l net.Listener, cfg Config) *Server {
	s := &Server{Config: cfg, listener: l, started: time.Now(), slots: make(chan struct{}, cfg.MaxConns), conns: map[*conn]struct{}{}}
	s.stopped, s.stop = context.WithCancel(context.Background())
	s.aborted, s.abort = context.WithCancel(context.Background())
	s.loans = loanListener{addr: l.Addr(), loans: make(chan *loan), closed: make(chan struct{})}
	s.inner = &http.Server{
		Handler:           http.HandlerFunc(s.serveLent),
		ErrorLog:          slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    cfg.MaxHeaderBytes,
		ReadHeaderTimeout: cfg.HeaderTimeout,
		ReadTimeout:       cfg.BodyTimeout, // net/http lifts it once the body has been read
		IdleTimeout:       cfg.IdleTimeout,
		BaseContext:       func(net.Listener) context.Context { return s.aborted },
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, loanKey{}, c) },
		ConnState:         func(c net.Conn, state http.ConnState) { c.(*loan).setState(state) },
	}
	s.running.Go(func() { _ = s.inner.Serve(&s.loans) }) // it ends when Shutdown closes it
	return s
}

type loanKey struct{}

func (s *Server) serveLent(w http.ResponseWriter, r *http.Request) {
	l := r.Context().Value(loanKey{}).(*loan)
	if r.ContentLength == 0 { // with a body, net/http may write "100 Continue" on the goroutine that reads it
		w = gatherer{w, l}
	}
	ctx, cancel := l.outliveHalfClose(r.Context())
	defer cancel()
	s.Handler.ServeHTTP(w, r.WithContext(ctx))
}

// elapsed returns the nanoseconds from the server's start to now. It is never zero.
func (s *Server) elapsed(now time.Time) int64 { return int64(now.Sub(s.started)) + 1 }

// Serve accepts connections until Shutdown, and then returns nil. Shutdown must be called even if it fails.
func (s *Server) Serve() error {
	for failures := 0; ; {
		nc, err := s.listener.Accept()
		if err == nil {
			failures = 0
			s.acquireSlot()
			s.start(nc)
			continue
		}
		if s.closing.Load() {
			return nil
		}
		if errors.Is(err, net.ErrClosed) {
			return err
		}
		s.Logger.Warn("cannot accept a connection", "error", err) // most likely out of file descriptors
		s.evictIdle()
		_ = backoff.Policy{Min: 5 * time.Millisecond, Max: time.Second}.Wait(s.stopped, failures)
		failures++
	}
}

// acquireSlot returns once there is room for another connection, or Shutdown has begun.
func (s *Server) acquireSlot() {
	select {
	case s.slots <- struct{}{}:
		return
	default:
	}
	for {
		s.evictIdle()
		select {
		case s.slots <- struct{}{}:
			return
		case <-s.stopped.Done():
			return
		case <-time.After(minEvictionAge / 4):
		}
	}
}

const (
	// minEvictionAge protects a connection whose next request is probably on its way.
	minEvictionAge = 250 * time.Millisecond
	// evictionSample is how many idle connections an eviction compares, so that its cost does not grow with their number.
	evictionSample = 16
)

// evictIdle closes the connection that has been idle longest among a random sample, if there is one.
func (s *Server) evictIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var oldest *conn
	cutoff, sampled := s.elapsed(time.Now())-int64(minEvictionAge), 0
	oldestSince := cutoff
	for c := range s.conns {
		if since := c.idleSince.Load(); since != 0 && since < cutoff {
			if since < oldestSince {
				oldest, oldestSince = c, since
			}
			if sampled++; sampled == evictionSample {
				break
			}
		}
	}
	if oldest != nil && oldest.idleSince.CompareAndSwap(oldestSince, 0) {
		_ = oldest.Close()
	}
}

func (s *Server) start(nc net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() {
		_ = nc.Close()
		return
	}
	c := newConn(s, nc)
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.serve()
		_ = nc.Close()
		s.mu.Lock()
		delete(s.conns, c)
		s.mu.Unlock()
		<-s.slots
	})
}

// Shutdown stops accepting, closes idle connections, and waits for the requests under way. When ctx ends it cuts
// off those that are left, upgraded connections among them, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closing.Store(true)
	s.stop()
	_ = s.listener.Close()
	s.mu.Unlock()
	s.inner.SetKeepAlivesEnabled(false)

	defer s.running.Wait()
	defer s.loans.Close()
	defer s.abort()
	// A connection can become idle at any moment, so look again until none is left. The first pause lets one that
	// has just been accepted read its request.
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			if s.closeConns(false) == 0 {
				return nil
			}
		case <-ctx.Done():
			s.closeConns(true)
			return ctx.Err()
		}
	}
}

// closeConns closes the idle connections, or all, and returns how many have yet to finish.
func (s *Server) closeConns(all bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if c.idleSince.Swap(0) != 0 || all {
			_ = c.Close()
		}
	}
	return len(s.conns)
}
