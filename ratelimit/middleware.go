package ratelimit

import (
	"context"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/larder-go/larder/internal/password"
)

// handlerTimeout is how long Handler waits for Redis, or longer by the measured round trip.
const handlerTimeout = time.Second

// Handler limits the requests to next by key(r). It responds to a denied request with 429 and
// Retry-After. While Redis cannot be asked it responds with 503, unless Options.FailOpen is set.
func (l *Limiter) Handler(key func(*http.Request) string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A client that disconnects must not look like an outage, which FailOpen would let through.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), l.server.ScaleTimeout(handlerTimeout))
		result, err := l.Allow(ctx, key(r))
		cancel()
		if wasFailing := l.failing.Swap(err != nil); err != nil && !wasFailing {
			l.server.Log.Error("larder: rate limit cannot be checked", "limiter", l.name, "fail_open", l.options.FailOpen, "error", err)
		}
		switch {
		case result.Allowed, err != nil && l.options.FailOpen:
			next.ServeHTTP(w, r)
		case err != nil:
			writeRefusal(w, http.StatusServiceUnavailable, time.Second)
		default:
			writeRefusal(w, http.StatusTooManyRequests, result.RetryAfter)
		}
	})
}

func writeRefusal(w http.ResponseWriter, status int, retryAfter time.Duration) {
	w.Header().Set("Retry-After", strconv.FormatInt(int64((retryAfter+time.Second-1)/time.Second), 10))
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, http.StatusText(status), status)
}

// ByRemoteAddr is a key for Handler: the client's IPv4 address, or the /64 of its IPv6 address.
// It trusts no header, so behind a proxy it is the proxy's address unless middleware sets RemoteAddr.
func ByRemoteAddr(r *http.Request) string {
	network := password.ParseNetwork(r.RemoteAddr)
	if addr, isIPv4 := netip.AddrFromSlice(network); isIPv4 {
		return addr.String()
	}
	var prefix [16]byte
	copy(prefix[:], network)
	return netip.AddrFrom16(prefix).String()
}
