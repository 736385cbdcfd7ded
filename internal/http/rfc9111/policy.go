// Package rfc9111 holds the rules of a shared HTTP cache as functions of headers: what may be stored, for whom and
// how long, which requests a stored response answers, and how a 304 renews it. It does no I/O and reads no clock.
package rfc9111

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// maxHeuristic bounds a lifetime that is guessed from Last-Modified.
	maxHeuristic = 10 * time.Minute
	// grace is how long a stale response stands in for an unreachable origin, unless it says otherwise.
	grace = time.Minute
)

// Credentials is a set of ways in which a request may identify its user.
type Credentials uint8

// The members of a Credentials set.
const (
	Cookie        Credentials = 1 << iota // or any other way but the next
	Authorization                         // the header of that name, for which the RFC has a rule of its own
)

// Exchange is a response, with what is known of the request that drew it.
type Exchange struct {
	Status         int
	Header         http.Header
	Credentials    Credentials
	Sent, Received time.Time
	TTL            time.Duration // the lifetime of a response that states none; 0: no such default
}

// Policy says how a stored response may be used. Each limit is an age that the response must be younger than.
type Policy struct {
	Age               time.Duration // when it was received
	Fresh             time.Duration
	WhileRevalidating time.Duration
	IfError           time.Duration
	IfUnreachable     time.Duration
	Allows            Credentials // requests that carry these may share it
}

// Admits reports whether a request with these credentials may use, or store, the response.
func (p *Policy) Admits(c Credentials) bool { return c&^p.Allows == 0 }

// Spent reports whether the response arrived too old to answer any other request without validation.
func (p *Policy) Spent() bool { return p.Age >= p.WhileRevalidating }

// OnFailure returns the age up to which the response may stand in for one with this status.
func (p *Policy) OnFailure(status int) time.Duration {
	switch status {
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return p.IfUnreachable
	case http.StatusInternalServerError, http.StatusServiceUnavailable:
		return p.IfError
	}
	return 0
}

// Judge decides whether a shared cache may store the response to a GET. If not, refusal is a token that says why.
func Judge(x Exchange) (p Policy, refusal string) {
	general := ParseDirectives(x.Header["Cache-Control"])
	d, isTargeted := targeted(x.Header)
	if !isTargeted {
		d = general
	}
	switch {
	case x.Status >= 500:
		// Whatever its headers say: handlers often set Cache-Control before the work that then fails.
		return p, "error"
	case slices.Contains(unstorableStatuses, x.Status), d.mustUnderstand && http.StatusText(x.Status) == "":
		return p, "status"
	case d.Private, general.Private:
		return p, "private"
	case d.NoStore && !d.mustUnderstand:
		return p, "no-store"
	case len(x.Header["Set-Cookie"])+len(x.Header["Set-Cookie2"]) > 0:
		return p, "set-cookie"
	case slices.Contains(VaryNames(x.Header["Vary"]), "*"):
		return p, "vary"
	}

	date, ok := Date(x.Header["Date"])
	if !ok {
		date = x.Received
	}
	p.Age = initialAge(x, date)
	lifetime, stated := statedLifetime(d, x.Header, date, isTargeted)
	switch {
	case d.noCache:
		lifetime = 0
	case !stated:
		if lifetime, ok = defaultLifetime(x, d, date, p.Age); !ok {
			return p, "no-lifetime"
		}
	}
	p.setLimits(d, lifetime)

	switch {
	case d.public, d.sMaxAge.set, isTargeted && stated && !general.NoStore:
		p.Allows = Cookie | Authorization
	case d.mustRevalidate && stated && lifetime > 0:
		p.Allows = Authorization // RFC 9111, section 3.5
	}
	switch {
	case !p.Admits(x.Credentials):
		return p, "credentials"
	case p.Spent() && p.Age >= p.IfError && !HasValidator(x.Header):
		return p, "expired"
	}
	return p, ""
}

// unstorableStatuses answer something in one request, such as its range or its sender, and not its URL.
var unstorableStatuses = []int{
	http.StatusSwitchingProtocols, http.StatusPartialContent, http.StatusNotModified, http.StatusUnauthorized,
	http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusPreconditionFailed,
	http.StatusRequestedRangeNotSatisfiable, http.StatusPreconditionRequired, http.StatusTooManyRequests,
	http.StatusRequestHeaderFieldsTooLarge, http.StatusForbidden, http.StatusNotAcceptable, http.StatusLengthRequired,
	http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusExpectationFailed,
	http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusUpgradeRequired,
	http.StatusUnavailableForLegalReasons, http.StatusBadRequest,
}

// defaultStatuses may be stored without a stated lifetime (RFC 9110, section 15.1).
var defaultStatuses = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414}

// initialAge follows RFC 9111, section 4.2.3. The time that the response took counts only if it came through
// another cache: otherwise a page that takes longer to build than it lives could never be stored.
func initialAge(x Exchange, date time.Time) time.Duration {
	apparent := between(date, x.Received).Truncate(time.Second) // Date has no finer unit
	for item := range Items(x.Header["Age"]) {
		item, _, _ = strings.Cut(item, ";")
		if age, ok := parseSeconds(item); ok {
			return max(apparent, age+between(x.Sent, x.Received))
		}
		break
	}
	return apparent
}

// between is to minus from, kept within the range of a number of seconds.
func between(from, to time.Time) time.Duration {
	return min(max(to.Sub(from), 0), maxSeconds*time.Second)
}

func statedLifetime(d Directives, h http.Header, date time.Time, isTargeted bool) (time.Duration, bool) {
	switch {
	case d.sMaxAge.set:
		return d.sMaxAge.value, true
	case d.maxAge.set:
		return d.maxAge.value, true
	case isTargeted || len(h["Expires"]) == 0:
		return 0, false
	}
	if expires, ok := Date(h["Expires"]); ok {
		return between(date, expires), true
	}
	return 0, true
}

func defaultLifetime(x Exchange, d Directives, date time.Time, age time.Duration) (time.Duration, bool) {
	if !slices.Contains(defaultStatuses, x.Status) || ParseDirectives(x.Header["Pragma"]).noCache {
		return 0, false
	}
	if x.TTL > 0 {
		return age + min(x.TTL, maxSeconds*time.Second), true
	}
	if modified, ok := Date(x.Header["Last-Modified"]); ok {
		return min(between(modified, date)/10, maxHeuristic), true
	}
	return 0, d.whileRevalidate.set || d.ifError.set
}

func (p *Policy) setLimits(d Directives, lifetime time.Duration) {
	p.Fresh, p.WhileRevalidating, p.IfError, p.IfUnreachable = lifetime, lifetime, lifetime, lifetime
	if d.noCache || d.mustRevalidate || d.proxyRevalidate {
		return
	}
	// s-maxage forbids stale answers too, but "s-maxage=60, stale-while-revalidate=600" is a common way to ask
	// for them, so it only takes away the grace that nobody asked for.
	p.WhileRevalidating += d.whileRevalidate.value
	p.IfError += d.ifError.value
	p.IfUnreachable = p.IfError
	if !d.ifError.set && !d.sMaxAge.set && lifetime > 0 {
		p.IfUnreachable += grace
	}
}

// Writes reports whether a request with this method may change its target, and so purges it. PURGE and BAN
// must not, even if the handler answers every method alike.
func Writes(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect,
		"QUERY", "PROPFIND", "REPORT", "SEARCH", "PURGE", "BAN":
		return false
	}
	return true
}
