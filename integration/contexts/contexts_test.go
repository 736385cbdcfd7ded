package contexts_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"go.uber.org/goleak"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/lardertest"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	goleak.VerifyTestMain(m)
}

func getBody(ctx context.Context, handler http.Handler, path string) string {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
	return recorder.Body.String()
}

// forEachEngine runs test with both settings of ContextWithFallback.
func forEachEngine(t *testing.T, test func(*testing.T, *gin.Engine)) {
	for _, fallback := range []bool{false, true} {
		t.Run(fmt.Sprint("fallback=", fallback), func(t *testing.T) {
			engine := gin.New()
			engine.ContextWithFallback = fallback
			test(t, engine)
		})
	}
}

func TestReadWithGinContextIsADependencyOfThePage(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine *gin.Engine) {
		client, _ := lardertest.New(t)
		price, renderCount := 3, 0
		prices := assert.Must(larder.New(client, "prices", larder.Options[string, int]{
			Load: func(context.Context, string) (int, error) { return price, nil },
		}))
		handlers := map[string]func(*gin.Context) int{
			"/direct": func(c *gin.Context) int { return assert.Must(prices.Get(c, "tea")) },
			"/derived": func(c *gin.Context) int {
				ctx, cancel := context.WithCancel(c)
				defer cancel()
				return assert.Must(prices.Get(ctx, "tea"))
			},
			"/tier": func(c *gin.Context) int {
				ctx, _ := larder.WithTier(c)
				return assert.Must(prices.Get(ctx, "tea"))
			},
			"/tag": func(c *gin.Context) int { client.DependOn(c, "tea"); return price },
		}
		for path, getPrice := range handlers {
			engine.GET(path, func(c *gin.Context) {
				renderCount++
				c.Header("Cache-Control", "public, max-age=3600")
				c.String(http.StatusOK, "%d", getPrice(c))
			})
		}
		site := assert.Must(httpcache.New(client, httpcache.Options{})).Handler(engine)
		for round := 1; round <= 2; round++ {
			for path := range handlers {
				assert.Equal(t, getBody(t.Context(), site, path), fmt.Sprint(price))
				assert.Equal(t, getBody(t.Context(), site, path), fmt.Sprint(price))
			}
			assert.Equal(t, renderCount, round*len(handlers))
			price++
			assert.NoError(t, client.Invalidate(t.Context(), prices.Key("tea"), larder.Tag("tea")))
		}
	})
}

func TestGinContextIsInsideTheUpdateOfItsRequest(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine *gin.Engine) {
		client, _ := lardertest.New(t)
		row := "old"
		rows := assert.Must(larder.New(client, "rows", larder.Options[int, string]{
			Load: func(context.Context, int) (string, error) { return row, nil },
		}))
		engine.Use(func(c *gin.Context) {
			assert.NoError(t, client.Update(c.Request.Context(), func(ctx context.Context) error {
				c.Request = c.Request.WithContext(ctx)
				c.Next()
				row = "committed"
				return nil
			}))
		})
		engine.GET("/", func(c *gin.Context) {
			assert.NoError(t, rows.Invalidate(c, 1))
			assert.Equal(t, assert.Must(rows.Get(t.Context(), 1)), "old")
			row = "uncommitted"
			c.String(http.StatusOK, assert.Must(rows.Get(c, 1)))
		})
		assert.Equal(t, getBody(t.Context(), engine, "/"), "uncommitted")
		assert.Equal(t, assert.Must(rows.Get(t.Context(), 1)), "committed")
	})
}

func TestHitWithGinContextDoesNotAllocate(t *testing.T) {
	client := assert.Must(larder.Open(t.Context(), larder.Config{}))
	defer client.Close()
	rows := assert.Must(larder.New(client, "rows", larder.Options[int, int]{Load: func(context.Context, int) (int, error) { return 1, nil }}))
	c, _ := gin.CreateTestContext(httptest.NewRecorder())
	assert.Must(rows.Get(c, 1)) // c.Request is nil
	c.Request = httptest.NewRequest(http.MethodGet, "/", nil)
	assert.Equal(t, testing.AllocsPerRun(100, func() { _, _ = rows.Get(c, 1) }), 0)
}

// Each router serves /{tenant}, and its loader reads the tenant from the context.
func TestRefreshNeverSeesALaterRequest(t *testing.T) {
	type getFunc = func(context.Context, string) (string, error)
	newGin := func(get getFunc) http.Handler {
		engine := gin.New()
		engine.GET("/:tenant", func(c *gin.Context) {
			c.Set("tenant", c.Param("tenant"))
			c.String(http.StatusOK, assert.Must(get(c, c.Param("tenant"))))
		})
		return engine
	}
	newChi := func(get getFunc) http.Handler {
		router := chi.NewRouter()
		router.Get("/{tenant}", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, assert.Must(get(r.Context(), chi.URLParam(r, "tenant"))))
		})
		return router
	}
	for name, test := range map[string]struct {
		newRouter    func(getFunc) http.Handler
		getTenant    func(context.Context) string
		refreshCount uint64
	}{
		"gin value":   {newGin, func(ctx context.Context) string { return fmt.Sprint(ctx.Value("tenant")) }, 1},
		"gin context": {newGin, func(ctx context.Context) string { return ctx.Value(gin.ContextKey).(*gin.Context).Param("tenant") }, 0},
		"chi":         {newChi, func(ctx context.Context) string { return chi.URLParamFromCtx(ctx, "tenant") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			client, clock := lardertest.New(t)
			recycled, loaded := make(chan struct{}), make(chan string, 3)
			tenants := assert.Must(larder.New(client, "tenants", larder.Options[string, string]{
				TTLFor: func(string, string) time.Duration { return time.Hour },
				Load: func(ctx context.Context, key string) (string, error) {
					if key == "acme" && time.Until(clock.Now()) > time.Minute {
						<-recycled
						defer func() { loaded <- test.getTenant(ctx) }()
					}
					return test.getTenant(ctx), nil
				},
			}))
			router := test.newRouter(tenants.Get)
			assert.Equal(t, getBody(t.Context(), router, "/acme"), "acme")
			clock.Advance(50 * time.Minute)
			assert.Equal(t, getBody(t.Context(), router, "/acme"), "acme")
			assert.Equal(t, getBody(t.Context(), router, "/other"), "other")
			close(recycled)
			for range test.refreshCount {
				assert.Equal(t, <-loaded, "acme")
			}
			assert.NoError(t, client.Close())
			assert.Equal(t, tenants.Stats().Loads, 2+test.refreshCount)
		})
	}
}
