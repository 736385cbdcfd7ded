package protocol

import (
	"slices"
	"time"
)

const (
	renewInterval = Lease / 4
	// maxTimerStep bounds what one late timer adds to the steady clock while a timeout is running.
	maxTimerStep = 25 * time.Millisecond
	// maxPunctualLag is the longest scheduling delay at which a node counts as running on time.
	maxPunctualLag = 50 * time.Millisecond
)

// timing holds the machine's clocks. Safety rests on the real one alone. Timeouts use the steady
// one, which stops while the node's timer is overdue, so that a starved or frozen process does not blame Redis.
type timing struct {
	now       time.Time
	steady    time.Duration
	timerAt   time.Time // zero if no timer is set
	nextDelay time.Duration

	lag           time.Duration // the recent scheduling delay
	punctualSince time.Time     // the last time that the delay exceeded maxPunctualLag
	laggingSince  time.Time     // since when it has done so without interruption; or zero

	roundTrips [8]time.Duration
	callCount  int
}

// An instant is a reading of both clocks.
type instant struct {
	real   time.Time
	steady time.Duration
}

func (m *Machine) getInstant() instant { return instant{m.timing.now, m.timing.steady} }

func (m *Machine) advanceClock() {
	t, now := &m.timing, m.env.Now()
	if !t.timerAt.IsZero() {
		t.steady += max(min(now.Sub(t.now), t.timerAt.Sub(t.now)), 0)
		if now.Sub(t.timerAt) > maxPunctualLag {
			t.punctualSince = now
		}
	}
	t.now = now
}

// Tick is called when the timer fires.
func (m *Machine) Tick() {
	m.handle(func() {
		t := &m.timing
		var schedulingDelay time.Duration
		if !t.timerAt.IsZero() {
			schedulingDelay = t.now.Sub(t.timerAt)
		}
		t.timerAt, t.lag = time.Time{}, min(max(schedulingDelay, t.lag*3/4), 2*Lease)
		if schedulingDelay <= maxPunctualLag {
			t.laggingSince = time.Time{}
		} else if t.punctualSince = t.now; t.laggingSince.IsZero() {
			t.laggingSince = t.now
		}
	})
}

// isDue reports whether the real clock has reached deadline. If not, the machine runs again by then.
func (m *Machine) isDue(deadline time.Time) bool {
	remaining := deadline.Sub(m.timing.now)
	if remaining > 0 {
		m.timing.nextDelay = min(m.timing.nextDelay, remaining)
	}
	return remaining <= 0
}

// hasElapsed reports whether timeout has passed on the steady clock. If not, the machine runs again by then.
func (m *Machine) hasElapsed(since, timeout time.Duration) bool {
	remaining := since + timeout - m.timing.steady
	if remaining > 0 {
		m.timing.nextDelay = min(m.timing.nextDelay, remaining, maxTimerStep)
	}
	return remaining <= 0
}

// expireLane frees l if its request has been in flight for timeout, and reports whether it did. The caller then aborts the request.
func (m *Machine) expireLane(l *lane, timeout time.Duration) bool {
	if !l.busy || !m.hasElapsed(l.began.steady, timeout) {
		return false
	}
	l.busy = false
	return true
}

func (m *Machine) armTimer() {
	t := &m.timing
	if at := t.now.Add(t.nextDelay); t.timerAt.IsZero() || at.Before(t.timerAt) {
		t.timerAt = at
		m.env.SetTimer(t.nextDelay)
	}
}

func (m *Machine) recordRoundTrip(began instant) {
	t := &m.timing
	t.roundTrips[t.callCount%len(t.roundTrips)] = t.steady - began.steady
	t.callCount++
}

// getRoundTrip returns the shortest of the last round trips to Redis.
func (m *Machine) getRoundTrip() time.Duration {
	t := &m.timing
	if t.callCount == 0 {
		return 0
	}
	return min(slices.Min(t.roundTrips[:min(t.callCount, len(t.roundTrips))]), Lease)
}

// getCallTimeout allows for the round trips that open a connection.
func (m *Machine) getCallTimeout() time.Duration {
	if m.timing.callCount == 0 {
		return max(3*Lease, m.MinTimeout)
	}
	return Lease*3/4 + 8*m.getRoundTrip() + m.timing.lag
}

// getReadTimeout keeps a read's wait for a nearby Redis under 250 ms.
func (m *Machine) getReadTimeout() time.Duration {
	return max(220*time.Millisecond+5*m.getRoundTrip()+m.timing.lag, m.MinTimeout)
}
