package protocol

import (
	"fmt"
	"strings"
)

// Where Redis hides its replication id, it can go back to an earlier state without a sign. Each
// record then has a link, which no other record has, and repeats its predecessor's. A node shows
// its last link in every call, and Redis refuses the call if its log lacks that record (rule 20).
//
// A lease begins with a confirmed record of the node's own (rule 21). Every leaseholder has
// therefore applied a record that was appended while each other leaseholder was a member. A
// confirmation needs a leaseholder's acknowledgement (rule 22), so it comes from a log that has them all.

type chainState struct {
	linkCount uint64
	applied   map[string]bool // the links of this node's records that it has applied and not yet seen confirmed
}

// newLink returns an unused link, or "" if the replication id is visible.
func (m *Machine) newLink() string {
	if !m.HiddenID {
		return ""
	}
	m.chain.linkCount++
	return m.getLastLink()
}

func (m *Machine) getLastLink() string { return fmt.Sprintf("%s%012x", m.id, m.chain.linkCount) }

// describeChain returns the script's chain argument.
func (m *Machine) describeChain() string {
	if m.HiddenID && m.hasLease() {
		return m.log.link + m.newLink() + "+"
	}
	return m.log.link + m.newLink()
}

// getKnownHead returns the highest position that the node has heard of in its term.
func (m *Machine) getKnownHead() uint64 {
	head := max(m.log.published, m.log.target)
	if records := m.writes.unconfirmed; len(records) > 0 {
		head = max(head, records[len(records)-1].position)
	}
	return head
}

func (m *Machine) rememberOwnLink(link string) {
	if strings.HasPrefix(link, m.id) {
		if m.chain.applied == nil {
			m.chain.applied = map[string]bool{}
		}
		m.chain.applied[link] = true
	}
}

// acceptConfirmation reports whether the node may rely on a confirmed position. It first takes the
// lease that one of its own records has earned.
func (m *Machine) acceptConfirmation(confirmed uint64, link string) bool {
	if confirmed != m.log.cursor || link != m.log.link || confirmed <= m.log.base {
		return false
	}
	for _, record := range m.writes.unconfirmed {
		if m.chain.applied[record.link] && record.memberID == m.membership.id && record.offer.isValid(m.timing.now) {
			m.takeRedisLease(record.offer)
		}
	}
	return m.hasLease()
}

// takeFirstLease gives the starter of an epoch its lease, once it has settled the epoch (rule 23).
func (m *Machine) takeFirstLease(r *reply) {
	w := m.renewal.wait
	if w.value == statusStarting+r.term && w.starterID == m.membership.id && m.membership.joined && !w.verifiedAt.IsZero() {
		m.takeRedisLease(newLease(r.term, w.verifiedAt))
	}
}

// canRenew reports whether a renewal's offer extends an unbroken lease (rule 21).
func (m *Machine) canRenew() bool {
	l := m.membership.redisLease
	return !m.HiddenID || l.isValid(m.timing.now) && l.term == m.log.term
}

// driveChain appends an empty record for a member that has no lease to renew, and no record that could earn one.
func (m *Machine) driveChain() {
	w := &m.writes
	if !m.HiddenID || w.appendLane.busy {
		return
	}
	if len(w.unconfirmed) == 0 {
		clear(m.chain.applied)
	} else if last := w.unconfirmed[len(w.unconfirmed)-1]; last.offer.isValid(m.timing.now) && last.memberID == m.membership.id {
		return
	}
	if m.membership.joined && !m.canRenew() && len(w.queue) == 0 && m.log.isUsable() {
		m.enqueueBackground(nil)
	}
}
