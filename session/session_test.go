package session_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/embedded"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/session"
)

func TestMain(m *testing.M) { dt.Main(m) }

type visitor struct {
	User string `json:"user"`
	Cart []int  `json:"cart"`
}

func add(item int) func(*visitor) error {
	return func(v *visitor) error { v.Cart = append(v.Cart, item); return nil }
}

func as(user string) func(*visitor) error {
	return func(v *visitor) error { v.User = user; return nil }
}

type node struct {
	*session.Manager[visitor]
	t *testing.T
}

func open(t *testing.T, site dt.Site, o session.Options) node {
	t.Helper()
	m, err := session.New[visitor](t.Context(), site.Open(t), o)
	dt.Check(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return node{m, t}
}

func (n node) serve(cookie *http.Cookie, h http.HandlerFunc) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	if cookie != nil {
		r.AddCookie(cookie)
	}
	n.Handler(h).ServeHTTP(w, r)
	return w
}

// do runs a request, and returns the cookie that it sets, if any.
func (n node) do(cookie *http.Cookie, f func(context.Context) error) *http.Cookie {
	n.t.Helper()
	w := n.serve(cookie, func(_ http.ResponseWriter, r *http.Request) { dt.Check(n.t, f(r.Context())) })
	set, _ := http.ParseSetCookie(w.Header().Get("Set-Cookie"))
	return set
}

func (n node) login(cookie *http.Cookie) *http.Cookie {
	return n.do(cookie, func(ctx context.Context) error { return n.Login(ctx, as("u1")) })
}

func (n node) read(cookie *http.Cookie) (v visitor) {
	n.do(cookie, func(ctx context.Context) (err error) { v, err = n.Get(ctx); return err })
	return v
}

func (n node) sees(cookie *http.Cookie, want string) {
	n.t.Helper()
	dt.Equal(n.t, fmt.Sprint(n.read(cookie)), want)
}

const nobody = "{ []}"

func TestLoginAndLogout(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		a, b := open(t, site, session.Options{}), open(t, site, session.Options{})
		chosen := &http.Cookie{Name: "__Host-session", Value: strings.Repeat("A", 52)}
		guest := a.do(chosen, func(ctx context.Context) error { return a.Update(ctx, add(7)) })
		dt.Equal(t, guest.Raw, "__Host-session="+guest.Value+"; Path=/; Max-Age=86400; HttpOnly; Secure; SameSite=Lax")
		b.sees(chosen, nobody)
		b.sees(guest, "{ [7]}")

		user := b.login(guest)
		a.sees(user, "{u1 [7]}")
		a.sees(guest, nobody)
		a.do(guest, a.Logout) // the old id cannot even end it
		dt.Equal(t, a.do(user, func(ctx context.Context) error { return a.Update(ctx, add(8)) }), nil)
		b.sees(user, "{u1 [7 8]}")
		open(t, site, session.Options{Cookie: "admin"}).sees(&http.Cookie{Name: "admin", Value: user.Value}, nobody)

		dt.Equal(t, a.do(user, a.Logout).MaxAge, -1)
		b.sees(user, nobody)
	})
}

func TestRequestInFlight(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		a, b := open(t, site, session.Options{}), open(t, site, session.Options{})
		for _, write := range []func(context.Context, func(*visitor) error) error{a.Update, a.Login} {
			user := a.login(nil)
			set := a.do(user, func(ctx context.Context) error {
				b.do(user, b.Logout)
				dt.Is(t, write(ctx, add(1)), session.ErrEnded)
				dt.Is(t, write(ctx, add(1)), session.ErrEnded)
				v, err := a.Get(ctx)
				dt.Equal(t, v.User, "")
				return err
			})
			dt.Equal(t, set, nil)
			b.sees(user, nobody)
		}

		// Across a login, an older request cannot write, and can still log out.
		old := a.login(nil)
		var renewed *http.Cookie
		a.do(old, func(ctx context.Context) error {
			renewed = b.login(old)
			dt.Is(t, a.Update(ctx, add(1)), session.ErrEnded)
			b.sees(renewed, "{u1 []}")
			return a.Logout(ctx)
		})
		b.sees(renewed, nobody)
	})
}

func TestParallelRequestsKeepEveryChange(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		nodes := []node{open(t, site, session.Options{}), open(t, site, session.Options{})}
		user := nodes[0].login(nil)
		var all sync.WaitGroup
		for i := range 20 {
			n := nodes[i%2]
			all.Go(func() {
				n.serve(user, func(_ http.ResponseWriter, r *http.Request) {
					if err := n.Update(r.Context(), add(i)); err != nil {
						t.Error(err)
					}
				})
			})
		}
		all.Wait()
		dt.Equal(t, len(nodes[1].read(user).Cart), 20)
	})
}

func TestExpiry(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start()
	dt.Check(t, err)
	t.Cleanup(server.Close)
	n := open(t, dt.Site{URL: server.URL(), Embedded: true}, session.Options{Idle: time.Hour, Lifetime: 3 * time.Hour})
	idle, busy, returning := n.login(nil), n.login(nil), n.login(nil)
	for range 3 {
		server.Advance(50 * time.Minute)
		n.sees(busy, "{u1 []}")
		returning = n.login(returning)
	}
	n.sees(idle, nobody)
	server.Advance(50 * time.Minute)
	n.sees(busy, nobody)
	n.sees(returning, "{u1 []}")
}

func TestFormat1(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		c := site.Open(t)
		dt.Load(t, c, "testdata/format1.json")
		n := open(t, site, session.Options{})
		for _, key := range []string{"OUTOUTOUTOUTOUTOUTOUTOUT23", "OLDOLDOLDOLDOLDOLDOLDOLD23"} {
			n.sees(&http.Cookie{Name: "__Host-session", Value: key + "SECRETSECRETSECRETSECRET45"}, nobody)
		}
		cookie := &http.Cookie{Name: "__Host-session", Value: "KEYKEYKEYKEYKEYKEYKEYKEY23SECRETSECRETSECRETSECRET45"}
		n.sees(cookie, "{u1 [7 8]}")
		key := site.Namespace + ":session:__Host-session:" + cookie.Value[:26]
		dt.Equal(t, c.Redis().TTL(t.Context(), key).Val().Round(5*time.Minute), 30*time.Minute)

		// A value of an earlier type keeps nobody from logging in.
		dt.Check(t, c.Redis().HSet(t.Context(), key, "value", `{"cart":[7],"user":1}`).Err())
		_, err := n.try(cookie, func(ctx context.Context) error { return n.Update(ctx, add(1)) })
		dt.Says(t, err, "unreadable")
		cookie = n.login(cookie)
		n.sees(cookie, "{u1 []}")

		dt.Check(t, c.Redis().HSet(t.Context(), key, "format", 2).Err())
		n.do(cookie, func(ctx context.Context) error {
			_, err := n.Get(ctx)
			dt.Says(t, err, "format 2")
			return nil
		})
	})
}

func TestReadsThatShareACallStayApart(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		n := open(t, site, session.Options{})
		var all sync.WaitGroup
		start := make(chan struct{})
		damaged := n.login(nil)
		dt.Check(t, site.Open(t).Redis().Set(t.Context(), site.Namespace+":session:__Host-session:"+damaged.Value[:26], "x", 0).Err())
		for i := range 30 {
			all.Go(func() {
				<-start
				_, err := n.try(damaged, func(ctx context.Context) error { _, err := n.Get(ctx); return err })
				dt.Says(t, err, "WRONGTYPE")
			})
			cookie, want := n.do(nil, func(ctx context.Context) error { return n.Update(ctx, add(i)) }), fmt.Sprintf("{ [%d]}", i)
			switch i % 3 {
			case 1:
				cookie.Value, want = cookie.Value[:26]+strings.Repeat("A", 26), nobody
			case 2:
				cookie.Value, want = strings.Repeat("A", 26)+cookie.Value[26:], nobody
			}
			all.Go(func() {
				<-start
				n.sees(cookie, want)
			})
		}
		close(start)
		all.Wait()
	})
}

func TestASessionThatLacksAFieldFailsOrHasEnded(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	n, rdb := open(t, site, session.Options{}), site.Open(t).Redis()
	for _, field := range []string{"secret", "ends", "era", "value"} {
		user := n.login(nil)
		dt.Check(t, rdb.HDel(t.Context(), site.Namespace+":session:__Host-session:"+user.Value[:26], field).Err())
		_, err := n.try(user, func(ctx context.Context) error { _, err := n.Get(ctx); return err })
		if dt.Equal(t, err == nil, field == "secret"); err == nil {
			n.sees(user, nobody)
		}
	}
}

func TestHeaders(t *testing.T) {
	t.Parallel()
	n := open(t, dt.Single(t), session.Options{})
	user := n.login(nil)
	headers := func(h http.HandlerFunc) string {
		got := n.serve(user, h).Result()
		defer got.Body.Close()
		return fmt.Sprint(got.Header["Vary"], got.Header["Cache-Control"], len(got.Cookies()))
	}
	dt.Equal(t, headers(func(http.ResponseWriter, *http.Request) {}), "[] [] 0")
	dt.Equal(t, headers(func(w http.ResponseWriter, r *http.Request) {
		v, _ := n.Get(r.Context())
		w.Header().Set("Vary", "Accept")
		_, _ = io.Copy(w, strings.NewReader(v.User))
	}), "[Accept Cookie] [private, no-cache] 0")
	dt.Equal(t, headers(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		dt.Says(t, n.Login(r.Context(), as("u2")), "response has begun")
		dt.Check(t, n.Update(r.Context(), add(1)))
	}), "[] [] 0")
	n.sees(user, "{u1 [1]}")
	dt.Equal(t, headers(func(w http.ResponseWriter, r *http.Request) {
		dt.Check(t, errors.Join(n.Logout(r.Context()), n.Update(r.Context(), add(2))))
		w.Header().Set("Cache-Control", "public, max-age=60")
		w.WriteHeader(http.StatusSeeOther)
	}), "[Cookie] [no-store] 1")
}

func TestWhatReadsASessionIsNotCached(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	n := open(t, site, session.Options{})
	pages, err := larder.New(site.Open(t), "pages", larder.Options[string, visitor]{
		Load: func(ctx context.Context, _ string) (visitor, error) { return n.Get(ctx) },
	})
	dt.Check(t, err)
	for _, test := range []struct {
		cookie *http.Cookie
		user   string
	}{{n.login(nil), "u1"}, {nil, ""}} {
		n.do(test.cookie, func(ctx context.Context) error {
			v, err := pages.Get(ctx, "/")
			dt.Equal(t, v.User, test.user)
			return err
		})
	}
}

func TestFailures(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy volatile-lru"}})
	site := dt.At(server.URL())
	c := site.Open(t)
	for says, o := range map[string]session.Options{
		"maxmemory-policy is volatile-lru": {},
		"Idle":                             {Idle: 30},
		"Cookie":                           {Cookie: "a b"},
		"browsers would drop":              {Cookie: "__Host-x", Insecure: true},
	} {
		_, err := session.New[visitor](t.Context(), c, o)
		dt.Says(t, err, says)
	}
	server.Must("config", "set", "maxmemory-policy", "noeviction")
	n := open(t, site, session.Options{Domain: "example.com"})
	_, err := n.Get(t.Context())
	dt.Says(t, err, "Handler")

	user, refused := n.login(nil), errors.New("refused")
	dt.Equal(t, user.Name+" "+user.Domain, "__Secure-session example.com")
	n.do(user, func(ctx context.Context) error {
		dt.Says(t, n.Update(ctx, as("\xff")), "UTF-8")
		dt.Says(t, n.Update(ctx, as(strings.Repeat("x", 1<<20))), "limit")
		dt.Is(t, n.Login(ctx, func(v *visitor) error { v.User = "admin"; return refused }), refused)
		return nil
	})
	n.sees(user, "{u1 []}")
	for _, value := range []string{"", "x", user.Value[:26], user.Value + "A", strings.ToLower(user.Value), user.Value[:26] + strings.Repeat("A", 26)} {
		n.sees(&http.Cookie{Name: user.Name, Value: value}, nobody)
	}

	server.Kill()
	n.sees(nil, nobody)
	dt.Equal(t, n.do(user, func(ctx context.Context) error {
		_, err := n.Get(ctx)
		dt.Says(t, err, "session:")
		dt.Says(t, n.Logout(ctx), "session:")
		return nil
	}), nil)
}

func Example() {
	client, stop := dt.Example()
	defer stop()

	type Visitor struct{ User string }
	sessions, err := session.New[Visitor](context.Background(), client, session.Options{})
	if err != nil {
		panic(err)
	}
	defer sessions.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		// Check the password first.
		err := sessions.Login(r.Context(), func(v *Visitor) error {
			v.User = "u1"
			return nil
		})
		if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /me", func(w http.ResponseWriter, r *http.Request) {
		v, err := sessions.Get(r.Context())
		if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, "user %q", v.User)
	})
	app := sessions.Handler(mux)

	login, me := httptest.NewRecorder(), httptest.NewRecorder()
	app.ServeHTTP(login, httptest.NewRequest("POST", "/login", nil))
	r := httptest.NewRequest("GET", "/me", nil)
	cookie, _ := http.ParseSetCookie(login.Header().Get("Set-Cookie"))
	r.AddCookie(cookie)
	app.ServeHTTP(me, r)
	fmt.Println(me.Body)
	// Output: user "u1"
}

func ExampleOptions_sameSite() {
	client, stop := dt.Example()
	defer stop()
	sessions, err := session.New[string](context.Background(), client, session.Options{SameSite: http.SameSiteStrictMode})
	if err != nil {
		panic(err)
	}
	defer sessions.Close()
	response := httptest.NewRecorder()
	sessions.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(sessions.Login(r.Context(), func(user *string) error { *user = "u1"; return nil }))
	})).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/login", nil))
	fmt.Println(strings.HasSuffix(response.Header().Get("Set-Cookie"), "SameSite=Strict"))
	// Output:
	// <nil>
	// true
}
