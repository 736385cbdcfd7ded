package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/password"
)

const maxPurgeBytes = 1 << 20

// Purge says which pages to invalidate. It is the body of POST /purge.
type Purge struct {
	URLs []string `json:"urls,omitempty"`
	Tags []string `json:"tags,omitempty"`
	All  bool     `json:"all,omitempty"`
}

// Apply purges pages. If some part fails, the others are still tried.
func (p Purge) Apply(ctx context.Context, pages *httpcache.Cache) error {
	if len(p.URLs) == 0 && len(p.Tags) == 0 && !p.All {
		return errors.New("nothing to purge: name URLs, tags or all")
	}
	var errs []error
	if urls := trimmed(p.URLs); len(urls) > 0 {
		errs = append(errs, pages.Purge(ctx, urls...))
		if slices.ContainsFunc(urls, func(url string) bool { return strings.HasSuffix(url, "*") }) {
			errs = append(errs, errors.New("* is no wildcard: purge a tag or all, or write %2A for a URL that ends in *"))
		}
	}
	if len(p.Tags) > 0 {
		errs = append(errs, pages.PurgeTags(ctx, trimmed(p.Tags)...))
	}
	if p.All {
		errs = append(errs, pages.PurgeAll(ctx))
	}
	return errors.Join(errs...)
}

// trimmed drops the space around each text, which no page's URL or tag has.
func trimmed(texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, strings.TrimSpace(text))
	}
	return all
}

// Send asks the proxy with this admin address to purge.
func (p Purge) Send(ctx context.Context, address, token string) error {
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/purge", bytes.NewReader(body))
	if err != nil {
		return err
	}
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		return fmt.Errorf("no answer from the admin listener at %s: %w", address, err)
	}
	defer res.Body.Close()
	// An origin that answers every POST with success must not pass for a purge.
	if res.Header.Get("Server") != adminServer || res.Header.Get("Cache-Status") != "" {
		return fmt.Errorf("%s is not the admin listener of a Larder proxy; use the address given to its --admin", address)
	}
	if res.StatusCode != http.StatusNoContent {
		text, _ := io.ReadAll(io.LimitReader(res.Body, 1<<10))
		return fmt.Errorf("the proxy answered %s: %s", res.Status, bytes.TrimSpace(text))
	}
	return nil
}

// AdminAddress completes an admin address: without a host, it is on loopback.
func AdminAddress(text string) (string, error) {
	address := strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/")
	if address != "" && strings.Trim(address, "0123456789") == "" {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || strings.Contains(host, "@") {
		return "", errors.New("want a port, or a host and port such as 127.0.0.1:8081")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

const adminServer = "larder-admin"

func newAdmin(pages *httpcache.Cache, cfg Config, addr net.Addr) *http.Server {
	tcp, _ := addr.(*net.TCPAddr)
	loopback := tcp != nil && tcp.IP.IsLoopback()
	gate := password.NewGate(cfg.AdminToken, "the token (LARDER_ADMIN_TOKEN)", "Bearer")

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	if cfg.Metrics != nil {
		mux.Handle("GET /metrics", cfg.Metrics)
	}
	mux.HandleFunc("POST /purge", func(w http.ResponseWriter, r *http.Request) {
		given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch {
		case r.Header.Get("Origin") != "":
			// Browsers put this on every POST. Without the check, any web page could purge a proxy on loopback.
			http.Error(w, "purges are not taken from browsers", http.StatusForbidden)
		case cfg.AdminToken == "" && !loopback:
			http.Error(w, "an admin listener that is not on loopback takes purges only if LARDER_ADMIN_TOKEN is set", http.StatusForbidden)
		case cfg.AdminToken == "" || gate.Admit(w, r, given):
			servePurge(w, r, pages)
		}
	})
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Server", adminServer)
			mux.ServeHTTP(w, r)
		}),
		ErrorLog:    slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
		ReadTimeout: headerTimeout, WriteTimeout: time.Minute, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
}

func servePurge(w http.ResponseWriter, r *http.Request, pages *httpcache.Cache) {
	var p Purge
	decoder := json.NewDecoder(transform.NewReader(http.MaxBytesReader(w, r.Body, maxPurgeBytes), unicode.BOMOverride(transform.Nop)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&p)
	if err == nil && decoder.More() {
		err = errors.New("there is more after the first object")
	}
	if err != nil {
		http.Error(w, `want JSON like {"urls": [...], "tags": [...], "all": false}: `+err.Error(), http.StatusBadRequest)
		return
	}
	switch err := p.Apply(r.Context(), pages); {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, larder.ErrPending), errors.Is(err, larder.ErrClosed):
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}
