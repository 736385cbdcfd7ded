package protocol

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// pollInterval paces the one query that a node sends while all is well.
	pollInterval = Lease + Lease/50
	// minPollInterval paces them while the node's lease depends on them.
	minPollInterval  = Lease / 10
	statementTimeout = 2 * Lease
	// MaxPolledRows bounds the rows that one poll returns.
	MaxPolledRows = 1000
)

// A Witness is the state that a fleet keeps in a SQL database. Each method commits before it returns.
type Witness interface {
	// Poll reads one snapshot. It returns the rows after the given cursors, and all rows of other writers.
	Poll(ctx context.Context, listing Listing, cursors []RowID) (Snapshot, error)

	InsertListing(ctx context.Context, listing Listing) error
	// ReadMembers returns the member id of every listing.
	ReadMembers(ctx context.Context) ([]string, error)
	DeleteMembers(ctx context.Context, memberIDs []string) error
	DeleteAllMembers(ctx context.Context) error

	// ReserveBase returns a position that is at least minimum, and at least gap above any that another term has reserved.
	ReserveBase(ctx context.Context, term string, minimum, gap uint64) (uint64, error)

	InsertRow(ctx context.Context, row Row) error
	// DeleteRows deletes the rows of last's writer, up to and including last.
	DeleteRows(ctx context.Context, last RowID) error
}

// A Listing is a member's row on the witness. An insert whose outcome is unknown may commit after the
// member's removal, so each attempt has an id of its own, and a node relies only on the last (rule 15).
type Listing struct{ MemberID, AttemptID string }

// A Snapshot is the result of Witness.Poll.
type Snapshot struct {
	IsListed bool
	Cursors  []RowID // those whose rows still exist
	Rows     []Row   // in order, at most MaxPolledRows
}

type witnessState struct {
	lane      lane
	failure   error
	retryAt   time.Time
	polledAt  time.Time
	isPolling bool

	listing    Listing   // zero until its insert has committed
	insertedAt time.Time // after that commit
	isListed   bool
	dropCount  int
	insertedID string   // the member id of the last attempt
	retired    []string // member ids whose listings have yet to be deleted
}

func (s *witnessState) dropListing() {
	s.listing, s.isListed = Listing{}, false
	s.dropCount++
}

func (s *witnessState) retire(memberID string) {
	if memberID == s.insertedID {
		s.retired = append(s.retired, memberID)
	}
}

// completeListing lists the node if Redis has granted it a lease that began after its insert (rule 15).
func (m *Machine) completeListing(l *lease) {
	if s := &m.witness; s.listing != (Listing{}) && l.end.After(s.insertedAt.Add(leaseValidity)) {
		s.isListed = true
	}
}

func (m *Machine) isWitnessDrained() bool {
	s := &m.witness
	return s.failure != nil || !s.lane.busy && len(s.retired) == 0 && len(m.rows.own) == 0
}

// driveWitness keeps one statement in flight, the most urgent.
func (m *Machine) driveWitness() {
	s := &m.witness
	if m.WitnessID == "" {
		return
	}
	if m.expireLane(&s.lane, statementTimeout+m.timing.lag) {
		s.lane.abort(fmt.Errorf("no answer in %v", statementTimeout))
	}
	m.dropSavedWork()
	if s.lane.busy || !m.isDue(s.retryAt) {
		return
	}
	// A poll goes first, but not twice in a row: on a slow database one is always due.
	wasPolling := s.isPolling
	if s.isPolling = !wasPolling && m.startPoll(); !s.isPolling {
		isBusy := m.startWaitStatement() || m.startRemoval() || m.startRowInsert() || m.startListing() || m.startRowDeletion()
		s.isPolling = !isBusy && wasPolling && m.startPoll()
	}
}

// query runs statements on the witness, and calls done if they succeed. It returns true.
func (m *Machine) query(statements func(context.Context, Witness) error, done func()) bool {
	s := &m.witness
	var cancel func()
	fail := func(err error) {
		if cancel(); s.failure == nil {
			m.Logger.Warn("larder: cannot use the witness; recoveries and the removal of dead nodes wait for it", "error", err)
		}
		s.failure, s.retryAt = err, m.timing.now.Add(Lease/5)
		m.notifyRenewed()
	}
	finish := m.begin(&s.lane, fail)
	cancel = m.env.Query(statements, func(err error) {
		m.handle(func() {
			switch {
			case !finish():
			case err != nil:
				fail(err)
			default:
				if s.failure != nil {
					m.Logger.Info("larder: the witness is back")
				}
				s.failure = nil
				done()
			}
		})
	})
	return true
}

// startPoll reads the witness once a second, and whenever the node's lease is half over (rule 17).
func (m *Machine) startPoll() bool {
	s := &m.witness
	if m.writes.closing && !s.isListed || m.NoLease && !m.renewal.isCoordinator {
		return false
	}
	dueAt := s.polledAt.Add(pollInterval)
	if s.isListed {
		leaseDueAt := s.polledAt.Add(minPollInterval)
		if l := m.membership.lease; l != nil {
			leaseDueAt = slices.MaxFunc([]time.Time{leaseDueAt, l.end.Add(-max(Lease/2-2*m.getRoundTrip(), Lease/8))}, time.Time.Compare)
		}
		dueAt = slices.MinFunc([]time.Time{dueAt, leaseDueAt}, time.Time.Compare)
	}
	if !m.isDue(dueAt) {
		return false
	}
	s.polledAt = m.timing.now
	began, listing, wasListed, cursors := s.polledAt, s.listing, s.isListed, m.rows.getCursors()
	var snapshot Snapshot
	return m.query(func(ctx context.Context, w Witness) (err error) {
		snapshot, err = w.Poll(ctx, listing, cursors)
		return err
	}, func() {
		m.applyRows(snapshot)
		if m.renewal.failure != nil && s.isListed {
			m.observeOrphans(m.intents.getOthersIntents())
		}
		switch {
		case len(snapshot.Rows) >= MaxPolledRows: // rule 19: the lease needs the rest
			s.polledAt = time.Time{}
		case listing != s.listing || listing == Listing{}:
		case !snapshot.IsListed:
			s.dropListing()
		case wasListed:
			m.takeLease(newLease(m.log.term, began))
		}
	})
}

// startListing inserts a listing for a member that has none.
func (m *Machine) startListing() bool {
	s := &m.witness
	if s.listing != (Listing{}) || !m.membership.redisLease.isValid(m.timing.now) {
		return false
	}
	listing, dropCount := Listing{m.membership.id, m.newID(8)}, s.dropCount
	s.insertedID = listing.MemberID
	return m.query(func(ctx context.Context, w Witness) error { return w.InsertListing(ctx, listing) }, func() {
		if dropCount == s.dropCount {
			s.listing, s.insertedAt, m.renewal.urgent = listing, m.timing.now, true
		}
	})
}

// startRemoval deletes the listings of marked members (rule 16), and those that this node has given up.
func (m *Machine) startRemoval() bool {
	s := &m.witness
	var waits []checkedWait
	memberIDs, retiredCount := slices.Clone(s.retired), len(s.retired)
	for _, w := range m.membership.marks {
		if w.statement != noStatement {
			waits, memberIDs = append(waits, w), append(memberIDs, w.value[:MemberIDSize])
		}
	}
	return len(memberIDs) > 0 && m.query(func(ctx context.Context, w Witness) error { return w.DeleteMembers(ctx, memberIDs) }, func() {
		s.retired = s.retired[retiredCount:]
		for index := range m.membership.marks {
			if w := &m.membership.marks[index]; slices.Contains(waits, *w) {
				w.statement, w.readAt = noStatement, m.timing.now
			}
		}
	})
}

// startWaitStatement runs the statement that settling a term or starting an epoch needs (rules 14 and 23).
func (m *Machine) startWaitStatement() bool {
	wait, term, minimum := m.renewal.wait, m.log.term, m.log.base
	if wait.statement == noStatement {
		return false
	}
	var memberIDs []string
	var base uint64
	return m.query(func(ctx context.Context, w Witness) (err error) {
		switch wait.statement {
		case deleteAllMembers:
			return w.DeleteAllMembers(ctx)
		case reserveBase:
			if base, err = w.ReserveBase(ctx, term, minimum, termGap); err != nil {
				return err
			}
		}
		memberIDs, err = w.ReadMembers(ctx)
		return err
	}, func() {
		w := &m.renewal.wait
		if *w != wait {
			return
		}
		memberIDs = slices.DeleteFunc(memberIDs, func(id string) bool { return len(id) != MemberIDSize })
		w.statement, w.readAt, w.listed, w.base = noStatement, m.timing.now, strings.Join(memberIDs, ""), base
		if len(memberIDs) > 0 && strings.HasPrefix(w.value, statusRecovering) {
			w.delay = installTimeout
		}
	})
}
