package shop

import (
	"cmp"
	"net/http"
)

// productChange is the body of a POST or PUT. A field that is left out keeps its value or default.
type productChange struct {
	CategoryID *int64  `json:"category_id"`
	Name       *string `json:"name"`
	Icon       *string `json:"icon"`
	Cents      *int    `json:"cents"`
}

func (c productChange) check() error {
	return cmp.Or(checkName("name", c.Name, 100), checkText("icon", c.Icon, 8), checkRange("cents", c.Cents, 0, 100_000_000))
}

func (p *products) route(anyone, admins *router) {
	anyone.handle("GET /products", http.StatusOK, func(r *http.Request) (any, error) {
		return p.list(r.Context())
	})
	anyone.handle("GET /products/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return p.get(r.Context(), id)
	}))
	admins.handle("POST /products", http.StatusCreated, func(r *http.Request) (any, error) {
		change, err := readChecked[productChange](r)
		if err != nil || change.CategoryID == nil || change.Name == nil || change.Cents == nil {
			return nil, cmp.Or(err, invalid("category_id, name and cents are required"))
		}
		return p.create(r.Context(), change)
	})
	admins.handle("PUT /products/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		change, err := readChecked[productChange](r)
		if err != nil {
			return nil, err
		}
		return p.update(r.Context(), id, change)
	}))
	admins.handle("DELETE /products/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return p.delete(r.Context(), id)
	}))
}
