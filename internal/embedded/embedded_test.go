package embedded

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T) (*Server, *redis.Client) {
	t.Parallel()
	s, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	o, err := redis.ParseURL(s.URL())
	if err != nil {
		t.Fatal(err)
	}
	c := redis.NewClient(o)
	t.Cleanup(func() {
		s.Close() // with the client still connected
		_ = c.Close()
	})
	return s, c
}

func TestKeysExpireOnTheirOwn(t *testing.T) {
	_, c := start(t)
	if err := c.Set(t.Context(), "k", "v", 30*time.Millisecond).Err(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(10 * time.Second); c.Exists(t.Context(), "k").Val() == 1; time.Sleep(tick) {
		if time.Now().After(deadline) {
			t.Fatal("the key did not expire")
		}
	}
}

func TestAdvanceAgesKeysAndMovesTime(t *testing.T) {
	s, c := start(t)
	ctx := t.Context()
	c.Set(ctx, "short", "v", time.Hour)
	c.Set(ctx, "long", "v", 3*time.Hour)
	s.Advance(2 * time.Hour)
	if short, long := c.Exists(ctx, "short").Val(), c.Exists(ctx, "long").Val(); short != 0 || long != 1 {
		t.Errorf("after two hours short exists %d times and long %d", short, long)
	}
	if ahead := time.Until(c.Time(ctx).Val()); ahead.Round(time.Hour) != 2*time.Hour {
		t.Errorf("TIME is ahead by %v", ahead)
	}
}
