package lock

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

const (
	// lease is part of the protocol: a server that has lost its state cannot
	// know what lease the holders had, unless all have the same.
	lease = 3 * time.Second
	// trusted is how much of a lease a holder uses. The rest is for it to stop.
	trusted    = lease - 500*time.Millisecond
	renewEvery = 500 * time.Millisecond
	// maxRenewals is how many renewals of one lock may be in flight. With one, the lease
	// would have to outlast two round trips.
	maxRenewals = 2

	// In one turn, a process passes the lock among its own goroutines without
	// asking Redis: only those that were waiting when it asked, and within these
	// limits, so that other processes are not kept waiting for long.
	turnHolders = 64
	turnTime    = 5 * time.Millisecond
)

// A line is the goroutines of one Locker that want one name. Together they have
// one place, under a ticket, in that name's line in Redis.
type line struct {
	locker *Locker
	name   string
	wake   data.Signal

	// Guarded by locker.mu.
	waiters list.List
	held    bool
	trouble error // what is in the way, other than a holder
	passed  pass  // the last that was heard of
}

// A pass is a grant that a holder made as it left, in answer to the request with this serial number.
type pass struct{ serial, token int64 }

type waiter struct {
	ctx      context.Context
	try      bool
	place    *list.Element
	answered chan struct{} // closed under locker.mu, once lock or err is set
	lock     *Lock
	err      error
}

// run takes turns for as long as anybody waits.
func (ln *line) run() {
	for !ln.retire() {
		ticket := ln.locker.node + strconv.FormatInt(ln.locker.registry.serial.Add(1), 36)
		if t := ln.await(ticket); t != nil {
			ln.serve(t)
		}
	}
}

func (ln *line) retire() bool {
	l := ln.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln.waiters.Len() > 0 {
		return false
	}
	delete(l.lines, ln.name)
	return true
}

// A turn is one grant by Redis.
type turn struct {
	ticket      string
	lease       *data.Lease
	began       time.Time
	first, next int64 // tokens
	last        int64

	renewTimer       *time.Timer   // fires when the next renewal is due
	renewed          chan *request // receives the renewals that have ended
	renewalsInFlight int
}

// begin starts a turn under the lease of the request that asked for it. It returns
// nil if the grant was too long on its way.
func (ln *line) begin(r *request, token int64) *turn {
	if time.Since(r.asOf) > trusted-renewEvery {
		return nil
	}
	last := token + int64(r.tokens) - 1
	ln.locker.registry.saw(last)
	return &turn{
		ticket: r.ticket, lease: data.NewLease(r.asOf.Add(trusted), ErrLost),
		began: time.Now(), first: token, next: token, last: last,
		renewTimer: time.NewTimer(time.Until(r.asOf.Add(renewEvery))),
	}
}

// passedTo returns the turn that r has been passed, if any. A pass for an earlier
// request does not count, as the place may since have been lost. Nor does
// one whose lease could end before a renewal returns: asking again gives a later one.
func (ln *line) passedTo(r *request) *turn {
	ln.locker.mu.Lock()
	p := ln.passed
	ln.locker.mu.Unlock()
	if r.err != nil || p.serial != r.serial || p.token == 0 || time.Since(r.asOf)+2*ln.locker.registry.server.RoundTrip() > trusted {
		return nil
	}
	return ln.begin(r, p.token)
}

// await keeps a place in Redis's line until it is the first. It returns nil,
// having left the line, when nobody waits any more or the waiters have failed.
func (ln *line) await(ticket string) *turn {
	l := ln.locker
	asked := false
	for failures := 0; ; {
		count, try := ln.demand()
		if count == 0 {
			if asked {
				l.registry.ask(&request{verb: "leave", name: ln.name, ticket: ticket})
			}
			return nil
		}
		r := &request{verb: "wait", name: ln.name, ticket: ticket, tokens: count}
		if try != nil {
			r.verb = "try"
		}
		ln.note(l.registry.ask(r))
		asked = true

		pause := renewEvery
		switch {
		case r.err == nil && r.reply > 0:
			if t := ln.begin(r, r.reply); t != nil {
				return t
			}
			continue
		case r.err == nil && r.reply == 0:
			ln.fail(try, ErrHeld)
			asked = false
			continue
		case r.err == nil:
			failures, pause = 0, min(pause, time.Duration(-r.reply)*time.Millisecond)
		case !data.Transient(r.err):
			ln.fail(nil, fmt.Errorf("lock: %w", r.err))
			return nil
		case try != nil && (!errors.Is(r.err, data.ErrNoMajority) || failures > 8):
			ln.fail(try, fmt.Errorf("lock: %w", r.err))
			continue
		default:
			pause = data.Retry.Delay(failures)
			failures++
		}
		select {
		case <-ln.wake:
		case <-time.After(pause):
		case <-l.ctx.Done():
		}
		if t := ln.passedTo(r); t != nil {
			return t
		}
	}
}

// demand returns how many holders the next turn can serve, and the first waiter
// if that will not wait for others.
func (ln *line) demand() (count int, try *waiter) {
	if ln.locker.ctx.Err() != nil {
		ln.fail(nil, larder.ErrClosed)
	}
	ln.locker.mu.Lock()
	defer ln.locker.mu.Unlock()
	if front := ln.waiters.Front(); front != nil && front.Value.(*waiter).try {
		try = front.Value.(*waiter)
	}
	return min(ln.waiters.Len(), turnHolders), try
}

var errQuiet = fmt.Errorf("the %v without grants in a new namespace, or after Redis may have lost data", lease)

func (ln *line) note(r *request) {
	ln.locker.mu.Lock()
	defer ln.locker.mu.Unlock()
	if ln.trouble = r.err; r.quiet {
		ln.trouble = errQuiet
	}
}

// fail answers one waiter with err, or all if only is nil.
func (ln *line) fail(only *waiter, err error) {
	ln.locker.mu.Lock()
	defer ln.locker.mu.Unlock()
	for ln.waiters.Len() > 0 {
		w := ln.waiters.Front().Value.(*waiter)
		if only != nil && w != only {
			return
		}
		ln.waiters.Remove(w.place)
		w.err = err
		close(w.answered)
	}
}

// withdraw takes a waiter whose context has ended out of the line, unless it
// has been answered meanwhile.
func (ln *line) withdraw(w *waiter) (*Lock, error) {
	ln.locker.mu.Lock()
	defer ln.locker.mu.Unlock()
	select {
	case <-w.answered:
		return w.lock, w.err
	default:
	}
	ln.waiters.Remove(w.place)
	if ln.waiters.Len() == 0 {
		ln.wake.Raise()
	}
	if ln.trouble != nil {
		return nil, fmt.Errorf("lock: %w, held up by: %w", w.ctx.Err(), ln.trouble)
	}
	return nil, w.ctx.Err()
}

// serve passes the lock from waiter to waiter until the turn is over.
func (ln *line) serve(t *turn) {
	defer t.lease.End(ErrLost)
	defer t.renewTimer.Stop()
	var previous *Lock
	for {
		holder := ln.grant(t)
		if holder == nil {
			break
		}
		if previous != nil {
			previous.released <- nil
		}
		previous = holder
		if !ln.hold(t, holder) {
			// Stay in Redis's line: the rest of the lease is the holder's time to stop.
			ln.grant(t)            // to nobody: it only marks the lock as not held
			holder.released <- nil // for an Unlock that came just in time
			return
		}
	}
	// Tokens outlive a loss of data only if they do not run ahead of Redis's
	// clock, in microseconds. This all but never sleeps.
	time.Sleep(time.Duration(t.last-t.first+1)*time.Microsecond - time.Since(t.began))
	r := ln.locker.registry.ask(&request{verb: "pass", name: ln.name, ticket: t.ticket})
	switch {
	case previous == nil:
	case r.err != nil:
		previous.released <- fmt.Errorf("lock: releasing: %w", r.err)
	default:
		previous.released <- nil
	}
}

// grant gives the lock to the first waiter. It returns nil if the turn is over.
func (ln *line) grant(t *turn) *Lock {
	ln.locker.mu.Lock()
	defer ln.locker.mu.Unlock()
	ln.held = ln.waiters.Len() > 0 && ln.locker.ctx.Err() == nil && t.next <= t.last &&
		(t.next == t.first || time.Since(t.began) < turnTime) && t.lease.Valid()
	if !ln.held {
		return nil
	}
	w := ln.waiters.Remove(ln.waiters.Front()).(*waiter)
	w.lock = &Lock{lease: t.lease, token: t.next, unlocked: make(chan struct{}), released: make(chan error, 1)}
	w.lock.ctx, w.lock.cancel = t.lease.Context(w.ctx)
	t.next++
	close(w.answered)
	return w.lock
}

// hold renews the lease until the holder unlocks. It returns false, with the
// lease ended, if the lock is lost first.
func (ln *line) hold(t *turn, holder *Lock) bool {
	for {
		due := t.renewTimer.C
		if t.renewalsInFlight == maxRenewals {
			due = nil
		}
		select {
		case <-holder.unlocked:
			return t.lease.Valid()
		case <-t.lease.Done():
			return false
		case <-ln.locker.ctx.Done():
			t.lease.End(larder.ErrClosed)
			select {
			case <-holder.unlocked:
				return true
			default:
				return false
			}
		case <-due:
			ln.startRenewal(t)
		case r := <-t.renewed:
			t.renewalsInFlight--
			if r.err == nil && r.reply == 0 {
				t.lease.End(ErrLost)
			} else if r.err == nil {
				t.lease.Extend(r.asOf.Add(trusted))
			}
		}
	}
}

// startRenewal does not wait, so that a slow Redis keeps nobody from passing the lock on.
func (ln *line) startRenewal(t *turn) {
	if t.renewed == nil {
		t.renewed = make(chan *request, maxRenewals)
	}
	t.renewalsInFlight++
	t.renewTimer.Reset(renewEvery)
	ln.locker.running.Go(func() {
		t.renewed <- ln.locker.registry.ask(&request{verb: "renew", name: ln.name, ticket: t.ticket})
	})
}
