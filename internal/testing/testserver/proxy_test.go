package testserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// brief is how long a test listens for something that should not arrive.
const brief = 200 * time.Millisecond

func through(t *testing.T, addr string) *redis.Client {
	t.Helper()
	c := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, MaxRetries: -1, ContextTimeoutEnabled: true, ReadTimeout: patience})
	t.Cleanup(func() { c.Close() })
	check(t, c.Ping(t.Context()).Err())
	return c
}

func TestProxyHoldsBackAndDeliversLate(t *testing.T) {
	t.Parallel()
	r := StartRedis(t, RedisOptions{})
	for fault, arrives := range map[Fault]bool{Silent: false, CutRequests: false, CutReplies: true} {
		p, key := NewProxy(t, r.Addr), Namespace()
		c := through(t, p.Addr())
		p.Set(fault)
		ctx, cancel := context.WithTimeout(t.Context(), brief)
		err := c.Set(ctx, key, "v", 0).Err()
		cancel()
		if err == nil {
			t.Fatalf("fault %d let a command through and back", fault)
		}
		if !arrives {
			wantValue(t, r, key, nil)
			p.Set(Healthy)
		}
		await(t, "the command", func() error { return r.run("GET", key) })
	}
}

func TestProxyResetsAndDelays(t *testing.T) {
	t.Parallel()
	p := NewProxy(t, StartRedis(t, RedisOptions{}).Addr)
	c := through(t, p.Addr())
	p.Set(Refuse)
	for range 2 {
		if c.Ping(t.Context()).Err() == nil {
			t.Fatal("a refused connection worked")
		}
	}
	p.Set(Healthy)
	c = through(t, p.Addr())
	p.Delay(brief / 2)
	start := time.Now()
	check(t, c.Ping(t.Context()).Err())
	if took := time.Since(start); took < brief {
		t.Fatalf("a round trip took %v, want at least %v", took, brief)
	}
}

func TestProxyCutsOnlyNamedTargets(t *testing.T) {
	t.Parallel()
	cut, kept := StartRedis(t, RedisOptions{}).Addr, StartRedis(t, RedisOptions{}).Addr
	p := NewProxy(t, cut, kept)
	toCut, toKept := through(t, p.Route(cut)), through(t, p.Route(kept))
	p.Set(Refuse, cut)
	if toCut.Ping(t.Context()).Err() == nil {
		t.Fatal("the named target answered")
	}
	check(t, toKept.Ping(t.Context()).Err())
}

func TestProxyCutsOnlySubscriptions(t *testing.T) {
	t.Parallel()
	p := NewProxy(t, StartRedis(t, RedisOptions{}).Addr)
	c, ctx := through(t, p.Addr()), t.Context()
	sub := c.Subscribe(ctx, "news")
	defer sub.Close()
	_, err := sub.Receive(ctx)
	check(t, err)

	p.Set(CutSubscriptions)
	check(t, c.Publish(ctx, "news", "late").Err())
	if message, err := sub.ReceiveTimeout(ctx, brief); err == nil {
		t.Fatalf("a cut subscription received %v", message)
	}
	p.Set(Healthy)
	if message, err := sub.ReceiveMessage(ctx); err != nil || message.Payload != "late" {
		t.Fatalf("after healing: %v, %v", message, err)
	}

	p.ResetSubscriptions()
	if _, err := sub.ReceiveTimeout(ctx, patience); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a reset subscription returned %v", err)
	}
	check(t, c.Ping(ctx).Err())
}

func TestProxyHidesDiscoveredAddresses(t *testing.T) {
	t.Parallel()
	ask := func(t *testing.T, addrs []string, commands ...[]any) {
		p := NewProxy(t, addrs...)
		c := through(t, p.Addr())
		for _, command := range commands {
			reply := fmt.Sprint(c.Do(t.Context(), command...).Result())
			var fronts int
			for target, front := range p.portFor {
				if strings.Contains(reply, host+" "+target) || strings.Contains(reply, "port "+target) || strings.Contains(reply, host+":"+target) {
					t.Errorf("%v gives port %s away: %s", command, target, reply)
				}
				fronts += strings.Count(reply, front)
			}
			if fronts == 0 {
				t.Errorf("%v names no address of the proxy: %s", command, reply)
			}
		}
	}
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		ask(t, StartSentinel(t, RedisOptions{Build: Redis62}).Addrs(),
			[]any{"SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName}, []any{"SENTINEL", "SENTINELS", MasterName})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		ask(t, StartCluster(t, RedisOptions{Build: Valkey}).Addrs(),
			[]any{"CLUSTER", "SLOTS"}, []any{"CLUSTER", "NODES"}, []any{"GET", "a"})
	})
}
