package protocol

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// confirmTimeout is how long an invalidation waits without progress while Redis answers. It
	// covers a recovery followed by the removal of a dead member.
	confirmTimeout = 4 * Lease
	// maxPendingWeight bounds the pending invalidations that a node keeps individually.
	maxPendingWeight = 200_000
)

// An Invalidation is one call of Invalidate.
type Invalidation struct {
	done      func(error) // nil once the caller has its result
	parts     []*queuedPart
	began     instant
	intents   []string // closed by the record that has the last part
	remaining int
	isPending bool
}

type queuedPart struct {
	part
	invalidation *Invalidation
	isPending    bool // it is in the pendingSet
	isConfirmed  bool
	isSaved      bool // a pending row has it
}

func (p *queuedPart) isLast() bool { return p == p.invalidation.parts[len(p.invalidation.parts)-1] }

// An appendedRecord is a record of this node's in the current term.
type appendedRecord struct {
	parts      []*queuedPart
	position   uint64
	appendedAt time.Duration

	// With a hidden replication id: the record's link, and the lease that its confirmation gives to memberID.
	link, memberID string
	offer          *lease
}

type writeState struct {
	appendLane  lane
	queue       []*queuedPart
	inFlight    []*queuedPart
	unconfirmed []appendedRecord
	unapplied   []appendedRecord // confirmed records with pending parts, which the node has yet to read back
	waiting     []*Invalidation  // oldest first; some have their results already

	progressAt    time.Duration
	pendingCount  int
	pendingWeight int
	closing       bool
	slowNodes     map[string]time.Duration
	lastWait      confirmationWait
}

// A confirmationWait is how long a confirmed record of this node's waited. A reply may
// confirm the record before the message arrives that names the member which acknowledged it last.
type confirmationWait struct {
	position uint64
	delay    time.Duration
}

// Invalidate calls done with nil once no node will serve what changes name, and otherwise with an
// error that wraps ErrPending or is ErrClosed. It closes the given intents.
func (m *Machine) Invalidate(changes []Change, intents []*Intent, done func(error)) *Invalidation {
	invalidation := &Invalidation{done: done}
	m.handle(func() {
		if m.writes.closing {
			invalidation.finish(ErrClosed)
			return
		}
		parts := splitChanges(changes)
		for _, intent := range intents {
			invalidation.intents = append(invalidation.intents, intent.ids...)
		}
		if len(parts) == 0 && len(invalidation.intents) > 0 {
			parts = []part{{weight: 1}}
		}
		if len(parts) == 0 {
			invalidation.finish(nil)
			return
		}
		m.enqueue(invalidation, parts)
		m.requestRows(invalidation)
		m.writes.waiting = append(m.writes.waiting, invalidation)
	})
	return invalidation
}

// Abandon ends the caller's wait for an invalidation, which goes on as a pending one.
func (m *Machine) Abandon(invalidation *Invalidation, cause error) {
	m.handle(func() { m.makePending(invalidation, cause) })
}

func (i *Invalidation) finish(err error) {
	if done := i.done; done != nil {
		i.done = nil
		done(err)
	}
}

func (m *Machine) enqueue(invalidation *Invalidation, parts []part) {
	invalidation.began, invalidation.remaining = m.getInstant(), len(parts)
	for _, p := range parts {
		invalidation.parts = append(invalidation.parts, &queuedPart{part: p, invalidation: invalidation})
	}
	m.writes.queue = append(m.writes.queue, invalidation.parts...)
}

// enqueueBackground appends changes, or an empty record, that no caller waits for.
func (m *Machine) enqueueBackground(changes []Change, intents ...string) *Invalidation {
	parts := splitChanges(changes)
	if len(parts) == 0 {
		parts = []part{{weight: 1}}
	}
	invalidation := &Invalidation{intents: intents}
	m.enqueue(invalidation, parts)
	return invalidation
}

// makePending applies an invalidation on this node alone, so that it goes on serving everything else.
func (m *Machine) makePending(invalidation *Invalidation, cause error) {
	if invalidation.done == nil {
		return
	}
	m.applyPending(invalidation)
	invalidation.finish(fmt.Errorf("%w: %w", ErrPending, cause))
	if m.writes.pendingWeight > maxPendingWeight {
		m.widenPending()
	}
}

func (m *Machine) applyPending(invalidation *Invalidation) {
	w := &m.writes
	var changes []Change
	for _, p := range invalidation.parts {
		if !p.isConfirmed {
			p.isPending, w.pendingWeight = true, w.pendingWeight+p.weight
			m.pending.add(p.changes, 1)
			changes = append(changes, p.changes...)
		}
	}
	invalidation.isPending = true
	w.pendingCount++
	m.view.applyLocally(changes, m.Caches, m.timing.now)
}

// widenPending replaces the pending invalidations in the queue with one of their whole caches.
// Their intents are left to the coordinator.
func (m *Machine) widenPending() {
	w := &m.writes
	var replaced []*queuedPart
	var changes []Change
	w.queue = slices.DeleteFunc(w.queue, func(p *queuedPart) bool {
		if p.isPending {
			replaced = append(replaced, p)
			changes = mergeWidened(changes, p.changes)
		}
		return p.isPending
	})
	if len(changes) == 0 {
		w.queue = append(w.queue, replaced...)
		return
	}
	m.Logger.Warn("larder: too many invalidations are pending, so their whole caches will be invalidated", "limit", maxPendingWeight)
	widened := &Invalidation{}
	m.enqueue(widened, splitChanges(changes))
	m.applyPending(widened)
	m.requestRows(widened)
	for _, p := range replaced {
		m.pending.add(p.changes, -1)
		m.confirmPart(p)
		if p.invalidation.remaining == 0 {
			widened.intents = append(widened.intents, p.invalidation.intents...)
		}
	}
	if excess := len(widened.intents) - maxRecordWeight; excess > 0 {
		m.disownIntents(widened.intents[:excess])
		widened.intents = widened.intents[excess:]
	}
}

// startTerm queues again whatever the previous term did not confirm (rule 5).
func (w *writeState) startTerm() {
	var parts []*queuedPart
	for _, record := range w.unconfirmed {
		parts = append(parts, record.parts...)
	}
	w.queue, w.unconfirmed = slices.Concat(parts, w.inFlight, w.queue), nil
	w.inFlight, w.appendLane.busy = nil, false
}

func (m *Machine) driveWrites() {
	w := &m.writes
	m.releaseApplied(false)
	m.expireInvalidations()
	if m.isFree(&w.appendLane) && len(w.queue) > 0 && m.log.isUsable() && m.log.settled {
		m.sendAppend()
	}
}

// expireInvalidations ends the waits that are hopeless. The first writes of an outage wait one lease, which outlasts a restart.
func (m *Machine) expireInvalidations() {
	w, r := &m.writes, &m.renewal
	for len(w.waiting) > 0 {
		switch oldest := w.waiting[0]; {
		case oldest.done == nil:
		case r.failure != nil && m.hasElapsed(r.failingSince, Lease+4*m.getRoundTrip()) && !m.isWaitingForRow(oldest) &&
			(r.failedAt > oldest.began.steady || m.hasElapsed(oldest.began.steady, slowRetryInterval)):
			m.makePending(oldest, r.failure)
		case m.hasElapsed(max(oldest.began.steady, w.progressAt), max(confirmTimeout+16*m.getRoundTrip(), m.MinTimeout)):
			m.makePending(oldest, errors.New("the other nodes did not acknowledge it in time"))
		default:
			return
		}
		w.waiting[0] = nil
		w.waiting = w.waiting[1:]
	}
}

func (m *Machine) sendAppend() {
	w := &m.writes
	var changes []Change
	var finished []string
	count := 0
	for weight := 0; count < len(w.queue) && weight < maxRecordWeight; count++ {
		p := w.queue[count]
		if !m.hasSurveyFor(p.invalidation.began.real) {
			break
		}
		if p.isLast() {
			if !m.intents.withdraw(p.invalidation.intents) {
				break
			}
			finished = append(finished, p.invalidation.intents...)
		}
		changes, weight = mergeChanges(changes, p.changes...), weight+p.weight
	}
	if count == 0 {
		return
	}
	w.inFlight = slices.Clone(w.queue[:count])
	clear(w.queue[:count])
	w.queue = w.queue[count:]

	args := []string{"", strings.Join(finished, "")}
	for _, c := range changes {
		var ids []byte
		if !c.isWholeTable() {
			ids = encodeIDs(nil, c.appendIDs(nil))
		}
		args = append(args, formatNumber(uint64(c.getTable())), string(ids))
	}
	call := Call{Args: args, Invalidated: changes}
	if len(finished) > 0 {
		changes = append(slices.Clip(changes), Change{Kind: finishIntents, Items: finished})
	}
	args[0] = encodeChanges(changes)
	record := appendedRecord{memberID: m.membership.id}
	leaseStart := m.renewal.surveyedAt
	m.callInTerm(&w.appendLane, call, "append", 2, func(r *reply) {
		parts := w.inFlight
		w.inFlight = nil
		var d decoder
		if r != nil {
			if record.position = d.parseNumber(r.results[0]); d.err == nil {
				if record.parts, record.appendedAt = parts, m.timing.steady; m.HiddenID && r.results[1] == "member" {
					record.offer = newLease(r.term, leaseStart)
				}
				w.unconfirmed = append(w.unconfirmed, record)
				m.completeConfirmed()
				return
			}
			m.log.settled = false
		}
		w.queue = append(parts, w.queue...) // the record may have been appended, but a second copy does no harm
	})
	if m.HiddenID {
		record.link = m.getLastLink()
	}
}

func (m *Machine) completeConfirmed() {
	w := &m.writes
	for len(w.unconfirmed) > 0 && w.unconfirmed[0].position <= m.log.confirmed {
		record := w.unconfirmed[0]
		w.unconfirmed[0] = appendedRecord{}
		w.unconfirmed, w.progressAt = w.unconfirmed[1:], m.timing.steady
		if m.HiddenID && !m.chain.applied[record.link] { // a rollback gave its position to another record
			w.queue = append(record.parts, w.queue...)
			continue
		}
		delete(m.chain.applied, record.link)
		if delay := m.timing.steady - record.appendedAt; delay > w.lastWait.delay {
			w.lastWait = confirmationWait{record.position, delay}
		}
		for _, p := range record.parts {
			if m.log.cursor < record.position && m.view.lastVerified.Load() != nil { // Options.StaleFor may serve before the node catches up
				m.view.applyLocally(p.changes, m.Caches, m.timing.now)
			}
			m.confirmPart(p)
			if p.invalidation.remaining == 0 {
				m.disownIntents(p.invalidation.intents)
			}
		}
		if slices.ContainsFunc(record.parts, func(p *queuedPart) bool { return p.isPending }) {
			w.unapplied = append(w.unapplied, record)
			m.log.target = max(m.log.target, record.position)
		}
	}
}

func (m *Machine) confirmPart(p *queuedPart) {
	w, invalidation := &m.writes, p.invalidation
	if p.isConfirmed = true; p.isPending {
		w.pendingWeight -= p.weight
	}
	if invalidation.remaining--; invalidation.remaining == 0 {
		if invalidation.isPending {
			w.pendingCount--
		}
		invalidation.finish(nil)
	}
}

// releaseApplied takes out of the pendingSet what the watermarks now cover, or all that a new epoch does.
func (m *Machine) releaseApplied(isNewEpoch bool) {
	w := &m.writes
	for len(w.unapplied) > 0 && (isNewEpoch || w.unapplied[0].position <= m.log.cursor) {
		for _, p := range w.unapplied[0].parts {
			if p.isPending {
				m.pending.add(p.changes, -1)
			}
		}
		w.unapplied = slices.Delete(w.unapplied, 0, 1)
	}
}

// recordSlowNode charges the wait for a confirmation to the node that acknowledged last.
func (m *Machine) recordSlowNode(node string, confirmed uint64) {
	const minDelay, maxSlowNodes = 5 * time.Millisecond, 256
	w := &m.writes
	if w.lastWait.position > confirmed {
		return
	}
	delay := w.lastWait.delay
	if w.lastWait = (confirmationWait{}); delay < minDelay {
		return
	}
	if w.slowNodes == nil || len(w.slowNodes) > maxSlowNodes {
		w.slowNodes = map[string]time.Duration{}
	}
	w.slowNodes[node] += delay
}

// SlowNodes returns, by node id, about how long this node's invalidations have waited for slow members.
func (m *Machine) SlowNodes() map[string]time.Duration { return maps.Clone(m.writes.slowNodes) }

// BeginClose stops serving, refuses new invalidations, and leaves, so that no writer waits for this node.
func (m *Machine) BeginClose() {
	m.handle(func() {
		m.writes.closing, m.renewal.urgent = true, true
		m.view.lease.Store(nil)
		m.view.lastVerified.Store(nil)
	})
}

// IsDrained reports whether a closing machine has left, and has had all its invalidations confirmed.
func (m *Machine) IsDrained() bool {
	return !m.HasUnconfirmed() && m.membership.leavingID == "" && !m.membership.leaveLane.busy && m.isWitnessDrained()
}

// HasUnsent reports whether an invalidation of a caller's is neither confirmed nor on the witness.
func (m *Machine) HasUnsent() bool {
	return m.HasUnconfirmed() && (m.WitnessID == "" || slices.ContainsFunc(m.rows.unsavedParts, func(p *queuedPart) bool { return !p.isConfirmed && !p.isSaved }))
}

// HasUnconfirmed reports whether an invalidation of a caller's is still unconfirmed.
func (m *Machine) HasUnconfirmed() bool {
	return m.writes.pendingCount > 0 || slices.ContainsFunc(m.writes.waiting, func(i *Invalidation) bool { return i.done != nil })
}

// Stop ends every wait. The machine makes no further request.
func (m *Machine) Stop() {
	m.handle(func() {
		m.stopped = true
		m.unsubscribe()
		for _, invalidation := range m.writes.waiting {
			m.makePending(invalidation, ErrClosed)
		}
		m.failHeadRequests()
		m.releaseIntentWaiters()
	})
}
