// Package report is what nodes tell an operator about themselves, as JSON. Its counters only rise.
package report

import (
	"math/bits"
	"net/url"
	"sync/atomic"
	"time"
)

// Fleet is one namespace as a whole.
type Fleet struct {
	Epoch  string
	Began  time.Time // by the clock of the node that began it
	Seq    uint64    // of the last notice
	Nodes  []Node
	Silent []string // members that did not answer

	RecoveryReason string // why the last recovery opened, whether or not it began the epoch
}

// Node is one process.
type Node struct {
	ID        string
	Name      string // Config.Instance, or its default
	StartedAt time.Time
	At        time.Time
	Leased    bool
	OnWitness bool // its lease is from the witness
	NoLease   bool // it is configured to take none
	LeaseLeft time.Duration
	Applied   uint64
	Owes      int // invalidations that are pending

	RedisLatency  Histogram // of a round trip for reads and fills
	Invalidations Histogram // of a round, until the last node answered
	// WaitedFor is how long this node's slow rounds took, by the node that was last to answer.
	WaitedFor map[string]time.Duration

	Caches []Cache
	Events []Event // oldest first
}

// UnescapeName returns a cache's name as it was passed to New, given the name in reports and Redis keys.
func UnescapeName(escaped string) string {
	if name, err := url.QueryUnescape(escaped); err == nil {
		return name
	}
	return escaped
}

// A Role says which of Larder's packages a cache belongs to. It is empty for an application's cache.
type Role string

// The roles.
const (
	RolePages    Role = "pages"
	RoleSQL      Role = "sql"
	RoleInternal Role = "internal" // its reads are not the application's
)

// Cache is one cache on one node. The counters are those of larder.Stats.
type Cache struct {
	Name  string // as Redis keys spell it
	Shape uint64 `json:",string"`
	Role  Role   `json:",omitempty"`
	// ZeroKey is the text of the key type's zero value, which shows how every key is spelled.
	ZeroKey *string

	LocalHits, RedisHits, Shared, Guarded, Stale uint64
	Loads, LoadErrors, Shed, Uncached            uint64
	Audited, Mismatches                          uint64
	LocalEntries                                 int

	LoadLatency Histogram
	Hot         []KeyCount // hottest first
	Mismatched  []string   // the last keys that the auditor found wrong

	SQL *SQL `json:",omitempty"` // nil unless it holds the results of sqlcache or pgxcache
}

// KeyCount is about how many hits a key has had in the last ten seconds in which reports were requested.
type KeyCount struct {
	Key         string
	Description string `json:",omitempty"` // of a key that is a digest
	Count       uint64
}

const buckets = 26

// A Histogram counts times. Its buckets are followed by the sum of the times, in microseconds.
type Histogram [buckets + 1]uint64

// Counts returns the buckets. Element i counts the times under 2^i microseconds that
// are in no earlier one, and the last takes all that is longer.
func (h *Histogram) Counts() []uint64 { return h[:buckets] }

// Seconds returns the sum of the times.
func (h *Histogram) Seconds() float64 { return float64(h[buckets]) / 1e6 }

// A Timer gathers a Histogram. It is safe for concurrent use.
type Timer [len(Histogram{})]atomic.Uint64

// Since counts the time since start.
func (t *Timer) Since(start time.Time) {
	took := uint64(time.Since(start).Microseconds())
	t[min(bits.Len64(took), buckets-1)].Add(1)
	t[buckets].Add(took)
}

// Histogram returns the counts so far.
func (t *Timer) Histogram() (h Histogram) {
	for i := range t {
		h[i] = t[i].Load()
	}
	return h
}
