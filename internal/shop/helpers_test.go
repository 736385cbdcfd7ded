package shop_test

import (
	"database/sql"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onEachDatabase runs a test on an empty database of each make.
func onEachDatabase(t *testing.T, test func(*testing.T, dburl.Source)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, sqliteFile(t))
	})
	for _, engine := range testserver.Engines {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			source, err := dburl.Parse(testserver.NewDatabase(t, engine).URL)
			must(t, err)
			test(t, source)
		})
	}
}

func sqliteFile(t *testing.T) dburl.Source {
	source := dburl.File(filepath.Join(t.TempDir(), "shop.db"))
	source.DSN += "&_pragma=synchronous(OFF)"
	return source
}

func connect(t *testing.T, source dburl.Source) *sql.DB {
	pool, err := source.Open()
	must(t, err)
	t.Cleanup(func() { pool.Close() })
	return pool
}

// server is one instance of the shop, as one visitor sees it.
type server struct {
	t *testing.T
	shop.Service
	cookie string
}

func start(t *testing.T, source dburl.Source, client *larder.Client) server {
	return startWith(t, source, shop.Config{Caches: client})
}

func startWith(t *testing.T, source dburl.Source, config shop.Config) server {
	config.DB, config.DSN = migrated(t, source), source.DSN
	s, err := shop.New(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return server{t: t, Service: s}
}

// pair starts two instances, named a and b, on a real Redis.
func pair(t *testing.T, source dburl.Source) (a, b server) {
	config := larder.Config{Redis: lastingRedis(t), Namespace: testserver.Namespace()}
	return startWith(t, source, shop.Config{Caches: open(t, config), Instance: "a"}),
		startWith(t, source, shop.Config{Caches: open(t, config), Instance: "b"})
}

func lastingRedis(t *testing.T) string {
	return testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence}).URL()
}

func open(t *testing.T, config larder.Config) *larder.Client {
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := larder.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// as returns the instance as the named account sees it.
func (s server) as(name string) server {
	s.t.Helper()
	s.cookie = ""
	await(s.t, "the till to open", func() bool { return s.send("GET /me", "").Code == 200 })
	s.cookie, _, _ = strings.Cut(s.call(200, "POST /login", `{"name":"`+name+`"}`).header.Get("Set-Cookie"), ";")
	return s
}

// on returns another instance as the same visitor sees it.
func (s server) on(other server) server {
	await(s.t, "the till to open", func() bool { return other.send("GET /me", "").Code == 200 })
	other.cookie = s.cookie
	return other
}

func migrated(t *testing.T, source dburl.Source) *shop.DB {
	db, err := shop.Migrate(t.Context(), connect(t, source), source.Driver)
	must(t, err)
	return db
}

type reply struct {
	Code    int
	Message string
	Detail  string
	Data    json.RawMessage
	header  http.Header
}

// send sends a request such as "GET /dict", with pairs of header names and values.
func (s server) send(request, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(s.t.Context(), method, "http://localhost"+path, strings.NewReader(body))
	if s.cookie != "" {
		r.Header.Set("Cookie", s.cookie)
	}
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

// call is send for a reply in JSON, which must have the given status.
func (s server) call(status int, request, body string, headers ...string) reply {
	s.t.Helper()
	w := s.send(request, body, headers...)
	got := reply{header: w.Header()}
	if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || w.Code != status || got.Code != status {
		s.t.Fatalf("%s %.80s: got %d %s; want %d", request, body, w.Code, w.Body, status)
	}
	return got
}

func data[T any](t *testing.T, r reply) (v T) {
	t.Helper()
	must(t, json.Unmarshal(r.Data, &v))
	return v
}

// warm reads a path until it comes from memory, so that a later read would be stale but for an invalidation.
func (s server) warm(status int, path string) reply {
	s.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if r := s.call(status, "GET "+path, ""); r.header.Get(shop.TierHeader) == "memory" {
			return r
		}
	}
	s.t.Fatalf("%s never came from memory", path)
	return reply{}
}
