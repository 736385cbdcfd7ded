package codec

import (
	"encoding"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"reflect"

	"github.com/larder-go/larder/internal/jsontype"
)

// JSON is a Custom codec that uses encoding/json.
type JSON[V any] struct{}

func (JSON[V]) Name() string { return "json" }

func (JSON[V]) Marshal(v V) ([]byte, error) { return json.Marshal(&v) }

func (JSON[V]) Unmarshal(data []byte) (v V, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

// checkJSONType returns an error that names the first part of t that encoding/json would drop from every value.
// Losses that depend on the value, or on a type's own methods, are found by Verified.Encode.
func checkJSONType(t reflect.Type) error {
	if err := jsontype.Check(t, jsontype.Options{Skip: hasJSONMethods}); err != nil {
		return fmt.Errorf("larder.JSON: %w: remove Options.Codec to use the built-in encoding, or change the type", err)
	}
	return nil
}

func hasJSONMethods(t reflect.Type) bool {
	return jsontype.Implements[json.Unmarshaler](t) || jsontype.Implements[jsonv2.UnmarshalerFrom](t) ||
		jsontype.Implements[encoding.TextUnmarshaler](t)
}
