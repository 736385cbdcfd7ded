package larder

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/larder-go/larder/internal/cache"
	"github.com/larder-go/larder/internal/cache/record"
)

// Special values for a TTL.
const (
	Forever   = cache.Forever   // never expires, though it can be evicted or invalidated
	DontCache = cache.DontCache // is returned, and kept nowhere
)

// Limits.
const (
	// MaxValueSize is the largest encoded value that is cached. A larger one is
	// returned uncached, and counted in Stats.Uncached.
	MaxValueSize = record.MaxValue

	// MaxKeySize is the longest key, as text, and the longest tag.
	MaxKeySize = cache.MaxKeySize
)

// Options configures a Cache. Only a loader is required. The functions are
// called concurrently.
type Options[K comparable, V any] struct {
	// Load reads one value, or returns ErrNotFound. It must read committed, current
	// data: not an older transaction, nor a replica unless RecentlyInvalidated allows it.
	// Whatever it reads from
	// Larder under its context, its result depends on. An error is not cached, and a
	// panic becomes an error.
	//
	// Its context has the caller's values, but not its deadline, since others may be
	// waiting too. Once the caller has returned, the values come from a snapshot.
	// If Load takes a transaction from the context (a value with Commit and Rollback,
	// or a struct with one in a field not of type any), its result is neither stored nor
	// shared. If it takes a transaction or a router's pooled state, it does not outlive the
	// caller, which cancels it and waits for it.
	Load func(context.Context, K) (V, error)

	// LoadMany reads up to 256 values, leaving out those that do not exist.
	// Either loader alone serves both Get and GetMany.
	LoadMany func(context.Context, []K) (map[K]V, error)

	// TTL is the longest that an entry lives; jitter takes off up to a tenth. One
	// that is read in the last fifth of its life is loaded again in the background.
	// It defaults to five minutes, and may be Forever.
	TTL time.Duration

	// TTLFor gives one entry a life of its own, without jitter: Forever, DontCache
	// (as is any negative time), or 0 for TTL.
	TTLFor func(K, V) time.Duration

	// AbsentTTL is how long ErrNotFound is cached. It defaults to 30 seconds, or to
	// TTL if that is less, and may be DontCache.
	AbsentTTL time.Duration

	// LocalSize bounds the entries kept in memory, and LocalBytes their size. With
	// neither set, they are 100,000 and 256 MiB. A negative LocalSize keeps none.
	// Absent keys are cached separately, in up to 10% of each limit.
	LocalSize  int
	LocalBytes int64

	// Tags names an entry's tags, for Client.InvalidateTags. It is called for each
	// value from the loader, and for each from Redis, which another release may have stored.
	Tags func(K, V) []string

	// Keys yields every key that exists, and so turns on the guard: a Bloom filter
	// that answers ErrNotFound for others, without Redis or the loader. It is called
	// about once a TTL. Announce a new row by invalidating its key.
	Keys func(context.Context) iter.Seq2[K, error]

	// Rows says that the key is a table's primary key. See package sqlcache.
	Rows Rows[K]

	// MaxLoads caps this cache's concurrent loads on this node. Others queue for a
	// second, and are then shed with ErrOverloaded. It defaults to 64; negative is no cap.
	MaxLoads int

	// LoadTimeout limits a load. It defaults to 30 seconds.
	LoadTimeout time.Duration

	// StaleFor lets an entry be served for this long past its TTL while the loader
	// fails, and for this long after Redis became unreachable, unless this node knows
	// it to be invalidated. The second gives up the promise for this cache.
	StaleFor time.Duration

	// Audit is the fraction of hits, such as 0.001, that are loaded again in the
	// background and compared. An entry that is still wrong, and still served, three
	// seconds later is logged and counted: some write lacks its invalidation.
	// At most four audits run at once. They change no entry, skip Fetch, and need a loader
	// that returns equal values for equal data.
	Audit float64

	// Codec replaces the built-in encoding, under which every value comes back exactly.
	Codec Codec[V]

	// Immutable says that no caller edits a value, so that all may share one.
	// Otherwise each gets its own copy of any slice, map or pointer in it.
	Immutable bool
}

// Rows ties a cache to the tags by which changes to a table are announced. Each
// entry, absent or not, has the tags Table and Table + "\x00" + Key(key).
// Invalidating the second announces that row to the guard, and the first any row.
type Rows[K comparable] = struct {
	Table string
	Key   func(K) string
}

// PerCall is the Options.Load of a cache that is read only by Fetch. It fails.
func PerCall[K comparable, V any](context.Context, K) (V, error) {
	return *new(V), errors.New("larder: this cache has no loader of its own; read it with Fetch")
}
