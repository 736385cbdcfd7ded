package rfc9111

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// MediaType returns the Content-Type in lower case, without its parameters.
func MediaType(h http.Header) string {
	mediaType, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// HasNoncePolicy reports whether h has a Content Security Policy with a nonce, which is valid for one response.
func HasNoncePolicy(h http.Header) bool {
	policies := slices.Concat(h["Content-Security-Policy"], h["Content-Security-Policy-Report-Only"])
	return slices.ContainsFunc(policies, func(policy string) bool { return containsAny(policy, "'nonce-") })
}

// HasNonceAttribute reports whether body is HTML with a non-empty nonce attribute. The policy that goes with it may
// be set by a layer whose headers the cache cannot see.
func HasNonceAttribute(h http.Header, body []byte) bool {
	if !strings.Contains(MediaType(h), "html") {
		return false
	}
	for {
		before, after, found := bytes.Cut(body, []byte("nonce="))
		if !found {
			return false
		}
		isAttribute := len(bytes.TrimRight(before, " \t\r\n")) < len(before)
		if value := bytes.TrimLeft(after, `"'`); isAttribute && len(value) > 0 && len(after)-len(value) < 2 {
			return true
		}
		body = after
	}
}

// IsTruncated reports whether the syntax of body shows that it ends early. That is the only sign of a template error
// or a panic that a router swallows once the response has begun.
//
// HTML may omit its end tags, but a minifier that does so also omits the bare start tags that are checked here.
func IsTruncated(h http.Header, body []byte) bool {
	contains := func(tag string) bool { return bytes.Contains(body, []byte(tag)) }
	switch mediaType := MediaType(h); {
	case mediaType == "text/html":
		return (contains("<head>") || contains("<body>")) && !contains("</body>") && !contains("</html>")
	case mediaType == "application/json", strings.HasSuffix(mediaType, "+json"):
		decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		_, err := decoder.ReadValue()
		return errors.Is(err, io.ErrUnexpectedEOF)
	}
	return false
}
