package record

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/testing/assert"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte("value"), uint64(7), uint8(2), uint16(0))
	f.Add(bytes.Repeat([]byte("ab"), CompressFrom), uint64(1<<63), uint8(0), uint16(60))
	f.Fuzz(func(t *testing.T, value []byte, n uint64, deps uint8, at uint16) {
		want := Header{Epoch: n, Shape: n + 1, Position: n + 2, Loaded: int64(n + 3), Due: int64(n + 4), Expires: int64(n + 5), Absent: n%2 == 0}
		for i := range deps {
			want.Deps = append(want.Deps, watermark.ID(n)+watermark.ID(i))
		}
		tags := []string{"", string(value[:min(len(value), 255)])}
		if want.Tags = Names("").With(tags); !reflect.DeepEqual(want.Tags.List(), tags) {
			t.Fatalf("tags came back as %q", want.Tags.List())
		}
		b := Encode(&want, value)
		var got Header
		if v, ok := Decode(string(b), &got); !ok || v != string(value) || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %q, %v", got, v, ok)
		}
		b[int(at)%len(b)] ^= 1
		if _, ok := Decode(string(b), &got); ok || IsToken(string(b)) {
			t.Fatal("a changed bit went unnoticed")
		}
	})
}

// FuzzDecode gives its input a right checksum, to reach what is behind that.
func FuzzDecode(f *testing.F) {
	f.Add(Encode(&Header{Deps: []watermark.ID{1}}, make([]byte, CompressFrom))[idSize:])
	f.Add(bytes.Repeat([]byte{0xff}, fixedSize))
	f.Fuzz(func(t *testing.T, body []byte) {
		b := append(binary.LittleEndian.AppendUint64([]byte{entryMark}, xxhash.Sum64(body)), body...)
		var h Header
		if v, ok := Decode(string(b), &h); ok && (len(v) > max(MaxValue, len(b)) || 8*len(h.Deps) > len(b)) {
			t.Fatalf("%d bytes gave a value of %d and %d dependencies", len(b), len(v), len(h.Deps))
		}
	})
}

func TestOnlyValuesThatShrinkToAThirdAreCompressed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var rows, numbers []byte
	for len(numbers) < 4*CompressFrom {
		rows = fmt.Appendf(rows, `{"id":%d,"status":"shipped","country":"Portugal","currency":"EUR"},`, random.IntN(100))
		numbers = fmt.Appendf(numbers, "order %d ", random.Uint32())
	}
	assert.Equal(t, len(Encode(&Header{}, rows)) < len(rows)/3, true)
	assert.Equal(t, len(Encode(&Header{}, numbers)), fixedSize+len(numbers))
}

func FuzzDecodeDeps(f *testing.F) {
	f.Add([]byte("junk"), uint8(3), uint16(fixedSize+20))
	f.Add([]byte{}, uint8(2), uint16(1000))
	f.Fuzz(func(t *testing.T, junk []byte, depCount uint8, prefixSize uint16) {
		DecodeDeps(string(append([]byte{entryMark}, junk...)))
		var header Header
		for index := range depCount {
			header.Deps = append(header.Deps, watermark.ID(index))
		}
		entry := string(Encode(&header, junk))
		prefix := entry[:min(max(int(prefixSize), fixedSize), len(entry))]
		expected := header.Deps[:min(int(depCount), (len(prefix)-fixedSize)/8)]
		deps, isComplete := DecodeDeps(prefix)
		if !slices.Equal(deps, expected) || isComplete != (len(expected) == int(depCount)) {
			t.Errorf("got %v and %t, expected %v", deps, isComplete, expected)
		}
	})
}
