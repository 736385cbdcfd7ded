// Package backoff is Larder's one retry policy: delays that double up to a cap,
// jittered so that nodes which failed together do not retry together.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy gives the first delay and the longest.
type Policy struct {
	Min, Max time.Duration
}

// Delay returns the pause after the given number of earlier pauses: between
// half of Min doubled that often, and all of it, and never more than Max.
func (p Policy) Delay(attempt int) time.Duration {
	d := p.Max
	if attempt = max(attempt, 0); attempt < 63 && p.Min <= p.Max>>attempt {
		d = p.Min << attempt
	}
	return Shorten(d, 0.5)
}

// Wait sleeps for Delay(attempt), or until ctx ends, whose error it returns.
func (p Policy) Wait(ctx context.Context, attempt int) error {
	return Sleep(ctx, p.Delay(attempt))
}

// Shorten takes a random part, at most the given fraction, off d.
func Shorten(d time.Duration, fraction float64) time.Duration {
	return d - time.Duration(float64(d)*fraction*rand.Float64())
}

// Sleep waits for d, or until ctx ends, whose error it returns.
func Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
