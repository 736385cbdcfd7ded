package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/http/proxy"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const (
	anHour     = "max-age=3600"
	localBytes = 256 << 20 // the default of --memory
)

// pageHandler is the origin, and also the bare handler: it writes bytes that it already has. It compresses for
// those who ask, so that nginx too stores a compressed copy rather than making one for each hit.
func pageHandler(size int, cacheControl string) http.Handler {
	plain := []byte(makePage(size))
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, _ = z.Write(plain) // a bytes.Buffer does not fail
	_ = z.Close()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h, body := w.Header(), plain
		if r.Header.Get("Accept-Encoding") == "gzip" {
			body = zipped.Bytes()
			h.Set("Content-Encoding", "gzip")
		}
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Cache-Control", cacheControl)
		h.Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body) // wrk leaves in the middle of its last responses
	})
}

type origin struct {
	address  string
	requests atomic.Int64
}

func startOrigin(t testserver.T, l load) *origin {
	o, page := &origin{}, pageHandler(l.size, anHour)
	if l.private {
		page = pageHandler(l.size, "private")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.requests.Add(1)
		page.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	o.address = server.Listener.Addr().String()
	return o
}

// spawn runs a server, and asks it to stop before it is killed, so that it takes its workers with it.
func spawn(t testserver.T, name string, args ...string) (pid int) {
	cmd := exec.Command(name, args...)
	p := testserver.Spawn(t, cmd)
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have gone already
		for deadline := time.Now().Add(5 * time.Second); p.Running() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
	})
	return cmd.Process.Pid
}

// The Go servers are copies of this program, so that each has a process to itself, like the others.
func startChild(t testserver.T, args ...string) (pid int) {
	self, err := os.Executable()
	harness.Check(t, err)
	return spawn(t, self, args...)
}

func startRedis(t testserver.T) string {
	return testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence}).URL()
}

func startProxy(t testserver.T, _ load, origin string) string {
	address := testserver.FreeAddr(t)
	startChild(t, "proxy", address, "http://"+origin, startRedis(t))
	return address
}

func startMiddleware(t testserver.T, l load, origin string) string {
	address := testserver.FreeAddr(t)
	startChild(t, "middleware", address, strconv.Itoa(l.size), startRedis(t), "http://"+origin)
	return address
}

func startBare(t testserver.T, l load, _ string) string {
	address := testserver.FreeAddr(t)
	startChild(t, "bare", address, strconv.Itoa(l.size))
	return address
}

// serveAsChild runs the server that the arguments name, if they name one, until SIGTERM. SERVER_PROFILE is a file
// for its CPU profile.
func serveAsChild() bool {
	args := os.Args[1:]
	if len(args) < 3 || !slices.Contains([]string{"proxy", "middleware", "bare"}, args[0]) {
		return false
	}
	if name := os.Getenv("SERVER_PROFILE"); name != "" {
		must(0, pprof.StartCPUProfile(must(os.Create(name))))
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	listener := must(net.Listen("tcp", args[1]))
	openPages := func() *httpcache.Cache {
		return must(httpcache.New(must(larder.Open(ctx, larder.Config{Redis: args[3]})), httpcache.Options{LocalBytes: localBytes}))
	}
	if args[0] == "proxy" {
		cfg := proxy.Config{Origin: must(proxy.ParseOrigin(args[2])), Timeout: time.Minute, Drain: time.Second, Logger: slog.Default()}
		defer proxy.TuneCollector(localBytes)() // as "larder proxy" does
		must(0, proxy.Serve(ctx, openPages(), cfg, listener, nil))
		return true
	}
	page := pageHandler(must(strconv.Atoi(args[2])), anHour)
	server := http.Server{Handler: page}
	if args[0] == "middleware" {
		server.Handler = openPages().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			must(http.Head(args[4])).Body.Close() // the request has a miss counted
			page.ServeHTTP(w, r)
		}))
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener) // a server that fails shows as one that does not answer
	return true
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// workDir returns a folder that the servers' workers can reach after they drop their privileges.
func workDir(t testserver.T) string {
	dir, err := os.MkdirTemp("", "larder-bench-http")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, os.Chmod(dir, 0o755))
	return dir
}

// nginxConfig is Debian's default with proxy_cache, less the access log, and with the settings that help hits.
const nginxConfig = `
daemon off; worker_processes auto; pid nginx.pid; error_log stderr;
events { worker_connections 1024; }
http {
	access_log off; sendfile on; tcp_nopush on; keepalive_requests 100000000;
	open_file_cache max=100;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	proxy_cache_path cache keys_zone=pages:1m;
	upstream origin { server %s; keepalive 64; }
	server {
		listen %s reuseport;
		location / { proxy_pass http://origin; %s }
	}
}`

func startNginx(t testserver.T, _ load, origin string) string {
	return startNginxWith(t, origin, `proxy_cache pages; proxy_http_version 1.1; proxy_set_header Connection "";`)
}

func startNginxWith(t testserver.T, origin, locationDirectives string) string {
	address, dir := testserver.FreeAddr(t), workDir(t)
	config := filepath.Join(dir, "nginx.conf")
	harness.Check(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, origin, address, locationDirectives), 0o644))
	spawn(t, "nginx", "-p", dir, "-c", config, "-e", "stderr")
	return address
}

func startVarnish(t testserver.T, _ load, origin string) string {
	address := testserver.FreeAddr(t)
	spawn(t, "varnishd", "-F", "-a", address, "-b", origin, "-T", "none", "-s", "malloc,256m", "-n", filepath.Join(workDir(t), "varnish"))
	return address
}
