package codec

import (
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/assert"
)

type row struct {
	ID, Stock          int64
	SKU, Name, Summary string
	Price              float64
	Live               bool
	Created, Updated   time.Time
}

var sampleRow = row{
	123456, 42, "SKU-00123456", "Stoneware storage jar, 1.5 litres", strings.Repeat("Keeps flour dry. ", 10),
	19.9, true, time.Unix(1.7e9, 0).UTC(), time.Unix(1.8e9, 123456000),
}

func TestDecodingARowAllocatesOnlyItsStrings(t *testing.T) {
	c, v := assert.Must(For[row]()), new(row)
	data := string(assert.Must(c.Append(nil, &sampleRow)))
	if n := testing.AllocsPerRun(10, func() { *v = row{}; _ = c.Decode(data, v) }); n != 3 || *v != sampleRow {
		t.Errorf("%v allocations, giving %v", n, *v)
	}
}

func benchmark[V any](b *testing.B, name string, v V) {
	c, out := assert.Must(For[V]()), new(V)
	buf := assert.Must(c.Append(nil, &v))
	data := string(buf)
	for op, run := range map[string]func(){
		"Append": func() { _, _ = c.Append(buf[:0], &v) },
		"Decode": func() { *out = *new(V); _ = c.Decode(data, out) },
		"Clone":  func() { *out, _ = c.Clone(&v) },
	} {
		b.Run(name+"/"+op, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}

func BenchmarkCodec(b *testing.B) {
	rows := make([]row, 100)
	for i := range rows {
		rows[i] = sampleRow
	}
	benchmark(b, "row", sampleRow)
	benchmark(b, "pointer", &sampleRow)
	benchmark(b, "100 rows", rows)
	benchmark(b, "document", map[string]any{"id": 1.0, "name": "jar", "tags": []any{"a", "b"}})
}
