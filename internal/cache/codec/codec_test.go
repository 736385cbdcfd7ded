package codec

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/testing/assert"
)

// makeCopies returns v as a Redis hit and as a local hit would give it.
func makeCopies[V any](t interface{ Fatalf(string, ...any) }, v V) map[string]V {
	c := assert.Must(For[V]())
	b, err := c.Append(nil, &v)
	if err != nil {
		t.Fatalf("encoding a %T: %v", v, err)
	}
	var decoded V
	if err := c.Decode(string(b), &decoded); err != nil {
		t.Fatalf("decoding a %T: %v", v, err)
	}
	for n := range min(len(b), 300) {
		if c.Decode(string(b[:n]), new(V)) == nil {
			t.Fatalf("%d of the %d bytes of a %T were accepted", n, len(b), v)
		}
	}
	return map[string]V{"decoded": decoded, "cloned": assert.Must(c.Clone(&v))}
}

func assertRoundTrip[V any](t interface{ Fatalf(string, ...any) }, values ...V) {
	for _, v := range values {
		for how, got := range makeCopies(t, v) {
			if !reflect.DeepEqual(got, v) {
				t.Fatalf("%s:\n got %#v\nwant %#v", how, got, v)
			}
		}
	}
}

type base struct{ ID int64 }
type extra struct{ Note string }

type user struct {
	base
	*extra
	Password string `json:"-" msgpack:"-"`
	_        int
	noCopy   [0]func() //nolint:unused // it must not get the type refused
}

// MarshalJSON hides the password, and so must not be used.
func (user) MarshalJSON() ([]byte, error) { return []byte("{}"), nil }
func (*user) UnmarshalJSON([]byte) error  { return nil }

type tree struct {
	Name     string
	Children []tree
	Named    map[string]*tree
	Holder   *struct{ Inner tree }
}

type stamped struct {
	time.Time
	By string
}

type date time.Time

type plain struct {
	B    bool
	I    int
	I8   int8
	I16  int16
	I32  int32
	U    uint
	U8   uint8
	U16  uint16
	U32  uint32
	F32  float32
	F64  float64
	S    string
	Raw  []byte
	Arr  [3]int16
	ID   [4]byte
	P    *string
	PP   **int64
	List []struct{ A, B *uint8 }
	Map  map[int8][]string
	Set  map[string]struct{}
	Strs map[string]string
}

func TestPlainValuesSurvive(t *testing.T) {
	assertRoundTrip(t, int64(math.MinInt64), math.MaxInt64, 1<<53+1)
	assertRoundTrip(t, uint64(math.MaxUint64))
	assertRoundTrip(t, "", "\xff\x00用户")
	assertRoundTrip(t, complex(1, -2))
	assertRoundTrip(t, []byte(nil), []byte{}, []byte{0xff})
	assertRoundTrip(t, []int32(nil), []int32{}, []int32{0})
	assertRoundTrip(t, []string(nil), []string{}, []string{""})
	assertRoundTrip(t, map[string]int(nil), map[string]int{}, map[string]int{"": 0})
	assertRoundTrip(t, map[string]string(nil), map[string]string{})
	assertRoundTrip(t, nil, new(0), new(7))
	assertRoundTrip(t, nil, new([]int(nil)), new([]int{}))
	assertRoundTrip(t, struct{}{})
	assertRoundTrip(t, make([]struct{}, 3))
	assertRoundTrip(t, []map[struct{}]struct{}{{{}: {}}, {{}: {}}})
	assertRoundTrip(t, user{}, user{base: base{1}, extra: &extra{"n"}, Password: "secret"})
	assertRoundTrip(t, tree{"a", []tree{{Name: "b"}}, map[string]*tree{"c": {}, "d": nil}, &struct{ Inner tree }{tree{Name: "e"}}})
	rapid.Check(t, func(t *rapid.T) { assertRoundTrip(t, rapid.Make[plain]().Draw(t, "v")) })
}

func TestFloatsKeepTheirBits(t *testing.T) {
	for _, bits := range []uint64{1 << 63, 0x7ff8000000000123, 0x7ff0000000000001, 0xfff0000000000000} {
		for how, got := range makeCopies(t, []float64{math.Float64frombits(bits)}) {
			if math.Float64bits(got[0]) != bits {
				t.Errorf("%s: %x became %x", how, bits, math.Float64bits(got[0]))
			}
		}
	}
}

func TestLibraryTypesSurvive(t *testing.T) {
	noon := time.Date(2024, 7, 1, 12, 0, 0, 5, time.UTC)
	assertRoundTrip(t, stamped{noon, "me"})
	assertRoundTrip(t, date(noon))
	assertRoundTrip(t, decimal.Decimal{}, decimal.RequireFromString("1.500"), decimal.RequireFromString("-123456789012345678901234567890.1"))
	assertRoundTrip(t, decimal.NullDecimal{}, decimal.NewNullDecimal(decimal.New(5, 3)))
	assertRoundTrip(t, nil, big.NewInt(0), big.NewInt(-1), new(big.Int).Lsh(big.NewInt(3), 200))
	assertRoundTrip(t, big.NewRat(-1, 3))
	assertRoundTrip(t, big.NewFloat(1.25).SetMode(big.ToZero))
	assertRoundTrip(t, netip.Addr{}, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("::ffff:10.0.0.1"), netip.MustParseAddr("fe80::1%eth0"))
	assertRoundTrip(t, netip.MustParsePrefix("10.0.0.0/8"))
	assertRoundTrip(t, net.IP{10, 0, 0, 1}, net.IPv4(10, 0, 0, 1))
	assertRoundTrip(t, assert.Must(url.Parse("https://u:@example.com/a%2Fb?#f")), &url.URL{Path: "a:b", User: url.User("u")})
	assertRoundTrip(t, uuid.New())
	assertRoundTrip(t, json.RawMessage(`{ "a": 1 }`))
	assertRoundTrip(t, sql.NullString{String: "kept though invalid"})
	assertRoundTrip(t, sql.NullTime{Time: noon, Valid: true})
	assertRoundTrip(t, sql.Null[[]byte]{V: []byte{}, Valid: true})
}

func TestTimesKeepTheirZone(t *testing.T) {
	assertRoundTrip(t, time.Time{}, time.Unix(1, 2), time.Unix(1, 2).UTC(), time.Date(-5000, 1, 1, 0, 0, 0, 0, time.UTC))
	const layout = time.RFC3339Nano + " MST -07:00:00"
	for _, loc := range []*time.Location{
		time.UTC, time.Local, time.FixedZone("", 8*3600), time.FixedZone("odd", -3723), time.FixedZone("UTC", 0),
		time.FixedZone("Europe/Paris", 60), assert.Must(time.LoadLocation("America/New_York")), assert.Must(time.LoadLocation("Etc/GMT+5")),
	} {
		expected := time.Now().In(loc)
		for how, got := range makeCopies(t, expected) {
			// Half a year on, a named zone has another offset and a fixed one has not.
			if got.Format(layout) != expected.Format(layout) || got.Location().String() != loc.String() ||
				got.AddDate(0, 6, 0).Format(layout) != expected.AddDate(0, 6, 0).Format(layout) {
				t.Errorf("%s: %v became %v", how, expected, got)
			}
		}
		if got := makeCopies(t, loc)["decoded"]; expected.In(got).Format(layout) != expected.Format(layout) {
			t.Errorf("location %v became %v", loc, got)
		}
	}
}

func TestJSONAndDriverValuesSurvive(t *testing.T) {
	assertRoundTrip(t, dynamicSamples)
	assertRoundTrip(t, map[string]any{
		"null": nil, "id": int64(1<<53 + 1), "n": 1, "f": 1.0, "raw": []byte{}, "at": time.Unix(5, 0),
		"list": []any{"a", map[string]any{"deep": []any{}}},
	})
	c, v := assert.Must(For[[]any]()), []any{base{}}
	if _, err := c.Append(nil, &v); err == nil || !strings.Contains(err.Error(), "codec.base") {
		t.Errorf("a struct in an any: %v", err)
	}
}

func getCompileError[V any]() error {
	_, err := For[V]()
	return err
}

func TestRefusalsNameTheField(t *testing.T) {
	type line struct{ OnSave func() }
	type order struct{ Lines []*line }
	for expected, err := range map[string]error{
		"codec.order.Lines[].OnSave is a func": getCompileError[order](),
		".Done is a chan":                      getCompileError[struct{ Done chan int }](),
		"[]error[] is an interface":            getCompileError[[]error](),
		"has keys that hold a pointer":         getCompileError[map[*int]int](),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), "Options.Codec") {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}

func TestEditingACloneLeavesTheOriginal(t *testing.T) {
	type value struct {
		Tree  *tree
		Raw   []byte
		IDs   [1][]int64
		Big   *big.Int
		Rat   *big.Rat
		Doc   map[string]any
		Strs  map[string]string
		Name  *string
		Empty []base
	}
	build := func() value {
		return value{
			&tree{Children: []tree{{Name: "a"}}, Named: map[string]*tree{"b": {}}}, []byte{1}, [1][]int64{{1}},
			big.NewInt(5), big.NewRat(5, 7), map[string]any{"l": []any{[]byte{1}}}, map[string]string{}, new("n"),
			[]base{{1}}[:0],
		}
	}
	original := build()
	c := makeCopies(t, original)["cloned"]
	c.Tree.Children[0].Name, c.Tree.Named["b"].Name, c.Tree.Named["new"] = "x", "x", nil
	c.Raw[0], c.IDs[0][0], c.Strs["x"], *c.Name = 9, 9, "x", "x"
	c.Big.SetInt64(9)
	c.Rat.SetInt64(9)
	c.Doc["l"].([]any)[0].([]byte)[0] = 9
	c.Empty = append(c.Empty, base{9})
	if !reflect.DeepEqual(original, build()) || original.Empty[:1][0].ID != 1 {
		t.Errorf("the original became %#v", original)
	}
}

func TestFlat(t *testing.T) {
	type flat struct {
		At    sql.NullTime
		Price decimal.Decimal
		Net   netip.Prefix
		Names [2]string
	}
	if !Flat[flat]() || !assert.Must(For[flat]()).Flat() {
		t.Error("a row of immutable values is not flat")
	}
	if Flat[*int]() || Flat[[1][]byte]() || Flat[big.Int]() || Flat[any]() || Flat[struct{ m map[int]int }]() {
		t.Error("an editable type is flat")
	}
}

func assertEncodingFails[V any](t *testing.T, v V) {
	t.Helper()
	c := assert.Must(For[V]())
	if b, err := c.Append([]byte("kept"), &v); err == nil || string(b) != "kept" {
		t.Errorf("Append of a %T gave %d bytes and %v", v, len(b), err)
	}
	if _, err := c.Clone(&v); err == nil {
		t.Errorf("a %T was cloned", v)
	}
	c.Size(&v)
}

func TestCyclesAreErrors(t *testing.T) {
	type link struct{ Left, Right *link }
	ring := &link{}
	ring.Left, ring.Right = ring, ring
	assertEncodingFails(t, ring)
	list := []any{nil, nil}
	list[0], list[1] = list, list
	assertEncodingFails(t, list)
	doc := map[string]any{}
	doc["a"], doc["b"] = doc, doc
	assertEncodingFails(t, doc)

	// A cycle is noticed before its payload has been copied thousands of times.
	type heavy struct {
		Payload []byte
		Next    *heavy
	}
	loop := &heavy{Payload: make([]byte, 1<<20)}
	loop.Next = loop
	if used := measureAllocatedBytes(func() { assertEncodingFails(t, loop) }); used > 50<<20 {
		t.Errorf("%d bytes allocated", used)
	}

	shared := &link{}
	assertRoundTrip(t, &link{&link{shared, shared}, &link{&link{shared, shared}, shared}})
	var chain *link
	for range 5000 {
		chain = &link{Left: chain}
	}
	assertRoundTrip(t, chain)
}

func measureAllocatedBytes(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// The cache returns such a value uncached, which it cannot do if encoding it fails.
func TestAValueFarPastTheCachesLimitEncodes(t *testing.T) {
	v := []string{strings.Repeat("x", 70<<20), "more"}
	if _, err := assert.Must(For[[]string]()).Append(nil, &v); err != nil {
		t.Error(err)
	}
}

func TestLyingLengthsAllocateLittle(t *testing.T) {
	type nest []nest
	c := assert.Must(For[nest]())
	garbage := strings.Repeat("\xff\x7f", 20_000) // each level claims 16,382 elements
	var err error
	if used := measureAllocatedBytes(func() { err = c.Decode(garbage, new(nest)) }); err == nil || used > 100*uint64(len(garbage)) {
		t.Errorf("%d bytes allocated, error %v", used, err)
	}
}

func TestSizeCountsWhatIsReferredTo(t *testing.T) {
	kb := strings.Repeat("x", 1000)
	v := tree{Name: kb, Children: []tree{{Name: kb}}, Named: map[string]*tree{kb: {Name: kb}}}
	if got := assert.Must(For[tree]()).Size(&v); got < 4000 || got > 5000 {
		t.Errorf("four strings of 1,000 bytes measure %d", got)
	}
}

func TestShape(t *testing.T) {
	type cents int64
	type row struct{ A, B int64 }
	type renamed struct{ A, B int64 }
	if Shape[row]() != Shape[renamed]() {
		t.Error("the name of a struct type changes its shape")
	}
	seen := map[uint64]int{}
	for i, shape := range []uint64{
		Shape[row](), Shape[*row](), Shape[[]row](), Shape[[2]row](), Shape[[3]row](), Shape[map[string]row](),
		Shape[struct{ B, A int64 }](), Shape[struct{ A, C int64 }](), Shape[struct{ A, B, C int64 }](),
		Shape[struct{ A, B int32 }](), Shape[struct{ A, B cents }](), Shape[struct{ A, B time.Time }](),
		Shape[struct {
			A, B int64 `json:"-"`
		}](),
		Shape[tree](), Shape[func()](), Shape[any](),
	} {
		if j, ok := seen[shape]; ok {
			t.Errorf("types %d and %d have one shape", j, i)
		}
		seen[shape] = i
	}
}

type everything struct {
	Plain   plain
	Tree    *tree
	At      []time.Time
	Zone    *time.Location
	Price   decimal.Decimal
	Addr    netip.Addr
	Doc     map[string]any
	Complx  complex64
	Shared  []*tree
	Order   *domainOrder
	Members []member
}

func FuzzDecode(f *testing.F) {
	c := assert.Must(For[everything]())
	f.Add(assert.Must(c.Append(nil, &everything{})))
	f.Add(assert.Must(c.Append(nil, &everything{
		plain{S: "s", Raw: []byte{1}, P: new("p"), Map: map[int8][]string{1: {"a"}}}, &tree{Children: []tree{{}}},
		[]time.Time{time.Unix(1, 1), time.Unix(1e9, 0).In(assert.Must(time.LoadLocation("Asia/Tokyo")))}, time.FixedZone("z", 1),
		decimal.New(15, -1), netip.IPv6Loopback(), map[string]any{"a": dynamicSamples}, 1i,
		slices.Repeat([]*tree{{Name: "shared"}}, 2), newDomainOrder(), []member{{"ada", "hash"}, {"bob", ""}},
	})))
	f.Fuzz(func(t *testing.T, data []byte) {
		var v everything
		if c.Decode(string(data), &v) != nil {
			return
		}
		// Whatever is accepted is a sound value.
		c.Size(&v)
		again := assert.Must(c.Append(nil, new(assert.Must(c.Clone(&v)))))
		if err := c.Decode(string(again), new(everything)); err != nil || len(again) > len(data)+100 {
			t.Fatalf("%d bytes became %d: %v", len(data), len(again), err)
		}
	})
}
