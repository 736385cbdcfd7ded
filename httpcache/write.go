package httpcache

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/http/pagetag"
)

const (
	// writeInvalidationLimit bounds how long a response to a write waits for its purge, which goes on regardless.
	writeInvalidationLimit = 2 * time.Second
	// maxHeld is the most of a body that is held back with its status.
	maxHeld = 32 << 10
)

// serveWrite handles an unsafe method. Unless it is rejected, its URL is purged before the client
// can learn the outcome.
//
// A handler may commit after it has written its status, so the purge must also follow its return. Holding the
// response back until then lets one purge do for both. One that is flushed or long needs two.
func (c *Cache) serveWrite(w http.ResponseWriter, r *http.Request, next http.Handler) {
	c.bypass(w, "method")
	// The handler may change the request.
	h := &holder{ResponseWriter: w, cache: c, ctx: r.Context(), hosts: hostsOf(r), target: targetOf(r)}
	_, h.isGin = w.(ginWriter)
	returned := false
	defer func() { // a handler that panics may have committed first
		if h.status == 0 {
			h.tags = h.changed()
		}
		h.purge()
		// Outer timeout middleware may write its 503 or 504 to a writer other than h.
		timedOut := h.status == 0 && errors.Is(h.ctx.Err(), context.DeadlineExceeded)
		if h.tags != nil && (!returned || timedOut || mayCommitLater(h.status)) {
			c.scheduleRepurge(h.tags)
		}
		_ = h.release() // it fails only if the client has left
		h.finished = true
	}()
	callHandler(next, h, w, r, h.isGin)
	returned = true
}

// isRejection reports whether a write with this status changed nothing. Any other 5xx can follow a commit.
func isRejection(status int) bool { return status/100 == 4 || status == http.StatusNotImplemented }

// mayCommitLater reports whether a write with this status can still be running: it was queued, or a gateway or
// timeout middleware stopped waiting for it.
func mayCommitLater(status int) bool {
	return status == http.StatusAccepted || http.StatusBadGateway <= status && status <= http.StatusGatewayTimeout
}

// holder holds back the response to a write that may have succeeded.
type holder struct {
	http.ResponseWriter
	cache  *Cache
	ctx    context.Context
	target string
	hosts  []string

	isGin    bool // gin's middleware asks the client's writer how much was written, so no body can be held
	unsent   bool // set by MarkUnsent
	finished bool // the handler has returned, and a router's error handler may now write
	status   int
	tags     []string    // of the pages to purge
	head     http.Header // as it was when the status was written; nil unless that is being held
	body     []byte
}

// changed returns the tags of what RFC 9111, section 4.4 lists: the target, and the locations on its host.
func (h *holder) changed() []string {
	tags := h.cache.urlTags(h.hosts, h.target)
	if base, err := url.Parse("http://" + h.hosts[0] + h.target); err == nil {
		for _, location := range slices.Concat(h.Header()["Location"], h.Header()["Content-Location"]) {
			if u, err := base.Parse(location); err == nil && h.isOwnHost(u) {
				tags = append(tags, h.cache.urlTags(h.hosts, u.RequestURI())...)
			}
		}
	}
	return sortedSet(tags)
}

// MarkUnsent is how the proxy says that the error which follows is its own, and that the origin did not get the write.
func (h *holder) MarkUnsent() { h.unsent = true }

func (h *holder) isOwnHost(u *url.URL) bool {
	return slices.ContainsFunc(h.hosts, func(host string) bool { return pagetag.NormalizeHost(host) == pagetag.NormalizeHost(u.Host) })
}

func (h *holder) purge() { h.cache.purgeWritten(context.WithoutCancel(h.ctx), h.tags) }

// purgeWritten invalidates the URL tags of a write. If that fails, the client retries it in the background.
func (c *Cache) purgeWritten(ctx context.Context, tags []string) {
	if len(tags) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, writeInvalidationLimit)
	defer cancel()
	if err := c.client.InvalidateTags(ctx, tags...); err != nil {
		c.warn("httpcache: the page of a write is not purged yet", "error", err)
	}
}

// release sends what is held. A purge must come before it.
func (h *holder) release() (err error) {
	if h.head == nil {
		return nil
	}
	header := h.Header()
	later := maps.Clone(header)
	clear(header)
	maps.Copy(header, h.head)
	h.ResponseWriter.WriteHeader(h.status)
	if len(h.body) > 0 {
		_, err = h.ResponseWriter.Write(h.body)
	}
	copyTrailers(header, later, h.head)
	h.head, h.body = nil, nil
	return err
}

// releaseEarly sends what is held while the handler is still running.
func (h *holder) releaseEarly() error {
	if h.head != nil {
		h.purge()
	}
	return h.release()
}

func (h *holder) WriteHeader(status int) {
	switch {
	case h.head != nil:
	case h.finished && h.status == 0 && mayCommitLater(status): // from a router's error handler
		h.cache.scheduleRepurge(h.tags)
		h.ResponseWriter.WriteHeader(status)
	case h.finished, h.status != 0, status < 200:
		h.ResponseWriter.WriteHeader(status)
	case h.unsent, isRejection(status):
		h.status = status
		h.ResponseWriter.WriteHeader(status)
	default:
		h.status, h.head, h.tags = status, h.Header().Clone(), h.changed()
	}
}

func (h *holder) Write(b []byte) (int, error) {
	if h.status == 0 && !h.finished {
		h.WriteHeader(http.StatusOK)
	}
	if h.head != nil && !h.isGin && len(h.body)+len(b) <= maxHeld {
		h.body = append(h.body, b...)
		return len(b), nil
	}
	if err := h.releaseEarly(); err != nil {
		return 0, err
	}
	return h.ResponseWriter.Write(b)
}

func (h *holder) Flush() { _ = h.FlushError() }

func (h *holder) FlushError() error {
	if h.status == 0 && !h.finished {
		h.WriteHeader(http.StatusOK)
	}
	return cmp.Or(h.releaseEarly(), http.NewResponseController(h.ResponseWriter).Flush())
}

func (h *holder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := h.releaseEarly(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(h.ResponseWriter).Hijack()
}

func (h *holder) Unwrap() http.ResponseWriter { return h.ResponseWriter }
