package queue

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/data"
)

//go:embed exchange.lua
var exchangeSource string

var exchangeScript = data.NewScript(exchangeSource)

var (
	errLeaseLost = errors.New("queue: the consumer lost its lease")
	errGraceOver = errors.New("queue: the consumer is stopping")
)

// perCall bounds the messages taken, and the results reported, by one call.
const perCall = 256

// A worker is one Consume call. One goroutine owns its state and talks to
// Redis. It takes no more messages than it has room to start at once, so none
// waits here while another consumer is idle, unless it must be handled alone.
type worker struct {
	place
	options  ConsumeOptions
	handle   func(context.Context, data.Envelope) error
	results  chan result
	wake     data.Signal
	handlers sync.WaitGroup

	id   string
	last int64 // the number of the last call that Redis answered

	lease    *data.Lease     // nil before the first answer
	leaseEnd time.Time       // in Redis, at the earliest
	leased   context.Context // for handlers
	overtime context.Context // ends Grace after Consume's context
	unlink   func() bool     // the lease from overtime

	running    int    // messages held, whose results have not come
	isolating  bool   // one of them must be handled alone, so no more are taken
	suspect    func() // handles it; nil once that has begun
	unreported []result
	hungry     bool      // the queue may hold messages
	next       time.Time // call by then, whatever happens
}

func newWorker(p place, o ConsumeOptions, handle func(context.Context, data.Envelope) error) *worker {
	return &worker{
		place: p, options: o, handle: handle, id: rand.Text(), hungry: true,
		results: make(chan result, o.Concurrency), wake: data.NewSignal(),
	}
}

func (w *worker) run(ctx context.Context) error {
	listener := w.server.Listen(w.name, w.wake, w.channel)
	defer listener.Close()

	overtime, expire := context.WithCancel(context.WithoutCancel(ctx))
	w.overtime = overtime
	var timer sync.WaitGroup
	timer.Go(func() {
		select {
		case <-ctx.Done():
			_ = backoff.Sleep(overtime, w.options.Grace) // ends early when run does
			expire()
		case <-overtime.Done():
		}
	})
	defer timer.Wait()
	defer expire()
	defer w.handlers.Wait()
	defer w.endLease()

	for {
		w.collect()
		w.isolate()
		stopping := ctx.Err() != nil
		leaving := stopping && w.running == 0 && len(w.unreported) <= perCall
		want := 0
		if !stopping && !w.isolating {
			want = min(w.options.Concurrency-w.running, perCall)
		}
		if !leaving && len(w.unreported) == 0 && (want == 0 || !w.hungry) && time.Now().Before(w.next) {
			w.sleep(ctx, stopping)
			continue
		}
		if err := w.exchange(ctx, want, leaving); err != nil {
			if ctx.Err() != nil && w.running == 0 && len(w.unreported) == 0 {
				return nil // nothing is owed; the lease runs out by itself
			}
			return err
		}
		if leaving && len(w.unreported) == 0 {
			return nil
		}
	}
}

// isolate starts the suspect once Redis knows that the worker holds nothing else.
func (w *worker) isolate() {
	if w.suspect != nil && w.running == 1 && len(w.unreported) == 0 {
		w.handlers.Go(w.suspect)
		w.suspect = nil
	}
	w.isolating = w.isolating && w.running > 0
}

// collect gathers the results that are there, without waiting.
func (w *worker) collect() {
	for len(w.results) > 0 {
		w.note(<-w.results)
	}
}

func (w *worker) note(r result) {
	w.running--
	w.unreported = append(w.unreported, r)
}

func (w *worker) sleep(ctx context.Context, stopping bool) {
	stop := ctx.Done()
	if stopping {
		stop = nil
	}
	select {
	case r := <-w.results:
		w.note(r)
		if w.running > 0 {
			runtime.Gosched() // quick handlers that began together can share a call
		}
	case <-w.wake:
		w.hungry = true
	case <-stop:
	case <-time.After(time.Until(w.next)):
	}
}

// exchange makes one call of exchange.lua, and starts the handlers.
func (w *worker) exchange(ctx context.Context, want int, leaving bool) error {
	reported := w.unreported[:min(len(w.unreported), perCall)]
	this := w.last + int64(max(want, 1))
	// The lease must outlast a renewal, and must not end before the one that handlers already rely on.
	lease := max(w.server.ScaleTimeout(w.options.Lease), time.Until(w.leaseEnd))
	if leaving {
		lease = 0
	}
	args := append(make([]any, 0, 7+len(reported)), w.id, w.last, this, want, lease.Milliseconds(), w.channel, 0)
	var others []any
	for _, r := range reported {
		if r.verb == "" {
			args = append(args, r.receipt)
		} else {
			others = append(others, r.receipt, r.verb, r.argument, r.text)
		}
	}
	args[6] = len(args) - 7

	reply, sent, err := w.call(ctx, append(args, others...))
	if err != nil {
		return err
	}
	if len(reply) == 0 {
		// Start afresh. What the old id holds goes back when its lease runs out,
		// except for the results that the new id reports first.
		w.endLease()
		w.id, w.last, w.next = rand.Text(), 0, time.Time{}
		return nil
	}
	// Redis may have lost the list of names along with this worker.
	if w.last == 0 {
		w.handlers.Go(func() {
			if err := w.server.ListQueue(w.overtime, w.name); err != nil && w.overtime.Err() == nil {
				w.server.Log.Warn("larder: queue may be missing from List", "queue", w.name, "error", err)
			}
		})
	}
	w.renewLease(sent, lease)
	for i, envelope := range reply[1:] {
		w.start(w.id+" "+strconv.FormatInt(w.last+int64(i)+1, 10), envelope.(string))
	}
	w.last = this
	w.unreported = append(w.unreported[:0], w.unreported[len(reported):]...)
	w.hungry = len(reply)-1 == want || w.isolating

	// The interval counts from the request, so that a slow reply does not delay the next renewal further.
	pause := min(w.options.Lease/5, time.Second) - time.Since(sent)
	if due, _ := reply[0].(int64); due >= 0 {
		pause = min(pause, time.Duration(min(due, time.Hour.Milliseconds()))*time.Millisecond)
	}
	w.next = time.Now().Add(pause)
	return nil
}

func (w *worker) start(receipt, envelope string) {
	leased := w.leased
	deliver := func() { w.deliver(leased, receipt, envelope) }
	w.running++
	if e, _ := data.ParseEnvelope(envelope); e.Crashes == data.Suspect {
		w.isolating, w.suspect = true, deliver
		return
	}
	w.handlers.Go(deliver)
}

// call repeats a call until Redis answers, which is safe because calls are
// numbered. It gives up only when stopping, once there is nothing to report or
// no time left to do so.
func (w *worker) call(ctx context.Context, args []any) (reply []any, sent time.Time, err error) {
	for attempt := 0; ; attempt++ {
		sent = time.Now()
		bounded, cancel := w.server.WithTimeout(context.WithoutCancel(ctx))
		reply, err = w.server.Run(bounded, exchangeScript, w.keys, args...).Slice()
		cancel()
		if err == nil || !data.Transient(err) {
			return reply, sent, err
		}
		if attempt == 0 {
			w.server.Log.Warn("larder: consumer cannot reach Redis, and will keep trying", "queue", w.name, "error", err)
		}
		if owed := w.running + len(w.unreported); ctx.Err() != nil && (owed == 0 || w.overtime.Err() != nil) {
			return nil, sent, fmt.Errorf("stopped with %d results unreported, whose messages will come again: %w", owed, err)
		}
		time.Sleep(data.Retry.Delay(attempt))
	}
}

// renewLease counts from before the call, and stops a tenth short, so that the
// handlers' context ends before Redis gives their messages away.
func (w *worker) renewLease(sent time.Time, duration time.Duration) {
	w.leaseEnd = sent.Add(duration)
	until := w.leaseEnd.Add(-duration / 10)
	if w.lease != nil && w.lease.Extend(until) {
		return
	}
	w.endLease()
	lease := data.NewLease(until, errLeaseLost)
	w.lease = lease
	w.leased, _ = lease.Context(w.overtime) // ended through the lease
	w.unlink = context.AfterFunc(w.overtime, func() { lease.End(errGraceOver) })
}

func (w *worker) endLease() {
	if w.lease != nil {
		w.lease.End(errLeaseLost)
		w.unlink()
	}
}
