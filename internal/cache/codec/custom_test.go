package codec

import (
	"bytes"
	"database/sql"
	"encoding/gob"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/shopspring/decimal"
	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/testing/assert"
)

func getJSONTypeError[V any]() error {
	_, err := NewVerified(JSON[V]{})
	return err
}

//nolint:unused // the fields and tags are deliberately invalid for JSON
func TestJSONRefusesTypesThatLoseData(t *testing.T) {
	type account struct{ balance int }
	type login struct {
		Hash string `json:"-"`
	}
	type duplicate struct {
		A int `json:"B"`
		B int
	}
	type shadowed struct {
		base
		ID string
	}
	type left struct{ base }
	type right struct{ base }
	type diamond struct {
		left
		right
	}
	for expected, err := range map[string]error{
		"[][].balance is unexported":                   getJSONTypeError[map[string][]*account](),
		".account.balance is unexported":               getJSONTypeError[struct{ account }](),
		".extra is unexported":                         getJSONTypeError[struct{ *extra }](),
		`codec.login.Hash is tagged json:"-"`:          getJSONTypeError[login](),
		".B has the same JSON name as codec.duplicate": getJSONTypeError[duplicate](),
		"same JSON name as codec.shadowed.base.ID":     getJSONTypeError[shadowed](),
		".right.base has the same JSON name":           getJSONTypeError[diamond](),
		".Cause is an interface":                       getJSONTypeError[struct{ Cause error }](),
		".OnSave is a func":                            getJSONTypeError[struct{ OnSave func() }](),
		"is a complex128":                              getJSONTypeError[complex128](),
		"has keys of type codec.base":                  getJSONTypeError[map[base]int](),
	} {
		assert.ErrorContains(t, err, expected, "remove Options.Codec")
	}
}

func getEncodeError[V any](custom Custom[V], v V) error {
	_, _, err := assert.Must(NewVerified(custom)).Encode(nil, v)
	return err
}

func getJSONError[V any](v V) error { return getEncodeError(JSON[V]{}, v) }

// entity's Equal compares identity, and its MarshalJSON omits Email.
type entity struct {
	ID    int
	Email string
}

func (e entity) Equal(other entity) bool      { return e.ID == other.ID }
func (e entity) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]int{"ID": e.ID}) }

type entityList []entity

func (l entityList) Equal(other entityList) bool { return len(l) == len(other) }

func TestJSONReportsValuesThatItChanges(t *testing.T) {
	type document struct{ Extra any }
	type optional struct {
		Count **int
	}
	paris := time.Date(2024, 7, 1, 0, 0, 0, 0, assert.Must(time.LoadLocation("Europe/Paris")))
	for _, test := range []struct {
		expected string
		err      error
	}{
		{"[]string[] differs", getJSONError([]string{"secret\xff"})},
		{"map[string]int[key] differs", getJSONError(map[string]int{"secret\xff": 1})},
		{"document.Extra differs", getJSONError(document{int64(1<<53 + 1)})},
		{"document.Extra[] differs", getJSONError(document{map[string]any{"secret": 1}})},
		{"document.Extra differs", getJSONError(document{base{1}})},
		{"optional.Count differs", getJSONError(optional{Count: new(*int)})},
		{"stamped.By differs", getJSONError(stamped{time.Unix(1, 0).UTC(), "secret"})},
		{"entity.Email differs", getJSONError(entity{1, "secret"})},
		{"entityList[].Email differs", getJSONError(entityList{{1, "secret"}})},
		{"time.Time differs", getJSONError(paris)},
		{" differs", getJSONError(json.RawMessage(`{"a": 1}`))},
		{"Marshal: ", getJSONError(math.NaN())},
	} {
		assert.ErrorContains(t, test.err, `codec "json"`, test.expected)
		if strings.Contains(test.err.Error(), "secret") {
			t.Errorf("the error contains the value's data: %v", test.err)
		}
	}
}

func TestJSONAcceptsValuesThatItPreserves(t *testing.T) {
	type row struct {
		base
		Created  time.Time
		Price    decimal.Decimal
		Total    *big.Int
		Note     sql.NullString
		Key      uuid.UUID
		Address  net.IP
		Networks map[netip.Prefix]bool
		Tags     []string `json:",omitempty"`
		Extra    any
		Tree     *tree
	}
	assert.NoError(t, getJSONError(row{}))
	assert.NoError(t, getJSONError(row{
		base{1}, time.Now(), decimal.RequireFromString("1.10"), big.NewInt(7), sql.NullString{Valid: true}, uuid.New(),
		net.IP{10, 0, 0, 1}, map[netip.Prefix]bool{netip.MustParsePrefix("10.0.0.0/8"): true}, []string{},
		map[string]any{"n": 1.5, "list": []any{nil, "a"}}, &tree{Children: []tree{{Name: "a"}}},
	}))
}

func TestJSONFailsExactlyWhenAValueChanges(t *testing.T) {
	type row struct {
		Text  string
		Count *int64
	}
	verified := assert.Must(NewVerified(JSON[row]{}))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
		original := row{text.Draw(t, "text"), rapid.Ptr(rapid.Int64(), true).Draw(t, "count")}
		_, decoded, err := verified.Encode(nil, original)
		if isEqual := reflect.DeepEqual(decoded, original); isEqual != (err == nil) {
			t.Fatalf("%+v decoded as %+v, with error %v", original, decoded, err)
		}
	})
}

type gobCodec[V any] struct{}

func (gobCodec[V]) Name() string { return "gob" }

func (gobCodec[V]) Marshal(v V) ([]byte, error) {
	var buffer bytes.Buffer
	err := gob.NewEncoder(&buffer).Encode(v)
	return buffer.Bytes(), err
}

func (gobCodec[V]) Unmarshal(data []byte) (v V, err error) {
	err = gob.NewDecoder(bytes.NewReader(data)).Decode(&v)
	return v, err
}

type settings struct {
	Name    string
	Enabled *bool
	memo    string
}

// settingsCodec declares that only the name matters.
type settingsCodec struct{ gobCodec[settings] }

func (settingsCodec) Equal(a, b settings) bool { return a.Name == b.Name }

func TestCustomCodecsAreVerified(t *testing.T) {
	assert.NoError(t, getEncodeError(gobCodec[settings]{}, settings{Name: "a", Enabled: new(true)}))
	assert.ErrorContains(t, getEncodeError(gobCodec[settings]{}, settings{Enabled: new(false)}), "settings.Enabled differs")
	assert.ErrorContains(t, getEncodeError(gobCodec[settings]{}, settings{memo: "a"}), "settings.memo differs")
	assert.ErrorContains(t, getEncodeError(gobCodec[*settings]{}, nil), `codec "gob" panicked`)
	assert.NoError(t, getEncodeError(settingsCodec{}, settings{memo: "a"}))
}

// identityCodec returns its argument without copying it.
type identityCodec struct{}

func (identityCodec) Name() string                          { return "identity" }
func (identityCodec) Marshal(v []byte) ([]byte, error)      { return v, nil }
func (identityCodec) Unmarshal(data []byte) ([]byte, error) { return data, nil }

func TestCustomCodecResultsShareNoMemory(t *testing.T) {
	verified, original := assert.Must(NewVerified(identityCodec{})), []byte("a")
	encoded, decoded, err := verified.Encode(nil, original)
	assert.NoError(t, err)
	clone := assert.Must(verified.Clone(decoded))
	original[0], decoded[0], clone[0] = 'x', 'y', 'z'
	assert.Equal(t, string(encoded)+string(original)+string(decoded)+string(clone), "axyz")
}
