package httpcache

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// This file has what a recorder does for a response that reaches its client in parts.

func (rec *recorder) Flush() { _ = rec.FlushError() }

// FlushError sends the client what there is so far. The recording goes on, since a flush need not mean a stream:
// ReverseProxy flushes every response of unknown length.
func (rec *recorder) FlushError() error {
	if rec.mode == undecided {
		rec.decide(http.StatusOK)
	}
	switch rec.mode {
	case relaying, detached:
		return http.NewResponseController(rec.x.w).Flush()
	case recording:
		if rec.streaming == nil {
			f, note := rec.fill, newNote(&rec.x.q, true)
			rec.streaming = time.AfterFunc(rec.x.cache.limits.stream, func() { f.settle(note, nil) })
			if m, _ := rec.verdict(); m == relaying {
				rec.sendHead(false)
				commitHeader(rec.x.w)
				rec.heedOuter()
				rec.pump = startPump(rec.x.w)
			}
		}
		if rec.pump != nil {
			rec.pump.offer(rec.body)
		}
	}
	return nil
}

func (rec *recorder) stopPump() {
	if rec.pump != nil {
		rec.pump.finish(rec.body)
		rec.pump = nil
	}
}

func (rec *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if rec.mode == recording {
		rec.giveUp("stream", newNote(&rec.x.q, true))
	}
	conn, rw, err := http.NewResponseController(rec.x.w).Hijack()
	if err == nil {
		rec.fill.settle(newNote(&rec.x.q, true), nil)
		rec.mode = answered
	}
	return conn, rw, err
}

// Unwrap lets http.ResponseController reach the connection's deadlines.
func (rec *recorder) Unwrap() http.ResponseWriter { return rec.x.w }

// sendInterim passes a 1xx response to this client, and leaves the final response's headers as they were.
func (rec *recorder) sendInterim(status int) {
	h := rec.x.w.Header()
	saved := maps.Clone(h)
	maps.Copy(h, rec.handlerFields())
	takeTags(h)
	rec.x.w.WriteHeader(status)
	clear(h)
	maps.Copy(h, saved)
}

func (rec *recorder) hasTrailers() bool {
	for name := range rec.header {
		if name == "Trailer" || strings.HasPrefix(name, http.TrailerPrefix) {
			return true
		}
	}
	return false
}

// copyTrailers copies the fields that are trailers, given the head that was sent.
func copyTrailers(to, from, head http.Header) {
	declared := rfc9111.VaryNames(head["Trailer"]) // also a list of field names
	for name, values := range from {
		if strings.HasPrefix(name, http.TrailerPrefix) || slices.Contains(declared, name) {
			to[name] = values
		}
	}
}

// isStream reports whether the headers announce a response that has no end.
func isStream(h http.Header) bool {
	t := rfc9111.MediaType(h)
	return t == "text/event-stream" || t == "multipart/x-mixed-replace" || h.Get("X-Accel-Buffering") == "no"
}

// pump sends a client the flushed part of a body that is being recorded. It has a goroutine of its own, so that a
// client that reads slowly does not slow the handler, for which others are waiting.
type pump struct {
	latest chan []byte // each one extends the last
	done   chan struct{}
}

// startPump takes w until finish returns. Its status must have been written.
func startPump(w http.ResponseWriter) *pump {
	p := &pump{latest: make(chan []byte, 1), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		sent := 0
		for body := range p.latest {
			// These fail only if the client has left, which the request's context reports.
			_, _ = w.Write(body[sent:])
			tryFlush(w)
			sent = len(body)
		}
	}()
	return p
}

// offer never blocks.
func (p *pump) offer(body []byte) {
	select {
	case <-p.latest:
	default:
	}
	p.latest <- body
}

func (p *pump) finish(body []byte) {
	p.offer(body)
	close(p.latest)
	<-p.done
}
