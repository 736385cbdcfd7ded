// Package local is the in-memory tier. It holds decoded values in an otter cache, which
// implements the eviction policy.
//
// Otter's bookkeeping costs more than the rest of a hit. A lock-free index therefore serves
// most hits, and reports a sample of them to otter.
//
// Otter stores only hashes and untyped headers, so that its code is instantiated once
// and not for each cache type. Two keys with the same 64-bit hash evict each other.
package local

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/maypok86/otter/v2"
)

const hitSampleInterval = 32 // one in this many index hits is reported to otter

const minBucketCount = 64

// An Item is an element of a Tier. Only its atomic fields may change after Put.
type Item[K comparable, T any] struct {
	header // first, so that a *header converts to an *Item
	key    K
	Data   T
}

type header struct {
	weight    uint32
	removed   atomic.Bool
	expiresAt int64
}

// Limits bound a Tier. Zero means no limit, but a Tier with both zero stores nothing.
type Limits struct {
	Entries int
	Bytes   int64
}

// A Tier is safe for concurrent use, but calls of Put and Remove for one key must not
// overlap. It allocates nothing until the first Put, so the way to clear it is to replace it.
type Tier[K comparable, T any] struct{ untypedTier }

// Get returns the item for key, or nil. entropy is any number that varies between calls.
func (t *Tier[K, T]) Get(key K, hash, entropy uint64) *Item[K, T] {
	bucket := t.getBucket(hash)
	if bucket == nil {
		return nil
	}
	for i := range bucket {
		if item := (*Item[K, T])(unsafe.Pointer(bucket[i].Load())); item != nil && item.key == key && !item.removed.Load() {
			if entropy*0x9e3779b97f4a7c15 < math.MaxUint64/hitSampleInterval {
				t.recordHit(hash)
			}
			return item
		}
	}
	if item := (*Item[K, T])(unsafe.Pointer(t.findAndIndex(hash, bucket))); item != nil && item.key == key {
		return item
	}
	return nil
}

// Put stores item, which must not be in any Tier, with a size in bytes. RemoveExpired
// removes it after expiresAt; Get does not check that time.
func (t *Tier[K, T]) Put(key K, hash uint64, item *Item[K, T], size int, expiresAt int64) {
	item.key, item.expiresAt = key, expiresAt
	t.put(hash, &item.header, size)
}

// untypedTier is the part of a Tier that has no type parameters.
type untypedTier struct {
	Limits Limits

	createOnce sync.Once
	store      atomic.Pointer[otter.Cache[uint64, *header]]
	index      atomic.Pointer[[]bucket]

	nextExpiry atomic.Int64 // no item expires earlier
}

// A bucket is the two slots of the index that a key can occupy.
type bucket [2]atomic.Pointer[header]

func (t *untypedTier) getBucket(hash uint64) *bucket {
	index := t.index.Load()
	if index == nil {
		return nil
	}
	return &(*index)[hash&uint64(len(*index)-1)]
}

func (t *untypedTier) recordHit(hash uint64) { t.store.Load().GetIfPresent(hash) }

// findAndIndex looks hash up in otter, and adds the result to the index.
func (t *untypedTier) findAndIndex(hash uint64, p *bucket) *header {
	h, ok := t.store.Load().GetIfPresent(hash)
	if ok {
		slot := &p[0]
		if slot.Load() != nil && (p[1].Load() == nil || rand.Uint32()%2 == 0) {
			slot = &p[1]
		}
		slot.Store(h)
		if h.removed.Load() { // removed since the lookup; the index must not retain it
			slot.CompareAndSwap(h, nil)
		}
	}
	return h
}

func (t *untypedTier) put(hash uint64, h *header, size int) {
	limits := t.Limits
	if limits == (Limits{}) {
		return
	}
	t.createOnce.Do(t.createStore)
	weight := int64(size)
	if limits.Entries > 0 { // a minimum weight makes the byte limit enforce the entry limit too
		weight = max(weight, (limits.Bytes+int64(limits.Entries)-1)/int64(limits.Entries))
	}
	h.weight = uint32(min(weight, math.MaxUint32))
	store := t.store.Load()
	store.Set(hash, h)
	t.lowerNextExpiry(h.expiresAt)
	if rand.Uint32()%16 == 0 {
		// Four slots per item while the index is small, and then 1.25.
		n := store.EstimatedSize()
		if bucketCount := max(min(2*n, 1<<16), n*5/8); bucketCount > len(*t.index.Load()) {
			t.resizeIndex(1 << bits.Len(uint(bucketCount-1)))
		}
	}
}

// Remove removes the item whose key has hash, if there is one.
func (t *untypedTier) Remove(hash uint64) {
	// Most invalidations are of keys that a node lacks, which a lookup finds without a lock.
	if store := t.store.Load(); store != nil {
		if _, exists := store.GetEntryQuietly(hash); exists {
			store.Invalidate(hash)
		}
	}
}

// RemoveExpired removes the items that expire at or before now. It scans the tier only if there may be one.
// It may overlap any other call except itself.
func (t *untypedTier) RemoveExpired(now int64) {
	store := t.store.Load()
	if store == nil || t.index.Load() == nil || now < t.nextExpiry.Load() {
		return
	}
	t.nextExpiry.Store(math.MaxInt64) // an item that the scan misses lowers it after this
	for hash, h := range store.All() {
		if h.expiresAt > now {
			t.lowerNextExpiry(h.expiresAt)
			continue
		}
		store.ComputeIfPresent(hash, func(current *header) (*header, otter.ComputeOp) {
			if current != h {
				return current, otter.CancelOp
			}
			return nil, otter.InvalidateOp
		})
	}
	store.CleanUp() // otter's buffers refer to removed items until they are drained
	if store.EstimatedSize() == 0 {
		t.resizeIndex(minBucketCount)
	}
}

func (t *untypedTier) lowerNextExpiry(expiresAt int64) {
	for {
		if old := t.nextExpiry.Load(); old <= expiresAt || t.nextExpiry.CompareAndSwap(old, expiresAt) {
			return
		}
	}
}

// Len returns the approximate number of items.
func (t *untypedTier) Len() int {
	if store := t.store.Load(); store != nil {
		return store.EstimatedSize()
	}
	return 0
}

func (t *untypedTier) createStore() {
	o := &otter.Options[uint64, *header]{
		Executor: func(maintenance func()) { maintenance() },
		// Otter calls this before it removes an item, so the index never retains a removed item.
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, *header]) {
			e.Value.removed.Store(true)
			bucket := t.getBucket(e.Key)
			bucket[0].CompareAndSwap(e.Value, nil)
			bucket[1].CompareAndSwap(e.Value, nil)
		},
	}
	if t.Limits.Bytes > 0 {
		o.MaximumWeight = uint64(t.Limits.Bytes)
		o.Weigher = func(_ uint64, h *header) uint32 { return h.weight }
	} else {
		o.MaximumSize = t.Limits.Entries
	}
	t.store.Store(otter.Must(o))
	t.resizeIndex(minBucketCount)
}

// resizeIndex replaces the index with an empty one, which later hits populate.
func (t *untypedTier) resizeIndex(bucketCount int) {
	index := make([]bucket, bucketCount)
	t.index.Store(&index)
}
