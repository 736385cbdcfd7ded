package shop

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// onlyHosts refuses a name that is not the shop's. A hostile site can make its own name resolve to the shop's
// address, and its scripts then count as the shop's own; but the browser still sends that name.
func onlyHosts(names []string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := hostname(r.Host)
		_, notAddress := netip.ParseAddr(host)
		named := func(name string) bool { return host != "" && hostname(name) == host }
		if notAddress != nil && host != "localhost" && !slices.ContainsFunc(names, named) {
			respond(w, http.StatusMisdirectedRequest, "the shop answers at localhost or an IP address; give any other name to --host", nil)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func hostname(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// protect keeps a page from elsewhere from writing through a visitor's browser, and from framing ours.
func protect(next http.Handler) http.Handler {
	sameOrigin := http.NewCrossOriginProtection()
	sameOrigin.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		respond(w, http.StatusForbidden, "writes from another site's pages are refused", nil)
	}))
	next = sameOrigin.Handler(http.MaxBytesHandler(next, maxBody))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
	})
}
