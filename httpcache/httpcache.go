// Package httpcache caches whole HTTP responses in Larder's two tiers, as net/http middleware.
//
// It acts as a shared cache in the sense of RFC 9111. Beyond that, a page depends on whatever its handler read from
// Larder through the request's context: once an invalidation of that data has returned, no node serves the page.
//
// Nothing is stored that sets a cookie, is marked private or no-store, or has a 5xx status. A request with cookies
// or Authorization neither stores nor receives a page unless the page says that it may be shared, as with
// "Cache-Control: public". Well-known analytics cookies do not count.
//
// # Cache-Status
//
// This response header tells what happened to each request, after "Larder;":
//
//   - hit: the page came from memory or Redis.
//   - fwd=uri-miss, fwd=vary-miss, fwd=stale: the handler ran; with collapsed, for another request; with
//     fwd-status=304, to renew the page.
//   - fwd=method, fwd=bypass: the cache does not take such requests.
//   - detail=stale-while-revalidate, detail=stale-if-error: the page is stale.
//   - Any other detail is why the response was not stored: private, no-store, set-cookie, credentials, dont-store,
//     nonce, no-response, no-lifetime, expired, vary, status, error, cut-off, too-large, stream, trailers, or busy
//     when recordings have used up their memory.
package httpcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/cache"
	"github.com/larder-go/larder/internal/http/rfc9111"
	"github.com/larder-go/larder/internal/report"
)

const (
	defaultLocalBytes = 128 << 20
	defaultMaxBody    = 2 << 20
	// largestMaxBody leaves room within larder.MaxValueSize for the headers and the compressed copy.
	largestMaxBody = larder.MaxValueSize / 2
	// smallestEntry is about what a page with no body costs in memory.
	smallestEntry = 1 << 10
	// loadTimeout is how long a response may take and still be stored.
	loadTimeout = time.Minute
)

// Options configures a Cache. The zero value is ready to use.
type Options struct {
	// Name is shared by the nodes that serve one site, and is used once per Client. Default "pages".
	Name string
	// LocalBytes bounds the pages kept in this process. Responses that are being recorded, and pages that are being
	// sent, each take at most half as much again; beyond that, responses pass through. Bodies of up to 32 KiB
	// are exempt from those two limits. Default 128 MiB; at least 1 MiB.
	LocalBytes int64
	// MaxBody is the size of the largest body that is stored; larger ones stream through. Default 2 MiB, or a
	// quarter of LocalBytes if that is less; at most 4 MiB.
	MaxBody int
	// IgnoreHeaders names request headers that do not select a page, such as an id that a load balancer adds to
	// each request. A page varies on every header that the cache does not know. It still varies on one of these if
	// it names the header in Vary or repeats its value.
	//
	// In this list and the next three, a final * matches any suffix.
	IgnoreHeaders []string
	// IgnoreCookies adds to the well-known analytics cookies, such as _ga. A request with no other cookies counts as
	// one with none. Visitors who differ in them share a page once its renders for different values have been equal.
	IgnoreCookies []string
	// IgnoreParams adds to the well-known click and campaign query parameters, such as gclid and utm_*, whose values
	// do not select a page. As with IgnoreCookies, a page that is found to use them varies on them.
	IgnoreParams []string
	// BypassCookies adds to the cookies that mark a logged-in visitor, whose requests bypass the cache even for a
	// public page. Those are the default cookies of package session, and wordpress_logged_in_*.
	BypassCookies []string
}

// Cache is a page cache. It is safe for concurrent use.
type Cache struct {
	name   string
	client *larder.Client
	pages  *larder.Cache[string, *page]

	rules    requestRules
	maxBody  int
	headroom atomic.Int64 // bytes that recordings may still take
	sending  sendBudget
	now      func() time.Time
	limits   limits
	complain rate.Sometimes
	counts   struct{ hits, stale, collapsed, misses, bypassed atomic.Uint64 }
	outdated [2]marks // for requests without credentials, and with
	// rangeLoads holds the keys of the URLs for which a response to a Range request showed a storable page.
	rangeLoads marks
	// failedComparisons holds a getFailureMark for each render that could not be stored for comparison with a page.
	failedComparisons marks

	lifetime   context.Context // ended by Close
	stop       context.CancelFunc
	tasks      sync.WaitGroup     // refreshes and runRepurges
	mu         sync.Mutex         // guards the maps, and orders the start of a task against Close
	refreshing map[uint64]bool    // by page ID
	repurges   map[string]repurge // by URL tag; nil unless runRepurges is running
}

// limits keep one slow response from holding up others.
type limits struct {
	wait   time.Duration // a request waits this long for another's response, then goes to the handler itself
	stream time.Duration // a response that is still going this long after its first Flush is a stream
}

// New returns a page cache on client. Close it before the client.
func New(client *larder.Client, o Options) (*Cache, error) {
	o.Name = cmp.Or(o.Name, "pages")
	o.LocalBytes = cmp.Or(o.LocalBytes, defaultLocalBytes)
	o.MaxBody = cmp.Or(o.MaxBody, int(min(defaultMaxBody, o.LocalBytes/4)))
	switch {
	case client == nil:
		return nil, errors.New("httpcache: the client is nil")
	case o.LocalBytes < 1<<20:
		return nil, fmt.Errorf("httpcache: LocalBytes is %d; it must be at least %d", o.LocalBytes, 1<<20)
	case o.MaxBody < 0 || int64(o.MaxBody) > min(largestMaxBody, o.LocalBytes/4):
		return nil, fmt.Errorf("httpcache: MaxBody is %d; it must be from 1 to %d, and at most a quarter of LocalBytes", o.MaxBody, largestMaxBody)
	}
	rules, err := newRequestRules(o)
	if err != nil {
		return nil, fmt.Errorf("httpcache: %w", err)
	}
	pages, err := larder.New(client, o.Name, larder.Options[string, *page]{
		Load:        larder.PerCall[string, *page],
		TTL:         maxRetention,
		TTLFor:      func(_ string, p *page) time.Duration { return p.retention() },
		Tags:        func(_ string, p *page) []string { return p.Tags },
		LocalSize:   int(o.LocalBytes / smallestEntry),
		LocalBytes:  o.LocalBytes,
		MaxLoads:    -1, // a cap would queue one URL behind others
		LoadTimeout: loadTimeout,
		Immutable:   true,
	})
	if err != nil {
		return nil, fmt.Errorf("httpcache: %w", err)
	}
	(*cache.Cache[string, *page])(pages).SetRole(report.RolePages, nil)
	c := &Cache{
		name: o.Name, client: client, pages: pages, rules: rules, maxBody: o.MaxBody, now: time.Now, refreshing: map[uint64]bool{},
		complain: rate.Sometimes{Interval: 10 * time.Second},
		limits:   limits{wait: 15 * time.Second, stream: 5 * time.Second},
	}
	c.headroom.Store(o.LocalBytes / 2)
	c.sending.freeBytes, c.sending.senders = o.LocalBytes/2, map[*page]int{}
	c.lifetime, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Handler returns next behind the cache.
//
// Middleware outside it runs on every request, and the headers that it sets are never stored. Middleware inside it
// runs only on a miss or a refresh. For each request, next runs at most once, on the request's goroutine, and before
// ServeHTTP returns, so Handler can go around a router or at any point inside it.
func (c *Cache) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet || r.Method == http.MethodHead:
			c.serveRead(w, r, next)
		case rfc9111.Writes(r.Method):
			c.serveWrite(w, r, next)
		default:
			c.bypass(w, "method")
			next.ServeHTTP(w, r)
		}
	})
}

// ServeFresh answers r if a fresh page is stored for it, and reports whether it did. Otherwise it leaves w
// untouched. It never runs a handler or waits for one, and keeps no reference to w or r. Use it to serve hits
// ahead of something costly, or while shedding load.
func (c *Cache) ServeFresh(w http.ResponseWriter, r *http.Request) bool {
	var q request
	if r.Method != http.MethodGet && r.Method != http.MethodHead || !q.parse(w, r, &c.rules) {
		return false
	}
	return c.serveIfFresh(w, &q, c.find(&q, q.key))
}

// Stats counts the requests that this node has answered.
type Stats struct {
	Hits      uint64 // with a fresh page, from memory or Redis
	Stale     uint64 // with a stale one, while it was refreshed or in place of a failure
	Collapsed uint64 // with the response to another request, which they waited for
	Misses    uint64 // reads that went to the handler, whether or not its response could be stored
	Bypassed  uint64 // writes, and other requests that the cache does not take
}

// Stats returns the counts since New. A miss that a stale page answers in the end counts as both.
func (c *Cache) Stats() Stats {
	n := &c.counts
	return Stats{
		Hits: n.hits.Load(), Stale: n.stale.Load(), Collapsed: n.collapsed.Load(), Misses: n.misses.Load(),
		Bypassed: n.bypassed.Load(),
	}
}

// bypass marks a request that the cache does not take.
func (c *Cache) bypass(w http.ResponseWriter, why string) {
	c.counts.bypassed.Add(1)
	w.Header().Add(cacheStatus, "Larder; fwd="+why)
}

// warn logs at most one message in ten seconds.
func (c *Cache) warn(message string, attributes ...any) {
	c.complain.Do(func() { c.client.Logger().Warn(message, attributes...) })
}

// Close cancels refreshes, waits for them, and frees the cache's name and memory. Requests that come
// later go straight to their handlers.
func (c *Cache) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.tasks.Wait()
	c.pages.Close()
}

type ttlKey struct{}

// WithTTL gives a lifetime to those responses of next that state none. It may go inside [Cache.Handler], at any
// depth, or around it; the innermost one counts. It lifts none of the rules that keep private responses from being stored,
// and adds no header, so browsers do not keep a page that a purge could not reach.
func WithTTL(ttl time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rec := recorderOf(r.Context()); rec != nil {
			rec.ttl.Store(int64(ttl))
		} else {
			r = r.WithContext(context.WithValue(r.Context(), ttlKey{}, ttl))
		}
		next.ServeHTTP(w, r)
	})
}
