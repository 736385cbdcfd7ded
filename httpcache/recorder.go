package httpcache

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/http/rfc9111"
	"github.com/larder-go/larder/internal/loading"
)

// mode is what a recorder does with the response. It is chosen from the headers.
type mode int

const (
	undecided mode = iota
	recording      // keep the body, to store it
	relaying       // send it to the client
	detached       // the handler wrote nothing; whoever answers in its place writes straight to the client
	renewing       // it is a 304 for the stored page

	// In the modes below the body is unwanted: writes fail, and the handler's context is cancelled.

	answered   // the client has what it asked for
	standingIn // the client is to get a stale page
)

var errUnwanted = errors.New("httpcache: the rest of this response is not needed")

// recorder is the ResponseWriter for one run of a handler. It can outlive that run: echo keeps it as the request's
// writer, and sends its error responses through it.
type recorder struct {
	x      *exchange
	fill   *fill // nil if the response is for this client alone
	form   form
	header http.Header
	// inherited holds the slices that header started with, for handlerFields.
	inherited http.Header
	parent    loading.Listener // of the page that this is a subrequest for, or nil
	ttl       atomic.Int64     // set by WithTTL
	barred    atomic.Bool      // set by DontStore
	cancel    context.CancelFunc

	mode           mode
	sent, received time.Time
	status         int
	head           http.Header // handlerFields when the status was written
	tags, vary     []string
	repeatsReferer bool
	policy         rfc9111.Policy
	refusal        string // why the response cannot be stored
	standIn        *page

	reservedBytes int64 // of the cache's headroom, for body and decoded
	body          []byte
	decoded       []byte // of a complete gzip body
	pump          *pump
	streaming     *time.Timer
}

// recorderOf returns the recorder of the handler that was given ctx, or nil.
func recorderOf(ctx context.Context) *recorder {
	rec, _ := ctx.Value(loading.ListenerKey{}).(*recorder)
	return rec
}

// run calls the handler. It leaves the mode at recording only if the whole response is in hand.
func (rec *recorder) run() {
	x, f := rec.x, rec.fill
	ctx, cancel := context.WithCancel(x.q.Context())
	rec.cancel = cancel // otherwise it ends with the request; see handlerContext
	if f != nil {
		ctx = handlerContext{ctx, context.WithoutCancel(f.ctx)}
		defer context.AfterFunc(x.q.Context(), func() { f.settle(nil, errLeft) })()
	}
	r := x.handlerRequest(context.WithValue(ctx, loading.ListenerKey{}, rec), rec.form)

	returned := false
	defer func() {
		if !returned {
			rec.interrupted(recover())
		}
	}()
	callHandler(x.next, rec, x.w, r, x.q.defersStatus)
	returned = true

	left := x.q.Context().Err() != nil
	if left {
		f.settle(nil, errLeft) // the handler may have given up part way
	}
	switch {
	case rec.mode == undecided:
		rec.detach()
	case rec.mode != recording:
	case left:
		rec.giveUp("cut-off", nil)
	case rec.hasTrailers():
		rec.giveUp("trailers", newNote(&x.q, true))
	default:
		rec.checkBody()
	}
}

// checkBody decodes the recorded body, and ends the recording if that is known to be only a part of the response.
func (rec *recorder) checkBody() {
	plain, maxBody := rec.body, rec.x.cache.maxBody
	var decoded []byte
	var err error
	if slices.Equal(rec.head["Content-Encoding"], []string{"gzip"}) && len(rec.body) > 0 {
		decoded, err = decompress(rec.body, maxBody+1)
		plain = decoded
	}
	length, declared := contentLength(rec.head)
	client, isGin := rec.x.w.(ginWriter)
	switch {
	case len(plain) > maxBody:
		rec.giveUp("too-large", newNote(&rec.x.q, true))
	case err != nil,
		isGin && rec.pump == nil && client.Written(), // an adapter let the handler write past the recorder
		declared && length != int64(len(rec.body)) && rec.status != http.StatusNoContent,
		!declared && rfc9111.IsTruncated(rec.head, plain):
		rec.giveUp("cut-off", nil)
	case !rec.reserve(len(decoded)):
		rec.giveUp("busy", nil)
	default:
		rec.decoded = decoded
	}
}

// detach connects the recorder to the client after a handler that wrote nothing. That is not yet an empty 200: a
// router's error handler, or timeout or recovery middleware, may be about to answer.
func (rec *recorder) detach() {
	rec.fill.settle(nil, errUnshared)
	rec.x.page = rec.x.page.withoutBodies()
	rec.head, rec.refusal = rec.handlerFields(), "no-response"
	takeTags(rec.head)
	rec.copyHead()
	rec.mode, rec.header = detached, rec.x.w.Header()
}

// interrupted deals with a handler that panicked with v, or called Goexit if v is nil. ReverseProxy panics with
// ErrAbortHandler when it cannot copy a body, whichever end is at fault.
func (rec *recorder) interrupted(v any) {
	if !isAbort(v) {
		rec.fill.settle(nil, failedError(http.StatusInternalServerError))
		// Outer recovery middleware must find the response as the handler left it.
		switch rec.mode { //nolint:exhaustive // in the other modes nothing is held back
		case undecided:
			rec.detach()
		case recording:
			rec.giveUp("error", nil)
		}
	} else if rec.mode >= answered {
		return
	} else {
		rec.fill.settle(nil, failedError(http.StatusBadGateway))
		if rec.mode != relaying && rec.pump == nil && rec.fallBack(http.StatusBadGateway) {
			return
		}
	}
	if v != nil {
		panic(v)
	}
}

// finish ends the recorder's work. Later writes reach the client only if the handler's own would have.
func (rec *recorder) finish() {
	rec.release()
	if rec.mode != relaying && rec.mode != detached {
		rec.mode = answered
	}
}

// release frees what the recording holds.
func (rec *recorder) release() {
	if rec.streaming != nil {
		rec.streaming.Stop()
	}
	rec.stopPump()
	rec.x.cache.headroom.Add(rec.reservedBytes)
	rec.body, rec.reservedBytes = nil, 0
}

// reserve takes byteCount more bytes of the cache's headroom, and reports whether they were available.
func (rec *recorder) reserve(byteCount int) bool {
	headroom, more := &rec.x.cache.headroom, int64(byteCount)
	if headroom.Add(-more) < 0 && more > 0 && rec.reservedBytes+more > smallBody {
		headroom.Add(more)
		return false
	}
	rec.reservedBytes += more
	return true
}

func (rec *recorder) Header() http.Header { return rec.header }

func (rec *recorder) WriteHeader(status int) {
	switch {
	case status < 100 || status > 999:
		panic("invalid WriteHeader code " + strconv.Itoa(status)) // as net/http does
	case rec.mode == recording && status >= 400 && status != rec.status:
		// http.Error after part of a page, as when a template fails: too late for the client, but not for us.
		rec.giveUp("error", nil)
	case rec.mode == detached:
		rec.x.w.WriteHeader(status)
	case rec.mode != undecided:
	case status < 200 && status != http.StatusSwitchingProtocols:
		rec.sendInterim(status)
	default:
		rec.decide(status)
	}
}

func (rec *recorder) decide(status int) {
	rec.status, rec.head, rec.received = status, rec.handlerFields(), rec.x.cache.now()
	rec.tags = takeTags(rec.head)
	if status == http.StatusNotModified && rec.form == validating {
		rec.mode = renewing
		return
	}
	rec.x.page = rec.x.page.withoutBodies() // a slow client must not keep them in memory, outside the send budget
	rec.judge()
	length, _ := contentLength(rec.head)
	firm := rec.refusal == ""
	switch {
	case rec.refusal != "":
	case isStream(rec.head):
		rec.refusal = "stream"
	case rec.hasTrailers():
		rec.refusal = "trailers"
	case length > int64(rec.x.cache.maxBody):
		rec.refusal = "too-large"
	case rec.fill != nil:
		rec.mode = recording
		return
	}

	if status >= 500 {
		// No note: it would take the place of a stale page, and outlast the failure.
		rec.fill.settle(nil, failedError(status))
	} else {
		rec.fill.settle(newNote(&rec.x.q, firm), nil)
	}
	if !rec.fallBack(status) {
		rec.relay()
	}
}

// fallBack turns to a stale page in place of a failure, if there is one that may be used.
func (rec *recorder) fallBack(status int) bool {
	if rec.standIn = rec.x.standIn(status); rec.standIn != nil {
		rec.status = status
		rec.abandon(standingIn)
	}
	return rec.standIn != nil
}

func (rec *recorder) abandon(m mode) {
	rec.mode = m
	rec.cancel()
}

// verdict returns the mode in which a response that is not stored serves the client.
func (rec *recorder) verdict() (m mode, notModified bool) {
	q, whole := &rec.x.q, rec.status == http.StatusOK
	switch {
	case rec.form == verbatim:
		return relaying, false
	case whole && q.conditional && rfc9111.NotModified(q.Header, rec.head):
		return answered, true
	case rec.x.isRefresh():
		return answered, false
	}
	return relaying, false
}

// relay starts to answer the client from a response that is not being stored.
func (rec *recorder) relay() {
	m, notModified := rec.verdict()
	rec.sendHead(notModified)
	rec.heedOuter()
	if rec.mode = m; m != relaying {
		rec.abandon(m)
	}
}

// copyHead gives the handler's fields to the client's response.
func (rec *recorder) copyHead() {
	h, detail := rec.x.w.Header(), ""
	if rec.refusal != "" {
		detail = "; detail=" + rec.refusal
	}
	for name, values := range rec.head {
		setField(h, name, slices.Clone(values))
	}
	h.Add(cacheStatus, rec.x.status(detail))
}

func (rec *recorder) sendHead(notModified bool) {
	rec.copyHead()
	if notModified {
		sendNotModified(rec.x.w)
	} else {
		rec.x.w.WriteHeader(rec.status)
	}
}

// giveUp ends a recording, and leaves a note of it if there is one.
func (rec *recorder) giveUp(why string, note *page) {
	rec.refusal = why
	if note != nil {
		rec.fill.settle(note, nil)
	} else {
		rec.fill.settle(nil, errUnshared)
	}
	if rec.pump != nil {
		rec.mode = relaying
	} else if rec.relay(); rec.mode == relaying && len(rec.body) > 0 {
		_, _ = rec.x.w.Write(rec.body) // if the client has left, the handler's next write says so
	}
	rec.release()
}

func (rec *recorder) Write(b []byte) (int, error) {
	if rec.mode == undecided {
		rec.decide(http.StatusOK)
	}
	if rec.mode == recording {
		rec.makeRoom(len(b))
	}
	switch {
	case rec.mode == relaying, rec.mode == detached:
		return rec.x.w.Write(b)
	case rec.mode >= answered:
		return 0, errUnwanted
	case len(b) > 0 && (rec.mode == renewing || rec.status == http.StatusNoContent):
		return 0, http.ErrBodyNotAllowed
	}
	rec.body = append(rec.body, b...)
	return len(b), nil
}

// makeRoom grows the body for n more bytes, or gives the recording up.
func (rec *recorder) makeRoom(n int) {
	c, need := rec.x.cache, len(rec.body)+n
	if rec.barred.Load() {
		rec.giveUp("dont-store", newNote(&rec.x.q, false))
		return
	}
	select {
	case <-rec.fill.fetched: // the load has been ended by a time limit
		rec.giveUp("stream", nil)
		return
	default:
	}
	if need > c.maxBody {
		rec.giveUp("too-large", newNote(&rec.x.q, true))
	} else if need > cap(rec.body) {
		length, _ := contentLength(rec.head)
		size := min(max(need, int(length), 2*cap(rec.body)), c.maxBody)
		if !rec.reserve(size - cap(rec.body)) {
			rec.giveUp("busy", nil)
			return
		}
		rec.body = append(make([]byte, 0, size), rec.body...)
	}
}

func contentLength(h http.Header) (length int64, declared bool) {
	length, err := strconv.ParseInt(h.Get("Content-Length"), 10, 64)
	return max(length, 0), err == nil && length >= 0
}
