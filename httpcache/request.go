package httpcache

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// maxKey bounds the URLs that are cached.
const maxKey = 8 << 10

// request is what the cache needs to know of a GET or HEAD.
type request struct {
	*http.Request
	key                          string   // of the URL's first page; that one's Vary leads to the other variants
	host                         string   // as it is in the key
	rewritten                    string   // the URL that the handler sees, if outer middleware changed it
	steering                     []string // names of the request's headers that every page varies on, sorted
	accept                       string   // from rfc9111.PreferredType
	ignoredParams                []string // as "name=value"; they are not in key
	ignoredCookies, otherCookies []string // as "name=value"
	credentials                  rfc9111.Credentials
	outer                        http.Header // the response headers that outer middleware had set when the request arrived

	conditional, ranged, gzip bool
	noStore, onlyIfCached     bool
	encoded                   bool // outer middleware has set Content-Encoding, and compresses whatever it is given
	defersStatus              bool // the client's writer is a ginWriter
}

// Besides header names, a page's Vary can hold these, which no header name contains.
const (
	outerPrefix = ":"     // before the name of a field in request.outer
	gzipCoding  = "=gzip" // for request.asksForGzip
)

// parse fills q, and reports whether the cache may handle the request.
func (q *request) parse(w http.ResponseWriter, r *http.Request, rules *requestRules) bool {
	outer := w.Header()
	q.Request, q.outer = r, outer
	_, q.defersStatus = w.(ginWriter)
	if r.ContentLength != 0 {
		return false // a body is not in the key
	}
	for name, values := range r.Header {
		switch name {
		case "Accept-Encoding":
			q.gzip = rfc9111.AcceptsGzip(values)
		case "Accept":
			q.accept = rfc9111.PreferredType(values)
		case "Cookie":
			if !q.parseCookies(values, rules) {
				return false
			}
		case "Authorization":
			q.credentials |= rfc9111.Authorization
		case "If-None-Match", "If-Modified-Since":
			q.conditional = true
		case "Range":
			q.ranged = r.Method == http.MethodGet && usableRange(values)
		case "Cache-Control":
			// no-cache and max-age are not heeded: they would let any client send its load to the handler.
			d := rfc9111.ParseDirectives(values)
			q.noStore, q.onlyIfCached = d.NoStore, d.OnlyIfCached
		case "If-Match", "If-Unmodified-Since":
			return false
		case "Upgrade":
			if !rfc9111.IsOptionalUpgrade(values) {
				return false
			}
		case "Connection":
			// A proxy drops the headers that are named here, after the cache has gone by them.
			for option := range rfc9111.Items(values) {
				if !slices.Contains([]string{"keep-alive", "close", "upgrade", "http2-settings", "te"}, strings.ToLower(option)) {
					return false
				}
			}
		default:
			if rfc9111.IsNeutral(name) || rules.ignoredHeaders.has(name) {
				continue
			}
			q.steering = append(q.steering, name)
			if rfc9111.Identifies(name) && !rfc9111.Steers(name) {
				q.credentials |= rfc9111.Cookie
			}
		}
	}
	slices.Sort(q.steering)
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		q.credentials |= rfc9111.Cookie
	}
	if len(outer) > 0 {
		if isPersonal(outer) {
			q.credentials |= rfc9111.Cookie
		}
		if q.encoded = len(outer["Content-Encoding"]) > 0; q.encoded {
			q.gzip, q.ranged = false, false
		}
		if q.gzip && slices.Contains(rfc9111.VaryNames(outer["Vary"]), "Accept-Encoding") {
			q.gzip = false // outer middleware negotiates the coding, and may compress a body that has one
		}
	}

	scheme, target := schemeOf(r), targetOf(r)
	if u := r.URL; u.User != nil || u.Scheme != "" && u.Scheme != scheme {
		q.rewritten = u.String() // a request line may hold a whole URL, of any scheme
	} else if seen := u.RequestURI(); seen != target {
		q.rewritten, _ = rules.splitTarget(seen)
	}
	if len(target) > maxKey {
		return false
	}
	target, q.ignoredParams = rules.splitTarget(target)
	if len(q.ignoredCookies)+len(q.ignoredParams) > maxTrackingValues {
		return false
	}
	q.host = normalHost(scheme, r.Host)
	q.key = scheme + "://" + q.host + target
	// HTTP/2 lets through hosts and targets that would make two URLs one key.
	return len(q.key) <= maxKey && strings.HasPrefix(target, "/") && !strings.Contains(q.host, "/")
}

// isPersonal reports whether outer middleware is treating the request as one user's. A request that is being
// given a cookie counts as one that has it: its page may already hold, say, the new session's CSRF token.
func isPersonal(outer http.Header) bool {
	d := rfc9111.ParseDirectives(outer["Cache-Control"])
	return d.Private || d.NoStore || len(outer["Set-Cookie"]) > 0
}

// usableRange is false for a Range that is ignored: one in another unit, or in very many pieces.
func usableRange(values []string) bool {
	return len(values) == 1 && strings.HasPrefix(values[0], "bytes=") && strings.Count(values[0], ",") < 16
}

// variant identifies the request among those for its URL, given the headers that the page varies on. It is a
// digest, so that no cookie is written to Redis, and empty in the common case that nothing varies.
func (q *request) variant(vary []string) string {
	if len(vary) == 0 && len(q.steering) == 0 && q.rewritten == "" && q.accept == "" {
		return ""
	}
	text := append(make([]byte, 0, 512), q.rewritten...)
	text = append(append(append(text, '\n'), q.accept...), '\n')
	for _, name := range q.steering {
		values := q.Header[name]
		if name == "Forwarded" {
			values = withoutAddresses(values)
		}
		text = rfc9111.AppendField(text, name, values)
	}
	for _, name := range vary {
		text = rfc9111.AppendField(text, name, q.selectValues(name))
	}
	return digestText(text)
}

// digestText identifies text without writing it to Redis.
func digestText(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// selectValues returns the request's values for a name in a page's Vary.
func (q *request) selectValues(name string) []string {
	if field, isOuter := strings.CutPrefix(name, outerPrefix); isOuter {
		return q.outer[field]
	}
	if name == gzipCoding {
		return []string{strconv.FormatBool(q.asksForGzip())}
	}
	return q.Header[name]
}

// canLoad reports whether the handler's response to q can be stored as the page. It is false for HEAD, even with the
// method rewritten: a router may already have matched a route other than that of GET.
func (q *request) canLoad() bool { return q.Method == http.MethodGet }

// asksForGzip reports whether a load lets the handler compress, so that a response which cannot be stored reaches the
// client as it would without the cache. gin's compressor drops its last block if the client's writer is still empty.
func (q *request) asksForGzip() bool { return q.gzip && !q.ranged && !q.defersStatus }

// withoutAddresses drops from a Forwarded field the plain "for" and "by" pairs, which differ for every client.
func withoutAddresses(lines []string) []string {
	var kept []string
	for element := range rfc9111.Items(lines) {
		pairs := slices.DeleteFunc(strings.Split(element, ";"), func(pair string) bool {
			name, value, _ := strings.Cut(strings.ToLower(pair), "=")
			return (name == "for" || name == "by") && !strings.Contains(value, "=")
		})
		kept = append(kept, strings.Join(pairs, ";"))
	}
	return kept
}

func schemeOf(r *http.Request) string {
	if r.TLS != nil {
		return "https"
	}
	return "http"
}

// targetOf returns the path and query as the client sent them, which is how a purge names them.
func targetOf(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	return r.URL.RequestURI()
}

// hostsOf returns r's host, and the one that a proxy in front says was asked for. The public knows a page by that
// name, and it may be the only one that all nodes share, so purges use it too.
func hostsOf(r *http.Request) []string {
	for public := range rfc9111.Items(r.Header["X-Forwarded-Host"]) {
		return []string{r.Host, public}
	}
	return []string{r.Host}
}

func normalHost(scheme, host string) string {
	port := ":80"
	if scheme == "https" {
		port = ":443"
	}
	return strings.TrimSuffix(strings.ToLower(host), port)
}
