package queue

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/larder-go/larder/internal/data"
)

const (
	// slowHandlerLeases is the number of leases after which a handler without a timeout is logged.
	slowHandlerLeases = 3
	// abandonAfter is how long a handler has to return once its timeout has passed.
	abandonAfter = time.Second
)

// Postpone returns an error with which a handler has its message delivered again
// after delay, without using an attempt. It may be wrapped.
func Postpone(delay time.Duration) error { return postponedError{max(delay, 0)} }

type postponedError struct{ delay time.Duration }

func (e postponedError) Error() string { return fmt.Sprintf("queue: postponed by %v", e.delay) }

// runHandler calls finish once, with the handler's result or with the error of its timeout.
func (w *worker) runHandler(ctx context.Context, e data.Envelope, finish func(error)) {
	timeout := w.options.Timeout
	if timeout == 0 {
		limit := slowHandlerLeases * w.options.Lease
		defer time.AfterFunc(limit, func() {
			w.server.Log.Warn("larder: handler is still running; set ConsumeOptions.Timeout to retry its message", "queue", w.name, "id", e.ID, "after", limit)
		}).Stop()
		w.callHandler(ctx, e, finish)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan error, 1)
	go w.callHandler(ctx, e, func(err error) { done <- err })
	select {
	case err := <-done:
		finish(err)
	case <-time.After(max(timeout, timeout+abandonAfter)): // the sum may overflow
		w.server.Log.Error("larder: handler ignores its context, and is abandoned", "queue", w.name, "id", e.ID, "timeout", timeout)
		finish(fmt.Errorf("the handler did not return within ConsumeOptions.Timeout (%v)", timeout))
	}
}

// callHandler calls finish even if the handler panics or calls runtime.Goexit.
func (w *worker) callHandler(ctx context.Context, e data.Envelope, finish func(error)) {
	err := errors.New("the handler ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
		finish(err)
	}()
	if ctx.Err() != nil {
		err = ctx.Err()
		return
	}
	err = w.handle(ctx, e)
}
