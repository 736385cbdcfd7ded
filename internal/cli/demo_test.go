package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// asCommand, set in the environment, makes the test binary behave as the larder command.
const asCommand = "RUN_AS_LARDER"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(Main())
	}
	testserver.Main(m)
}

// demoProcess is "larder demo" in a process of its own.
type demoProcess struct {
	*testserver.Process
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	tmp    string
	url    string
}

func spawnDemo(t *testing.T, args ...string) *demoProcess {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	t.Cleanup(func() { r.Close() })
	p := &demoProcess{t: t, stdout: bufio.NewReader(r), tmp: t.TempDir()}
	p.cmd = exec.Command(self, append([]string{"demo", "--listen", "127.0.0.1:0"}, args...)...)
	p.cmd.Env = []string{asCommand + "=1", "TMPDIR=" + p.tmp}
	p.cmd.Stdout, p.cmd.Stderr = w, t.Output()
	p.Process = testserver.Spawn(t, p.cmd)
	return p
}

// call waits for the demo to be serving, sends a request, and returns the reply's body and tier.
func (p *demoProcess) call(status int, method, path, body string) (reply, tier string) {
	p.t.Helper()
	if p.url == "" {
		line, err := p.stdout.ReadString('\n')
		if p.url = regexp.MustCompile(`http://\S+`).FindString(line); p.url == "" {
			p.t.Fatalf("the demo printed %q, %v", line, err)
		}
	}
	request, _ := http.NewRequestWithContext(p.t.Context(), method, p.url+path, strings.NewReader(body))
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		p.t.Fatalf("%s %s: %s %s, %v; want %d", method, path, response.Status, text, err, status)
	}
	return string(text), response.Header.Get(shop.TierHeader)
}

func (p *demoProcess) await(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (p *demoProcess) warm(status int, path string) {
	p.t.Helper()
	p.await(path+" to come from memory", func() bool { _, tier := p.call(status, "GET", path, ""); return tier == "memory" })
}

func (p *demoProcess) expect(path, text string) {
	p.t.Helper()
	if got, tier := p.call(200, "GET", path, ""); !strings.Contains(got, text) {
		p.t.Fatalf("%s, from %s, lacks %q: %s", path, tier, text, got)
	}
}

func TestDemoNeedsNothingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	p := spawnDemo(t)
	p.expect("/dict/1", "用户性别")
	p.warm(200, "/dict/1")
	p.expect("/", "Flash sale")
	p.expect("/_larder/", "<title>")
	p.expect("/metrics", `cache="dict"`)
	p.call(200, "POST", "/login", `{"name":"buyer1"}`)
	p.call(200, "POST", "/try/sale", "")

	// A browser that is listening for notices does not hold up the exit.
	notices, err := http.Get(p.url + "/notices")
	if err != nil {
		t.Fatal(err)
	}
	defer notices.Body.Close()
	if err := syscall.Kill(p.PID(), syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	p.await("the demo to exit", func() bool { return !p.Running() })
	if left, _ := os.ReadDir(p.tmp); p.cmd.ProcessState.ExitCode() != 0 || len(left) != 0 {
		t.Errorf("the demo ended with %v, and left %v", p.cmd.ProcessState, left)
	}
}

func TestTwoDemosShowEachOthersWrites(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "shop.db") },
		"mariadb":  func(t *testing.T) string { return testserver.NewDatabase(t, testserver.MariaDB).URL },
		"postgres": func(t *testing.T) string { return testserver.NewDatabase(t, testserver.Postgres).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := []string{"--redis", testserver.RedisURL(t), "--db", url(t)}
			writer, reader := spawnDemo(t, args...), spawnDemo(t, args...) // at once, on an empty database
			for i := range 6 {
				path, text := fmt.Sprint("/dict/", 11+i), fmt.Sprint("round_", i)
				reader.warm(200, "/dict/1")
				reader.warm(200, "/dict")
				reader.warm(404, path)
				writer.call(200, "PUT", "/dict/1", fmt.Sprintf(`{"remark":%q}`, text))
				reader.expect("/dict/1", text)
				reader.expect("/dict", text)
				writer.call(201, "POST", "/dict", fmt.Sprintf(`{"dict_name":"新","dict_type":%q}`, text))
				reader.expect(path, text)
				writer.call(200, "DELETE", path, "")
				reader.call(404, "GET", path, "")
				writer, reader = reader, writer
			}
		})
	}
}

func TestDemoTakesASecondRedisForItsData(t *testing.T) {
	t.Parallel()
	data := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy noeviction"}})
	p := spawnDemo(t, "--redis", testserver.RedisURL(t), "--data-redis", data.URL()) // the first evicts
	p.call(200, "POST", "/login", `{"name":"buyer1"}`)
	if keys := fmt.Sprint(data.Must("KEYS", "*")); !strings.Contains(keys, ":session:") {
		t.Errorf("the second Redis holds %s", keys)
	}
	p.expect("/metrics", `larder_queue_messages{client="data"`)
}

func TestDemosOnDifferentDatabasesShareNoEntries(t *testing.T) {
	t.Parallel()
	a, b := spawnDemo(t, "--redis", testserver.RedisURL(t)), spawnDemo(t, "--redis", testserver.RedisURL(t))
	a.call(200, "DELETE", "/dict/1", "")
	a.call(200, "PUT", "/dict/2", `{"dict_name":"only in a"}`)
	a.warm(200, "/dict/2")
	b.expect("/dict/1", "用户性别")
	b.expect("/dict/2", "账号状态")
}

func TestDemoNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{Password: "right"})
	for args, want := range map[string]string{
		"--db shop.db":                                              "must begin with",
		"--redis localhost:6379":                                    "must begin with",
		"--redis redis://:secret@" + redis.Addr:                     "WRONGPASS",
		"--listen " + redis.Addr:                                    "--listen",
		"--db mysql://u:secret@" + testserver.FreeAddr(t) + "/shop": "connecting to the database",
	} {
		var stderr strings.Builder
		code := Run(t.Context(), strings.Fields("demo --listen 127.0.0.1:0 "+args), io.Discard, &stderr)
		if code == exitOK || !strings.Contains(stderr.String(), want) || strings.Contains(stderr.String(), "secret") {
			t.Errorf("%s: exit code %d, %q; want it to mention %q and no password", args, code, &stderr, want)
		}
	}
}
