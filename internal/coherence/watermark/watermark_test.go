package watermark

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAWatermarkIsNeverTooLowAndIsExactUntilItIsDropped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set, id := NewSet(0), CacheTable("c")
		table, expected, now := set.Table(id), [4]uint64{}, time.Unix(1, 0)
		table.Track()
		for position := range uint64(rapid.IntRange(1, 30).Draw(t, "steps")) {
			switch step := rapid.IntRange(0, 6).Draw(t, "step"); step {
			case 4:
				table.SetAll(position + 1)
				expected = [4]uint64{position + 1, position + 1, position + 1, position + 1}
			case 5, 6:
				now = now.Add(time.Minute)
				table.Expire(now, 2*time.Minute)
			default:
				table.Set([]ID{id.Item(uint64(step))}, position+1)
				expected[step] = position + 1
			}
			for item, last := range expected {
				ids := []ID{id.Item(uint64(item))}
				if actual, _ := set.Get(ids[0]); actual != max(last, table.Floor()) || !set.Valid(ids, actual) || last > 0 && set.Valid(ids, last-1) {
					t.Fatalf("item %d has watermark %d, expected %d above floor %d", item, actual, last, table.Floor())
				}
			}
		}
		table.Expire(now.Add(time.Hour), time.Minute)
		table.Expire(now.Add(2*time.Hour), time.Minute)
		if _, watermarks := table.Export(); len(watermarks) > 0 {
			t.Fatalf("%v outlived their retention", watermarks)
		}
	})
}
