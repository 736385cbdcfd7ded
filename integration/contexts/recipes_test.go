package contexts_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/lardertest"
)

// These are the router recipes in docs/recipes.md.

// buildResponse returns the HTTP status and the JSON body for the result of a cache read.
func buildResponse(price int, err error) (status int, body any) {
	switch {
	case err == nil:
		return http.StatusOK, price
	case errors.Is(err, larder.ErrNotFound):
		return http.StatusNotFound, "not found"
	default:
		return http.StatusServiceUnavailable, "try again"
	}
}

func TestRouterRecipes(t *testing.T) {
	client, _ := lardertest.New(t)
	prices := assert.Must(larder.New(client, "prices", larder.Options[string, int]{
		Load: func(_ context.Context, name string) (int, error) {
			if name != "tea" {
				return 0, larder.ErrNotFound
			}
			return 3, nil
		},
	}))
	ginRouter, echoRouter, chiRouter := gin.New(), echo.New(), chi.NewRouter()

	ginRouter.GET("/prices/:name", func(c *gin.Context) {
		c.JSON(buildResponse(prices.Get(c.Request.Context(), c.Param("name"))))
	})

	echoRouter.GET("/prices/:name", func(c *echo.Context) error {
		return c.JSON(buildResponse(prices.Get(c.Request().Context(), c.Param("name"))))
	})

	chiRouter.Get("/prices/{name}", func(w http.ResponseWriter, r *http.Request) {
		status, body := buildResponse(prices.Get(r.Context(), chi.URLParam(r, "name")))
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	})

	for name, router := range map[string]http.Handler{"gin": ginRouter, "echo": echoRouter, "chi": chiRouter} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, strings.TrimSpace(getBody(t.Context(), router, "/prices/tea")), "3")
			recorder := httptest.NewRecorder()
			router.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/prices/jam", nil))
			assert.Equal(t, recorder.Code, http.StatusNotFound)
		})
	}
}
