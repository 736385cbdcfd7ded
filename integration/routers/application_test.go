package routers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/goleak"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/testing/assert"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	goleak.VerifyTestMain(m)
}

// application is the site that every router serves. The first path segment selects the kind of page.
type application struct {
	price       atomic.Int64
	prices      *larder.Cache[string, int64]
	pages       *httpcache.Cache
	renderDelay time.Duration // before the route's parameters are read
}

func newApplication(t *testing.T) *application {
	client := assert.Must(larder.Open(t.Context(), larder.Config{Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	app := &application{pages: assert.Must(httpcache.New(client, httpcache.Options{}))}
	t.Cleanup(app.pages.Close)
	app.prices = assert.Must(larder.New(client, "prices", larder.Options[string, int64]{
		Load: func(context.Context, string) (int64, error) { return app.price.Load(), nil },
	}))
	return app
}

func (app *application) raisePrice(t *testing.T) {
	assert.NoError(t, app.prices.Update(t.Context(), "tea", func(context.Context) error { app.price.Add(1); return nil }))
}

type page struct {
	status int
	body   string
	isJSON bool
}

// padding makes a page long enough to be compressed.
var padding = strings.Repeat(" lorem ipsum", 100)

func (app *application) render(ctx context.Context, r *http.Request, h http.Header, getParam func(string) string) (page, error) {
	time.Sleep(app.renderDelay)
	kind := getParam("kind")
	p := page{status: http.StatusOK, body: kind + " " + getParam("id")}
	h.Set("Cache-Control", "public, max-age=600")
	switch kind {
	case "stale":
		h.Set("Cache-Control", "public, max-age=0, stale-while-revalidate=600")
	case "account":
		h.Set("Cache-Control", "private")
	case "tenant":
		p.body += r.Header.Get("X-Account-Id") + r.Header.Get("Rsc")
	case "json":
		p.isJSON = true
	case "missing":
		p.status, p.isJSON = http.StatusNotFound, true
	case "nonce":
		nonce, _ := r.Context().Value(nonceKey{}).(string)
		p.body += `<script nonce="` + nonce + `"></script>`
	case "price":
		price, err := app.prices.Get(ctx, "tea")
		p.body += fmt.Sprint(" ", price, err)
	case "error":
		return p, errors.New("render failed")
	case "panic":
		panic("render panicked")
	case "slow":
		<-r.Context().Done()
		return p, r.Context().Err()
	}
	p.body += padding
	return p, nil
}

// newHandler returns the application as a net/http handler.
func (app *application) newHandler(getParam func(*http.Request, string) string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p, err := app.render(r.Context(), r, w.Header(), func(name string) string { return getParam(r, name) })
		switch {
		case errors.Is(err, context.DeadlineExceeded): // the timeout middleware answers
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "text/html")
			w.WriteHeader(p.status)
			fmt.Fprint(w, p.body)
		}
	})
}

func startServer(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// response is what must not depend on the cache. Its status is 0 if the connection failed.
type response struct {
	status                          int
	contentType, cacheControl, body string
}

// sendRequest returns the decoded response, with the nonce of its policy replaced in the body, and its Cache-Status.
func sendRequest(server *httptest.Server, method, path string, header http.Header) (response, string) {
	r := assert.Must(http.NewRequest(method, server.URL+path, nil))
	if header != nil {
		r.Header = header
	}
	res, err := server.Client().Do(r)
	if err != nil {
		return response{}, ""
	}
	defer res.Body.Close()
	raw, err := io.ReadAll(res.Body)
	body := strings.Replace(string(raw), padding, "...", 1)
	if err != nil {
		body += err.Error()
	}
	if _, nonce, found := strings.Cut(res.Header.Get("Content-Security-Policy"), "'nonce-"); found {
		body = strings.ReplaceAll(body, strings.TrimSuffix(nonce, "'"), "NONCE")
	}
	return response{res.StatusCode, res.Header.Get("Content-Type"), res.Header.Get("Cache-Control"), body}, res.Header.Get("Cache-Status")
}
