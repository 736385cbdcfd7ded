package shop

import (
	"cmp"
	"net/http"
)

// categoryChange is the body of a PUT. A field that is left out keeps its value.
type categoryChange struct {
	Name  *string `json:"name"`
	Order *int    `json:"sort_order"`
	Shown *bool   `json:"shown"`
}

func (c categoryChange) check() error {
	return cmp.Or(checkName("name", c.Name, 50), checkRange("sort_order", c.Order, 0, 9999))
}

type newCategory struct {
	categoryChange
	ParentID int64 `json:"parent_id"`
}

func (c *categories) route(anyone, admins *router) {
	anyone.handle("GET /categories", http.StatusOK, func(r *http.Request) (any, error) {
		return c.getTree(r.Context(), everyRow)
	})
	anyone.handle("GET /categories/{id}/children", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return c.getChildren(r.Context(), id)
	}))
	admins.handle("POST /categories", http.StatusCreated, func(r *http.Request) (any, error) {
		body, err := readChecked[newCategory](r)
		if err != nil || body.Name == nil {
			return nil, cmp.Or(err, invalidField("name", "is required"))
		}
		return c.create(r.Context(), body.ParentID, body.categoryChange)
	})
	admins.handle("PUT /categories/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		change, err := readChecked[categoryChange](r)
		if err != nil {
			return nil, err
		}
		return c.update(r.Context(), id, change)
	}))
}
