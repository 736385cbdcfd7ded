// Package clock lets tests move the time that entries expire by. Leases never
// use it: they must follow the real clock.
package clock

import (
	"sync/atomic"
	"time"
)

// A Clock is the wall clock plus an offset. Its zero value shows the real time.
type Clock struct {
	ahead atomic.Int64
}

// Advance moves the clock forward.
func (c *Clock) Advance(d time.Duration) { c.ahead.Add(int64(d)) }

// At returns what the clock shows, in Unix nanoseconds, at the real time t.
func (c *Clock) At(t time.Time) int64 { return t.UnixNano() + c.ahead.Load() }

// Now returns what the clock shows, in Unix nanoseconds.
func (c *Clock) Now() int64 { return c.At(time.Now()) }
