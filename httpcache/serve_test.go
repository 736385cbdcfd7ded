package httpcache

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestFreshness(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute, "Age: 10", "Surrogate-Key: a", "Connection: X-Hop", "X-Hop: 1"))
	n.do("/").body("1").status("fwd=uri-miss").header("Surrogate-Key", "")
	n.advance(20 * time.Second)
	r := n.do("/").body("1").status("hit").header("X-Hop", "").header("Surrogate-Key", "").
		header("Content-Length", "1").header("Content-Type", "text/plain; charset=utf-8")
	if age := r.Header().Get("Age"); age < "30" || age > "49" {
		t.Errorf("Age is %s, want about 30", age)
	}
	n.do("/", "Cache-Control: no-cache, max-age=0", "Pragma: no-cache").body("1")
	n.advance(30 * time.Second)
	n.do("/").body("2").status("fwd=stale")
	n.do("/").body("2")
}

func TestKey(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	urls := []string{"http://a.test/", "https://a.test/", "http://b.test/", "http://a.test:81/", "http://a.test/?q", "http://a.test/x/y", "http://a.test/x%2Fy"}
	for range 2 {
		for i, url := range urls {
			n.do(url).body(fmt.Sprint(i + 1))
		}
	}
	n.do("http://A.test:80/").body("1")
	r := newRequest("/y")
	r.Host = "a.test/x"
	n.serve(r).status("fwd=bypass")
	n.do("/" + strings.Repeat("x", maxKey)).status("fwd=bypass")
}

func TestWithTTL(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.Handle("/none", numbered())
	mux.Handle("/route", WithTTL(time.Second, WithTTL(time.Hour, numbered())))
	mux.Handle("/stated", WithTTL(time.Hour, numbered(minute)))
	n := newNode(t, mux.ServeHTTP)
	n.do("/none").status("fwd=uri-miss; detail=no-lifetime")
	n.do("/route").header("Cache-Control", "")
	n.do("/stated")
	n.advance(2 * time.Minute)
	n.do("/none").body("2")
	n.do("/route").body("1")
	n.do("/stated").body("2")
	n.advance(time.Hour)
	n.do("/route").body("2")

	n.handler = WithTTL(time.Hour, n.handler)
	n.do("/none?around").body("3")
	n.do("/none?around").body("3")
}

func TestStats(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			addHeaders(w.Header(), "Cache-Control: max-age=60, stale-while-revalidate=600")
		}
		fmt.Fprint(w, "page")
	})
	for _, line := range []string{"/", "/", "/", "/uncacheable", "/uncacheable", "POST /other"} {
		n.do(line)
	}
	n.advance(2 * time.Minute)
	n.do("/")
	got := n.Stats()
	if want := (Stats{Hits: 2, Stale: 1, Misses: 3, Bypassed: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRequestDirectives(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	n.do("/", "Cache-Control: only-if-cached").code(504)
	n.do("/", "Cache-Control: no-store").body("1")
	n.do("/").body("2")
	n.do("/", "Cache-Control: only-if-cached").body("2")
}

func TestVary(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute, "Vary: accept-language, Accept-Encoding"))
	n.do("/", "Accept-Language: en, de").body("1")
	n.do("/", "Accept-Language: de, en").body("2").status("fwd=vary-miss")
	n.advance(40 * time.Second)
	n.do("/").body("3")
	n.do("/", "Accept-Language: EN,de", "Accept-Encoding: br").body("1")
	n.do("/", "Accept-Language: de", "Accept-Language: en").body("2")

	// Replacing the first variant does not lose the others.
	n.advance(30 * time.Second)
	n.do("/", "Accept-Language: en, de").body("4")
	n.do("/").body("3")
}

var text = strings.Repeat("0123456789", 300)

// file serves text as http.FileServer would.
func file(headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), headers...)
		w.Header().Set("Etag", `"v1"`)
		http.ServeContent(w, r, "a.txt", time.Unix(1e9, 0), strings.NewReader(text))
	}
}

// Each kind of request gets the same answer from a miss, a hit, and a page that cannot be stored.
func TestPartsOfAPage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		line, headers string
		code          int
		body          string
	}{
		{"HEAD /", "", 200, ""},
		{"/", `If-None-Match: "v0", W/"v1"`, 304, ""},
		{"/", `If-None-Match: "v0"`, 200, text},
		{"/", "If-Modified-Since: " + time.Unix(1e9, 0).UTC().Format(http.TimeFormat), 304, ""},
		{"/", "Range: bytes=2-4|Accept-Encoding: gzip", 206, "234"},
		{"/", `Range: bytes=-2|If-Range: "v1"`, 206, "89"},
		{"/", `Range: bytes=-2|If-Range: "v0"`, 200, text},
		{"/", "Range: bytes=5000-", 416, "invalid range: failed to overlap\n"},
	} {
		t.Run(c.line+c.headers, func(t *testing.T) {
			stored, private := newNode(t, file(minute)), newNode(t, file("Cache-Control: private"))
			for _, n := range []*node{stored, stored, private, private} {
				n.do(c.line, strings.Split(c.headers, "|")...).code(c.code).body(c.body)
			}
			stored.do("/").body(text)
			calls := stored.calls.Load()
			stored.do(c.line, strings.Split(c.headers, "|")...).code(c.code).body(c.body)
			stored.wantCalls(calls)
			private.wantCalls(2)
		})
	}
}

func TestCompression(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Accept-Encoding"); got != "gzip" {
			t.Errorf("the handler saw Accept-Encoding %q", got)
		}
		file(minute, r.URL.Query().Get("h"))(w, r)
	})
	for range 2 {
		r := n.do("/", "Accept-Encoding: gzip").header("Content-Encoding", "gzip").header("Vary", "Accept-Encoding").header("Etag", `W/"v1"`)
		r.header("Content-Length", fmt.Sprint(r.Body.Len()))
		z, err := gzip.NewReader(r.Body)
		check(t, err)
		if got, err := io.ReadAll(z); err != nil || string(got) != text {
			t.Errorf("unzipped to %.20q, %v", got, err)
		}
		n.do("/", "Accept-Encoding: gzip;q=0").body(text).header("Vary", "Accept-Encoding").header("Etag", `"v1"`)
	}
	n.wantCalls(1)
	for _, h := range []string{"Cache-Control:+no-transform", "Content-Type:+image/png"} {
		n.do("/?h="+h, "Accept-Encoding: gzip").body(text).header("Vary", "")
	}
}

// validated answers 304 to its own tag, with the headers named in the request's X-Then.
func validated(headers ...string) http.HandlerFunc {
	full := numbered(append(headers, `Etag: "v1"`)...)
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("If-None-Match") != `"v1"` {
			full(w, r)
			return
		}
		addHeaders(w.Header(), r.Header["X-Then"]...)
		w.WriteHeader(http.StatusNotModified)
	}
}

func TestRevalidation(t *testing.T) {
	t.Parallel()
	n := newNode(t, validated(minute, "X-Kept: 1", "Cache-Tag: red, blue"))
	n.do("/")
	n.advance(2 * time.Minute)
	n.do("/", "X-Then: Cache-Control: max-age=600").code(200).body("1").status("fwd=stale; fwd-status=304").header("X-Kept", "1")
	n.advance(2 * time.Minute)
	n.do("/").body("1").status("hit").header("Cache-Control", "max-age=600")
	check(t, n.PurgeTags(t.Context(), "blue"))
	n.do("/").body("2")

	n.advance(2 * time.Minute)
	n.do("/", "X-Then: Set-Cookie: id=1").body("2").header("Set-Cookie", "id=1")
	n.do("/").body("3").header("Set-Cookie", "")
}

func TestNoCacheIsValidatedForEachRequest(t *testing.T) {
	t.Parallel()
	n := newNode(t, validated("Cache-Control: no-cache"))
	n.do("/")
	n.do("/").body("1").status("fwd=stale; fwd-status=304")
	n.do("/", `If-None-Match: "v1"`).code(304)
	n.wantCalls(3)

	for range 2 {
		n.do("/", "X-Then: "+minute).body("1")
	}
	n.do("/").status("hit")
}

func TestServeFresh(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered("Cache-Control: max-age=60, stale-while-revalidate=600"))
	fresh := &node{t: t, handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !n.ServeFresh(w, r) {
			fmt.Fprint(w, "untouched ", len(w.Header()))
		}
	})}
	fresh.do("/").body("untouched 0")
	n.do("/")
	fresh.do("/").body("1")
	fresh.do("POST /").body("untouched 0")
	n.advance(2 * time.Minute)
	fresh.do("/").body("untouched 0")
	n.wantCalls(1)
}

func TestOptionsAndClose(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	for want, o := range map[string]Options{
		"LocalBytes": {LocalBytes: 100}, "MaxBody is -1": {MaxBody: -1}, "MaxBody is 8": {MaxBody: 8 << 20}, `"pages"`: {},
	} {
		if _, err := New(n.client, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error naming %s", o, err, want)
		}
	}
	n.do("/").body("1")
	n.Close()
	n.do("/").body("2")
	n.do("/").body("3")
}

func TestHandlerAppliedTwice(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	n.handler = n.Handler(n.handler)
	n.do("/").body("1").status("fwd=uri-miss")
	n.do("/").body("1").status("hit")
}

func TestPageBuiltFromAnother(t *testing.T) {
	t.Parallel()
	var n *node
	part := numbered(minute)
	n = newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/part" {
			part(w, r)
			return
		}
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, "<", n.serve(newRequest("/part").WithContext(r.Context())).Body, ">")
	})
	n.do("/").body("<1>")
	n.do("/").status("hit")
	check(t, n.Purge(t.Context(), "http://example.com/part"))
	n.do("/").body("<2>")
}
