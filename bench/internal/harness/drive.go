package harness

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-go/larder/internal/testing/testserver"
)

// ErrDone, returned by an operation, ends its goroutine without counting that call.
var ErrDone = errors.New("no work left")

// Timing is an amount of work and what it cost.
type Timing struct {
	Ops     int
	Elapsed time.Duration
	Allocs  uint64 // by the whole process
}

// Drive calls op in a loop on each of several goroutines, for d, or with d zero until each gets [ErrDone].
// op is told its goroutine's number and how many calls that has made. Any other error fails t.
func Drive(t testserver.T, goroutines int, d time.Duration, op func(worker, i int) error) Timing {
	var (
		before, after runtime.MemStats
		group         errgroup.Group
		stop          = new(paddedFlag)
		ops           atomic.Int64
	)
	runtime.ReadMemStats(&before)
	start := time.Now()
	if d > 0 {
		defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	}
	for worker := range goroutines {
		group.Go(func() error {
			i := 0
			for ; !stop.Load(); i++ {
				if err := op(worker, i); err != nil {
					if errors.Is(err, ErrDone) {
						break
					}
					stop.Store(true)
					return err
				}
			}
			ops.Add(int64(i))
			return nil
		})
	}
	Check(t, group.Wait())
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return Timing{int(ops.Load()), elapsed, after.Mallocs - before.Mallocs}
}

// paddedFlag has a cache line to itself, so that polling it costs next to nothing.
type paddedFlag struct {
	atomic.Bool
	_ [124]byte
}

// Each calls op once for each of 0 to n-1, in that order, on several goroutines.
func Each(t testserver.T, goroutines, n int, op func(i int) error) Timing {
	var next atomic.Int64
	return Drive(t, goroutines, 0, func(_, _ int) error {
		if i := int(next.Add(1)) - 1; i < n {
			return op(i)
		}
		return ErrDone
	})
}

// Plus returns the sum of two timings.
func (m Timing) Plus(other Timing) Timing {
	return Timing{m.Ops + other.Ops, m.Elapsed + other.Elapsed, m.Allocs + other.Allocs}
}

// Rate returns operations a second, with allocations per operation.
func (m Timing) Rate() Result { return m.result(float64(m.Ops) / m.Elapsed.Seconds()) }

// Nanos returns nanoseconds per operation, with allocations per operation.
func (m Timing) Nanos() Result { return m.result(float64(m.Elapsed) / float64(m.Ops)) }

func (m Timing) result(value float64) Result {
	return Result{Value: value}.With("allocs/op", float64(m.Allocs)/float64(m.Ops))
}

// Heap returns the bytes of live heap.
func Heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
