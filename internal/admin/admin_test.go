package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/cache/keytext"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, cfg larder.Config) *larder.Client {
	cfg.Logger = slog.New(slog.DiscardHandler)
	client := must(bridge.Open(t.Context(), cfg, bridge.Options{LongTimeouts: true, NewServer: true}))
	t.Cleanup(func() { client.Close() })
	return client
}

func TestTheLeastACLIsEnough(t *testing.T) {
	t.Parallel()
	blocks := strings.Split(string(must(os.ReadFile("../../docs/redis.md"))), "```acl")
	rule, _, _ := strings.Cut(blocks[2], "```")
	r := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"user app on >hush " + strings.Join(strings.Fields(rule), " ")}})
	url := "redis://app:hush@" + r.Addr
	client := open(t, larder.Config{Redis: url})
	if got := diagnose(t, url, "larder"); strings.Contains(got, "fail ") || strings.Contains(got, "NOPERM") {
		t.Errorf("got:\n%s", got)
	}
	if e, err := Inspect(t.Context(), client, "users", "7"); err != nil || e.State != "missing" {
		t.Errorf("got %+v, %v", e, err)
	}
}

func TestLatency(t *testing.T) {
	var l Latency
	l.add(&report.Histogram{3: 500}, &report.Histogram{3: 500, 7: 98, 11: 2}) // 64 to 128 µs, and 1 to 2 ms
	if l.Count != 100 || l.P50Seconds < 90e-6 || l.P50Seconds > 100e-6 || math.Abs(l.P99Seconds-1536e-6) > 1e-9 {
		t.Errorf("got %+v", l)
	}
}

func TestASlowNodeIsNamed(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{})
	proxy := testserver.NewProxy(t, redis.Addr)
	writer, far := open(t, larder.Config{Redis: redis.URL()}), open(t, larder.Config{Redis: proxy.Route(redis.URL())})
	proxy.Delay(40 * time.Millisecond)
	m := NewMonitor(writer, writer)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		for range 5 {
			_ = writer.InvalidateTags(t.Context(), "a")
		}
		v, _ := m.Look(t.Context())
		if slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Slow && n.ID == bridge.Unwrap(far).Node().Report().ID }) {
			return
		}
	}
	t.Error("the distant node was never called slow")
}

func TestSpellings(t *testing.T) {
	for typed, want := range map[string]string{
		"a{b} 50%": "a%7Bb%7D 50%25", "a%7Bb": "a%7Bb", " 42\t": "42", "0042": "42", `"a\tb"`: "a%09b", `a\x007`: "a%007",
		"123E4567-E89B-12D3-A456-426614174000": "123e4567-e89b-12d3-a456-426614174000",
		"Tenant=acme, Page=1,Page2=0":          "Page2=0,Page=1,Tenant=acme",
	} {
		if got := spellings(typed); !slices.Contains(got, want) {
			t.Errorf("%q: got %q, want %q among them", typed, got, want)
		}
	}
	if got := spellings("42"); len(got) != 1 {
		t.Errorf("got %q", got)
	}
}

// A string key is found whether it is typed as it is, or as Redis spells it.
func FuzzSpellings(f *testing.F) {
	for _, seed := range []string{"", "a{b}%", "B=1, A=2", "\"\xff\n"} {
		f.Add(seed)
	}
	keys := must(keytext.For[string]())
	f.Fuzz(func(t *testing.T, key string) {
		text := string(keys.Append(nil, key))
		if spellings(key)[0] != text || !slices.Contains(spellings(text), text) {
			t.Errorf("%q is not found", key)
		}
	})
}

func TestWhyAKeyWouldMiss(t *testing.T) {
	key, inner := watermark.CacheTable("a+b").Key("1"), watermark.CacheTable("inner").Key("7")
	watermarks := map[watermark.ID]uint64{key: 5, inner: 10, watermark.Tag("red"): 10, watermark.AnyTag: 10}
	findInvalidated := func(h *record.Header) (watermark.ID, bool) {
		for _, id := range append([]watermark.ID{key}, h.Deps...) {
			if watermarks[id] > h.Position {
				return id, true
			}
		}
		return 0, false
	}
	tags := record.Names("").With([]string{"blue", "red"})
	entry := func(change func(*record.Header)) string {
		h := record.Header{Epoch: 1, Shape: 2, Position: 5, Due: math.MaxInt64, Expires: math.MaxInt64, Tags: tags, Deps: []watermark.ID{watermark.Tag("blue")}}
		change(&h)
		return string(record.Encode(&h, []byte("value")))
	}
	depending := func(id watermark.ID) string { return entry(func(h *record.Header) { h.Deps = append(h.Deps, id) }) }
	for stored, want := range map[string]string{
		entry(func(*record.Header) {}): "valid: ",
		record.NewToken():              "loading: ",
		"junk":                         "unreadable: ",
		entry(func(h *record.Header) { h.Epoch = 9 }):    "old epoch: ",
		entry(func(h *record.Header) { h.Position = 4 }): "invalidated: Its key, or the whole cache",
		depending(watermark.Tag("red")):                  `invalidated: Its tag "red"`,
		depending(watermark.AnyTag):                      `invalidated: It rests on a "not found"`,
		depending(inner):                                 "invalidated: Something that its loader read",
		entry(func(h *record.Header) { h.Expires = 1 }):  "expired: ",
		entry(func(h *record.Header) { h.Shape = 3 }):    "other type: ",
	} {
		e := Entry{Cache: "a b"}
		e.judge(stored, 1, findInvalidated, map[uint64]int{2: 1}, time.Now())
		if got := e.State + ": " + e.Why; !strings.HasPrefix(got, want) || e.Hit != (e.State == "valid") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func diagnose(t *testing.T, url, namespace string) string {
	var b strings.Builder
	err := Doctor(t.Context(), larder.Config{Redis: url, Namespace: namespace}, func(f Finding) {
		fmt.Fprintf(&b, "%s %s: %s; %s\n", f.Level, f.Check, f.Found, f.Fix)
		if (f.Level == OK) != (f.Fix == "") {
			t.Errorf("%+v", f)
		}
	})
	if err != nil {
		t.Error(err)
	}
	return b.String()
}

func TestEveryTopology(t *testing.T) {
	t.Parallel()
	for want, url := range map[string]func(testserver.T) string{
		"one server": testserver.RedisURL, "a majority of the sentinels": testserver.SentinelURL, "a cluster of 3": testserver.ClusterURL,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			ctx, cfg := t.Context(), larder.Config{Redis: url(t), Namespace: testserver.Namespace(), Logger: slog.New(slog.DiscardHandler)}
			version := 1
			cache := must(larder.New(open(t, cfg), "users", larder.Options[int, int]{
				Load: func(context.Context, int) (int, error) { return version, nil }, TTL: time.Hour,
				Tags: func(int, int) []string { return []string{"red"} },
			}))
			if got := diagnose(t, cfg.Redis, cfg.Namespace); !strings.Contains(got, "ok connection: "+want) ||
				!strings.Contains(got, "ok version") || !strings.Contains(got, "ok access") || strings.Contains(got, "fail ") {
				t.Errorf("got:\n%s", got)
			}

			tool := must(Connect(ctx, cfg))
			defer tool.Close()
			for _, c := range []struct {
				target Target
				state  string
			}{{Target{Tags: []string{"red"}}, "invalidated"}, {Target{Cache: "users", All: true}, "invalidated"}, {Target{Cache: "users", Keys: []string{"7"}}, "missing"}} {
				var e Entry
				for deadline := time.Now().Add(30 * time.Second); !e.Hit && time.Now().Before(deadline); { // a fill is not waited for
					must(cache.Get(ctx, 7))
					e = must(Inspect(ctx, tool, "users", "7"))
				}
				if !e.Hit || *e.Stored.TTLSeconds < 3000 || !slices.Equal(e.Stored.Tags, []string{"red"}) {
					t.Fatalf("got %+v, %+v", e, e.Stored)
				}
				version++
				must(Invalidate(ctx, tool, c.target, nil))
				if e = must(Inspect(ctx, tool, "users", "7")); e.State != c.state || must(cache.Get(ctx, 7)) != version {
					t.Errorf("after %+v: %+v", c.target, e)
				}
			}
		})
	}
}

func TestDoctorWhenOpenFails(t *testing.T) {
	t.Parallel()
	const all = " on >hush ~* &* +@all "
	r := testserver.StartRedis(t, testserver.RedisOptions{Password: "hush", Config: []string{
		"maxmemory-policy allkeys-lru", "appendonly no", "user blind" + all + "-info", "user mute" + all + "-publish",
	}})
	for url, wants := range map[string][]string{
		"redis://:hush@" + r.Addr:           {"warn eviction: allkeys-lru", "warn persistence", "ok access", "warn fleet: no node has used"},
		"redis://blind:hush@" + r.Addr:      {"warn settings: INFO is refused", "fail access", "+info"},
		"redis://mute:hush@" + r.Addr:       {"ok version", "fail access", "publish", "ACL SETUSER <user> ~shop:*"},
		"redis://:hush2@" + r.Addr:          {"fail connection", "WRONGPASS"},
		"http://:hush@" + r.Addr:            {"fail connection", "must begin with"},
		"redis://" + testserver.FreeAddr(t): {"fail connection", "check the host and port"},
	} {
		got := diagnose(t, url, "shop")
		for _, want := range wants {
			if !strings.Contains(got, want) || strings.Contains(got, "hush") {
				t.Errorf("%s: want %q in:\n%s", url, want, got)
			}
		}
	}
	if n := r.Must("EXISTS", coherence.ControlKey("shop")); n != int64(0) {
		t.Error("the doctor left a fleet behind")
	}
}

func TestJudgingINFO(t *testing.T) {
	of := func(fields string) info { return info{redisconn.Info(strings.ReplaceAll(fields, " ", "\r\n"))} }
	const limit = "maxmemory:1000 maxmemory_policy:"
	for i, c := range []struct {
		got  Finding
		want string
	}{
		{of("redis_version:6.0.16").version(), Fail},
		{of("redis_version:6.2.0").version(), OK},
		{of("redis_version:10.0.1").version(), OK},
		{of("maxmemory:0").eviction(), Warn},
		{of(limit + "noeviction used_memory:1001").memory(), Fail},
		{of(limit + "noeviction used_memory:950").memory(), Warn},
		{of(limit + "volatile-lru used_memory:1000 evicted_keys:5").memory(), Warn},
		{of(limit + "volatile-lru used_memory:100 evicted_keys:5").memory(), OK},
		{of("aof_enabled:1 rdb_last_bgsave_status:err").persistence(), Fail},
		{of("aof_enabled:1 aof_last_write_status:err").persistence(), Fail},
		{of("connected_slaves:0").replication(true), Warn},
		{of("connected_slaves:1 slave0:ip=::1,port=1,state=online,offset=5,lag=1").replication(true), OK},
		{of("connected_slaves:1 slave0:ip=::1,port=1,state=online,offset=5,lag=30").replication(false), Warn},
		{of("connected_clients:90 maxclients:100").clients(), Warn},
	} {
		if c.got.Level != c.want {
			t.Errorf("%d: got %+v, want %s", i, c.got, c.want)
		}
	}
}

func TestConnectingDisturbsNoFleet(t *testing.T) {
	t.Parallel()
	url := testserver.StartRedis(t, testserver.RedisOptions{}).URL()
	app := open(t, larder.Config{Redis: url, Namespace: "shop", NeverRollsBack: true})
	epoch := func() string {
		return must(app.Redis().HGet(t.Context(), coherence.ControlKey("shop"), "epoch").Result())
	}
	before := epoch()
	must(Connect(t.Context(), larder.Config{Redis: url, Namespace: "shop"})).Close()
	if diagnose(t, url, "shop"); epoch() != before {
		t.Error("a new epoch began")
	}
	if _, err := Connect(t.Context(), larder.Config{Redis: url, Namespace: "shpo"}); !errors.Is(err, ErrNoFleet) || !strings.Contains(err.Error(), `"shop"`) {
		t.Errorf("got %v", err)
	}
}
