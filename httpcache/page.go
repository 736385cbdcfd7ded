package httpcache

import (
	"bytes"
	"hash/maphash"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

const (
	maxRetention = 24 * time.Hour
	// noteRetention is how long it is remembered that a URL's responses cannot be stored.
	noteRetention = 2 * time.Minute
	// validatable is how long a stale page with a validator is kept for a 304 to renew, or one that has varied for its evidence.
	validatable = 10 * time.Minute
	// minCompressed is the size below which compressing saves no packet.
	minCompressed = 512
)

// page is a stored response, or a note. It never changes.
type page struct {
	ID uint64

	// Status is 0 for a note that responses cannot be stored, which spares later requests from waiting for one
	// another. A note left by a request with credentials is Personal, and says nothing of those without. One whose
	// reason lay in the body is Firm: later headers cannot show that it is out of date.
	Status         int
	Personal, Firm bool

	Header     http.Header
	Body       string
	Gzip       string      // the body compressed, if that is worth it
	GzipHeader http.Header // what goes with Gzip in place of the same fields of Header
	Tags       []string
	Vary       []string
	Variant    string
	Received   int64 // Unix nanoseconds
	Policy     rfc9111.Policy
	Evidence   evidence
}

func newNote(q *request, firm bool) *page {
	return &page{ID: rand.Uint64(), Personal: q.credentials != 0, Firm: firm}
}

func (p *page) isNote() bool { return p.Status == 0 }

func (p *page) age(now time.Time) time.Duration {
	return p.Policy.Age + max(time.Duration(now.UnixNano()-p.Received), 0)
}

// retention is how long the entry is of any use.
func (p *page) retention() time.Duration {
	if p.isNote() {
		return noteRetention
	}
	keep := max(p.Policy.WhileRevalidating, p.Policy.IfUnreachable) - p.Policy.Age
	if rfc9111.HasValidator(p.Header) || p.Evidence.VariedAt != 0 {
		keep = max(keep, p.Policy.Fresh-p.Policy.Age+validatable)
	}
	if len(p.Evidence.Names) > 0 { // a render that begins while p is fresh is compared with it
		keep = max(keep, p.Policy.Fresh-p.Policy.Age+loadTimeout)
	}
	return min(max(keep, time.Second), maxRetention)
}

// variantKey is the key of the variant that q asks for, when that is not p, which is under key. No URL holds a line break.
func (p *page) variantKey(q *request, key string) string {
	if variant := q.variant(p.Vary); variant != p.Variant {
		return q.key + "\n" + variant
	}
	return p.Evidence.getTrackingKey(q, key)
}

// withoutBodies returns a copy of p, which may be nil, that keeps neither body in memory.
func (p *page) withoutBodies() *page {
	if p == nil {
		return nil
	}
	head := *p
	head.Body, head.Gzip = "", ""
	return &head
}

// use is what a stored entry means for one request.
type use int

const (
	useLoad    use = iota // load the page, once for all who want it
	useFresh              // send it
	useStale              // send it, and then refresh it
	useVariant            // look under its variantKey
	usePass               // go to the handler alone
)

// use takes a nil page for a miss.
func (c *Cache) use(p *page, q *request, now time.Time) use {
	switch {
	case p == nil:
		return useLoad
	case p.isNote():
		if p.Personal && q.credentials == 0 || c.outdatedFor(q).has(p.ID) {
			return useLoad
		}
		return usePass
	case !p.Policy.Admits(q.credentials):
		return usePass
	case p.Variant != q.variant(p.Vary):
		return useVariant
	case !p.Evidence.admits(q):
		return c.useForOtherValues(p, q, p.isComparable(now))
	}
	switch age := p.age(now); {
	case age < p.Policy.Fresh:
		return useFresh
	case age < p.Policy.WhileRevalidating:
		return useStale
	case p.Policy.Spent() && !c.outdatedFor(q).has(p.ID):
		return usePass // each request must be validated for itself, so waiting for another gains nothing
	}
	return useLoad
}

// marks is a set of page IDs or key hashes. It is of fixed size and may forget, which only delays a load.
type marks [1024]atomic.Uint64

func (m *marks) has(id uint64) bool { return m[id%uint64(len(m))].Load() == id }
func (m *marks) add(id uint64)      { m[id%uint64(len(m))].Store(id) }

var keySeed = maphash.MakeSeed()

func hashKey(key string) uint64 { return maphash.String(keySeed, key) }

// outdatedFor holds the entries that a request like q went past, to draw a response that should replace them.
func (c *Cache) outdatedFor(q *request) *marks { return &c.outdated[min(q.credentials, 1)] }

// answers reports whether p is a page, of whatever age, that q may be given.
func (p *page) answers(q *request) bool {
	return p != nil && !p.isNote() && p.Policy.Admits(q.credentials) && p.Variant == q.variant(p.Vary) && p.Evidence.admits(q)
}

// takeTags removes the headers that tag a response, which are not the public's business, and returns the tags.
func takeTags(h http.Header) []string {
	var tags []string
	for _, line := range h["Surrogate-Key"] {
		tags = append(tags, strings.Fields(line)...)
	}
	for _, line := range h["Cache-Tag"] {
		for tag := range strings.SplitSeq(line, ",") {
			if tag = strings.TrimSpace(tag); tag != "" {
				tags = append(tags, tag)
			}
		}
	}
	delete(h, "Surrogate-Key")
	delete(h, "Cache-Tag")
	return tags
}

// gzipLevel is high, because a page is compressed once and sent many times. The highest takes up to three times as long.
const gzipLevel = 8

var gzipWriters = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzipLevel) // the level is valid
	return w
}}

// compress returns the gzip coding of body, or "" if that is not allowed or not worth keeping.
func compress(h http.Header, body []byte) string {
	if len(body) < minCompressed || !compressible(rfc9111.MediaType(h)) || !rfc9111.MayTransform(h) {
		return ""
	}
	var out bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	w.Reset(&out)
	_, _ = w.Write(body) // a bytes.Buffer does not fail
	_ = w.Close()
	w.Reset(nil)
	gzipWriters.Put(w)
	if out.Len() > len(body)/10*9 {
		return ""
	}
	return out.String()
}

// decompress returns the decoding of a gzip body. It stops after limit bytes.
func decompress(body []byte, limit int) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, int64(limit)))
}

func compressible(mediaType string) bool {
	return strings.HasPrefix(mediaType, "text/") || slices.ContainsFunc(
		[]string{"json", "xml", "javascript", "yaml", "wasm", "/ttf", "/otf", "icon"},
		func(suffix string) bool { return strings.HasSuffix(mediaType, suffix) })
}
