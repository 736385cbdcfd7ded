package backoff

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestDelayDoublesUpToTheCap(t *testing.T) {
	p := Policy{Min: time.Millisecond, Max: time.Second}
	for attempt, want := range map[int]time.Duration{
		-1: time.Millisecond, 0: time.Millisecond, 3: 8 * time.Millisecond,
		10: time.Second, 62: time.Second, 1000: time.Second,
	} {
		for range 100 {
			if d := p.Delay(attempt); d < want/2 || d > want {
				t.Fatalf("Delay(%d) = %v, want between %v and %v", attempt, d, want/2, want)
			}
		}
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := (Policy{Min: time.Hour, Max: time.Hour}).Wait(ctx, 0); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
