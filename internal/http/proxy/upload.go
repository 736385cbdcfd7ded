package proxy

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// withUploads lets next read a request's body while it answers, and drops a client that stalls in sending one.
func withUploads(timeout time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		body := &upload{ReadCloser: r.Body, control: http.NewResponseController(w), timeout: timeout}
		// Otherwise net/http discards the rest of the body once an origin begins its answer.
		_ = body.control.EnableFullDuplex()
		r = r.WithContext(r.Context())
		r.Body = body
		defer func() {
			if !body.finish() {
				// net/http would break off the transport's read, lift the deadline, and wait for the rest for ever.
				_ = body.control.SetReadDeadline(time.Now())
				_ = body.Close()
				// In full duplex, net/http would take what is left of the body for the next request. Going over a
				// MaxBytesReader's limit is the one way to have it close the connection once headers are written.
				_, _ = io.ReadAll(http.MaxBytesReader(w, io.NopCloser(strings.NewReader("over")), 0))
			}
		}()
		next.ServeHTTP(w, r)
	})
}

// upload is a request's body. The transport reads it on a goroutine that may outlive the handler.
type upload struct {
	io.ReadCloser
	control *http.ResponseController
	timeout time.Duration

	mu       sync.Mutex
	complete bool // net/http has lifted the deadline, and is watching for the client to leave
	finished bool // the handler has returned, so control may not be used
}

func (b *upload) extend() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.complete && !b.finished {
		_ = b.control.SetReadDeadline(time.Now().Add(b.timeout)) // if this fails, so does the read
	}
}

func (b *upload) Read(p []byte) (int, error) {
	b.extend()
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.complete = true
	}
	return n, err
}

// finish reports whether the whole body was read.
func (b *upload) finish() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finished = true
	return b.complete
}
