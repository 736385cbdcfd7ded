package routers_test

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"log/slog"
	"net/http"
	"time"

	gingzip "github.com/gin-contrib/gzip"
	gintimeout "github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/gorilla/handlers"
	"github.com/gorilla/mux"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"
)

type middleware = func(http.Handler) http.Handler

// A layout says how a router is assembled.
type layout struct {
	placement   string   // of the cache
	middlewares []string // names, outermost first
	timeout     time.Duration
}

// The placements of the cache. With "around" and "first", the layout's middleware is inside it.
var placements = []string{"around", "first", "last", "route", "handler"}

// A builder returns a router that serves app at /{kind}/{id}.
type builder func(l layout, cache middleware, app *application) http.Handler

var builders = map[string]builder{"chi": buildChi, "echo": buildEcho, "gin": buildGin, "mux": buildMux}

// selectCache returns cache if the layout puts it at this placement, and otherwise middleware that does nothing.
func (l layout) selectCache(placement string, cache middleware) middleware {
	if l.placement == placement {
		return cache
	}
	return skipCache
}

func skipCache(next http.Handler) http.Handler { return next }

// listMiddleware returns the router-wide middleware in order, the cache included.
func listMiddleware[M any](l layout, cache M, byName map[string]M) []M {
	var list []M
	if l.placement == "first" {
		list = append(list, cache)
	}
	for _, name := range l.middlewares {
		list = append(list, byName[name])
	}
	if l.placement == "last" {
		list = append(list, cache)
	}
	return list
}

type nonceKey struct{}

// addNonce sets a policy with a new nonce, and returns r with the nonce in its context.
func addNonce(h http.Header, r *http.Request) *http.Request {
	nonce := rand.Text()
	h.Set("Content-Security-Policy", "script-src 'nonce-"+nonce+"'")
	return r.WithContext(context.WithValue(r.Context(), nonceKey{}, nonce))
}

func withNonce(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(w, addNonce(w.Header(), r)) })
}

func buildChi(l layout, cache middleware, app *application) http.Handler {
	router := chi.NewRouter()
	router.Use(func(next http.Handler) http.Handler { // so that Recoverer prints no stack
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, chimiddleware.WithLogEntry(r, silentLogEntry{}))
		})
	})
	router.Use(listMiddleware(l, cache, map[string]middleware{
		"compression": chimiddleware.Compress(1), "recovery": chimiddleware.Recoverer, "timeout": chimiddleware.Timeout(l.timeout), "csp": withNonce,
	})...)
	router.With(l.selectCache("route", cache)).Handle("/{kind}/{id}", l.selectCache("handler", cache)(app.newHandler(chi.URLParam)))
	return l.selectCache("around", cache)(router)
}

type silentLogEntry struct{}

func (silentLogEntry) Write(int, int, http.Header, time.Duration, any) {}
func (silentLogEntry) Panic(any, []byte)                               {}

func buildMux(l layout, cache middleware, app *application) http.Handler {
	router := mux.NewRouter()
	router.Use(listMiddleware(l, mux.MiddlewareFunc(cache), map[string]mux.MiddlewareFunc{
		"compression": handlers.CompressHandler,
		"recovery":    handlers.RecoveryHandler(handlers.RecoveryLogger(log.New(io.Discard, "", 0))),
		"timeout":     func(next http.Handler) http.Handler { return http.TimeoutHandler(next, l.timeout, "timeout") },
		"csp":         withNonce,
	})...)
	group := router.NewRoute().Subrouter()
	group.Use(l.selectCache("route", cache))
	group.Handle("/{kind}/{id}", l.selectCache("handler", cache)(app.newHandler(func(r *http.Request, name string) string { return mux.Vars(r)[name] })))
	return l.selectCache("around", cache)(router)
}

func buildEcho(l layout, cache middleware, app *application) http.Handler {
	router := echo.New()
	router.Logger = slog.New(slog.DiscardHandler)
	router.Use(listMiddleware(l, echo.WrapMiddleware(cache), map[string]echo.MiddlewareFunc{
		"compression": echomiddleware.Gzip(), "recovery": echomiddleware.Recover(), "timeout": echomiddleware.ContextTimeout(l.timeout),
		"csp": func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				c.SetRequest(addNonce(c.Response().Header(), c.Request()))
				return next(c)
			}
		},
	})...)
	handler := func(c *echo.Context) error {
		page, err := app.render(c.Request().Context(), c.Request(), c.Response().Header(), c.Param)
		switch {
		case err != nil:
			return err
		case page.isJSON:
			return c.JSON(page.status, page.body)
		}
		return c.HTML(page.status, page.body)
	}
	var routeMiddleware []echo.MiddlewareFunc
	switch l.placement {
	case "route":
		routeMiddleware = append(routeMiddleware, echo.WrapMiddleware(cache))
	case "handler":
		handler = echo.WrapHandler(cache(app.newHandler((*http.Request).PathValue)))
	}
	router.Any("/:kind/:id", handler, routeMiddleware...)
	return l.selectCache("around", cache)(router)
}

func buildGin(l layout, cache middleware, app *application) http.Handler {
	router := gin.New()
	router.Use(listMiddleware(l, wrapGin(cache), map[string]gin.HandlerFunc{
		"compression": gingzip.Gzip(gingzip.BestSpeed), "recovery": gin.RecoveryWithWriter(io.Discard),
		"timeout": newGinTimeout(l.timeout),
		"csp":     func(c *gin.Context) { c.Request = addNonce(c.Writer.Header(), c.Request) },
	})...)
	chain := []gin.HandlerFunc{func(c *gin.Context) {
		switch page, err := app.render(c, c.Request, c.Writer.Header(), c.Param); {
		case err != nil:
			c.AbortWithStatus(http.StatusInternalServerError)
		case page.isJSON:
			c.JSON(page.status, page.body)
		default:
			c.Data(page.status, "text/html", []byte(page.body))
		}
	}}
	switch l.placement {
	case "route":
		chain = append([]gin.HandlerFunc{wrapGin(cache)}, chain...)
	case "handler":
		chain = []gin.HandlerFunc{func(c *gin.Context) {
			c.Request.SetPathValue("kind", c.Param("kind"))
			c.Request.SetPathValue("id", c.Param("id"))
		}, gin.WrapH(cache(app.newHandler((*http.Request).PathValue)))}
	}
	router.Any("/:kind/:id", chain...)
	return l.selectCache("around", cache)(router)
}

// newGinTimeout returns gin-contrib/timeout, unless timeout is meant to expire. That middleware then has
// a data race with its handler, with or without a cache, so a deadline on the context takes its place.
func newGinTimeout(timeout time.Duration) gin.HandlerFunc {
	if timeout >= time.Second {
		return gintimeout.New(gintimeout.WithTimeout(timeout))
	}
	return func(c *gin.Context) {
		ctx, cancel := context.WithTimeout(c.Request.Context(), timeout)
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
		c.Next()
	}
}
