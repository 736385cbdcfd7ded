package protocol

import (
	"slices"
	"strings"
	"time"
)

const (
	// markTimeout is how long a member may leave a record unacknowledged (rule 7).
	markTimeout = 300 * time.Millisecond
	// silenceTimeout is how long a member may go without renewing before its predecessor appends an empty record to test it.
	silenceTimeout = 600 * time.Millisecond

	minRejoinDelay = 250 * time.Millisecond
	maxRejoinDelay = time.Minute
)

type membership struct {
	id         string // empty while the node does not want to be a member
	joined     bool   // a renewal in this term has found id among the members
	offer      offer
	redisLease *lease
	lease      *lease // redisLease, or a later one from the witness. The view has it too, unless the node is closing.

	lastLeaseEnd time.Time // of the last lease taken, even if it has been dropped
	leaseLostAt  time.Time // the lastLeaseEnd before the current unbroken sequence of leases

	leaveLane   lane
	leavingID   string
	leaveReason string
	leftAt      time.Time
	rejoinDelay time.Duration

	marks          []checkedWait
	successor      string // its id and last beat
	successorSince time.Duration
}

// An offer is a lease that counts once the node has applied head (rule 4).
type offer struct {
	lease *lease
	head  uint64
}

func (s *membership) startTerm() {
	s.joined, s.offer, s.marks, s.successor, s.leavingID = false, offer{}, nil, "", ""
}

func (m *Machine) updateMembership(isMember bool, successor string, granted offer) {
	s := &m.membership
	if !isMember {
		if s.joined {
			m.leave("other nodes removed it", m.timing.now.Sub(m.timing.punctualSince) < 2*Lease)
		}
		return
	}
	s.joined, s.offer = true, granted
	s.leaveReason = ""
	if successor != s.successor {
		s.successor, s.successorSince = successor, m.timing.steady
	} else if m.timing.steady-s.successorSince >= silenceTimeout+4*m.getRoundTrip() && len(m.writes.unconfirmed) == 0 {
		s.successorSince = m.timing.steady
		m.enqueueBackground(nil)
	}
	m.acceptOffer()
}

func (m *Machine) acceptOffer() {
	if o := m.membership.offer; o.lease != nil && m.log.cursor >= o.head {
		m.membership.offer = offer{}
		if m.canRenew() {
			m.takeRedisLease(o.lease)
		}
	}
}

func (m *Machine) takeRedisLease(l *lease) {
	if s := &m.membership; l.supersedes(s.redisLease) {
		s.redisLease = l
		m.completeListing(l)
		m.takeLease(l)
	}
}

func (m *Machine) takeLease(l *lease) {
	previous := m.membership.lease
	if !l.supersedes(previous) {
		return
	}
	if m.membership.lease = l; !m.writes.closing {
		m.view.lease.Store(l)
		m.view.lastVerified.Store(l)
	}
	previousEnd := m.membership.lastLeaseEnd
	m.membership.lastLeaseEnd = l.end
	if !previous.isValid(m.timing.now) {
		m.membership.leaseLostAt = previousEnd
		m.notifyRenewed()
	}
}

func (m *Machine) hasLease() bool { return m.membership.lease.isValid(m.timing.now) }

// dropLeases ends both leases, and the right to take one from the witness.
func (m *Machine) dropLeases() {
	m.view.lease.Store(nil)
	m.membership.lease, m.membership.redisLease, m.membership.offer = nil, nil, offer{}
	m.witness.dropListing()
}

// observeMarks starts a checked wait on each new mark.
func (m *Machine) observeMarks(r *reply) {
	s, marks := &m.membership, r.marks
	if marks == "" {
		s.marks = nil
		return
	}
	waits := make([]checkedWait, 0, len(marks)/markSize)
	for ; marks != ""; marks = marks[markSize:] {
		mark := marks[:markSize]
		var wait checkedWait
		if index := slices.IndexFunc(s.marks, func(w checkedWait) bool { return w.value == mark }); index >= 0 {
			wait = s.marks[index]
		}
		m.observeValue(&wait, mark, r, m.newWaitKind(deleteMember))
		waits = append(waits, wait)
		if mark[:MemberIDSize] == s.id {
			m.leave("it was too slow to acknowledge an invalidation", true)
		}
	}
	s.marks = waits
}

// getRemovals returns the marks whose checked waits are complete.
func (m *Machine) getRemovals() string {
	var removals strings.Builder
	for _, mark := range m.membership.marks {
		if m.isComplete(mark) {
			removals.WriteString(mark.value)
		}
	}
	return removals.String()
}

// giveUpMembership drops the leases and the member id, after which the node may remove itself at once (rule 8).
func (m *Machine) giveUpMembership() {
	s := &m.membership
	m.dropLeases()
	if s.id != "" {
		s.leavingID = s.id
		m.witness.retire(s.id)
	}
	s.id, s.joined = "", false
}

// leave doubles the delay before rejoining if the node is to blame, and has been before.
func (m *Machine) leave(reason string, isSlow bool) {
	s := &m.membership
	m.giveUpMembership()
	if !isSlow || m.timing.now.Sub(s.leftAt) > 2*maxRejoinDelay {
		s.rejoinDelay = 0
	}
	s.leftAt, s.rejoinDelay = m.timing.now, min(max(2*s.rejoinDelay, minRejoinDelay), maxRejoinDelay)
	s.leaveReason = reason
	m.Logger.Warn("larder: this node has given up its lease until it rejoins", "reason", reason)
}

func (m *Machine) chooseMemberID() {
	m.membership.id, m.renewal.urgent = m.id+m.newID(MemberIDSize-NodeIDSize), true
}

func (m *Machine) driveMembership() {
	s, t := &m.membership, &m.timing
	needsLease := m.HiddenID && m.HasUnconfirmed() // only a leaseholder can rely on a confirmation
	switch canReceive := m.canReceiveRecords(); {
	case s.id != "" && m.writes.closing && !needsLease:
		m.giveUpMembership()
	case s.id == "" && canReceive && needsLease && t.now.Sub(s.leftAt) >= minRejoinDelay:
		m.chooseMemberID()
	case s.id != "" && !canReceive:
		m.leave("it cannot subscribe to invalidations", false)
	case s.id != "" && m.log.usable && !needsLease && !t.laggingSince.IsZero() && t.punctualSince.Sub(t.laggingSince) > Lease:
		m.leave("its goroutines wait too long for a processor", true)
	case s.id == "" && canReceive && !m.NoLease && !m.writes.closing &&
		t.now.Sub(s.leftAt) >= s.rejoinDelay && t.now.Sub(t.punctualSince) >= s.rejoinDelay:
		m.chooseMemberID()
	}
	// Leaving acknowledges every record, so a frozen node must not. If the call fails, others remove the id.
	// A renewal in flight may still add it.
	if m.isFree(&s.leaveLane) && s.leavingID != "" && m.log.isUsable() && !m.renewal.renewLane.busy {
		m.callInTerm(&s.leaveLane, Call{Args: []string{s.leavingID}}, "leave", 0, func(*reply) {})
		s.leavingID = ""
	}
}
