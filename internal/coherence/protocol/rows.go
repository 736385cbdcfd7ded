package protocol

import (
	"context"
	"slices"
	"time"
)

// An invalidation or intent that cannot reach Redis becomes a pending row on the witness (rule 18).
// Every node applies the rows that it reads. The writer and the coordinator append them once they
// reach Redis, and delete them once they are confirmed (rule 19).

const (
	// rowDelay is how long an invalidation waits for a Redis that is not known to be failing.
	rowDelay     = 400 * time.Millisecond
	maxRowWeight = 8 * maxRecordWeight
	// rowInterval batches a busy writer's invalidations, which bounds the table's growth.
	rowInterval = 10 * time.Millisecond
	// maxRetainedWeight bounds the changes of other writers that a node keeps individually.
	maxRetainedWeight = 5 * maxPendingWeight

	sequenceBits = 24
	sequenceMask = 1<<sequenceBits - 1
)

// A RowID is a writer's random number, followed by a sequence number. A writer has one insert in
// flight. After a failure its next row repeats the content, so a row that commits late adds nothing.
type RowID int64

// GetRange returns the first and last RowID of id's writer.
func (id RowID) GetRange() (first, last RowID) { return id &^ sequenceMask, id | sequenceMask }

// A Row is a pending row.
type Row struct {
	ID      RowID
	Content string
}

type rowState struct {
	unsavedParts   []*queuedPart // oldest first
	unsavedIntents []*Intent
	lastID         RowID
	own            []ownRow // oldest first

	insertedAt time.Time
	savedID    RowID // the last that is known to have committed

	writers []*rowWriter
}

type ownRow struct {
	id         RowID
	parts      []*queuedPart
	flushCount int // of the intents, when the row was written
}

func (r ownRow) isConfirmed() bool {
	return !slices.ContainsFunc(r.parts, func(p *queuedPart) bool { return !p.isConfirmed })
}

// A rowWriter is what this node has read of another's rows, until they are deleted.
type rowWriter struct {
	cursor  RowID
	applied [][]Change // each is in the pendingSet
	weight  int

	adoptedCount         int // of applied
	adoptions            []*Invalidation
	adoptedID, deletedID RowID
	flushCount           int // of the intents, at the last adoption
}

func (m *Machine) requestRows(invalidation *Invalidation) {
	if m.WitnessID != "" {
		m.rows.unsavedParts = append(m.rows.unsavedParts, invalidation.parts...)
	}
}

func (m *Machine) requestIntentRow(intent *Intent) {
	if m.WitnessID != "" {
		m.rows.unsavedIntents = append(m.rows.unsavedIntents, intent)
	}
}

// isWaitingForRow reports whether an invalidation's row may yet commit.
func (m *Machine) isWaitingForRow(invalidation *Invalidation) bool {
	return m.WitnessID != "" && m.witness.failure == nil && !invalidation.parts[len(invalidation.parts)-1].isSaved
}

// dropSavedWork forgets the oldest parts and intents, as far as they need no row any more.
func (m *Machine) dropSavedWork() {
	s := &m.rows
	for len(s.unsavedParts) > 0 && (s.unsavedParts[0].isSaved || s.unsavedParts[0].isConfirmed) {
		s.unsavedParts[0], s.unsavedParts = nil, s.unsavedParts[1:]
	}
	for ; len(s.unsavedIntents) > 0; s.unsavedIntents = s.unsavedIntents[1:] {
		if intent := s.unsavedIntents[0]; !intent.isSaved && intent.unsentCount > 0 && m.intents.open[intent.ids[0]].encoded != "" {
			break
		}
		s.unsavedIntents[0] = nil
	}
	for len(s.own) > 1 && isSameWriter(s.own[0].id, s.own[1].id) && s.own[0].isConfirmed() && s.own[1].isConfirmed() {
		s.own[0], s.own = ownRow{}, s.own[1:] // deleting the next row deletes this one
	}
}

func (m *Machine) isRowDue() bool {
	s, w := &m.rows, &m.writes
	isFailing := m.renewal.failure != nil
	if len(s.unsavedIntents) > 0 && (isFailing || !m.log.isUsable() || s.unsavedIntents[0].isReleased) {
		return true
	}
	if len(s.unsavedParts) == 0 {
		return false
	}
	oldest := s.unsavedParts[0]
	isAppended := len(w.unconfirmed) > 0 && slices.Contains(w.unconfirmed[0].parts, oldest)
	return isFailing || (oldest.invalidation.isPending || !isAppended) && m.hasElapsed(oldest.invalidation.began.steady, rowDelay+4*m.getRoundTrip())
}

func (m *Machine) startRowInsert() bool {
	s := &m.rows
	if !m.isRowDue() || !m.isDue(s.insertedAt.Add(rowInterval)) {
		return false
	}
	var content rowContent
	intentCount, partCount, weight := 0, 0, 0
	for ; intentCount < len(s.unsavedIntents) && weight < maxRowWeight; intentCount++ {
		for _, id := range s.unsavedIntents[intentCount].ids {
			if encoded := m.intents.open[id].encoded; encoded != "" {
				content.opened, weight = append(content.opened, encoded), weight+1+len(encoded)/256
			}
		}
	}
	for ; partCount < len(s.unsavedParts) && weight < maxRowWeight; partCount++ {
		p := s.unsavedParts[partCount]
		content.changes, weight = mergeChanges(content.changes, p.changes...), weight+p.weight
		if p.isLast() {
			content.finished = append(content.finished, p.invalidation.intents...)
		}
	}
	if s.lastID == 0 || s.lastID&sequenceMask == sequenceMask {
		s.lastID, _ = RowID(m.env.Random() >> 2).GetRange()
	}
	if count := len(s.own); count > 0 && s.own[count-1].id == s.lastID && s.savedID != s.lastID {
		s.own = s.own[:count-1] // the new row repeats it
	}
	s.lastID, s.insertedAt = s.lastID+1, m.timing.now
	row, parts, intents := Row{s.lastID, encodeRow(content)}, slices.Clone(s.unsavedParts[:partCount]), slices.Clone(s.unsavedIntents[:intentCount])
	s.own = append(s.own, ownRow{row.ID, parts, m.intents.flushCount})
	return m.query(func(ctx context.Context, w Witness) error { return w.InsertRow(ctx, row) }, func() {
		s.savedID = row.ID
		for _, p := range parts {
			p.isSaved = true
		}
		for _, intent := range intents {
			intent.isSaved = true
			intent.release()
		}
	})
}

// startRowDeletion deletes rows whose invalidations are confirmed, and whose intents Redis has.
func (m *Machine) startRowDeletion() bool {
	s := &m.rows
	if !m.log.isUsable() {
		return false
	}
	deleteRows := func(last RowID, done func()) bool {
		return m.query(func(ctx context.Context, w Witness) error { return w.DeleteRows(ctx, last) }, done)
	}
	if len(s.own) > 0 && s.own[0].isConfirmed() && m.intents.hasFlushedSince(s.own[0].flushCount) {
		last := s.own[0].id
		return deleteRows(last, func() { s.own = slices.DeleteFunc(s.own, func(r ownRow) bool { return r.id == last }) })
	}
	for _, writer := range s.writers {
		writer.adoptions = slices.DeleteFunc(writer.adoptions, func(i *Invalidation) bool { return i.remaining == 0 })
		if last := writer.adoptedID; last != writer.deletedID && len(writer.adoptions) == 0 && m.intents.hasFlushedSince(writer.flushCount) {
			return deleteRows(last, func() { writer.deletedID = last })
		}
	}
	return false
}

func isSameWriter(a, b RowID) bool { return a>>sequenceBits == b>>sequenceBits }

// getCursors returns the last row that the node has read or written of each writer, in order.
func (s *rowState) getCursors() (cursors []RowID) {
	if len(s.own) > 0 {
		cursors = append(cursors, s.lastID)
	}
	for _, writer := range s.writers {
		if len(s.own) == 0 || !isSameWriter(writer.cursor, s.lastID) {
			cursors = append(cursors, writer.cursor)
		}
	}
	slices.Sort(cursors)
	return cursors
}

// applyRows applies the new rows of a snapshot, and forgets the writers whose rows are gone. Those
// were confirmed, so the node applies them from the log before it serves.
func (m *Machine) applyRows(snapshot Snapshot) {
	s := &m.rows
	s.writers = slices.DeleteFunc(s.writers, func(writer *rowWriter) bool {
		if slices.Contains(snapshot.Cursors, writer.cursor) {
			return false
		}
		m.releaseChanges(writer)
		return true
	})
	var changes []Change
	for _, row := range snapshot.Rows {
		content, err := decodeRow(row.Content)
		if err != nil {
			m.Logger.Error("larder: a pending row on the witness is malformed, and is skipped", "id", row.ID)
		}
		index := slices.IndexFunc(s.writers, func(writer *rowWriter) bool { return isSameWriter(writer.cursor, row.ID) })
		if index < 0 {
			index, s.writers = len(s.writers), append(s.writers, &rowWriter{})
		}
		s.writers[index].cursor = row.ID
		m.retainChanges(s.writers[index], content.changes)
		changes = mergeChanges(changes, content.changes...)
		for _, intent := range content.opened {
			m.rememberIntent(intent)
		}
		m.forgetIntentsByID(content.finished)
	}
	if len(changes) > 0 {
		m.view.applyLocally(changes, m.Caches, m.timing.now)
	}
	if m.renewal.isCoordinator && m.log.isUsable() && m.log.settled {
		m.adoptRows()
	}
}

// retainChanges keeps a row's changes. Once there are too many, it widens those of the busiest writer to their whole caches.
func (m *Machine) retainChanges(writer *rowWriter, changes []Change) {
	s := &m.rows
	for _, p := range splitChanges(changes) {
		writer.weight += p.weight
	}
	m.pending.add(changes, 1)
	if writer.applied = append(writer.applied, changes); s.sumRetainedWeight() <= maxRetainedWeight {
		return
	}
	busiest := slices.MaxFunc(s.writers, func(a, b *rowWriter) int { return a.weight - b.weight })
	widened := mergeWidened(nil, slices.Concat(busiest.applied...))
	m.pending.add(widened, 1)
	m.releaseChanges(busiest)
	busiest.applied, busiest.weight, busiest.adoptedCount = [][]Change{widened}, 0, 0
}

func (s *rowState) sumRetainedWeight() (weight int) {
	for _, writer := range s.writers {
		weight += writer.weight
	}
	return weight
}

// mergeWidened widens each of changes to its whole cache, and merges it into merged.
func mergeWidened(merged, changes []Change) []Change {
	for _, c := range changes {
		merged = mergeChanges(merged, c.Widen())
	}
	return merged
}

func (m *Machine) releaseChanges(writer *rowWriter) {
	for _, changes := range writer.applied {
		m.pending.add(changes, -1)
	}
}

// adoptRows appends the rows of other writers, and sends their intents, in case those writers have died.
func (m *Machine) adoptRows() {
	hasNewRows := false
	for _, writer := range m.rows.writers {
		if writer.adoptedID == writer.cursor {
			continue
		}
		if changes := mergeChanges(nil, slices.Concat(writer.applied[writer.adoptedCount:]...)...); len(changes) > 0 {
			writer.adoptions = append(writer.adoptions, m.enqueueBackground(changes))
		}
		writer.adoptedCount, writer.adoptedID, writer.flushCount, hasNewRows = len(writer.applied), writer.cursor, m.intents.flushCount, true
	}
	if hasNewRows {
		m.restoreIntents()
	}
}
