package keytext

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

type page struct{ Size, Number uint8 }

type compound struct {
	Tenant string
	Page   page
	Words  [2]string
	ID     int16
	Live   bool
	Hash   [3]byte
}

func mustCompile[K comparable](t testing.TB) *Type[K] {
	t.Helper()
	kt, err := For[K]()
	if err != nil {
		t.Fatal(err)
	}
	return kt
}

func expect[K comparable](t *testing.T, k K, want string) {
	t.Helper()
	kt := mustCompile[K](t)
	if got := string(kt.Append(nil, k)); got != want {
		t.Errorf("%#v is written %q, want %q", k, got, want)
	}
	if back, ok := kt.Parse(want); !ok || back != k {
		t.Errorf("Parse(%q) = %#v, %t", want, back, ok)
	}
	buf := make([]byte, 0, 256)
	if n := testing.AllocsPerRun(10, func() { kt.Append(buf, k) }); n != 0 {
		t.Errorf("%#v: %v allocations", k, n)
	}
}

// Changing any of these would stop old and new binaries from invalidating each other.
func TestTextIsFixed(t *testing.T) {
	expect(t, int8(-7), "-7")
	expect(t, int32(-7), "-7")
	expect(t, int64(math.MinInt64), "-9223372036854775808")
	expect(t, uint64(math.MaxUint64), "18446744073709551615")
	expect(t, true, "true")
	expect(t, "", "")
	expect(t, "用户:a,b +c\xff", "用户:a,b +c\xff")
	expect(t, "{50%}\r\n", "%7B50%25%7D%0D%0A")
	expect(t, uuid.MustParse("123e4567-e89b-12d3-a456-426614174000"), "123e4567-e89b-12d3-a456-426614174000")
	expect(t, struct{}{}, "")
	expect(t, struct{ a, b int }{1, 2}, "a=1,b=2")
	expect(t, struct{ b, a int32 }{2, 1}, "a=1,b=2")
	expect(t, compound{"a,ID=1", page{20, 3}, [2]string{"x", ""}, -1, true, [3]byte{1, 2, 255}},
		"Hash=0102ff,ID=-1,Live=true,Page.Number=3,Page.Size=20,Tenant=a%2CID=1,Words.0=x,Words.1=")
}

func TestParseRejectsOtherSpellings(t *testing.T) {
	for _, text := range []string{"", "+1", "01", "-0", "128", "1 ", "1,2", "x"} {
		if k, ok := mustCompile[int8](t).Parse(text); ok {
			t.Errorf("Parse(%q) = %d", text, k)
		}
	}
	for _, text := range []string{"{", "%", "%41", "%7b", "\n"} {
		if k, ok := mustCompile[string](t).Parse(text); ok {
			t.Errorf("Parse(%q) = %q", text, k)
		}
	}
}

func refusal[K comparable]() error {
	_, err := For[K]()
	return err
}

func TestRefusals(t *testing.T) {
	for want, err := range map[string]error{
		"float64":                refusal[float64](),
		".Owner is of kind ptr":  refusal[struct{ Owner *int }](),
		".In.V is of kind inter": refusal[struct{ In struct{ V any } }](),
		".Day is a time":         refusal[struct{ Day time.Time }](),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// A text that parses back to its key belongs to no other key.
func TestEveryKeyComesBack(t *testing.T) {
	kt := mustCompile[compound](t)
	rapid.Check(t, func(t *rapid.T) {
		k := rapid.Make[compound]().Draw(t, "key")
		k.Words[0] = rapid.StringOf(rapid.RuneFrom([]rune(",=%{}2C"))).Draw(t, "word")
		text := string(kt.Append(nil, k))
		if back, ok := kt.Parse(text); !ok || back != k || strings.ContainsAny(text, "{}") {
			t.Fatalf("%q came back as %#v, %t", text, back, ok)
		}
	})
}

func FuzzParse(f *testing.F) {
	kt, strs := mustCompile[compound](f), mustCompile[string](f)
	f.Add(string(kt.Append(nil, compound{Tenant: "a,{b}"})))
	f.Fuzz(func(t *testing.T, text string) {
		kt.Parse(text)
		if back, ok := strs.Parse(string(strs.Append(nil, text))); !ok || back != text {
			t.Fatalf("%q came back as %q, %t", text, back, ok)
		}
	})
}
