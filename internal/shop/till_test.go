package shop_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
	"github.com/larder-go/larder/lock"
)

func TestSessionIsSharedAndFollowsTheAccount(t *testing.T) {
	t.Parallel()
	a, b := pair(t, sqliteFile(t))
	admin, here := a.as("admin"), a.as("buyer1")
	there := here.on(b)
	here.call(200, "PUT /me", `{"province":33}`)
	cookie := assert.Must(http.ParseSetCookie(a.call(200, "POST /login", `{"name":"buyer2"}`).header.Get("Set-Cookie")))
	assert.Equal(t, cookie.SameSite, http.SameSiteStrictMode)
	if v := data[shop.Visitor](t, there.call(200, "GET /me", "")); v.User == nil || v.User.Name != "buyer1" || v.Province != 33 {
		t.Errorf("the other instance sees %+v", v)
	}
	if page := there.cachedHome(); strings.Contains(page, "buyer1") {
		t.Error("the shared page names a visitor")
	}

	there.call(403, "PUT /products/4", `{"cents":1}`)
	admin.call(200, "PUT /users/2", `{"role":"admin"}`)
	there.call(200, "PUT /products/4", `{"cents":1}`)
	admin.call(200, "DELETE /users/2", "")
	there.call(401, "PUT /products/4", `{"cents":2}`)

	admin.on(b).call(200, "POST /logout", "")
	admin.call(401, "PUT /products/4", `{"cents":3}`)
}

func TestFlashSale(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		a, b := pair(t, source)
		admin := a.as("admin")
		buyers := []server{a.as("buyer1"), b.as("buyer2"), b.as("buyer3")}

		var crowd sync.WaitGroup
		var bought atomic.Int64
		for i := range 30 {
			crowd.Go(func() {
				switch w := buyers[i%3].send("POST /products/2/orders", "{}"); w.Code {
				case 201:
					bought.Add(1)
				case 409:
				default:
					t.Errorf("an order got %d %s", w.Code, w.Body)
				}
			})
		}
		crowd.Wait()
		var orders int
		must(t, connect(t, source).QueryRowContext(t.Context(), `SELECT COUNT(*) FROM shop_order`).Scan(&orders))
		if p := data[shop.Product](t, a.call(200, "GET /products/2", "")); bought.Load() != 5 || orders != 5 || p.Stock != 0 || p.Sold != 5 {
			t.Errorf("of five units %d were bought in %d orders, leaving %+v", bought.Load(), orders, p)
		}

		admin.call(409, "POST /products/2/orders", "{}")
		admin.call(200, "POST /products/2/stock", `{"units":10}`)
		for _, instance := range []server{admin, admin.on(b)} { // a retry counts once
			await(t, "the delivery to be heard of", func() bool {
				return instance.send("POST /products/2/orders", `{"request_id":"r1","units":3}`).Code == 201
			})
		}
		if got := admin.call(409, "POST /products/2/orders", "{}").Message; !strings.Contains(got, "at most 3") {
			t.Errorf("a fourth unit gave %q", got)
		}
		admin.call(201, "POST /products/1/orders", `{"request_id":"r1"}`)
		await(t, "the ranking", func() bool {
			ranks := data[[]shop.Rank](t, b.call(200, "GET /ranking", ""))
			return len(ranks) == 2 && ranks[0].Product.ID == 2 && ranks[0].Units == 8 && ranks[0].Product.Stock == 7 && ranks[1].Units == 1
		})
	})
}

func TestNewRedisSellsNothingTwice(t *testing.T) {
	t.Parallel()
	source := sqliteFile(t)
	first := open(t, larder.Config{Redis: lastingRedis(t)})
	start(t, source, first).as("buyer1").call(201, "POST /products/3/orders", `{"request_id":"r1","units":1}`)

	second := open(t, larder.Config{Redis: lastingRedis(t)})
	s := start(t, source, second)
	if ranks := data[[]shop.Rank](t, s.call(200, "GET /ranking", "")); len(ranks) != 1 || ranks[0].Units != 1 {
		t.Errorf("the ranking is %+v, expected one product with 1 unit", ranks)
	}
	assert.WaitUntil(t, "the job has counted the sale", func() bool { return data[shop.Report](t, s.call(200, "GET /report", "")).Units == 1 })
	buyer := s.as("buyer2") // Redis offers two units, and the database has one
	buyer.call(409, "POST /products/3/orders", `{"units":2}`)
	if got := buyer.call(409, "POST /products/3/orders", `{"units":2}`).Message; got != "sold out" {
		t.Errorf("Redis still offers two units, and left it to the database to say %q", got)
	}
	await(t, "the last unit to be sold", func() bool { return buyer.send("POST /products/3/orders", "{}").Code == 201 })
	buyer.call(409, "POST /products/3/orders", "{}")
	if p := data[shop.Product](t, s.call(200, "GET /products/3", "")); p.Stock != 0 || p.Sold != 2 {
		t.Errorf("two units came to %+v", p)
	}
}

func TestLostDataIsNotReportedAsNone(t *testing.T) {
	t.Parallel()
	client, _ := lardertest.New(t)
	dataClient := open(t, larder.Config{Redis: lastingRedis(t)})
	// While this lock is held, the job repairs nothing.
	locker := assert.Must(lock.New(t.Context(), dataClient))
	defer locker.Close()
	assert.NoError(t, locker.Do(t.Context(), "job", func(ctx context.Context, _ int64) error {
		buyer := startWith(t, sqliteFile(t), shop.Config{Caches: client, Data: dataClient}).as("buyer1")
		buyer.call(201, "POST /products/1/orders", "{}")
		keys := assert.Must(dataClient.Redis().Keys(ctx, "*ranking*").Result())
		keys = append(keys, assert.Must(dataClient.Redis().Keys(ctx, "*product-2*").Result())...)
		assert.NoError(t, dataClient.Redis().Del(ctx, keys...).Err())

		assert.Equal(t, len(data[[]shop.Rank](t, buyer.call(200, "GET /ranking", ""))), 1)
		assert.Equal(t, buyer.call(409, "POST /products/2/orders", "{}").Message, "no unit is available at the moment; try again shortly")
		return nil
	}))
}

func TestOneInstanceRunsTheJobUntilItStops(t *testing.T) {
	t.Parallel()
	source, config := sqliteFile(t), larder.Config{Redis: lastingRedis(t)}
	report := func(s server) shop.Report { return data[shop.Report](t, s.call(200, "GET /report", "")) }
	first, err := shop.New(t.Context(), shop.Config{DB: migrated(t, source), DSN: source.DSN, Caches: open(t, config), Instance: "a"})
	must(t, err)
	stop := sync.OnceValue(first.Close)
	defer stop() //nolint:errcheck // checked below
	await(t, "the first run", func() bool { return report(server{t: t, Service: first}).Runs > 0 })

	b := startWith(t, source, shop.Config{Caches: open(t, config), Instance: "b"})
	runs := report(b).Runs
	await(t, "the next run", func() bool { return report(b).Runs > runs })
	if r := report(b); r.Instance != "a" {
		t.Errorf("while a holds the lock, the report is %+v", r)
	}
	must(t, stop())
	await(t, "b to take over", func() bool { return report(b).Instance == "b" })
}

func TestTillOpensOnceRedisIsUp(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy noeviction"}})
	redis.Kill()
	s := start(t, sqliteFile(t), open(t, larder.Config{Redis: redis.URL()}))
	s.call(503, "GET /me", "")
	redis.Restart()
	s.as("buyer1").call(201, "POST /products/1/orders", "{}")
}

func TestNoticesReachAnotherInstance(t *testing.T) {
	t.Parallel()
	a, b := pair(t, sqliteFile(t))
	events := openNoticeStream(t, b)

	const text = "打折\n\nevent: forged"
	a.call(200, "POST /publish/news", fmt.Sprintf(`{"text":%q}`, text))
	assert.Equal(t, readNotice(t, events), shop.Notice{Channel: "news", Text: text})
	a.as("buyer1").call(201, "POST /products/3/orders", "{}")
	assert.Equal(t, readNotice(t, events), shop.Notice{Channel: "orders", Text: "Peaches, box of six: 1 sold, 1 left"})

	b.EndStreams()
	_, err := io.ReadAll(events)
	must(t, err)
}
