package shop_test

import (
	"fmt"
	"html"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
)

// cachedHome reads the home page until it is a hit, so that a later read would be stale but for an invalidation.
func (s server) cachedHome() (page string) {
	s.t.Helper()
	await(s.t, "the home page to be cached", func() bool {
		w := s.send("GET /", "")
		page = w.Body.String()
		return w.Code == 200 && strings.Contains(w.Header().Get("Cache-Status"), "hit")
	})
	return page
}

func TestHomePageChangesWithAllOfItsData(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		a, b := pair(t, source)
		admin := a.as("admin")
		reader := b.as("buyer1")
		const markup = `<script>alert("'")</script>`
		for _, c := range []struct {
			status               int
			request, body, comes string
			goes                 string
		}{
			{200, "PUT /products/4", `{"cents":12345}`, "¥123.45", "¥58.00"},
			{201, "POST /products", fmt.Sprintf(`{"category_id":8,"cents":1,"name":%q}`, markup), html.EscapeString(markup), ""},
			{200, "DELETE /products/5", "", "", "Wheat noodles"},
			{200, "PUT /categories/16", `{"shown":true}`, "Lotus mooncakes", ""},
			{200, "PUT /categories/5", `{"shown":false}`, "", "Sea salt"},
			{201, "POST /categories", `{"parent_id":6,"name":"Cocoa"}`, "Cocoa", ""},
			{200, "PUT /adverts/5", `{"status":0}`, "Festival boxes", ""},
			{201, "POST /adverts", `{"title":"Brand new"}`, "Brand new", ""},
			{200, "DELETE /adverts/3", "", "", "Spring tea"},
			{200, "PUT /dict/7", `{"remark":"只收现金"}`, "只收现金", "银行卡"},
			{201, "POST /products/1/orders", `{"units":3}`, "7 left", "10 left"},
			{200, "POST /products/1/stock", `{"units":70}`, "77 left", ""},
		} {
			before := reader.cachedHome()
			admin.call(c.status, c.request, c.body)
			after := reader.send("GET /", "").Body.String()
			if c.comes != "" && (strings.Contains(before, c.comes) || !strings.Contains(after, c.comes)) {
				t.Errorf("%s did not bring %q", c.request, c.comes)
			}
			if c.goes != "" && (!strings.Contains(before, c.goes) || strings.Contains(after, c.goes)) {
				t.Errorf("%s did not remove %q", c.request, c.goes)
			}
		}
		if page := reader.cachedHome() + admin.send("GET /admin", "").Body.String(); strings.Contains(page, markup) ||
			strings.Count(page, html.EscapeString(markup)) != 3 { // the storefront, and the admin form and its field
			t.Errorf("a product's name is not text on both pages: %s", page)
		}
		if tea := b.send("GET /?category=2", "").Body.String(); !strings.Contains(tea, "Longjing") || strings.Contains(tea, "Short-grain") {
			t.Errorf("the drinks are %s", tea)
		}
		if hidden := b.send("GET /?category=10", ""); hidden.Code != 404 {
			t.Errorf("a category under a hidden one gives %d", hidden.Code)
		}
	})
}

func outline(tree []shop.Category) string {
	var names []string
	for _, c := range tree {
		if names = append(names, c.Name); c.Children != nil {
			names[len(names)-1] += "(" + outline(c.Children) + ")"
		}
	}
	return strings.Join(names, " ")
}

func titles(t *testing.T, r reply) (all string) {
	for _, a := range data[[]shop.Advert](t, r) {
		all += a.Title + ";"
	}
	return all
}

func TestCachedReadsFollowAnotherInstancesWrites(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, source dburl.Source) {
		a, b := pair(t, source)
		admin := a.as("admin")
		equal := func(got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		categories := func(r reply) string { return outline(data[[]shop.Category](t, r)) }

		if provinces := data[[]shop.Province](t, b.warm(200, "/provinces")); len(provinces) != 31 || provinces[0].Name != "北京 Beijing" {
			t.Errorf("the provinces are %v", provinces)
		}

		equal(categories(b.warm(200, "/categories")),
			"Pantry(Staples(Rice Noodles) Seasoning(Spices Honey)) Fresh(Produce(Fruit Vegetables)) Drinks(Hot drinks(Tea Coffee))")
		equal(categories(b.warm(200, "/categories/0/children")), "Pantry Fresh Drinks")
		admin.call(200, "PUT /categories/2", `{"sort_order":0}`)
		admin.call(200, "PUT /categories/1", `{"shown":false}`)
		equal(categories(b.call(200, "GET /categories", "")), "Drinks(Hot drinks(Tea Coffee)) Fresh(Produce(Fruit Vegetables))")
		equal(categories(b.call(200, "GET /categories/0/children", "")), "Drinks Fresh")
		next := data[shop.Category](t, admin.call(201, "POST /categories", `{"name":"Bakery"}`)).ID + 1
		b.warm(404, fmt.Sprintf("/categories/%d/children", next))
		b.warm(200, "/categories/2/children")
		admin.call(201, "POST /categories", `{"parent_id":2,"name":"Juice"}`)
		equal(categories(b.call(200, "GET /categories/2/children", "")), "Juice Hot drinks")
		equal(string(b.call(200, fmt.Sprintf("GET /categories/%d/children", next), "").Data), "[]")

		admin.call(200, "DELETE /adverts/4", "")
		b.warm(200, "/adverts?position=banner")
		b.warm(200, "/adverts?position=side")
		admin.call(200, "PUT /adverts/1", `{"position":"side","title":"Moved","sort_order":0}`)
		equal(titles(t, b.call(200, "GET /adverts?position=banner", "")), "Three flash sales are on;")
		equal(titles(t, b.call(200, "GET /adverts?position=side", "")), "Moved;Spring tea has arrived;")

		user := fmt.Sprint("/users/", data[shop.User](t, admin.call(201, "POST /users", `{"name":"buyer4"}`)).ID+1)
		b.warm(404, user)
		b.warm(200, "/users")
		admin.call(201, "POST /users", `{"name":"buyer5"}`)
		equal(data[shop.User](t, b.call(200, "GET "+user, "")).Name, "buyer5")
		equal(data[[]shop.User](t, b.warm(200, "/users"))[5].Name, "buyer5")
		admin.call(200, "PUT "+user, `{"name":"buyer6"}`)
		equal(data[shop.User](t, b.call(200, "GET "+user, "")).Name, "buyer6")
		equal(data[[]shop.User](t, b.call(200, "GET /users", ""))[5].Name, "buyer6")
		admin.call(200, "DELETE "+user, "")
		b.call(404, "GET "+user, "")

		b.warm(200, "/products/4")
		admin.call(200, "PUT /products/4", `{"name":"Brown rice"}`)
		equal(data[shop.Product](t, b.call(200, "GET /products/4", "")).Name, "Brown rice")
	})
}

func TestTreeIsWarmAtStart(t *testing.T) {
	t.Parallel()
	client, _ := lardertest.New(t)
	tier := start(t, sqliteFile(t), client).call(200, "GET /categories", "").header.Get(shop.TierHeader)
	if tier != "memory" && tier != "redis" {
		t.Errorf("the first read of the tree came from tier %q, expected a hit", tier)
	}
}

// Whenever a read is made, it must agree with the clock, so a slow machine cannot fail this.
func TestAdvertsComeAndGoOnTime(t *testing.T) {
	t.Parallel()
	a, b := pair(t, sqliteFile(t))
	admin := a.as("admin")
	b.cachedHome()
	start := time.Now().Truncate(time.Second).Add(3 * time.Second)
	end := start.Add(2 * time.Second)
	admin.call(201, "POST /adverts", fmt.Sprintf(`{"title":"Brief","start_time":%q,"end_time":%q}`,
		start.In(time.FixedZone("", 8*3600)).Format(time.RFC3339), end.Format(time.RFC3339)))

	for done := false; !done; time.Sleep(25 * time.Millisecond) {
		done = time.Now().After(end.Add(200 * time.Millisecond))
		for _, s := range []server{a, b} {
			for _, request := range []string{"GET /", "GET /adverts?position=banner"} {
				began := time.Now()
				shown := strings.Contains(s.send(request, "").Body.String(), "Brief")
				ended := time.Now()
				// A read that joins a load may get what was true as that began.
				const slack = 100 * time.Millisecond
				if shown && (ended.Before(start) || began.After(end.Add(slack))) || !shown && began.After(start.Add(slack)) && ended.Before(end) {
					t.Fatalf("%s, %v after the start of a 2 s advert: shown is %v", request, began.Sub(start), shown)
				}
			}
		}
	}
}

func TestEvictingRedisClosesOnlyTheTill(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory 100mb", "maxmemory-policy allkeys-lru"}})
	source, evicting := sqliteFile(t), larder.Config{Redis: redis.URL()}
	s := start(t, source, open(t, evicting))
	s.cachedHome()
	await(t, "the policy to be named", func() bool {
		return strings.Contains(s.call(503, "POST /login", `{"name":"admin"}`).Detail, "maxmemory-policy")
	})

	lasting, _ := lardertest.New(t)
	startWith(t, source, shop.Config{Caches: open(t, evicting), Data: lasting}).as("buyer1").call(201, "POST /products/2/orders", "{}")
	if page := s.send("GET /", "").Body.String(); !strings.Contains(page, "4 left") {
		t.Errorf("after a sale the page is %s", page)
	}
}

func TestOnlyTheShopsOwnNamesAreServed(t *testing.T) {
	t.Parallel()
	client, _ := lardertest.New(t)
	s := startWith(t, sqliteFile(t), shop.Config{Caches: client, Hosts: []string{"Shop.test:8080"}})
	for host, want := range map[string]int{
		"LocalHost:8080": 200, "127.0.0.1": 200, "[::1]:8080": 200, "192.0.2.1:80": 200, "shop.test": 200, "shop.test.:81": 200,
		"rebound.test:8080": 421, "localhost.rebound.test": 421, "127.0.0.1.rebound.test": 421, "": 421,
	} {
		for _, request := range []string{"GET /", "GET /login", "GET /metrics", "PUT /dict/1"} {
			if got := s.send(request, `{"remark":"a"}`, "Host", host).Code; got != want {
				t.Errorf("%s at %q: got %d, want %d", request, host, got, want)
			}
		}
	}
}

func TestUncachedShopReadsNoCache(t *testing.T) {
	t.Parallel()
	source := sqliteFile(t)
	one, _ := lardertest.New(t)
	other, _ := lardertest.New(t)
	uncached, cached := startWith(t, source, shop.Config{Caches: one, Uncached: true}), start(t, source, other)
	for _, path := range []string{
		"/dict", "/dict/1", "/provinces", "/categories", "/categories/1/children", "/adverts?position=banner",
		"/users", "/users/1", "/products", "/products/1",
	} {
		got := uncached.call(200, "GET "+path, "")
		if want := cached.call(200, "GET "+path, ""); string(got.Data) != string(want.Data) || got.header.Get(shop.TierHeader) != "" {
			t.Errorf("%s: got %s from %q, want %s", path, got.Data, got.header.Get(shop.TierHeader), want.Data)
		}
	}
	if w := uncached.send("GET /", ""); w.Code != 200 || w.Header().Get("Cache-Status") != "" {
		t.Errorf("the home page: %d %v", w.Code, w.Header())
	}
}
