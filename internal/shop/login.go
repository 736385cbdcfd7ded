package shop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/session"
)

// A visit is what a session holds. It has the account's id and not its role, which is read through
// the cache for each request: so a change of role, or a deletion, holds at once on every instance.
type visit struct {
	UserID   int64 `json:"user_id"`
	Province int   `json:"province"`
}

// Visitor is who is browsing. User is nil before login.
type Visitor struct {
	User     *User `json:"user"`
	Province int   `json:"province"`
}

var (
	errLogIn     = &refusal{status: http.StatusUnauthorized, reason: "log in first"}
	errOnlyAdmin = &refusal{status: http.StatusForbidden, reason: "only an admin may do this"}
)

const sessionCookie = "shop"

type sessionsKey struct{}

// withSession reads the request's session, if the till is open.
func (s *Shop) withSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t := s.till.Load()
		r = r.WithContext(context.WithValue(r.Context(), sessionsKey{}, t))
		if t.closed != nil {
			next.ServeHTTP(w, r)
			return
		}
		t.sessions.Handler(next).ServeHTTP(w, r)
	})
}

// sessions returns the manager that withSession used for this request.
func sessions(ctx context.Context) (*session.Manager[visit], error) {
	t := ctx.Value(sessionsKey{}).(*till)
	return t.sessions, t.closed
}

func (s *Shop) visitor(ctx context.Context) (Visitor, error) {
	manager, err := sessions(ctx)
	if err != nil {
		return Visitor{}, err
	}
	v, err := manager.Get(ctx)
	if err != nil || v.UserID == 0 {
		return Visitor{Province: v.Province}, sessionError(err)
	}
	user, err := s.users.Get(ctx, v.UserID)
	if errors.Is(err, larder.ErrNotFound) {
		return Visitor{Province: v.Province}, nil
	}
	return Visitor{&user, v.Province}, err
}

// user returns the account that is logged in, or errLogIn.
func (s *Shop) user(ctx context.Context) (User, error) {
	v, err := s.visitor(ctx)
	switch {
	case err != nil:
		return User{}, err
	case v.User == nil:
		return User{}, errLogIn
	}
	return *v.User, nil
}

// getAuthor returns the name to record with a write: that of the account that is logged in, or else the X-User header.
func (s *Shop) getAuthor(r *http.Request) (string, error) {
	name := cmp.Or(r.Header.Get("X-User"), "anonymous")
	if len(r.CookiesNamed(sessionCookie)) > 0 { // a request without one needs no Redis
		v, err := s.visitor(r.Context())
		if err != nil {
			return "", err
		}
		if v.User != nil {
			name = v.User.Name
		}
	}
	return name, checkText("X-User", &name, 64)
}

func (s *Shop) checkAdmin(ctx context.Context) error {
	user, err := s.user(ctx)
	if err == nil && user.Role != roleAdmin {
		return errOnlyAdmin
	}
	return err
}

func (s *Shop) onlyAdmins(next http.Handler) http.Handler {
	return s.withSession(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.checkAdmin(r.Context()); err != nil {
			explain(s.config.Caches.Logger(), r, err).send(w)
			return
		}
		next.ServeHTTP(w, r)
	}))
}

func sessionError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, session.ErrEnded):
		return errLogIn
	}
	return unavailable("sessions are unavailable until Redis is back; try again shortly", err)
}

// loginsPerMinute is high enough for a load test. A real shop allows a few.
const loginsPerMinute = 100

// countLogin limits the attempts on one account across all instances, which slows the guessing of its password.
func (s *Shop) countLogin(ctx context.Context, name string) error {
	switch result, err := s.till.Load().logins.Allow(ctx, name); {
	case err != nil:
		return unavailable("logins are unavailable until Redis is back; try again shortly", err)
	case !result.Allowed:
		return &refusal{status: http.StatusTooManyRequests, reason: fmt.Sprintf("too many attempts for this account; try again in %.0f s", math.Ceil(result.RetryAfter.Seconds()))}
	}
	return nil
}

func (s *Shop) logIn(r *http.Request) (any, error) {
	var body struct {
		Name string `json:"name"`
	}
	ctx := r.Context()
	manager, tillErr := sessions(ctx)
	users, usersErr := s.users.List(ctx)
	if err := cmp.Or(readJSON(r, &body), tillErr, usersErr); err != nil {
		return nil, err
	}
	if err := s.countLogin(ctx, body.Name); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(users, func(u User) bool { return u.Name == body.Name })
	if i < 0 {
		return nil, &refusal{status: http.StatusUnauthorized, reason: "no account has this name; try admin or buyer1"}
	}
	// The demo's accounts have no passwords. A real shop checks one here.
	return users[i], sessionError(manager.Login(ctx, func(v *visit) error {
		v.UserID = users[i].ID
		return nil
	}))
}

func (s *Shop) chooseProvince(r *http.Request) (any, error) {
	var body struct {
		Province int `json:"province"`
	}
	ctx := r.Context()
	manager, tillErr := sessions(ctx)
	all, listErr := s.provinces.list(ctx)
	if err := cmp.Or(readJSON(r, &body), tillErr, listErr); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(all, func(p Province) bool { return p.Code == body.Province }) {
		return nil, invalidField("province", "must be a code from /provinces")
	}
	return body, sessionError(manager.Update(ctx, func(v *visit) error {
		v.Province = body.Province
		return nil
	}))
}

func (s *Shop) routeLogin(anyone, visitors *router) {
	anyone.mount("GET /login", s.page("login", func(r *http.Request) (any, error) { return s.users.List(r.Context()) }))
	visitors.handle("POST /login", http.StatusOK, s.logIn)
	visitors.handle("POST /logout", http.StatusOK, func(r *http.Request) (any, error) {
		manager, err := sessions(r.Context())
		if err != nil {
			return nil, err
		}
		return nil, sessionError(manager.Logout(r.Context()))
	})
	visitors.handle("GET /me", http.StatusOK, func(r *http.Request) (any, error) { return s.visitor(r.Context()) })
	visitors.handle("PUT /me", http.StatusOK, s.chooseProvince)
}
