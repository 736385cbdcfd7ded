package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/data"
)

// ErrPermanent, wrapped in a handler's error, makes the message a dead letter
// without further attempts.
var ErrPermanent = errors.New("queue: permanent failure")

// A Message is one delivery.
type Message[T any] struct {
	ID      string // the same in every delivery of the message
	Body    T
	Attempt int // from 1
}

// ConsumeOptions configures a consumer. Zero means the default.
type ConsumeOptions struct {
	// Concurrency is the most handlers that run at once: 10 by default, up to
	// 10,000. With 1, messages that do not fail are handled strictly in order.
	Concurrency int
	// MaxAttempts is how often a message may fail before it becomes a dead
	// letter. The default, 20, takes one to two hours.
	MaxAttempts int
	// Backoff is the longest pause after the first failure, by default 1 s. It
	// doubles with each further one, up to 10 minutes, and jitter takes up to half off.
	Backoff time.Duration
	// Lease is how long the messages of a dead consumer stay with it, and so how
	// long a live one can be without Redis: 30 s by default, at least 1 s. While
	// four round trips to Redis take longer, the lease is that long.
	Lease time.Duration
	// Grace is how long handlers may go on after Consume's context has ended,
	// before theirs does: 20 s by default.
	Grace time.Duration
	// Timeout ends a handler's context, and its failure uses an attempt. A handler
	// that has not returned a second later is abandoned, and may overlap the retry.
	// By default there is none, and a handler that outlasts three leases is logged.
	Timeout time.Duration
}

func (o ConsumeOptions) settled() (ConsumeOptions, error) {
	o.Concurrency = cmp.Or(o.Concurrency, 10)
	o.MaxAttempts = cmp.Or(o.MaxAttempts, 20)
	o.Backoff = cmp.Or(o.Backoff, time.Second)
	o.Lease = cmp.Or(o.Lease, 30*time.Second)
	o.Grace = cmp.Or(o.Grace, 20*time.Second)
	switch {
	case o.Concurrency < 0 || o.Concurrency > 10_000:
		return o, fmt.Errorf("ConsumeOptions.Concurrency is %d, and must be 1 to 10000", o.Concurrency)
	case o.Lease < time.Second:
		return o, fmt.Errorf("ConsumeOptions.Lease is %v, and must be at least 1s", o.Lease)
	case o.MaxAttempts < 0 || o.Backoff < 0 || o.Grace < 0 || o.Timeout < 0:
		return o, errors.New("ConsumeOptions.MaxAttempts, Backoff, Grace and Timeout must not be negative")
	}
	return o, nil
}

// Consume calls handle for each message, until ctx ends. It outlasts any outage
// of Redis. Returning nil acknowledges a message; an error or a panic has it
// tried again later, behind the messages that are waiting by then.
//
// A handler's context has ctx's values. It ends before the message can go to
// another consumer because this one lost its lease, and Grace after ctx does.
// A handler that fails once its context has ended does not use up an attempt.
//
// A consumer's death uses up an attempt only of a message that it held alone.
// One that has been held by two that died is handled with none beside it.
//
// When ctx ends, Consume takes no more messages, waits for its handlers,
// reports their results and returns nil. It returns an error if results could
// not be reported, so that their messages will come again, or if Redis refuses
// it for good.
func (q *Queue[T]) Consume(ctx context.Context, handle func(context.Context, Message[T]) error, o ConsumeOptions) error {
	o, err := o.settled()
	if err != nil {
		return q.wrap(err)
	}
	if handle == nil {
		return q.wrap(errors.New("the handler is nil"))
	}
	return q.wrap(newWorker(q.place, o, func(ctx context.Context, e data.Envelope) error {
		// An unreadable body is tried again too: during a deploy, another consumer may know it.
		body, err := data.Unmarshal[T](e.Body)
		if err != nil {
			return err
		}
		return handle(ctx, Message[T]{ID: e.ID, Body: body, Attempt: e.Failures + 1})
	}).run(ctx))
}

// A result is what exchange.lua is to do with a message. Without a verb, it is done.
type result struct {
	receipt, verb string
	argument      any
	text          string
}

// deliver runs the handler, and always reports a result.
func (w *worker) deliver(ctx context.Context, receipt, envelope string) {
	r := result{receipt: receipt}
	defer func() { w.results <- r }()
	bury := func(id string, cause error) {
		w.server.Log.Error("larder: message is now a dead letter", "queue", w.name, "id", id, "error", cause)
		r.verb, r.argument, r.text = "bury", id, letter(envelope, cause)
	}
	e, ok := data.ParseEnvelope(envelope)
	switch {
	case !ok:
		bury(rand.Text(), errors.New("the message is not in format 1"))
		return
	case e.Failures >= w.options.MaxAttempts:
		bury(e.ID, errors.New("its consumer died, or lost its lease, during the last attempt"))
		return
	}

	w.runHandler(ctx, e, func(err error) {
		if err == nil {
			return
		}
		if postponed, ok := errors.AsType[postponedError](err); ok {
			e.Crashes = 0
			r.verb, r.argument, r.text = "retry", postponed.delay.Milliseconds(), e.String()
			return
		}
		if ctx.Err() != nil {
			r.verb, r.argument, r.text = "return", "", envelope
			return
		}
		e.Failures, e.Crashes = e.Failures+1, 0
		envelope = e.String()
		if e.Failures >= w.options.MaxAttempts || errors.Is(err, ErrPermanent) {
			bury(e.ID, err)
			return
		}
		w.server.Log.Warn("larder: message failed, and will be tried again", "queue", w.name, "id", e.ID, "attempt", e.Failures, "error", err)
		pause := backoff.Policy{Min: w.options.Backoff, Max: max(w.options.Backoff, 10*time.Minute)}.Delay(e.Failures - 1)
		r.verb, r.argument, r.text = "retry", pause.Milliseconds(), envelope
	})
}
