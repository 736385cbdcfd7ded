// Package routers_test checks the page cache inside chi, echo, gin and gorilla/mux against the same routers without it.
package routers_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/larder-go/larder/internal/testing/assert"
)

// forEachPlacement runs test for each router and each placement of the cache in it. It does not run them in
// parallel, because gin-contrib/timeout's constructor writes a package variable.
func forEachPlacement(t *testing.T, test func(t *testing.T, build builder, placement string)) {
	for name, build := range builders {
		for _, placement := range placements {
			t.Run(name+"/"+placement, func(t *testing.T) { test(t, build, placement) })
		}
	}
}

func TestResponsesEqualThoseWithoutTheCache(t *testing.T) {
	forEachPlacement(t, func(t *testing.T, build builder, placement string) {
		for _, names := range [][]string{
			nil, {"compression"}, {"recovery"}, {"timeout"}, {"csp"}, {"recovery", "timeout", "csp", "compression"},
		} {
			t.Run(strings.Join(names, "+"), func(t *testing.T) { compareResponses(t, build, layout{placement, names, time.Minute}) })
		}
	})
}

func compareResponses(t *testing.T, build builder, l layout) {
	app := newApplication(t)
	cached, uncached := startServer(t, build(l, app.pages.Handler, app)), startServer(t, build(l, skipCache, app))
	compare := func(method, path string, header http.Header) (cacheStatus string) {
		t.Helper()
		expected, _ := sendRequest(uncached, method, path, header)
		actual, cacheStatus := sendRequest(cached, method, path, header)
		if actual != expected {
			t.Errorf("%s %s %v (%s):\nactual   %.200q\nexpected %.200q", method, path, header, cacheStatus, fmt.Sprint(actual), fmt.Sprint(expected))
		}
		return cacheStatus
	}
	// Every response of a CSP middleware inside the cache has a nonce in its header.
	stores := !slices.Contains(l.middlewares, "csp") || l.placement != "around" && l.placement != "first"
	for round := range 3 {
		for _, kind := range []string{"item", "json", "missing", "stale", "price"} {
			status := compare("GET", "/"+kind+"/7", nil)
			if isHit := strings.Contains(status, "hit"); isHit != (stores && round > 0) {
				t.Errorf("round %d of /%s/7: Cache-Status is %q", round, kind, status)
			}
		}
		for _, kind := range []string{"account", "nonce", "error", "panic"} {
			compare("GET", "/"+kind+"/7", nil)
		}
		for _, header := range []http.Header{{"X-Account-Id": {"a"}}, {"X-Account-Id": {"b"}}, {"Rsc": {"1"}}, {"Accept-Encoding": {"identity"}}} {
			compare("GET", "/tenant/7", header)
		}
	}
	app.raisePrice(t)
	compare("GET", "/price/7", nil)
	compare("GET", "/account/8", http.Header{"Range": {"bytes=0-3"}})
	for _, kind := range []string{"item", "json", "missing", "error"} {
		compare("POST", "/"+kind+"/7", nil)
	}
	assert.Equal(t, strings.Contains(compare("GET", "/item/7", nil), "hit"), false)
}

// The handler's return races with some timeout middleware, so the status can differ from one request to the next.
func TestTimedOutPageIsNotStored(t *testing.T) {
	forEachPlacement(t, func(t *testing.T, build builder, placement string) {
		app := newApplication(t)
		server := startServer(t, build(layout{placement, []string{"timeout"}, 5 * time.Millisecond}, app.pages.Handler, app))
		for range 2 {
			actual, cacheStatus := sendRequest(server, "GET", "/slow/7", nil)
			if actual.status == 0 || strings.Contains(cacheStatus, "hit") {
				t.Errorf("response is %v with Cache-Status %q", actual, cacheStatus)
			}
		}
	})
}

// Routers reuse their per-request state, so a refresh that outlived its request would render another request's page.
func TestConcurrentRefreshesRenderTheirOwnPages(t *testing.T) {
	forEachPlacement(t, func(t *testing.T, build builder, placement string) {
		app := newApplication(t)
		app.renderDelay = 2 * time.Millisecond
		server := startServer(t, build(layout{placement, nil, time.Minute}, app.pages.Handler, app))
		var clients sync.WaitGroup
		for client := range 4 {
			clients.Go(func() {
				for i := range 20 {
					kind, id := []string{"stale", "account"}[i%2], (client+i)%3
					if actual, _ := sendRequest(server, "GET", fmt.Sprintf("/%s/%d", kind, id), nil); actual.body != fmt.Sprintf("%s %d...", kind, id) {
						t.Errorf("/%s/%d is %v", kind, id, actual)
					}
				}
			})
		}
		clients.Wait()
		assert.Equal(t, app.pages.Stats().Stale > 0, true)
	})
}

func TestRecipesSkipAPageThatFailedAfterItBegan(t *testing.T) {
	app := newApplication(t)
	echoRouter, ginRouter := echo.New(), gin.New()
	echoRouter.Use(echo.WrapMiddleware(app.pages.Handler), skipFailedPages)
	echoRouter.GET("/", func(c *echo.Context) error {
		c.Response().Header().Set("Cache-Control", "max-age=600")
		return errors.Join(c.String(http.StatusOK, "half"), errors.New("render failed"))
	})
	ginRouter.Use(wrapGin(app.pages.Handler))
	ginRouter.GET("/", func(c *gin.Context) {
		c.Header("Cache-Control", "max-age=600")
		c.String(http.StatusOK, "half")
		_ = c.Error(errors.New("render failed"))
	})
	for _, router := range []http.Handler{echoRouter, ginRouter} {
		server := startServer(t, router)
		for range 2 {
			actual, cacheStatus := sendRequest(server, "GET", "/", nil)
			assert.Equal(t, actual.body, "half")
			assert.Equal(t, strings.Contains(cacheStatus, "hit"), false)
		}
	}
}
