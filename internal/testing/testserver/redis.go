package testserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/deploy"
)

// Build is a make and version of Redis.
type Build string

// The builds that Larder supports.
const (
	Redis62 Build = "redis62"
	Redis7  Build = "redis7"
	Redis8  Build = "redis8"
	Valkey  Build = "valkey"
)

// Builds lists them all.
var Builds = []Build{Redis62, Redis7, Redis8, Valkey}

var redisPrograms = map[Build]program{
	Redis62: {"Redis 6.2", "redis-server", `^Redis server v=6\.2\.`, "redis62"},
	Redis7:  {"Redis 7", "redis-server", `^Redis server v=7\.`, "redis7"},
	Redis8:  {"Redis 8", "redis-server", `^Redis server v=8\.`, "redis8"},
	Valkey:  {"Valkey", "valkey-server", `v=`, "valkey"},
}

// NoPersistence, as RedisOptions.Config, turns RDB and AOF off. Benchmarks want it.
var NoPersistence = []string{`save ""`, "appendonly no"}

// RedisOptions changes the configurations in deploy/. The zero value is ready to use.
type RedisOptions struct {
	Build          Build         // default Redis7, or $LARDER_TEST_REDIS
	Config         []string      // further lines for each data server, such as "maxmemory 4mb" or "user ..."
	SentinelConfig []string      // further lines for each sentinel
	Password       string        // the default user's, on sentinels too; URL includes it
	TLS            *Certificates // serve TLS only, and demand a client certificate
	DownAfter      time.Duration // silence before a failover; default 2 s
}

func (o RedisOptions) downAfterMillis() int64 {
	if o.DownAfter == 0 {
		return 2000
	}
	return o.DownAfter.Milliseconds()
}

// url returns a URL for a kind of deployment: "", "+sentinel" or "+cluster".
func (o RedisOptions) url(kind string, servers ...*Redis) *url.URL {
	u := &url.URL{Scheme: "redis" + kind, Host: strings.Join(addrs(servers), ",")}
	if o.TLS != nil {
		u.Scheme = "rediss" + kind
	}
	if o.Password != "" {
		u.User = url.UserPassword("", o.Password)
	}
	return u
}

// Redis is one server or sentinel. Its address is the same after a restart.
// Kill, Pause and the restarts are not for concurrent use.
type Redis struct {
	*Process
	Addr string

	t       T
	options RedisOptions
	port    int
	dir     string
	args    []string
}

// RedisURL returns the URL of a server that the whole test binary shares. Keep to a [Namespace] on it.
func RedisURL(t T) string {
	t.Helper()
	return shared(t, "redis", func(t T) string { return StartRedis(t, RedisOptions{}).URL() })
}

// StartRedis starts a private server from deploy/redis.conf.
func StartRedis(t T, o RedisOptions) *Redis {
	t.Helper()
	r := newRedis(t, o)
	r.startData(nil, "redis.conf")
	return r
}

func newRedis(t T, o RedisOptions) *Redis {
	t.Helper()
	r := &Redis{t: t, options: o, port: freePort(t), dir: Dir(t)}
	r.Addr = address(r.port)
	t.Cleanup(func() {
		if r.Process != nil {
			r.Kill()
		}
	})
	return r
}

// startData starts a data server from files of deploy/, with some more lines.
func (r *Redis) startData(lines []string, files ...string) {
	r.t.Helper()
	lines = append(lines, "repl-diskless-sync-delay 0")
	if r.options.Password != "" {
		lines = append(lines, fmt.Sprintf("masterauth %q", r.options.Password))
	}
	r.configure(deployed(r.t, files...), append(lines, r.options.Config...))
	r.start()
}

// deployed returns files of deploy/, one after another.
func deployed(t T, files ...string) string {
	t.Helper()
	var text []byte
	for _, name := range files {
		file, err := deploy.Files.ReadFile(name)
		check(t, err)
		text = append(text, file...)
	}
	return string(text)
}

// configure writes the server's file. Of two lines that set the same thing, the later one wins.
func (r *Redis) configure(base string, extra []string) {
	r.t.Helper()
	lines := []string{base, fmt.Sprint("port ", r.port), fmt.Sprintf("dir %q", r.dir)}
	if c := r.options.TLS; c != nil {
		lines = append(lines, "port 0", fmt.Sprint("tls-port ", r.port), "tls-replication yes", "tls-cluster yes",
			fmt.Sprintf("tls-ca-cert-file %q\ntls-cert-file %q\ntls-key-file %q", c.CAFile, c.CertFile, c.KeyFile))
	}
	if r.options.Password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", r.options.Password))
	}
	text := strings.Join(append(lines, extra...), "\n") + "\n"
	check(r.t, os.WriteFile(r.path("redis.conf"), []byte(text), 0o600))
}

func (r *Redis) path(name string) string { return filepath.Join(r.dir, name) }

func (r *Redis) start(args ...string) {
	r.t.Helper()
	build := cmp.Or(r.options.Build, Build(os.Getenv("LARDER_TEST_REDIS")), Redis7)
	prog, ok := redisPrograms[build]
	if !ok {
		r.t.Fatalf("testserver: no build %q; there are %v", build, Builds)
	}
	cmd := exec.Command(prog.find(r.t), slices.Concat([]string{r.path("redis.conf")}, r.args, args)...)
	r.Process = serve(r.t, cmd, r.dir, syscall.SIGKILL, func() error {
		_, err := r.Do("PING")
		if redis.HasErrorPrefix(err, "NOAUTH") || redis.HasErrorPrefix(err, "NOPERM") {
			return nil // the options' own ACL lines keep us out, but it is up
		}
		return err
	})
}

// URL returns the server's URL, with the password if there is one.
func (r *Redis) URL() string { return r.options.url("", r).String() }

// Restart kills the server if it is running, and starts it on the data in its AOF.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Kill()
	r.start()
}

// RestartEmpty is Restart without the data.
func (r *Redis) RestartEmpty() {
	r.t.Helper()
	r.wipe()
	r.start()
}

// Snapshot returns an RDB file of the server's data as they are now.
func (r *Redis) Snapshot() []byte {
	r.t.Helper()
	await(r.t, "a snapshot", func() error { return r.run("SAVE") })
	rdb, err := os.ReadFile(r.path("dump.rdb"))
	check(r.t, err)
	return rdb
}

// RestartFrom is Restart on an earlier Snapshot.
func (r *Redis) RestartFrom(rdb []byte) {
	r.t.Helper()
	r.wipe()
	check(r.t, os.WriteFile(r.path("dump.rdb"), rdb, 0o600))
	r.start("--appendonly", "no") // or the RDB would be ignored
	r.Must("CONFIG", "SET", "appendonly", "yes")
	await(r.t, "a new AOF", func() error { return r.reports("aof_rewrite_in_progress:0", "INFO", "persistence") })
}

func (r *Redis) wipe() {
	r.t.Helper()
	r.Kill()
	for _, name := range []string{"dump.rdb", "appendonly.aof", "appendonlydir"} {
		check(r.t, os.RemoveAll(r.path(name)))
	}
}

// CutReplication keeps a primary's writes from its replicas, which then lag until restore is called.
// Call restore while the server is running.
func (r *Redis) CutReplication() (restore func()) {
	r.t.Helper()
	r.Must("ACL", "SETUSER", "default", "-psync", "-sync")
	r.Must("CLIENT", "KILL", "TYPE", "replica")
	// SYNC stays forbidden. A replica falls back on it when PSYNC is refused, and would then never
	// send the acknowledgement for which the primary waits.
	return func() {
		await(r.t, "replication to be allowed", func() error { return r.run("ACL", "SETUSER", "default", "+psync") })
	}
}

// Client returns a client of this one server, which is closed when the server's T ends.
func (r *Redis) Client() *redis.Client {
	c := redis.NewClient(r.clientOptions())
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (r *Redis) clientOptions() *redis.Options {
	o := &redis.Options{Addr: r.Addr, Password: r.options.Password, Protocol: 2, DisableIdentity: true}
	if r.options.TLS != nil {
		o.TLSConfig = r.options.TLS.ClientConfig()
	}
	return o
}

// Do sends one command on a connection of its own, and gives the server five seconds to answer.
func (r *Redis) Do(args ...any) (any, error) { return r.do(5*time.Second, args...) }

func (r *Redis) do(limit time.Duration, args ...any) (any, error) {
	// Dialling here keeps go-redis from logging, and retrying, a refusal that polling expects.
	conn, err := net.DialTimeout("tcp", r.Addr, limit)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil { // for the TLS handshake
		return nil, err
	}
	o := r.clientOptions()
	if o.TLSConfig != nil {
		o.TLSConfig.ServerName = host
		conn = tls.Client(conn, o.TLSConfig)
	}
	o.Dialer = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	o.MaxRetries, o.PoolSize, o.ReadTimeout = -1, 1, limit
	c := redis.NewClient(o)
	defer c.Close()
	return c.Do(context.Background(), args...).Result()
}

// Must is Do for a command that should succeed. A nil reply is no failure.
func (r *Redis) Must(args ...any) any {
	r.t.Helper()
	reply, err := r.do(patience, args...)
	if err != nil && !errors.Is(err, redis.Nil) {
		r.t.Fatalf("testserver: %v on %s: %v", args[0], r.Addr, err)
	}
	return reply
}

func (r *Redis) run(args ...any) error {
	_, err := r.Do(args...)
	return err
}

// ask returns a reply as text. It is for polling, and so does not wait long for a paused server.
func (r *Redis) ask(args ...any) (string, error) {
	reply, err := r.do(500*time.Millisecond, args...)
	return fmt.Sprint(reply), err
}

// reports returns nil if the reply to a command holds want.
func (r *Redis) reports(want string, args ...any) error {
	text, err := r.ask(args...)
	if err == nil && !strings.Contains(text, want) {
		err = fmt.Errorf("%s does not report %q to %v:\n%s", r.Addr, want, args, text)
	}
	return err
}

func (r *Redis) isPrimary() error { return r.reports("role:master", "INFO", "replication") }

// follows returns nil if r is an up-to-date replica of primary.
func (r *Redis) follows(primary *Redis) error {
	return r.reports(fmt.Sprintf("master_port:%d\r\nmaster_link_status:up", primary.port), "INFO", "replication")
}

func addrs(servers []*Redis) []string {
	var list []string
	for _, r := range servers {
		list = append(list, r.Addr)
	}
	return list
}
