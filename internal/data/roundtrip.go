package data

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// Timeout is the minimum timeout of a call that no caller's context bounds.
	Timeout = 5 * time.Second
	// roundTripsPerCall allows for a dial, a handshake, a script that Redis lacks, and its source.
	roundTripsPerCall = 4
	maxTimeout        = 30 * time.Second
)

// A roundTripEstimate follows a rise in the duration of successful calls at once, and a fall gradually.
// A duration includes the time that the calling goroutine waited for a processor.
type roundTripEstimate struct{ nanoseconds atomic.Int64 }

func (e *roundTripEstimate) observe(start time.Time) {
	previous := e.nanoseconds.Load()
	e.nanoseconds.Store(max(int64(time.Since(start)), previous-previous/4)) // a concurrent sample may be lost
}

// RoundTrip returns the estimated duration of a call.
func (s *Server) RoundTrip() time.Duration { return time.Duration(s.roundTrip.nanoseconds.Load()) }

// ScaleTimeout returns minimum, or longer if the measured round trip needs it.
func (s *Server) ScaleTimeout(minimum time.Duration) time.Duration {
	return max(minimum, min(roundTripsPerCall*s.RoundTrip(), maxTimeout))
}

// WithTimeout bounds a call by ScaleTimeout(Timeout).
func (s *Server) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.ScaleTimeout(Timeout))
}
