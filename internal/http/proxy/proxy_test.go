package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type site struct {
	t             *testing.T
	origin        *httptest.Server
	pages         *httpcache.Cache
	public, admin string
	client        *http.Transport
	stop          func() // returns when Serve has
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t *testing.T, handler http.HandlerFunc, edit func(*Config)) *site {
	t.Parallel()
	public, admin := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	client := must(larder.Open(t.Context(), larder.Config{}))
	s := &site{
		t: t, origin: httptest.NewServer(handler), pages: must(httpcache.New(client, httpcache.Options{})),
		public: public.Addr().String(), admin: admin.Addr().String(), client: &http.Transport{DisableCompression: true},
	}
	cfg := Config{Origin: must(ParseOrigin(s.origin.URL)), Timeout: time.Minute, Drain: time.Minute, Logger: slog.New(slog.DiscardHandler)}
	if edit != nil {
		edit(&cfg)
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- Serve(ctx, s.pages, cfg, public, admin) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		s.stop()
		s.origin.Close()
		s.pages.Close()
		_ = client.Close()
	})
	return s
}

// answer is a whole response. Its code is 0 if it failed or was cut off.
type answer struct {
	code   int
	header http.Header
	body   string
}

func (s *site) send(method, url, body string, headers ...string) answer {
	r := must(http.NewRequest(method, "http://"+url, strings.NewReader(body)))
	r.Host = "site.test"
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	res, err := s.client.RoundTrip(r)
	if err != nil {
		return answer{}
	}
	defer res.Body.Close()
	b, err := io.ReadAll(res.Body)
	if err != nil {
		return answer{}
	}
	return answer{res.StatusCode, res.Header, string(b)}
}

func (s *site) get(path string, headers ...string) answer {
	return s.send(http.MethodGet, s.public+path, "", headers...)
}

func (s *site) want(got answer, code int, body string) {
	s.t.Helper()
	if got.code != code || body != "*" && got.body != body {
		s.t.Errorf("got %d %.200q %v, want %d %.200q", got.code, got.body, got.header, code, body)
	}
}

func (s *site) dial(request string) (net.Conn, *bufio.Reader) {
	c := must(net.Dial("tcp", s.public))
	s.t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(30 * time.Second))
	must(io.WriteString(c, request))
	return c, bufio.NewReader(c)
}

func counter(control string) http.HandlerFunc {
	var n atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", control)
		fmt.Fprint(w, n.Add(1))
	}
}

func TestCachesAndInvalidates(t *testing.T) {
	s := start(t, counter("max-age=60"), nil)
	s.want(s.get("/"), 200, "1")
	s.want(s.get("/"), 200, "1")
	s.want(s.send("HEAD", s.public+"/", ""), 200, "")
	s.want(s.get("/", "If-None-Match: *"), 304, "")
	s.want(s.send("PURGE", s.public+"/", ""), 405, "*")
	s.want(s.send("POST", s.public+"/purge", `{"all":true}`), 200, "2")
	s.want(s.get("/"), 200, "1")
	s.want(s.send("POST", s.public+"/", "x"), 200, "3")
	s.want(s.get("/"), 200, "4")
}

func TestAWriteWhoseClientLeavesStillPurges(t *testing.T) {
	t.Parallel()
	t.Run("before a late status", func(t *testing.T) {
		abandonWrite(t, func(http.ResponseWriter) { time.Sleep(writeGrace + 200*time.Millisecond) })
	})
	t.Run("while the answer streams", func(t *testing.T) {
		abandonWrite(t, func(w http.ResponseWriter) {
			for range 10 {
				fmt.Fprint(w, "working")
				w.(http.Flusher).Flush()
				time.Sleep(30 * time.Millisecond)
			}
		})
	})
}

// abandonWrite leaves a write as it begins. The origin commits it after work.
func abandonWrite(t *testing.T, work func(http.ResponseWriter)) {
	var version atomic.Int64
	entered := make(chan struct{})
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			close(entered)
			work(w)
			version.Add(1)
		}
		w.Header().Set("Cache-Control", "max-age=600")
		fmt.Fprint(w, version.Load())
	}, nil)
	s.want(s.get("/"), 200, "0")
	c, _ := s.dial("POST / HTTP/1.1\r\nHost: site.test\r\nContent-Length: 1\r\n\r\nx")
	<-entered
	c.Close()
	for deadline := time.Now().Add(10 * time.Second); s.get("/").body != "1"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the old page is still served")
		}
	}
}

func TestAWriteWithoutAnAnswerPurgesUnlessItWasNeverSent(t *testing.T) {
	var version atomic.Int64
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodPost:
			version.Add(1)
			panic(http.ErrAbortHandler)
		case http.MethodPut:
			version.Add(1)
			<-r.Context().Done()
		case http.MethodDelete, http.MethodPatch:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusConflict)
		default:
			w.Header().Set("Cache-Control", "max-age=600")
			fmt.Fprint(w, version.Load())
		}
	}, func(c *Config) { c.Timeout, c.Routes = 2*time.Second, []Route{{"/", time.Minute}} })
	s.want(s.get("/"), 200, "0")
	s.want(s.send("POST", s.public+"/", ""), 502, "Bad Gateway\n")
	s.want(s.get("/"), 200, "1")
	s.want(s.send("PUT", s.public+"/", ""), 504, "*")
	s.want(s.get("/"), 200, "2")
	s.want(s.get("/kept"), 200, "2")
	s.want(s.send("DELETE", s.public+"/kept", ""), 409, "")
	// No client can purge by spoiling its own request.
	for _, rest := range []string{"Transfer-Encoding: chunked\r\n\r\nzz\r\n", "Connection: upgrade\r\nUpgrade: \xff\r\n\r\n"} {
		_, answers := s.dial("PATCH /kept HTTP/1.1\r\nHost: site.test\r\n" + rest)
		if line := must(answers.ReadString('\n')); !strings.Contains(line, " 502 ") {
			t.Errorf("%q got %q", rest, line)
		}
	}
	s.origin.Close()
	s.want(s.get("/other"), 502, "*") // which uses up any connection that was kept
	s.want(s.send("POST", s.public+"/kept", ""), 502, "*")
	s.want(s.get("/kept"), 200, "2")
}

func TestWriteThatCommitsAfterTheTimeoutPurges(t *testing.T) {
	var version atomic.Int64
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			<-r.Context().Done()
		}
		w.Header().Set("Cache-Control", "max-age=600")
		fmt.Fprint(w, version.Load())
	}, func(c *Config) { c.Timeout = time.Second })
	s.want(s.send("POST", s.public+"/", ""), 504, "*")
	assert.WaitUntil(t, "the old page is stored", func() bool { return s.get("/").header.Get("Cache-Status") == "Larder; hit" })
	version.Add(1)
	assert.WaitUntil(t, "the new page is served", func() bool { return s.get("/").body == "1" })
}

func TestStalePageArrivesBeforeItsRefreshEnds(t *testing.T) {
	var requestCount atomic.Int64
	refreshing := make(chan struct{})
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if requestCount.Add(1) == 2 {
			close(refreshing)
			<-r.Context().Done() // until the shutdown cancels it
		}
		w.Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=600")
		fmt.Fprint(w, "page")
	}, func(c *Config) { c.Drain = 0 })
	s.want(s.get("/"), 200, "page")
	s.want(s.get("/"), 200, "page")
	<-refreshing
	s.want(s.get("/"), 200, "page")
	assert.Equal(t, requestCount.Load(), 2)
}

func TestDrainCutsOffAWriteThatIsNeverAnswered(t *testing.T) {
	entered, left := make(chan struct{}), make(chan struct{})
	s := start(t, func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-r.Context().Done()
		close(left)
	}, func(c *Config) { c.Timeout, c.Drain = time.Hour, 50*time.Millisecond })
	s.dial("POST / HTTP/1.1\r\nHost: site.test\r\nContent-Length: 0\r\n\r\n")
	<-entered
	go s.stop()
	select {
	case <-left:
	case <-time.After(30 * time.Second):
		s.origin.CloseClientConnections()
		t.Fatal("the proxy still waits for the origin")
	}
}

func TestPurgeTakesWhatPeopleType(t *testing.T) {
	page := counter("max-age=60")
	s := start(t, func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Cache-Tag", "red"); page(w, r) }, nil)
	s.get("/")
	for i, body := range []string{`{"tags": ["red\r"]}`, `{"urls": ["http://site.test/ "]}`, "\ufeff" + `{"all": true}`} {
		s.want(s.send("POST", s.admin+"/purge", body), 204, "")
		s.want(s.get("/"), 200, fmt.Sprint(i+2))
	}
	s.want(s.send("POST", s.admin+"/purge", `{"urls": ["http://site.test/*"]}`), 400, "*")
}

func TestRangesOfAHit(t *testing.T) {
	body := strings.Repeat("0123456789", 20_000)
	s := start(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, body)
	}, nil)
	s.want(s.get("/"), 200, body)
	s.origin.Close()
	s.want(s.get("/", "Range: bytes=5-"), 206, body[5:])
	if got := s.get("/", "Range: bytes=0-2,7-9"); got.code != 206 || !strings.Contains(got.body, "\r\n012\r\n") || !strings.Contains(got.body, "\r\n789\r\n") {
		t.Errorf("two ranges: got %v", got)
	}
	s.want(s.get("/", "Range: bytes=900000-"), 416, "*")
	s.want(s.get("/"), 200, body)
}

func TestContentTypeIsTheOrigins(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hinted" {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header()["Content-Type"] = r.URL.Query()["type"]
		w.Header().Set("Cache-Control", "no-cache")
		if w.Header().Set("Etag", `"a"`); r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
		}
		fmt.Fprint(w, "<html>")
	}, nil)
	for path, want := range map[string]string{"/": "", "/hinted": "", "/?type=a/b": "a/b"} {
		for range 2 {
			if got := s.get(path); got.body != "<html>" || got.header.Get("Content-Type") != want {
				t.Errorf("%s: got %v, want the type %q", path, got, want)
			}
		}
	}
}

func TestRoutes(t *testing.T) {
	s := start(t, counter(""), func(c *Config) {
		c.Routes = []Route{must(ParseRoute("/blog/drafts/=0s")), must(ParseRoute("/blog/=1h"))}
	})
	for path, want := range map[string]bool{"/blog/a": true, "/blog/drafts/a": false, "/shop": false, "/blog/%2e%2e/shop": false} {
		first := s.get(path).body
		if cached := s.get(path).body == first; cached != want {
			t.Errorf("%s: cached is %v", path, cached)
		}
	}
}

func showForwarding(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=60")
	h := r.Header
	fmt.Fprintln(w, r.Host, r.RequestURI, h["X-Forwarded-Host"], h["X-Forwarded-Proto"], h["X-Forwarded-For"], h["X-Real-Ip"], h["X_forwarded_host"], h["Forwarded"])
}

var forwarding = []string{"X-Forwarded-Host: b", "X-Forwarded-Proto: https", "X-Forwarded-For: ::2", "X-Real-IP: ::2", "X_Forwarded_Host: b", "Forwarded: host=b"}

func TestStrangersCannotSteer(t *testing.T) {
	s := start(t, showForwarding, nil)
	const want = "site.test /a%2Fb?c;d=%zz [site.test] [http] [127.0.0.1] [] [] []\n"
	s.want(s.get("/a%2Fb?c;d=%zz", forwarding...), 200, want)
	s.origin.Close()
	s.want(s.get("/a%2Fb?c;d=%zz"), 200, want)
	s.want(s.get("/a%2Fb?c;d=%zz", "X-Forwarded-Host: c"), 200, want)
}

func TestTrustedPeersSteerTheirOwnVariant(t *testing.T) {
	s := start(t, showForwarding, func(c *Config) {
		c.Trusted, c.RewriteHost = []netip.Prefix{must(ParseTrusted("127.0.0.1"))}, true
	})
	host := s.origin.Listener.Addr().String()
	for range 2 {
		s.want(s.get("/", forwarding...), 200, host+" / [b] [https] [::2, 127.0.0.1] [::2] [b] [host=b]\n")
		s.want(s.get("/"), 200, host+" / [site.test] [http] [127.0.0.1] [] [] []\n")
	}
}

func TestPageForOneAddressGoesToNoOther(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		address := r.Header.Get("X-Forwarded-For")
		if r.URL.Path == "/declared" {
			w.Header().Set("Vary", "X-Forwarded-For")
			address = strings.TrimPrefix(address, "127.0.0.")
		}
		fmt.Fprint(w, address)
	}, nil)
	second, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("there is no second loopback address:", err)
	}
	second.Close()
	other := *s
	other.client = &http.Transport{DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext}
	defer other.client.CloseIdleConnections()
	for range 2 {
		for path, prefix := range map[string]string{"/declared": "", "/repeated": "127.0.0."} {
			s.want(s.get(path), 200, prefix+"1")
			s.want(other.get(path), 200, prefix+"2")
			s.want(other.get(path, "X-Forwarded-For: 127.0.0.1"), 200, prefix+"2")
		}
		s.origin.Close()
	}
}

func TestOriginFailures(t *testing.T) {
	var broken atomic.Bool
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		if !broken.Load() {
			fmt.Fprint(w, "whole")
			return
		}
		if strings.Contains(r.URL.Path, "sized") {
			w.Header().Set("Content-Length", "5")
		}
		if r.URL.Path != "/silent" {
			fmt.Fprint(w, "who")
			w.(http.Flusher).Flush()
		}
		if strings.HasPrefix(r.URL.Path, "/cut") {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
	}, func(c *Config) { c.Timeout = 500 * time.Millisecond })
	for path, code := range map[string]int{"/cut": 0, "/cut-sized": 0, "/stalls": 0, "/stalls-sized": 0, "/silent": 504} {
		broken.Store(true)
		s.want(s.get(path), code, "*")
		broken.Store(false)
		s.want(s.get(path), 200, "whole")
	}
	s.want(s.get("/new", "Via: "+strings.Repeat(via+", ", maxHops)), 508, "*")
	s.origin.Close()
	s.want(s.get("/new"), 502, "Bad Gateway\n")
}

// Otherwise the origin would close it first, and perhaps just as a POST is sent.
func TestIdleConnectionToTheOriginIsNotKeptLong(t *testing.T) {
	closed := make(chan struct{})
	s := start(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\n\r\n")
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		if _, err := io.ReadAll(conn); err != nil {
			t.Errorf("the connection was kept: %v", err)
		}
		close(closed)
	}, nil)
	s.want(s.get("/"), 204, "")
	<-closed
}

func TestStalledUploadIsDropped(t *testing.T) {
	failed := make(chan error, 1)
	s := start(t, func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		failed <- err
	}, func(c *Config) { c.Timeout = 300 * time.Millisecond })
	_, replies := s.dial("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n" + strings.Repeat("x", 9999))
	if reply, err := io.ReadAll(replies); err != nil || strings.Contains(string(reply), "200 OK") {
		t.Errorf("got %q, %v; want a failure and a closed connection", reply, err)
	}
	if <-failed == nil {
		t.Error("the origin took part of a body for the whole")
	}
}

// Each of these is answered without its body, which net/http then wants to read to the end.
func TestStalledUploadThatNobodyReadsIsDropped(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		w.(http.Flusher).Flush()
	}, func(c *Config) { c.Timeout = 500 * time.Millisecond })
	replies := map[string]io.Reader{}
	for _, head := range []string{"PURGE / HTTP/1.1", "OPTIONS * HTTP/1.1", "POST / HTTP/1.1\r\nExpect: odd", "POST / HTTP/1.1"} {
		_, replies[head] = s.dial(head + "\r\nHost: a\r\nContent-Length: 99999\r\n\r\nx")
	}
	for head, r := range replies {
		if _, err := io.ReadAll(r); err != nil {
			t.Errorf("%q: the connection was kept: %v", head, err)
		}
	}
}

func TestRestOfABrokenUploadIsNoRequest(t *testing.T) {
	s := start(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.ReadAll(r.Body); r.URL.Path == "/inside" {
			t.Error("part of a body reached the origin as a request")
		}
	}, nil)
	_, replies := s.dial("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n" +
		"GET /inside HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
	if reply, _ := io.ReadAll(replies); strings.Count(string(reply), "HTTP/1.1 ") != 1 {
		t.Errorf("got %q, want one response", reply)
	}
}

func TestOriginMayAnswerDuringAnUpload(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		fmt.Fprint(w, string(must(io.ReadAll(r.Body))))
	}, nil)
	c, replies := s.dial("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
	res, err := http.ReadResponse(replies, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	fmt.Fprint(c, "1\r\nb\r\n0\r\n\r\n")
	if got := must(io.ReadAll(res.Body)); string(got) != "ab" {
		t.Errorf("the origin got %q", got)
	}
}

func TestEventsAndUpgradesStream(t *testing.T) {
	const timeout = 500 * time.Millisecond
	next := make(chan struct{})
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/socket" {
			conn, rw, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, rw.Reader)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 2 {
			fmt.Fprintf(w, "data: %d\n", i)
			w.(http.Flusher).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	}, func(c *Config) { c.Timeout, c.Drain, c.Routes = timeout, 0, []Route{{"/", time.Hour}} })
	readUntil := func(r *bufio.Reader, want string) {
		for line := ""; line != want; {
			line = must(r.ReadString('\n'))
		}
	}
	_, events := s.dial("GET /events HTTP/1.1\r\nHost: a\r\n\r\n")
	socket, echoes := s.dial("GET /socket HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	readUntil(events, "data: 0\n")
	readUntil(echoes, "\r\n")
	time.Sleep(2 * timeout) // both may be quiet for longer than that
	next <- struct{}{}
	fmt.Fprintln(socket, "ping")
	readUntil(events, "data: 1\n")
	readUntil(echoes, "ping\n")

	s.stop()
	for _, r := range []io.Reader{events, echoes} {
		if _, err := io.ReadAll(r); err != nil {
			t.Errorf("the stream was not closed by the shutdown: %v", err)
		}
	}
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	entered, finish := make(chan struct{}), make(chan struct{})
	s := start(t, func(w http.ResponseWriter, _ *http.Request) {
		close(entered)
		<-finish
		fmt.Fprint(w, "done")
	}, nil)
	var running sync.WaitGroup
	running.Go(func() { s.want(s.get("/"), 200, "done") })
	<-entered
	_, idle := s.dial("")
	running.Go(s.stop)
	_, _ = io.ReadAll(idle) // until the shutdown closes it
	close(finish)
	running.Wait()
}

func TestAdmin(t *testing.T) {
	s := start(t, counter("max-age=60"), func(c *Config) { c.AdminToken = "right" })
	const token, all = "Authorization: Bearer right", `{"all": true}`
	s.get("/")
	s.want(s.send("POST", s.admin+"/purge", all), 401, "*")
	s.want(s.send("POST", s.admin+"/purge", all, "Authorization: Bearer wrong"), 401, "*")
	s.want(s.send("POST", s.admin+"/purge", all, token, "Origin: https://a.test"), 403, "*")
	s.want(s.send("GET", s.admin+"/purge", all, token), 405, "*")
	for _, body := range []string{"", "{}", `{"url": "http://site.test/"}`, `{"urls": ["/"]}`, all + all} {
		s.want(s.send("POST", s.admin+"/purge", body, token), 400, "*")
	}
	s.want(s.get("/"), 200, "1")
	if err := (Purge{URLs: []string{"http://site.test/"}}).Send(t.Context(), s.admin, "right"); err != nil {
		t.Error(err)
	}
	s.want(s.get("/"), 200, "2")
	s.want(s.send("GET", s.admin+"/healthz", ""), 200, "ok\n")

	for tries := 0; s.send("POST", s.admin+"/purge", all, "Authorization: Bearer wrong").code != 429; tries++ {
		if tries > 100 {
			t.Fatal("guesses at the token are not limited")
		}
	}

	w := httptest.NewRecorder()
	exposed := newAdmin(s.pages, Config{Logger: slog.Default()}, &net.TCPAddr{IP: net.IPv4zero})
	if exposed.Handler.ServeHTTP(w, httptest.NewRequest("POST", "/purge", strings.NewReader(all))); w.Code != 403 {
		t.Errorf("off loopback and without a token: got %d", w.Code)
	}
}

func TestAdminAddress(t *testing.T) {
	for text, want := range map[string]string{
		"8081": "127.0.0.1:8081", ":8081": "127.0.0.1:8081", "http://[::1]:8081/": "[::1]:8081", "0.0.0.0:8081": "0.0.0.0:8081", "host": "",
	} {
		if got, err := AdminAddress(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func TestHalfClosedClientGetsItsResponse(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		select { // the delay lets the proxy read the end of its input first
		case <-time.After(100 * time.Millisecond):
			fmt.Fprint(w, "page")
		case <-r.Context().Done():
		}
	}, nil)
	for _, head := range []string{"GET / HTTP/1.1", "GET / HTTP/1.1", "GET /a HTTP/1.0", "POST / HTTP/1.1\r\nContent-Length: 0"} {
		c, replies := s.dial(head + "\r\nHost: a\r\n\r\n")
		assert.NoError(t, c.(*net.TCPConn).CloseWrite())
		if reply := string(must(io.ReadAll(replies))); !strings.Contains(reply, " 200 OK") || !strings.HasSuffix(reply, "page") {
			t.Errorf("%q: response is %q", head, reply)
		}
	}
}

func TestQuietStreamEndsAfterItsClientLeaves(t *testing.T) {
	ended := make(chan struct{})
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		close(ended)
	}, func(c *Config) { c.Timeout = time.Second })
	c, replies := s.dial("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	must(replies.ReadString('\n'))
	c.Close()
	<-ended
}

func TestNewClientReplacesAnIdleConnection(t *testing.T) {
	s := start(t, counter("max-age=60"), func(c *Config) { c.MaxConns = 1 })
	// After a miss, a hit, and a request that leaves the connection with net/http.
	for _, head := range []string{"GET / HTTP/1.1", "GET / HTTP/1.1", "GET / HTTP/1.0\r\nConnection: keep-alive", "GET / HTTP/1.1"} {
		_, replies := s.dial(head + "\r\nHost: a\r\n\r\n") // its deadline is shorter than idleTimeout
		assert.Equal(t, strings.Contains(must(replies.ReadString('\n')), " 200 "), true)
	}
}

func TestOptionalUpgradesAreHits(t *testing.T) {
	page := counter("max-age=60")
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		if page(w, r); r.Header.Get("Upgrade") != "" {
			t.Errorf("the origin received Upgrade: %s", r.Header.Get("Upgrade"))
		}
	}, nil)
	h2c := []string{"Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA"}
	for _, headers := range [][]string{h2c, {"Connection: upgrade"}, nil, h2c} {
		s.want(s.get("/", headers...), 200, "1")
	}
	s.want(s.send("POST", s.public+"/", "", h2c...), 200, "2")
}
