package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/testserver"
)

func runPageCommand(ctx context.Context, line string) (code int, output string) {
	var out strings.Builder
	code = Run(ctx, strings.Fields(line), &out, &out)
	return code, out.String()
}

func TestProxyAndPurgeRefuseBadInput(t *testing.T) {
	const origin = "proxy --origin http://127.0.0.1:1 "
	for line, want := range map[string]string{
		"proxy":                                   `"origin" not set`,
		"proxy --origin localhost:3000":           "--origin: want an http or https URL",
		"proxy --origin http://u:hush@127.0.0.1":  "user or password",
		"proxy --origin http://127.0.0.1/app":     "path or query",
		origin + "--listen 8080":                  "--listen",
		origin + "--ttl 30":                       "--ttl",
		origin + "--ttl /a/*=30s":                 "--ttl",
		origin + "--memory lots":                  "--memory",
		origin + "--memory 256":                   "--memory",
		origin + "--max-body 1GB":                 "--max-body",
		origin + "--trusted-proxy balancer":       "--trusted-proxy",
		origin + "--admin nowhere":                "--admin",
		origin + "--timeout 0s":                   "--timeout",
		"purge --admin 1":                         "nothing to purge",
		"purge --all":                             "--redis or --admin",
		"purge --all --admin u:hush@127.0.0.1:80": "--admin",
	} {
		if code, out := runPageCommand(t.Context(), line); code != exitUsage || !strings.Contains(out, want) || strings.Contains(out, "hush") {
			t.Errorf("%s: exit %d, %q; want %q", line, code, out, want)
		}
	}
}

// startProxyCommand runs the command until the test ends, and waits until it listens.
func startProxyCommand(t *testing.T, flags string) (address string) {
	address = testserver.FreeAddr(t)
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if code, out := runPageCommand(ctx, "proxy --listen "+address+" "+flags); code != exitOK {
			t.Errorf("the proxy exited with %d: %s", code, out)
		}
	}()
	t.Cleanup(func() { stop(); <-done })
	for {
		if c, err := net.Dial("tcp", address); err == nil {
			c.Close()
			return address
		}
		select {
		case <-done:
			t.FailNow()
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func TestPurgeReachesEveryProxy(t *testing.T) {
	var version atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Surrogate-Key", "red blue")
		fmt.Fprint(w, version.Load())
	}))
	defer origin.Close()
	// This Redis forbids INFO. A purge takes the proxies' declaration from the fleet.
	redis := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"user blind on >hush ~* &* +@all -info"}})
	site := "--redis redis://blind:hush@" + redis.Addr + " --namespace " + testserver.Namespace()
	admin := testserver.FreeAddr(t)
	_, adminPort, _ := net.SplitHostPort(admin)
	proxies := []string{
		startProxyCommand(t, site+" --never-rolls-back --ttl 1h --origin "+origin.URL),
		startProxyCommand(t, site+" --never-rolls-back --ttl 1h --origin "+origin.URL+" --admin "+adminPort),
	}
	get := func(address string) (body string, hit bool) {
		r, _ := http.NewRequest(http.MethodGet, "http://"+address+"/page", nil)
		r.Host, r.Close = "site.test", true
		res, err := http.DefaultTransport.RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		b, _ := io.ReadAll(res.Body)
		return string(b), res.Header.Get("Cache-Status") == "Larder; hit"
	}

	for _, how := range []string{site + " https://site.test/page", site + " --tag blue", site + " --all", "--admin " + admin + " --tag red"} {
		for _, address := range proxies {
			for deadline := time.Now().Add(20 * time.Second); ; {
				if _, hit := get(address); hit {
					break
				} else if time.Now().After(deadline) {
					t.Fatal("the page is never a hit")
				}
			}
		}
		want := fmt.Sprint(version.Add(1))
		if code, out := runPageCommand(t.Context(), "purge "+how); code != exitOK {
			t.Fatalf("purge %s: exit %d: %s", how, code, out)
		}
		for _, address := range proxies {
			if got, _ := get(address); got != want {
				t.Errorf("after purge %s: version %s, want %s", how, got, want)
			}
		}
	}

	for line, want := range map[string]string{
		"purge --all --admin " + proxies[0]:                     "not the admin listener",
		"purge /page --admin " + admin:                          "want a URL like",
		"purge /page " + site:                                   "want a URL like",
		"purge --all " + site + "-mistyped":                     "no node has used the namespace",
		"purge --all --admin " + testserver.FreeAddr(t):         "no answer",
		"purge --all --redis redis://" + testserver.FreeAddr(t): "larder purge:",
	} {
		if code, out := runPageCommand(t.Context(), line); code != exitFailure || !strings.Contains(out, want) {
			t.Errorf("%s: exit %d, %q; want %q", line, code, out, want)
		}
	}
	if code, out := runPageCommand(t.Context(), "purge --all --cache paegs "+site); code != exitNegative || !strings.Contains(out, "They have: pages") {
		t.Errorf("a mistyped --cache: exit %d, %q", code, out)
	}
}
