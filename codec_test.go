package larder_test

import (
	"context"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

func TestNewRefusesJSONForUnexportedFields(t *testing.T) {
	t.Parallel()
	type account struct{ balance int }
	options := constant[int](func() account { return account{5} })
	options.Codec = larder.JSON[account]()
	_, err := larder.New(newRig(t, "").node(), "accounts", options)
	assert.ErrorContains(t, err, "accounts", "account.balance is unexported")
}

func TestCodecCachesOnlyValuesThatItPreserves(t *testing.T) {
	type row struct{ Extra any }
	load := func(_ context.Context, key int) (row, error) {
		return []row{{map[string]any{"n": 1.5}}, {map[string]any{"n": 1}}, {map[string]any{"s": "a\xffb"}}}[key], nil
	}
	everywhere(t, func(t *testing.T, r *rig) {
		a, b := pair(r, larder.Options[int, row]{Load: load, Codec: larder.JSON[row]()})
		for key := range 3 {
			for _, c := range []*larder.Cache[int, row]{a, a, b, b} {
				actual := assert.Must(c.Get(t.Context(), key))
				if expected := assert.Must(load(t.Context(), key)); !reflect.DeepEqual(actual, expected) {
					t.Fatalf("key %d: got %#v, expected %#v", key, actual, expected)
				}
				clear(actual.Extra.(map[string]any))
			}
		}
		assert.WaitUntil(t, "key 0 is a hit", func() bool { return tierOf(t, b, 0) != larder.Loader })
		assert.Equal(t, tierOf(t, b, 1), larder.Loader)
	})
}

type taggedRow struct {
	ID   int
	Shop *string `json:"-"`
}

// omittingCodec drops taggedRow.Shop on purpose.
type omittingCodec struct{}

func (omittingCodec) Name() string                        { return "omitting" }
func (omittingCodec) Equal(a, b taggedRow) bool           { return a.ID == b.ID }
func (omittingCodec) Marshal(v taggedRow) ([]byte, error) { return json.Marshal(v) }

func (omittingCodec) Unmarshal(data []byte) (v taggedRow, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

func TestTagsMayReadAFieldThatTheCodecOmits(t *testing.T) {
	r := onRedis(t)
	r.size = -1
	client := r.node()
	c := cacheOn(r, client, "c", larder.Options[int, taggedRow]{
		Load:  func(context.Context, int) (taggedRow, error) { return taggedRow{1, new("north")}, nil },
		Tags:  func(_ int, v taggedRow) []string { return []string{*v.Shop} },
		Codec: omittingCodec{},
	})
	assert.WaitUntil(t, "Redis has the entry", func() bool { return tierOf(t, c, 1) == larder.Redis })
	assert.NoError(t, client.InvalidateTags(t.Context(), "north"))
	assert.Equal(t, tierOf(t, c, 1), larder.Loader)
}
