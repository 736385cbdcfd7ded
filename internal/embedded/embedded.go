// Package embedded runs a small Redis inside the process, for the demo and for unit tests. It keeps
// nothing on disk and has no replica, so open it with NeverRollsBack.
package embedded

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/larder-go/larder/internal/backoff"
)

// tick is how often keys age. miniredis ages them only when told to, by visiting each.
const tick = 10 * time.Millisecond

// Server is a running Redis. Its methods may be called concurrently.
type Server struct {
	redis *miniredis.Miniredis
	url   string
	stop  context.CancelFunc
	aging sync.WaitGroup

	mu    sync.Mutex
	aged  time.Time     // when keys last aged
	ahead time.Duration // the sum of all advances
}

// Start listens on a free loopback port, behind a random password.
func Start() (*Server, error) {
	s := &Server{redis: miniredis.NewMiniRedis(), aged: time.Now()}
	password := rand.Text()
	s.redis.RequireAuth(password)
	if err := s.redis.Start(); err != nil {
		return nil, fmt.Errorf("starting the embedded Redis: %w", err)
	}
	s.url = "redis://:" + password + "@" + s.redis.Addr()

	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.aging.Go(func() {
		for pause := tick; backoff.Sleep(ctx, pause) == nil; {
			began := time.Now()
			s.Advance(0)
			pause = min(max(tick, 20*time.Since(began)), 50*tick) // with many keys, spend about a twentieth of the time here
		}
	})
	return s, nil
}

// URL returns the server's URL, password included.
func (s *Server) URL() string { return s.url }

// Advance moves the server's clock forward: keys age by d, and TIME is later by d from then on.
func (s *Server) Advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.ahead += d; s.ahead != 0 {
		s.redis.SetTime(now.Add(s.ahead)) // once set, it stands still between ticks
	}
	s.redis.FastForward(now.Sub(s.aged) + d)
	s.aged = now
}

// Close drops every connection and all data, and waits for the server's goroutines.
func (s *Server) Close() {
	s.stop()
	s.aging.Wait()
	s.redis.Close()
}
