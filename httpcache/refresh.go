package httpcache

import (
	"context"
	"net/http"
	"runtime/debug"
	"time"
)

// maxRefreshes bounds the concurrent refreshes. Stale pages beyond it are refreshed by a later request.
const maxRefreshes = 64

// serveStale sends the stale page and then refreshes it, unless another request in this process is doing that. It
// returns false, having sent nothing, if the send budget is used up.
//
// The refresh runs before ServeHTTP returns. Routers recycle their per-request state at that moment, so a handler
// that ran later would read another request's parameters and write to another client.
func (x *exchange) serveStale() bool {
	c := x.cache
	if !c.sending.acquire(x.page) {
		return false
	}
	defer c.sending.release(x.page)
	c.counts.stale.Add(1)
	refreshes := x.q.canLoad() && !x.q.noStore && c.beginRefresh(x.page)
	if refreshes {
		defer c.endRefresh(x.page)
		if x.q.ProtoMajor == 1 {
			x.w.Header().Set("Connection", "close") // or the connection's next request would wait for the refresh
		}
	}
	x.page.send(x.w, &x.q, x.page.age(x.now), "Larder; hit; detail=stale-while-revalidate")
	if !refreshes {
		return true
	}
	commitHeader(x.w)
	staleHeader := x.w.Header().Clone()
	if findOuterRefusal(staleHeader, x.page.Header, x.page.Policy) != "" {
		return true // the handler may personalize its response to this request
	}
	if canCompleteEarly(x.w) {
		tryFlush(x.w)
	}
	x.refreshPage(staleHeader)
	return true
}

// beginRefresh reports whether the caller is to refresh stale. If so, it must call endRefresh.
func (c *Cache) beginRefresh(stale *page) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refreshing[stale.ID] || len(c.refreshing) == maxRefreshes || c.lifetime.Err() != nil {
		return false
	}
	c.refreshing[stale.ID] = true
	c.tasks.Add(1)
	return true
}

func (c *Cache) endRefresh(stale *page) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.refreshing, stale.ID)
	c.tasks.Done()
}

// refreshPage loads x.page again, for no client. If that fails, the stale page stays and a later request retries.
func (x *exchange) refreshPage(staleHeader http.Header) {
	c, timeout := x.cache, loadTimeout
	if deadline, ok := x.q.Context().Deadline(); ok {
		// Timeout middleware that buffers the stale page would replace it with an error at the deadline.
		timeout = min(timeout, time.Until(deadline)/10*9)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.q.Context()), timeout)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	defer func() {
		if v := recover(); v != nil && !isAbort(v) {
			c.client.Logger().Error("httpcache: panic while refreshing a page", "path", x.q.URL.Path, "panic", v, "stack", string(debug.Stack()))
		}
	}()

	refresh := *x
	refresh.w, refresh.staleHeader = discarder{inheritHeader(x.q.outer)}, staleHeader
	refresh.q.Request = x.q.WithContext(ctx)
	refresh.q.ranged, refresh.q.conditional = false, false
	_, _, _ = refresh.load(time.After(c.limits.wait))
}

func (x *exchange) isRefresh() bool {
	_, discards := x.w.(discarder)
	return discards
}

// discarder is the ResponseWriter of a refresh.
type discarder struct{ header http.Header }

func (d discarder) Header() http.Header       { return d.header }
func (discarder) WriteHeader(int)             {}
func (discarder) Write(b []byte) (int, error) { return len(b), nil }
func (discarder) Flush()                      {}
