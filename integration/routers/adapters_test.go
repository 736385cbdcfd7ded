package routers_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gorilla/mux"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/larder-go/larder/internal/testing/assert"
)

const (
	freshControl = "max-age=600"
	staleControl = "max-age=0, stale-while-revalidate=600"
)

// recordResponse returns after handler has, so any refresh is complete.
func recordResponse(handler http.Handler, method, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w
}

func TestHeadRouteDoesNotReplaceTheGetPage(t *testing.T) {
	for name, build := range map[string]func(cache middleware, get, head http.Handler) http.Handler{
		"echo": func(cache middleware, get, head http.Handler) http.Handler {
			router := echo.New()
			router.Use(echo.WrapMiddleware(cache))
			router.GET("/item/:id", echo.WrapHandler(get))
			router.HEAD("/item/:id", echo.WrapHandler(head))
			return router
		},
		"gin": func(cache middleware, get, head http.Handler) http.Handler {
			router := gin.New()
			router.Use(wrapGin(cache))
			router.GET("/item/:id", gin.WrapH(get))
			router.NoRoute(gin.WrapH(head))
			return router
		},
		"mux": func(cache middleware, get, head http.Handler) http.Handler {
			router := mux.NewRouter()
			router.Use(cache)
			router.Handle("/item/{id}", get).Methods("GET")
			router.PathPrefix("/").Handler(head)
			return router
		},
	} {
		// A HEAD reaches its route only while no stored page can answer it without validation.
		for cacheControl, expectedHeadCount := range map[string]int{freshControl: 1, staleControl: 1, "no-cache": 2} {
			t.Run(name+"/"+cacheControl, func(t *testing.T) {
				callCounts := map[string]int{}
				newRoute := func(method string) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						callCounts[method]++
						assert.Equal(t, r.Method, method)
						w.Header().Set("Cache-Control", cacheControl)
						w.Header().Set("Etag", `"v1"`)
						w.WriteHeader(http.StatusOK)
						fmt.Fprint(w, method)
					})
				}
				router := build(newApplication(t).pages.Handler, newRoute("GET"), newRoute("HEAD"))
				for range 2 {
					assert.Equal(t, recordResponse(router, "HEAD", "/item/7").Code, http.StatusOK)
					assert.Equal(t, recordResponse(router, "GET", "/item/7").Body.String(), "GET")
				}
				assert.Equal(t, callCounts["HEAD"], expectedHeadCount)
			})
		}
	}
}

func TestGinRendersWithoutAStatus(t *testing.T) {
	router := gin.New()
	router.Use(wrapGin(newApplication(t).pages.Handler))
	router.Any("/redirect", func(c *gin.Context) { c.Redirect(http.StatusFound, "/target") })
	router.Any("/events", func(c *gin.Context) {
		c.SSEvent("count", "1")
		c.Writer.Flush()
		c.SSEvent("count", "2")
	})
	for _, method := range []string{"GET", "GET", "POST"} {
		redirect := recordResponse(router, method, "/redirect")
		assert.Equal(t, redirect.Code, http.StatusFound)
		assert.Equal(t, redirect.Header().Get("Location"), "/target")
		assert.Equal(t, recordResponse(router, method, "/events").Body.String(), "event:count\ndata:1\n\nevent:count\ndata:2\n\n")
	}
}

func TestGinMiddlewareSeesWhatTheHandlerWrote(t *testing.T) {
	var sizes []int
	router := gin.New()
	router.Use(wrapGin(newApplication(t).pages.Handler), func(c *gin.Context) {
		c.Header("Cache-Control", staleControl)
		c.Next()
		sizes = append(sizes, c.Writer.Size())
		if !c.Writer.Written() {
			c.String(http.StatusOK, "fallback")
		}
	})
	router.GET("/page", func(c *gin.Context) { c.String(http.StatusOK, "page") })
	router.GET("/empty", func(*gin.Context) {})
	for range 3 { // a miss, then two refreshes
		assert.Equal(t, recordResponse(router, "GET", "/page").Body.String(), "page")
		assert.Equal(t, recordResponse(router, "GET", "/empty").Body.String(), "fallback")
	}
	assert.Equal(t, fmt.Sprint(sizes), "[4 -1 4 -1 4 -1]")
}

func TestRefreshAppliesHeadersAddedWithTheStatus(t *testing.T) {
	for _, field := range [][2]string{{"Cache-Control", "private"}, {"Cache-Control", "no-store"}, {"Set-Cookie", "id=1"}} {
		// A public stale page is refreshed, and the result is refused. Any other is not refreshed.
		for anonymousControl, expectedRefreshCount := range map[string]int{staleControl: 0, "public, " + staleControl: 1} {
			t.Run(field[1]+"/"+anonymousControl, func(t *testing.T) {
				user, refreshCount := "anonymous", 0
				router := echo.New()
				router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
					return func(c *echo.Context) error {
						if response := assert.Must(echo.UnwrapResponse(c.Response())); user != "anonymous" {
							response.Before(func() { response.Header().Set(field[0], field[1]) })
						}
						return next(c)
					}
				}, echo.WrapMiddleware(newApplication(t).pages.Handler))
				router.GET("/", func(c *echo.Context) error {
					c.Response().Header().Set("Cache-Control", anonymousControl)
					if user != "anonymous" {
						refreshCount++
						c.Response().Header().Set("Cache-Control", staleControl)
					}
					return c.String(http.StatusOK, user)
				})
				for _, user = range []string{"anonymous", "alice", "anonymous"} {
					assert.Equal(t, recordResponse(router, "GET", "/").Body.String(), "anonymous")
				}
				assert.Equal(t, refreshCount, expectedRefreshCount)
			})
		}
	}
}

func TestEchoWriteThatCommitsAfterItsErrorIsPurged(t *testing.T) {
	for name, test := range map[string]struct {
		outerMiddleware []echo.MiddlewareFunc
		write           echo.HandlerFunc
	}{
		"error": {nil, func(*echo.Context) error { return echo.ErrServiceUnavailable }},
		"timeout behind compression": {
			[]echo.MiddlewareFunc{echomiddleware.Gzip(), echomiddleware.ContextTimeoutWithConfig(echomiddleware.ContextTimeoutConfig{
				Timeout: time.Millisecond, Skipper: func(c *echo.Context) bool { return c.Request().Method == "GET" },
			})},
			func(c *echo.Context) error {
				<-c.Request().Context().Done()
				return c.Request().Context().Err()
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var version atomic.Int64
			router := echo.New()
			router.Use(append(test.outerMiddleware, echo.WrapMiddleware(newApplication(t).pages.Handler))...)
			router.POST("/", test.write)
			router.GET("/", func(c *echo.Context) error {
				c.Response().Header().Set("Cache-Control", freshControl)
				return c.String(http.StatusOK, fmt.Sprint(version.Load()))
			})
			server := startServer(t, router)
			actual, _ := sendRequest(server, "POST", "/", nil)
			assert.Equal(t, actual.status, http.StatusServiceUnavailable)
			assert.WaitUntil(t, "version 0 is stored", func() bool {
				_, cacheStatus := sendRequest(server, "GET", "/", nil)
				return cacheStatus == "Larder; hit"
			})
			version.Add(1)
			assert.WaitUntil(t, "version 1 is served", func() bool {
				actual, _ := sendRequest(server, "GET", "/", nil)
				return actual.body == "1"
			})
		})
	}
}
