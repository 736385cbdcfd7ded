package data_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/testing/assert"
)

type oldItem struct{ ID, Count int }

type oldCart struct {
	User   string             `json:",omitempty"`
	Items  []oldItem          `json:",omitempty"`
	Saved  map[string]oldItem `json:",omitempty"`
	Chosen *oldItem           `json:",omitempty"`
}

func modifyJSON[T any](stored string, change func(*T)) (string, error) {
	revision, err := data.NewRevision[T](stored)
	if err != nil {
		return "", err
	}
	change(&revision.Value)
	return revision.Marshal()
}

func TestRevisionPreservesUnknownMembers(t *testing.T) {
	t.Parallel()
	const (
		first  = `{"ID":1,"Count":1,"Gift":true}`
		second = `{"ID":2,"Count":1,"Note":"<é>"}`
		items  = `{"Items":[` + first + `,` + second + `]}`
	)
	for name, test := range map[string]struct {
		stored   string
		change   func(*oldCart)
		expected string
	}{
		"top level":    {`{"User":"a","MFA":true,"N":12345678901234567890.0}`, func(c *oldCart) { c.User = "b" }, `{"User":"b","MFA":true,"N":12345678901234567890.0}`},
		"cleared":      {` { "user" : "a" , "MFA" : [ 1 ] } `, func(c *oldCart) { c.User = "" }, `{"MFA":[ 1 ]}`},
		"other case":   {`{"chosen":` + first + `}`, func(c *oldCart) { c.Chosen.Count++ }, `{"Chosen":{"ID":1,"Count":2,"Gift":true}}`},
		"parent unset": {`{"Chosen":` + first + `}`, func(c *oldCart) { c.Chosen = nil }, `{}`},
		"map":          {`{"Saved":{"A":` + first + `,"a":` + second + `}}`, func(c *oldCart) { delete(c.Saved, "A") }, `{"Saved":{"a":` + second + `}}`},
		"append":       {items, func(c *oldCart) { c.Items = append(c.Items, oldItem{3, 1}) }, `{"Items":[` + first + `,` + second + `,{"ID":3,"Count":1}]}`},
		"prepend":      {items, func(c *oldCart) { c.Items = slices.Insert(c.Items, 0, oldItem{3, 1}) }, `{"Items":[{"ID":3,"Count":1},` + first + `,` + second + `]}`},
		"remove":       {items, func(c *oldCart) { c.Items = c.Items[1:] }, `{"Items":[` + second + `]}`},
		"reorder":      {items, func(c *oldCart) { slices.Reverse(c.Items) }, `{"Items":[` + second + `,` + first + `]}`},
		"edit":         {items, func(c *oldCart) { c.Items[0].Count = 5 }, `{"Items":[{"ID":1,"Count":5,"Gift":true},` + second + `]}`},
	} {
		if actual, err := modifyJSON(test.stored, test.change); err != nil || actual != test.expected {
			t.Errorf("%s: got %s and %v, expected %s", name, actual, err, test.expected)
		}
	}
	_, err := modifyJSON(items, func(c *oldCart) { c.Items = []oldItem{{2, 5}} })
	assert.ErrorContains(t, err, "cannot be matched")
}

// renamed reads the member "Login" of an earlier release as User.
type renamed struct{ User string }

func (r *renamed) UnmarshalJSON(text []byte) error {
	var both struct{ User, Login string }
	err := json.Unmarshal(text, &both)
	if r.User = both.User; both.Login != "" {
		r.User = both.Login
	}
	return err
}

func TestRevisionDropsMigratedMember(t *testing.T) {
	t.Parallel()
	actual, err := modifyJSON(`{"Login":"a","MFA":true}`, func(r *renamed) { r.User = "b" })
	assert.NoError(t, err)
	assert.Equal(t, actual, `{"User":"b","MFA":true}`)
}

// One list operation by an older release has the same result as by the newer one.
func TestRevisionMatchesNewerRelease(t *testing.T) {
	t.Parallel()
	type newItem struct{ ID, Count, Price int }
	rapid.Check(t, func(r *rapid.T) {
		var expected []newItem
		for id, price := range rapid.SliceOfN(rapid.Int(), 1, 8).Draw(r, "prices") {
			expected = append(expected, newItem{id, 1, price})
		}
		revision := assert.Must(data.NewRevision[[]oldItem](assert.Must(data.Marshal(expected))))
		index := rapid.IntRange(0, len(expected)-1).Draw(r, "index")
		switch rapid.SampledFrom([]string{"insert", "delete", "edit", "swap"}).Draw(r, "operation") {
		case "insert":
			revision.Value, expected = slices.Insert(revision.Value, index, oldItem{ID: 99}), slices.Insert(expected, index, newItem{ID: 99})
		case "delete":
			revision.Value, expected = slices.Delete(revision.Value, index, index+1), slices.Delete(expected, index, index+1)
		case "edit":
			revision.Value[index].Count, expected[index].Count = 7, 7
		case "swap":
			revision.Value[0], revision.Value[index] = revision.Value[index], revision.Value[0]
			expected[0], expected[index] = expected[index], expected[0]
		}
		if actual := assert.Must(data.Unmarshal[[]newItem](assert.Must(revision.Marshal()))); !slices.Equal(actual, expected) {
			r.Fatalf("got %v, expected %v", actual, expected)
		}
	})
}

// Whatever was stored, the result decodes to the changed value.
func FuzzRevision(f *testing.F) {
	f.Add(`{"user":"a","X":{"y":[1]},"Items":[{"ID":1,"Z":2},null],"Saved":{"k":{"id":1,"ID":2}},"Chosen":null}`)
	f.Fuzz(func(t *testing.T, stored string) {
		revision, err := data.NewRevision[oldCart](stored)
		if err != nil {
			return
		}
		revision.Value.User, revision.Value.Items = "b", append(revision.Value.Items, oldItem{ID: -7})
		text, err := revision.Marshal()
		assert.NoError(t, err)
		actual := assert.Must(data.Unmarshal[oldCart](text))
		if !reflect.DeepEqual(roundTrip(t, actual), roundTrip(t, revision.Value)) {
			t.Fatalf("%s became %s", stored, text)
		}
	})
}
