package shop

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"
)

//go:embed web
var web embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"price":   func(cents int) string { return fmt.Sprintf("¥%d.%02d", cents/100, cents%100) },
	"rfc3339": func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"indent":  func(depth int) string { return strings.Repeat("– ", max(depth-1, 0)) },
}).ParseFS(web, "web/*.html"))

// problem is the page that stands in for one that cannot be shown.
type problem struct {
	Reason, Detail string
	NeedsAdmin     bool
}

// page serves the named template, filled with what build returns.
func (s *Shop) page(name string, build endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var html bytes.Buffer // so that a failure sends no part of a page
		data, err := build(r)
		if err == nil {
			err = templates.ExecuteTemplate(&html, name+".html", data)
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		if err != nil {
			failure := explain(s.config.Caches.Logger(), r, err)
			w.Header().Set("Cache-Control", "no-store")
			w.WriteHeader(failure.Code)
			needsAdmin := failure.Code == http.StatusUnauthorized || failure.Code == http.StatusForbidden
			_ = templates.ExecuteTemplate(w, "problem.html", problem{failure.Message, failure.Detail, needsAdmin}) // fails only if the client has gone
			return
		}
		_, _ = html.WriteTo(w) // likewise
	})
}

func staticFiles() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, web, "web/static/"+r.PathValue("file"))
	})
}
