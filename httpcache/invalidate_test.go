package httpcache

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

// purges are the ways to invalidate the page at "/", which must have the tag "red".
var purges = map[string]func(*node) error{
	"URL":  func(n *node) error { return n.Purge(n.t.Context(), "https://EXAMPLE.com:443") },
	"tag":  func(n *node) error { return n.PurgeTags(n.t.Context(), "red") },
	"all":  func(n *node) error { return n.PurgeAll(n.t.Context()) },
	"POST": func(n *node) error { n.do("POST /"); return nil },
}

// onGet answers other methods with an empty success.
func onGet(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			h(w, r)
		}
	}
}

// shop is a site whose one page shows a price that it reads through a Larder cache.
type shop struct {
	*node
	prices *larder.Cache[string, int64]
}

func openShop(t *testing.T, cfg larder.Config, price *atomic.Int64, headers ...string) *shop {
	s := &shop{}
	s.node = openNode(t, cfg, Options{}, onGet(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("If-None-Match") == `"same"` {
			w.WriteHeader(http.StatusNotModified) // without reading the price
			return
		}
		v, err := s.prices.Get(r.Context(), "tea")
		if err != nil {
			t.Error(err)
		}
		addHeaders(w.Header(), headers...)
		fmt.Fprint(w, v, r.Header.Get("X-Shape"))
	}))
	var err error
	s.prices, err = larder.New(s.client, "prices", larder.Options[string, int64]{
		Load: func(context.Context, string) (int64, error) { return price.Load(), nil },
	})
	check(t, err)
	return s
}

func sharedRedis(t *testing.T) larder.Config {
	return larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}
}

func TestDataInvalidatesPagesOnEveryNode(t *testing.T) {
	t.Parallel()
	var price atomic.Int64
	cfg := sharedRedis(t)
	headers := []string{"Cache-Control: max-age=60, stale-while-revalidate=600", "Vary: X-Shape"}
	fleet := []*shop{openShop(t, cfg, &price, headers...), openShop(t, cfg, &price, headers...)}
	for round := range 10 {
		for _, s := range fleet {
			for _, shape := range []string{"a", "b"} {
				eventually(t, "the page is a hit", func() bool {
					return s.do("/", "X-Shape: "+shape).body(fmt.Sprint(round, shape)).hit()
				})
			}
		}
		check(t, fleet[round%2].prices.Update(t.Context(), "tea", func(context.Context) error { price.Add(1); return nil }))
	}
}

func TestSQLWriteInvalidatesPagesOnEveryNode(t *testing.T) {
	t.Parallel()
	cfg, database := sharedRedis(t), testserver.NewDatabase(t, testserver.Postgres)
	sqltest.Exec(t, database.Open(), "CREATE TABLE prices (item text PRIMARY KEY, price int)", "INSERT INTO prices VALUES ('tea', 0)")
	var nodes [2]*node
	var handles [2]*sql.DB
	for i := range nodes {
		nodes[i] = openNode(t, cfg, Options{}, func(w http.ResponseWriter, r *http.Request) {
			var price int
			check(t, handles[i].QueryRowContext(r.Context(), "SELECT price FROM prices WHERE item = $1", "tea").Scan(&price))
			addHeaders(w.Header(), minute)
			fmt.Fprint(w, price)
		})
		db, err := sqlcache.Open(nodes[i].client, database.Driver, database.DSN, sqlcache.Options{Tables: []string{"prices"}})
		check(t, err)
		handles[i] = db
		defer db.Close()
	}
	for round := range 4 {
		for _, n := range nodes {
			eventually(t, "the page is a hit", func() bool { return n.do("/").body(fmt.Sprint(round)).hit() })
		}
		sqltest.Exec(t, handles[round%2], "UPDATE prices SET price = price + 1 WHERE item = 'tea'")
	}
}

func TestRenewedPageKeepsItsDependencies(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]larder.Config{"local": {}, "Redis": sharedRedis(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var price atomic.Int64
			s := openShop(t, cfg, &price, minute, `Etag: "same"`)
			for range 2 {
				eventually(t, "the page is renewed and then a hit", func() bool {
					s.advance(2 * time.Minute)
					return strings.Contains(s.do("/").Header().Get(cacheStatus), "304") && s.do("/").hit()
				})
			}
			price.Store(7)
			check(t, s.prices.Invalidate(t.Context(), "tea"))
			s.do("/").body("7")
		})
	}
}

func TestPurgeTakesEveryVariantOnEveryNode(t *testing.T) {
	t.Parallel()
	for name, purge := range purges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var version atomic.Int64
			handler := onGet(func(w http.ResponseWriter, _ *http.Request) {
				addHeaders(w.Header(), minute, "Vary: X-Shape", "Surrogate-Key: big  red")
				fmt.Fprint(w, version.Load())
			})
			cfg := sharedRedis(t)
			a, b := openNode(t, cfg, Options{}, handler), openNode(t, cfg, Options{}, handler)
			for _, want := range []string{"0", "1", "2"} {
				for _, variant := range []string{"", "X-Shape: round", "X-Forwarded-Host: b.test"} {
					for _, url := range []string{"http://example.com/", "https://example.com/"} {
						eventually(t, "the page is a hit", func() bool { return b.do(url, variant).body(want).hit() })
					}
				}
				version.Add(1)
				check(t, purge(a))
			}
		})
	}
}

func TestPurgeNamesURLsAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	for sent, written := range map[string]string{
		"/caf%C3%A9": "/café", "/a?q=th%C3%A9%20vert": "/a?q=thé vert", "/b|c?d": "/b|c?d", "/e": "/e#part", "/f%2Fg?": "/f%2Fg?",
		"/th%c3%a9": "/thé", "/%7Eh": "/~h", "/i?q=a+b": "/i?q=a b", "/j?q=é": "/j?q=%C3%A9", "/k|l?%zz": "/k|l?%zz",
		"/c%2B%2B": "/c++", "/d++": "/d%2B%2B",
	} {
		n.do(sent)
		n.do("/other")
		check(t, n.Purge(t.Context(), "http://example.com"+written))
		if n.do(sent).hit() || !n.do("/other").hit() {
			t.Errorf("purging %s did not take %s alone", written, sent)
		}
	}
	for _, bad := range []string{"/path", "example.com/a", "ftp://example.com/", "http://u:hush@example.com/", "http://u:hush@example.com/%", "http://café.test/"} {
		if err := n.Purge(t.Context(), bad); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("Purge(%q) returned %v", bad, err)
		}
	}
}

// Whatever target a client asks for, a purge that spells it in the same way takes the page, or is refused.
func FuzzPurge(f *testing.F) {
	for _, seed := range []string{"a+b%2B?c=%zz", "/caf%c3%a9?", "a|b%2F?%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET /" + text + " HTTP/1.1\r\nHost: a\r\n\r\n")))
		if err != nil || r.RequestURI != "/"+text || strings.Contains(text, "#") { // which begins a URL's fragment
			return
		}
		n := newNode(t, numbered(minute))
		n.serve(r)
		if n.Purge(t.Context(), "http://a/"+text) == nil {
			n.serve(r).body("2")
		}
	})
}

func TestPagesArePurgedByTheirPublicHost(t *testing.T) {
	t.Parallel()
	const public = "X-Forwarded-Host: shop.test"
	page := numbered(minute)
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Redirect(w, r, "https://shop.test/a", http.StatusSeeOther)
			return
		}
		page(w, r)
	})
	n.do("http://app:3000/a", public).body("1")
	check(t, n.Purge(t.Context(), "https://shop.test/a"))
	n.do("http://app:3000/a", public).body("2")
	n.do("http://app:3000/a", public).body("2")
	n.do("POST http://app:3000/edit", public)
	n.do("http://app:3000/a", public).body("3")
	n.do("POST http://app2:3000/edit", public) // a balancer may give each node its own Host
	n.do("http://app:3000/a", public).body("4")
	n.do("POST http://app2:3000/a", public)
	n.do("http://app:3000/a", public).body("5")
}

func TestWritesInvalidate(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		line, header string
		code         int
		purged       bool
	}{
		{"PUT /a/b", "", 204, true},
		{"M-SEARCH /a/b", "", 200, true},
		{"POST /a/new", "Location: b", 303, true},
		{"POST /new", "Content-Location: https://example.com/a/b", 200, true},
		{"POST http://example.com:80/new", "Location: https://example.com/a/b", 303, true},
		{"POST http://example.com:80/new", "Location: https://example.com:80/a/b", 303, true},
		{"POST https://example.com:80/new", "Location: http://example.com/a/b", 303, true},
		{"POST http://example.com:8080/new", "Location: http://example.com/a/b", 303, false},
		{"POST http://other.test/", "Location: http://example.com/a/b", 303, false},
		{"DELETE /a/b", "", 403, false},
		{"DELETE /a/b", "", 501, false},
		{"DELETE /a/b", "", 500, true},
		{"OPTIONS /a/b", "", 200, false},
		{"PURGE /a/b", "", 200, false},
	} {
		var n *node
		n = newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), minute)
			if r.Method == http.MethodGet {
				fmt.Fprint(w, "page")
			} else {
				addHeaders(w.Header(), c.header)
				w.WriteHeader(c.code)
				w.(http.Flusher).Flush()
				// From here on the client could know that the write is done.
				if n.do("/a/b").hit() == c.purged {
					t.Errorf("%+v: purged is %v", c, !c.purged)
				}
			}
		})
		n.do("/a/b")
		n.do(c.line).code(c.code).status("fwd=method")
	}
}

// A purge that returns while the handler is running wins, whatever the handler then answers.
func TestPurgeDuringALoad(t *testing.T) {
	t.Parallel()
	for name, purge := range purges {
		for _, code := range []int{200, 304, 503} {
			t.Run(fmt.Sprint(name, code), func(t *testing.T) {
				t.Parallel()
				g, body := newGate(t), "old"
				var n *node
				n = newNode(t, onGet(func(w http.ResponseWriter, _ *http.Request) {
					addHeaders(w.Header(), "Cache-Control: max-age=60, stale-if-error=600", `Etag: "a"`, "Cache-Tag: red")
					read := body
					if n.calls.Load() == 2 {
						g.wait()
						w.WriteHeader(code)
					}
					fmt.Fprint(w, read)
				}))
				n.do("/")
				n.advance(2 * time.Minute)
				slow := n.start("/")
				await(t, g.arrived)
				body = "new"
				check(t, purge(n))
				g.open()
				switch code {
				case 304:
					slow().code(200).body("old") // its request began before the purge
				default:
					slow().code(code)
				}
				n.do("/").body("new")
			})
		}
	}
}

func TestStaleWhileRevalidate(t *testing.T) {
	t.Parallel()
	g, next := newGate(t), numbered("Cache-Control: max-age=60, stale-while-revalidate=600", "Cache-Tag: red")
	var n *node
	n = newNode(t, onGet(func(w http.ResponseWriter, r *http.Request) {
		switch n.calls.Load() {
		case 2:
			panic("a refresh must not take the process down")
		case 3:
			g.wait()
		}
		next(w, r)
	}))
	n.do("/")
	n.advance(2 * time.Minute)
	n.do("/").body("1")

	ctx, leave := context.WithCancel(t.Context())
	refreshed := make(chan reply, 1)
	go func() { refreshed <- n.serve(newRequest("/", "Range: bytes=0-").WithContext(ctx)) }()
	await(t, g.arrived)
	leave()
	n.do("/").body("1").header("Connection", "")
	g.open()
	await(t, refreshed).body("1").status("hit; detail=stale-while-revalidate").header("Connection", "close")
	n.do("/").body("2").status("hit")
	n.wantCalls(3)

	n.advance(time.Hour)
	n.do("/").body("3")
	for name, purge := range purges {
		n.advance(2 * time.Minute)
		check(t, purge(n))
		if got := n.do("/").Header().Get(cacheStatus); got != "Larder; fwd=uri-miss" {
			t.Errorf("after a purge by %s: %s", name, got)
		}
	}
}

func TestCloseEndsRefreshes(t *testing.T) {
	t.Parallel()
	var n *node
	var ended atomic.Bool
	entered := make(chan struct{})
	n = newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), "Cache-Control: max-age=0, stale-while-revalidate=600")
		if n.calls.Load() > 1 {
			close(entered)
			<-r.Context().Done()
			ended.Store(true)
		}
		fmt.Fprint(w, "page")
	})
	n.do("/")
	defer n.start("/")()
	await(t, entered)
	if n.Close(); !ended.Load() {
		t.Error("Close returned before the refresh")
	}
}

func TestStaleIfError(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		control     string
		failure     int // 0: the body is cut off
		after, want int
	}{
		{"stale-if-error=600", 500, 120, 200},
		{"stale-if-error=600", 0, 120, 200},
		{"stale-if-error=600", 500, 700, 500},
		{"stale-if-error=600", 404, 120, 404},
		{"stale-if-error=600, must-revalidate", 500, 120, 500},
		{"", 502, 70, 200},
		{"", 502, 130, 502},
		{"", 500, 70, 500},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			g := newGate(t)
			var n *node
			n = newNode(t, func(w http.ResponseWriter, _ *http.Request) {
				addHeaders(w.Header(), "Cache-Control: max-age=60, "+c.control)
				if n.calls.Load() == 1 {
					fmt.Fprint(w, "good")
					return
				}
				if g.wait(); c.failure == 0 {
					fmt.Fprint(w, "ha")
					panic(http.ErrAbortHandler)
				}
				http.Error(w, "bad", c.failure)
			})
			n.do("/")
			n.advance(time.Duration(c.after) * time.Second)
			requests := []func() reply{n.start("/"), n.start("/")}
			gather()
			g.open()
			for _, request := range append(requests, func() reply { return n.do("/") }) {
				if r := request().code(c.want); c.want == 200 {
					r.body("good")
				}
			}
		})
	}
}

// In any order of reads, writes, purges and waits, a reader gets its own variant and the current data.
func TestNoHistoryServesAnOldPage(t *testing.T) {
	t.Parallel()
	var price atomic.Int64
	s := openShop(t, larder.Config{}, &price, "Cache-Control: max-age=60, stale-while-revalidate=60", `Etag: "same"`, "Vary: X-Shape")
	rapid.Check(t, func(rt *rapid.T) {
		rt.Repeat(map[string]func(*rapid.T){
			"": func(rt *rapid.T) {
				shape := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "shape")
				cookie := rapid.SampledFrom([]string{"", "", "Cookie: id=1"}).Draw(rt, "cookie")
				if got, want := s.do("/", "X-Shape: "+shape, cookie).Body.String(), fmt.Sprint(price.Load(), shape); got != want {
					rt.Fatalf("got %q, want %q", got, want)
				}
			},
			"read":  func(*rapid.T) { s.do("HEAD /") },
			"wait":  func(rt *rapid.T) { s.advance(time.Duration(rapid.IntRange(0, 150).Draw(rt, "seconds")) * time.Second) },
			"purge": func(*rapid.T) { check(t, purges["URL"](s.node)) },
			"write": func(*rapid.T) {
				price.Add(1)
				check(t, s.prices.Invalidate(t.Context(), "tea"))
			},
		})
	})
}

func TestAWriteThatCommitsAfterItsStatusStillPurges(t *testing.T) {
	var n *node
	version := "old"
	n = newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusNoContent)
			w.(http.Flusher).Flush()
			n.do("GET /page").body("old")
			version = "new"
			return
		}
		w.Header().Set("Cache-Control", "max-age=60")
		_, _ = w.Write([]byte(version))
	})
	n.do("POST /page").code(http.StatusNoContent)
	n.do("GET /page").body("new")
}

// watchedClient calls a function as its status is written.
type watchedClient struct {
	*httptest.ResponseRecorder
	onStatus func()
}

func (w watchedClient) WriteHeader(status int) {
	w.onStatus()
	w.ResponseRecorder.WriteHeader(status)
}

func TestAWritePurgesOnceUnlessItsResponseGoesOutEarly(t *testing.T) {
	t.Parallel()
	for size, want := range map[int]int64{0: 1, maxHeld: 1, maxHeld + 1: 2} {
		var purges atomic.Int64
		count := func(ctx context.Context, op larder.Operation) (context.Context, func(error)) {
			if op.Name == "invalidate" {
				purges.Add(1)
			}
			return ctx, func(error) {}
		}
		body := strings.Repeat("x", size)
		n := openNode(t, larder.Config{Trace: count}, Options{}, func(w http.ResponseWriter, r *http.Request) {
			if addHeaders(w.Header(), minute, "Trailer: X-Sum"); r.Method == http.MethodGet {
				w.Header().Del("Trailer")
				fmt.Fprint(w, "page")
				return
			}
			w.WriteHeader(http.StatusCreated)
			addHeaders(w.Header(), "X-Sum: 4", "X-Late: 1")
			fmt.Fprint(w, body[:size/2])
			fmt.Fprint(w, body[size/2:])
		})
		n.do("/")
		client := watchedClient{httptest.NewRecorder(), func() { n.do("/").status("fwd=uri-miss") }}
		n.handler.ServeHTTP(client, newRequest("POST /"))
		reply{client.ResponseRecorder, t}.code(http.StatusCreated).body(body)
		if res := client.Result(); purges.Load() != want || res.Header.Get("X-Late") != "" || res.Trailer.Get("X-Sum") != "4" {
			t.Errorf("%d bytes: %d purges, header %v, trailer %v", size, purges.Load(), res.Header, res.Trailer)
		}
	}
}

func TestAWriteThatPanicsStillPurges(t *testing.T) {
	t.Parallel()
	page := numbered(minute)
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut { // which panics before its status
			page(w, r)
		}
		if r.Method != http.MethodGet {
			panic(http.ErrAbortHandler)
		}
	})
	write := func(line string) {
		defer func() { _ = recover() }()
		n.do(line)
	}
	n.do("/").body("1")
	write("POST /")
	n.do("/").body("3")
	write("PUT /")
	n.do("/").body("4")
}

func TestAWriteLeavesOtherCachesAbsentEntries(t *testing.T) {
	t.Parallel()
	n := newNode(t, onGet(numbered(minute)))
	tagged, err := larder.New(n.client, "tagged", larder.Options[int, int]{
		Load: func(context.Context, int) (int, error) { return 0, larder.ErrNotFound },
		Tags: func(int, int) []string { return []string{"red"} },
	})
	check(t, err)
	for range 2 {
		_, _ = tagged.Get(t.Context(), 1)
		n.do("POST /")
	}
	if loads := tagged.Stats().Loads; loads != 1 {
		t.Errorf("the absent key was loaded %d times", loads)
	}
}
