// Package watermark records the log position at which each key, tag and cache was last invalidated.
//
// An entry carries the position that its node had applied before the load, and is valid while none
// of its watermarks is later. Tables are bounded, and err only towards "invalid": a watermark that
// is dropped raises the table's floor, which then applies to every ID in the table.
package watermark

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A TableID identifies the watermarks of one cache's keys, or those of all tags. It has 24 bits.
// Caches whose IDs collide share a table, which costs loads but not correctness.
type TableID uint32

// An ID identifies a key or a tag: a TableID, followed by a 40-bit hash. IDs are stored in Redis,
// so changing how they are computed needs a new protocol format.
type ID uint64

const (
	// ItemBytes is the size of an ID without its TableID.
	ItemBytes = 5
	itemBits  = 8 * ItemBytes

	// TagTable holds the watermarks of tags.
	TagTable TableID = 0

	// AnyTag is invalidated together with every tag that does not begin with InternalTagPrefix.
	AnyTag ID = 0

	// InternalTagPrefix begins those of Larder's own tags that announce no row, such as a page's URL.
	InternalTagPrefix = "\x00larder\x00"

	// generationSize is the number of watermarks at which a table starts a generation. It keeps two.
	generationSize = 1 << 20
)

// CacheTable returns the table of a cache's keys.
func CacheTable(name string) TableID { return TableID(xxhash.Sum64String(name)%(1<<24-1)) + 1 }

// Key returns the ID of the key with the given text.
func (t TableID) Key(text string) ID { return t.Item(xxhash.Sum64String(text)) }

// Item returns the ID that has the low 40 bits of hash.
func (t TableID) Item(hash uint64) ID { return ID(t)<<itemBits | ID(hash)&(1<<itemBits-1) }

// Tag returns the ID of a tag.
func Tag(tag string) ID { return TagTable.Key(tag) }

// Table returns the table that holds id's watermark.
func (id ID) Table() TableID { return TableID(id >> itemBits) }

// A Set is the tables of one node. One goroutine at a time may write it, while any number read.
type Set struct {
	start  uint64
	tables atomic.Pointer[map[TableID]*Table]
}

// NewSet returns a set that knows nothing about the invalidations up to position start.
func NewSet(start uint64) *Set {
	s := &Set{start: start}
	s.tables.Store(&map[TableID]*Table{})
	return s
}

// Get returns an upper bound of id's watermark. exact is false if loading the table's history could lower it.
func (s *Set) Get(id ID) (position uint64, exact bool) {
	t := (*s.tables.Load())[id.Table()]
	if t == nil {
		return s.start, false
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	position = max(t.floor, t.current.positions[id], t.previous.positions[id])
	return max(position, t.historyEnd), t.loaded || position >= t.historyEnd
}

// Floor returns the position up to which every ID of a table is known to be invalidated, or has expired.
func (s *Set) Floor(id TableID) uint64 {
	t := (*s.tables.Load())[id]
	if t == nil {
		return 0
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.floor
}

// Valid reports whether none of ids is known or suspected to have been invalidated after position.
func (s *Set) Valid(ids []ID, position uint64) bool {
	tables := *s.tables.Load()
	for _, id := range ids {
		if t := tables[id.Table()]; t != nil && t.latest.Load() <= position {
			continue
		}
		if watermark, _ := s.Get(id); watermark > position {
			return false
		}
	}
	return true
}

// Table returns a table, creating it if necessary. It counts as a write.
func (s *Set) Table(id TableID) *Table {
	tables := *s.tables.Load()
	if t := tables[id]; t != nil {
		return t
	}
	t := &Table{historyEnd: s.start}
	t.latest.Store(s.start)
	tables = maps.Clone(tables)
	tables[id] = t
	s.tables.Store(&tables)
	return t
}

// A Table holds the watermarks of one TableID. Until Track is called it keeps only the latest position.
type Table struct {
	latest atomic.Uint64 // an upper bound of every watermark

	mu                sync.RWMutex
	tracked, loaded   bool
	historyEnd        uint64 // invalidations up to this position are not recorded individually, but Redis has them
	floor             uint64
	current, previous generation
	rotatedAt         time.Time
}

type generation struct {
	positions map[ID]uint64
	latest    uint64
}

// Track makes the table record each watermark from now on. It returns the position up to which
// earlier watermarks have to be loaded.
func (t *Table) Track() (historyEnd uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tracked = true
	return t.historyEnd
}

// FinishLoad declares that the table has received every watermark after floor.
func (t *Table) FinishLoad(floor uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loaded, t.historyEnd = true, min(t.historyEnd, floor)
}

// Set raises the watermarks of ids to position.
func (t *Table) Set(ids []ID, position uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest.Store(max(t.latest.Load(), position))
	if !t.tracked {
		t.historyEnd = max(t.historyEnd, position)
		return
	}
	for _, id := range ids {
		if len(t.current.positions) >= generationSize {
			t.rotate()
		}
		if t.current.positions == nil {
			t.current.positions = map[ID]uint64{}
		}
		t.current.positions[id] = max(t.current.positions[id], position)
		t.current.latest = max(t.current.latest, position)
	}
}

// SetAll raises every watermark to position.
func (t *Table) SetAll(position uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest.Store(max(t.latest.Load(), position))
	t.floor = max(t.floor, position)
	if max(t.current.latest, t.previous.latest) <= position {
		t.current, t.previous = generation{}, generation{}
	}
}

// Expire drops watermarks that are older than retention, by which time the entries that they
// invalidated have expired. Called regularly, it keeps none for much over twice that time.
func (t *Table) Expire(now time.Time, retention time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.rotatedAt) >= retention {
		t.rotate()
		t.rotatedAt = now
	}
}

func (t *Table) rotate() {
	t.floor = max(t.floor, t.previous.latest)
	t.previous, t.current = t.current, generation{}
}

// A Watermark is one element of a table.
type Watermark struct {
	ID       ID
	Position uint64
}

// Floor returns the position that applies to every ID in the table.
func (t *Table) Floor() uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return max(t.floor, t.historyEnd)
}

// Export returns the table's floor, and the watermarks above it, latest first. It counts as a read.
func (t *Table) Export() (floor uint64, watermarks []Watermark) {
	t.mu.RLock()
	floor = max(t.floor, t.historyEnd)
	watermarks = make([]Watermark, 0, len(t.current.positions)+len(t.previous.positions))
	for _, g := range []generation{t.current, t.previous} {
		for id, position := range g.positions {
			if position > floor {
				watermarks = append(watermarks, Watermark{id, position})
			}
		}
	}
	t.mu.RUnlock()
	slices.SortFunc(watermarks, func(a, b Watermark) int {
		return cmp.Or(cmp.Compare(b.Position, a.Position), cmp.Compare(a.ID, b.ID))
	})
	return floor, watermarks
}
