package batch

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// together returns how many of that many callers, each asking again and again, are served in each round trip.
func together(t *testing.T, callers int, roundTrip time.Duration) (served float64, mostOut int32) {
	synctest.Test(t, func(t *testing.T) {
		var out, most atomic.Int32
		b := NewOverlapping(256, func([]int) {
			for n := out.Add(1); n > most.Load(); {
				most.CompareAndSwap(most.Load(), n)
			}
			time.Sleep(roundTrip)
			out.Add(-1)
		})
		defer b.Close()
		const calls = 100
		var wg sync.WaitGroup
		start := time.Now()
		for i := range callers {
			wg.Go(func() {
				time.Sleep(roundTrip * time.Duration(i) / time.Duration(callers))
				for range calls {
					if err := b.Do(t.Context(), i, 1); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		served, mostOut = float64(callers*calls)*float64(roundTrip)/float64(time.Since(start)), most.Load()
	})
	return served, mostOut
}

// The clock is synctest's, so these are counts of round trips, whatever the machine's speed.
func TestCallersDoNotWaitOutEachOthersRoundTrips(t *testing.T) {
	for _, callers := range []int{1, 2, 8, 64} {
		if served, out := together(t, callers, time.Millisecond); served < 0.8*float64(callers) || out > 2*maxLanes {
			t.Errorf("far: %.1f of %d callers a round trip, with %d out at once", served, callers, out)
		}
		if _, out := together(t, callers, 50*time.Microsecond); out > 2 {
			t.Errorf("near: %d callers had %d batches out at once", callers, out)
		}
		if _, out := together(t, callers, 80*time.Millisecond); out > 2 {
			t.Errorf("too far to open connections: %d callers had %d batches out at once", callers, out)
		}
	}
}

func TestARiderGoesAheadOfTheNextBatchOrElseAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan []int, 10)
		b := NewOverlapping(100, func(items []int) { sent <- items })
		expect := func(want ...int) {
			t.Helper()
			if got := <-sent; !slices.Equal(got, want) {
				t.Fatalf("sent %v, want %v", got, want)
			}
		}
		b.Ride(1)
		synctest.Wait()
		_, _ = b.Add(2, 1)
		expect(1, 2)
		b.Ride(3)
		expect(3)
		b.Ride(4)
		b.Close()
		expect(4)
		b.Ride(5)
		if time.Sleep(time.Second); len(sent) > 0 {
			t.Fatalf("sent %v after Close", <-sent)
		}
	})
}

func TestGathersInOrderWhileACallIsOut(t *testing.T) {
	out, back := make(chan struct{}), make(chan struct{})
	var got [][]int
	b := New(3, func(items []int) {
		if got = append(got, items); len(got) == 1 {
			close(out)
			<-back
		}
	})
	for i, weight := range []int{1, 1, 2, 1, 9, 1} {
		if _, err := b.Add(i, weight); err != nil {
			t.Fatal(err)
		}
		<-out
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Do(gone, 6, 1); !errors.Is(err, context.Canceled) {
		t.Fatalf("Do with an ended context: %v", err)
	}
	close(back)
	b.Close()
	if want := [][]int{{0}, {1, 2}, {3}, {4}, {5, 6}}; !reflect.DeepEqual(got, want) {
		t.Fatalf("sent %v, want %v", got, want)
	}
	if err := b.Do(t.Context(), 7, 1); !errors.Is(err, ErrClosed) {
		t.Fatalf("Do after Close: %v", err)
	}
}

func TestAloneNeedsAnIdleBatcherAndTakesItsRiders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewOverlapping(10, func([]int) {})
		defer b.Close()
		refused := func([]int) { t.Error("it went alone") }
		b.Alone(1, refused) // it may be far
		if err := b.Do(t.Context(), 1, 1); err != nil {
			t.Fatal(err)
		}
		if !b.Alone(1, func([]int) { b.Alone(1, refused) }) {
			t.Error("an idle batcher refused")
		}
		b.Ride(7)
		var taken []int
		for range 2 {
			b.Alone(1, func(riders []int) { taken = append(taken, riders...) })
		}
		if !slices.Equal(taken, []int{7}) {
			t.Errorf("Alone received the riders %v, expected [7]", taken)
		}
	})
}
