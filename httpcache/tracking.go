package httpcache

import (
	"net/url"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

// This file handles tracking values: the ignored cookies and query parameters, which differ for each visitor and which
// few pages use. The handler always receives them. A stored page is served across different values only on the
// evidence of equal renders (evidence.go). A page whose renders differ gets a variant for each set of names, which
// collects evidence of its own, and if those renders differ too, a variant for each set of values.

// maxTrackingValues bounds the ignored cookies and parameters of a request that the cache handles.
const maxTrackingValues = 256

// These parts of a key mark the variants for tracking values. No URL holds a line break.
const (
	namesMarker   = "\nnames="
	valuesMarker  = "\nvalues="
	refererMarker = "\nreferer" // Referer is one of the values
)

// A trackingName is a query parameter's name, a cookie's name followed by "=", or refererName. No name contains "=".
type trackingName string

const refererName trackingName = "=Referer"

// trackingValue is what a request has under one name.
type trackingValue struct {
	name        trackingName
	text        string // as sent; the values of a duplicated name are on separate lines
	isDuplicate bool
}

// decode returns the value as a handler reads it, or "" if handlers differ in that.
func (v trackingValue) decode() string {
	if v.isDuplicate {
		return ""
	}
	decoded, _ := url.QueryUnescape(strings.Trim(v.text, `"`)) // it is "" after an error
	return decoded
}

// parseCookies classifies the request's cookies, and reports whether the cache may handle the request.
func (q *request) parseCookies(lines []string, rules *requestRules) bool {
	for _, line := range lines {
		for cookie := range strings.SplitSeq(line, ";") {
			cookie = strings.TrimSpace(cookie)
			name, value, hasValue := strings.Cut(cookie, "=")
			switch name = strings.TrimSpace(name); {
			case name == "" && value == "":
			case value != "" && rules.bypassCookies.has(name):
				return false
			case hasValue && rules.ignoredCookies.has(name) && !strings.ContainsAny(cookie, ", \t"):
				// Some servers also split at a comma or a space, which could therefore hide a login cookie.
				q.ignoredCookies = append(q.ignoredCookies, cookie)
			default:
				q.otherCookies = append(q.otherCookies, cookie)
				q.credentials |= rfc9111.Cookie
			}
		}
	}
	return true
}

// hasTrackedReferer reports whether the request's Referer holds an ignored query parameter.
func (q *request) hasTrackedReferer(rules *requestRules) bool {
	return slices.ContainsFunc(q.Header["Referer"], func(link string) bool {
		_, ignored := rules.splitTarget(link)
		return len(ignored) > 0
	})
}

// listTrackingValues returns the request's tracking values, sorted by name.
func (q *request) listTrackingValues(includesReferer bool) []trackingValue {
	var referers []string
	if includesReferer {
		referers = q.Header["Referer"]
	}
	values := make([]trackingValue, 0, len(q.ignoredCookies)+len(q.ignoredParams)+len(referers))
	for _, pair := range q.ignoredCookies {
		name, text, _ := strings.Cut(pair, "=")
		values = append(values, trackingValue{name: trackingName(pair[:len(name)+1]), text: text})
	}
	for _, pair := range q.ignoredParams {
		name, text, _ := strings.Cut(pair, "=")
		values = append(values, trackingValue{name: trackingName(name), text: text})
	}
	for _, text := range referers {
		values = append(values, trackingValue{name: refererName, text: text})
	}
	slices.SortStableFunc(values, func(a, b trackingValue) int { return a.compareName(b.name) })
	merged := values[:0]
	for _, v := range values {
		if last := len(merged) - 1; last >= 0 && merged[last].name == v.name {
			merged[last].text, merged[last].isDuplicate = merged[last].text+"\n"+v.text, true
		} else {
			merged = append(merged, v)
		}
	}
	return merged
}

func (v trackingValue) compareName(name trackingName) int {
	return strings.Compare(string(v.name), string(name))
}

func digestNames(values []trackingValue) string {
	var text []byte
	for _, v := range values {
		text = rfc9111.AppendField(text, string(v.name), nil)
	}
	return digestText(text)
}

func digestValues(values []trackingValue) string {
	var text []byte
	for _, v := range values {
		text = rfc9111.AppendField(text, string(v.name), []string{v.text})
	}
	return digestText(text)
}

// getTrackingKey returns the key of the variant for q, when the page under key does not admit its tracking values.
func (e *evidence) getTrackingKey(q *request, key string) string {
	if e.TracksReferer && !strings.Contains(key, refererMarker) {
		key += refererMarker
	}
	values := q.listTrackingValues(e.TracksReferer)
	if !strings.Contains(key, namesMarker) {
		return key + namesMarker + digestNames(values)
	}
	return key + valuesMarker + digestValues(values)
}

// useForOtherValues returns what p means for a request whose tracking values it does not admit.
func (c *Cache) useForOtherValues(p *page, q *request, isComparable bool) use {
	switch {
	case p.Policy.Spent():
		return usePass
	case isComparable && (p.Evidence.isClosed() || c.failedComparisons.has(getFailureMark(p, q))):
		return useVariant
	}
	return useLoad
}

// getFailureMark returns the element of Cache.failedComparisons for p and the requests with q's tracking names.
func getFailureMark(p *page, q *request) uint64 {
	return p.ID + hashKey(digestNames(q.listTrackingValues(p.Evidence.TracksReferer)))
}

// findEchoes makes the response vary on the request headers that it repeats, other than tracking values.
func (rec *recorder) findEchoes(body []byte) {
	q, r := &rec.x.q, rec.x.q.Request
	if len(q.ignoredCookies) > 0 {
		r = r.Clone(r.Context())
		r.Header["Cookie"] = q.otherCookies
	}
	for _, name := range rfc9111.Echoed(r, rec.head, body) {
		if name == "Referer" {
			rec.repeatsReferer = true
		} else {
			rec.varyOn([]string{name})
		}
	}
}
