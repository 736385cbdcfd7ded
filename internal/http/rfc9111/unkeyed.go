package rfc9111

import (
	"net/http"
	"slices"
	"strings"
)

// RFC 9111, section 7.1 warns of cache poisoning: a response depends on a request header that Vary does not name,
// and one client's header ends up in everyone's page. So a page varies on every request header that IsNeutral does
// not know, and echo.go finds the responses that repeat one of the rest.

// IsNeutral reports whether a request header is assumed not to select a page unless Vary names it. Those are the
// headers that browsers send by themselves, and those that proxies add about the client's address or the one request.
func IsNeutral(name string) bool {
	switch name {
	case "Accept-Charset", "Accept-Language", "User-Agent", "Referer", "Origin", "Priority", "Upgrade-Insecure-Requests",
		"Pragma", "Dnt", "Purpose", "X-Purpose", "X-Moz", "Save-Data", "From", "Date", "If-Range", "Content-Type", "Content-Length",
		"Te", "Keep-Alive", "Proxy-Connection", "Http2-Settings", "Via", "Cdn-Loop", "Surrogate-Capability", "Early-Data",
		"X-Forwarded-For", "X-Forwarded-Client-Port", "X-Real-Port", "Baggage", "Newrelic", "Postman-Token",
		"X-Amz-Cf-Id", "X-Vercel-Id", "X-Varnish", "X-Timer", "Fastly-Ff", "X-Azure-Ref", "X-Arr-Log-Id", "X-Unique-Id",
		"X-Queue-Start", "Connect-Time", "Total-Route-Time", "Cloudfront-Viewer-Address":
		return true
	}
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return hasPrefix("Sec-") || hasPrefix("X-Datadog-") || hasPrefix("X-Envoy-") && !hasPrefix("X-Envoy-Original-") ||
		slices.ContainsFunc([]string{"Forwarded-For", "-Ip", "-Ipv6", "-Clientip", "-Socketip"}, hasSuffix) || Traces(name)
}

// Steers reports whether frameworks let this header change the host, scheme, path, method or user that a request
// is taken to have. The proxy accepts these only from a trusted peer.
func Steers(name string) bool {
	if strings.Contains(name, "_") { // CGI and its heirs read X_Forwarded_Host as X-Forwarded-Host
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Host", "X-Scheme", "X-Url-Scheme", "X-Script-Name", "X-Rewrite-Url", "Front-End-Https",
		"X-Http-Host-Override", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
		"X-Middleware-Prefetch", "X-Middleware-Subrequest", "Remote-User", "X-Remote-User":
		return true
	}
	return (strings.HasPrefix(name, "X-Forwarded-") || strings.HasPrefix(name, "X-Original-") ||
		strings.HasPrefix(name, "X-Auth-Request-")) && !strings.HasSuffix(name, "-For")
}

// Identifies reports whether a header's name suggests that it says who is asking, as X-Api-Key does. A part of a
// word counts, since X-AuthToken arrives as X-Authtoken.
func Identifies(name string) bool {
	return !strings.HasPrefix(name, "Sec-") && name != "User-Agent" && containsAny(name,
		"auth", "token", "key", "secret", "passw", "credential", "session", "cookie", "jwt", "oidc", "cert", "signature",
		"principal", "user", "email", "account", "customer", "tenant")
}

// Traces reports whether a response header is about one request, such as its id for the logs. It is not stored.
func Traces(name string) bool {
	return name == "B3" || containsAny("-"+strings.ReplaceAll(name, "_", "-"), "request-id", "requestid", "request-uuid", "request-guid",
		"request-start", "-req-id", "-req-num", "correlation", "trace", "x-b3-", "-ray-id", "cf-ray", "server-timing")
}

// containsAny reports whether name, in lower case, holds one of the parts.
func containsAny(name string, parts ...string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
}
