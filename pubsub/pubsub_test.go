package pubsub_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pubsub"
)

func TestMain(m *testing.M) { dt.Main(m) }

type notice struct {
	ID   int64  `json:"id"`
	Text string `json:"text"`
}

func topic(t *testing.T, c *larder.Client, name string) *pubsub.Topic[notice] {
	t.Helper()
	topic, err := pubsub.New[notice](c, name)
	dt.Check(t, err)
	return topic
}

type subscription = pubsub.Subscription[notice]

func open(t *testing.T, how func(context.Context, ...string) (*subscription, error), names ...string) *subscription {
	t.Helper()
	s, err := how(dt.Context(t), names...)
	dt.Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func expect(t *testing.T, s *subscription, channel string, id int64) {
	t.Helper()
	m, err := s.Receive(dt.Context(t))
	dt.Check(t, err)
	dt.Equal(t, m.Channel, channel)
	dt.Equal(t, m.Value.ID, id)
}

func TestChannelsAndPatterns(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, c := dt.Context(t), site.Open(t)
		here, there := topic(t, c, "n*"), topic(t, site.Open(t), "n*")
		one := open(t, here.Subscribe, "room.1", "room.1", "hall")
		twin := open(t, here.Subscribe, "room.1")
		rooms := open(t, here.SubscribePattern, "room.*")
		star := open(t, here.Subscribe, "room.*")

		dt.Check(t, topic(t, c, "news").Publish(ctx, "room.1", notice{ID: -1})) // "n*" is a name, not a pattern
		for i := range int64(50) {
			dt.Check(t, there.Publish(ctx, "room.1", notice{ID: i}))
		}
		for i := range int64(50) {
			for _, s := range []*subscription{one, twin, rooms} {
				expect(t, s, "room.1", i)
			}
		}
		dt.Check(t, twin.Close())
		_, err := twin.Receive(ctx)
		dt.Is(t, err, larder.ErrClosed)
		for i, channel := range []string{"hall", "room.1", "room.*"} {
			dt.Check(t, there.Publish(ctx, channel, notice{ID: int64(i)}))
		}
		expect(t, one, "hall", 0)
		expect(t, one, "room.1", 1)
		expect(t, rooms, "room.1", 1)
		expect(t, rooms, "room.*", 2)
		expect(t, star, "room.*", 2)

		dt.Check(t, c.Close())
		_, err = one.Receive(ctx)
		dt.Is(t, err, larder.ErrClosed)
		_, err = here.Subscribe(ctx, "x")
		dt.Is(t, err, larder.ErrClosed)
	})
}

func TestSlowSubscriberHoldsUpNobody(t *testing.T) {
	t.Parallel()
	ctx, n := dt.Context(t), topic(t, dt.Single(t).Open(t), "n")
	slow, quick := open(t, n.Subscribe, "c"), open(t, n.Subscribe, "c")
	for i := range int64(20) {
		dt.Check(t, n.Publish(ctx, "c", notice{ID: i, Text: strings.Repeat("x", 500_000)}))
		expect(t, quick, "c", i)
	}
	dt.Check(t, n.Publish(ctx, "c", notice{ID: 20}))
	expect(t, quick, "c", 20)
	_, err := slow.Receive(ctx)
	dt.Is(t, err, pubsub.ErrMissed)
	for i := int64(4); i <= 20; i++ { // the newest 8 MiB
		expect(t, slow, "c", i)
	}
}

func TestGapIsReportedInItsPlace(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testserver.Proxy, func()){
		"reset": func(p *testserver.Proxy, publish func()) {
			p.Set(testserver.Refuse)
			publish()
			p.Set(testserver.Healthy)
		},
		"silent": func(p *testserver.Proxy, publish func()) {
			p.Set(testserver.CutSubscriptions)
			publish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, testserver.RedisOptions{})
			ctx, site, proxy := dt.Context(t), dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
			here, there := topic(t, site.Via(proxy).Open(t), "n"), topic(t, site.Open(t), "n")
			s, witness := open(t, here.SubscribePattern, "*"), open(t, here.SubscribePattern, "*")
			clients := func() string { return fmt.Sprint(server.Must("client", "list", "type", "pubsub")) }
			ours := regexp.MustCompile(`(?m)^(id=\d+ ).* psub=1 `).FindStringSubmatch(clients())[1]

			dt.Check(t, there.Publish(ctx, "c", notice{ID: 1}))
			expect(t, witness, "c", 1)
			fault(proxy, func() { dt.Check(t, there.Publish(ctx, "c", notice{ID: 2})) })
			dt.Eventually(t, "the connection is given up", func() bool { return !strings.Contains(clients(), ours) })
			proxy.Set(testserver.Healthy)

			_, err := witness.Receive(ctx)
			dt.Is(t, err, pubsub.ErrMissed)
			dt.Check(t, there.Publish(ctx, "c", notice{ID: 3}))
			expect(t, s, "c", 1)
			_, err = s.Receive(ctx)
			dt.Is(t, err, pubsub.ErrMissed)
			expect(t, s, "c", 3)
		})
	}
}

func TestFailover(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (string, func()){
		"sentinel": func(t *testing.T) (string, func()) {
			s := testserver.StartSentinel(t, testserver.RedisOptions{})
			return s.URL(), func() { s.Failover() } // the old primary stays up, and answers pings
		},
		"cluster": func(t *testing.T) (string, func()) {
			c := testserver.StartCluster(t, testserver.RedisOptions{})
			return c.URL(), func() { c.PrimaryOf(c.Slot("n")).Kill() }
		},
		"cluster by command": func(t *testing.T) (string, func()) {
			c := testserver.StartCluster(t, testserver.RedisOptions{})
			return c.URL(), func() { c.Failover(c.Slot("n")) } // the old primary goes on relaying messages
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, fail := start(t)
			ctx, site := dt.Context(t), dt.At(url)
			here, there := topic(t, site.Open(t), "n"), topic(t, site.Open(t), "n")
			s := open(t, here.Subscribe, "c")
			fail()
			_, err := s.Receive(ctx)
			dt.Is(t, err, pubsub.ErrMissed)
			heard := make(chan error, 1)
			go func() {
				for errors.Is(err, pubsub.ErrMissed) {
					_, err = s.Receive(ctx)
				}
				heard <- err
			}()
			dt.Eventually(t, "a message gets through", func() bool {
				_ = there.Publish(ctx, "c", notice{}) // it fails until this node has followed too
				return len(heard) > 0
			})
			dt.Check(t, <-heard)
		})
	}
}

func TestDatabasesDoNotHearEachOther(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	zero := topic(t, site.Open(t), "n")
	site.URL += "/1"
	one := topic(t, site.Open(t), "n")
	s := open(t, one.SubscribePattern, "*")
	dt.Check(t, zero.Publish(ctx, "c", notice{ID: 0}))
	dt.Check(t, one.Publish(ctx, "c", notice{ID: 1}))
	expect(t, s, "c", 1)
}

func TestFormat1AndBadInput(t *testing.T) {
	t.Parallel()
	ctx, c := dt.Context(t), dt.Single(t).Open(t)
	n := topic(t, c, "notices")
	s := open(t, n.Subscribe, "room.1")
	dt.Check(t, c.Redis().Publish(ctx, c.Namespace()+":pubsub:{notices}:room.1", "junk").Err())
	dt.Load(t, c, "testdata/format1.json")
	_, err := s.Receive(ctx)
	dt.Is(t, err, pubsub.ErrUnreadable)
	m, err := s.Receive(ctx)
	dt.Check(t, err)
	dt.Equal(t, m.Value, notice{9007199254740993, "héllo <b>"})

	dt.Says(t, n.Publish(ctx, "c", notice{Text: "\xff"}), "UTF-8")
	dt.Says(t, n.Publish(ctx, "c", notice{Text: strings.Repeat("x", 1<<20)}), "limit")
	dt.Says(t, n.Publish(ctx, "", notice{}), "channel")
	_, err = n.Subscribe(ctx)
	dt.Says(t, err, "no channel")
	_, err = pubsub.New[chan int](c, "a{b")
	dt.Says(t, err, "no { or }")
	dt.Says(t, err, "chan int")
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx := context.Background()

	type Price struct{ Cents int }
	prices, err := pubsub.New[Price](client, "prices")
	if err != nil {
		panic(err)
	}
	sub, err := prices.SubscribePattern(ctx, "books.*")
	if err != nil {
		panic(err)
	}
	defer sub.Close()

	if err := prices.Publish(ctx, "books.42", Price{Cents: 999}); err != nil {
		panic(err)
	}
	switch m, err := sub.Receive(ctx); {
	case errors.Is(err, pubsub.ErrMissed):
		// Load the prices afresh, and go on receiving.
	case err == nil:
		fmt.Println(m.Channel, m.Value.Cents)
	}
	// Output: books.42 999
}
