package httpcache

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
)

// Each rule holds alone, under a route's TTL, between requests that are coalesced and between those that are not.
func TestNothingPrivateIsShared(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ first, others, response string }{
		"Set-Cookie":               {"", "", "Cache-Control: public, max-age=60|Set-Cookie: id=1"},
		"private":                  {"", "", "Cache-Control: private, max-age=60|CDN-Cache-Control: max-age=60"},
		"no-store":                 {"", "", "Cache-Control: no-store"},
		"no-cache":                 {"", "", `Cache-Control: no-cache|Etag: "a"`},
		"Vary: *":                  {"", "", minute + "|Vary: *"},
		"Vary":                     {"X-User: a", "X-User: b", "Cache-Control: public|Vary: X-User"},
		"Authorization":            {"Authorization: a", "", minute},
		"Authorization, TTL":       {"Authorization: a", "Authorization: b", "Cache-Control: must-revalidate"},
		"API key":                  {"X-API-Key: a", "", ""},
		"API key, must-revalidate": {"X-API-Key: a", "X-API-Key: b", minute + ", must-revalidate"},
		"token":                    {"Private-Token: a", "", minute},
		"token, in one word":       {"X-AuthToken: a", "", minute},
		"tenant":                   {"X-Tenant-ID: 1", "X-Tenant-ID: 2", minute},
		"cookie":                   {"Cookie: id=a", "", minute},
		"cookies, TTL":             {"Cookie: id=a", "Cookie: id=b", ""},
		"cookie comes second":      {"", "Cookie: id=b", minute},
		"DontStore":                {"X-Dont-Store: 1", "", minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGate(t)
			n := newNode(t, WithTTL(time.Hour, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-Dont-Store") != "" {
					larder.DontStore(r.Context())
				}
				g.wait()
				addHeaders(w.Header(), strings.Split(c.response, "|")...)
				fmt.Fprint(w, r.Header.Get("X-Who"))
			})).ServeHTTP)
			first := n.start("/", c.first, "X-Who: one")
			await(t, g.arrived)
			waiters := []func() reply{n.start("/", c.others, "X-Who: two"), n.start("/", c.others, "X-Who: two")}
			gather()
			g.open()
			first().body("one")
			for _, waiter := range waiters {
				waiter().body("two")
			}
			n.do("/", c.others, "X-Who: two").body("two")
		})
	}
}

func TestPublicPagesAreSharedWithEveryone(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered("Cache-Control: public, max-age=60"))
	for _, credentials := range []string{"Cookie: id=a", "", "Cookie: id=b", "Authorization: c"} {
		n.do("/", credentials).body("1")
	}
}

func TestClientCertificateIsACredential(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	r := newRequest("https://a.test/")
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
	n.serve(r).body("1")
	n.do("https://a.test/").body("2")
}

func TestSignedInUsersDoNotTurnTheCacheOff(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	n.do("/", "Cookie: id=a").body("1").status("fwd=uri-miss; detail=credentials")
	n.do("/").body("2")
	n.do("/", "Cookie: id=a").body("3")
	n.do("/").body("2")
}

func TestURLThatBecomesStorableIsStored(t *testing.T) {
	t.Parallel()
	for _, credentials := range []string{"", "Cookie: id=a"} {
		next := numbered("Cache-Control: no-store")
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) { next(w, r) })
		n.do("/", credentials)
		next = numbered("Cache-Control: public, max-age=60")
		n.do("/", credentials).body("1")
		n.do("/", credentials).body("2")
		n.do("/", credentials).body("2")
	}
}

// lateCookie sets its cookie as the status goes out, as session middleware does.
type lateCookie struct {
	http.ResponseWriter
	cookie string
}

func (w lateCookie) WriteHeader(status int) {
	w.Header().Add("Set-Cookie", w.cookie)
	w.ResponseWriter.WriteHeader(status)
}

func TestOuterMiddleware(t *testing.T) {
	t.Parallel()
	for _, late := range []bool{false, true} {
		// A page made while a session begins may hold its token, so it has to say that it is public.
		for control, secondBody := range map[string]string{"public, max-age=60": "1", "max-age=60": "2"} {
			n := newNode(t, numbered("Cache-Control: "+control))
			var visitors atomic.Int64
			inner := n.handler
			n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				id := fmt.Sprint("id=", visitors.Add(1))
				if id == "id=1" {
					w.Header().Set("X-First", "yes")
				}
				if late {
					w = lateCookie{w, id}
				} else {
					w.Header().Set("Set-Cookie", id)
				}
				inner.ServeHTTP(w, r)
				w.Header()["Cache-Control"][0] = "edited"
			})
			n.do("/").body("1").header("Set-Cookie", "id=1").header("X-First", "yes")
			r := n.do("/").body(secondBody).header("Set-Cookie", "id=2").header("X-First", "")
			if got := r.Result().Header.Get("Cache-Control"); got == "edited" {
				t.Error("an edit to one response reached the next")
			}
		}
	}
}

// markLate puts middleware around n that adds a header as the status goes out, as session middleware does once a
// handler has read the session.
func (n *node) markLate(line string) {
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner.ServeHTTP(lateHeader{w, line}, r) })
}

type lateHeader struct {
	http.ResponseWriter
	line string
}

func (w lateHeader) WriteHeader(status int) {
	addHeaders(w.Header(), w.line)
	w.ResponseWriter.WriteHeader(status)
}

// flushing flushes after h if flush is true.
func flushing(flush bool, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if h(w, r); flush {
			w.(http.Flusher).Flush()
		}
	}
}

func TestOuterMiddlewareCanMakeAPagePrivate(t *testing.T) {
	t.Parallel()
	for _, flush := range []bool{false, true} {
		for _, line := range []string{"Cache-Control: private", "Cache-Control: no-store", "Set-Cookie: id=1", "Vary: *"} {
			n := newNode(t, flushing(flush, numbered(minute)))
			n.markLate(line)
			for _, want := range []string{"1", "2", "3"} {
				n.do("/").body(want)
			}
		}
	}
}

func TestLateVaryMakesVariants(t *testing.T) {
	t.Parallel()
	for _, flush := range []bool{false, true} {
		n := newNode(t, flushing(flush, numbered("Cache-Control: public, max-age=60, stale-while-revalidate=600")))
		n.markLate("Vary: Cookie")
		for range 2 {
			n.do("/", "Cookie: id=a").body("1")
			n.do("/", "Cookie: id=b").body("2")
		}
		n.advance(2 * time.Minute)
		n.do("/", "Cookie: id=a").body("1")
		n.do("/", "Cookie: id=a").body("3")
		n.do("/", "Cookie: id=c").body("4")
	}
}

// busyHeader stands for middleware that edits the header when the body begins, as compressors do.
type busyHeader struct {
	http.ResponseWriter
	t       *testing.T
	g       *gate
	writing atomic.Bool
}

func (w *busyHeader) Write(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	w.writing.Store(true)
	defer w.writing.Store(false)
	w.g.wait()
	return w.ResponseWriter.Write(b)
}

func (w *busyHeader) Header() http.Header {
	if w.writing.Load() {
		w.t.Error("the header was used during a write")
	}
	return w.ResponseWriter.Header()
}

func TestOuterWriterIsUsedByOneGoroutineAtATime(t *testing.T) {
	t.Parallel()
	g, done := newGate(t), make(chan struct{})
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		flushing(true, numbered(minute))(w, r)
		<-g.arrived
	})
	go func() {
		defer close(done)
		n.handler.ServeHTTP(&busyHeader{ResponseWriter: httptest.NewRecorder(), t: t, g: g}, newRequest("/"))
	}()
	eventually(t, "the page is stored", func() bool { return n.do("/", "Cache-Control: only-if-cached").hit() })
	g.open()
	await(t, done)
}

type zipping struct {
	http.ResponseWriter
	zip io.Writer
}

func (w zipping) Write(b []byte) (int, error) { return w.zip.Write(b) }

func TestOuterMiddlewareMayCompress(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, text)
	})
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		zip := gzip.NewWriter(w)
		defer zip.Close()
		inner.ServeHTTP(zipping{w, zip}, r)
	})
	for _, more := range []string{"", "", "Range: bytes=5-"} {
		unzip, err := gzip.NewReader(n.do("/", "Accept-Encoding: gzip", more).code(200).header("Content-Length", "").Body)
		check(t, err)
		if got, err := io.ReadAll(unzip); err != nil || string(got) != text {
			t.Errorf("got %.40q, %v", got, err)
		}
	}
	n.wantCalls(1)
}

func TestHeaderNamesCountInAnyCase(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]string{"set-cookie": "id=1", "cache-control": "private", "VARY": "X-Who"} {
		next := numbered(minute)
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()[name] = []string{value}
			next(w, r)
		})
		if got := n.do("/", "X-Who: a").Header().Values(name); !slices.Contains(got, value) {
			t.Errorf("%s is %q", name, got)
		}
		n.do("/", "X-Who: b").body("2")
	}
}

func TestOuterMiddlewareCanMakeVariants(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), r.Header.Get("X-Outer"))
		r.URL.Path = r.Header.Get("X-Dir") + r.URL.Path
		inner.ServeHTTP(w, r)
	})
	for range 2 {
		n.do("/a", "X-Outer: Vary: X-Team", "X-Team: a").body("1")
		n.do("/a", "X-Outer: Vary: X-Team", "X-Team: b").body("2")
		n.do("/b", "X-Dir: /de").body("3")
		n.do("/b", "X-Dir: /fr").body("4")
	}
	n.do("/c", "X-Outer: Cache-Control: private").body("5")
	n.do("/c").body("6")
	check(t, n.Purge(t.Context(), "http://example.com/b"))
	n.do("/b", "X-Dir: /fr").body("7")
}

func TestUnkeyedHeadersCannotPoison(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]string{
		"X-Forwarded-Host": "bad", "X-Forwarded-Proto": "bad", "X_Forwarded_Host": "bad", "X-Original-Url": "/bad",
		"X-Http-Method-Override": "HEAD", "Forwarded": "for=a;host=bad", "X-Never-Heard-Of": "bad.invalid",
		"Origin": "https://bad.invalid", "Referer": "https://example.com/reset/secret", "Accept": "<b>bad</b>",
		"Sec-Odd": `" onload="bad`, "Hx-Request": "true", "X-Requested-With": "XMLHttpRequest",
	} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), minute)
			fmt.Fprint(w, "link to ", r.Header.Get(name))
		})
		for range 2 {
			n.do("/", name+": "+value).body("link to " + value)
			n.do("/").body("link to ")
		}
		n.do("/", name+": "+value).status("hit")
		n.do("/").status("hit")
	}
}

func TestEscapedRefererGoesToNobodyElse(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, "back to ", html.EscapeString(r.Referer()))
	})
	n.do("/", "Referer: https://example.com/?a=1&token=2").body("back to https://example.com/?a=1&amp;token=2")
	n.do("/").body("back to ")
}

func TestPublicPageWithOneUsersTokenGoesToNobodyElse(t *testing.T) {
	t.Parallel()
	const token = "3f9a0c1e5b7d2468"
	for _, line := range []string{"Cookie: theme=dark; csrf=" + token, `Cookie: csrf="` + token + `"`, "Authorization: Bearer " + token} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			if addHeaders(w.Header(), "Cache-Control: public, max-age=60"); r.Header.Get("Cookie")+r.Header.Get("Authorization") != "" {
				fmt.Fprint(w, token)
			}
		})
		n.do("/", line).body(token)
		n.do("/").body("")
	}
}

func TestRequestIDGoesToItsOwnClientAlone(t *testing.T) {
	t.Parallel()
	for _, flush := range []bool{false, true} {
		n := newNode(t, flushing(flush, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["X-Request-Id"] = r.Header["X-Request-Id"]
			file(minute)(w, r)
		}))
		for _, id := range []string{"first-request", "renewing-request"} {
			n.do("/", "X-Request-Id: "+id).header("X-Request-Id", id)
			n.do("/", "X-Request-Id: another-request").status("hit").header("X-Request-Id", "")
			n.advance(2 * time.Minute)
		}
	}
}

func TestNotModifiedCannotPoison(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"Origin": "Access-Control-Allow-Origin", "X-Assets": "Link"} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()[to] = r.Header[from]
			file(minute)(w, r)
		})
		n.do("/")
		n.advance(2 * time.Minute)
		n.do("/", from+": https://bad.invalid").status("fwd=stale; fwd-status=304").header(to, "https://bad.invalid")
		n.do("/").body(text).header(to, "")
	}
}

func TestRedirectToTheRefererCannotPoison(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		http.Redirect(w, r, r.Referer(), http.StatusFound)
	})
	for _, from := range []string{"https://bad.invalid/", "https://example.com/a"} {
		n.do("/back", "Referer: "+from).header("Location", from)
	}
}

func TestWholeURLInTheRequestLineCannotPoison(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"javascript://example.com/", "http://bad@example.com/"} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), minute)
			fmt.Fprint(w, r.URL)
		})
		n.do(url).body(url)
		n.do("/").body("/")
	}
}

func TestRefusalOfOneRequestIsNotShared(t *testing.T) {
	t.Parallel()
	for _, code := range []int{400, 401, 403, 406, 413, 415, 421, 429, 451} {
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			if addHeaders(w.Header(), "Cache-Control: public, max-age=60"); r.UserAgent() == "bot" {
				w.WriteHeader(code)
			}
		})
		n.do("/", "User-Agent: bot").code(code)
		n.do("/").code(200)
	}
}

func TestClientAddressesMakeNoVariants(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	for _, ip := range []string{"192.0.2.1", "192.0.2.2"} {
		n.do("/", "X-Forwarded-For: "+ip, "Forwarded: for="+ip+";proto=https").body("1")
	}
}

func TestOddRequestsBypassTheCache(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(minute))
	withBody := newRequest("/")
	withBody.ContentLength = 1
	for _, r := range []*http.Request{withBody, newRequest("/", "Connection: Accept-Language"), newRequest("/", "Upgrade: websocket"), newRequest("/", `If-Match: "a"`)} {
		n.serve(r).status("fwd=bypass")
	}
	n.do("/").body("5")
}
