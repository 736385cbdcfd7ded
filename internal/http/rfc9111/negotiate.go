package rfc9111

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// VaryNames returns the canonical names in a Vary field, sorted and without repeats.
func VaryNames(lines []string) []string {
	var names []string
	for _, line := range lines {
		for name := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' }) {
			names = append(names, http.CanonicalHeaderKey(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// AppendField appends a request field in a form that is equal for two requests only if the field means the same in
// both. It ignores how a list is spaced and broken into lines, but not its order, which origins do go by. An empty
// field differs from a missing one.
func AppendField(dst []byte, name string, lines []string) []byte {
	dst = append(dst, name...)
	for _, line := range lines {
		if name == "Accept-Language" {
			line = strings.ToLower(line)
		}
		if strings.Contains(line, `"`) {
			dst = appendCounted(dst, line)
			continue
		}
		for item := range strings.SplitSeq(line, ",") {
			dst = appendCounted(dst, trim(item))
		}
	}
	return append(dst, '\n')
}

func appendCounted(dst []byte, s string) []byte {
	dst = strconv.AppendInt(append(dst, ' '), int64(len(s)), 10)
	return append(append(dst, ':'), s...)
}

// AcceptsGzip reports whether an Accept-Encoding field allows gzip.
func AcceptsGzip(lines []string) bool {
	anything := false
	for item := range Items(lines) {
		coding, weight, weighted := strings.Cut(item, ";")
		wanted := !weighted || strings.ContainsAny(weight, "123456789")
		switch coding = trim(coding); {
		case strings.EqualFold(coding, "gzip"), strings.EqualFold(coding, "x-gzip"):
			return wanted
		case coding == "*":
			anything = wanted
		}
	}
	return anything
}

// PreferredType returns the first media range of an Accept field, or "" if that is HTML or any type. Frameworks
// choose between a page, its data and a fragment by it, often without saying so in Vary.
func PreferredType(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	first, _, _ := strings.Cut(lines[0], ",")
	if mediaRange, _, _ := strings.Cut(first, ";"); mediaRange == "text/html" || mediaRange == "*/*" {
		return ""
	}
	return first
}

// MayTransform reports whether a cache may change the coding of the response with these headers.
func MayTransform(h http.Header) bool {
	for _, name := range [...]string{"Content-Encoding", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest", "Signature"} {
		if len(h[name]) > 0 {
			return false
		}
	}
	return !ParseDirectives(h["Cache-Control"]).noTransform
}

// IsOptionalUpgrade reports whether an Upgrade field offers nothing but h2c. The client then accepts HTTP/1.1 too.
func IsOptionalUpgrade(lines []string) bool {
	for protocol := range Items(lines) {
		if !strings.EqualFold(protocol, "h2c") {
			return false
		}
	}
	return true
}
