package rfc9111

import (
	"iter"
	"net/http"
	"strings"
	"time"
)

// SurrogateName is the device token by which an origin may address Larder in Surrogate-Control.
const SurrogateName = "larder"

// maxSeconds stands for every larger number of seconds (RFC 9111, section 1.2.2).
const maxSeconds = 1 << 31

// seconds is the argument of a directive such as max-age.
type seconds struct {
	set   bool
	value time.Duration
}

// add records an argument. An unreadable one counts as zero, and the smallest of several wins.
func (s *seconds) add(text string) {
	d, _ := parseSeconds(text)
	if !s.set || d < s.value {
		*s = seconds{true, d}
	}
}

func parseSeconds(text string) (time.Duration, bool) {
	var n int64
	for _, c := range []byte(text) {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = min(n*10+int64(c-'0'), maxSeconds)
	}
	return time.Duration(n) * time.Second, text != ""
}

// Directives is a parsed Cache-Control field, of a request or a response. The forms of private and no-cache that
// list field names count as the plain ones.
type Directives struct {
	NoStore, Private, OnlyIfCached bool

	public, noCache, noTransform                    bool
	mustRevalidate, proxyRevalidate, mustUnderstand bool
	maxAge, sMaxAge, whileRevalidate, ifError       seconds
}

// ParseDirectives reads the lines of a Cache-Control field. It errs towards not storing: "max-age=60; private" is
// private, and a quote that is never closed, which may hide anything, means no-store.
func ParseDirectives(lines []string) Directives {
	var d Directives
	for _, line := range lines {
		for item, closed := range split(line, ",; \t") {
			d.add(item)
			d.NoStore = d.NoStore || !closed
		}
	}
	return d
}

func (d *Directives) add(item string) {
	name, arg, _ := strings.Cut(item, "=")
	if len(arg) > 1 && arg[0] == '"' && arg[len(arg)-1] == '"' {
		arg = arg[1 : len(arg)-1]
	}
	switch strings.ToLower(name) {
	case "no-store":
		d.NoStore = true
	case "private":
		d.Private = true
	case "only-if-cached":
		d.OnlyIfCached = true
	case "public":
		d.public = true
	case "no-cache":
		d.noCache = true
	case "no-transform":
		d.noTransform = true
	case "must-revalidate":
		d.mustRevalidate = true
	case "proxy-revalidate":
		d.proxyRevalidate = true
	case "must-understand":
		d.mustUnderstand = true
	case "max-age":
		d.maxAge.add(arg)
	case "s-maxage":
		d.sMaxAge.add(arg)
	case "stale-while-revalidate":
		d.whileRevalidate.add(arg)
	case "stale-if-error":
		d.ifError.add(arg)
	}
}

// split yields the non-empty items of line, trimmed, and whether each one's quotes are closed. A separator inside
// a quoted string does not count.
func split(line, separators string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		start, quoted := 0, false
		for i := 0; i < len(line); i++ {
			switch c := line[i]; {
			case c == '"':
				quoted = !quoted
			case quoted && c == '\\':
				i++
			case !quoted && strings.IndexByte(separators, c) >= 0:
				if item := trim(line[start:i]); item != "" && !yield(item, true) {
					return
				}
				start = i + 1
			}
		}
		if item := trim(line[start:]); item != "" {
			yield(item, !quoted)
		}
	}
}

// Items yields the members of a field whose value is a comma-separated list.
func Items(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for item := range split(line, ",") {
				if !yield(item) {
					return
				}
			}
		}
	}
}

func trim(s string) string { return strings.Trim(s, " \t") }

// targeted returns the directives that a response addresses to caches like this one, in Surrogate-Control or else
// CDN-Cache-Control. When ok, they stand in place of Cache-Control and Expires (RFC 9213). A ban on storing holds
// whichever of the two fields it is in, and even if that field is malformed.
func targeted(h http.Header) (d Directives, ok bool) {
	cdn := ParseDirectives(h["Cdn-Cache-Control"])
	if cdn.NoStore || cdn.Private {
		return cdn, true
	}
	if d := parseSurrogateControl(h["Surrogate-Control"]); d.NoStore || d.Private || d.maxAge.set {
		return d, true
	}
	return cdn, cdn.noCache || isDictionary(h["Cdn-Cache-Control"])
}

// parseSurrogateControl leaves out the directives that are addressed to other devices.
func parseSurrogateControl(lines []string) Directives {
	var d Directives
	for item := range Items(lines) {
		if directive, target, ok := strings.Cut(item, ";"); !ok || trim(target) == SurrogateName {
			d.add(trim(directive))
		}
	}
	return d
}

// isDictionary reports whether a field has the shape that RFC 9213 asks for: one or more lower-case keys, with
// integers where seconds belong.
func isDictionary(lines []string) bool {
	found := false
	for item := range Items(lines) {
		item, _, _ = strings.Cut(item, ";")
		key, arg, _ := strings.Cut(item, "=")
		if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_-.*") != "" {
			return false
		}
		switch key {
		case "max-age", "s-maxage", "stale-while-revalidate", "stale-if-error":
			if _, ok := parseSeconds(arg); !ok {
				return false
			}
		}
		found = true
	}
	return found
}
