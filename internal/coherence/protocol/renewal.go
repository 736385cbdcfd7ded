package protocol

import (
	"fmt"
	"strings"
	"time"
)

const (
	// retryInterval paces renewals while Redis is failing and a lease can still be saved.
	retryInterval     = 20 * time.Millisecond
	slowRetryInterval = 100 * time.Millisecond

	// termGap separates the positions of two terms. It exceeds any run of unconfirmed records.
	termGap = 1 << 32
)

// CountRecords returns about how many records precede a position, without the gap that each recovery adds.
func CountRecords(position uint64) uint64 { return position % termGap }

// renewal is the cycle of a survey followed by the "renew" operation, which every node runs, member or not.
type renewal struct {
	surveyLane, renewLane lane
	urgent                bool // the next survey should not wait for renewInterval

	route      Route
	surveyedAt time.Time // when the survey that found route began
	renewDue   bool

	failure      error
	failingSince time.Duration // on the steady clock
	failedAt     time.Duration

	wait          checkedWait // on a log's status and term
	mismatch      checkedWait // on the replication id that the log records; it needs no delay
	install       []string    // arguments that install this node's log, beginning with the recovery's id
	asked         string
	hasRenewed    bool
	isCoordinator bool

	recoveryReason string
}

// hasSurveyFor reports whether the last survey began no earlier than one lease before start (rules 5 and 6).
// If not, it asks for another.
func (m *Machine) hasSurveyFor(start time.Time) bool {
	r := &m.renewal
	isRecent := r.route != nil && newLease("", r.surveyedAt).isValid(start)
	r.urgent = r.urgent || !isRecent && !r.surveyLane.busy
	return isRecent
}

func (m *Machine) recordFailure(began instant, err error) {
	r := &m.renewal
	r.urgent = true
	stalled := m.timing.now.Sub(began.real) - (m.timing.steady - began.steady)
	if stalled > Lease/2 { // the node was not running, so a socket's timeout says nothing about Redis
		return
	}
	if r.failure == nil {
		r.failingSince = began.steady
		m.Logger.Warn("larder: cannot use Redis; once the lease ends, reads go to the loaders unless a witness extends it", "error", err)
	}
	r.failure, r.failedAt = err, m.timing.steady
	m.notifyRenewed()
}

func (m *Machine) notifyRenewed() {
	if m.Renewed != nil {
		m.Renewed()
	}
}

func (m *Machine) driveRenewal() {
	r := &m.renewal
	if m.isFree(&r.renewLane) && r.renewDue {
		r.renewDue = false
		m.sendRenewal()
	}
	if !m.isFree(&r.surveyLane) {
		return
	}
	interval := renewInterval
	switch {
	case r.failure != nil && m.timing.steady-r.failingSince > Lease && len(m.writes.waiting) == 0:
		interval = slowRetryInterval
	case r.renewLane.busy:
	case r.failure != nil || !m.log.active:
		interval = retryInterval
	case r.urgent:
		interval = retryInterval / 4
	}
	due := m.needsSurvey(r.wait)
	for _, mark := range m.membership.marks {
		due = m.needsSurvey(mark) || due
	}
	if m.isDue(r.surveyLane.began.real.Add(interval)) || due {
		m.startSurvey()
	}
}

func (m *Machine) startSurvey() {
	r := &m.renewal
	r.urgent = false
	var cancel func()
	finish, began := m.begin(&r.surveyLane, func(error) { cancel() }), m.getInstant()
	cancel = m.env.Survey(func(route Route, err error) {
		m.handle(func() {
			if !finish() {
				return
			}
			if err != nil {
				m.recordFailure(began, err)
				return
			}
			if route != r.route {
				r.renewLane.busy = false // its reply would describe the previous primary
				m.log.usable = false
			}
			r.route, r.surveyedAt, r.renewDue = route, began.real, true
		})
	})
}

func (m *Machine) sendRenewal() {
	r, log := &m.renewal, &m.log
	supersedes, joins := "", "0"
	if r.mismatch.primary == r.route.ReplicationID() && !r.surveyedAt.Before(r.mismatch.readAt) {
		supersedes = r.mismatch.value
	}
	if m.membership.id != "" && !m.membership.joined {
		joins = "1"
	}
	sent := sentRenewal{newID: m.newID(termIDSize), memberID: m.membership.id, leaseStart: r.surveyedAt, cursor: log.cursor, published: log.published, knownHead: m.getKnownHead()}
	args := []string{
		m.EncodeFormat(), sent.newID, supersedes, m.getElapsedWait(), r.wait.listed, formatNumber(r.wait.base), m.getRemovals(), joins,
		formatNumber(log.cursor), formatNumber(log.lastConfirmed), log.confirmedLink, log.epoch,
	}
	m.callScript(&r.renewLane, Call{Args: append(args, r.install...)}, "renew", 12, func(reply *reply, err error) {
		if err != nil {
			return
		}
		if reply.isActive() {
			err = m.handleActiveLog(reply, sent)
		} else {
			err = m.handleInactiveLog(reply, sent)
		}
		if err != nil {
			m.recordFailure(m.getInstant(), err)
			return
		}
		if r.failure != nil && reply.status != statusForeign {
			m.Logger.Info("larder: Redis is back")
			r.failure = nil
		}
		m.notifyRenewed()
	})
}

// sentRenewal is the node's state when it sent a renewal.
type sentRenewal struct {
	newID, memberID              string
	leaseStart                   time.Time
	cursor, published, knownHead uint64
}

// getElapsedWait returns the log's status and term if the checked wait on them is complete, and otherwise "".
func (m *Machine) getElapsedWait() string {
	switch r := &m.renewal; {
	case m.NewServer && !r.hasRenewed && r.wait.value == "":
		return "new server"
	case m.isComplete(r.wait):
		return r.wait.value
	}
	return ""
}

func (m *Machine) handleInactiveLog(reply *reply, sent sentRenewal) error {
	r, log := &m.renewal, &m.log
	log.active, log.usable = false, false
	if reply.status == statusMismatch {
		m.observeValue(&r.mismatch, reply.term, reply, unchecked)
		return nil
	}
	previous := r.wait.value
	m.observeStatus(reply, sent)
	if reply.status == statusForeign {
		m.dropLeases() // those nodes would confirm without this one
		if other, _, _ := strings.Cut(reply.term, " "); len(reply.results) > 0 {
			return fmt.Errorf("%w; if they were all killed, delete the Redis key {<namespace>}:control", m.explainConflict(other))
		} else if strings.HasPrefix(previous, statusForeign) && previous != r.wait.value {
			return m.explainConflict(other)
		}
	}
	// Rule 10. A lease that is valid after the recovery opened shows that no record was confirmed
	// without this node. From now on it acknowledges nothing in its term, so none can be.
	if reply.status == statusRecovering && m.hasLease() && m.membership.lease.term == log.term && (m.witness.isListed || !m.HiddenID) {
		log.frozen = !m.HiddenID // there, nodes compare links
		oldest, records := log.exportTail()
		r.install = []string{reply.term, log.began, formatNumber(max(log.cursor, log.base) + termGap), formatNumber(oldest), records, log.link}
		r.renewDue = true
	}
	return nil
}

func (m *Machine) handleActiveLog(reply *reply, sent sentRenewal) error {
	r, log, results := &m.renewal, &m.log, reply.results
	var d decoder
	epoch, began, why, base, inherited := results[0], results[1], results[2], d.parseNumber(results[3]), d.parseNumber(results[4])
	asked, isMember, successor, isCoordinator := results[5], results[6] == "member", results[7], results[8] != ""
	canReplay, headLink, orphans := results[9] != "", results[11], results[12:]
	var from uint64
	if canReplay {
		from = d.parseNumber(results[9])
	}
	records, err := decodeRecords(results[10])
	if err != nil || d.err != nil {
		return errMalformed
	}
	r.recoveryReason = why
	isNewTerm := reply.term != log.term
	if isNewTerm && log.term != "" && epoch == log.epoch {
		m.Logger.Info("larder: recovered the invalidation log; cached entries stay valid", "reason", why)
	} else if isNewTerm && log.term != "" {
		m.Logger.Warn("larder: new epoch; all entries will be loaded again", "reason", why)
	}
	isRestart := isNewTerm || m.HiddenID && (!canReplay || from != sent.cursor || reply.published < sent.published || reply.head < sent.knownHead)
	if log.base = base; isRestart {
		isInstaller := r.install != nil && (r.install[0] == reply.term || m.HiddenID)
		log.term, log.inherited, log.began = reply.term, inherited, began
		log.startTerm(reply.published, m.timing.steady)
		m.membership.startTerm()
		m.writes.startTerm()
		m.reads.startTerm()
		m.restoreIntents()
		m.restartTables(isInstaller)
	}
	r.install, r.asked, r.hasRenewed, r.isCoordinator, r.mismatch = nil, asked, true, isCoordinator, checkedWait{}
	log.active, log.usable = true, true

	if m.HiddenID && isRestart && (!canReplay || from < log.cursor) {
		m.dropLeases() // rule 21: they depend on records that this log lacks
	}
	switch {
	case canReplay && isRestart:
		log.rewind(from, records, headLink)
	case !canReplay && (isRestart || reply.head > log.cursor):
		m.resetView(epoch, reply.head, headLink)
	}
	m.applyRecords(from, records)
	log.target = max(log.target, reply.head)
	if sent.memberID != "" && sent.memberID == m.membership.id {
		m.updateMembership(isMember, successor, offer{newLease(reply.term, sent.leaseStart), reply.head})
		m.takeFirstLease(reply)
	}
	m.observeReply(reply)
	m.observeStatus(reply, sent)
	m.observeOrphans(orphans)
	m.reads.failing = false
	return nil
}
