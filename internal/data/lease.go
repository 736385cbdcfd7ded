package data

import (
	"context"
	"sync"
	"time"
)

// A Lease is the time for which this process may act on something that Redis
// will hand to another afterwards. Once over, it stays over.
type Lease struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	cause  error

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
}

// NewLease returns a lease that ends, with the given cause, at until.
func NewLease(until time.Time, cause error) *Lease {
	l := &Lease{cause: cause, until: until}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(time.Until(until), func() { l.Valid() })
	return l
}

// Valid reads the clock, since after a pause the timer may not have fired yet.
func (l *Lease) Valid() bool { return l.Extend(time.Time{}) }

// Extend moves the end to until, if that is later, and reports whether the
// lease is still valid.
func (l *Lease) Extend(until time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The monotonic clock stops while the machine is suspended; the wall clock does not.
	if now := time.Now(); !now.Before(l.until) || !now.Round(0).Before(l.until.Round(0)) {
		l.cancel(l.cause)
	}
	if l.ctx.Err() != nil {
		return false
	}
	if until.After(l.until) {
		l.until = until
		l.timer.Reset(time.Until(until))
	}
	return true
}

// End ends the lease now.
func (l *Lease) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel(cause)
	l.timer.Stop()
}

// Done is closed when the lease is over.
func (l *Lease) Done() <-chan struct{} { return l.ctx.Done() }

// Context returns a context with the values of another, which ends with the
// lease or when cancelled.
func (l *Lease) Context(values context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	return &leasedContext{Context: ctx, lease: l, values: values}, cancel
}

type leasedContext struct {
	context.Context
	lease  *Lease
	values context.Context
}

func (c *leasedContext) Done() <-chan struct{} {
	c.lease.Valid()
	return c.Context.Done()
}

func (c *leasedContext) Err() error {
	c.lease.Valid()
	return c.Context.Err()
}

// Value asks the lease's side first: that is where package context finds the
// cause, and attaches the contexts derived from this one.
func (c *leasedContext) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.values.Value(key)
}
