// Package dashboard shows what a whole fleet of Larder nodes is doing, and lets an operator look up
// and invalidate keys. Its assets are embedded, and it starts no goroutine: it asks the nodes only while
// a page is open.
package dashboard

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/password"
	"github.com/larder-go/larder/larderprom"
)

// Options says who may use a dashboard. Exactly one of Password, Authorize and Localhost must be set.
type Options struct {
	// Password is asked of every request, by HTTP Basic authentication with any user name.
	// It has at least 12 bytes. Serve it over TLS. After ten wrong ones, an address (for IPv6, a /64) gets 429,
	// even with the right one, and may try ten a minute. Each node counts for itself. Behind a proxy all
	// users have its address, unless middleware sets RemoteAddr.
	Password string

	// Authorize decides on every request, for a site that has its own login.
	Authorize func(*http.Request) bool

	// Localhost admits requests made on this machine to localhost or a loopback address, unless they show
	// signs of a proxy: Forwarded, X-Forwarded-*, Via, X-Real-IP, or HTTP/1.0. Any other Host is refused, which
	// stops DNS rebinding. It is for a port that no proxy serves, since one on this machine can hide those signs.
	Localhost bool

	// ReadOnly forbids invalidation.
	ReadOnly bool

	// Queues is the client on which the application opens its queues, if they are on another Redis than its caches.
	Queues *larder.Client
}

// New returns the dashboard of client's fleet. It works under any path prefix, stripped or not, and
// refuses requests that another site makes a browser send. The page cannot be framed, and its
// Content-Security-Policy allows only its own files. Each invalidation is logged with the address that it came from.
func New(client *larder.Client, o Options) (http.Handler, error) {
	switch {
	case client == nil:
		return nil, errors.New("dashboard: the client is nil")
	case o.Password == "" && o.Authorize == nil && !o.Localhost:
		return nil, errors.New("dashboard: Options.Password is empty; set it, or Authorize, or Localhost")
	case o.Password != "" && o.Authorize != nil, o.Localhost && (o.Password != "" || o.Authorize != nil):
		return nil, errors.New("dashboard: set only one of Options.Password, Authorize and Localhost")
	case o.Password != "" && len(o.Password) < minPassword:
		return nil, fmt.Errorf("dashboard: the password must have at least %d bytes", minPassword)
	}
	gate := password.NewGate(o.Password, "the password", `Basic realm="Larder", charset="UTF-8"`)
	return &handler{client: client, options: o, gate: gate, monitor: admin.NewMonitor(client, cmp.Or(o.Queues, client))}, nil
}

// Metrics serves [larderprom.NewCollector]'s metrics, for a program with no Prometheus registry of its own. They hold
// the names of caches and queues and no keys, and it asks for no login.
func Metrics(client *larder.Client) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(larderprom.NewCollector(client))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

//go:embed assets
var assets embed.FS

// contentTypes are not left to package mime, which takes them from the system.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8",
	".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

const (
	historyLength = 5 * time.Minute
	lookEvery     = 800 * time.Millisecond // a little under the page's second
	maxBody       = 1 << 20
)

type handler struct {
	client  *larder.Client
	options Options
	gate    *password.Gate

	mu               sync.Mutex // held while looking, so that all viewers share one look
	monitor          *admin.Monitor
	looked, finished time.Time // when the last look began and ended
	view             admin.View
	err              error
	history          []admin.Traffic
}

// ServeHTTP goes by the last part of the path alone, and the page uses only relative addresses.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if !h.admit(w, r) {
		return
	}
	name := lastSegment(r)
	methods := []string{http.MethodGet, http.MethodHead}
	if name == "inspect.json" || name == "invalidate.json" {
		methods = []string{http.MethodPost}
	}
	if !slices.Contains(methods, r.Method) {
		header.Set("Allow", strings.Join(methods, ", "))
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
		return
	}
	switch name {
	case "fleet.json":
		h.serveFleet(w, r)
	case "inspect.json":
		h.serveInspect(w, r)
	case "invalidate.json":
		h.serveInvalidate(w, r)
	case "":
		serveAsset(w, r, "index.html")
	default:
		serveAsset(w, r, name)
	}
}

// lastSegment reads the path as the browser sent it. Once a prefix is stripped, "/x" and "/x/" can look alike.
func lastSegment(r *http.Request) string {
	u, err := url.ParseRequestURI(r.RequestURI)
	if err != nil {
		u = r.URL
	}
	_, name := path.Split(u.EscapedPath())
	return name
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	content, err := assets.ReadFile("assets/" + name)
	switch {
	case err == nil:
		w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
		_, _ = w.Write(content) // it fails only if the browser has left
	case path.Ext(name) == "": // the prefix without its slash, under which relative addresses would go astray
		w.Header().Set("Location", "./"+name+"/")
		w.WriteHeader(http.StatusFound)
	default:
		http.NotFound(w, r)
	}
}

func (h *handler) serveFleet(w http.ResponseWriter, r *http.Request) {
	view, history, err := h.look(context.WithoutCancel(r.Context()))
	reply(w, struct {
		Fleet    admin.View      `json:"fleet"`
		History  []admin.Traffic `json:"history"`
		ReadOnly bool            `json:"read_only"`
	}{view, history, h.options.ReadOnly}, err)
}

func (h *handler) look(ctx context.Context) (admin.View, []admin.Traffic, error) {
	arrived := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	// Whoever waited for a look takes its result, however long that took.
	if arrived.Sub(h.looked) >= lookEvery && arrived.After(h.finished) {
		h.looked = time.Now()
		h.view, h.err = h.monitor.Look(ctx)
		h.finished = time.Now()
		if h.err == nil {
			h.history = slices.DeleteFunc(h.history, func(t admin.Traffic) bool { return time.Since(t.At) > historyLength })
			h.history = append(h.history, h.view.Traffic)
		}
	}
	return h.view, slices.Clone(h.history), h.err
}

func (h *handler) serveInspect(w http.ResponseWriter, r *http.Request) {
	if asked, ok := readJSON[struct{ Cache, Key string }](w, r); ok {
		entry, err := admin.Inspect(r.Context(), h.client, asked.Cache, asked.Key)
		reply(w, entry, err)
	}
}

func (h *handler) serveInvalidate(w http.ResponseWriter, r *http.Request) {
	if h.options.ReadOnly {
		http.Error(w, "this dashboard is read-only", http.StatusForbidden)
	} else if target, ok := readJSON[admin.Target](w, r); ok {
		done, err := admin.Invalidate(r.Context(), h.client, target, nil)
		h.client.Logger().InfoContext(r.Context(), "dashboard: invalidated", "from", r.RemoteAddr,
			"cache", done.Cache, "keys", done.Keys, "all", done.All, "tags", done.Tags, "tables", done.Tables, "urls", done.URLs, "error", err)
		if done.IsPending {
			err = nil // this node goes on retrying, which the page says
		}
		reply(w, done, err)
	}
}

func readJSON[T any](w http.ResponseWriter, r *http.Request) (v T, ok bool) {
	// No form can send this type, and another site's script cannot without leave, even in an old browser.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		http.Error(w, "the Content-Type must be application/json", http.StatusUnsupportedMediaType)
		return v, false
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&v)
	if err == nil && decoder.More() {
		err = errors.New("there is more after the first object")
	}
	if err != nil {
		http.Error(w, "reading the request, of at most 1 MiB: "+err.Error(), http.StatusBadRequest)
	}
	return v, err == nil
}

func reply[T any](w http.ResponseWriter, v T, err error) {
	_, input := errors.AsType[admin.InputError](err)
	switch {
	case input:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(v) // it fails only if the browser has left
	}
}
