package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
)

func TestOperatorsCommands(t *testing.T) {
	t.Parallel()
	ctx, cfg := t.Context(), larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}
	app, err := bridge.Open(ctx, cfg, bridge.Options{LongTimeouts: true, NewServer: true})
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close()
	var version atomic.Int64
	users, err := larder.New(app, "users", larder.Options[int, int64]{
		Load: func(context.Context, int) (int64, error) { return version.Load(), nil },
		Tags: func(int, int64) []string { return []string{"row\x00\x1b[2J"} },
	})
	if err != nil {
		t.Fatal(err)
	}
	dataRedis := testserver.StartRedis(t, testserver.RedisOptions{}).URL()
	dataClient := assert.Must(bridge.Open(ctx, larder.Config{Redis: dataRedis, Namespace: cfg.Namespace}, bridge.Options{LongTimeouts: true, NewServer: true}))
	defer dataClient.Close()
	assert.NoError(t, assert.Must(queue.New[string](ctx, dataClient, "outgoing-mail", queue.Options{})).Close())
	var many strings.Builder
	for key := 12_000; key >= 7; key-- {
		fmt.Fprint(&many, key, "\r\n")
	}
	file := filepath.Join(t.TempDir(), "keys.txt")
	if err := os.WriteFile(file, []byte("\ufeff7\r\n\r\n8"), 0o600); err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct {
		line, stdin string
		code        int
		want        string
		invalidates bool
	}{
		{line: "stats", want: "IN MEMORY"},
		{line: "stats", want: " joined."},
		{line: "stats --data-redis " + dataRedis, want: "outgoing-mail"},
		{line: "invalidate --tag absent", want: "Entries found in Redis: 0."},
		{line: "invalidate --url /", code: exitUsage, want: "has a page cache"},
		{line: "stats --json", want: `"caches":[{"name":"users","nodes":1,`},
		{line: "inspect users 7", want: `"row\x00\x1b[2J"`},
		{line: "inspect users 8 --json", code: exitNegative, want: `"state":"missing"`},
		{line: "doctor", want: "failed: 0"},
		{line: "doctor", want: "fix: set Config.Witness"},
		{line: "doctor --json --strict --namespace unused", code: exitNegative, want: `"level":"warn"`},
		{line: "invalidate users 7", want: "Invalidated 1 key of users", invalidates: true},
		{line: "invalidate users --all --json", want: `"all":true`, invalidates: true},
		{line: `invalidate --tag "row\x00\x1b[2J"`, want: "1 tag", invalidates: true},
		{line: "invalidate users --keys-from " + file, want: "2 keys", invalidates: true},
		{line: "invalidate users --keys-from -", stdin: many.String(), want: "5000 of 11994 keys (41%)", invalidates: true},
		{line: "invalidate users --keys-from -", stdin: "7,,\r\n,,\r\n\"8\";\r\n", want: "Entries found in Redis: 1.", invalidates: true},
		{line: "invalidate users 8 9", want: "Entries found in Redis: 0. If you expected some"},
		{line: "invalidate users 7 8 --json", want: `"keys":2,"found":1`, invalidates: true},
		{line: "invalidate users --keys-from -", stdin: "\n", want: "no keys"},
		{line: "invalidate users --keys-from -", stdin: "7\ncaf\xe9\n", code: exitFailure, want: "line 2 is not UTF-8"},
		{line: "invalidate uzers 7", code: exitNegative, want: "They have: users."},
		{line: "invalidate users 7 --namespace unused", code: exitFailure, want: "check --namespace"},
		{line: "invalidate users", code: exitUsage, want: "name keys"},
		{line: "invalidate users 7 --all", code: exitUsage, want: "not both"},
		{line: "stats --redis localhost", code: exitUsage, want: "must begin with"},
		{line: "dashboard --listen nowhere", code: exitUsage, want: "--listen"},
		{line: "dashboard --listen 0.0.0.0:0", code: exitUsage, want: "LARDER_DASHBOARD_PASSWORD"},
		{line: "__complete inspect", want: "users\n"},
	} {
		old, _ := users.Get(ctx, 7)
		version.Add(1)
		words := strings.Fields(c.line)
		args := slices.Insert(words, 1, "--redis", cfg.Redis, "--namespace", cfg.Namespace)
		if words[0] == "__complete" {
			args = []string{"__complete", "inspect", "--redis", cfg.Redis, "--namespace", cfg.Namespace, ""}
		}
		commands := []*cobra.Command{newStats(), newInspect(), newInvalidate(), newDoctor(), newDashboard()}
		commands[2].SetIn(strings.NewReader(c.stdin))
		var out strings.Builder
		code := run(ctx, commands, args, &out, &out)
		t.Logf("larder %s\n%s", c.line, &out)
		if code != c.code || !strings.Contains(out.String(), c.want) || strings.Contains(out.String(), "\x1b") {
			t.Errorf("%s: exit %d; want %d and %q", c.line, code, c.code, c.want)
		}
		if now, _ := users.Get(ctx, 7); c.invalidates && now == old {
			t.Errorf("%s: the old value is still served", c.line)
		}
	}

	address := testserver.FreeAddr(t)
	awaitPage(t, "dashboard --redis "+cfg.Redis+" --namespace "+cfg.Namespace+" --listen "+address, "http://"+address+"/fleet.json", `"name":"users"`)
}

// awaitPage runs a command until a URL shows some text, and then expects it to stop cleanly.
func awaitPage(t *testing.T, line, url, want string) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	done := make(chan struct{})
	defer func() { stop(); <-done }()
	go func() {
		defer close(done)
		defer stop()
		if code, out := runPageCommand(ctx, line); code != exitOK {
			t.Errorf("exit %d: %s", code, out)
		}
	}()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	var body []byte
	for ; !strings.Contains(string(body), want); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("no %q in:\n%s", want, body)
		}
		if res, err := client.Get(url); err == nil {
			body, _ = io.ReadAll(res.Body)
			res.Body.Close()
		}
	}
}

func TestProxyServesMetrics(t *testing.T) {
	t.Parallel()
	origin := httptest.NewServer(http.NotFoundHandler())
	defer origin.Close()
	admin := testserver.FreeAddr(t)
	awaitPage(t, "proxy --origin "+origin.URL+" --listen "+testserver.FreeAddr(t)+" --admin "+admin,
		"http://"+admin+"/metrics", `larder_proxy_requests_total{larder_namespace="larder",result="hit"} 0`)
}

func TestWatchServesMetrics(t *testing.T) {
	t.Parallel()
	db := testserver.StartSQL(t, testserver.Postgres, testserver.SQLOptions{ChangeLog: true}).NewDatabase(t)
	address, namespace := testserver.FreeAddr(t), testserver.Namespace()
	awaitPage(t, "watch --db "+db.URL+" --redis "+testserver.RedisURL(t)+" --namespace "+namespace+" --metrics "+address,
		"http://"+address+"/metrics", `larder_feed_working{larder_namespace="`+namespace+`"} 1`)
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range map[string]string{
		"plain":     "1\né\n",
		"Notepad":   "\ufeff1\r\n\r\n  \r\né",
		"old Mac":   "1\ré\r",
		"joined":    "\ufeff1\n\ufeffé\n",
		"UTF-16 LE": "\xff\xfe1\x00\r\x00\n\x00\xe9\x00",
		"UTF-16 BE": "\xfe\xff\x001\x00\n\x00\xe9",
	} {
		if keys, err := parseKeys(strings.NewReader(text)); err != nil || !slices.Equal(keys, []string{"1", "é"}) {
			t.Errorf("%s: got %q, %v", name, keys, err)
		}
	}
	for _, text := range []string{"1\n\xe9", "\ufeff1\n\xe9", "1\n2\x00", "1\r\n" + strings.Repeat("x", 70_000)} {
		if _, err := parseKeys(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%.20q: got %v", text, err)
		}
	}
}

func FuzzParseKeys(f *testing.F) {
	f.Add("\ufeffa\r\n\n b \rc")
	f.Fuzz(func(t *testing.T, text string) {
		keys, _ := parseKeys(strings.NewReader(text))
		if again, err := parseKeys(strings.NewReader(strings.Join(keys, "\r\n"))); err != nil || !slices.Equal(keys, again) {
			t.Errorf("%q, saved again, is %q, %v", keys, again, err)
		}
	})
}

func TestCommandsNeedTheFleetsWitness(t *testing.T) {
	t.Parallel()
	database := testserver.NewDatabase(t, testserver.Postgres)
	config := larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace(), Witness: database.Open()}
	app := assert.Must(bridge.Open(t.Context(), config, bridge.Options{LongTimeouts: true, NewServer: true}))
	defer app.Close()
	pooled, _, _ := strings.Cut(testserver.StartPgBouncer(t, database).URL, "?")
	for _, c := range []struct {
		line, expected string
		code           int
	}{
		{"invalidate --tag t", "--witness", exitFailure},
		{"invalidate --tag t --witness shop.db", "--witness: ", exitUsage},
		{"invalidate --tag t --witness " + pooled, "1 tag", exitOK},
		{"doctor --witness " + pooled, "tables this user may change", exitOK},
	} {
		var output strings.Builder
		args := append(strings.Fields(c.line), "--redis", config.Redis, "--namespace", config.Namespace)
		if code := Run(t.Context(), args, &output, &output); code != c.code || !strings.Contains(output.String(), c.expected) {
			t.Errorf("%s: got code %d and %q, expected %d and %q", c.line, code, output.String(), c.code, c.expected)
		}
	}
}
