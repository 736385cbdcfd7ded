package routers_test

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/larder-go/larder"
)

// The functions in this file are those of docs/routers.md.

func wrapGin(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		defer c.Abort() // after a hit, the remaining handlers must not run
		writer, request := c.Writer, c.Request
		defer func() { c.Writer, c.Request = writer, request }()
		middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Writer, c.Request = &ginWriter{writer, w, -1}, r
			if c.Next(); len(c.Errors) > 0 {
				larder.DontStore(r.Context())
			}
		})).ServeHTTP(writer, request)
	}
}

type ginWriter struct {
	gin.ResponseWriter
	w    http.ResponseWriter
	size int // bytes written to w; -1 before the first write
}

func (g *ginWriter) Header() http.Header               { return g.w.Header() }
func (g *ginWriter) Size() int                         { return g.size }
func (g *ginWriter) Written() bool                     { return g.size >= 0 }
func (g *ginWriter) WriteHeader(status int)            { g.w.WriteHeader(status) }
func (g *ginWriter) WriteHeaderNow()                   { _, _ = g.Write(nil) }
func (g *ginWriter) WriteString(s string) (int, error) { return g.Write([]byte(s)) }

func (g *ginWriter) Write(b []byte) (int, error) {
	n, err := g.w.Write(b)
	g.size = max(g.size, 0) + n
	return n, err
}

func (g *ginWriter) Flush() {
	g.size = max(g.size, 0)
	_ = http.NewResponseController(g.w).Flush()
}

func (g *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	g.size = max(g.size, 0)
	return http.NewResponseController(g.w).Hijack()
}

func skipFailedPages(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		err := next(c)
		if err != nil {
			larder.DontStore(c.Request().Context())
		}
		return err
	}
}
