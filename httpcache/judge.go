package httpcache

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// applyPolicy applies the rules for storing to the head, as if it had this status.
func (rec *recorder) applyPolicy(status int) (policy rfc9111.Policy, refusal string) {
	return rfc9111.Judge(rfc9111.Exchange{
		Status: status, Header: rec.head, Credentials: rec.x.q.credentials,
		Sent: rec.sent, Received: rec.received, TTL: time.Duration(rec.ttl.Load()),
	})
}

// refuse records why the response cannot be stored, unless there is a reason already.
func (rec *recorder) refuse(reason string) { rec.refusal = cmp.Or(rec.refusal, reason) }

// judge applies the rules for storing to the status and head.
func (rec *recorder) judge() {
	x := rec.x
	var refusal string
	rec.policy, refusal = rec.applyPolicy(rec.status)
	rec.refuse(refusal)
	if rec.barred.Load() {
		rec.refuse("dont-store")
	}
	if rfc9111.HasNoncePolicy(rec.head) {
		rec.refuse("nonce")
	}
	// Outer middleware that says Vary may have told the handler, through the context, which variant to make.
	rec.varyOn(rfc9111.VaryNames(slices.Concat(rec.head["Vary"], x.q.outer["Vary"])))
	if x.isRefresh() {
		rec.varyOn(x.page.Vary) // this status passes through no outer middleware, so what that added before must stand
	}
}

// inspectContent looks in the head and body for values that belong to this request.
func (rec *recorder) inspectContent(body []byte) {
	q := &rec.x.q
	if rfc9111.HasNonceAttribute(rec.head, body) {
		rec.refuse("nonce")
	}
	rec.findEchoes(body)
	for _, name := range rfc9111.EchoedFields(q.outer, rec.head, body) {
		if name == "Set-Cookie" || rfc9111.Traces(name) || rfc9111.HasNoncePolicy(http.Header{name: q.outer[name]}) {
			rec.refuse("nonce") // no other request would match the variant
		}
		rec.varyOn([]string{outerPrefix + name})
	}
}

// isRangeOfStorablePage reports whether the response is a 206 whose whole could be stored.
func (rec *recorder) isRangeOfStorablePage() bool {
	if rec.status != http.StatusPartialContent {
		return false
	}
	_, total, _ := strings.Cut(rec.head.Get("Content-Range"), "/")
	size, err := strconv.Atoi(total)
	_, refusal := rec.applyPolicy(http.StatusOK)
	return err == nil && size <= rec.x.cache.maxBody && refusal == "" && !rec.barred.Load()
}

// varyOn adds to the request headers that the response depends on.
func (rec *recorder) varyOn(names []string) {
	// A page is stored in the codings that any client may need.
	rec.vary = slices.DeleteFunc(sortedSet(slices.Concat(rec.vary, names)),
		func(name string) bool { return name == "Accept-Encoding" })
	if slices.Contains(rec.vary, "*") {
		rec.refuse("vary")
	}
}

// heedOuter completes the verdict with what outer middleware added as the status went out. It must come straight
// after that: once a pump has the writer, the middleware may be editing its header on another goroutine.
func (rec *recorder) heedOuter() {
	if rec.refusal != "" {
		return
	}
	x := rec.x
	rec.varyOn(rfc9111.VaryNames(slices.Concat(x.w.Header()["Vary"], x.staleHeader["Vary"])))
	rec.refuse(findOuterRefusal(x.w.Header(), rec.head, rec.policy))
	if x.isRefresh() { // the new policy may be stricter than that of the stale page
		rec.refuse(findOuterRefusal(x.staleHeader, x.page.Header, rec.policy))
	}
}

// findOuterRefusal returns why a response with handlerHeader and policy cannot be stored once outer middleware has
// changed its header to sentHeader, or "" if it can.
func findOuterRefusal(sentHeader, handlerHeader http.Header, policy rfc9111.Policy) string {
	if policy.Admits(rfc9111.Cookie) {
		return ""
	}
	switch d := rfc9111.ParseDirectives(sentHeader["Cache-Control"]); {
	case len(sentHeader["Set-Cookie"]) > 0:
		return "set-cookie"
	case d.Private:
		return "private"
	case d.NoStore && !rfc9111.ParseDirectives(handlerHeader["Cache-Control"]).NoStore: // the handler's own was for browsers
		return "no-store"
	}
	return ""
}

// DontStore hears of a call of larder.DontStore, on any goroutine, and lets the waiters go at once.
func (rec *recorder) DontStore() {
	if !rec.barred.Swap(true) {
		rec.fill.settle(newNote(&rec.x.q, false), nil)
		if rec.parent != nil {
			rec.parent.DontStore()
		}
	}
}

// storable is final once heedOuter has been called and the handler has returned.
func (rec *recorder) storable() bool { return rec.refusal == "" && !rec.barred.Load() }
