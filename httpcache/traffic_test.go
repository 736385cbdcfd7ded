package httpcache

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"pgregory.net/rapid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

const linkPage = `<a href="https://www.facebook.com/shop">facebook</a> <a href="https://example.com/about">about</a>`

func serveLinkPage(w http.ResponseWriter, _ *http.Request) {
	addHeaders(w.Header(), minute)
	fmt.Fprint(w, linkPage)
}

func TestMarketingTrafficSharesOnePage(t *testing.T) {
	t.Parallel()
	// The first visitor's referrer and source are in the page by chance in the second case.
	for first, renderCount := range map[int]int64{0: 2, 1: 3} {
		n := newNode(t, serveLinkPage)
		for i := first; i < 1000; i++ {
			referrer := []string{fmt.Sprint("https://blog.test/", i), "https://www.facebook.com/", "https://example.com/about"}[i%3]
			target := fmt.Sprintf("/?utm_source=%s&page=2&%s=Iw%08d", []string{"newsletter", "facebook"}[i%2], []string{"gclid", "fbclid"}[i%2], i)
			n.do(target, "Referer: "+referrer, fmt.Sprintf("Cookie: _ga=GA1.2.%09d.17; _ga_AB=GS1.%d; _fbp=fb.1.%d", i, i, i)).body(linkPage)
		}
		n.wantCalls(renderCount)
	}
}

func TestRefererThatIsOneOfThePagesLinksMakesNoVariant(t *testing.T) {
	t.Parallel()
	n := newNode(t, serveLinkPage)
	for i, referrer := range []string{"https://example.com/about", "", "https://example.com/about", "https://other.test/", "https://www.facebook.com/shop"} {
		assert.Equal(t, n.do("/", "Referer: "+referrer).hit(), i == 2 || i == 4)
	}
}

// However many of the visitors' values are in a page by chance, the renders do not grow with the visitors.
func TestChanceMatchesCostABoundedNumberOfRenders(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		serveLinkPage(w, r)
		fmt.Fprint(w, ` google email social 1 <a href="https://partner.test/?utm_source=shop">`)
	})
	rapid.Check(t, func(rt *rapid.T) {
		assert.NoError(t, n.PurgeAll(t.Context()))
		drawCycle := func(options ...string) []string {
			return rapid.SliceOfN(rapid.SampledFrom(options), 1, 3).Draw(rt, "cycle")
		}
		sources, media, clicks := drawCycle("google", "facebook"), drawCycle("email", "social"), drawCycle("gad_source=1&gclid", "fbclid")
		referrers := drawCycle("https://example.com/about", "https://www.facebook.com/shop")
		const warmUpCount, cycleLength = 24, 6
		for i := range warmUpCount + cycleLength {
			if i == warmUpCount {
				n.calls.Store(0)
			}
			pick := func(cycle []string) string { return cycle[i%len(cycle)] }
			n.do(fmt.Sprintf("/?utm_source=%s&utm_medium=%s&%s=Iw%08d", pick(sources), pick(media), pick(clicks), i), "Referer: "+pick(referrers))
		}
		if renderCount := n.calls.Load(); renderCount > 0 {
			rt.Fatalf("%d renders after %d visitors", renderCount, warmUpCount)
		}
	})
}

func TestManyAnalyticsCookiesShareOnePage(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, "true 1 ", r.URL.Path)
	})
	for visitor := range 5 {
		cookies := "Cookie: s_cc=true; _gat=1; sbjs_session=cpg%3Dhttps%3A%2F%2Fexample.com%2Fitem%2F87654321"
		for i := range 40 {
			cookies += fmt.Sprintf("; _ga_%d=GS2.1.s17%08d$o1$t17%08d$h%09d", i, visitor, i, visitor)
		}
		n.do("/item/87654321", cookies)
	}
	n.wantCalls(2)
}

func TestLoginCookieHiddenInAnAnalyticsCookieIsACredential(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	for _, cookies := range []string{"_ga=1, sid=2", "_ga=1,sid=2", "_ga=1 sid=2", "_ga_a sid=2"} {
		n.do("/", "Cookie: "+cookies).status("fwd=uri-miss; detail=credentials")
	}
}

func TestResponseToTrackingParamsDoesNotReachOtherVisitors(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if addHeaders(w.Header(), minute); r.URL.RawQuery != "" {
			http.Redirect(w, r, "/", http.StatusMovedPermanently)
		}
		fmt.Fprint(w, "page")
	})
	n.do("/?fbclid=IwAR01").code(301)
	n.do("/").code(200)
}

func TestPurgeIgnoresTrackingParams(t *testing.T) {
	t.Parallel()
	n := newNode(t, onGet(numbered(minute)))
	n.do("/?a=b&gclid=first").body("1")
	assert.NoError(t, n.Purge(t.Context(), "http://example.com/?a=b"))
	n.do("/?a=b&gclid=first").body("2")
	n.do("POST /?utm_medium=email&a=b")
	n.do("/?a=b&gclid=first").body("3")
	n.do("/?a=b&gclid=third;a=c").body("4")
}

func TestCookieAndParamOptions(t *testing.T) {
	t.Parallel()
	o := Options{IgnoreCookies: []string{"stats_*"}, IgnoreParams: []string{"ref"}, BypassCookies: []string{"login"}}
	n := openNode(t, larder.Config{}, o, serveLinkPage)
	n.do("/?ref=a", "Cookie: stats_id=a")
	n.do("/?ref=b", "Cookie: stats_id=b")
	n.do("/?ref=c", "Cookie: stats_id=c;").status("hit")
	n.do("/?ref=b", "Cookie: _ga=c; cart=d").status("fwd=uri-miss; detail=credentials")

	n = openNode(t, larder.Config{}, o, numbered(publicMinute))
	n.do("/").body("1")
	for _, name := range []string{"login", "session", "__Host-session", "wordpress_logged_in_ab"} {
		n.do("/", "Cookie: _ga=a; "+name+"=b").status("fwd=bypass")
	}
	n.do("/", "Cookie: cart=a; login=").body("1")
	_, err := New(n.client, Options{Name: "other", BypassCookies: []string{"login=1"}})
	assert.ErrorContains(t, err, "BypassCookies", "login=1")
}

// No parameter is lost or invented, and splitting again removes nothing.
func FuzzSplitTarget(f *testing.F) {
	f.Add("a=1&utm_source=b&&gclid;c")
	rules := assert.Must(newRequestRules(Options{}))
	f.Fuzz(func(t *testing.T, query string) {
		page, pairs := rules.splitTarget("/?" + query)
		again, _ := rules.splitTarget(page)
		assert.Equal(t, again, page)
		if kept, found := strings.CutPrefix(page, "/?"); found {
			pairs = append(pairs, strings.Split(kept, "&")...)
		}
		assert.Equal(t, slices.Equal(slices.Sorted(slices.Values(pairs)), slices.Sorted(strings.SplitSeq(query, "&"))), true)
	})
}

func TestHandlersCompressionIsKept(t *testing.T) {
	t.Parallel()
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	assert.Must(io.WriteString(compressor, text))
	assert.NoError(t, compressor.Close())
	for _, c := range []struct {
		control     string
		maxBody     int
		renderCount int64
	}{{"private", 0, 4}, {"max-age=60", len(text) - 1, 4}, {"max-age=60", 0, 1}, {"max-age=60, no-transform", 0, 2}} {
		n := openNode(t, larder.Config{}, Options{MaxBody: c.maxBody}, func(w http.ResponseWriter, r *http.Request) {
			if addHeaders(w.Header(), "Cache-Control: "+c.control); strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
				w.Header().Set("Content-Encoding", "gzip")
				fmt.Fprint(w, compressed.String())
			} else {
				fmt.Fprint(w, text)
			}
		})
		for range 2 {
			n.do("/", "Accept-Encoding: gzip, br").body(compressed.String()).header("Content-Encoding", "gzip")
			n.do("/").body(text).header("Content-Encoding", "")
		}
		n.wantCalls(c.renderCount)
	}
}

func TestSlowClientsHoldABoundedNumberOfPages(t *testing.T) {
	t.Parallel()
	const localBytes, pageBytes, pageCount = 4 << 20, 512 << 10, 6
	body := strings.Repeat("\x00", pageBytes)
	n := openNode(t, larder.Config{}, Options{LocalBytes: localBytes}, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute, fmt.Sprint("Content-Length: ", pageBytes))
		fmt.Fprint(w, body)
	})
	for i := range pageCount {
		n.do(fmt.Sprint("/", i))
	}
	g := newGate(t)
	var clients sync.WaitGroup
	for i := range 2 * pageCount {
		clients.Go(func() {
			client := stalled{httptest.NewRecorder(), g}
			n.handler.ServeHTTP(client, newRequest(fmt.Sprint("/", i%pageCount)))
			reply{client.ResponseRecorder, t}.body(body)
		})
		await(t, g.arrived)
	}
	assert.Equal(t, n.Stats().Hits, 2*localBytes/2/pageBytes)
	g.open()
	clients.Wait()
	assert.Equal(t, n.sending.freeBytes, localBytes/2)
}

// A compressed response is small, but its page also holds the decoded body.
func TestDecodedBodiesOfSlowClientsCountAgainstTheBudget(t *testing.T) {
	t.Parallel()
	const localBytes, pageBytes = 4 << 20, 900 << 10
	compressed := compress(http.Header{"Content-Type": {"text/plain"}}, make([]byte, pageBytes))
	n := openNode(t, larder.Config{}, Options{LocalBytes: localBytes}, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute, "Content-Type: text/plain", "Content-Encoding: gzip")
		fmt.Fprint(w, compressed)
	})
	g := newGate(t)
	var clients sync.WaitGroup
	var pageCount atomic.Int64
	for i := range 8 {
		clients.Go(func() {
			client := stalled{httptest.NewRecorder(), g}
			n.handler.ServeHTTP(client, newRequest(fmt.Sprint("/", i), "Accept-Encoding: gzip"))
			if (reply{client.ResponseRecorder, t}).body(compressed).Header().Get(cacheStatus) == "Larder; fwd=uri-miss" {
				pageCount.Add(1)
			}
		})
		await(t, g.arrived)
	}
	g.open()
	clients.Wait()
	assert.Equal(t, pageCount.Load(), localBytes/pageBytes)
	assert.Equal(t, n.headroom.Load(), localBytes/2)
}

func TestSlowClientOfARelayedResponseDoesNotRetainTheStoredPage(t *testing.T) {
	t.Parallel()
	for name, header := range map[string]string{"passed": "Cookie: cart=1", "stale": "X-Then: private"} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
				addHeaders(w.Header(), minute, `Etag: "1"`, "Cache-Control: "+r.Header.Get("X-Then"))
				fmt.Fprint(w, text)
			})
			n.do("/")
			n.advance(2 * time.Minute)
			stored, _ := n.pages.Peek(t.Context(), "http://example.com/")
			assert.Equal(t, stored.Body, text)
			reference := weak.Make(stored)
			g := newGate(t)
			var client sync.WaitGroup
			client.Go(func() { n.handler.ServeHTTP(stalled{httptest.NewRecorder(), g}, newRequest("/", header)) })
			await(t, g.arrived)
			assert.NoError(t, n.Purge(t.Context(), "http://example.com/"))
			eventually(t, "the page is collected", func() bool {
				n.do("/")
				runtime.GC()
				return reference.Value() == nil
			})
			g.open()
			client.Wait()
		})
	}
}
