package simulation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// Witness is a protocol.Witness in memory.
type Witness struct {
	listings []protocol.Listing
	rows     []protocol.Row // in order
	base     uint64
	term     string
}

// Poll implements protocol.Witness.
func (w *Witness) Poll(_ context.Context, listing protocol.Listing, cursors []protocol.RowID) (protocol.Snapshot, error) {
	snapshot := protocol.Snapshot{IsListed: slices.Contains(w.listings, listing)}
	for _, row := range w.rows {
		first, _ := row.ID.GetRange()
		if slices.Contains(cursors, row.ID) {
			snapshot.Cursors = append(snapshot.Cursors, row.ID)
		} else if len(snapshot.Rows) < protocol.MaxPolledRows && !slices.ContainsFunc(cursors, func(cursor protocol.RowID) bool {
			cursorFirst, _ := cursor.GetRange()
			return cursorFirst == first && row.ID < cursor
		}) {
			snapshot.Rows = append(snapshot.Rows, row)
		}
	}
	return snapshot, nil
}

// InsertListing implements protocol.Witness.
func (w *Witness) InsertListing(_ context.Context, listing protocol.Listing) error {
	w.listings = append(w.listings, listing)
	return nil
}

// ReadMembers implements protocol.Witness.
func (w *Witness) ReadMembers(context.Context) (memberIDs []string, err error) {
	for _, listing := range w.listings {
		memberIDs = append(memberIDs, listing.MemberID)
	}
	return memberIDs, nil
}

// DeleteMembers implements protocol.Witness.
func (w *Witness) DeleteMembers(_ context.Context, memberIDs []string) error {
	w.listings = slices.DeleteFunc(w.listings, func(l protocol.Listing) bool { return slices.Contains(memberIDs, l.MemberID) })
	return nil
}

// DeleteAllMembers implements protocol.Witness.
func (w *Witness) DeleteAllMembers(context.Context) error {
	w.listings = nil
	return nil
}

// ReserveBase implements protocol.Witness.
func (w *Witness) ReserveBase(_ context.Context, term string, minimum, gap uint64) (uint64, error) {
	if term != w.term {
		w.term, w.base = term, max(w.base+gap, minimum)
	}
	return w.base, nil
}

// InsertRow implements protocol.Witness.
func (w *Witness) InsertRow(_ context.Context, row protocol.Row) error {
	index, exists := slices.BinarySearchFunc(w.rows, row.ID, func(r protocol.Row, id protocol.RowID) int { return cmp.Compare(r.ID, id) })
	if exists {
		return errors.New("duplicate row id")
	}
	w.rows = slices.Insert(w.rows, index, row)
	return nil
}

// DeleteRows implements protocol.Witness.
func (w *Witness) DeleteRows(_ context.Context, last protocol.RowID) error {
	first, _ := last.GetRange()
	w.rows = slices.DeleteFunc(w.rows, func(r protocol.Row) bool { return first <= r.ID && r.ID <= last })
	return nil
}

func (n *node) Query(statements func(context.Context, protocol.Witness) error, done func(error)) (cancel func()) {
	s := n.sim
	n.queryCount++
	lockWait := n.lockWait
	if n.lockWait = 0; n.jitter > 0 && s.random.IntN(8) == 0 {
		lockWait = s.pickDuration(0, 4*time.Second)
	}
	s.schedule(lockWait, func() {
		n.exchange(func() bool { return s.now < n.noWitnessUntil }, func() func() {
			err := statements(context.Background(), &s.witness)
			s.logf("%s queries the witness, which then has %v", n.name, s.witness.listings)
			return func() { done(err) }
		}, func() { done(errConnection) })
	})
	return func() {}
}
