package httpcache

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

const publicMinute = "Cache-Control: public, max-age=60"

// setOuterHeader puts middleware around n that adds the header line which makeLine returns.
func (n *node) setOuterHeader(makeLine func(*http.Request) string) {
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), makeLine(r))
		inner.ServeHTTP(w, r)
	})
}

func TestUnknownHeadersSelectVariants(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"X-Account-Id", "X-Org", "Rsc", "X-Inertia-Partial-Data", "Hx-Target", "Cf-Ipcountry", "Accept"} {
		n := newNode(t, numbered(publicMinute, "Vary: X-Inertia"))
		for range 2 {
			n.do("/", name+": 1").body("1")
			n.do("/").body("2")
			n.do("/", name+": 2").body("3")
		}
	}
}

func TestNeutralAndIgnoredHeadersSelectNoVariant(t *testing.T) {
	t.Parallel()
	n := openNode(t, larder.Config{}, Options{IgnoreHeaders: []string{"x-edge-key"}}, numbered(minute))
	n.do("/", "Accept: */*").body("1")
	for _, name := range []string{"X-Edge-Key", "Sec-Ch-Ua", "Traceparent", "X-Request-Id", "X-Real-Ip", "Cf-Ray", "X-Amz-Cf-Id", "User-Agent"} {
		n.do("/", name+": 1", "Accept: text/html,*/*;q=0.8").body("1")
	}
	for _, name := range []string{"", "cookie", "X-A: 1"} {
		_, err := New(n.client, Options{Name: "other", IgnoreHeaders: []string{name}})
		assert.ErrorContains(t, err, "IgnoreHeaders")
	}
}

func TestPageThatRepeatsAnOuterHeaderIsNotShared(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{
		"Content-Security-Policy": "default-src 'self'; script-src 'nonce-%s'", "X-Request-Id": "%s", "X-Csrf": "%s", "Set-Cookie": "csrf=%s; Path=/",
	} {
		var token string
		n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
			addHeaders(w.Header(), publicMinute)
			if r.URL.Path == "/repeats" {
				fmt.Fprint(w, token)
			}
			fmt.Fprint(w, ".")
		})
		n.setOuterHeader(func(*http.Request) string { return name + ": " + fmt.Sprintf(format, token) })
		for i := range 3 {
			token = fmt.Sprint("c2VjcmV0/c2Vj+cmV0", i)
			n.do("/repeats").body(token+".").header(name, fmt.Sprintf(format, token))
			assert.Equal(t, n.do("/static").header(name, fmt.Sprintf(format, token)).hit(), i > 0)
		}
	}
}

func TestPageThatRepeatsAConstantOuterHeaderIsShared(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute)
		fmt.Fprint(w, `<script src="https://static.example.com/a.js">`)
	})
	n.setOuterHeader(func(*http.Request) string { return "Content-Security-Policy: script-src https://static.example.com" })
	n.do("/")
	n.do("/").status("hit")
}

func TestHandlersOwnNonceIsNotShared(t *testing.T) {
	t.Parallel()
	n := newNode(t, numbered(publicMinute, "Content-Security-Policy: script-src 'nonce-abc'"))
	n.do("/").body("1").status("fwd=uri-miss; detail=nonce")
	n.do("/").body("2")
}

func TestHandlerEditsOuterHeaders(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
		addHeaders(w.Header(), minute, "Link: inner", "X-Robots-Tag: inner")
		w.Header().Del("X-Frame-Options")
		fmt.Fprintf(w, "%q", w.Header().Get("X-Mode"))
	})
	for _, line := range []string{"Link: outer", "X-Robots-Tag: outer", "X-Frame-Options: DENY", "X-Mode: on", "Content-Type: application/json"} {
		n.setOuterHeader(func(*http.Request) string { return line })
	}
	for range 2 {
		n.do("/").body(`"on"`).header("Link", "outer, inner").header("X-Robots-Tag", "outer, inner").
			header("X-Frame-Options", "").header("Content-Type", "application/json")
	}
	n.wantCalls(1)
}

// lazyCompressor announces nothing before the status, and compresses whatever it is given.
type lazyCompressor struct {
	http.ResponseWriter
	compressor io.Writer
}

func (w lazyCompressor) WriteHeader(status int) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func (w lazyCompressor) Write(b []byte) (int, error) { return w.compressor.Write(b) }

func TestUnannouncedOuterCompressionIsAppliedOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, file(minute))
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		compressor := gzip.NewWriter(w)
		defer compressor.Close()
		inner.ServeHTTP(lazyCompressor{w, compressor}, r)
	})
	for range 2 {
		body := assert.Must(io.ReadAll(assert.Must(gzip.NewReader(n.do("/", "Accept-Encoding: gzip").Body))))
		assert.Equal(t, string(body), text)
	}
	n.wantCalls(1)
}

func TestResponseAfterAHandlerThatWroteNothing(t *testing.T) {
	t.Parallel()
	var keptWriter http.ResponseWriter
	var keptRequest *http.Request
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		addHeaders(w.Header(), minute)
		keptWriter, keptRequest = w, r
	})
	inner := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(w, r)
		assert.NoError(t, keptRequest.Context().Err())
		http.Error(keptWriter, "failed", http.StatusInternalServerError)
	})
	for _, line := range []string{"/", "/", "POST /"} {
		n.do(line).code(500).body("failed\n").header("X-Content-Type-Options", "nosniff")
	}
	n.wantCalls(3)
}

func TestRangeRequestsStoreASmallPage(t *testing.T) {
	t.Parallel()
	small, large := newNode(t, file(minute)), openNode(t, larder.Config{}, Options{MaxBody: 100}, file(minute))
	for range 4 {
		small.do("/", "Range: bytes=2-4").code(206).body("234")
		large.do("/", "Range: bytes=2-4").code(206).body("234")
	}
	small.wantCalls(2)
	large.wantCalls(4)
}

func TestRefreshEndsBeforeAnOuterDeadline(t *testing.T) {
	t.Parallel()
	var refreshDeadline time.Time
	page := numbered("Cache-Control: max-age=0, stale-while-revalidate=600")
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		refreshDeadline, _ = r.Context().Deadline()
		page(w, r)
	})
	n.do("/")
	deadline := time.Now().Add(30 * time.Second)
	ctx, cancel := context.WithDeadline(t.Context(), deadline)
	defer cancel()
	n.serve(newRequest("/").WithContext(ctx)).body("1")
	assert.Equal(t, !refreshDeadline.IsZero() && refreshDeadline.Before(deadline), true)
}

func TestWriteWithAnUnknownOutcomeIsPurgedUntilTheWindowEnds(t *testing.T) {
	t.Parallel()
	var version atomic.Int64
	n := newNode(t, func(w http.ResponseWriter, r *http.Request) {
		if addHeaders(w.Header(), "Cache-Control: max-age=86400"); r.Method == http.MethodPost {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, version.Load())
	})
	n.do("POST /")
	for _, elapsed := range []time.Duration{0, repurgeWindow} {
		assert.WaitUntil(t, "the old page is stored", func() bool { return n.do("/").hit() })
		expected := fmt.Sprint(version.Add(1))
		n.advance(elapsed)
		assert.WaitUntil(t, "the new page is served", func() bool { return n.do("/").Body.String() == expected })
	}
	n.tasks.Wait()
}

func TestBodyThatEndsEarlyIsNotStored(t *testing.T) {
	t.Parallel()
	for body, complete := range map[string]bool{
		"text/html <html><body><p>a": false, "text/html <html><body></body></html>": true, "text/html <!doctype html><p>a": true,
		`application/json [{"a":1}`: false, `application/json [{"a":1}]`: true, "application/json {}\n{}": true,
	} {
		contentType, body, _ := strings.Cut(body, " ")
		n := newNode(t, func(w http.ResponseWriter, _ *http.Request) {
			addHeaders(w.Header(), minute, "Content-Type: "+contentType)
			fmt.Fprint(w, body)
		})
		n.do("/").body(body)
		assert.Equal(t, n.do("/").body(body).hit(), complete)
	}
}
