package httpcache

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
)

// This file adapts the cache to the routers and middleware around it.

// inheritHeader returns the header that a handler starts with: a copy of outer, which outer middleware has set. The
// fields that describe the bytes on the wire are left out, because the handler writes to a recorder.
func inheritHeader(outer http.Header) http.Header {
	h := make(http.Header, len(outer))
	maps.Copy(h, outer.Clone())
	delete(h, "Content-Encoding")
	delete(h, "Content-Length")
	return h
}

// handlerFields returns a copy of what the handler has changed in its header. A field that it removed has no values.
// An inherited Content-Type counts as the handler's, since the body is in that format.
//
// Every name is canonical: a handler may write to the map directly, and net/http then sends "set-cookie" as it is.
func (rec *recorder) handlerFields() http.Header {
	fields := make(http.Header, len(rec.header))
	for name, values := range rec.header.Clone() {
		outer := rec.x.q.outer[name]
		switch {
		case name != "Content-Type" && isSameSlice(rec.header[name], rec.inherited[name]) && slices.Equal(values, outer):
			continue
		case isAdditive(name) && len(values) >= len(outer) && slices.Equal(values[:len(outer)], outer):
			values = values[len(outer):]
		}
		name = http.CanonicalHeaderKey(name)
		if earlier := fields[name]; earlier != nil {
			values = slices.Concat(earlier, values)
		}
		fields[name] = values
	}
	for name := range rec.inherited {
		if _, kept := rec.header[name]; !kept {
			fields[name] = nil
		}
	}
	return fields
}

// isSameSlice tells a header field that was left alone from one that was set again, even to an equal value.
func isSameSlice(a, b []string) bool { return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] }

// commitHeader makes w send the status that it has been given. Compressors and gin's writer hold the status until the
// first write, and the middleware outside them edits the header only then.
func commitHeader(w http.ResponseWriter) { _, _ = w.Write(nil) }

// tryFlush flushes w for the cache's own purposes, so it tolerates a writer that cannot flush: echo's then panics.
func tryFlush(w http.ResponseWriter) {
	defer func() { _ = recover() }()
	_ = http.NewResponseController(w).Flush()
}

// canCompleteEarly reports whether a flush gives the client the whole response that has been written to w.
//
// Middleware that replaces gin's writer has no Unwrap method. If it buffers, as gin-contrib/timeout does, it inherits
// a Flush that sends an empty 200 past its buffer.
func canCompleteEarly(w http.ResponseWriter) bool {
	_, isGin := w.(ginWriter)
	_, unwraps := w.(interface{ Unwrap() http.ResponseWriter })
	return unwraps || !isGin
}

// ginWriter is the part of gin.ResponseWriter that sets it apart: WriteHeader only records the status, and the header
// can change until the first write. gin's renderers rely on that to set Content-Type.
type ginWriter interface {
	WriteHeaderNow()
	Written() bool
}

// callHandler runs next on w, which wraps client. If defersStatus, w is given the semantics of a ginWriter.
func callHandler(next http.Handler, w, client http.ResponseWriter, r *http.Request, defersStatus bool) {
	if !defersStatus {
		next.ServeHTTP(w, r)
		return
	}
	deferred := &deferredStatusWriter{ResponseWriter: w, client: client}
	next.ServeHTTP(deferred, r)
	deferred.commitStatus()
}

// deferredStatusWriter holds the status until the first write.
type deferredStatusWriter struct {
	http.ResponseWriter
	client    http.ResponseWriter // a ginWriter, which gin's context asks for the status
	status    int
	committed bool
}

func (w *deferredStatusWriter) WriteHeader(status int) {
	if status <= 0 {
		return // gin's Redirect and SSEvent pass -1, which leaves the status unchanged
	}
	if w.committed || status < http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
		return
	}
	w.status = status
	w.client.WriteHeader(status)
}

func (w *deferredStatusWriter) commitStatus() {
	if !w.committed && w.status != 0 {
		w.ResponseWriter.WriteHeader(w.status)
	}
	w.committed = true
}

func (w *deferredStatusWriter) Write(b []byte) (int, error) {
	w.commitStatus()
	return w.ResponseWriter.Write(b)
}

func (w *deferredStatusWriter) Flush() {
	w.commitStatus()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // http.Flusher reports no error
}

func (w *deferredStatusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *deferredStatusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// handlerContext has the lifetime of a request and the values of a load. It stays valid after the load has ended,
// because echo and gin keep the handler's request for their error handlers and outer middleware.
type handlerContext struct {
	context.Context
	loadValues context.Context
}

func (c handlerContext) Value(key any) any {
	if value := c.loadValues.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key) // package context finds the parent's cancel function in this way
}
