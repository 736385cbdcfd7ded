package shop

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder/httpcache"
)

// home is the storefront. It is the same for everyone: a script fills in who is logged in.
type home struct {
	Built           time.Time
	Tree            []Category
	Chosen          Category // the zero Category stands for all
	Banner, Side    []Advert
	Flash, Products []Product
	PerBuyer        int
	Terms           []DictType
}

// buildHome reads everything under the request's context. That alone ties the cached page to each
// thing read, so no writer in the shop has to know of it.
func (s *Shop) buildHome(r *http.Request) (any, error) {
	ctx := r.Context()
	tree, treeErr := s.categories.getTree(ctx, everyRow)
	banner, bannerErr := s.adverts.showing(ctx, "banner")
	side, sideErr := s.adverts.showing(ctx, "side")
	products, productsErr := s.products.list(ctx)
	dict, dictErr := s.dict.list(ctx)
	if err := errors.Join(treeErr, bannerErr, sideErr, productsErr, dictErr); err != nil {
		return nil, err
	}
	page := home{Built: time.Now(), Tree: tree, Banner: banner, Side: side, PerBuyer: perBuyer}

	categories := flatten(tree)
	if id := r.URL.Query().Get("category"); id != "" {
		i := slices.IndexFunc(categories, func(c Category) bool { return strconv.FormatInt(c.ID, 10) == id })
		if i < 0 {
			return nil, &refusal{status: http.StatusNotFound, reason: "no such category is shown"}
		}
		page.Chosen = categories[i]
		categories = flatten([]Category{page.Chosen})
	}
	shown := map[int64]bool{}
	for _, c := range categories {
		shown[c.ID] = true
	}
	for _, p := range products {
		switch {
		case !shown[p.CategoryID]:
		case p.Flash:
			page.Flash = append(page.Flash, p)
		default:
			page.Products = append(page.Products, p)
		}
	}
	for _, row := range dict {
		if row.Status == 0 && (row.Type == "shop_payment_method" || row.Type == "shop_delivery_method") {
			page.Terms = append(page.Terms, row)
		}
	}
	return page, nil
}

func (s *Shop) routeHome(anyone *router) {
	page := s.page("home", s.buildHome)
	if s.config.Uncached {
		anyone.mount("GET /{$}", page)
		return
	}
	anyone.mount("GET /{$}", s.pages.Handler(httpcache.WithTTL(5*time.Minute, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// "public" shares the page with visitors who have a cookie. With no max-age, browsers keep no
		// copy that an invalidation could not reach.
		w.Header().Set("Cache-Control", "public")
		page.ServeHTTP(w, r)
	}))))
}
