package protocol

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/testing/assert"
)

var changeGenerator = rapid.Custom(func(t *rapid.T) Change {
	items := rapid.SliceOfN(rapid.String(), 1, 5).Draw(t, "items")
	items = slices.Repeat(items, rapid.SampledFrom([]int{1, 300}).Draw(t, "repeats"))
	return Change{rapid.SampledFrom([]Kind{Keys, Tags}).Draw(t, "kind"), rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "cache"), items}
})

func TestSplittingAndEncodingLoseNoItem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		changes := rapid.SliceOfN(changeGenerator, 1, 4).Draw(t, "changes")
		var merged []Change
		for _, p := range splitChanges(changes) {
			if p.weight > maxRecordWeight+2 {
				t.Fatalf("a part has weight %d", p.weight)
			}
			merged = mergeChanges(merged, assert.Must(decodeChanges(encodeChanges(p.changes)))...)
		}
		if expected := mergeChanges(nil, changes...); !reflect.DeepEqual(merged, expected) {
			t.Fatalf("got %v, expected %v", merged, expected)
		}
	})
}

func FuzzDecode(f *testing.F) {
	payload := encodeChanges([]Change{{Kind: Keys, Cache: "c", Items: []string{"1", "2"}}})
	f.Add(fmt.Sprintf("%016d%013d%08d%s", 7, 0, len(payload), payload))
	f.Add(string(encodeIDs(fmt.Appendf(nil, "%016d", 7), []watermark.ID{1, 2})))
	f.Add(encodeRow(rowContent{opened: []string{strings.Repeat("a", 60)}, finished: []string{strings.Repeat("a", intentIDSize)}}) + payload)
	f.Fuzz(func(t *testing.T, encoded string) {
		if records, err := decodeRecords(encoded); err == nil {
			var log logState
			for _, record := range records {
				log.tail = append(log.tail, record.encodedRecord)
			}
			_, exported := log.exportTail()
			assert.Equal(t, exported, encoded)
		}
		_ = decodeGroups(3, encoded, func(ids []watermark.ID, _ uint64) {
			for _, id := range ids {
				assert.Equal(t, id.Table(), 3)
			}
		})
		if content, err := decodeRow(encoded); err == nil && !reflect.DeepEqual(assert.Must(decodeRow(encodeRow(content))), content) {
			t.Errorf("%+v does not survive encoding", content)
		}
		if format, protocolVersion := ParseFormat(encoded); protocolVersion == version && !strings.HasSuffix(encoded, ",witness=") {
			assert.Equal(t, format.EncodeFormat(), encoded)
		}
		if id, _, _, _, err := decodeIntent(encoded); err == nil {
			assert.Equal(t, len(id), intentIDSize)
		}
		if r, err := decodeReply(slices.Repeat([]string{encoded}, 7), 0); err == nil {
			assert.Equal(t, len(r.marks)%markSize, 0)
		}
	})
}

type noCaches struct{}

func (noCaches) Reset(*View)       {}
func (noCaches) Apply(Change) bool { return true }

func TestPendingInvalidationsAreCachedAgainWhenLocalPositionsCarryOver(t *testing.T) {
	view, change := newView("epoch", 5, new(pendingSet), time.Now()), Change{Kind: Tags, Items: []string{"tag"}}
	for range 1<<localBits + 2 {
		before := view.Position()
		view.applyLocally([]Change{change}, noCaches{}, time.Now())
		assert.Equal(t, view.UnchangedSince(before) || view.Valid(change.appendIDs(nil), before), false)
		assert.Equal(t, view.Valid(change.appendIDs(nil), view.Position()), true)
	}
	before, later := view.Position(), Change{Kind: Keys, Cache: "c", Items: []string{"1"}}
	view.applyRecord(6, []Change{later}, noCaches{}, time.Now())
	assert.Equal(t, view.Valid(later.appendIDs(nil), before), false)
}
