// Package datatest runs the tests of the data packages on every kind of Redis.
package datatest

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/embedded"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// Patience is how long a test waits for what should happen.
const Patience = 60 * time.Second

// Main is testserver.Main, with more tests at once than a small machine has
// cores: they spend their time waiting for leases.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the command line is parsed later, and wins
	testserver.Main(m)
}

// A Site is a namespace on a Redis.
type Site struct {
	URL, Namespace string
	Embedded       bool
}

// At returns a new namespace on the given Redis.
func At(url string) Site { return Site{URL: url, Namespace: testserver.Namespace()} }

// Each runs test, in parallel, on one server, Sentinel, Cluster and the embedded server.
func Each(t *testing.T, test func(*testing.T, Site)) {
	t.Parallel()
	for name, url := range map[string]func(testserver.T) string{
		"single": testserver.RedisURL, "sentinel": testserver.SentinelURL, "cluster": testserver.ClusterURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, At(url(t)))
		})
	}
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		server, err := embedded.Start()
		Check(t, err)
		t.Cleanup(server.Close)
		site := At(server.URL())
		site.Embedded = true
		test(t, site)
	})
}

// Single returns a new namespace on the shared single server.
func Single(t *testing.T) Site { return At(testserver.RedisURL(t)) }

// Open returns one more node, which is closed with t.
func (s Site) Open(t *testing.T) *larder.Client {
	t.Helper()
	c, err := larder.Open(t.Context(), larder.Config{
		Redis: s.URL, Namespace: s.Namespace, NeverRollsBack: s.Embedded, Logger: slog.New(slog.DiscardHandler),
	})
	Check(t, err)
	t.Cleanup(func() { _ = c.Close() }) // its Redis may have been killed
	return c
}

// Via returns the site as seen through a proxy.
func (s Site) Via(p *testserver.Proxy) Site {
	s.URL = p.Route(s.URL)
	return s
}

// Example returns a client for an example, on the embedded server.
func Example() (c *larder.Client, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		panic(err)
	}
	c, err = larder.Open(context.Background(), larder.Config{Redis: server.URL(), NeverRollsBack: true})
	if err != nil {
		panic(err)
	}
	return c, func() {
		_ = c.Close()
		server.Close()
	}
}

// Load runs the commands in a sample file, a JSON array of arrays in which keys
// begin with "larder:", in c's namespace.
func Load(t *testing.T, c *larder.Client, path string) {
	t.Helper()
	text, err := os.ReadFile(path)
	Check(t, err)
	var commands [][]any
	Check(t, json.Unmarshal(text, &commands))
	for _, command := range commands {
		command[1] = c.Namespace() + strings.TrimPrefix(command[1].(string), "larder")
		Check(t, c.Redis().Do(t.Context(), command...).Err())
	}
}

// Context returns a context that ends with t, or when patience runs out.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Check fails t if err is not nil.
func Check(t *testing.T, err error) {
	t.Helper()
	Is(t, err, nil)
}

// Is fails t unless err matches want.
func Is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error %v, want %v", err, want)
	}
}

// Says fails t unless err has the given words in it.
func Says(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("error %v, want one that says %q", err, words)
	}
}

// Equal fails t unless got is want.
func Equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// Await returns the next value from c.
func Await[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(Patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// Eventually waits for a state that gives no signal.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}
