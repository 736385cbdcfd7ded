package protocol

import "time"

const (
	// installTimeout is how long a recovery waits for an install if the witness lists nodes (rule 17).
	installTimeout = 5 * Lease
	// starterTimeout exceeds the time in which an epoch's starter may settle it (rule 23).
	starterTimeout = 5 * Lease / 2
)

// A checkedWait is a value that was read on a primary. It is complete once a survey that began
// one delay later has found the same primary. The action that follows is conditional on the value.
type checkedWait struct {
	waitKind
	value   string
	primary string
	sentAt  time.Time // of the call that first read the value
	readAt  time.Time // of its reply, or of the statement's commit

	verifiedAt time.Time // when the call that read the value again was sent
	listed     string    // the member ids that the statement read
	base       uint64    // the base that it reserved
	starterID  string    // this node's member id, if it started the epoch
}

type waitKind struct {
	delay time.Duration
	// statement is what has yet to run on the witness. The delay starts at its commit.
	statement waitStatement
	// needsVerification requires a second read of the value, within two leases of the first (rule 23).
	// The value was then there throughout, since a lost write does not come back that soon.
	needsVerification bool
}

type waitStatement uint8

const (
	noStatement waitStatement = iota
	readMembers
	reserveBase // and read the members
	deleteMember
	deleteAllMembers
)

var unchecked waitKind

func (m *Machine) newWaitKind(statement waitStatement) waitKind {
	if m.WitnessID == "" {
		statement = noStatement
	}
	return waitKind{Lease, statement, m.HiddenID}
}

// observeValue starts a wait of the given kind, unless w is already one on that value.
func (m *Machine) observeValue(w *checkedWait, value string, r *reply, kind waitKind) {
	isUnverified := w.needsVerification && w.verifiedAt.IsZero()
	switch {
	case w.value != value, w.primary != r.route.ReplicationID(), isUnverified && !m.isVerifiable(*w):
		*w = checkedWait{waitKind: kind, value: value, primary: r.route.ReplicationID(), sentAt: r.sentAt, readAt: m.timing.now}
	case isUnverified && w.statement == noStatement && r.sentAt.Sub(w.readAt) >= w.delay:
		w.verifiedAt, m.renewal.renewDue = r.sentAt, true
	}
}

func (m *Machine) isVerifiable(w checkedWait) bool {
	return newLease("", w.sentAt.Add(leaseValidity)).isValid(m.timing.now)
}

// observeStatus follows the log's status with the wait that leads to the next.
func (m *Machine) observeStatus(r *reply, sent sentRenewal) {
	w, value := &m.renewal.wait, r.status+r.term
	switch r.status {
	case statusSettled:
		*w = checkedWait{}
	case statusSettling:
		m.observeValue(w, value, r, m.newWaitKind(reserveBase))
	case statusInstalled:
		m.observeValue(w, value, r, m.newWaitKind(readMembers))
	case statusStarting:
		isStarter := w.value == value && (!w.verifiedAt.IsZero() || m.isVerifiable(*w))
		if r.term == sent.newID {
			m.observeValue(w, value, r, m.newWaitKind(deleteAllMembers))
			w.starterID = sent.memberID
		} else if isStarter {
			m.observeValue(w, value, r, unchecked)
		} else {
			m.observeValue(w, "abandoned"+r.term, r, waitKind{delay: starterTimeout})
		}
	default:
		kind := m.newWaitKind(readMembers)
		if kind.needsVerification = false; m.HiddenID && r.status == statusRecovering {
			kind.delay = 0 // the epoch has a wait of its own
		}
		m.observeValue(w, value, r, kind)
	}
}

func (m *Machine) isComplete(w checkedWait) bool {
	r := &m.renewal
	if w.value == "" || w.statement != noStatement || w.primary != r.route.ReplicationID() {
		return false
	}
	if w.needsVerification {
		return !w.verifiedAt.IsZero()
	}
	return r.surveyedAt.Sub(w.readAt) >= w.delay
}

// needsSurvey reports whether the delay of a checked wait has passed since the last survey began.
func (m *Machine) needsSurvey(w checkedWait) bool {
	end := w.readAt.Add(w.delay)
	return w.value != "" && w.statement == noStatement && m.renewal.surveyLane.began.real.Before(end) && m.isDue(end)
}
