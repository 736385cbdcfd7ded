package httpcache

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestConcurrentMissesMakeOneRequestForTheFleet(t *testing.T) {
	t.Parallel()
	cfg := sharedRedis(t)
	gates := [...]*gate{newGate(t), newGate(t), newGate(t), newGate(t)}
	handler := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/warm" {
			gates[len(r.URL.Path)-1].wait()
		}
		addHeaders(w.Header(), minute, "Vary: X-Shape")
		fmt.Fprint(w, text, r.Header.Get("X-Shape"))
	}
	fleet := []*node{openNode(t, cfg, Options{}, handler), openNode(t, cfg, Options{}, handler)}
	// A starved node loses its lease and then loads for itself, so allow several tries.
	for try, g := range gates {
		for _, n := range fleet {
			eventually(t, "the node caches", func() bool { return n.do("/warm").hit() })
		}
		var requests []func() reply
		for i := range 24 {
			requests = append(requests, fleet[i%2].start("/"+strings.Repeat("x", try), fmt.Sprint("X-Shape: ", i%3)))
		}
		gather()
		g.open()
		for i, request := range requests {
			request().body(fmt.Sprint(text, i%3))
		}
		if len(g.arrived) == 3 {
			return
		}
		t.Logf("%d requests for three variants", len(g.arrived))
	}
	t.Error("the requests were never coalesced")
}

func TestWaitersGoWhenTheHeadersShowThatTheyMust(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"Cache-Control: private", "Set-Cookie: a=b", "Content-Type: text/event-stream", "Content-Length: 99999999"} {
		t.Run(header, func(t *testing.T) {
			t.Parallel()
			beforeHeaders, inBody := newGate(t), newGate(t)
			n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
				beforeHeaders.wait()
				addHeaders(w.Header(), minute, header)
				w.WriteHeader(http.StatusOK)
				inBody.wait()
			})
			requests := []func() reply{n.start("/"), n.start("/"), n.start("/")}
			gather()
			beforeHeaders.open()
			for range requests {
				await(t, inBody.arrived)
			}
			inBody.open()
			for _, request := range requests {
				request().code(200)
			}
		})
	}
}

func TestUncacheableRequestsDoNotQueue(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		defer w.WriteHeader(http.StatusOK)
		if r.URL.Path == "/dont-store" {
			larder.DontStore(r.Context())
		}
		if r.Header.Get("X-Slow") != "" {
			g.wait()
		}
	})
	n.do("/known")
	n.do("/dont-store")
	var requests []func() reply
	for i := range 100 {
		requests = append(requests, n.start("/known", "X-Slow: 1"), n.start("/dont-store", "X-Slow: 1"), n.start(fmt.Sprint("/", i), "X-Slow: 1"))
	}
	for range requests {
		await(t, g.arrived)
	}
	g.open()
	for _, request := range requests {
		request().code(200)
	}
}

func TestDontStoreLetsWaitersGoAndLaterRequestsPass(t *testing.T) {
	t.Parallel()
	before, after := newGate(t), newGate(t)
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		if r.Header.Get("X-Slow") != "" {
			before.wait()
		}
		if r.Header.Get("X-Shared") == "" {
			larder.DontStore(r.Context())
		}
		if r.URL.Path == "/cold" {
			after.wait()
		}
		w.WriteHeader(http.StatusOK)
	})
	for range 3 {
		n.do("/known").status("fwd=uri-miss; detail=dont-store")
	}
	requests := []func() reply{n.start("/cold", "X-Slow: 1"), n.start("/known", "X-Slow: 1"), n.start("/known", "X-Slow: 1")}
	for range requests {
		await(t, before.arrived)
	}
	requests = append(requests, n.start("/cold"), n.start("/cold"))
	gather()
	before.open()
	for range 3 {
		await(t, after.arrived)
	}
	after.open()
	for _, request := range requests {
		request().code(200)
	}

	n.do("/known", "X-Shared: 1")
	n.do("/known", "X-Shared: 1")
	n.do("/known", "X-Shared: 1").status("hit")
}

func TestTimeLimitsLetWaitersGo(t *testing.T) {
	t.Parallel()
	const short = 20 * time.Millisecond
	for name, l := range map[string]limits{
		"wait": {short, time.Hour}, "stream": {time.Hour, short},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGate(t)
			n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
				addHeaders(w.Header(), minute)
				fmt.Fprint(w, "a")
				w.(http.Flusher).Flush()
				g.wait()
				fmt.Fprint(w, "b")
			})
			n.limits = l
			first, second := n.start("/"), n.start("/")
			await(t, g.arrived)
			await(t, g.arrived)
			g.open()
			first().body("ab")
			second().body("ab")
		})
	}
}

func TestFailuresStoreNothing(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(w http.ResponseWriter, r *http.Request, leave func()){
		"panic": func(w http.ResponseWriter, _ *http.Request, _ func()) { fmt.Fprint(w, "ha"); panic("broken") },
		"abort": func(w http.ResponseWriter, _ *http.Request, _ func()) {
			fmt.Fprint(w, "ha")
			panic(http.ErrAbortHandler)
		},
		"Goexit":     func(w http.ResponseWriter, _ *http.Request, _ func()) { fmt.Fprint(w, "ha"); runtime.Goexit() },
		"500":        func(w http.ResponseWriter, _ *http.Request, _ func()) { w.WriteHeader(500) },
		"late error": func(w http.ResponseWriter, _ *http.Request, _ func()) { fmt.Fprint(w, "ha"); w.WriteHeader(500) },
		"short": func(w http.ResponseWriter, _ *http.Request, _ func()) {
			w.Header().Set("Content-Length", "4")
			fmt.Fprint(w, "ha")
		},
		"client leaves": func(w http.ResponseWriter, r *http.Request, leave func()) {
			fmt.Fprint(w, "ha")
			leave()
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGate(t)
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
				addHeaders(w.Header(), minute)
				if r.Header.Get("X-Fail") == "" {
					fmt.Fprint(w, "whole")
					return
				}
				g.wait()
				fail(w, r, leave)
			})
			panicked := make(chan any, 1)
			go func() {
				defer func() { panicked <- recover() }()
				n.serve(newRequest("/", "X-Fail: 1").WithContext(ctx))
			}()
			await(t, g.arrived)
			waiter := n.start("/")
			gather()
			g.open()
			if got, want := await(t, panicked), map[string]any{"panic": "broken", "abort": http.ErrAbortHandler}[name]; got != want {
				t.Errorf("the caller recovered %v, want %v", got, want)
			}
			waiter().body("whole")
			n.do("/").body("whole")
			n.do("/").status("hit")
			if got := n.headroom.Load(); got != defaultLocalBytes/2 {
				t.Errorf("%d bytes are still reserved", defaultLocalBytes/2-got)
			}
		})
	}
}

// stalled is a client that reads nothing until its gate opens.
type stalled struct {
	*httptest.ResponseRecorder
	g *gate
}

func (w stalled) Write(b []byte) (int, error) {
	if len(b) > 0 {
		w.g.wait()
	}
	return w.ResponseRecorder.Write(b)
}

func TestSlowClientHoldsUpNobody(t *testing.T) {
	t.Parallel()
	for _, flush := range []bool{false, true} {
		n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
			addHeaders(w.Header(), minute)
			for range 10 {
				if fmt.Fprint(w, text[:300]); flush {
					w.(http.Flusher).Flush()
				}
			}
		})
		slow, done := stalled{httptest.NewRecorder(), newGate(t)}, make(chan struct{})
		go func() {
			defer close(done)
			n.handler.ServeHTTP(slow, newRequest("/"))
		}()
		await(t, slow.g.arrived)
		n.start("/")().body(text)
		slow.g.open()
		await(t, done)
		reply{slow.ResponseRecorder, t}.body(text)
		n.wantCalls(1)
	}
}

func TestLargeBodiesStreamThrough(t *testing.T) {
	t.Parallel()
	for _, flush := range []bool{false, true} {
		var client *httptest.ResponseRecorder
		n := openNode(t, larder.Config{}, Options{MaxBody: 10_000}, func(w http.ResponseWriter, _ *http.Request) {
			addHeaders(w.Header(), minute)
			for i := 1; i <= 50; i++ {
				if fmt.Fprint(w, text); flush {
					w.(http.Flusher).Flush()
				}
				if i > 3 && client.Body.Len() != i*len(text) {
					t.Fatalf("after %d writes the client has %d bytes", i, client.Body.Len())
				}
			}
		})
		for range 3 {
			client = httptest.NewRecorder()
			n.handler.ServeHTTP(client, newRequest("/"))
			reply{client, t}.body(strings.Repeat(text, 50))
		}
		n.wantCalls(3)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	t.Parallel()
	const limit, size = 4 << 20, 512 << 10
	g, body := newGate(t), strings.Repeat("\x00", size)
	n := openNode(t, larder.Config{}, Options{LocalBytes: limit}, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, body)
		g.wait()
	})
	var requests []func() reply
	for i := range 10 {
		requests = append(requests, n.start(fmt.Sprint("/", i)))
		await(t, g.arrived)
	}
	g.open()
	recorded := 0
	for _, request := range requests {
		if !strings.Contains(request().body(body).Header().Get(cacheStatus), "busy") {
			recorded++
		}
	}
	if recorded != limit/2/size {
		t.Errorf("%d bodies were recorded at once, want %d", recorded, limit/2/size)
	}
	for i := range 40 {
		n.do(fmt.Sprint("/", i))
	}
	eventually(t, "the local tier is within its bytes", func() bool { return n.pages.Stats().LocalEntries <= limit/size })
}

func TestOverARealConnection(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		control := http.NewResponseController(w)
		switch r.URL.Path {
		case "/flushed":
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			check(t, control.SetWriteDeadline(time.Time{}))
			fmt.Fprintln(w, "early")
			check(t, control.Flush())
			g.wait()
			fmt.Fprintln(w, "late")
		case "/trailer":
			w.Header().Set("Trailer", "X-Sum")
			fmt.Fprint(w, "body")
			w.Header().Set("X-Sum", "4")
		case "/hijack":
			conn, _, err := control.Hijack()
			check(t, err)
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nraw")
			conn.Close()
		}
	})
	server := httptest.NewServer(n.handler)
	defer server.Close()
	defer g.open()
	var hints []string
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
		hints = append(hints, h.Get("Link"))
		return nil
	}})
	get := func(path string, afterFirstLine func()) (body string, header, trailer http.Header) {
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		res, err := server.Client().Do(r)
		check(t, err)
		defer res.Body.Close()
		lines := bufio.NewReader(res.Body)
		first, _ := lines.ReadString('\n')
		afterFirstLine()
		rest, err := io.ReadAll(lines)
		check(t, err)
		return first + string(rest), res.Header, res.Trailer
	}
	for range 2 {
		if body, header, _ := get("/flushed", g.open); body != "early\nlate\n" || header.Get("Link") != "" || fmt.Sprint(hints) != "[</a.css>]" {
			t.Errorf("flushed: got %q, %v, after hints %v", body, header, hints)
		}
		if _, _, trailer := get("/trailer", func() {}); trailer.Get("X-Sum") != "4" {
			t.Errorf("trailer: got %v", trailer)
		}
		if body, _, _ := get("/hijack", func() {}); body != "raw" {
			t.Errorf("hijack: got %q", body)
		}
	}
	n.wantCalls(5)
}

func TestSiteStaysUpWithoutRedis(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{})
	n := openNode(t, larder.Config{Redis: redis.URL()}, Options{}, onGet(numbered(minute)))
	var old string
	eventually(t, "the page is a hit", func() bool {
		r := n.do("/")
		old = r.Body.String()
		return r.hit()
	})
	redis.Kill()
	n.do("POST /").code(200)
	if r := n.do("/").code(200); r.Body.String() == old {
		t.Error("the page outlived a write")
	}
}
