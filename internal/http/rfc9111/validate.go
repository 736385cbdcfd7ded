package rfc9111

import (
	"net/http"
	"strings"
)

// HasValidator reports whether a conditional request can be made for the response with these headers.
func HasValidator(h http.Header) bool {
	return h.Get("Etag") != "" || h.Get("Last-Modified") != ""
}

// SetConditions makes a request conditional on the stored response's validators.
func SetConditions(request, stored http.Header) {
	if tag := stored.Get("Etag"); tag != "" {
		request.Set("If-None-Match", tag)
	}
	if modified := stored.Get("Last-Modified"); modified != "" {
		request.Set("If-Modified-Since", modified)
	}
}

// NotModified reports whether a request's conditions show that its sender already has this 200 response.
func NotModified(request, response http.Header) bool {
	if tags := request["If-None-Match"]; len(tags) > 0 {
		have := strings.TrimPrefix(response.Get("Etag"), "W/")
		for tag := range Items(tags) {
			if tag == "*" || have != "" && strings.TrimPrefix(tag, "W/") == have {
				return true
			}
		}
		return false
	}
	since, ok := Date(request["If-Modified-Since"])
	if !ok {
		return false
	}
	modified, ok := Date(response["Last-Modified"])
	if len(response["Last-Modified"]) == 0 {
		modified, ok = Date(response["Date"])
	}
	return ok && !modified.After(since)
}

// Renew returns a stored response's headers as updated by a 304. Those that describe the stored bytes are kept.
// The two headers are not changed, but the result shares their values.
func Renew(stored, update http.Header) http.Header {
	h := make(http.Header, len(stored))
	for name, values := range stored {
		if name != "Age" && name != "Date" {
			h[name] = values
		}
	}
	for name, values := range update {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Content-Md5", "Content-Digest", "Etag":
		default:
			if len(values) > 0 {
				h[name] = values
			}
		}
	}
	return h
}

// RemoveHopByHop deletes the fields that belong to one connection (RFC 9111, section 3.1).
func RemoveHopByHop(h http.Header) {
	for name := range Items(h["Connection"]) {
		h.Del(name)
	}
	for _, name := range [...]string{
		"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
		"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
	} {
		delete(h, name)
	}
}
