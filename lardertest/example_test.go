package lardertest_test

import (
	"context"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/lardertest"
)

func TestPriceIsLoadedAgainAfterAnHour(t *testing.T) {
	client, clock := lardertest.New(t)

	price := 3
	prices, err := larder.New(client, "prices", larder.Options[string, int]{
		Load: func(context.Context, string) (int, error) { return price, nil },
		TTL:  time.Hour,
	})
	if err != nil {
		t.Fatal(err)
	}
	expect := func(want int) {
		if got, err := prices.Get(t.Context(), "tea"); got != want || err != nil {
			t.Errorf("got %d, %v; want %d", got, err, want)
		}
	}

	expect(3)
	price = 4
	expect(3) // still cached
	clock.Advance(time.Hour)
	expect(4)
}
