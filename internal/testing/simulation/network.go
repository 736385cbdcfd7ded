package simulation

import (
	"errors"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

var errConnection = errors.New("connection failed")

// link is the state of a node's clock, processor and network. A node implements protocol.Environment with it.
type link struct {
	clockRate   float64
	clockOffset time.Duration
	timerCount  int

	latency        time.Duration // one way
	jitter         time.Duration // the longest of the occasional extra delays
	pausedUntil    time.Duration
	cutUntil       time.Duration // nothing is delivered to or from Redis
	noWitnessUntil time.Duration // the same for the witness
	lockWait       time.Duration // delays the next statement
	deafUntil      time.Duration // published messages are lost
	noSurveysUntil time.Duration // the node still reaches the primary that it knows
}

func (n *node) Now() time.Time {
	return time.Unix(1e9, 0).Add(n.clockOffset + time.Duration(float64(n.sim.now)*n.clockRate))
}

func (n *node) Random() uint64 { return n.sim.random.Uint64() }

// runAfter runs event on the node after delay, or when a pause has ended.
func (n *node) runAfter(delay time.Duration, event func()) {
	n.sim.schedule(delay, func() {
		switch {
		case n.isDead:
		case n.sim.now < n.pausedUntil:
			n.runAfter(n.pausedUntil-n.sim.now, event)
		default:
			event()
			n.afterEvent()
		}
	})
}

func (n *node) SetTimer(delay time.Duration) {
	n.timerCount++
	timer := n.timerCount
	n.runAfter(time.Duration(float64(delay)/n.clockRate)+time.Microsecond, func() {
		if timer == n.timerCount {
			n.machine.Tick()
		}
	})
}

func (n *node) pickDelay() time.Duration {
	delay := n.latency + n.sim.pickDuration(0, n.latency/8)
	if n.jitter > 0 && n.sim.random.IntN(10) == 0 {
		delay += n.sim.pickDuration(0, n.jitter)
	}
	return delay
}

func (n *node) isCut() bool { return n.sim.now < n.cutUntil }

// exchange runs request at the other end of the network, and delivers the function that it returns.
// Either may be lost; the node then hears nothing, or an error.
func (n *node) exchange(isCut func() bool, request func() (response func()), fail func()) {
	n.sim.schedule(n.pickDelay(), func() {
		response := fail
		if !isCut() {
			response = request()
		}
		n.runAfter(n.pickDelay(), func() {
			if !isCut() {
				response()
			} else if n.sim.random.IntN(2) == 0 {
				fail()
			}
		})
	})
}

func (n *node) Survey(done func(protocol.Route, error)) (cancel func()) {
	fail := func() { done(nil, errConnection) }
	n.exchange(n.isCut, func() func() {
		if n.sim.primary.isDown || n.sim.now < n.noSurveysUntil {
			return fail
		}
		found := n.sim.primary.route
		return func() { done(found, nil) }
	}, fail)
	return func() {}
}

func (n *node) Call(call protocol.Call, done func([]string, error)) {
	fail := func() { done(nil, errConnection) }
	n.exchange(n.isCut, func() func() {
		srv := call.Route.(*route).server
		if srv.isDown {
			return fail
		}
		reply := n.sim.runScript(srv, n, call.Args)
		return func() { done(reply, nil) }
	}, fail)
}

func (n *node) Compute(work, done func()) {
	n.runAfter(n.sim.pickDuration(0, 20*time.Millisecond), func() {
		work()
		n.runAfter(n.sim.pickDuration(0, 20*time.Millisecond), done)
	})
}

type subscription struct {
	node        *node
	subscriber  protocol.Subscriber
	isCancelled bool
	deliveredAt time.Duration // messages arrive in order
}

func (n *node) Subscribe(to protocol.Route, subscriber protocol.Subscriber) (cancel func()) {
	sub, srv := &subscription{node: n, subscriber: subscriber}, to.(*route).server
	n.sim.schedule(n.pickDelay(), func() {
		if srv.isDown {
			sub.end()
			return
		}
		srv.subscriptions = append(slices.DeleteFunc(srv.subscriptions, func(s *subscription) bool { return s.isCancelled }), sub)
		sub.deliver(subscriber.Ready)
	})
	return func() { sub.isCancelled = true }
}

func (s *subscription) deliver(event func()) {
	n := s.node
	if n.isCut() || n.sim.now < n.deafUntil {
		return
	}
	s.deliveredAt = max(s.deliveredAt, n.sim.now+n.pickDelay())
	n.runAfter(s.deliveredAt-n.sim.now, event)
}

func (s *subscription) end() { s.deliver(func() { s.subscriber.Ended(errConnection) }) }
