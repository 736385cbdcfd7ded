package httpcache

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// cacheStatus is the header of RFC 9211.
const cacheStatus = "Cache-Status"

// describeBodies completes the headers of a page that is being made.
func (p *page) describeBodies() {
	h := p.Header
	if p.Status != http.StatusNoContent {
		h.Set("Content-Length", strconv.Itoa(len(p.Body)))
	}
	if p.Gzip == "" {
		return
	}
	if !slices.Contains(rfc9111.VaryNames(h["Vary"]), "Accept-Encoding") {
		h.Add("Vary", "Accept-Encoding")
	}
	p.GzipHeader = http.Header{"Content-Encoding": {"gzip"}, "Content-Length": {strconv.Itoa(len(p.Gzip))}}
	weakenETag(p.GzipHeader, h)
}

// weakenETag sets in to the weak form of from's ETag, if that is strong. A strong tag names one sequence of bytes.
func weakenETag(to, from http.Header) {
	if tag := from.Get("Etag"); strings.HasPrefix(tag, `"`) {
		to.Set("Etag", "W/"+tag)
	}
}

// setField gives a handler's header to the client's response. It replaces what outer middleware set, as the
// handler's own Set would have, except in the fields to which every layer adds.
func setField(h http.Header, name string, values []string) {
	if outer := h[name]; len(outer) > 0 && isAdditive(name) {
		values = slices.Concat(outer, values)
	}
	h[name] = values
}

func isAdditive(name string) bool {
	return name == "Set-Cookie" || name == "Vary" || name == "Link" || name == "Server-Timing" || name == cacheStatus
}

// trySend sends a stored page and counts it, unless slow clients have used up the send budget.
func (c *Cache) trySend(w http.ResponseWriter, q *request, p *page, now time.Time, counter *atomic.Uint64, status string) bool {
	if !c.sending.acquire(p) {
		return false
	}
	defer c.sending.release(p)
	counter.Add(1)
	p.send(w, q, p.age(now), status)
	return true
}

// unaged is the age given to send for a response that the handler made for this very request.
const unaged = -1

// send answers q from p: with a 304, a range or the whole.
func (p *page) send(w http.ResponseWriter, q *request, age time.Duration, status string) {
	ranged := q.ranged && p.Status == http.StatusOK
	h, body := w.Header(), p.Body

	// The values are copied, into one slice, because outer middleware may edit them.
	copies := make([]string, 0, len(p.Header)+len(p.GzipHeader)+3)
	set := func(name string, values ...string) {
		start := len(copies)
		copies = append(copies, values...)
		setField(h, name, slices.Clip(copies[start:]))
	}
	for name, values := range p.Header {
		set(name, values...)
	}
	compressed := q.gzip && p.Gzip != "" && !ranged
	if compressed {
		body = p.Gzip
		for name, values := range p.GzipHeader {
			set(name, values...)
		}
		delete(h, "Accept-Ranges") // ranges are of the plain body
	}
	if q.encoded {
		delete(h, "Content-Length")
	}
	set(cacheStatus, status)
	if age != unaged {
		set("Age", strconv.Itoa(int(age/time.Second)))
	}

	switch {
	case q.conditional && p.Status == http.StatusOK && rfc9111.NotModified(q.Header, p.Header):
		sendNotModified(w)
	case ranged:
		delete(h, "Content-Length")
		modified, _ := rfc9111.Date(p.Header["Last-Modified"])
		http.ServeContent(w, q.Request, "", modified, strings.NewReader(body))
	default:
		coding := h["Content-Encoding"]
		w.WriteHeader(p.Status)
		if compressed {
			// Outer middleware that sets the coding again is about to compress, whatever it is given.
			if commitHeader(w); !isSameSlice(h["Content-Encoding"], coding) {
				body = p.Body
			}
		}
		if q.Method != http.MethodHead && len(body) > 0 {
			// A Writer may not change its argument, and WriteString would send the body 4 KB at a time.
			_, _ = w.Write(unsafe.Slice(unsafe.StringData(body), len(body))) // it fails only if the client has left
		}
	}
}

func sendNotModified(w http.ResponseWriter) {
	for _, name := range [...]string{"Content-Length", "Content-Type", "Content-Encoding"} {
		delete(w.Header(), name)
	}
	w.WriteHeader(http.StatusNotModified)
}
