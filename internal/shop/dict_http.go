package shop

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
)

// change is the body of a POST or PUT. A field that is left out, or null, keeps its value or default.
// The rest of a row is accepted and ignored, so that what GET gave can be edited and sent back.
type change struct {
	DictType
	Name   *string `json:"dict_name"`
	Type   *string `json:"dict_type"`
	Status *int    `json:"status"`
	Remark *string `json:"remark"`
}

// Lower case alone, since the databases differ on whether UNIQUE tells a from A.
var typePattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,99}$`)

// An authorFunc returns the name to record with a request's write.
type authorFunc func(*http.Request) (string, error)

// readChange returns a request's checked body, and who sent it.
func readChange(r *http.Request, getAuthor authorFunc) (c change, user string, err error) {
	if err := readJSON(r, &c); err != nil {
		return c, "", err
	}
	user, err = getAuthor(r)
	switch {
	case c.Type != nil && !typePattern.MatchString(*c.Type):
		err = invalidField("dict_type", "must be 1 to 100 lower-case letters, digits and underscores, beginning with a letter")
	case c.Status != nil && *c.Status != 0 && *c.Status != 1:
		err = invalidField("status", "must be 0 (in use) or 1 (disabled)")
	}
	return c, user, cmp.Or(err, checkName("dict_name", c.Name, 100), checkText("remark", c.Remark, 500))
}

// The dictionary needs no login, so that it can be tried with curl.
func (d *dictionary) route(anyone, visitors *router, getAuthor authorFunc) {
	anyone.handle("GET /dict", http.StatusOK, func(r *http.Request) (any, error) {
		return d.list(r.Context())
	})
	anyone.handle("GET /dict/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return d.get(r.Context(), id)
	}))
	visitors.handle("POST /dict", http.StatusCreated, func(r *http.Request) (any, error) {
		c, user, err := readChange(r, getAuthor)
		if err != nil {
			return nil, err
		}
		if c.Name == nil || c.Type == nil {
			return nil, invalid("dict_name and dict_type are required")
		}
		return d.create(r.Context(), c, user)
	})
	visitors.handle("PUT /dict/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		c, user, err := readChange(r, getAuthor)
		switch {
		case err != nil:
			return nil, err
		case c.ID != 0 && c.ID != id:
			return nil, invalid(fmt.Sprintf("dict_id is %d in the body and %d in the path", c.ID, id))
		case c.Name == nil && c.Type == nil && c.Status == nil && c.Remark == nil:
			return nil, invalid("give at least one of dict_name, dict_type, status and remark")
		}
		return d.update(r.Context(), id, c, user)
	}))
	anyone.handle("DELETE /dict/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return d.delete(r.Context(), id)
	}))
}
