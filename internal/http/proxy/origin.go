package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// via marks the requests that have been through a Larder proxy. One that has been through maxHops is in a loop.
const (
	via     = "1.1 larder"
	maxHops = 4
)

// originIdleTimeout is below the 2 to 5 s after which common application servers close an idle connection. A request
// that crosses their close is lost, and the transport sends again only those that change nothing.
const originIdleTimeout = 1500 * time.Millisecond

// writeGrace is how long the body of the answer to a write is awaited after its client has left. An origin may commit
// after it has sent its status.
const writeGrace = 3 * time.Second

// errUnanswered marks a write that the origin was sent whole, and so may have made. Other failures purge nothing: the
// pages of an origin that takes no connections are needed in its place, and any client can spoil its own request.
var errUnanswered = errors.New("after the whole request was sent")

// ParseOrigin reads the origin's URL. Its errors do not repeat the text, which may hold a password.
func ParseOrigin(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("want an http or https URL, such as http://127.0.0.1:3000")
	case u.User != nil:
		return nil, errors.New("the URL may not hold a user or password")
	case u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL may not have a path or query: requests keep their own")
	}
	return u, nil
}

// origin is the handler that forwards a request.
type origin struct {
	cfg       Config
	life      context.Context // ends when the proxy will wait for no more answers
	proxy     *httputil.ReverseProxy
	transport *http.Transport
	complain  rate.Sometimes
}

func newOrigin(life context.Context, cfg Config) *origin {
	o := &origin{cfg: cfg, life: life, complain: rate.Sometimes{Interval: time.Second}}
	o.transport = &http.Transport{
		DialContext:            o.dial,
		TLSHandshakeTimeout:    headerTimeout,
		ResponseHeaderTimeout:  cfg.Timeout,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		ReadBufferSize:         16 << 10, // so that a small response takes one read, and then one write
		MaxIdleConnsPerHost:    512,
		IdleConnTimeout:        originIdleTimeout,
		DisableCompression:     true,
	}
	o.proxy = &httputil.ReverseProxy{
		Rewrite:        o.rewrite,
		Transport:      o,
		ModifyResponse: o.limitSilence,
		ErrorHandler:   o.fail,
		ErrorLog:       slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
		BufferPool:     &bufferPool{},
	}
	return o
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.Count(strings.Join(r.Header["Via"], ","), via) >= maxHops {
		http.Error(w, "the proxy's origin leads back to the proxy", http.StatusLoopDetected)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(o.life, cancel)() // a refresh does not end with its client's connection
	o.proxy.ServeHTTP(unguessed{w}, r.WithContext(ctx))
}

func (o *origin) RoundTrip(r *http.Request) (*http.Response, error) {
	if !rfc9111.Writes(r.Method) {
		return o.transport.RoundTrip(r)
	}
	// The origin may commit a write whose client has left, and a purge is sure only once it has answered.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer context.AfterFunc(o.life, cancel)()
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(info httptrace.WroteRequestInfo) { sent.Store(info.Err == nil) },
	})
	res, err := o.transport.RoundTrip(r.WithContext(ctx))
	context.AfterFunc(r.Context(), func() { time.AfterFunc(writeGrace, cancel) })
	if err != nil && sent.Load() {
		err = fmt.Errorf("%w: %w", errUnanswered, err)
	}
	return res, err
}

// heardOut is the body of the answer to a write. Closing it awaits its end, for writeGrace if the client has left.
type heardOut struct{ io.ReadCloser }

func (b heardOut) Close() error {
	_, _ = io.Copy(io.Discard, b.ReadCloser) // however it ends, the page is purged next
	return b.ReadCloser.Close()
}

// unguessed keeps a Content-Type from being guessed for a response that has none. That cannot be said beforehand:
// ReverseProxy clears the header after a 1xx response.
type unguessed struct{ http.ResponseWriter }

func (w unguessed) WriteHeader(status int) {
	if h := w.Header(); h["Content-Type"] == nil {
		h["Content-Type"] = nil
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w unguessed) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (o *origin) rewrite(r *httputil.ProxyRequest) {
	in, out := r.In, r.Out
	out.URL.Scheme, out.URL.Host = o.cfg.Origin.Scheme, o.cfg.Origin.Host
	out.URL.RawQuery = in.URL.RawQuery // ReverseProxy drops the parameters that Go cannot parse
	if o.cfg.RewriteHost {
		out.Host = ""
	}
	if chain := in.Header["X-Forwarded-For"]; !slices.Equal(chain, []string{peerOf(in)}) { // else it is showAddress's
		out.Header["X-Forwarded-For"] = chain
	}
	r.SetXForwarded()
	for _, name := range [...]string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in.Header[name]; len(values) > 0 { // they are still here only if the peer is trusted
			out.Header[name] = values
		}
	}
	if rfc9111.IsOptionalUpgrade(out.Header["Upgrade"]) { // the requests in an h2c tunnel would skip the proxy's rules
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	delete(out.Header, "Proxy") // CGI turns it into HTTP_PROXY
	out.Header.Add("Via", via)
	// A client's claim to process ESI would draw markup that nobody here processes.
	out.Header.Set("Surrogate-Capability", rfc9111.SurrogateName+`="Surrogate/1.0"`)
}

func (o *origin) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		status = http.StatusGatewayTimeout
	}
	if r.Context().Err() == nil {
		o.complain.Do(func() {
			o.cfg.Logger.Error("the origin did not answer", "method", r.Method, "path", r.URL.Path, "error", err)
		})
	}
	if write, ok := w.(unguessed).ResponseWriter.(interface{ MarkUnsent() }); ok && !errors.Is(err, errUnanswered) {
		write.MarkUnsent()
	}
	http.Error(w, http.StatusText(status), status)
}

func (o *origin) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := (&net.Dialer{Timeout: min(5*time.Second, o.cfg.Timeout)}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return originConn{c.(*net.TCPConn), o.cfg.Timeout}, nil
}

// originConn gives up on an origin that stops reading.
type originConn struct {
	*net.TCPConn
	timeout time.Duration
}

func (c originConn) Write(b []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.timeout)) // if this fails, so does the write
	return c.TCPConn.Write(b)
}

// ReadFrom hides TCPConn's, which would go around Write.
func (c originConn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(struct{ io.Writer }{c}, r) }

// limitSilence cuts off a response whose body stalls. Event streams and upgraded connections may be quiet.
func (o *origin) limitSilence(res *http.Response) error {
	if res.StatusCode != http.StatusSwitchingProtocols && rfc9111.MediaType(res.Header) != "text/event-stream" && res.Body != http.NoBody {
		body := res.Body
		timer := time.AfterFunc(time.Hour, func() { _ = body.Close() })
		timer.Stop()
		res.Body = &originBody{body, timer, o.cfg.Timeout}
		if rfc9111.Writes(res.Request.Method) {
			res.Body = heardOut{res.Body}
		}
	}
	return nil
}

// originBody times each Read, so that the time spent sending to a slow client does not count.
type originBody struct {
	io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
}

func (b *originBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	if !b.timer.Stop() {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

type bufferPool struct{ pool sync.Pool }

const copyBufferSize = 32 << 10

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[copyBufferSize]byte); ok {
		return b[:]
	}
	return make([]byte, copyBufferSize)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[copyBufferSize]byte)(b)) }
