// Package bloom is a Bloom filter of 64-bit hashes that can be added to while it
// is read, without a lock. The libraries' filters cannot.
package bloom

import (
	"math/bits"
	"sync/atomic"
)

// With these, 0.03% of absent hashes pass a new filter, and 0.06% one that is Outgrown.
const (
	bitsPerHash = 17
	probes      = 11
	spare       = 1024 // so that a small table's filter has room to grow
)

// A Filter never denies a hash that was added, however many were.
type Filter struct {
	words []atomic.Uint64
	room  atomic.Int64
}

// New returns an empty filter for n hashes.
func New(n int) *Filter {
	n += spare
	f := &Filter{words: make([]atomic.Uint64, n*bitsPerHash/64)}
	f.room.Store(int64(n + n/10))
	return f
}

// Add adds a hash.
func (f *Filter) Add(hash uint64) {
	added := false
	for range probes {
		word, bit := f.next(&hash)
		if word.Load()&bit == 0 {
			word.Or(bit)
			added = true
		}
	}
	if added {
		f.room.Add(-1)
	}
}

// MayHave reports whether hash may have been added.
func (f *Filter) MayHave(hash uint64) bool {
	for range probes {
		if word, bit := f.next(&hash); word.Load()&bit == 0 {
			return false
		}
	}
	return true
}

// Outgrown reports whether the filter holds a tenth more than it was made for.
func (f *Filter) Outgrown() bool { return f.room.Load() < 0 }

// next steps a linear congruential generator, whose high bits choose a bit.
func (f *Filter) next(state *uint64) (word *atomic.Uint64, bit uint64) {
	*state = *state*6364136223846793005 + 1442695040888963407
	at, _ := bits.Mul64(*state, uint64(len(f.words))*64)
	return &f.words[at/64], 1 << (at % 64)
}
