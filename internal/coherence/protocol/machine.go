// Package protocol is the coherence protocol, as a state machine without I/O, goroutines or clocks
// of its own. Package coherence runs it against Redis, and package simulation against a model.
// docs/architecture.md defines the terms, and numbers the rules that comments here refer to.
//
//	renewal.go       surveys, leases, recovery
//	wait.go          checked waits
//	membership.go    marks, removal, leaving and rejoining
//	log.go           receiving, applying and acknowledging records
//	invalidation.go  appending records, and pending invalidations
//	head.go          reads without a lease
//	intent.go        invalidating for a writer that has died
//	tables.go        loading and restoring watermark tables
//	witness.go       listings and leases on the SQL witness
//	rows.go          pending invalidations on the witness
//	chain.go         what replaces the replication id, where Redis hides it
//	format.go        which nodes may share a namespace
//	timing.go        timeouts
package protocol

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"
)

// Lease is the longest that a node serves from memory without contact with Redis. All nodes must agree on it.
const Lease = time.Second

// leaseValidity is how long a node uses a lease or a survey. The rest allows for clock drift.
const leaseValidity = Lease * 95 / 100

var (
	// ErrPending marks an invalidation that has not been confirmed, and is being retried.
	ErrPending = errors.New("larder: invalidation is pending")
	// ErrClosed is returned by a node that has been closed.
	ErrClosed = errors.New("larder: closed")
	// ErrIncompatible says that nodes of another Format are running in the namespace.
	ErrIncompatible = errors.New("incompatible Larder nodes are running in this namespace")
)

// A Route leads to the primary that holds the log. Routes are compared with ==.
type Route interface {
	// ReplicationID changes whenever the primary's data may have gone back in time.
	ReplicationID() string
}

// A Call is one run of Script.
type Call struct {
	Route Route
	Args  []string
	// Invalidated is what an append invalidates, so that its entries can be deleted to free space.
	Invalidated []Change
}

// A Subscriber receives the events of a subscription.
type Subscriber struct {
	Ready   func()
	Message func(payload string)
	Ended   func(error)
}

// Environment is the machine's access to Redis, the witness and time. Its methods do not block. It runs
// callbacks later, and never concurrently with each other or with the machine's methods.
type Environment interface {
	Now() time.Time
	Random() uint64
	// SetTimer arranges one call of Machine.Tick after delay, replacing the previous arrangement.
	SetTimer(delay time.Duration)
	// Survey finds the log's primary, from answers that were all requested after it began.
	Survey(done func(Route, error)) (cancel func())
	// Call runs Script at most once.
	Call(call Call, done func([]string, error))
	Subscribe(route Route, subscriber Subscriber) (cancel func())
	// Query runs statements concurrently with the machine, and then calls done. They may take effect even after cancel.
	Query(statements func(context.Context, Witness) error, done func(error)) (cancel func())
	// Compute runs work concurrently with the machine, and then calls done.
	Compute(work, done func())
}

// Caches is what a machine keeps coherent.
type Caches interface {
	// Reset drops every local entry, flight and guard. Later ones belong to the given view.
	Reset(*View)
	// Apply evicts what a change names, and detaches its flights. If it cannot tell which
	// entries a change of kind Keys names it returns false, and the whole cache is invalidated.
	Apply(Change) (ok bool)
}

// Config configures a Machine.
type Config struct {
	Caches  Caches
	Logger  *slog.Logger
	Channel string // on which records are published

	Format
	NoLease bool // the node never becomes a member; it has no effect with HiddenID
	// NewServer declares that no node has used this Redis, so that the first epoch starts without a wait.
	NewServer bool
	// MinTimeout, if set, is a lower bound for the timeouts of reads and of calls to Redis.
	MinTimeout time.Duration

	// Renewed, if set, is called after each attempt to renew, and whenever a lease begins.
	Renewed func()
}

// A Machine is one node's protocol state. It is not safe for concurrent use.
type Machine struct {
	Config
	env Environment
	id  string

	timing     timing
	renewal    renewal
	membership membership
	log        logState
	writes     writeState
	reads      headState
	intents    intentState
	tables     tableState
	witness    witnessState
	rows       rowState
	chain      chainState

	view    *View
	pending pendingSet
	stopped bool
}

// New returns a machine that starts at its first Tick.
func New(env Environment, config Config) *Machine {
	m := &Machine{Config: config, env: env}
	m.id = m.newID(NodeIDSize)
	m.NoLease = m.NoLease && !m.HiddenID // rule 24
	m.log.link, m.log.confirmedLink = m.newLink(), m.newLink()
	m.timing.now = env.Now()
	m.timing.punctualSince = m.timing.now
	m.view = newView("", 0, &m.pending, m.timing.now)
	m.Caches.Reset(m.view)
	return m
}

// newID returns size random hexadecimal digits, at most 16.
func (m *Machine) newID(size int) string { return fmt.Sprintf("%016x", m.env.Random())[:size] }

// ID returns the node's id, which its member ids begin with.
func (m *Machine) ID() string { return m.id }

// View returns the current view.
func (m *Machine) View() *View { return m.view }

// Status is a snapshot of a machine.
type Status struct {
	Route             Route     // found by the last survey; nil before the first
	SurveyedAt        time.Time // when that survey began
	Active            bool      // the last renewal found a log that serves reads
	Settled           bool      // and that accepts appends
	CanServe          bool      // the node has a lease, or may ask for the head
	Member            bool
	Listed            bool  // the node can take leases from the witness
	OnWitness         bool  // its lease is from the witness, and none from Redis is valid
	WitnessFailure    error // why the last statement failed, or nil
	Subscribed        bool
	SubscriptionError error     // why the last attempt to subscribe failed, or nil
	LeaseEnd          time.Time // zero without a lease
	Failure           error     // why Redis cannot be used, or nil
	Pending           int       // invalidations that have returned ErrPending and are not yet confirmed
	Position          uint64
	Term              string
	Asked             string // counts the operators' requests for reports in that term
	// ReadTimeout is how long a read should wait for one answer from Redis.
	ReadTimeout time.Duration

	// The rest is only for operators.
	Epoch          string
	RecoveryReason string   // why the recovery before Term opened
	LeaveReason    string   // why the node gave up its membership, until it has rejoined
	MarkedMembers  []string // the ids of the members that are about to be removed (rule 7)
	// LeaseLostAt is the scheduled end of the last lease that expired or was dropped, or zero. It stays
	// after the next lease is taken, so a gap between leases shows even if no Status was read during it.
	LeaseLostAt time.Time
}

// Status returns the machine's state.
func (m *Machine) Status() Status {
	s := Status{
		Route: m.renewal.route, SurveyedAt: m.renewal.surveyedAt, Active: m.log.active, Settled: m.log.active && m.log.settled,
		Member: m.membership.joined, Subscribed: m.log.subscription != nil && m.log.subscription.ready, Failure: m.renewal.failure, Pending: m.writes.pendingCount, Position: m.log.cursor,
		Term: m.log.term, Asked: m.renewal.asked, ReadTimeout: m.getReadTimeout() + 3*m.timing.lag,
	}
	s.SubscriptionError, s.Listed, s.WitnessFailure = m.log.subscriptionError, m.witness.isListed, m.witness.failure
	if l, now := m.view.lease.Load(), m.env.Now(); l.isValid(now) {
		s.LeaseEnd, s.OnWitness = l.end, !m.membership.redisLease.isValid(now)
	}
	s.Epoch, s.RecoveryReason, s.LeaveReason = m.log.epoch, m.renewal.recoveryReason, m.membership.leaveReason
	s.LeaseLostAt = m.membership.leaseLostAt
	if s.LeaseEnd.IsZero() && !m.writes.closing {
		s.LeaseLostAt = m.membership.lastLeaseEnd
	}
	for _, mark := range m.membership.marks {
		s.MarkedMembers = append(s.MarkedMembers, mark.value[:MemberIDSize])
	}
	s.CanServe = !s.LeaseEnd.IsZero() || s.Active && s.Failure == nil && !m.HiddenID
	return s
}

// handle runs one event, and then starts whatever has become possible or due.
func (m *Machine) handle(event func()) {
	m.advanceClock()
	event()
	if m.stopped {
		return
	}
	m.timing.nextDelay = renewInterval
	m.driveMembership()
	m.driveRenewal()
	m.driveSubscription()
	m.driveChain()
	m.driveIntents()
	m.driveWrites()
	m.driveReads()
	m.driveAcknowledgement()
	m.driveTables()
	m.driveWitness()
	m.armTimer()
}

// A lane is a kind of request of which one at most is in flight.
type lane struct {
	busy     bool
	sequence uint64
	began    instant
	abort    func(error) // ends the request in flight, whose late reply is then ignored
}

// begin occupies a lane. The function that it returns frees the lane, and reports whether the request was still current.
func (m *Machine) begin(l *lane, abort func(error)) (finish func() bool) {
	l.sequence++
	l.busy, l.began, l.abort = true, m.getInstant(), abort
	sequence := l.sequence
	return func() bool {
		current := l.busy && l.sequence == sequence
		l.busy = l.busy && !current
		return current
	}
}

// isFree reports whether a lane can take a request, after aborting one that has timed out.
func (m *Machine) isFree(l *lane) bool {
	if timeout := m.getCallTimeout(); l.busy && m.hasElapsed(l.began.steady, timeout) {
		l.busy = false
		err := fmt.Errorf("no answer from Redis in %v", timeout.Round(time.Millisecond))
		m.recordFailure(l.began, err)
		l.abort(err)
	}
	return !l.busy
}

// callScript runs an operation, which also acknowledges the records applied so far.
func (m *Machine) callScript(l *lane, call Call, operation string, resultCount int, done func(*reply, error)) {
	cursor := m.log.cursor
	if m.log.frozen {
		cursor = math.MaxInt64 >> localBits // acknowledges nothing: a log that still has this term opens a recovery
	}
	call.Route = m.renewal.route
	call.Args = append([]string{
		operation, m.Channel, call.Route.ReplicationID(), m.log.term, formatNumber(cursor), m.membership.id,
		formatNumber(uint64(m.timing.now.UnixMilli())), m.describeChain(),
	}, call.Args...)
	finish, began := m.begin(l, func(err error) { done(nil, err) }), m.getInstant()
	m.env.Call(call, func(fields []string, err error) {
		m.handle(func() {
			var r *reply
			if err == nil {
				m.recordRoundTrip(began)
				r, err = decodeReply(fields, resultCount)
			}
			if !finish() {
				return
			}
			if err == nil {
				r.route, r.sentAt = call.Route, began.real
			}
			if err != nil && call.Route == m.renewal.route {
				m.recordFailure(began, err)
			}
			done(r, err)
		})
	})
}

// callInTerm is callScript for the operations that need the node's term to be current. done
// receives nil if the call has failed or the term has ended; a renewal then follows.
func (m *Machine) callInTerm(l *lane, call Call, operation string, resultCount int, done func(*reply)) {
	generation := m.log.generation
	if m.log.cursor >= m.log.published {
		m.log.acknowledged = m.log.published
	}
	m.callScript(l, call, operation, resultCount, func(r *reply, err error) {
		switch {
		case generation != m.log.generation:
			r = nil
		case err != nil || !r.isActive():
			r, m.log.usable = nil, false
			m.log.acknowledged = 0
			m.renewal.urgent = true
		default:
			m.observeReply(r)
		}
		done(r)
	})
}
