package protocol

import (
	"strings"
	"time"
)

// maxLocalTailBytes bounds the records that a node keeps for an install, from which others catch up.
const maxLocalTailBytes = 256 << 10

// logState is the node's copy of the log.
type logState struct {
	epoch, began, term  string
	base, inherited     uint64
	generation          int    // changes with the term, and when a rollback makes the node start its term again
	link, confirmedLink string // of cursor and lastConfirmed; see chain.go

	active  bool // the last renewal found a log that serves reads
	usable  bool // and no call has failed since
	settled bool
	frozen  bool // the node has offered its log for an install, and acknowledges nothing more in this term

	cursor        uint64 // the last record applied
	target        uint64 // the position up to which the node has to catch up
	published     uint64
	confirmed     uint64
	lastConfirmed uint64 // the last applied record that is known to be confirmed, in any term
	acknowledged  uint64
	publishedAt   time.Duration // when the node learned of published, on the steady clock
	polledAt      time.Duration
	markedAt      time.Duration
	ackLane       lane

	tail      []encodedRecord
	tailStart uint64 // the position before tail[0]
	tailBytes int

	subscription      *subscription
	subscriptionError error
	unsubscribedSince time.Duration
	resubscribeAt     time.Time
}

type subscription struct {
	route   Route
	cancel  func()
	ready   bool
	suspect bool          // a reply has told of a record that no message has brought
	since   time.Duration // when it began, or became suspect
}

func (s *logState) isUsable() bool { return s.usable && !s.frozen }

func (s *logState) startTerm(published uint64, now time.Duration) {
	s.generation++
	s.frozen, s.settled = false, false
	s.target, s.confirmed, s.acknowledged = 0, 0, 0
	s.published, s.publishedAt = published, now
}

func (s *logState) exportTail() (start uint64, encoded string) {
	var records strings.Builder
	for _, record := range s.tail {
		records.WriteString(record.encoded)
	}
	return s.tailStart, records.String()
}

// rewind moves the cursor back to a position that the new term's log has (rule 3). That log continues with records.
func (s *logState) rewind(position uint64, records []logRecord, headLink string) {
	for len(s.tail) > 0 && s.tail[len(s.tail)-1].position > position {
		s.tailBytes -= len(s.tail[len(s.tail)-1].encoded)
		s.tail = s.tail[:len(s.tail)-1]
	}
	if s.link = headLink; len(records) > 0 {
		s.link = records[0].previousLink
	}
	if s.cursor = position; len(s.tail) == 0 {
		s.tailStart = position
	}
}

// resetView drops memory, because the records between the cursor and head cannot be replayed.
func (m *Machine) resetView(epoch string, head uint64, link string) {
	s := &m.log
	if epoch == s.epoch {
		m.Logger.Warn("larder: this node is further behind than the invalidation log reaches, so it drops its memory tier", "position", s.cursor, "head", head)
	} else {
		m.releaseApplied(true)
	}
	m.view.lease.Store(nil)
	m.view.lastVerified.Store(nil)
	m.membership.lease, m.membership.redisLease = nil, nil
	s.epoch, s.cursor, s.link, s.lastConfirmed, s.confirmedLink = epoch, head, link, 0, m.newLink()
	s.tail, s.tailStart, s.tailBytes = nil, head, 0
	m.view = newView(epoch, head, &m.pending, m.timing.now)
	m.advanceLogPosition(head)
	m.resetTables()
	m.Caches.Reset(m.view)
}

// applyRecords applies those of the records after position from that the node has not applied.
func (m *Machine) applyRecords(from uint64, records []logRecord) {
	s := &m.log
	for _, record := range records {
		if from == s.cursor && record.previousLink == s.link {
			m.view.applyRecord(record.position, record.changes, m.Caches, m.timing.now)
			m.advanceLogPosition(record.position)
			m.forgetIntents(record.changes)
			m.rememberOwnLink(record.link)
			s.cursor, s.link = record.position, record.link
			s.tail, s.tailBytes = append(s.tail, record.encodedRecord), s.tailBytes+len(record.encoded)
		}
		from = record.position
	}
	s.target = max(s.target, from)
	dropCount := 0
	for ; s.tailBytes > maxLocalTailBytes; dropCount++ {
		s.tailStart, s.tailBytes = s.tail[dropCount].position, s.tailBytes-len(s.tail[dropCount].encoded)
	}
	clear(s.tail[:dropCount])
	s.tail = s.tail[dropCount:]
	m.acceptOffer()
}

// advanceLogPosition lets entries carry an applied position. With a hidden replication id they wait for its confirmation (rule 24).
func (m *Machine) advanceLogPosition(position uint64) {
	if !m.HiddenID {
		m.view.advanceLogPosition(position)
	}
}

// observeReply learns from a reply in the node's term.
func (m *Machine) observeReply(r *reply) {
	s := &m.log
	s.settled = s.settled || r.status == statusSettled
	if sub := s.subscription; sub != nil && sub.ready && !sub.suspect && r.published > s.published {
		sub.suspect, sub.since = true, m.timing.steady
	}
	m.observePublished(r.published)
	m.observeConfirmed(r.confirmed, r.confirmedLink)
	m.observeMarks(r)
}

func (m *Machine) observePublished(published uint64) {
	if s := &m.log; published > s.published {
		s.published, s.publishedAt = published, m.timing.steady
	}
}

func (m *Machine) observeConfirmed(confirmed uint64, link string) {
	s := &m.log
	if m.HiddenID && !m.acceptConfirmation(confirmed, link) {
		return
	}
	s.confirmed = max(s.confirmed, confirmed)
	if s.settled && s.confirmed <= s.cursor {
		s.lastConfirmed, s.confirmedLink = s.confirmed, link
		m.view.advanceLogPosition(s.confirmed)
	}
	m.completeConfirmed()
}

func (m *Machine) receiveMessage(payload string) {
	d := decoder{rest: payload}
	switch d.readBytes(1) {
	case "i":
		m.rememberIntent(d.rest)
	case "r":
		term, confirmed, link, lastNode := d.readBytes(termIDSize), d.readDecimal(positionSize), d.readBytes(uint64(len(m.log.link))), d.readBytes(NodeIDSize)
		records, err := decodeRecords(d.rest)
		if err != nil || d.err != nil || term != m.log.term {
			m.renewal.urgent = true
			return
		}
		published := confirmed
		if len(records) > 0 {
			published = records[len(records)-1].position
		}
		m.log.settled = true
		m.observeConfirmed(confirmed, link)
		m.applyRecords(confirmed, records)
		m.observePublished(published)
		m.recordSlowNode(lastNode, confirmed)
	}
}

// canReceiveRecords reports whether the node is subscribed, or has not tried for long. A member that is not would delay every writer.
func (m *Machine) canReceiveRecords() bool {
	s := &m.log
	if !s.usable || m.renewal.failure != nil || s.subscription != nil && s.subscription.ready {
		s.unsubscribedSince = m.timing.steady
	}
	return m.timing.steady-s.unsubscribedSince < Lease+8*m.getRoundTrip()
}

func (m *Machine) driveSubscription() {
	s := &m.log
	if sub := s.subscription; sub != nil {
		if sub.route == m.renewal.route && (sub.ready && !sub.suspect || !m.hasElapsed(sub.since, m.getCallTimeout())) {
			return
		}
		m.unsubscribe()
	}
	if m.NoLease || m.renewal.route == nil || !m.isDue(s.resubscribeAt) {
		return
	}
	sub := &subscription{route: m.renewal.route, since: m.timing.steady}
	s.subscription = sub
	handle := func(event func()) {
		m.handle(func() {
			if s.subscription == sub {
				event()
			}
		})
	}
	sub.cancel = m.env.Subscribe(sub.route, Subscriber{
		Ready: func() {
			handle(func() { sub.ready, s.subscriptionError, m.renewal.urgent = true, nil, true }) // the renewal replays what was missed
		},
		Message: func(payload string) {
			handle(func() {
				sub.suspect = false
				m.receiveMessage(payload)
			})
		},
		Ended: func(err error) {
			handle(func() {
				m.unsubscribe()
				if m.renewal.urgent = true; !sub.ready {
					s.subscriptionError, s.resubscribeAt = err, m.timing.now.Add(slowRetryInterval)
					m.notifyRenewed()
				}
			})
		},
	})
}

func (m *Machine) unsubscribe() {
	if sub := m.log.subscription; sub != nil {
		m.log.subscription = nil
		sub.cancel()
	}
}

// driveAcknowledgement keeps one cumulative acknowledgement in flight. For a writer, the same
// call polls for a confirmation that no message may bring, and marks the members that delay it.
func (m *Machine) driveAcknowledgement() {
	s, now := &m.log, m.timing.steady
	if !m.isFree(&s.ackLane) || !s.isUsable() {
		return
	}
	call, operation := Call{}, "acknowledge"
	isDue := m.membership.joined && s.published > s.acknowledged && s.published > s.confirmed && s.cursor >= s.published
	if len(m.writes.unconfirmed) > 0 {
		lastActivity := max(s.publishedAt, m.writes.unconfirmed[0].appendedAt)
		pollInterval := 2 * maxTimerStep
		if s.subscription == nil || !s.subscription.ready {
			pollInterval = min(pollInterval, 100*time.Microsecond+(max(s.polledAt, lastActivity)-lastActivity)/2)
		}
		if m.hasElapsed(max(s.publishedAt, s.markedAt), markTimeout+2*m.getRoundTrip()) {
			call.Args, operation, isDue, s.markedAt = []string{formatNumber(s.published), m.newID(termIDSize)}, "mark", true, now
		}
		isDue = m.hasElapsed(max(s.polledAt, lastActivity), pollInterval) || isDue
	}
	if isDue {
		s.polledAt = now
		m.callInTerm(&s.ackLane, call, operation, 0, func(*reply) {})
	}
}
