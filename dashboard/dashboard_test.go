package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const password = "correct horse battery"

func echo(_ context.Context, key string) (string, error) { return key, nil }

// ask makes a request as a local browser would, and then changed by "Name: value" lines.
func ask(h http.Handler, method, path, body string, changes ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.Host, r.RemoteAddr = "localhost:8070", "127.0.0.1:40000"
	r.Header.Set("Content-Type", "application/json")
	for _, change := range changes {
		switch name, value, _ := strings.Cut(change, ": "); name {
		case "Host":
			r.Host = value
		case "from":
			r.RemoteAddr = value
		case "to":
			r = r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(value), Port: 80}))
		case "HTTP/1.0":
			r.ProtoMinor = 0
		case "password":
			r.SetBasicAuth("anyone", value)
		default:
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func TestWhoMayInvalidate(t *testing.T) {
	t.Parallel()
	client := openNode(t, larder.Config{}, "")
	cache := assert.Must(larder.New(client, "words", larder.Options[string, string]{Load: echo}))
	var (
		local    = dashboard.Options{Localhost: true}
		secret   = dashboard.Options{Password: password}
		staff    = dashboard.Options{Authorize: func(r *http.Request) bool { return r.Header.Get("Cookie") == "staff" }}
		outsider = "from: 192.0.2.7:40000|Host: cache.example|"
	)
	for _, c := range []struct {
		options dashboard.Options
		changes string
		want    int
	}{
		{local, "Host: LocalHost", 200},
		{local, "Host: [::1]:8070|from: [::1]:40000|to: ::1", 200},
		{local, "Host: 127.0.0.1:8070|Origin: http://127.0.0.1:8070|Sec-Fetch-Site: same-origin", 200},
		{local, "from: 192.0.2.7:40000", 403},
		{local, "from: @", 403},       // a unix socket, which a proxy is behind
		{local, "to: 192.0.2.1", 403}, // middleware believed a header
		{local, "Host: rebound.example:8070|Sec-Fetch-Site: same-origin", 403},
		{local, "Host: localhost.example", 403},
		{local, "Host: 127.0.0.1.example", 403},
		{local, "X-Forwarded-For: 127.0.0.1", 403},
		{local, "Forwarded: for=192.0.2.7", 403},
		{local, "X-Real-IP: 192.0.2.7", 403},
		{local, "HTTP/1.0", 403},
		{local, "Origin: http://other.example", 403},
		{local, "Origin: http://localhost:3000", 403},
		{local, "Origin: null", 403},
		{local, "Sec-Fetch-Site: same-site", 403},
		{local, "Sec-Fetch-Site: cross-site|Sec-Fetch-Dest: document", 403},
		{local, "Content-Type: text/plain", 415},
		{dashboard.Options{Localhost: true, ReadOnly: true}, "Accept: */*", 403},
		{secret, "Accept: */*", 401},
		{secret, outsider + "password: " + password[1:], 401},
		{secret, outsider + "X-Forwarded-For: 192.0.2.8|password: " + password, 200},
		{secret, outsider + "Sec-Fetch-Site: cross-site|password: " + password, 403},
		{staff, "Cookie: guest", 403},
		{staff, outsider + "Cookie: staff", 200},
		{staff, outsider + "Cookie: staff|Origin: http://other.example", 403},
	} {
		assert.Must(cache.Get(t.Context(), "a"))
		w := ask(assert.Must(dashboard.New(client, c.options)), "POST", "/invalidate.json", `{"cache":"words","keys":["a"]}`, strings.Split(c.changes, "|")...)
		if _, kept := cache.Peek(t.Context(), "a"); w.Code != c.want || kept == (c.want == 200) {
			t.Errorf("%s: status %d, want %d; entry kept: %v; %s", c.changes, w.Code, c.want, kept, w.Body)
		}
	}
}

func TestGuessesAtThePasswordAreLimited(t *testing.T) {
	t.Parallel()
	client := openNode(t, larder.Config{}, "")
	synctest.Test(t, func(t *testing.T) {
		h := assert.Must(dashboard.New(client, dashboard.Options{Password: password}))
		try := func(from, given string, want int) {
			t.Helper()
			if w := ask(h, "GET", "/", "", "from: "+from, "password: "+given); w.Code != want {
				t.Fatalf("%s, %q: status %d, want %d", from, given, w.Code, want)
			}
		}
		for range 20 { // neither of these is a guess
			try("[2001:db8::1]:1", "", 401)
			try("[2001:db8::1]:1", password, 200)
		}
		for i := range 10 {
			try(fmt.Sprintf("[2001:db8::%d]:%[1]d", i), "wrong", 401)
		}
		try("[2001:db8::1]:1", "wrong", 429)
		try("[2001:db8::1]:1", password, 429) // or the guessing could go on
		try("192.0.2.7:1", password, 200)
		time.Sleep(7 * time.Second)
		try("[2001:db8::1]:1", password, 200)
		try("[2001:db8::1]:1", "wrong", 401)
		try("[2001:db8::1]:1", "wrong", 429)
	})
}

func TestReadingIsGuardedToo(t *testing.T) {
	t.Parallel()
	h := assert.Must(dashboard.New(openNode(t, larder.Config{}, ""), dashboard.Options{Localhost: true}))
	for _, path := range []string{"/", "/app.js", "/fleet.json"} {
		for _, change := range []string{"from: 192.0.2.7:1", "Host: rebound.example", "Sec-Fetch-Site: cross-site"} {
			if w := ask(h, "GET", path, "", change); w.Code != http.StatusForbidden {
				t.Errorf("%s, %s: status %d", path, change, w.Code)
			}
		}
	}
	w := ask(h, "GET", "/", "", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document")
	if policy := w.Header().Get("Content-Security-Policy"); w.Code != 200 || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("a link from elsewhere: status %d, policy %q", w.Code, policy)
	}

	back := httptest.NewServer(h)
	defer back.Close()
	front := httptest.NewServer(httputil.NewSingleHostReverseProxy(assert.Must(url.Parse(back.URL))))
	defer front.Close()
	for address, want := range map[string]int{back.URL: 200, front.URL: 403} {
		res, err := http.Get(address)
		if err != nil {
			t.Fatal(err)
		}
		if res.Body.Close(); res.StatusCode != want {
			t.Errorf("got %d, want %d", res.StatusCode, want)
		}
	}
}

func TestAnyPrefix(t *testing.T) {
	t.Parallel()
	h := assert.Must(dashboard.New(openNode(t, larder.Config{}, ""), dashboard.Options{Localhost: true}))
	for name, mounted := range map[string]http.Handler{"whole": h, "stripped": http.StripPrefix("/ops/cache", h)} {
		server := httptest.NewServer(mounted)
		for path, want := range map[string]string{
			"/ops/cache": "/ops/cache/ text/html", "/ops/cache/?x=1": "/ops/cache/ text/html",
			"/ops/cache/app.js": "/ops/cache/app.js text/javascript", "/ops/cache/no.js": "/ops/cache/no.js text/plain",
		} {
			res, err := http.Get(server.URL + path)
			if err != nil {
				t.Fatal(err)
			}
			res.Body.Close()
			if got := res.Request.URL.Path + " " + res.Header.Get("Content-Type"); !strings.HasPrefix(got, want) {
				t.Errorf("%s %s: got %s, want %s", name, path, got, want)
			}
		}
		server.Close()
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	client := openNode(t, larder.Config{}, "")
	for _, o := range []dashboard.Options{{}, {Password: "short"}, {Password: password, Localhost: true}, {Password: password, Authorize: func(*http.Request) bool { return true }}} {
		if _, err := dashboard.New(client, o); err == nil || o.Password != "" && strings.Contains(err.Error(), o.Password) {
			t.Errorf("got %v", err)
		}
	}
	h := assert.Must(dashboard.New(client, dashboard.Options{Localhost: true}))
	for body, want := range map[string]string{
		`{}`:                            "nothing to invalidate",
		`{"cache":"a"}`:                 "name keys",
		`{"keys":["a"]}`:                "a cache's name",
		`{"cache":"a","key":"b"}`:       "unknown field",
		`{"tags":["a"]} {"tags":["b"]}`: "more after",
		`{"tags":["` + strings.Repeat("x", 70_000) + `"]}`: "over the limit",
		strings.Repeat(" ", 2<<20):                         "too large",
	} {
		if w := ask(h, "POST", "/invalidate.json", body); w.Code != 400 || !strings.Contains(w.Body.String(), want) {
			t.Errorf("%.40s: got %d %s", body, w.Code, w.Body)
		}
	}
	if w := ask(h, "GET", "/invalidate.json", `{"tags":["a"]}`); w.Code != http.StatusMethodNotAllowed {
		t.Errorf("GET: status %d", w.Code)
	}
}

type answer struct {
	Fleet   admin.View
	History []admin.Traffic
}

func askFleet(t *testing.T, h http.Handler) (a answer) {
	if w := ask(h, "GET", "/fleet.json", ""); json.Unmarshal(w.Body.Bytes(), &a) != nil {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	return a
}

func TestViewersShareOneLook(t *testing.T) {
	t.Parallel()
	h := assert.Must(dashboard.New(openNode(t, larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}, ""), dashboard.Options{Localhost: true}))
	var viewers sync.WaitGroup
	for range 20 {
		viewers.Go(func() {
			if n := len(askFleet(t, h).History); n < 1 || n > 2 { // a viewer may be slow to start
				t.Errorf("the nodes were asked %d times", n)
			}
		})
	}
	viewers.Wait()
}

func TestWithoutRedisItShowsItsOwnNode(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{Password: "hush-hush"})
	client := openNode(t, larder.Config{Redis: redis.URL()}, "")
	assert.Must(assert.Must(larder.New(client, "words", larder.Options[string, string]{Load: echo})).Get(t.Context(), "a"))
	redis.Kill()
	v := askFleet(t, assert.Must(dashboard.New(client, dashboard.Options{Localhost: true}))).Fleet
	problems := strings.Join(v.Problems, " ")
	if len(v.Caches) != 1 || v.Caches[0].Total.Loads != 1 || !strings.Contains(problems, "Redis cannot be used") || strings.Contains(problems, "hush") {
		t.Errorf("got %+v", v)
	}
}

func TestOnTheEmbeddedRedis(t *testing.T) {
	t.Parallel()
	client, _ := lardertest.New(t)
	assert.Must(assert.Must(larder.New(client, "words", larder.Options[string, string]{Load: echo})).Get(t.Context(), "a"))
	h := assert.Must(dashboard.New(client, dashboard.Options{Localhost: true}))
	if v := askFleet(t, h).Fleet; len(v.Nodes) != 1 || v.Epoch == "" {
		t.Errorf("got %+v", v)
	}
	for range 2 { // looking must not end the entry
		if w := ask(h, "POST", "/inspect.json", `{"cache":"words","key":"a"}`); !strings.Contains(w.Body.String(), `"state":"valid"`) {
			t.Errorf("got %s", w.Body)
		}
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	text := ask(dashboard.Metrics(openNode(t, larder.Config{Namespace: "shop"}, "")), "GET", "/metrics", "").Body.String()
	if expected := `larder_node_leased{larder_namespace="shop"} 1`; !strings.Contains(text, expected) {
		t.Errorf("no line %s in:\n%s", expected, text)
	}
}
