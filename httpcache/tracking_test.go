package httpcache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"html"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

// newVisit returns the request of a visitor with a distinct cookie, click id and referrer.
func newVisit(visitor int) *http.Request {
	return newRequest(fmt.Sprintf("/?gclid=Cj%08d", visitor), fmt.Sprintf("Cookie: _ga=GA1.2.%09d", visitor),
		fmt.Sprintf("Referer: https://blog.test/%d?gclid=Cj%08d", visitor, visitor))
}

func getCookie(r *http.Request, name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

// valueReaders and valueTransforms combine into the pages that use a tracking value.
var (
	valueReaders = map[string]func(*http.Request) string{
		"cookie": func(r *http.Request) string { return getCookie(r, "_ga") },
		"click":  func(r *http.Request) string { return r.URL.Query().Get("gclid") },
		"source": func(r *http.Request) string { return r.URL.Query().Get("utm_source") },
		"any click": func(r *http.Request) string {
			return r.URL.Query().Get("gclid") + r.URL.Query().Get("fbclid") + r.URL.Query().Get("msclkid")
		},
	}
	valueTransforms = map[string]func(string) string{
		"escape":   html.EscapeString,
		"upper":    strings.ToUpper,
		"sha256":   func(v string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(v))) },
		"crc32":    func(v string) string { return fmt.Sprint(crc32.ChecksumIEEE([]byte(v))) },
		"base64":   func(v string) string { return base64.StdEncoding.EncodeToString([]byte(v)) },
		"length":   func(v string) string { return strconv.Itoa(len(v)) },
		"presence": func(v string) string { return strconv.FormatBool(v != "") },
	}
)

type derivedTextKey struct{}

// In any order of visitors, each response is what the handler gives for that request. The handler takes its text from
// the request's context, where outer middleware has put it, or derives the text itself.
func TestPageThatUsesATrackingValueIsCorrect(t *testing.T) {
	t.Parallel()
	var deriveText func(*http.Request) string
	var renderCount, counterStep int
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		text, isInContext := r.Context().Value(derivedTextKey{}).(string)
		if !isInContext {
			text = deriveText(r)
		}
		renderCount += counterStep
		serveLinkPage(w, r)
		fmt.Fprintf(w, "%s\n%d", text, renderCount)
	})
	rapid.Check(t, func(rt *rapid.T) {
		draw := func(options ...string) string { return rapid.SampledFrom(options).Draw(rt, "option") }
		for _, transform := range slices.Sorted(maps.Keys(valueTransforms)) {
			assert.NoError(t, n.PurgeAll(t.Context()))
			read := valueReaders[draw(slices.Sorted(maps.Keys(valueReaders))...)]
			deriveText = func(r *http.Request) string { return valueTransforms[transform](read(r)) }
			renderCount, counterStep = 100, rapid.IntRange(0, 1).Draw(rt, "counterStep")
			usesContext := rapid.Bool().Draw(rt, "usesContext")
			for range 12 {
				query := url.Values{}
				if source := draw("", "facebook", "about", "ads", "spring sale"); source != "" {
					query.Set("utm_source", source)
				}
				if name := draw("", "gclid", "fbclid", "msclkid"); name != "" {
					query.Set(name, draw("Cj0KCQ1", "Cj0KCQ2", "IwAR01", "IwAR0123456789"))
				}
				r := newRequest(strings.TrimSuffix("/?"+query.Encode(), "?"),
					draw("", "Cookie: _ga=GA1.2.111111111.17", "Cookie: _ga=GA1.2.222222222.17", "Cookie: _ga=GA1.2.3.17; _fbp=fb.1", "Cookie: _fbp=fb.2"),
					draw("", "Referer: https://example.com/about", "Referer: https://other.test/"))
				if usesContext {
					r = r.WithContext(context.WithValue(r.Context(), derivedTextKey{}, deriveText(r)))
				}
				if actual, _, _ := strings.Cut(n.serve(r).Body.String(), "\n"); actual != linkPage+deriveText(r) {
					rt.Fatalf("%s: %s %v: body is %q, expected %q", transform, r.URL, r.Header, actual, linkPage+deriveText(r))
				}
				n.advance(time.Duration(rapid.SampledFrom([]int{0, 0, 0, 0, 0, 61}).Draw(rt, "seconds")) * time.Second)
			}
		}
	})
}

// Text that is derived from sequential ids can increase as a counter does.
func TestSequentialValuesAreNotTakenForACounter(t *testing.T) {
	t.Parallel()
	for name, transform := range valueTransforms {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), minute)
			fmt.Fprint(w, transform(r.URL.Query().Get("gclid")))
		})
		for path, newID := range []func(int) string{
			strconv.Itoa,
			func(i int) string { return fmt.Sprintf("id-%03d", i) },
			func(i int) string { return strings.Repeat("x", i) },
		} {
			for i := 4; i < 24; i++ {
				if actual := n.do(fmt.Sprintf("/%d?gclid=%s", path, newID(i))).Body.String(); actual != transform(newID(i)) {
					t.Fatalf("%s of %s is %q", name, newID(i), actual)
				}
			}
		}
	}
}

func TestValuesThatAHandlerReadsAlikeAreNoEvidence(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		render  func(string) string
		queries [2]string
	}{
		"duplicate": {valueTransforms["sha256"], [2]string{"gclid=first&gclid=1", "gclid=first&gclid=2"}},
		"escape":    {valueTransforms["sha256"], [2]string{"gclid=first", "gclid=%66irst"}},
		"case":      {func(v string) string { return valueTransforms["sha256"](strings.ToUpper(v)) }, [2]string{"gclid=first", "gclid=FIRST"}},
		"fallback":  {valueTransforms["sha256"], [2]string{"gclid=first", "fbclid=first"}},
		"empty":     {valueTransforms["sha256"], [2]string{"", "gclid="}},
		"malformed": {valueTransforms["sha256"], [2]string{"gclid=%zz", "gclid=%yy"}},
		"part":      {func(v string) string { return v[:10] }, [2]string{"gclid=1234567890.1", "gclid=1234567890.2"}},
		"default":   {func(v string) string { return cmp.Or(v, "direct") }, [2]string{"", "gclid=direct"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
				addHeaders(w.Header(), minute)
				fmt.Fprint(w, c.render(valueReaders["any click"](r)))
			})
			first := n.do(strings.TrimSuffix("/?"+c.queries[0], "?"))
			n.do("/?" + c.queries[1]).body(first.Body.String())
			n.do("/?gclid=9876543210.1").body(c.render("9876543210.1"))
		})
	}
}

func TestRenderCountForAThousandVisitors(t *testing.T) {
	t.Parallel()
	newMixedVisit := func(i int) *http.Request {
		r := newVisit(i)
		if r.Header.Del("Referer"); i%4 < 2 {
			r.URL.RawQuery, r.RequestURI = "", "/"
		}
		if i%2 == 0 {
			r.Header.Del("Cookie")
		}
		return r
	}
	newShortVisit := func(i int) *http.Request {
		return newRequest(fmt.Sprintf("/?utm_source=ads&gclid=%d", i), fmt.Sprintf("Cookie: _ga=GA1.2.%d", i))
	}
	newThreeNetworkVisit := func(i int) *http.Request {
		return newRequest(fmt.Sprintf("/?%s=Iw%08d", []string{"gclid", "fbclid", "msclkid"}[i%3], i))
	}
	// The clock of these pages advances with each render, by less than the tolerance in all.
	getTime := func(renderIndex int) time.Time { return time.Unix(4e9+58, int64(renderIndex)*1_100_000_007) }
	for _, c := range []struct {
		name        string
		newRequest  func(int) *http.Request
		getSuffix   func(h http.Header, renderIndex int) any
		renderCount int64
	}{
		{"distinct values", newVisit, nil, 2},
		{"values of several lengths", newShortVisit, nil, 2},
		{"some without cookie or click id", newMixedVisit, nil, 3},
		{"three click parameters", newThreeNetworkVisit, nil, 3},
		{"counter", newVisit, func(_ http.Header, i int) any { return 7 + i }, counterRenderCount},
		{"counter, mixed", newMixedVisit, func(_ http.Header, i int) any { return 7 + i }, counterRenderCount},
		{"time", newVisit, func(h http.Header, i int) any {
			addHeaders(h, "Date: "+getTime(i).UTC().Format(http.TimeFormat), fmt.Sprintf(`Etag: "%c"`, 'a'+i))
			return fmt.Sprint(getTime(i).Format(time.RFC3339Nano), " ", getTime(i).UnixMilli(), " in ", time.Duration(1100-i*200)*time.Microsecond)
		}, 2},
		{"per-request headers", newVisit, func(h http.Header, i int) any {
			addHeaders(h, fmt.Sprintf("X-Request-Id: %c", 'a'+i), fmt.Sprint("X-Runtime: 0.0", 9-i), fmt.Sprint("Server-Timing: db;dur=", 9-i))
			return ""
		}, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			var renderCount atomic.Int64
			n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
				var suffix any
				if c.getSuffix != nil {
					suffix = c.getSuffix(w.Header(), int(renderCount.Add(1)-1))
				}
				serveLinkPage(w, r)
				fmt.Fprint(w, suffix)
			})
			for i := range 1000 {
				n.serve(c.newRequest(i)).code(200)
			}
			n.wantCalls(c.renderCount)
		})
	}
}

func TestConcurrentVisitorsShareTheComparison(t *testing.T) {
	t.Parallel()
	n := newNode(t, serveLinkPage)
	var visitors sync.WaitGroup
	for i := range 50 {
		visitors.Go(func() { n.serve(newVisit(i)).body(linkPage) })
	}
	visitors.Wait()
	n.wantCalls(2)
}

func TestConcurrentVisitorsGetTheirOwnDerivedText(t *testing.T) {
	t.Parallel()
	render := func(r *http.Request) string { return valueTransforms["sha256"](getCookie(r, "_ga")) }
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, render(r))
	})
	var visitors sync.WaitGroup
	for i := range 50 {
		visitors.Go(func() { n.serve(newVisit(i / 2)).body(render(newVisit(i / 2))) })
	}
	visitors.Wait()
}

func TestRenderThatOutlastsTheLifetimeIsCompared(t *testing.T) {
	t.Parallel()
	var n *node
	n = newNode(t, func(w http.ResponseWriter, r *http.Request) {
		n.advance(2 * time.Minute)
		serveLinkPage(w, r)
	})
	for i := range 10 {
		n.serve(newVisit(i)).body(linkPage)
	}
	n.wantCalls(2)
}

func TestNodesShareEvidence(t *testing.T) {
	t.Parallel()
	cfg := sharedRedis(t)
	cfg.NoLease = true // a node that lost its lease would render for itself
	nodes := []*node{openNode(t, cfg, Options{}, serveLinkPage), openNode(t, cfg, Options{}, serveLinkPage)}
	for _, n := range nodes {
		assert.WaitUntil(t, "the node caches", func() bool { return n.do("/warm").hit() })
		n.calls.Store(0)
	}
	for i := range 20 {
		nodes[i%2].serve(newVisit(i)).body(linkPage)
	}
	assert.Equal(t, nodes[0].calls.Load()+nodes[1].calls.Load(), 2)
}

func TestPageThatBranchesOnPresenceIsCachedForEachSetOfNames(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, r.URL.Query().Has("gclid"))
	})
	for i := range 100 {
		n.serve(newVisit(i)).body("true")
		n.do("/", fmt.Sprint("Cookie: _ga=GA1.2.", i)).body("false")
	}
	n.wantCalls(2 + strictValueCount + strictValueCount)
}

func TestVariationIsRememberedAcrossLifetimes(t *testing.T) {
	t.Parallel()
	usesBucket := true
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, usesBucket && strings.HasSuffix(getCookie(r, "_ga"), "1"))
	})
	for _, visitors := range [][]int{{10, 11}, {20, 30, 40, 50, 21}, {31, 41, 51, 60}} {
		for _, i := range visitors {
			n.serve(newVisit(i)).body(strconv.FormatBool(i%2 == 1))
		}
		n.advance(90 * time.Second)
	}
	usesBucket = false
	n.advance(variationRetention)
	n.calls.Store(0)
	for i := range 20 {
		n.serve(newVisit(i)).body("false")
	}
	n.wantCalls(2)
}

func TestFormThatSelectsTheVisitorsSourceVaries(t *testing.T) {
	t.Parallel()
	render := func(source string) string {
		return strings.Replace("<option>google<option>facebook<option>email", ">"+source, " selected>"+source, min(len(source), 1))
	}
	for _, sources := range []string{"google facebook email google", " google facebook email ", "google  facebook other email"} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), minute)
			fmt.Fprint(w, render(r.URL.Query().Get("utm_source")))
		})
		for source := range strings.SplitSeq(sources, " ") {
			n.do(strings.TrimSuffix("/?utm_source="+source, "?utm_source=")).body(render(source))
		}
	}
}

func TestEvidenceEndsWithThePageUnlessARefreshIsEqual(t *testing.T) {
	t.Parallel()
	for control, renderCount := range map[string]int64{minute: 4, minute + ", stale-while-revalidate=600": 3} {
		var isDeployed atomic.Bool
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), control)
			if fmt.Fprint(w, "page "); isDeployed.Load() {
				fmt.Fprint(w, r.URL.Query().Get("gclid"))
			}
		})
		for i := range 6 {
			if n.serve(newVisit(i)); i == 2 {
				n.advance(2 * time.Minute)
			}
		}
		n.wantCalls(renderCount)
		isDeployed.Store(true)
		n.advance(2 * time.Minute)
		n.serve(newVisit(9))
		for i := range 4 {
			n.serve(newVisit(i)).body(fmt.Sprintf("page Cj%08d", i))
		}
	}
}

func TestSharedPageDependsOnWhatEachEqualRenderRead(t *testing.T) {
	t.Parallel()
	var banners *larder.Cache[string, *page] // this instantiation is compiled already
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		source := r.URL.Query().Get("utm_source")
		assert.Must(banners.Get(r.Context(), source))
		w.Header().Set("Cache-Tag", source)
		serveLinkPage(w, r)
	})
	banners = assert.Must(larder.New(n.client, "banners", larder.Options[string, *page]{
		TTL: time.Hour, Load: func(context.Context, string) (*page, error) { return &page{}, nil },
	}))
	for _, invalidate := range []func() error{
		func() error { return banners.Invalidate(t.Context(), "first") },
		func() error { return n.PurgeTags(t.Context(), "first") },
	} {
		n.do("/?utm_source=first")
		n.do("/?utm_source=second")
		n.do("/?utm_source=third").status("hit")
		assert.NoError(t, invalidate())
		n.do("/?utm_source=first").status("fwd=uri-miss")
	}
}

func TestRevalidatedPageIsStillCompared(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute, `Etag: "1"`)
		http.ServeContent(w, r, "page.html", time.Time{}, strings.NewReader(linkPage))
	})
	n.do("/?utm_source=facebook")
	n.advance(2 * time.Minute)
	n.do("/?utm_source=facebook").status("fwd=stale; fwd-status=304")
	for i := range 10 {
		n.do(fmt.Sprint("/?utm_source=source", i)).body(linkPage)
	}
	n.wantCalls(3)
}

func TestSetCookieCountsAsADifference(t *testing.T) {
	t.Parallel()
	for _, setsForClicks := range []bool{true, false} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("gclid") == setsForClicks {
				w.Header().Set("Set-Cookie", "source=1")
			}
			serveLinkPage(w, r)
		})
		if setsForClicks {
			n.do("/")
		}
		for i := range 6 {
			assert.Equal(t, n.serve(newVisit(i)).Header().Get("Set-Cookie") != "", setsForClicks)
		}
		assert.Equal(t, n.do("/").hit(), setsForClicks)
	}
}

func TestPageThatRepeatsTheRefererIsCorrect(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute, `Etag: "1"`)
		http.ServeContent(w, r, "page.html", time.Time{}, strings.NewReader("back to "+r.Referer()))
	})
	const mailbox = "https://mail.test/u/alice"
	n.do("/", "Referer: "+mailbox).body("back to " + mailbox)
	n.advance(2 * time.Minute)
	n.do("/", "Referer: "+mailbox).status("fwd=stale; fwd-status=304")
	n.do("/").body("back to ")
	for _, referer := range []string{"https://example.com/", "https://other.test/", mailbox, "https://example.com/"} {
		n.do("/", "Referer: "+referer).body("back to " + referer)
	}
}

func TestEvidenceIsBounded(t *testing.T) {
	t.Parallel()
	n := newNode(t, serveLinkPage)
	n.do("/")
	for i := range 2 * maxRenderCount {
		n.do(fmt.Sprintf("/?utm_%d=value", i)).body(linkPage)
	}
	stored, _ := n.pages.Peek(t.Context(), "http://example.com/")
	assert.Equal(t, len(stored.Evidence.Names), maxRenderCount-1)
	n.do("/?utm_0=other").status("hit")
	n.do("/?" + strings.Repeat("utm_a=b&", maxTrackingValues+1)).status("fwd=bypass")
}
