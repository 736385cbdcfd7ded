package rfc9111

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// minTrackingValue is the shortest tracking value that is searched for. Shorter ones are flags.
	minTrackingValue = 3
	// minIdentifier is the shortest part of a tracking value that is searched for by itself.
	minIdentifier = 8
	// maxForms bounds the passes over one ResponseText. A visitor with 30 analytics cookies needs about 150.
	maxForms = 512
)

// A ResponseText is a response prepared for a case-insensitive search for tracking values: analytics cookies, and click
// and campaign parameters. A match is a hint that the page uses the value. No match proves nothing.
type ResponseText struct {
	header, body, location []byte
	pageURL                string
	search                 search
}

// NewResponseText copies header and body, which are the response for pageURL.
func NewResponseText(pageURL string, header http.Header, body []byte) *ResponseText {
	return &ResponseText{
		header: bytes.ToLower(joinValues(header)), body: bytes.ToLower(body), pageURL: strings.ToLower(pageURL),
		location: []byte(strings.ToLower(header.Get("Location"))), search: search{maxValues: maxForms},
	}
}

// Repeats reports whether the response contains value, as sent or decoded, or an identifier within it, such as the
// client id in _ga. Text that is also in the page's URL does not count: some cookies record the page being visited.
func (t *ResponseText) Repeats(value string) bool {
	decoded, err := url.QueryUnescape(value)
	if err != nil {
		decoded = value
	}
	forms := []string{value, strings.Trim(decoded, `"`)}
	words, _ := splitWords(decoded)
	for _, w := range words {
		if len(w.text) >= minIdentifier && bytes.ContainsAny(w.text, "0123456789") {
			forms = append(forms, string(w.text))
		}
	}
	return slices.ContainsFunc(slices.Compact(forms), func(form string) bool {
		if len(form) < minTrackingValue || form == "true" || form == "false" {
			return false
		}
		form, header := strings.ToLower(form), t.header
		if len(form) < minEcho {
			header = t.location // a short form is in most headers by chance
		}
		return !strings.Contains(t.pageURL, form) && t.search.finds(form, header, t.body)
	})
}
