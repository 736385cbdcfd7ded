package lardertest_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/lardertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// prices is a cache over a variable, whose entries last an hour.
func prices(t *testing.T, client *larder.Client, price *atomic.Int64) *larder.Cache[string, int64] {
	cache, err := larder.New(client, "prices", larder.Options[string, int64]{
		Load: func(context.Context, string) (int64, error) { return price.Load(), nil },
		TTL:  time.Hour,
	})
	if err != nil {
		t.Fatal(err)
	}
	return cache
}

func expect(t *testing.T, cache *larder.Cache[string, int64], want string) {
	t.Helper()
	ctx, tier := larder.WithTier(t.Context())
	price, err := cache.Get(ctx, "tea")
	if got := fmt.Sprint(price, " from ", tier()); got != want || err != nil {
		t.Fatalf("got %s, %v; want %s", got, err, want)
	}
}

func TestAdvanceExpiresBothTiers(t *testing.T) {
	t.Parallel()
	client, clock := lardertest.New(t)
	var price atomic.Int64
	cache := prices(t, client, &price)
	expect(t, cache, "0 from loader")
	price.Store(5)
	clock.Advance(10 * time.Minute)
	expect(t, cache, "0 from memory")

	clock.Advance(time.Hour)
	if keys := client.Redis().Keys(t.Context(), "larder:c:*").Val(); len(keys) != 0 {
		t.Errorf("Redis still holds %v", keys)
	}
	expect(t, cache, "5 from loader")
	expect(t, cache, "5 from memory")
	if ahead := time.Until(clock.Now()).Round(10 * time.Minute); ahead != 70*time.Minute {
		t.Errorf("the clock is ahead by %v", ahead)
	}
}

func TestNodesOfAFleetShareEntriesAndInvalidations(t *testing.T) {
	t.Parallel()
	fleet := lardertest.NewFleet(t)
	var price atomic.Int64
	a, b := prices(t, fleet.Client(), &price), prices(t, fleet.Client(), &price)
	expect(t, a, "0 from loader")
	expect(t, b, "0 from redis")
	expect(t, b, "0 from memory")
	price.Store(5)
	if err := a.Invalidate(t.Context(), "tea"); err != nil {
		t.Fatal(err)
	}
	expect(t, b, "5 from loader")

	other, _ := lardertest.New(t)
	expect(t, prices(t, other, new(atomic.Int64)), "0 from loader")
}

func TestClockDoesNotGoBack(t *testing.T) {
	t.Parallel()
	defer func() {
		if recover() == nil {
			t.Error("Advance took a negative time")
		}
	}()
	lardertest.NewFleet(t).Clock.Advance(-time.Second)
}
