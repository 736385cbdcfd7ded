package protocol

import (
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// maxRestoreBytes bounds one segment that a node uploads.
const maxRestoreBytes = 64 << 10

// A usedTable is a watermark table that this node needs in full.
type usedTable struct {
	id        watermark.TableID
	retention time.Duration
	loaded    chan struct{} // closed once the current view has the table's history

	lane       lane
	generation int // changes with the view and the term, which makes work in progress obsolete
	isLoaded   bool
	isDue      bool      // Redis has yet to hear of the table in this term, or to send the rest of it
	notBefore  time.Time // lets the installer restore the table first
	next       string    // index of the next segment to load
	floor      uint64
	segments   []restoreSegment
	version    string
}

type restoreSegment struct {
	floor  uint64 // of the table, once it has this segment
	groups string
}

type tableState struct {
	used      []*usedTable
	byID      map[watermark.TableID]*usedTable
	hasWork   bool
	expiredAt time.Time
}

// UseTable makes the node track a table, and load its history. retention is the longest life of
// an entry that depends on the table. The channel is closed once the current view has the history.
func (m *Machine) UseTable(id watermark.TableID, retention time.Duration) (loaded <-chan struct{}) {
	m.handle(func() {
		s := &m.tables
		t := s.byID[id]
		if t == nil {
			if s.byID == nil {
				s.byID = map[watermark.TableID]*usedTable{}
			}
			t = &usedTable{id: id, loaded: make(chan struct{}), next: "first", isDue: true}
			s.byID[id], s.used = t, append(s.used, t)
			m.view.watermarks.Table(id).Track()
		}
		if retention > t.retention {
			t.retention, t.isDue = retention, true
		}
		loaded, s.hasWork = t.loaded, true
	})
	return loaded
}

// resetTables starts loading every used table into a new view.
func (m *Machine) resetTables() {
	for _, t := range m.tables.used {
		if t.isLoaded {
			t.loaded, t.isLoaded = make(chan struct{}), false
		}
		m.view.watermarks.Table(t.id).Track()
	}
	m.restartTables(true)
}

func (m *Machine) restartTables(atOnce bool) {
	m.tables.hasWork = true
	for _, t := range m.tables.used {
		t.generation++
		t.isDue, t.notBefore, t.next, t.floor, t.segments = true, time.Time{}, "first", 0, nil
		if t.isLoaded && !atOnce {
			t.notBefore = m.timing.now.Add(Lease/2 + time.Duration(m.env.Random()%uint64(Lease)))
		}
	}
}

func (m *Machine) driveTables() {
	s := &m.tables
	if m.timing.now.Sub(s.expiredAt) > Lease {
		s.expiredAt = m.timing.now
		for _, t := range s.used {
			m.view.watermarks.Table(t.id).Expire(m.timing.now, t.retention)
		}
	}
	if !s.hasWork {
		return
	}
	s.hasWork = false
	for _, t := range s.used {
		if m.isFree(&t.lane) && m.log.isUsable() && m.log.cursor >= m.log.inherited {
			if t.isDue && m.isDue(t.notBefore) {
				m.loadTable(t)
			} else if len(t.segments) > 0 {
				m.restoreSegment(t)
			}
		}
		s.hasWork = s.hasWork || t.lane.busy || t.isDue || len(t.segments) > 0
	}
}

// loadTable tells Redis the table's retention, and fetches the next segments if the view lacks them.
func (m *Machine) loadTable(t *usedTable) {
	from, generation := t.next, t.generation
	if t.isLoaded {
		from = "none"
	}
	call := Call{Args: []string{formatNumber(uint64(t.id)), formatNumber(uint64(t.retention.Milliseconds())), from}}
	t.isDue = false
	m.callInTerm(&t.lane, call, "table", 4, func(r *reply) {
		if r == nil || generation != t.generation {
			t.isDue = true
			return
		}
		var d decoder
		floor, version, next, table := d.parseNumber(r.results[0]), r.results[1], r.results[2], m.view.watermarks.Table(t.id)
		if t.isLoaded {
			if version == "0" && toLogPosition(table.Floor()) < floor {
				m.prepareRestore(t, table, floor)
			}
			return
		}
		historyEnd := table.Track()
		err := decodeGroups(t.id, r.results[3], func(ids []watermark.ID, position uint64) {
			// The node applies later records itself, but a restored watermark may stand for an earlier one.
			table.Set(ids, min(position<<localBits, historyEnd))
		})
		// The highest floor counts, since segments may be dropped or restored between two calls.
		if t.floor = max(t.floor, floor); err != nil || d.err != nil {
			t.floor = toLogPosition(historyEnd)
		}
		if next != "" {
			t.next, t.isDue = next, true
			return
		}
		table.FinishLoad(t.floor << localBits)
		t.isLoaded = true
		close(t.loaded)
	})
}

// prepareRestore encodes a table for a new term. Until some node has uploaded it, nodes that join
// take everything before the term's inherited head as invalidated (rule 10).
func (m *Machine) prepareRestore(t *usedTable, table *watermark.Table, inherited uint64) {
	var segments []restoreSegment
	generation := t.generation
	m.env.Compute(func() {
		floor, watermarks := table.Export()
		// Later watermarks may have overwritten earlier ones, and are not all in the log.
		getPosition := func(w watermark.Watermark) uint64 { return min(toLogPosition(w.Position), inherited) }
		var groups []byte
		var ids []watermark.ID
		for index, w := range watermarks {
			ids = append(ids, w.ID)
			isLast := index == len(watermarks)-1
			if isLast || getPosition(watermarks[index+1]) != getPosition(w) || len(ids) >= maxRecordWeight {
				groups, ids = encodeIDs(fmt.Appendf(groups, "%016d", getPosition(w)), ids), ids[:0]
				if !isLast && len(groups) >= maxRestoreBytes {
					segments, groups = append(segments, restoreSegment{getPosition(watermarks[index+1]), string(groups)}), groups[:0]
				}
			}
		}
		segments = append(segments, restoreSegment{min(toLogPosition(floor), inherited), string(groups)})
	}, func() {
		m.handle(func() {
			if generation == t.generation {
				t.segments, t.version, m.tables.hasWork = segments, "0", true
			}
		})
	})
}

// restoreSegment uploads the latest remaining segment. It gives up if another node has changed the table.
func (m *Machine) restoreSegment(t *usedTable) {
	segment, generation := t.segments[0], t.generation
	call := Call{Args: []string{formatNumber(uint64(t.id)), t.version, formatNumber(segment.floor), segment.groups}}
	m.callInTerm(&t.lane, call, "restore", 1, func(r *reply) {
		switch {
		case r == nil || generation != t.generation:
		case r.results[0] == "":
			t.segments = nil
		default:
			t.segments, t.version = t.segments[1:], r.results[0]
		}
	})
}
