package store_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/store"
)

func TestMain(m *testing.M) { dt.Main(m) }

type user struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

// open also returns a check of a call's results, as printed and without a nil error.
func open(t *testing.T, site dt.Site) (*store.Store, func(want string) func(...any)) {
	t.Helper()
	s, err := store.New(t.Context(), site.Open(t))
	dt.Check(t, err)
	return s, func(want string) func(...any) {
		return func(got ...any) {
			t.Helper()
			dt.Equal(t, fmt.Sprintln(got...), want+" <nil>\n")
		}
	}
}

func TestValuesAndTTLs(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		s, is := open(t, site)
		ctx, v := t.Context(), store.NewValue[user](s, "user:1")
		is("{0 } false")(v.Get(ctx))
		is("0s false")(v.TTL(ctx))
		is("false")(v.Expire(ctx, time.Hour))
		is("true")(v.SetIfAbsent(ctx, user{1, "a"}, time.Hour))
		is("false")(v.SetIfAbsent(ctx, user{2, "b"}, 0))
		is("{1 a} true")(v.Get(ctx))
		ttl, ok, err := v.TTL(ctx)
		is("1h0m0s true")(ttl.Round(10*time.Minute), ok, err)
		is("true")(v.Persist(ctx))
		is(store.Forever.String() + " true")(v.TTL(ctx))
		is("{1 a} true")(v.Take(ctx))
		is("false")(v.Exists(ctx))
		dt.Check(t, v.Set(ctx, user{}, store.Forever))
		is("true")(v.Expire(ctx, time.Nanosecond))
		dt.Eventually(t, "it expires", func() bool { ok, err := v.Exists(ctx); return !ok && err == nil })

		c := store.NewCounter(s, "hits")
		is("9223372036854775806")(c.Add(ctx, math.MaxInt64-1))
		is("9223372036854775805")(c.Add(ctx, -1))
		is("9223372036854775805 true")(c.Get(ctx))
		is("true")(c.Delete(ctx))
	})
}

func TestCollections(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		s, is := open(t, site)
		ctx := t.Context()
		h := store.NewHash[int](s, "h")
		dt.Check(t, errors.Join(h.Set(ctx, "a", 1), h.Set(ctx, "\xff", 2)))
		is("6")(h.Add(ctx, "a", 5))
		is("2 true")(h.Get(ctx, "\xff"))
		is("0 false")(h.Get(ctx, "z"))
		is("1")(h.Remove(ctx, "\xff", "z"))
		is("0")(h.Remove(ctx))
		is("map[a:6]")(h.All(ctx))
		is("1")(h.Len(ctx))

		l := store.NewList[int](s, "l")
		is("0 false")(l.PopFront(ctx))
		dt.Check(t, errors.Join(l.PushBack(ctx, 3, 4, 5), l.PushFront(ctx, 2, 1), l.PushBack(ctx), l.Trim(ctx, 0, -2)))
		is("[1 2 3 4]")(l.Range(ctx, 0, -1))
		is("1 true")(l.PopFront(ctx))
		is("4 true")(l.PopBack(ctx))
		is("2")(l.Len(ctx))

		set := store.NewSet[user](s, "s")
		is("2")(set.Add(ctx, user{1, "a"}, user{2, "b"}, user{1, "a"}))
		is("1")(set.Remove(ctx, user{2, "b"}))
		is("true")(set.Has(ctx, user{1, "a"}))
		is("false")(set.Has(ctx, user{2, "b"}))
		is("[{1 a}]")(set.All(ctx))
		is("1")(set.Len(ctx))

		z := store.NewSortedSet[string](s, "z")
		dt.Check(t, errors.Join(z.Set(ctx, "a", 0.1), z.Set(ctx, "b", 2), z.Set(ctx, "c", 3)))
		is("4.5")(z.Add(ctx, "b", 2.5))
		is("[{b 4.5} {c 3}]")(z.Top(ctx, 0, 2))
		is("[{a 0.1}]")(z.Top(ctx, 2, 5))
		is("[{a 0.1} {c 3}]")(z.Between(ctx, math.Inf(-1), 3))
		is("1 true")(z.Rank(ctx, "c"))
		is("0 false")(z.Rank(ctx, "x"))
		is("0.1 true")(z.Score(ctx, "a"))
		is("1")(z.Remove(ctx, "a"))
		is("0 false")(z.Score(ctx, "a"))
		is("2")(z.Len(ctx))
	})
}

func TestMulti(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		s, is := open(t, site)
		ctx := t.Context()
		v, c, h := store.NewValue[string](s, "{u}v"), store.NewCounter(s, "{u}c"), store.NewHash[int](s, "{u}h")
		l, set, z := store.NewList[int](s, "{u}l"), store.NewSet[int](s, "{u}s"), store.NewSortedSet[int](s, "{u}z")
		var sum, field *int64
		dt.Check(t, s.Multi(ctx, func(tx *store.Tx) {
			v.In(tx).Set("a", time.Hour)
			v.In(tx).Persist()
			set.In(tx).Add()
			sum = c.In(tx).Add(2)
			c.In(tx).Expire(time.Hour)
			h.In(tx).Set("a", 1)
			field = h.In(tx).Add("b", 3)
			h.In(tx).Remove("a")
			l.In(tx).PushBack(2, 3)
			l.In(tx).PushFront(1)
			l.In(tx).Trim(0, 1)
			set.In(tx).Add(1, 2)
			set.In(tx).Remove(1)
			z.In(tx).Set(1, 1)
			z.In(tx).Add(2, 5)
			z.In(tx).Remove(1)
		}))
		dt.Equal(t, [2]int64{*sum, *field}, [2]int64{2, 3})
		is("false")(v.Persist(ctx))
		is("true")(c.Persist(ctx))
		is("map[b:3]")(h.All(ctx))
		is("[1 2]")(l.Range(ctx, 0, -1))
		is("[2]")(set.All(ctx))
		is("[{2 5}]")(z.Top(ctx, 0, 9))

		dt.Says(t, s.Multi(ctx, func(tx *store.Tx) {
			c.In(tx).Delete()
			v.In(tx).Set("\xff", 0)
		}), "UTF-8")
		is("2 true")(c.Get(ctx))
		dt.Check(t, s.Multi(ctx, func(*store.Tx) {}))

		err := s.Multi(ctx, func(tx *store.Tx) {
			c.In(tx).Delete()
			store.NewCounter(s, "{other}").In(tx).Add(1)
		})
		if t.Name() == "TestMulti/cluster" {
			dt.Says(t, err, "hash tag")
			is("true")(c.Exists(ctx))
		} else {
			is("false")(c.Exists(ctx))
		}
	})
}

func TestFormat1AndBadInput(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), dt.Single(t)
	s, is := open(t, site)
	c := site.Open(t)
	dt.Load(t, c, "testdata/format1.json")
	v := store.NewValue[user](s, "value")
	is("{9007199254740993 é <b>} true")(v.Get(ctx))
	is("map[id:9007199254740993 name:é <b>] true")(store.NewValue[any](s, "value").Get(ctx))
	is("42")(store.NewCounter(s, "counter").Add(ctx, 1))
	is("map[field:{1 a}]")(store.NewHash[user](s, "hash").All(ctx))
	is("[1 2]")(store.NewList[int](s, "list").Range(ctx, 0, -1))
	is("true")(store.NewSet[string](s, "set").Has(ctx, "é <b>"))
	is("1.5 true")(store.NewSortedSet[user](s, "sorted").Score(ctx, user{1, "a"}))

	dt.Check(t, v.Set(ctx, user{1, "<"}, 0))
	dt.Says(t, v.Set(ctx, user{}, -time.Second), "TTL")
	_, err := v.Expire(ctx, 0)
	dt.Says(t, err, "TTL")
	is(`{"id":1,"name":"<"}`)(c.Redis().Get(ctx, v.Name()).Result())
	_, err = store.NewList[int](s, "value").Len(ctx)
	dt.Says(t, err, "WRONGTYPE")
	dt.Says(t, s.Multi(ctx, func(tx *store.Tx) {
		store.NewCounter(s, "counter").In(tx).Add(1)
		store.NewList[int](s, "value").In(tx).PushBack(1)
	}), `rpush "`+v.Name()+`": WRONGTYPE`)
	_, err = store.NewHash[user](s, "hash").Add(ctx, "visits", 1)
	dt.Says(t, err, "could not read the sum")
	is("map[field:{1 a}]")(store.NewHash[user](s, "hash").All(ctx))
	_, err = store.NewSortedSet[user](s, "sorted").Top(ctx, 0, 0)
	dt.Says(t, err, "limit")

	// A pop that cannot be read loses nothing.
	_, _, err = store.NewList[func()](s, "list").PopFront(ctx)
	dt.Says(t, err, "func()")
	_, _, err = store.NewList[string](s, "list").PopFront(ctx)
	unreadable, ok := errors.AsType[*store.UnreadableError](err)
	dt.Equal(t, ok && unreadable.JSON == "1", true)
}

func TestRefusesAServerThatEvictsKeysWithATTL(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy volatile-lru"}})
	_, err := store.New(t.Context(), dt.At(server.URL()).Open(t))
	dt.Says(t, err, "maxmemory-policy is volatile-lru")
}

func TestLostReplyIsNotRepeated(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.RedisOptions{})
	ctx, site, proxy := t.Context(), dt.At(cluster.URL()), testserver.NewProxy(t, cluster.Addrs()...)
	direct, is := open(t, site)
	s, _ := open(t, site.Via(proxy))
	for name, add := range map[string]func(store.Counter) error{
		"alone": func(c store.Counter) error { _, err := c.Add(ctx, 1); return err },
		"multi": func(c store.Counter) error { return s.Multi(ctx, func(tx *store.Tx) { c.In(tx).Add(1) }) },
	} {
		c, watched := store.NewCounter(s, name), store.NewCounter(direct, name)
		dt.Check(t, add(c))
		proxy.Set(testserver.CutReplies)
		done := make(chan error)
		go func() { done <- add(c) }()
		dt.Eventually(t, "it has run", func() bool { n, _, _ := watched.Get(ctx); return n == 2 })
		proxy.Reset()
		proxy.Set(testserver.Healthy)
		dt.Says(t, dt.Await(t, done), "store:")
		is("2 true")(watched.Get(ctx))
	}
}

func Example() {
	client, stop := dt.Example()
	defer stop()
	ctx := context.Background()

	s, err := store.New(ctx, client)
	if err != nil {
		panic(err)
	}
	ranking := store.NewSortedSet[string](s, "{sales}:ranking")
	total := store.NewCounter(s, "{sales}:total")

	err = s.Multi(ctx, func(tx *store.Tx) {
		ranking.In(tx).Add("tea", 3)
		ranking.In(tx).Add("jam", 5)
		total.In(tx).Add(8)
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(ranking.Top(ctx, 0, 10))
	fmt.Println(total.Get(ctx))
	// Output:
	// [{jam 5} {tea 3}] <nil>
	// 8 true <nil>
}

func Example_twoServers() {
	ctx := context.Background()

	caches, err := larder.Open(ctx, larder.Config{Redis: "redis://cache.internal"}) // allkeys-lru
	if err != nil {
		panic(err)
	}
	defer caches.Close()
	data, err := larder.Open(ctx, larder.Config{Redis: "redis://data.internal"}) // noeviction
	if err != nil {
		panic(err)
	}
	defer data.Close()

	s, err := store.New(ctx, data)
	fmt.Println(s, err)
}
