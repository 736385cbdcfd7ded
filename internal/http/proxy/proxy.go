// Package proxy is the caching reverse proxy behind "larder proxy": httpcache in front of one origin, with an
// optional second listener for purges and counters.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/http/hitserver"
	"github.com/larder-go/larder/internal/http/rfc9111"
)

const (
	// DefaultMaxConns is the default of Config.MaxConns.
	DefaultMaxConns = 10_000
	maxHeaderBytes  = 64 << 10
	headerTimeout   = 10 * time.Second
	// idleTimeout is above the 60 s for which common load balancers keep a connection, so that they close first.
	idleTimeout = 75 * time.Second
)

// Config describes a proxy.
type Config struct {
	Origin      *url.URL // from ParseOrigin
	RewriteHost bool     // send the origin its own host name, not the client's
	Routes      []Route
	// Trusted lists the peers whose X-Forwarded-* and like headers are passed on.
	Trusted []netip.Prefix
	// Timeout is how long the origin or a client may be silent in the middle of an exchange.
	Timeout time.Duration
	// MaxConns bounds the clients' connections.
	MaxConns int
	// Drain is how long requests may go on once the proxy is told to stop.
	Drain time.Duration
	// AdminToken, if set, must accompany a purge. Without one, only an admin listener on loopback takes purges.
	AdminToken string
	// Metrics, if set, serves /metrics on the admin listener.
	Metrics http.Handler
	Logger  *slog.Logger
}

// Route gives a lifetime to the responses under a path prefix that state none. The longest prefix counts.
type Route struct {
	Prefix string
	TTL    time.Duration
}

// ParseRoute reads "30s", which is for every path, or "/prefix=30s".
func ParseRoute(text string) (Route, error) {
	prefix, duration := "/", text
	if i := strings.LastIndexByte(text, '='); i >= 0 {
		prefix, duration = text[:i], text[i+1:]
	}
	ttl, err := time.ParseDuration(duration)
	if err != nil || ttl < 0 || !strings.HasPrefix(prefix, "/") || strings.Contains(prefix, "*") {
		return Route{}, fmt.Errorf("%q is not a duration such as 30s, or a path prefix and a duration such as /blog/=5m", text)
	}
	return Route{prefix, ttl}, nil
}

// ParseTrusted reads an address or a CIDR range.
func ParseTrusted(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%q is not an IP address or a range such as 10.0.0.0/8", text)
	}
	return prefix, nil
}

// Serve runs the proxy on public, and the admin endpoints on admin unless that is nil, until ctx ends or a listener
// fails. It then lets requests finish for up to cfg.Drain, and closes both listeners.
func Serve(ctx context.Context, pages *httpcache.Cache, cfg Config, public, admin net.Listener) error {
	life, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()
	origin := newOrigin(life, cfg)
	defer origin.transport.CloseIdleConnections()
	cached := withUploads(cfg.Timeout, pages.Handler(withRoutes(cfg.Routes, origin)))
	front := hitserver.New(public, hitserver.Config{
		Hit: func(w http.ResponseWriter, r *http.Request) bool {
			cfg.dropSteering(r)
			return pages.ServeFresh(w, r)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Method {
			case "PURGE", "BAN", http.MethodConnect:
				w.Header().Set("Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")
				http.Error(w, r.Method+" is not served here", http.StatusMethodNotAllowed)
			default:
				cfg.dropSteering(r)
				showAddress(r)
				cached.ServeHTTP(w, r)
			}
		}),
		Logger:   cfg.Logger,
		MaxConns: cmp.Or(cfg.MaxConns, DefaultMaxConns), MaxHeaderBytes: maxHeaderBytes,
		HeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, BodyTimeout: cfg.Timeout, WriteTimeout: cfg.Timeout,
	})

	g, ctx := errgroup.WithContext(ctx)
	g.Go(front.Serve)
	if admin != nil {
		// It outlives the public listener, so that a purge still reaches the requests that are draining.
		back := newAdmin(pages, cfg, admin.Addr())
		stopped := make(chan struct{})
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			if back.Shutdown(ctx) != nil {
				_ = back.Close()
			}
			<-stopped
		}()
		go func() {
			defer close(stopped)
			if err := back.Serve(admin); !errors.Is(err, http.ErrServerClosed) {
				cfg.Logger.Error("the admin listener failed", "error", err)
			}
		}()
	}
	<-ctx.Done()
	defer time.AfterFunc(cfg.Drain, cutOff).Stop()
	if front.Shutdown(life) != nil {
		cfg.Logger.Warn("cut off the requests that were still running", "after", cfg.Drain)
	}
	return g.Wait()
}

// TuneCollector sets the whole process's garbage collector for a proxy that keeps pageBytes of pages, and returns a
// function that undoes it. Left alone, the collector runs a hundred times a second while few pages are kept, and
// lets the heap grow to twice what is live when many are. GOGC and GOMEMLIMIT, if either is set, stand.
func TuneCollector(pageBytes int64) (undo func()) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	limit, percent := debug.SetMemoryLimit(pageBytes*2+128<<20), debug.SetGCPercent(400)
	if os.Getenv("GOGC") != "" {
		debug.SetGCPercent(percent)
	}
	return func() {
		debug.SetMemoryLimit(limit)
		debug.SetGCPercent(percent)
	}
}

func withRoutes(routes []Route, next http.Handler) http.Handler {
	routes = slices.Clone(routes)
	slices.Reverse(routes) // of two with one prefix, the later counts
	slices.SortStableFunc(routes, func(a, b Route) int { return len(b.Prefix) - len(a.Prefix) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i := slices.IndexFunc(routes, func(route Route) bool { return strings.HasPrefix(r.URL.Path, route.Prefix) })
		// An origin may resolve /static/../account to a path that has no such route.
		if i < 0 || strings.Contains(r.URL.Path, "/..") {
			next.ServeHTTP(w, r)
			return
		}
		httpcache.WithTTL(routes[i].TTL, next).ServeHTTP(w, r)
	})
}

func (cfg *Config) trusts(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && slices.ContainsFunc(cfg.Trusted, func(p netip.Prefix) bool {
		return p.Contains(peer.Addr().Unmap().WithZone(""))
	})
}

// dropSteering removes from a stranger's request the headers that only a proxy has reason to send. It must come
// before the cache: a page is stored under the headers that the cache saw, so those must be what the origin saw.
func (cfg *Config) dropSteering(r *http.Request) {
	for name := range r.Header {
		// Browsers and API clients do send the two exceptions. They stay, and pages vary on them.
		if rfc9111.Steers(name) && !strings.Contains(name, "Method") && name != "X-Middleware-Prefetch" || namesClient(name) {
			if cfg.trusts(r) {
				return
			}
			delete(r.Header, name)
		}
	}
}

// namesClient reports whether a header gives the client's address.
func namesClient(name string) bool {
	if strings.Contains(name, "_") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "X-Forwarded-For", "X-Original-Forwarded-For", "X-Real-Ip", "X-Client-Ip", "Client-Ip", "True-Client-Ip",
		"Cf-Connecting-Ip", "X-Cluster-Client-Ip":
		return true
	}
	return false
}

// showAddress lets the cache see the address that the origin will, for a page may vary on it or repeat it. Hits are
// spared this: every such page is stored under some address, so a request without one matches none of them.
func showAddress(r *http.Request) {
	if len(r.Header["X-Forwarded-For"]) == 0 {
		r.Header["X-Forwarded-For"] = []string{peerOf(r)}
	}
}

func peerOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr) // it is a TCP address
	return host
}
