package shop

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// advertChange is the body of a POST or PUT. A field that is left out keeps its value or default.
type advertChange struct {
	Position *string    `json:"position"`
	Title    *string    `json:"title"`
	Body     *string    `json:"body"`
	Order    *int       `json:"sort_order"`
	Status   *int       `json:"status"`
	Start    *time.Time `json:"start_time"`
	End      *time.Time `json:"end_time"`
}

func (c advertChange) check() error {
	return cmp.Or(checkName("title", c.Title, 100), checkText("body", c.Body, 200),
		checkRange("sort_order", c.Order, 0, 9999), checkRange("status", c.Status, 0, 1))
}

func (c advertChange) apply(a Advert) (Advert, error) {
	a.Position, a.Title, a.Body = *cmp.Or(c.Position, &a.Position), *cmp.Or(c.Title, &a.Title), *cmp.Or(c.Body, &a.Body)
	a.Order, a.Status = *cmp.Or(c.Order, &a.Order), *cmp.Or(c.Status, &a.Status)
	a.Start = cmp.Or(c.Start, &a.Start).UTC().Truncate(time.Second)
	a.End = cmp.Or(c.End, &a.End).UTC().Truncate(time.Second)
	switch {
	case a.Title == "":
		return a, invalidField("title", "is required")
	case !a.End.After(a.Start):
		return a, invalidField("end_time", "must be at least a second after start_time")
	case a.Start.Year() < 2000:
		return a, invalidField("start_time", "must be in the years 2000 to 9000")
	case a.End.Year() > 9000:
		return a, invalidField("end_time", "must be in the years 2000 to 9000")
	}
	return a, checkPosition(a.Position)
}

func checkPosition(position string) error {
	if !slices.Contains(positions, position) {
		return invalidField("position", "must be "+strings.Join(positions, " or "))
	}
	return nil
}

func (a *adverts) route(anyone, admins *router) {
	anyone.handle("GET /adverts", http.StatusOK, func(r *http.Request) (any, error) {
		position := r.URL.Query().Get("position")
		if err := checkPosition(position); err != nil {
			return nil, err
		}
		return a.showing(r.Context(), position)
	})
	admins.handle("POST /adverts", http.StatusCreated, func(r *http.Request) (any, error) {
		change, err := readChecked[advertChange](r)
		if err != nil {
			return nil, err
		}
		row, err := change.apply(Advert{Position: positions[0], Start: now(), End: now().AddDate(1, 0, 0)})
		if err != nil {
			return nil, err
		}
		return a.create(r.Context(), row)
	})
	admins.handle("PUT /adverts/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		change, err := readChecked[advertChange](r)
		if err != nil {
			return nil, err
		}
		return a.update(r.Context(), id, change.apply)
	}))
	admins.handle("DELETE /adverts/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return a.delete(r.Context(), id)
	}))
}
