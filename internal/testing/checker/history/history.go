// Package history records the reads and writes of several processes, and judges them.
//
// Time is one counter in memory that the processes share. A writer advances it after its
// invalidation has returned, and a reader looks at it before its read begins. So a read whose tick
// is at least a write's began after that write's invalidation returned, whatever any clock says.
//
// An event is eight bytes in a mapped file: recording it is one store, and a process that is
// killed loses none.
package history

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Nodes is how many node processes run at once.
const Nodes = 3

// A Board is the memory that all the processes share.
type Board struct {
	Tick      atomic.Uint32
	Latest    atomic.Uint32        // the row most lately invalidated
	Inserted  atomic.Uint32        // how many rows have been inserted, or are about to be
	Hits      [Nodes]atomic.Uint64 // reads that each node answered from either tier
	Refreshed atomic.Uint64        // loads of an entry that had not yet expired
	Rejected  atomic.Uint64        // reads that the guard answered

	FailedReads    atomic.Uint64
	Reloads        atomic.Uint64         // loads that returned the same version of a row as its previous load
	LoadedVersions [MaxRow]atomic.Uint32 // by row, the version of that previous load
	// MemoryBudget is how many more reads memory may answer before Redis and the loader fall below their share.
	MemoryBudget atomic.Int64
}

// OpenBoard maps the board in dir, which is all zeros at first.
func OpenBoard(dir string) (board *Board, unmap func(), err error) {
	file, err := os.OpenFile(filepath.Join(dir, "board"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	return share[Board](file)
}

// share maps a file as a T, and closes it.
func share[T any](file *os.File) (*T, func(), error) {
	defer file.Close()
	size := reflect.TypeFor[T]().Size()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, nil, fmt.Errorf("mapping %s: %w", file.Name(), err)
	}
	return (*T)(unsafe.Pointer(&memory[0])), func() { _ = syscall.Munmap(memory) }, nil
}

// Kind is a way to read or to write.
type Kind uint8

// The reads, and from Invalidate on the writes.
const (
	Get Kind = iota + 1
	GetMany
	Tagged    // of an entry that only tags invalidate
	Dependent // of an entry built from other caches
	Hot       // of an entry that is refreshed ahead of its expiry
	Guarded   // of a row that is new or yet to come, behind the guard
	Absent    // the same, with no guard
	Intended  // of the row whose writers are killed
	Garbled   // any of those, if it returned a value that no load of its key made

	Invalidate
	InvalidateAll
	InvalidateTags
	Update
	Refresh
	Insert
	Killed // its writer died after the commit, and the survivors' time is up
)

var kindNames = [...]string{"", "Get", "GetMany", "tagged", "dependent", "refreshed ahead", "guarded", "absent", "intended",
	"garbled", "Invalidate", "InvalidateAll", "InvalidateTags", "Update", "Refresh", "insert", "killed writer"}

func (k Kind) String() string { return kindNames[k] }

// IsWrite tells writes from reads.
func (k Kind) IsWrite() bool { return k >= Invalidate }

// Outcome is how a call ended.
type Outcome uint8

// A read has the outcome of the tier that answered it.
const (
	Failed Outcome = iota // it returned an error, and so promised nothing to other nodes
	Memory
	Redis
	Loader

	Done = Memory // of a write
)

func (o Outcome) String() string { return [...]string{"failed", "memory", "redis", "loader"}[o] }

// An Event is what one call did to one row.
type Event struct {
	Kind    Kind
	Outcome Outcome
	More    bool   // it is a further row of the same call
	Row     uint32 // below MaxRow
	Version uint32 // read or written; 0 is "no such row"
	Tick    uint32
}

// The bounds of an event's fields.
const (
	MaxRow     = 1 << 15
	maxVersion = 1 << 19
	maxTick    = 1 << 22
)

func (e Event) pack() uint64 {
	if e.Row >= MaxRow || e.Version >= maxVersion || e.Tick >= maxTick {
		panic(fmt.Sprintf("history: %+v does not fit: the round is too long", e))
	}
	bits := uint64(e.Kind)<<59 | uint64(e.Outcome)<<57 | uint64(e.Row)<<41 | uint64(e.Version)<<22 | uint64(e.Tick)
	if e.More {
		bits |= 1 << 56
	}
	return bits
}

func unpack(bits uint64) Event {
	return Event{
		Kind: Kind(bits >> 59), Outcome: Outcome(bits >> 57 & 3), More: bits>>56&1 == 1,
		Row: uint32(bits >> 41 % MaxRow), Version: uint32(bits >> 22 % maxVersion), Tick: uint32(bits % maxTick),
	}
}

// logFile is sparse: only the part that is used takes room. The first zero is its end.
type logFile [1 << 27]uint64

// A Log is one goroutine's events.
type Log struct {
	events *logFile
	used   int
	Close  func()
}

// NewLog makes a log in dir. The judge's reports call its owner by the name.
func NewLog(dir, name string) (*Log, error) {
	file, err := os.CreateTemp(dir, name+".*.events")
	if err != nil {
		return nil, err
	}
	events, unmap, err := share[logFile](file)
	return &Log{events: events, Close: unmap}, err
}

// Add records an event. Ticks must not fall from one to the next.
func (l *Log) Add(e Event) {
	l.events[l.used] = e.pack()
	l.used++
}
