package data_test

import (
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/deploy"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) { dt.Main(m) }

func TestEvictionPolicies(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{
		"user noconfig on >pw ~* &* +@all -config",
		"user noinfo on >pw ~* &* +@all -info",
		"user neither on >pw ~* &* +@all -@dangerous",
	}})
	as := func(user string) *larder.Client {
		return dt.Site{URL: "redis://" + user + ":pw@" + server.Addr, Embedded: user != "noconfig"}.Open(t)
	}
	for _, c := range []*larder.Client{as("noconfig"), as("noinfo")} {
		for _, test := range []struct {
			policy, maxmemory string
			lasting, expiring bool
		}{
			{"noeviction", "1gb", true, true},
			{"volatile-lru", "1gb", true, false},
			{"volatile-ttl", "1gb", true, false},
			{"allkeys-lru", "1gb", false, false},
			{"allkeys-random", "1gb", false, false},
			{"allkeys-lfu", "0", true, true},
		} {
			server.Must("config", "set", "maxmemory-policy", test.policy)
			server.Must("config", "set", "maxmemory", test.maxmemory)
			for kind, safe := range map[data.KeyKind]bool{data.Persistent: test.lasting, data.Expiring: test.expiring} {
				if _, err := data.Open(t.Context(), c, kind); safe {
					dt.Check(t, err)
				} else {
					dt.Says(t, err, "maxmemory-policy is "+test.policy)
				}
			}
		}
	}
	_, err := data.Open(t.Context(), as("neither"), data.Persistent)
	dt.Says(t, err, "+info")
	_, err = data.Open(t.Context(), dt.Site{}.Open(t), data.Persistent)
	dt.Says(t, err, "Config.Redis")
}

func TestDeployedServerForCachesIsRefused(t *testing.T) {
	t.Parallel()
	config, err := deploy.Files.ReadFile("cache.conf")
	dt.Check(t, err)
	server := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{string(config)}})
	_, err = data.Open(t.Context(), dt.At(server.URL()).Open(t), data.Persistent)
	dt.Says(t, err, "maxmemory-policy is allkeys-lru")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.RedisOptions{})
	c := dt.At(cluster.URL()).Open(t)
	_, err := data.Open(t.Context(), c, data.Expiring)
	dt.Check(t, err)

	// In a slot that has begun to migrate, a script runs whole or not at all.
	server, err := data.Connect(c)
	dt.Check(t, err)
	keys, slot := []string{"{b}:1", "{b}:2"}, cluster.Slot("b")
	from, to := cluster.Nodes[0], cluster.Nodes[1]
	from.Must("mset", keys[0], "kept", keys[1], "kept")
	to.Must("cluster", "setslot", slot, "importing", from.Must("cluster", "myid"))
	from.Must("cluster", "setslot", slot, "migrating", to.Must("cluster", "myid"))
	err = server.Run(t.Context(), data.NewScript("redis.call('SET', KEYS[1], redis.call('GETDEL', KEYS[1])) return 1"), keys).Err()
	dt.Equal(t, err == nil || data.Transient(err), true)
	dt.Equal(t, from.Must("get", keys[0]), any("kept"))

	// Every primary's policy counts.
	cluster.Nodes[2].Must("config", "set", "maxmemory-policy", "allkeys-lru")
	_, err = data.Open(t.Context(), c, data.Persistent)
	dt.Says(t, err, "allkeys-lru")
}

func TestDeadlineIsTheContexts(t *testing.T) {
	t.Parallel()
	server, err := data.Connect(dt.Single(t).Open(t))
	dt.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	dt.Is(t, server.Do(ctx, "blpop", server.Key("empty"), 2).Err(), context.DeadlineExceeded)
}

func TestBatcher(t *testing.T) {
	t.Parallel()
	sent, answers, failed := make(chan []string), make(chan error), errors.New("failed")
	b := data.NewBatcher(&data.Server{}, 10, func(_ context.Context, items []string) error {
		sent <- items
		return <-answers
	})
	results := make(chan error)
	for _, item := range []string{"alone", "behind"} { // the first holds nobody up
		go func() { results <- b.Do(t.Context(), item, 1) }()
		dt.Equal(t, fmt.Sprint(dt.Await(t, sent)), "["+item+"]")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	dt.Is(t, b.Do(ended, "never sent", 1), context.Canceled)
	for range 2 {
		answers <- failed
		dt.Is(t, dt.Await(t, results), failed)
	}
	b.Close()
	b.Close()
	dt.Is(t, b.Do(t.Context(), "late", 1), larder.ErrClosed)
}

func TestLease(t *testing.T) {
	t.Parallel()
	type key struct{}
	over := errors.New("over")
	parent, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, 7))
	lease := data.NewLease(time.Now().Add(time.Hour), over)
	ctx, _ := lease.Context(parent)
	child, stop := context.WithCancel(ctx)
	defer stop()
	cancel()
	dt.Check(t, ctx.Err())
	dt.Equal(t, ctx.Value(key{}), any(7))
	lease.End(over)
	dt.Is(t, context.Cause(child), over)

	// Past its end a lease is over, whether or not its timer has fired, and for good.
	late := data.NewLease(time.Now(), over)
	ctx, _ = late.Context(t.Context())
	dt.Is(t, context.Cause(ctx), over)
	dt.Equal(t, late.Extend(time.Now().Add(time.Hour)), false)
}

func refusal[T any](v T) error {
	_, err := data.Marshal(v)
	return err
}

type word string

func (w word) MarshalText() ([]byte, error) { return []byte(w + "\xff"), nil }

type inner struct{ Name string }

// aliased has a marshaler that calls encoding/json, which replaces invalid UTF-8 without an error.
type aliased struct {
	Name string
	Self *aliased
}

func (a aliased) MarshalJSON() ([]byte, error) {
	return json.Marshal(inner{a.Name})
}

// streamed has a marshaler of encoding/json/v2.
type streamed struct{ text []byte }

func (s streamed) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.String(string(s.text)))
}

type tree struct {
	Name     string
	Children []*tree
}

func TestJSONRefusesWhatItWouldChange(t *testing.T) {
	t.Parallel()
	type other struct{ Name string }
	cycle := &tree{}
	cycle.Children = []*tree{cycle}
	for _, test := range []struct {
		err  error
		says string
	}{
		{refusal("a\xffb"), "UTF-8"},
		{refusal(map[string]int{"\xff": 1}), "UTF-8"},
		{refusal([]tree{{Children: []*tree{{Name: "\xc3"}}}}), "Children: Name: text is not UTF-8"},
		{refusal(aliased{Name: "\xff"}), "UTF-8"},
		{refusal(map[string]*aliased{"k": {Name: "\xff"}}), "UTF-8"},
		{refusal(streamed{[]byte("\xff")}), "UTF-8"},
		{refusal[any](streamed{}), "in an interface"},
		{refusal(struct {
			Name  string
			Inner inner `json:",embed"`
		}{}), "the same JSON name"},
		{refusal(struct{ inner }{inner{"\xff"}}), "UTF-8"},
		{refusal(json.RawMessage("\"\xff\"")), "UTF-8"},
		{refusal(word("x")), "UTF-8"},
		{refusal[any]([]byte("x")), "[]uint8 in an interface"},
		{refusal(map[string]any{"at": time.Now()}), "time.Time in an interface"},
		{refusal([]any{inner{}}), "inner in an interface"},
		{refusal[any](map[int]int{1: 1}), "in an interface"},
		{refusal(struct{ A, b int }{}), ".b is unexported"},
		{refusal(struct{ *inner }{}), "unexported"},
		{refusal(struct{ Err error }{}), ".Err is an interface"},
		{refusal(struct{ F []func() }{}), ".F[] is a func"},
		{refusal(map[inner]int{}), "keys"},
		{refusal(struct {
			inner
			other
		}{}), "the same JSON name"},
		{refusal(math.NaN()), "NaN"},
		{refusal(cycle), "cycle"},
	} {
		dt.Says(t, test.err, test.says)
	}
}

func roundTrip[T any](t *testing.T, v T) T {
	t.Helper()
	text, err := data.Marshal(v)
	dt.Check(t, err)
	back, err := data.Unmarshal[T](text)
	dt.Check(t, err)
	return back
}

func TestJSONKeeps(t *testing.T) {
	t.Parallel()
	type row struct {
		inner
		Big    uint64
		Bytes  []byte
		Addr   netip.Addr
		Raw    json.RawMessage
		Empty  []int
		hidden int `json:"-"`
	}
	want := row{inner{"<\ufffd> \\ufffd"}, math.MaxUint64, []byte{0xff}, netip.IPv6Loopback(), json.RawMessage(`"\ufffd"`), []int{}, 0}
	if got := roundTrip(t, want); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
	dt.Equal(t, fmt.Sprint(roundTrip(t, map[string]any{"id": int64(1<<62 + 1), "no": nil})), "map[id:4611686018427387905 no:<nil>]")
	at := time.Date(2020, 1, 2, 3, 4, 5, 6, time.FixedZone("", 19800))
	dt.Equal(t, roundTrip(t, at).Format(time.RFC3339Nano), at.Format(time.RFC3339Nano))

	for _, text := range []string{"", "1 2", "1]", "\"\xff\"", "{"} {
		if v, err := data.Unmarshal[any](text); err == nil {
			t.Errorf("%q was read as %v", text, v)
		}
	}
}

// Set members are compared as text, so a value must always encode to the same bytes.
func TestJSONEncodingIsStable(t *testing.T) {
	t.Parallel()
	type row struct {
		Text     string
		Nil      []int
		NilMap   map[string]int
		Sorted   map[int]bool
		Bytes    []byte
		Array    [2]byte
		Floats   []float64
		Duration time.Duration
		Time     time.Time
		Quoted   bool `json:"quoted,string"`
		Omitted  int  `json:",omitempty"`
		Raw      json.RawMessage
		Cyclic   *aliased
	}
	cyclic := &aliased{Name: "\ufffd"}
	cyclic.Self = cyclic
	text, err := data.Marshal(row{
		Text: "<&>\u2028\x00\b\x7f\"é\ufffd", Sorted: map[int]bool{2: true, 10: false}, Bytes: []byte{0xff}, Array: [2]byte{1, 2},
		Floats: []float64{1e21, 1e-7, math.Copysign(0, -1)}, Duration: time.Second, Time: time.Unix(1, 500).UTC(),
		Raw: json.RawMessage(`{ "a": "\u00e9", "a": 1.0 }`), Cyclic: cyclic,
	})
	assert.NoError(t, err)
	assert.Equal(t, text, `{"Text":"<&>\u2028\u0000\b`+"\x7f\\\"é\ufffd"+`","Nil":null,"NilMap":null,"Sorted":{"10":false,"2":true},`+
		`"Bytes":"/w==","Array":[1,2],"Floats":[1e+21,1e-7,-0],"Duration":1000000000,"Time":"1970-01-01T00:00:01.0000005Z",`+
		`"quoted":"false","Raw":{"a":"\u00e9","a":1.0},"Cyclic":{"Name":"`+"\ufffd"+`"}}`)

	const unpairedSurrogate = `"\ud83d"`
	assert.Equal(t, string(roundTrip(t, json.RawMessage(unpairedSurrogate))), unpairedSurrogate)
}

func TestTextSurvivesOrIsRefused(t *testing.T) {
	t.Parallel()
	pieces := rapid.SampledFrom([]string{"a", `\`, "ufffd", "\ufffd", "\xff", "\xe2\x82", "\xac", `"`, "\x00", "\u2028"})
	rapid.Check(t, func(r *rapid.T) {
		s := strings.Join(rapid.SliceOf(pieces).Draw(r, "pieces"), "")
		text, err := data.Marshal(inner{s})
		if (err == nil) != utf8.ValidString(s) {
			r.Fatalf("%q: error %v", s, err)
		}
		if back, _ := data.Unmarshal[inner](text); err == nil && back.Name != s {
			r.Fatalf("%q came back as %q", s, back.Name)
		}
	})
}

func FuzzEnvelope(f *testing.F) {
	f.Add(`1 ID 3 {"a": 1}`)
	f.Add(`1 ID -3 `)
	f.Add(`1 ID 3!! 7`)
	f.Fuzz(func(t *testing.T, text string) {
		e, ok := data.ParseEnvelope(text)
		if again, _ := data.ParseEnvelope(e.String()); ok && (again != e || e.Failures < 0) {
			t.Fatalf("%q: %+v, then %+v", text, e, again)
		}
	})
}

type event struct {
	time.Time
	Name string
}

// optional has an unmarshaller of its own, which restores both fields.
type optional struct {
	time.Time
	Valid bool
}

func (o *optional) UnmarshalJSON(text []byte) error {
	o.Valid = true
	return o.Time.UnmarshalJSON(text)
}

func TestEmbeddedMarshallerDropsNoField(t *testing.T) {
	at := time.Unix(0, 0).UTC()
	_, err := data.Marshal([]*event{{at, "launch"}})
	dt.Says(t, err, "event.Name")
	type reminder struct {
		*time.Time
		Name string
	}
	_, err = data.Marshal(reminder{&at, "launch"})
	dt.Says(t, err, "give its embedded field a name")
	text, err := data.Marshal(optional{at, true})
	dt.Check(t, err)
	dt.Equal(t, text, `"1970-01-01T00:00:00Z"`)
}
