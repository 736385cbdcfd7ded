package hitserver

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var huge = make([]byte, 32<<20)

// hit answers /hit and /huge.
func hit(w http.ResponseWriter, r *http.Request) bool {
	body := []byte("hit")
	switch r.URL.Path {
	case "/hit":
	case "/huge":
		body = huge
	default:
		return false
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header()["Bad"] = []string{"a\r\nInjected: 1"}
	_, _ = w.Write(body)
	return true
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s", r.Method, r.URL.Path, body)
}

func start(t *testing.T, handler http.HandlerFunc, edit func(*Config)) *Server {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{
		Hit: hit, Handler: handler, Logger: slog.New(slog.DiscardHandler), MaxConns: 100, MaxHeaderBytes: 64 << 10,
		HeaderTimeout: time.Minute, BodyTimeout: time.Minute, IdleTimeout: time.Minute, WriteTimeout: time.Minute,
	}
	if edit != nil {
		edit(&cfg)
	}
	s := New(l, cfg)
	served := make(chan error)
	go func() { served <- s.Serve() }()
	t.Cleanup(func() {
		if err := errors.Join(s.Shutdown(context.Background()), <-served); err != nil {
			t.Error(err)
		}
	})
	return s
}

type failer interface{ Fatalf(string, ...any) }

type client struct {
	net.Conn
	t failer
	r *bufio.Reader
}

func dial(t failer, s *Server) *client {
	c, err := net.Dial("tcp", s.listener.Addr().String())
	if err != nil {
		t.Fatalf("%v", err)
	}
	_ = c.SetDeadline(time.Now().Add(30 * time.Second))
	return &client{c, t, bufio.NewReader(c)}
}

func (c *client) send(text string) *client {
	_, _ = io.WriteString(c, text) // a failure shows in the response
	return c
}

// expect reads a response, and reports whether it says that it is the last.
func (c *client) expect(want string) (last bool) {
	res, err := http.ReadResponse(c.r, nil)
	if err != nil {
		c.t.Fatalf("waiting for %q: %v", want, err)
	}
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); err != nil || string(body) != want || res.Header.Get("Injected") != "" {
		c.t.Fatalf("got %s %v %q, %v; want %q", res.Status, res.Header, body, err, want)
	}
	return res.Close
}

func (c *client) expectClosed() {
	if rest, err := io.ReadAll(c.r); errors.Is(err, os.ErrDeadlineExceeded) || len(rest) > 0 {
		c.t.Fatalf("want a closed connection, got %q, %v", rest, err)
	}
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: a\r\n\r\n" }

// However requests are mixed and cut into packets, each gets its own answer in order, a body is never taken for a
// request, and hits stay here until a request of an unusual form has come.
func TestPipelines(t *testing.T) {
	s := start(t, echo, nil)
	inner := get("/hit")
	big := strings.Repeat(inner, 500)
	kinds := []struct {
		request, answer string
		unusual         bool
	}{
		{get("/hit"), "hit", false},
		{get("/miss"), "GET /miss ", false},
		{fmt.Sprintf("POST /p HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s\r\n", len(inner), inner), "POST /p " + inner, false},
		{fmt.Sprintf("PUT /p HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(big), big), "PUT /p " + big, false},
		{"GET /hit HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx", "GET /hit x", false},
		{fmt.Sprintf("POST /c HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(inner), inner), "POST /c " + inner, true},
		{"GET /lf HTTP/1.1\nHost: a\n\n", "GET /lf ", true},
		{"GET /long HTTP/1.1\r\nHost: a\r\nCookie: " + strings.Repeat("c", 9000) + "\r\n\r\n", "GET /long ", true},
	}
	rapid.Check(t, func(t *rapid.T) {
		picks := rapid.SliceOfN(rapid.IntRange(0, len(kinds)-1), 1, 8).Draw(t, "requests")
		packet := rapid.SampledFrom([]int{31, 100, 4096, 1 << 20}).Draw(t, "packet")
		var stream string
		for _, i := range picks {
			stream += kinds[i].request
		}
		c := dial(t, s)
		var sender sync.WaitGroup
		defer sender.Wait()
		defer c.Close()
		sender.Go(func() {
			for ; stream != ""; stream = stream[min(packet, len(stream)):] {
				c.send(stream[:min(packet, len(stream))])
			}
		})
		lent := false
		for _, i := range picks {
			if lent = lent || kinds[i].unusual; lent && i == 0 {
				c.expect("GET /hit ")
			} else {
				c.expect(kinds[i].answer)
			}
		}
	})
}

func TestMalformedRequestsGetAnError(t *testing.T) {
	s := start(t, echo, nil)
	for fields, want := range map[string]int{
		"":                       400,
		"Host: a\r\nHost: b\r\n": 400,
		"Host: a\r\nX\r\n":       400,
		"Host: a\r\nX: \x00\r\n": 400,

		"Host: a\r\nContent-Length: 0\r\nContent-Length: 5\r\n": 400,
		"Host: a\r\nContent-Length: +0\r\n":                     400,
		"Host: a\r\nTransfer-Encoding : chunked\r\n":            400,
		"Host: a\r\nX: " + strings.Repeat("x", 80<<10) + "\r\n": 431,
	} {
		c := dial(t, s).send("GET /hit HTTP/1.1\r\n" + fields + "\r\n")
		if line, err := c.r.ReadString('\n'); !strings.HasPrefix(line, fmt.Sprint("HTTP/1.1 ", want)) {
			t.Errorf("%.60q: got %q, %v; want %d", fields, line, err, want)
		}
		c.Close()
	}
}

func TestConnectionClose(t *testing.T) {
	s := start(t, echo, nil)
	for path, want := range map[string]string{"/hit": "hit", "/miss": "GET /miss "} {
		c := dial(t, s).send("GET " + path + " HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
		c.expect(want)
		c.expectClosed()
		c.Close()
	}
}

func TestLastHitSurvivesBytesThatFollowItsRequest(t *testing.T) {
	c := dial(t, start(t, echo, nil)).send("GET /huge HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
	defer c.Close()
	if _, err := c.r.Peek(1); err != nil {
		t.Fatal(err)
	}
	c.send("\r\n").expect(string(huge))
}

func TestHandlerLearnsThatTheClientLeft(t *testing.T) {
	entered, left := make(chan struct{}), make(chan struct{})
	s := start(t, func(_ http.ResponseWriter, r *http.Request) {
		close(entered)
		<-r.Context().Done()
		close(left)
	}, func(c *Config) { c.WriteTimeout = 50 * time.Millisecond })
	c := dial(t, s).send(get("/wait"))
	<-entered
	c.Close()
	<-left
}

// With room for one connection, the second is served only when the first has been given up on.
func TestStalledClientsAreDropped(t *testing.T) {
	const short = 300 * time.Millisecond
	for name, test := range map[string]struct {
		first string
		edit  func(*Config)
	}{
		"silent":      {"", func(c *Config) { c.HeaderTimeout = short }},
		"half a head": {"GET /hit HTTP/1.1\r\nHo", func(c *Config) { c.HeaderTimeout = short }},
		"idle":        {get("/hit"), func(c *Config) { c.IdleTimeout = short }},
		"idle, lent":  {get("/miss"), func(c *Config) { c.IdleTimeout = short }},
		"deaf":        {get("/huge"), func(c *Config) { c.WriteTimeout = short }},
		"deaf, lent":  {get("/other"), func(c *Config) { c.WriteTimeout = short }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/other" {
					_, _ = w.Write(huge)
				}
			}, func(c *Config) { c.MaxConns = 1; test.edit(c) })
			began := time.Now()
			defer dial(t, s).send(test.first).Close()
			second := dial(t, s).send(get("/hit"))
			defer second.Close()
			second.expect("hit")
			if time.Since(began) < short/2 {
				t.Error("the second connection was served beside the first")
			}
		})
	}
}

func TestShutdown(t *testing.T) {
	entered, finish := make(chan struct{}), make(chan struct{})
	s := start(t, func(w http.ResponseWriter, r *http.Request) {
		entered <- struct{}{}
		if r.URL.Path == "/endless" {
			<-r.Context().Done()
			return
		}
		<-finish
		fmt.Fprint(w, "finished")
	}, nil)
	idle, busy, endless := dial(t, s).send(get("/hit")), dial(t, s).send(get("/busy")), dial(t, s).send(get("/endless"))
	defer func() { idle.Close(); busy.Close(); endless.Close() }()
	idle.expect("hit")
	<-entered
	<-entered

	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- s.Shutdown(ctx) }()
	idle.expectClosed()
	close(finish)
	if !busy.expect("finished") {
		t.Error("the last response does not say Connection: close")
	}
	cancel()
	if err := <-stopped; !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown returned %v with a request still running", err)
	}
	endless.expectClosed()
}

// fixedConn gives its bytes and then ends.
type fixedConn struct {
	net.Conn
	r io.Reader
}

func (c fixedConn) Read(b []byte) (int, error)    { return c.r.Read(b) }
func (fixedConn) SetReadDeadline(time.Time) error { return nil }
func (fixedConn) RemoteAddr() net.Addr            { return &net.TCPAddr{} }

// Any request that is understood here, net/http understands in the same way, and ends at the same byte.
func FuzzParse(f *testing.F) {
	f.Add([]byte(get("/a/b?c=%zz;d")))
	f.Add([]byte("POST //a%2Fb%20(c)? HTTP/1.1\r\nhost:a:80\r\nX: 1\r\nx:\t2 \r\nContent-Length: 03\r\nConnection: Close\r\n\r\nabc"))
	f.Add([]byte("GET /#a HTTP/1.1\r\nHost: a\r\nPragma: no-cache\r\nX: a\r\n b\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := newConn(&Server{aborted: context.Background()}, fixedConn{r: bytes.NewReader(data)})
		head, _ := c.readHead(time.Second)
		got := c.parser.parse(head)
		if got == nil {
			return
		}
		rest := bytes.NewReader(data)
		buffered := bufio.NewReader(rest)
		want, err := http.ReadRequest(buffered)
		if err != nil {
			t.Fatalf("net/http refuses it: %v", err)
		}
		if got.Header["Cache-Control"] == nil {
			delete(want.Header, "Cache-Control") // which net/http derives from Pragma
		}
		describe := func(r *http.Request, length int) []any {
			return []any{r.Method, r.RequestURI, *r.URL, r.Host, r.Header, r.ContentLength, r.Close, r.TransferEncoding, length}
		}
		if a, b := describe(got, len(head)), describe(want, len(data)-rest.Len()-buffered.Buffered()); !reflect.DeepEqual(a, b) {
			t.Fatalf("got %#v\nnet/http: %#v", a, b)
		}
	})
}

// net/http takes a connection for idle while hits are served on it, and closes those at a shutdown.
func TestShutdownLetsAHitAfterAMissFinish(t *testing.T) {
	s := start(t, echo, nil)
	c := dial(t, s).send(get("/miss") + get("/huge"))
	defer c.Close()
	c.expect("GET /miss ")
	if _, err := c.r.Peek(1); err != nil {
		t.Fatal(err)
	}
	s.inner.SetKeepAlivesEnabled(false)
	c.expect(string(huge))
}

func TestTimeSpentOnHitsDoesNotCountAgainstAnUpload(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	entered := make(chan struct{}, 2)
	s := start(t, func(w http.ResponseWriter, r *http.Request) { entered <- struct{}{}; echo(w, r) },
		func(c *Config) { c.BodyTimeout = timeout })
	c := dial(t, s).send(get("/miss") + get("/hit"))
	defer c.Close()
	c.expect("GET /miss ")
	c.expect("hit")
	time.Sleep(timeout + timeout/10)
	c.send("PUT /p HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
	<-entered
	<-entered
	c.send("x").expect("PUT /p x")
}

// However a handler cuts up its writes, the client has all that was flushed, in order.
func TestGatheredWritesArrive(t *testing.T) {
	parts := make(chan string)
	s := start(t, func(w http.ResponseWriter, _ *http.Request) {
		for part := <-parts; part != "end"; part = <-parts {
			if _, _ = io.WriteString(w, part); part == "" {
				_ = http.NewResponseController(w).Flush()
			}
		}
	}, nil)
	rapid.Check(t, func(t *rapid.T) {
		c, want := dial(t, s).send(get("/")), ""
		defer c.Close()
		defer func() { parts <- "end" }()
		for i, n := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 2048, 3000, 4096, 4097, 9000}), 1, 5).Draw(t, "sizes") {
			part := strings.Repeat(strconv.Itoa(i), n)
			parts <- part
			want += part
		}
		parts <- ""
		res, err := http.ReadResponse(c.r, nil) //nolint:bodyclose // Close would wait for its end
		if err != nil {
			t.Fatal(err)
		}
		got := make([]byte, len(want))
		if _, err := io.ReadFull(res.Body, got); err != nil || string(got) != want {
			t.Fatalf("the body differs: %v", err)
		}
	})
}
