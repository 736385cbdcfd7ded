package protocol

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// An intent says what a writer is about to make stale. It is encoded as its id, its start and the time
// that the write may take in milliseconds, and the changes. Redis keeps it and publishes it; the record that
// invalidates those changes closes it. If its owner is not a member, the coordinator invalidates
// the changes at widening intervals, and a last time when the write can no longer be running.

const (
	// orphanDelay spares the short writes of live nodes that are not members.
	orphanDelay = 500 * time.Millisecond
	// maxClockOffset lets a short-lived process close an intent by its writer's clock.
	maxClockOffset = 10 * time.Minute
	// maxRememberedIntents bounds the intents of other nodes that a node keeps for a recovery.
	maxRememberedIntents = 1 << 14
)

// An Intent is the caller's handle on the intents of one write.
type Intent struct {
	// Done is closed once Redis or the witness has the intent, or the node has stopped trying.
	Done chan struct{}

	ids         []string
	unsentCount int
	since       time.Duration
	isReleased  bool
	isSaved     bool // a pending row has it
}

type openIntent struct {
	encoded     string
	expires     time.Time // zero for this node's own
	isWithdrawn bool
}

type queuedIntent struct {
	encoded string
	waiter  *Intent
}

type orphan struct {
	changes                     []Change
	foundAt, nextAt, writeEndAt time.Time
}

type intentState struct {
	lane       lane
	count      uint64
	queue      []queuedIntent
	inFlight   []queuedIntent
	waiters    []*Intent // oldest first
	open       map[string]openIntent
	orphans    map[string]*orphan
	sweptAt    time.Time
	flushCount int // rises whenever Redis has all that was queued before the last call
}

// hasFlushedSince reports whether Redis has the intents that were queued at flushCount. The next flush may have been in flight.
func (s *intentState) hasFlushedSince(flushCount int) bool { return s.flushCount > flushCount+1 }

// Intend announces a write that may take writeTime, and that will invalidate changes.
func (m *Machine) Intend(changes []Change, writeTime time.Duration) *Intent {
	intent := &Intent{Done: make(chan struct{})}
	m.handle(func() {
		s := &m.intents
		if intent.since = m.timing.steady; !m.writes.closing {
			for _, p := range splitChanges(changes) {
				s.count++
				id := fmt.Sprintf("%s%012x", m.id, s.count)
				encoded := fmt.Sprintf("%s%013d%013d%s", id, m.timing.now.UnixMilli(), min(max(writeTime, 0), 1000*time.Hour).Milliseconds(), encodeChanges(p.changes))
				s.setOpen(id, openIntent{encoded: encoded})
				intent.ids, s.queue = append(intent.ids, id), append(s.queue, queuedIntent{encoded, intent})
			}
		}
		if intent.unsentCount = len(intent.ids); intent.unsentCount == 0 {
			intent.release()
		}
		s.waiters = append(s.waiters, intent)
		m.requestIntentRow(intent)
	})
	return intent
}

func (s *intentState) setOpen(id string, intent openIntent) {
	if s.open == nil {
		s.open = map[string]openIntent{}
	}
	s.open[id] = intent
}

func (i *Intent) release() {
	if !i.isReleased {
		i.isReleased = true
		close(i.Done)
	}
}

func (m *Machine) releaseIntentWaiters() {
	for _, intent := range m.intents.waiters {
		intent.release()
	}
	m.intents.waiters = nil
}

func decodeIntent(encoded string) (id string, start time.Time, writeTime time.Duration, changes string, err error) {
	d := decoder{rest: encoded}
	id, start = d.readBytes(intentIDSize), time.UnixMilli(int64(d.readDecimal(timeSize)))
	writeTime = time.Duration(d.readDecimal(timeSize)) * time.Millisecond
	return id, start, writeTime, d.rest, d.err
}

// rememberIntent keeps another node's intent, in case Redis loses it (rule 13).
func (m *Machine) rememberIntent(encoded string) {
	id, _, writeTime, _, err := decodeIntent(encoded)
	if err == nil && id[:NodeIDSize] != m.id && len(m.intents.open) < maxRememberedIntents {
		m.intents.setOpen(id, openIntent{encoded: encoded, expires: m.timing.now.Add(writeTime + 10*Lease)})
	}
}

// forgetIntents drops the intents of other nodes that a record closes.
func (m *Machine) forgetIntents(changes []Change) {
	for _, c := range changes {
		if c.Kind == finishIntents {
			m.forgetIntentsByID(c.Items)
		}
	}
}

func (m *Machine) forgetIntentsByID(ids []string) {
	for _, id := range ids {
		if !m.intents.open[id].expires.IsZero() {
			delete(m.intents.open, id)
		}
	}
}

func (m *Machine) disownIntents(ids []string) {
	for _, id := range ids {
		delete(m.intents.open, id)
	}
}

// restoreIntents sends every open intent to Redis, which may lack it (rule 13).
func (m *Machine) restoreIntents() {
	s := &m.intents
	for _, id := range slices.Sorted(maps.Keys(s.open)) {
		s.setWithdrawn(id, false)
		s.queue = append(s.queue, queuedIntent{encoded: s.open[id].encoded})
	}
}

func (m *Machine) driveIntents() {
	s := &m.intents
	// A write goes ahead without its intent rather than wait for a failing Redis and witness.
	canRecord := m.renewal.failure == nil || m.WitnessID != "" && m.witness.failure == nil
	for len(s.waiters) > 0 {
		if oldest := s.waiters[0]; !oldest.isReleased && canRecord && !m.hasElapsed(oldest.since, m.getReadTimeout()) {
			break
		}
		s.waiters[0].release()
		s.waiters = s.waiters[1:]
	}
	if m.timing.now.Sub(s.sweptAt) > Lease {
		s.sweptAt = m.timing.now
		maps.DeleteFunc(s.open, func(_ string, i openIntent) bool { return !i.expires.IsZero() && i.expires.Before(m.timing.now) })
		s.queue = slices.DeleteFunc(s.queue, func(q queuedIntent) bool { return q.isObsolete(s) })
	}
	if !m.isFree(&s.lane) || !m.log.isUsable() {
		return
	}
	if len(s.queue) == 0 {
		s.flushCount++
		return
	}
	var call Call
	count := 0
	for size := 0; count < min(len(s.queue), maxRecordWeight) && size < maxLocalTailBytes; count++ {
		if q := s.queue[count]; !q.isObsolete(s) {
			call.Args, size = append(call.Args, q.encoded), size+len(q.encoded)
		}
	}
	sent, isFlush := s.queue[:count:count], count == len(s.queue)
	s.inFlight, s.queue = sent, s.queue[count:]
	m.callInTerm(&s.lane, call, "intend", 0, func(r *reply) {
		s.inFlight = nil
		if r == nil {
			s.queue = append(sent, s.queue...)
			return
		}
		if isFlush {
			s.flushCount++
		}
		for _, q := range sent {
			if q.waiter != nil {
				if q.waiter.unsentCount--; q.waiter.unsentCount == 0 {
					q.waiter.release()
				}
			}
		}
	})
}

// withdraw keeps intents from reaching Redis after the record that closes them. It fails while one is in flight.
func (s *intentState) withdraw(ids []string) bool {
	isListed := func(q queuedIntent) bool { return slices.Contains(ids, q.encoded[:intentIDSize]) }
	if len(ids) == 0 || slices.ContainsFunc(s.inFlight, isListed) {
		return len(ids) == 0
	}
	for _, id := range ids {
		s.setWithdrawn(id, true)
	}
	return true
}

func (s *intentState) setWithdrawn(id string, isWithdrawn bool) {
	if intent, isOpen := s.open[id]; isOpen {
		intent.isWithdrawn = isWithdrawn
		s.open[id] = intent
	}
}

// isObsolete reports whether the intent has been closed or withdrawn since it was queued.
func (q queuedIntent) isObsolete(s *intentState) bool {
	intent, isOpen := s.open[q.encoded[:intentIDSize]]
	return !isOpen || intent.isWithdrawn
}

func (m *Machine) executeOrphan(o *orphan, finished ...string) {
	if invalidation := m.enqueueBackground(o.changes, finished...); m.renewal.failure != nil {
		m.applyPending(invalidation)
	}
}

// getOthersIntents returns the open intents of other nodes.
func (s *intentState) getOthersIntents() (encoded []string) {
	for _, id := range slices.Sorted(maps.Keys(s.open)) {
		if intent := s.open[id]; !intent.expires.IsZero() {
			encoded = append(encoded, intent.encoded)
		}
	}
	return encoded
}

// observeOrphans receives the intents that this node has to execute: on the coordinator those whose
// owners are not members, and on a node that serves from the witness all.
func (m *Machine) observeOrphans(encodedIntents []string) {
	s, now := &m.intents, m.timing.now
	if len(encodedIntents) == 0 {
		s.orphans = nil
		return
	}
	orphans := make(map[string]*orphan, len(encodedIntents))
	for _, encoded := range encodedIntents {
		id, start, writeTime, changes, _ := decodeIntent(encoded)
		if own, isOpen := s.open[id]; isOpen && own.expires.IsZero() {
			continue
		}
		o := s.orphans[id]
		if o == nil {
			m.rememberIntent(encoded)
			o = &orphan{foundAt: now, nextAt: now.Add(orphanDelay), writeEndAt: now.Add(writeTime)}
			if now.After(start.Add(writeTime + maxClockOffset)) {
				o.nextAt, o.writeEndAt = now, time.Time{}
			}
			o.changes, _ = decodeChanges(changes) // a malformed intent names nothing, and is closed
		}
		if orphans[id] = o; now.Before(o.nextAt) {
			continue
		}
		o.nextAt = now.Add(max(now.Sub(o.foundAt), Lease))
		if now.After(o.writeEndAt) {
			m.executeOrphan(o, id)
			continue
		}
		if m.executeOrphan(o); o.nextAt.After(o.writeEndAt) {
			o.nextAt = o.writeEndAt
		}
	}
	s.orphans = orphans
}
