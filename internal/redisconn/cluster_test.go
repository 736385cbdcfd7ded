package redisconn

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestClusterDecidesByMajority(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	d := open(t, Options{URL: "redis+cluster://" + c.Nodes[5].Addr}) // a replica
	link := linkTo(t, d, c.Nodes[:3]...)

	subscription := link.Redis.Subscribe(ctx, "{b}:channel")
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	assert.NoError(t, err)
	if n := c.PrimaryOf(c.Slot("b")).Client().PubSubNumSub(ctx, "{b}:channel").Val()["{b}:channel"]; n != 1 {
		t.Errorf("the channel's primary has %d subscribers", n)
	}

	c.Nodes[0].Pause()
	eventually(t, func() error {
		l, whole, err := survey(t, d)
		if err == nil && (l != link || whole) {
			t.Fatalf("with one primary hung: same link %v, whole %v", l == link, whole)
		}
		return err
	})
	c.Nodes[1].Pause()
	if _, _, err := survey(t, d); err == nil || Misconfigured(err) {
		t.Fatalf("with one primary of three: %v", err)
	}
	c.Nodes[0].Resume()
	c.Nodes[1].Resume()

	promoted := c.Failover(c.Slot("b"), "TAKEOVER")
	eventually(t, func() error { // the others must hear of it before it falls silent
		for _, r := range c.Nodes[1:3] {
			if v, _ := d.askNode(ctx, r.Client()); !slices.Contains(v.owners, promoted.Addr) {
				return fmt.Errorf("%s names %v", r.Addr, v.owners)
			}
		}
		return nil
	})
	promoted.Pause()
	eventually(t, func() error {
		l, _, err := survey(t, d)
		if err == nil && len(l.Primaries) != 2 {
			t.Fatalf("with the successor out of reach, the link lists %v", l.Primaries)
		}
		return err
	})
	promoted.Resume()
	link = linkTo(t, d, promoted, c.Nodes[1], c.Nodes[2])
	for _, client := range []redis.UniversalClient{link.Redis, d.Client()} {
		eventually(t, func() error { return client.Set(ctx, "b", 1, 0).Err() })
	}
}

func TestResharding(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	d := open(t, Options{URL: c.URL()})
	link := linkTo(t, d, c.Nodes[:3]...)
	keys := []string{"{b}1", "{b}2", "{b}3"}
	assert.NoError(t, link.Redis.MSet(ctx, keys[0], 0, keys[1], 0, keys[2], 0).Err())

	// Each call adds one to each key, one key at a time or all at once.
	const script = `for _, k in ipairs(KEYS) do redis.call("INCR", k) end return 0`
	each := func(p redis.Pipeliner) error {
		for _, key := range keys {
			p.Incr(ctx, key)
		}
		return nil
	}
	oneByOne := func(c redis.UniversalClient) error { _, err := c.Pipelined(ctx, each); return err }
	atOnce := []func(redis.UniversalClient) error{
		func(c redis.UniversalClient) error { return c.Eval(ctx, script, keys).Err() },
		func(c redis.UniversalClient) error { _, err := c.TxPipelined(ctx, each); return err },
		func(c redis.UniversalClient) error {
			_, err := c.Pipelined(ctx, func(p redis.Pipeliner) error {
				p.Incr(ctx, "beside")
				return p.Eval(ctx, script, keys).Err()
			})
			return err
		},
	}

	var wg sync.WaitGroup
	c.Migrate(c.Slot("b"), c.Nodes[1], func() {
		for _, client := range []redis.UniversalClient{link.Redis, d.Client()} {
			assert.NoError(t, oneByOne(client)) // ASK
		}
		for _, add := range atOnce {
			wg.Go(func() {
				if err := add(d.Client()); err != nil {
					t.Error(err)
				}
			})
		}
		eventually(t, func() error { // TRYAGAIN, or on Redis before 7.0 an ASK and then that
			if stats := fmt.Sprint(c.Nodes[0].Must("INFO", "errorstats"), c.Nodes[1].Must("INFO", "errorstats")); !strings.Contains(stats, "TRYAGAIN") {
				return errors.New("no command has been turned down")
			}
			return nil
		})
	})
	wg.Wait()
	assert.NoError(t, oneByOne(link.Redis)) // MOVED
	if got := fmt.Sprint(link.Redis.MGet(ctx, keys...).Val(), link.Redis.Get(ctx, "beside").Val()); got != "[6 6 6]1" {
		t.Errorf("the counts are %s", got)
	}
	if linkTo(t, d, c.Nodes[:3]...) != link {
		t.Error("moving a slot changed the link")
	}
}

func TestNewShardIsReachedBeforeItOwnsASlot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
	d := open(t, Options{URL: c.URL()})
	link := linkTo(t, d, c.Nodes[:3]...)

	shard := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"cluster-enabled yes"}})
	for _, node := range c.Nodes {
		host, port, _ := net.SplitHostPort(node.Addr)
		shard.Must("CLUSTER", "MEET", host, port)
	}
	eventually(t, func() error {
		if info := shard.Client().ClusterInfo(ctx).Val(); !strings.Contains(info, "cluster_state:ok") {
			return errors.New(info)
		}
		return nil
	})
	slot, from := c.Slot("b"), c.Nodes[0]
	setSlot := func(on *testserver.Redis, state string, other *testserver.Redis) {
		eventually(t, func() error {
			_, err := on.Do("CLUSTER", "SETSLOT", slot, state, other.Must("CLUSTER", "MYID"))
			return err
		})
	}
	setSlot(shard, "IMPORTING", from)
	setSlot(from, "MIGRATING", shard)

	if err := link.Redis.Set(ctx, "b", 1, 0).Err(); !errors.Is(err, errStranger) {
		t.Fatalf("the link wrote to a primary that it does not list: %v", err)
	}
	eventually(t, func() (err error) {
		if link, _, err = survey(t, d); err != nil {
			return err
		}
		return link.Redis.Set(ctx, "b", 1, 0).Err()
	})
	setSlot(shard, "NODE", shard)
	setSlot(from, "NODE", shard)
	assert.NoError(t, linkTo(t, d, c.Nodes[0], c.Nodes[1], c.Nodes[2], shard).Redis.Get(ctx, "b").Err())
}
