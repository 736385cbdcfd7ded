package dashboard

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const minPassword = 12

var crossOrigin = http.NewCrossOriginProtection()

// admit reports whether r may go on, and answers it if not.
func (h *handler) admit(w http.ResponseWriter, r *http.Request) bool {
	switch o := h.options; {
	case crossOrigin.Check(r) != nil, fetchedByAnotherSite(r):
		http.Error(w, "the dashboard takes no requests from other sites", http.StatusForbidden)
	case o.Password != "":
		_, given, _ := r.BasicAuth()
		return h.gate.Admit(w, r, given)
	case o.Authorize != nil:
		if o.Authorize(r) {
			return true
		}
		http.Error(w, "not authorized", http.StatusForbidden)
	case local(r):
		return true
	default:
		http.Error(w, "this dashboard has no password, so it answers only at localhost, and not through a proxy", http.StatusForbidden)
	}
	return false
}

// fetchedByAnotherSite is true of all that another site's page can ask for, but for a link that is followed.
func fetchedByAnotherSite(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

// local reports whether r was made on this machine, to this machine by name.
func local(r *http.Request) bool {
	// Middleware may have set RemoteAddr from a header. Nothing sets the address that was connected to.
	if addr, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok && !loopback(addr.String()) {
		return false
	}
	// A hostile site's name can be made to resolve to loopback, but the browser still sends that name.
	return loopback(r.RemoteAddr) && loopback(r.Host) && !proxied(r)
}

func loopback(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.Unmap().IsLoopback()
}

// proxied looks for signs of a proxy on this machine, through which everyone seems to be local.
func proxied(r *http.Request) bool {
	for name := range r.Header {
		switch name {
		case "Forwarded", "Via", "X-Real-Ip", "True-Client-Ip", "Cf-Connecting-Ip", "X-Envoy-Expected-Rq-Timeout-Ms":
			return true
		}
		if strings.HasPrefix(name, "X-Forwarded-") {
			return true
		}
	}
	return !r.ProtoAtLeast(1, 1) // nginx's bare proxy_pass has long added no header, but spoken HTTP/1.0
}
