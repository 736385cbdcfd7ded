// Package pagetag converts between a page's URL and the tag that all its variants have in a page cache.
package pagetag

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

const maxPageLength = 8 << 10

// ParseURL parses the absolute URL of a page.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil {
		if i := strings.LastIndexByte(text, '@'); i >= 0 {
			text = "..." + text[i:] // what comes before may be a password
		}
		return nil, fmt.Errorf("got %q, and want a URL like https://example.com/path", text)
	}
	if strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return nil, fmt.Errorf("write the host of %q as clients send it, in the xn-- form", text)
	}
	return u, nil
}

// Format returns the tag of a host and request target in the named cache. It leaves out the scheme: behind a TLS
// terminator, an https page is stored as http. Its prefix keeps it from ending the "not found" entries of other caches.
func Format(cacheName, host, target string) string {
	path, query, _ := strings.Cut(target, "?")
	page := NormalizeHost(host) + unescape(path) + "?" + unescape(query)
	return watermark.InternalTagPrefix + cacheName + "\x00" + page[:min(len(page), maxPageLength)]
}

// NormalizeHost returns host as it is in a tag, without either scheme's default port.
func NormalizeHost(host string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(host), ":80"), ":443")
}

// unescape makes one text of the ways to spell it, in which + may stand for itself or a space. That a few different
// URLs then share a tag costs only a load.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		text = plain
	}
	return strings.ReplaceAll(text, "+", " ")
}

// ExtractURL returns a URL, without its scheme, whose tag is the given one. ok is false if tag is not from Format.
func ExtractURL(tag string) (address string, ok bool) {
	rest, isInternal := strings.CutPrefix(tag, watermark.InternalTagPrefix)
	_, page, hasName := strings.Cut(rest, "\x00")
	if !isInternal || !hasName {
		return "", false
	}
	if strings.Count(page, "?") == 1 {
		page = strings.TrimSuffix(page, "?")
	}
	var escaped strings.Builder
	isText := utf8.ValidString(page)
	for _, b := range []byte(page) {
		if b <= ' ' || b == '%' || b == '#' || b == 0x7f || b > unicode.MaxASCII && !isText {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String(), true
}
