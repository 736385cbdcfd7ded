package data_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/pubsub"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/ratelimit"
	"github.com/larder-go/larder/session"
	"github.com/larder-go/larder/stock"
	"github.com/larder-go/larder/store"
)

// find returns the first group of each match in the files.
func find(t *testing.T, glob, pattern string) (found []string) {
	paths, err := filepath.Glob("../../" + glob)
	dt.Check(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		dt.Check(t, err)
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			found = append(found, match[1])
		}
	}
	return found
}

// rule returns a row of the table in docs/data.md.
func rule(t *testing.T, row string) []string {
	return strings.Fields(find(t, "docs/data.md", `(?m)^\| `+row+" \\|[^`\n]*`(.*)`")[0])
}

// Running cannot reach every command of a package, so its source is read too.
func TestDocumentedACLsNameEveryCommand(t *testing.T) {
	t.Parallel()
	for name := range uses {
		rights := append(rule(t, "all"), rule(t, name)...)
		commands := append(find(t, name+"/*.lua", `redis\.p?call\('(\w+)'`), find(t, name+"/*.go", `(?:\.command\(|server\.Do\(ctx, |NewCmd\(ctx, )"(\w+)"`)...)
		for _, command := range commands {
			if !slices.Contains(rights, "+"+strings.ToLower(command)) {
				t.Errorf("the rule for %s lacks %s", name, command)
			}
		}
	}
}

func TestEveryBuildUnderTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	caches := strings.Fields(find(t, "docs/redis.md", "(?s)```acl(.*?)```")[1])
	var users []string
	for name := range uses {
		rights := slices.Concat(caches, rule(t, "all"), rule(t, name))
		switch name {
		case "stock":
			rights = append(rights, rule(t, "queue")...)
		case "pubsub":
			rights = append(rights, "&larder:pubsub:{prices}:books.*")
		}
		users = append(users, "user "+name+" on >pw "+strings.Join(rights, " "))
	}
	for _, build := range testserver.Builds {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t, testserver.RedisOptions{Build: build, Config: users})
			for name, use := range uses {
				t.Log(name)
				use(dt.Context(t), t, dt.Site{URL: "redis://" + name + ":pw@" + server.Addr}.Open(t))
			}
			if denied := server.Must("acl", "log").([]any); len(denied) > 0 {
				t.Errorf("denied: %v", denied)
			}
		})
	}
}

var uses = map[string]func(context.Context, *testing.T, *larder.Client){
	"lock": func(ctx context.Context, t *testing.T, c *larder.Client) {
		locks, err := lock.New(ctx, c)
		dt.Check(t, err)
		defer locks.Close()
		dt.Check(t, locks.Do(ctx, "job", func(context.Context, int64) error { return nil }))
	},
	"queue": func(ctx context.Context, t *testing.T, c *larder.Client) {
		q, err := queue.New[int](ctx, c, "jobs", queue.Options{})
		dt.Check(t, err)
		defer q.Close()
		dt.Check(t, q.Send(ctx, 1))
		consuming, stop := context.WithCancel(ctx)
		dt.Check(t, q.Consume(consuming, func(context.Context, queue.Message[int]) error { stop(); return queue.ErrPermanent }, queue.ConsumeOptions{}))
		letters, err := q.Dead(ctx, 0, 1)
		dt.Check(t, err)
		_, discardErr := q.Discard(ctx, letters[0].ID)
		_, err = queue.List(ctx, c)
		dt.Check(t, errors.Join(discardErr, err))
	},
	"stock": func(ctx context.Context, t *testing.T, c *larder.Client) {
		sale, err := stock.New(ctx, c, "tea", stock.Options{})
		dt.Check(t, err)
		defer sale.Close()
		dt.Check(t, errors.Join(sale.Add(ctx, "opening", 1), sale.Reserve(ctx, stock.Order{ID: "1", Buyer: "b"}), sale.Confirm(ctx, "1")))
		settling, stop := context.WithCancel(ctx)
		dt.Check(t, sale.Settle(settling, func(context.Context, stock.Order) error { stop(); return nil }, queue.ConsumeOptions{}))
		dt.Check(t, errors.Join(sale.Wait(ctx, "1"), sale.Delete(ctx)))
	},
	"pubsub": func(ctx context.Context, t *testing.T, c *larder.Client) {
		prices, err := pubsub.New[int](c, "prices")
		dt.Check(t, err)
		plain, err := prices.Subscribe(ctx, "books.1")
		dt.Check(t, err)
		defer plain.Close()
		matching, err := prices.SubscribePattern(ctx, "books.*")
		dt.Check(t, err)
		defer matching.Close()
		dt.Check(t, prices.Publish(ctx, "books.1", 999))
		_, err = matching.Receive(ctx)
		dt.Check(t, err)
	},
	"session": func(ctx context.Context, t *testing.T, c *larder.Client) {
		sessions, err := session.New[int](ctx, c, session.Options{})
		dt.Check(t, err)
		defer sessions.Close()
		sessions.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			dt.Check(t, errors.Join(sessions.Login(r.Context(), func(*int) error { return nil }), sessions.Logout(r.Context())))
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
	},
	"ratelimit": func(ctx context.Context, t *testing.T, c *larder.Client) {
		limiter, err := ratelimit.New(ctx, c, "api", ratelimit.Options{Limit: 1, Period: time.Minute})
		dt.Check(t, err)
		defer limiter.Close()
		result, err := limiter.Allow(ctx, "alice")
		dt.Check(t, err)
		dt.Equal(t, result.Allowed, true)
	},
	"store": func(ctx context.Context, t *testing.T, c *larder.Client) {
		s, err := store.New(ctx, c)
		dt.Check(t, err)
		dt.Check(t, s.Multi(ctx, func(tx *store.Tx) { store.NewCounter(s, "visits").In(tx).Add(1) }))
	},
}
