package httpcache

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxHops bounds the look-ups for one request. Vary adds one, and tracking values two; more mean that Vary itself varies.
	maxHops = 6
	// maxRounds bounds the loads that one request waits for.
	maxRounds = 8
	// noteTimeout bounds the second try at storing a note, which may find itself behind a load.
	noteTimeout = 20 * time.Millisecond
)

// Ways in which a load can end without an entry. Those who waited for it are given the same error.
var (
	errLeft     = errors.New("httpcache: the client left")
	errUnshared = errors.New("httpcache: the response cannot be shared")
)

// failedError is the status of a response that failed.
type failedError int

func (e failedError) Error() string { return "httpcache: status " + strconv.Itoa(int(e)) }

// slot is a key, the entry under it if any, and what that means for a request.
type slot struct {
	key  string
	page *page
	use  use
	now  time.Time
}

// find looks for q's page, starting at key.
func (c *Cache) find(q *request, key string) slot {
	for range maxHops {
		p, _ := c.pages.Peek(q.Context(), key)
		s := slot{key: key, page: p, now: c.now()}
		if s.use = c.use(p, q, s.now); s.use != useVariant {
			return s
		}
		key = p.variantKey(q, key)
	}
	return slot{key: key, use: usePass}
}

func (c *Cache) serveIfFresh(w http.ResponseWriter, q *request, s slot) bool {
	return s.use == useFresh && c.trySend(w, q, s.page, s.now, &c.counts.hits, "Larder; hit")
}

func (c *Cache) serveRead(w http.ResponseWriter, r *http.Request, next http.Handler) {
	var q request
	if !q.parse(w, r, &c.rules) {
		c.bypass(w, "bypass")
		next.ServeHTTP(w, r)
		return
	}
	if rec := recorderOf(r.Context()); rec != nil && rec.x.cache == c && rec.x.q.key == q.key {
		next.ServeHTTP(w, r) // Handler is applied twice, and the outer one has the request
		return
	}
	if s := c.find(&q, q.key); !c.serveIfFresh(w, &q, s) {
		q.outer = q.outer.Clone()
		x := &exchange{cache: c, w: w, q: q, next: next, slot: s}
		x.serve()
	}
}

// exchange is a request that no fresh page answered.
type exchange struct {
	cache *Cache
	w     http.ResponseWriter // a discarder in a refresh
	q     request
	next  http.Handler
	slot
	// staleHeader is set in a refresh. It is the header of the stale response, with the edits of outer middleware.
	staleHeader http.Header
}

func (x *exchange) serve() {
	c, q, began := x.cache, &x.q, x.cache.now()
	var waitTimeout <-chan time.Time
	for range maxRounds {
		switch {
		case c.serveIfFresh(x.w, q, x.slot):
			return
		case x.use == useStale && x.serveStale():
			return
		case q.onlyIfCached:
			x.w.Header().Add(cacheStatus, "Larder; detail=only-if-cached")
			http.Error(x.w, "not cached", http.StatusGatewayTimeout)
			return
		case x.use == useFresh, x.use == useStale:
			x.passOverBudget()
			return
		case x.use == usePass, q.noStore, !q.canLoad(), x.isUnknownRange():
			x.pass()
			return
		}

		if waitTimeout == nil {
			waitTimeout = time.After(c.limits.wait)
		}
		p, led, err := x.load(waitTimeout)
		var failed failedError
		switch {
		case led:
			return
		case errors.Is(err, errLeft) && q.Context().Err() == nil:
			x.slot = c.find(q, x.key)
		case errors.As(err, &failed) && x.sendStandIn(x.standIn(int(failed)), int(failed)):
			return
		case err != nil:
			x.pass()
			return
		case p.answers(q) && p.age(began) < p.Policy.Fresh:
			// Fetch does not put a shared result to our test, and it may be a stale page that another request found in
			// Redis. One that was fresh while this request waited will do, however long its body took.
			if !c.trySend(x.w, q, p, c.now(), &c.counts.collapsed, x.status("; collapsed")) {
				x.passOverBudget()
			}
			return
		default:
			x.page, x.now = p, c.now()
			if x.use = c.use(p, q, x.now); x.use == useVariant {
				x.slot = c.find(q, p.variantKey(q, x.key))
			}
		}
	}
	x.pass()
}

// passOverBudget streams the response from the handler, and keeps no reference to the page that could not be sent.
func (x *exchange) passOverBudget() {
	x.page = nil
	x.pass()
}

// isUnknownRange reports whether the request is for a range of a response that may not be storable. A load would ask
// the handler for the whole, which may be a video, and the handler cannot be run again for the range.
func (x *exchange) isUnknownRange() bool {
	return x.q.ranged && !x.page.answers(&x.q) && !x.cache.rangeLoads.has(hashKey(x.q.key))
}

// status returns the Cache-Status of a request that was not a hit.
func (x *exchange) status(more string) string {
	switch {
	case x.page.answers(&x.q):
		return "Larder; fwd=stale" + more
	case x.key != x.q.key:
		return "Larder; fwd=vary-miss" + more
	}
	return "Larder; fwd=uri-miss" + more
}

// standIn returns the stale page that may be sent in place of a failure, if any. It looks again, so as not to
// return one that was invalidated while the handler ran.
func (x *exchange) standIn(status int) *page {
	if status < 500 {
		return nil
	}
	p, _ := x.cache.pages.Peek(x.q.Context(), x.key)
	if p.answers(&x.q) && p.age(x.cache.now()) < p.Policy.OnFailure(status) {
		return p
	}
	return nil
}

// sendStandIn reports whether it sent p, which may be nil.
func (x *exchange) sendStandIn(p *page, status int) bool {
	c := x.cache
	return p != nil && c.trySend(x.w, &x.q, p, c.now(), &c.counts.stale, "Larder; fwd=stale; fwd-status="+strconv.Itoa(status)+"; detail=stale-if-error")
}

// result is what a load gives to Fetch.
type result struct {
	page *page
	err  error
}

// fill is this request's turn to load an entry for all who want it.
type fill struct {
	cache   *Cache
	ctx     context.Context // the loader's: what is read under it becomes the entry's dependencies
	results chan result
	settled sync.Once
	fetched chan struct{} // closed once Fetch has returned
	// failureMark is for Cache.failedComparisons, or 0 if the stored page need not outlive a failed load.
	failureMark uint64
}

// settle ends the load, which lets the waiters go. Only the first call counts. A nil fill ignores it.
func (f *fill) settle(p *page, err error) {
	if f == nil {
		return
	}
	f.settled.Do(func() {
		if f.failureMark != 0 && !errors.Is(err, errLeft) && (p == nil || p.isNote()) {
			// The stored page is still valid for the requests that it admits. Those like this one get variants.
			f.cache.failedComparisons.add(f.failureMark)
			p, err = nil, cmp.Or(err, errUnshared)
		}
		f.results <- result{p, err}
	})
}

// load waits for the entry that another request is loading, or else leads: it runs the handler and answers the client.
//
// Fetch lets its waiters go only when its loader returns, and a handler may stream for hours after its headers have
// shown that nobody else can use the response. So Fetch runs on a second goroutine, with a loader that lends its
// context to this one and waits for the verdict. The handler stays where net/http put it, panics and all.
func (x *exchange) load(waitTimeout <-chan time.Time) (p *page, led bool, err error) {
	c, key := x.cache, x.key
	ctx, cancel := context.WithCancel(context.WithoutCancel(x.q.Context()))
	f := &fill{cache: c, results: make(chan result, 1), fetched: make(chan struct{})}
	defer func() {
		if led {
			f.settle(nil, errUnshared)
		} else {
			cancel()
		}
		<-f.fetched
		cancel()
	}()

	var replaced atomic.Pointer[page] // Fetch may find a newer page than x.page
	replaced.Store(x.page)
	usable := func(p *page) bool {
		use := c.use(p, &x.q, c.now())
		if use != useLoad && use != useStale {
			return true
		}
		replaced.Store(p)
		return false
	}
	turn := make(chan context.Context)
	var got result
	go func() {
		defer close(f.fetched)
		var verdict *result
		lend := func(ctx context.Context) (*page, error) {
			if verdict != nil {
				return nil, errUnshared // a request is answered once
			}
			select {
			case turn <- ctx:
				verdict = new(<-f.results)
				return verdict.page, verdict.err
			case <-ctx.Done():
				return nil, errLeft
			}
		}
		got.page, got.err = c.pages.Fetch(ctx, key, usable, lend)
		if verdict != nil && verdict.page != nil && verdict.page.isNote() {
			// A handler that calls DontStore keeps even the note from being stored. This stores it all the same,
			// though not in place of a stale page, which may have to stand in for a failure.
			ctx, cancel := context.WithTimeout(ctx, noteTimeout)
			defer cancel()
			stays := func(p *page) bool { return !p.isNote() || usable(p) }
			_, _ = c.pages.Fetch(ctx, key, stays, func(context.Context) (*page, error) { return verdict.page, nil })
		}
	}()

	select {
	case f.ctx = <-turn:
		led = true
		if old := replaced.Swap(nil); old != nil && old.isComparable(c.now()) && !old.answers(&x.q) {
			f.failureMark = getFailureMark(old, &x.q)
		}
		x.lead(f)
		return nil, true, nil
	case <-f.fetched:
		return got.page, false, got.err
	case <-waitTimeout:
		return nil, false, errUnshared
	case <-x.q.Context().Done():
		return nil, false, errLeft
	}
}

func isAbort(panicked any) bool {
	err, _ := panicked.(error)
	return errors.Is(err, http.ErrAbortHandler)
}
