// Command http measures cache hits with wrk: the middleware beside a bare net/http handler, and "larder proxy"
// beside nginx's proxy_cache and Varnish. It needs wrk, nginx and varnishd on the PATH. Run it with -round 500ms to
// have all its figures within two and a half minutes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func main() {
	if serveAsChild() {
		return
	}
	var workloads []harness.Workload
	for _, l := range []load{
		{name: "8k", size: 8 << 10}, {name: "1k", size: 1 << 10}, {name: "1m", size: 1 << 20},
		{name: "8k-gzip", size: 8 << 10, gzip: true}, {name: "1m-gzip", size: 1 << 20, gzip: true},
	} {
		workloads = append(workloads, harness.Workload{
			Name: l.name, Unit: "requests/s",
			Title: fmt.Sprintf("Hits on a page of %d KB, gzip %v, 64 connections", l.size>>10, l.gzip),
			Contenders: []harness.Contender{
				l.contender("proxy", startProxy), l.contender("nginx", startNginx), l.contender("varnish", startVarnish),
				l.contender("middleware", startMiddleware), l.contender("bare", startBare),
			},
		})
	}
	l := load{name: "private", size: 8 << 10, private: true}
	harness.Main(append(workloads, harness.Workload{
		Name: l.name, Unit: "requests/s", Title: "A private page of 8 KB, passed through, 64 connections",
		Contenders: []harness.Contender{
			l.contender("proxy", startProxy), l.contender("nginx", startNginx), l.contender("varnish", startVarnish),
		},
	})...)
}

type load struct {
	name    string
	size    int
	gzip    bool
	private bool // every request goes to the origin
}

// contender starts a server with an origin of its own, and checks in each round that it sends the right page. It
// reports how often the origin was asked.
func (l load) contender(name string, start func(t testserver.T, l load, origin string) (address string)) harness.Contender {
	return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
		origin := startOrigin(t, l)
		url := "http://" + start(t, l, origin.address) + "/"
		// A node stores nothing until it has its lease.
		for deadline, before := time.Now().Add(20*time.Second), int64(-1); ; time.Sleep(50 * time.Millisecond) {
			err := l.verify(url)
			if err == nil && (l.private || before == origin.requests.Load()) {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s does not serve the page from its cache: %v", name, err)
			}
			if err == nil {
				before = origin.requests.Load()
			}
		}
		return func(d time.Duration) harness.Result {
			before := origin.requests.Load()
			result := l.wrk(t, url, d)
			harness.Check(t, l.verify(url))
			return result.WithSum("origin requests", float64(origin.requests.Load()-before))
		}
	}}
}

func (l load) verify(url string) error {
	// The transport asks for gzip, and decodes it, unless told not to.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: !l.gzip}}
	res, err := client.Get(url)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); err != nil || string(body) != makePage(l.size) || res.Uncompressed != l.gzip {
		return fmt.Errorf("got %s with %d bytes, gzip %v, error %v", res.Status, len(body), res.Uncompressed, err) //nolint:errorlint // may be nil
	}
	return nil
}

var (
	wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)
	wrkTail = regexp.MustCompile(`(?m)^\s+99%\s+(\S+)`)
)

func (l load) wrk(t testserver.T, url string, d time.Duration) harness.Result {
	args := []string{"-t2", "-c64", "--latency", "-d1h"}
	if l.gzip {
		args = append(args, "-H", "Accept-Encoding: gzip")
	}
	// wrk's -d takes only whole seconds. When it is interrupted, it reports on the time that it ran.
	ctx, cancel := context.WithTimeout(context.Background(), max(d, 200*time.Millisecond))
	defer cancel()
	cmd := exec.CommandContext(ctx, "wrk", append(args, url)...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	out, err := cmd.CombinedOutput()
	if errors.Is(err, context.DeadlineExceeded) { // and it then exited with success
		err = nil
	}
	rate, tail := wrkRate.FindSubmatch(out), wrkTail.FindSubmatch(out)
	if err != nil || rate == nil || tail == nil || strings.Contains(string(out), "Non-2xx") || strings.Contains(string(out), "Socket errors") {
		t.Fatalf("wrk: %v\n%s", err, out)
	}
	value, err := strconv.ParseFloat(string(rate[1]), 64)
	harness.Check(t, err)
	p99, err := time.ParseDuration(string(tail[1]))
	harness.Check(t, err)
	return harness.Result{Value: value}.With("p99 ms", p99.Seconds()*1000)
}

// makePage returns HTML that gzip shrinks to about a quarter, as it does real pages.
func makePage(size int) string {
	random := rand.New(rand.NewPCG(1, 2))
	words := strings.Fields("tea rice flour honey olive pepper salt barley lentil walnut fig thyme jar tin sack shelf")
	var b strings.Builder
	for b.Len() < size {
		fmt.Fprintf(&b, `<li class="item"><a href="/items/%d">`, random.IntN(1e6))
		for range 6 {
			b.WriteString(words[random.IntN(len(words))] + " ")
		}
		b.WriteString("</a></li>\n")
	}
	return b.String()[:size]
}
