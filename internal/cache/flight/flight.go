// Package flight deduplicates concurrent lookups of a key, like singleflight. An invalidation
// can detach a running lookup, so that later readers do not join it and its result is not cached.
package flight

import (
	"sync"
	"sync/atomic"
)

// A Flight is one running lookup. Its leader writes Data and calls Complete. After
// Done is closed, any goroutine may read Data.
type Flight[K comparable, T any] struct {
	Key  K
	Data T

	shard     *shard[K, T]
	done      chan struct{} // allocated by the first waiter, because most flights have none
	sealed    bool
	completed atomic.Bool
}

// A Table holds the joinable flights. Its zero value is empty.
// The hash parameter of its methods is the hash of the key.
type Table[K comparable, T any] struct {
	shards [16]shard[K, T]
}

type shard[K comparable, T any] struct {
	mu      sync.Mutex
	flights map[K]*Flight[K, T]
	_       [48]byte // pads the shard to a CPU cache line
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (t *Table[K, T]) getShard(hash uint64) *shard[K, T] { return &t.shards[hash>>60] }

// JoinOrStart returns the joinable flight for f.Key. If there is none, it registers and returns f,
// which the caller then leads. previous is the sealed flight that f replaced, or nil.
func (t *Table[K, T]) JoinOrStart(f *Flight[K, T], hash uint64) (joined, previous *Flight[K, T]) {
	s := t.getShard(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	existing := s.flights[f.Key]
	if existing != nil && !existing.sealed {
		return existing, nil
	}
	if s.flights == nil {
		s.flights = make(map[K]*Flight[K, T])
	}
	f.shard, s.flights[f.Key] = s, f
	return f, existing
}

// StartDetached initializes f as a flight that cannot be joined and is never attached.
func (t *Table[K, T]) StartDetached(f *Flight[K, T], hash uint64) { f.shard = t.getShard(hash) }

// Detach unregisters key's flight and calls evict, atomically with respect to Complete.
// Readers that have joined the flight still receive its result.
func (t *Table[K, T]) Detach(key K, hash uint64, evict func()) {
	s := t.getShard(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.flights, key)
	evict()
}

// Seal makes later readers start a new flight instead of joining f.
func (f *Flight[K, T]) Seal() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.sealed = true
}

// Complete calls finish, passing whether f was still attached, and then closes Done.
// Only the first call has an effect.
func (f *Flight[K, T]) Complete(finish func(attached bool)) {
	s := f.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.completed.Load() {
		return
	}
	attached := s.flights[f.Key] == f
	if attached {
		delete(s.flights, f.Key)
	}
	finish(attached)
	f.completed.Store(true)
	if f.done != nil {
		close(f.done)
	}
}

// IsComplete reports whether Done is closed.
func (f *Flight[K, T]) IsComplete() bool { return f.completed.Load() }

// Done returns a channel that is closed when f is complete.
func (f *Flight[K, T]) Done() <-chan struct{} {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.completed.Load() {
		return closedChannel
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	return f.done
}
