package shop

import (
	"cmp"
	"net/http"
	"regexp"
)

const (
	roleAdmin = "admin"
	roleBuyer = "buyer"

	firstAdmin = 1 // the account that stays as it is, so that somebody can always open the admin page
)

var (
	namePattern   = regexp.MustCompile(`^[a-z][a-z0-9_]{0,29}$`)
	errNameTaken  = duplicateField("name", "another account")
	errFirstAdmin = conflict("the first admin account cannot be changed")
)

// userChange is the body of a POST or PUT. A field that is left out keeps its value or default.
type userChange struct {
	Name *string `json:"name"`
	Role *string `json:"role"`
}

func (c userChange) check() error {
	switch {
	case c.Name != nil && !namePattern.MatchString(*c.Name):
		return invalidField("name", "must be 1 to 30 lower-case letters, digits and underscores, beginning with a letter")
	case c.Role != nil && *c.Role != roleAdmin && *c.Role != roleBuyer:
		return invalidField("role", "must be admin or buyer")
	}
	return nil
}

func routeUsers(users Users, anyone, admins *router) {
	anyone.handle("GET /users", http.StatusOK, func(r *http.Request) (any, error) {
		return users.List(r.Context())
	})
	anyone.handle("GET /users/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		return users.Get(r.Context(), id)
	}))
	admins.handle("POST /users", http.StatusCreated, func(r *http.Request) (any, error) {
		change, err := readChecked[userChange](r)
		if err != nil || change.Name == nil {
			return nil, cmp.Or(err, invalidField("name", "is required"))
		}
		user := User{Name: *change.Name, Role: *cmp.Or(change.Role, new(roleBuyer))}
		if user.ID, err = users.Create(r.Context(), user.Name, user.Role); isDuplicate(err) {
			return nil, errNameTaken
		}
		return user, err
	})
	admins.handle("PUT /users/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		change, err := readChecked[userChange](r)
		if err != nil || id == firstAdmin {
			return nil, cmp.Or(err, errFirstAdmin)
		}
		if err := users.Update(r.Context(), id, change.Name, change.Role); isDuplicate(err) {
			return nil, errNameTaken
		} else if err != nil {
			return nil, err
		}
		return users.Get(r.Context(), id)
	}))
	admins.handle("DELETE /users/{id}", http.StatusOK, byID(func(r *http.Request, id int64) (any, error) {
		user, err := users.Get(r.Context(), id)
		if err != nil || id == firstAdmin {
			return nil, cmp.Or(err, errFirstAdmin)
		}
		return user, users.Delete(r.Context(), id)
	}))
}
