// Package batch is Larder's one batcher. It sends at once when idle and gathers
// while a call is out, so a lone caller waits for nobody and a crowd shares
// round trips.
package batch

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

// ErrClosed is returned for an item that came after Close, and was not sent.
var ErrClosed = errors.New("batcher is closed")

const (
	maxLanes = 8
	// perLane is how much of a round trip's time pays for one more beside it. It is a few
	// times what a round trip costs the processors at its two ends.
	perLane = 100 * time.Microsecond
	// Past this, opening another lane's connection would take much of a read's time limit.
	farthest = 10 * time.Millisecond

	// Up to maxRiders items that nobody waits for wait this long for a batch to ride with.
	maxRiders = 64
	linger    = 500 * time.Microsecond
)

// A Batcher hands items to a send function in the order in which they came, riders first.
// Results travel in the items, which are pointers as a rule.
type Batcher[T any] struct {
	send    func([]T)
	limit   int
	wake    chan struct{}
	senders sync.WaitGroup

	mu      sync.Mutex
	queue   []*group[T]
	queued  int              // its weight
	pending int              // the weight that is queued or out
	peak    int              // the most that was, lately
	crowded int              // round trips to go until callers count as coming one at a time
	lanes   int              // among which callers are shared
	fastest [2]time.Duration // send, in this second and the one before
	second  time.Time

	riders    []T
	lingering *time.Timer // sends the riders if no batch has; nil unless it is running

	started, awake, out int // senders
	closed              bool
}

// A group is items that share a channel. A batch is one or more groups.
type group[T any] struct {
	items  []T
	weight int
	sent   chan struct{}
	next   *group[T] // in its batch
}

// New starts a batcher that sends one batch at a time. Riders apart, a batch weighs at most
// limit, unless one item does alone. send must put its own time limit on what it does.
func New[T any](limit int, send func(items []T)) *Batcher[T] {
	return &Batcher[T]{send: send, limit: limit, lanes: 1, wake: make(chan struct{}, 2*maxLanes)}
}

// NewOverlapping is New for a send that may run several times at once. Callers are
// shared among lanes: two for a server that is near, so that it works for one while
// the other handles its replies, and more the longer a round trip takes, so that
// nobody spends long waiting for another's.
func NewOverlapping[T any](limit int, send func(items []T)) *Batcher[T] {
	b := New(limit, send)
	b.lanes = 2
	return b
}

// Add queues an item. The channel is closed once send has returned from it.
func (b *Batcher[T]) Add(item T, weight int) (<-chan struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, ErrClosed
	}
	return b.add(weight, item), nil
}

// Ride queues a light item that nobody waits for. It goes ahead of the next batch
// that leaves, and has a round trip of its own only if none does for a moment.
// After Close it is dropped.
func (b *Batcher[T]) Ride(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	if b.riders = append(b.riders, item); len(b.riders) == maxRiders {
		b.queueRiders()
	} else if b.lingering == nil {
		b.lingering = time.AfterFunc(linger, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.lingering = nil
			b.queueRiders()
		})
	}
}

func (b *Batcher[T]) queueRiders() {
	if len(b.riders) > 0 {
		b.add(len(b.riders), b.riders...)
		b.riders = nil
	}
}

func (b *Batcher[T]) add(weight int, items ...T) <-chan struct{} {
	if b.pending > 0 {
		b.crowded = 2 * maxLanes
	}
	b.queued, b.pending = b.queued+weight, b.pending+weight
	b.peak = max(b.peak, b.pending)
	share := b.share()
	if n := len(b.queue); n == 0 || b.queue[n-1].weight+weight > share {
		b.queue = append(b.queue, &group[T]{sent: make(chan struct{})})
	}
	g := b.queue[len(b.queue)-1]
	g.items = append(g.items, items...)
	g.weight += weight
	if b.awake == 0 || b.awake < b.most() && b.queued/share > b.awake-b.out {
		if b.awake++; b.awake > b.started {
			b.started++
			b.senders.Go(b.run)
		}
		b.wake <- struct{}{}
	}
	return g.sent
}

// most returns how many batches may be out. Beyond two lanes there are spares, since some batches go part full.
func (b *Batcher[T]) most() int { return max(b.lanes, 2*b.lanes-2) }

// share returns the weight of a full batch.
func (b *Batcher[T]) share() int {
	if b.lanes == 1 {
		return b.limit
	}
	return min(max((b.peak+b.lanes-1)/b.lanes, 1), b.limit)
}

// Do is Add, and waits. If ctx ends first, the item is sent all the same, and
// the caller must not touch what send writes.
func (b *Batcher[T]) Do(ctx context.Context, item T, weight int) error {
	sent, err := b.Add(item, weight)
	if err != nil {
		return err
	}
	select {
	case <-sent:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Alone calls send, and reports that it did, if the server is known to be near and callers have lately
// come one at a time. Waking a sender, and being woken by it, would add a fifth to such a round trip.
// send must also send the riders that it is given.
func (b *Batcher[T]) Alone(weight int, send func(riders []T)) bool {
	b.mu.Lock()
	near := !b.second.IsZero() && b.distance() < 3*perLane
	if !near || b.closed || b.pending > 0 || b.crowded > 0 {
		b.mu.Unlock()
		return false
	}
	riders := b.riders
	b.pending, b.riders = weight, nil
	b.senders.Add(1)
	b.mu.Unlock()
	defer func(began time.Time) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.settle(weight, began)
		b.senders.Done()
	}(time.Now())
	send(riders)
	return true
}

// Close sends what is queued, and returns when that is done.
func (b *Batcher[T]) Close() {
	b.mu.Lock()
	if !b.closed {
		b.queueRiders()
		b.closed = true
		close(b.wake)
	}
	b.mu.Unlock()
	b.senders.Wait()
}

func (b *Batcher[T]) run() {
	for range b.wake {
		for g := b.next(); g != nil; g = b.next() {
			began := time.Now()
			b.send(g.items)
			b.finish(g, began)
		}
	}
}

// next takes the oldest batch that waits, or else puts the sender to sleep.
func (b *Batcher[T]) next() *group[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	share := b.share()
	if len(b.queue) == 0 || b.awake > b.most() || b.awake > 1 && b.queued < share {
		b.awake--
		return nil
	}
	first, n := b.queue[0], 1
	for last := first; n < len(b.queue) && first.weight+b.queue[n].weight <= share; n++ {
		last.next, last = b.queue[n], b.queue[n]
		first.items, first.weight = append(first.items, last.items...), first.weight+last.weight
	}
	if clear(b.queue[:n]); n == len(b.queue) {
		b.queue = b.queue[:0]
	} else {
		b.queue = b.queue[n:]
	}
	if b.riders != nil {
		first.items, b.riders = append(b.riders, first.items...), nil
	}
	b.queued -= first.weight
	b.out++
	return first
}

// finish takes a batch off the books, and then wakes its callers.
func (b *Batcher[T]) finish(batch *group[T], began time.Time) {
	b.mu.Lock()
	b.out--
	b.settle(batch.weight, began)
	overlapping := b.lanes > 1
	b.mu.Unlock()
	for g := batch; g != nil; g = g.next {
		close(g.sent)
	}
	if len(batch.items) > 1 && !overlapping {
		runtime.Gosched() // the callers just woken are about to ask again
	}
}

// settle notes that a round trip has ended, and fits the lanes to its time.
func (b *Batcher[T]) settle(weight int, began time.Time) {
	b.pending -= weight
	b.peak -= (b.peak + 63) / 64
	b.crowded = max(b.crowded-1, 0)
	if b.lanes == 1 {
		return
	}
	took := time.Since(began)
	if began.Sub(b.second) > time.Second {
		b.second, b.fastest = began, [2]time.Duration{took, cmp.Or(b.fastest[0], took)}
	}
	b.fastest[0] = min(b.fastest[0], took)
	if b.lanes = 2; b.distance() < farthest {
		b.lanes = min(max(int(b.distance()/perLane), 2), maxLanes)
	}
}

// distance returns the time of the fastest round trip lately.
func (b *Batcher[T]) distance() time.Duration { return min(b.fastest[0], b.fastest[1]) }

// Lanes returns how many batches go side by side.
func (b *Batcher[T]) Lanes() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lanes
}
