package httpcache

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/http/rfc9111"
	"github.com/larder-go/larder/internal/loading"
)

// form is how a request is put to the handler.
type form int

const (
	// verbatim is the request as the client sent it.
	verbatim form = iota
	// neutral asks for the whole page, plain or in gzip, from which any client's request can be answered.
	neutral
	// validating is neutral, with the stored page's validators.
	validating
)

// lead runs the handler for the client and for all who wait on f.
func (x *exchange) lead(f *fill) {
	if !x.isRefresh() {
		x.cache.counts.misses.Add(1)
	}
	if x.canValidate() {
		x.forward(f, validating)
	} else {
		x.forward(f, neutral)
	}
}

// pass runs the handler for the client alone.
func (x *exchange) pass() {
	x.cache.counts.misses.Add(1)
	switch {
	case errors.Is(x.q.Context().Err(), context.Canceled):
		// The client has left. After a deadline the handler does run: timeout middleware expects its error.
		http.Error(x.w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
	case x.canValidate():
		x.forward(nil, validating)
	default:
		x.forward(nil, verbatim)
	}
}

func (x *exchange) canValidate() bool {
	return x.q.canLoad() && x.page.answers(&x.q) && x.page.Status == http.StatusOK && rfc9111.HasValidator(x.page.Header)
}

// forward runs the handler and sees that the client is answered and f, which may be nil, is settled.
func (x *exchange) forward(f *fill, how form) {
	rec := &recorder{x: x, fill: f, form: how, inherited: inheritHeader(x.q.outer), sent: x.cache.now()}
	rec.header = maps.Clone(rec.inherited)
	rec.parent, _ = x.q.Context().Value(loading.ListenerKey{}).(loading.Listener)
	if ttl, ok := x.q.Context().Value(ttlKey{}).(time.Duration); ok {
		rec.ttl.Store(int64(ttl))
	}
	defer rec.finish()
	rec.run()
	if f != nil && rec.refusal != "" {
		// If this is a subrequest, the page that it is for knows nothing of what was read after f was settled.
		larder.DontStore(x.q.Context())
	}

	switch rec.mode {
	case recording:
		p := rec.page()
		rec.decoded = nil
		x.deliver(rec, p, "")
	case renewing:
		x.deliver(rec, rec.renewed(), "; fwd-status=304")
	case standingIn:
		if !x.sendStandIn(rec.standIn, rec.status) {
			http.Error(x.w, http.StatusText(rec.status), rec.status)
		}
	case relaying:
		copyTrailers(x.w.Header(), rec.header, rec.head)
		x.noticeStorable(rec)
	}
}

// handlerRequest returns the request in the given form.
func (x *exchange) handlerRequest(ctx context.Context, how form) *http.Request {
	// A copy, so that what a handler does to the headers does not change which variant this is.
	r := x.q.Clone(ctx)
	if how == verbatim {
		return r
	}
	r.Host = x.q.host
	if r.Header == nil {
		r.Header = http.Header{}
	}
	for _, name := range [...]string{"If-None-Match", "If-Modified-Since", "Range", "If-Range", "Upgrade", "Http2-Settings"} {
		delete(r.Header, name)
	}
	r.Header.Set("Accept-Encoding", "identity")
	if x.q.asksForGzip() {
		r.Header.Set("Accept-Encoding", "gzip")
	}
	if how == validating {
		rfc9111.SetConditions(r.Header, x.page.Header)
	}
	return r
}

// page returns the response that was recorded.
func (rec *recorder) page() *page {
	h, body, coding := rec.head, rec.body, rec.head["Content-Encoding"]
	if rec.decoded != nil {
		body = rec.decoded
		delete(h, "Content-Encoding")
	}
	if _, set := h["Content-Type"]; !set && len(body) > 0 && h.Get("Content-Encoding") == "" {
		h["Content-Type"] = []string{http.DetectContentType(body)}
	}
	rec.inspectContent(body)
	switch {
	case rec.decoded == nil:
		return rec.newPage(string(body), compress(h, body))
	case !rfc9111.MayTransform(h):
		h["Content-Encoding"] = coding
		rec.varyOn([]string{gzipCoding})
		return rec.newPage(string(rec.body), "")
	}
	weakenETag(h, h) // it names the compressed bytes
	return rec.newPage(string(body), string(rec.body))
}

// renewed returns the stored page as a 304 has updated it. If that page has been invalidated in the meantime, the
// result is only for this request, which began before the invalidation returned.
func (rec *recorder) renewed() *page {
	x := rec.x
	ctx := x.q.Context()
	if rec.fill != nil {
		// A handler may answer 304 without reading what it read to build the page. Reading the old page under the
		// loader's context gives the new one its dependencies.
		ctx = rec.fill.ctx
	}
	old := x.page
	if p, _ := x.cache.pages.Peek(ctx, x.key); p == nil || p.ID != old.ID {
		rec.fill.settle(nil, errUnshared)
	}
	rec.repeatsReferer = old.Evidence.TracksReferer
	rec.inspectContent(nil) // the 304's headers go into everyone's page
	rec.status, rec.head = old.Status, rfc9111.Renew(old.Header, rec.head)
	rec.tags = slices.Concat(old.Tags, rec.tags)
	rec.judge()
	rec.varyOn(old.Vary)
	if !rfc9111.MayTransform(rec.head) {
		return rec.newPage(old.Body, "")
	}
	return rec.newPage(old.Body, old.Gzip)
}

func (rec *recorder) newPage(body, zipped string) *page {
	h := rec.head.Clone()
	rfc9111.RemoveHopByHop(h)
	maps.DeleteFunc(h, func(name string, _ []string) bool { return rfc9111.Traces(name) })
	if len(h["Date"]) == 0 {
		h.Set("Date", rec.received.UTC().Format(http.TimeFormat))
	}
	r := rec.x.q.Request
	tags := append(rec.tags, rec.x.cache.urlTags(hostsOf(r), targetOf(r))...)
	p := &page{
		ID: rand.Uint64(), Status: rec.status, Header: h, Body: body, Gzip: zipped, Tags: sortedSet(tags),
		Received: rec.received.UnixNano(), Policy: rec.policy,
	}
	p.describeBodies()
	return p
}

func sortedSet(s []string) []string {
	slices.Sort(s)
	return slices.Compact(s)
}

// deliver sends p to the client whose request made it, and stores it if that is allowed.
func (x *exchange) deliver(rec *recorder, p *page, status string) {
	// This waits until the status is written, because session middleware sets its cookie only then. It does not
	// wait for the body, or a slow client would hold up the others.
	store := func() {
		switch {
		case rec.fill == nil:
			if rec.storable() && !p.Policy.Spent() {
				x.cache.outdatedFor(&x.q).add(x.page.ID)
			}
			return
		case rec.storable():
			p.Vary, p.Variant = rec.vary, x.q.variant(rec.vary)
			rec.collectEvidence(p)
			rec.fill.settle(p, nil)
		default:
			rec.fill.settle(newNote(&x.q, false), nil)
		}
		<-rec.fill.fetched
	}
	if rec.pump != nil {
		store()
		rec.stopPump()
		return
	}
	rec.body = nil
	if x.cache.sending.acquire(p) { // otherwise the recording's reservation stands for p until it is sent
		defer x.cache.sending.release(p)
		rec.release()
	}
	if rec.refusal != "" {
		status += "; detail=" + rec.refusal
	}
	for name, values := range rec.head {
		if rfc9111.Traces(name) { // p lacks these
			setField(x.w.Header(), name, values)
		}
	}
	p.send(afterHeader{x.w, func() { rec.heedOuter(); store() }}, &x.q, unaged, x.status(status))
}

// noticeStorable makes the next request load, if a response that was passed through could have been stored. The
// response itself cannot be: it was not made under a loader's context.
func (x *exchange) noticeStorable(rec *recorder) {
	if rec.fill != nil || !x.q.canLoad() {
		return
	}
	if rec.isRangeOfStorablePage() {
		x.cache.rangeLoads.add(hashKey(x.q.key))
	}
	if p := x.page; p != nil && rec.storable() && (p.isNote() && !p.Firm || p.answers(&x.q)) {
		x.cache.outdatedFor(&x.q).add(p.ID)
	}
}

// afterHeader calls a function once the status has passed through outer middleware.
type afterHeader struct {
	http.ResponseWriter
	then func()
}

func (w afterHeader) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	commitHeader(w.ResponseWriter)
	w.then()
}
