package shop

import (
	"errors"
	"net/http"
)

// admin is the admin page. Its forms call the JSON endpoints.
type admin struct {
	Instance   string
	Report     Report
	Products   []Product
	Categories []Category // hidden ones too, each before its children
	Adverts    []Advert   // those not showing too
	Positions  []string
	Users      []User
	Dict       []DictType
}

func (s *Shop) buildAdmin(r *http.Request) (any, error) {
	ctx, db := r.Context(), s.config.DB
	if err := s.checkAdmin(ctx); err != nil {
		return nil, err
	}
	page := admin{Instance: s.config.Instance, Positions: positions}
	var errs [6]error
	page.Report, errs[0] = s.report(ctx)
	page.Products, errs[1] = s.products.list(ctx)
	page.Categories, errs[2] = selectAll[Category](ctx, db, selectCategories+` ORDER BY sort_order, id`)
	page.Adverts, errs[3] = selectAll[Advert](ctx, db, selectAdverts+` ORDER BY position, sort_order, id`)
	page.Users, errs[4] = s.users.List(ctx)
	page.Dict, errs[5] = s.dict.list(ctx)
	page.Categories = flatten(nest(page.Categories))
	return page, errors.Join(errs[:]...)
}

func (s *Shop) routeAdmin(visitors *router) {
	page := s.page("admin", s.buildAdmin)
	visitors.mount("GET /admin", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store") // or the browser's Back button shows it after a logout
		page.ServeHTTP(w, r)
	}))
}
