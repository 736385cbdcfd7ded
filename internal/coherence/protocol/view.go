package protocol

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// A LocalPosition orders invalidations on one node, and only grows. It is a log position, followed by
// localBits that count the pending invalidations applied since then. In a long outage that count carries
// over, and records then apply later than their positions, which errs towards "invalid".
type LocalPosition = uint64

const localBits = 11

func toLogPosition(position LocalPosition) uint64 { return position >> localBits }

// A lease is a period, counted from before a survey, in which no invalidation is confirmed without its holder.
type lease struct {
	term string
	end  time.Time
	wall int64
}

func newLease(term string, start time.Time) *lease {
	end := start.Add(leaseValidity)
	return &lease{term: term, end: end, wall: end.UnixNano()}
}

func (l *lease) supersedes(other *lease) bool {
	return other == nil || l.term != other.term || l.end.After(other.end)
}

// isValid checks both clocks: the monotonic one stops while a machine is suspended, and the wall clock can be set back.
func (l *lease) isValid(now time.Time) bool {
	return l != nil && now.Before(l.end) && now.UnixNano() < l.wall
}

// A View is what a node knows from an unbroken sequence of records. What is cached in one view
// is never served in another. Its methods are safe for concurrent use. The zero View has no lease.
type View struct {
	Epoch uint64 // as entries store it

	lease         atomic.Pointer[lease]
	lastVerified  atomic.Pointer[lease] // the latest lease, or its equivalent after a head request
	position      atomic.Uint64
	logPosition   atomic.Uint64
	lastWatermark atomic.Uint64
	watermarks    *watermark.Set
	pending       *pendingSet

	mu      sync.Mutex
	history []historySample // oldest first
	known   time.Time       // the history is complete from this time on
}

// A historySample says that the records applied from its time on, for historyStep, came after position.
type historySample struct {
	time     time.Time
	position LocalPosition
}

const (
	historyStep = 10 * time.Millisecond
	maxHistory  = 1 << 13
)

func newView(epoch string, head uint64, pending *pendingSet, now time.Time) *View {
	v := &View{Epoch: xxhash.Sum64String(epoch), watermarks: watermark.NewSet(head << localBits), pending: pending, known: now}
	v.position.Store(head << localBits)
	v.lastWatermark.Store(head << localBits)
	return v
}

// HasLease reports whether a read that starts at now may use the cache without asking Redis.
// now must be fresh from the real clock: a cached time is wrong after a pause.
func (v *View) HasLease(now time.Time) bool { return v.lease.Load().isValid(now) }

// VerifiedWithin reports whether the view was known to be current at most age before now.
func (v *View) VerifiedWithin(now time.Time, age time.Duration) bool {
	return v.lastVerified.Load().isValid(now.Add(-age))
}

// Position returns the position that an entry in memory carries if its load starts now.
func (v *View) Position() LocalPosition { return v.position.Load() }

// LogPosition returns the position that an entry in Redis carries if its load starts now.
func (v *View) LogPosition() uint64 { return v.logPosition.Load() }

func (v *View) advanceLogPosition(position uint64) {
	v.logPosition.Store(max(v.LogPosition(), position))
}

// UnchangedSince reports whether nothing at all has been invalidated after position.
func (v *View) UnchangedSince(position LocalPosition) bool { return v.lastWatermark.Load() <= position }

// Valid reports whether none of ids was invalidated after position, for an entry in memory.
func (v *View) Valid(ids []watermark.ID, position LocalPosition) bool {
	return v.watermarks.Valid(ids, position)
}

// Floor returns the log position before which every entry of a table is invalid, at the least.
func (v *View) Floor(table watermark.TableID) uint64 { return toLogPosition(v.watermarks.Floor(table)) }

// Validity is the result of checking an entry from Redis against one watermark.
type Validity uint8

// The results of CheckStored.
const (
	Valid Validity = iota
	Invalid
	TableNotLoaded
)

// CheckStored checks one ID of an entry from Redis, which carries the given log position.
func (v *View) CheckStored(id watermark.ID, logPosition uint64) Validity {
	// Another node may be ahead of this one, and yet have loaded before a write that is pending here.
	if v.pending.contains(id) {
		return Invalid
	}
	switch position, exact := v.watermarks.Get(id); {
	case position <= logPosition<<localBits:
		return Valid
	case exact:
		return Invalid
	}
	return TableNotLoaded
}

// PositionAt returns a position that precedes every invalidation applied after the given time.
// ok is false if the view's history does not reach back that far.
func (v *View) PositionAt(at time.Time) (position LocalPosition, ok bool) {
	current := v.Position()
	v.mu.Lock()
	defer v.mu.Unlock()
	index, _ := slices.BinarySearchFunc(v.history, at.Add(-historyStep), func(s historySample, t time.Time) int { return s.time.Compare(t) })
	if index < len(v.history) {
		current = v.history[index].position
	}
	return current, !at.Before(v.known)
}

func (v *View) recordHistory(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if count := len(v.history); count > 0 && now.Sub(v.history[count-1].time) < historyStep {
		return
	} else if count >= maxHistory {
		v.history = v.history[1:]
		v.known = v.history[0].time
	}
	v.history = append(v.history, historySample{now, v.Position()})
}

// apply raises the watermarks, then evicts, and only then advances the position. A flight that
// starts after the eviction therefore sees the watermarks.
func (v *View) apply(changes []Change, position LocalPosition, caches Caches, now time.Time) {
	v.recordHistory(now)
	var buffer [16]watermark.ID
	for _, c := range changes {
		if c.isWholeTable() {
			v.watermarks.Table(c.getTable()).SetAll(position)
		} else if c.Kind != finishIntents {
			v.watermarks.Table(c.getTable()).Set(c.appendIDs(buffer[:0]), position)
		}
	}
	v.lastWatermark.Store(max(v.lastWatermark.Load(), position))
	for _, c := range changes {
		if c.Kind != finishIntents && !caches.Apply(c) {
			v.apply([]Change{c.Widen()}, position, caches, now)
		}
	}
}

func (v *View) applyRecord(logPosition uint64, changes []Change, caches Caches, now time.Time) {
	if position := logPosition << localBits; position > v.Position() {
		v.apply(changes, position, caches, now)
		v.position.Store(position)
	} else {
		v.applyLocally(changes, caches, now)
	}
}

// applyLocally applies changes at the next local position, which Redis's tables do not have.
func (v *View) applyLocally(changes []Change, caches Caches, now time.Time) {
	for _, c := range changes {
		if c.Kind != finishIntents {
			v.watermarks.Table(c.getTable()).Track() // or loading the table's history would undo this
		}
	}
	position := v.Position() + 1
	v.apply(changes, position, caches, now)
	v.position.Store(position)
}

// A pendingSet counts, by ID and by table, the pending invalidations that the node has applied
// and has not yet read back from the log.
type pendingSet struct {
	count  atomic.Int64
	mu     sync.RWMutex
	ids    map[watermark.ID]int
	tables map[watermark.TableID]int
}

func (p *pendingSet) contains(id watermark.ID) bool {
	if p.count.Load() == 0 {
		return false
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.ids[id] > 0 || p.tables[id.Table()] > 0
}

// add counts changes once more, or with a delta of -1 once less.
func (p *pendingSet) add(changes []Change, delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ids == nil {
		p.ids, p.tables = map[watermark.ID]int{}, map[watermark.TableID]int{}
	}
	for _, c := range changes {
		if c.isWholeTable() {
			p.tables[c.getTable()] += delta
		} else if c.Kind != finishIntents {
			for _, id := range c.appendIDs(nil) {
				if p.ids[id] += delta; p.ids[id] == 0 {
					delete(p.ids, id)
				}
			}
		}
	}
	if p.count.Add(int64(delta)) == 0 {
		p.ids, p.tables = nil, nil
	}
}
