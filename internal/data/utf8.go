package data

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"unicode/utf8"

	"github.com/larder-go/larder/internal/jsontype"
)

var errNotUTF8 = errors.New("text is not UTF-8, and JSON would change it: use []byte")

// checkUTF8 returns an error if encoded, the JSON of value, contains or has replaced invalid UTF-8.
func checkUTF8(value any, encoded []byte) error {
	// The encoder writes U+FFFD for each invalid byte, so most values need no further check.
	if utf8.Valid(encoded) && !bytes.Contains(encoded, []byte("\ufffd")) {
		return nil
	}
	// The strict encoder cannot see a replacement that a MarshalJSON method has already made,
	// and reflection cannot see the text that a method produces. So both check.
	if err := checkStrings(reflect.ValueOf(value), map[reference]bool{}); err != nil {
		return err
	}
	if jsonv2.MarshalWrite(io.Discard, value, marshalOptions, jsontext.AllowInvalidUTF8(false)) != nil {
		return errNotUTF8
	}
	return nil
}

// A reference identifies a pointer, map or slice, to detect cycles.
type reference struct {
	typ     reflect.Type
	address uintptr
	length  int
}

// checkStrings returns an error, naming the field, if a string reachable from v is invalid UTF-8.
func checkStrings(v reflect.Value, visited map[reference]bool) error {
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		r := reference{typ: v.Type(), address: v.Pointer()}
		if kind == reflect.Slice {
			r.length = v.Len()
		}
		if visited[r] {
			return nil
		}
		visited[r] = true
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errNotUTF8
		}
	case reflect.Pointer, reflect.Interface:
		return checkStrings(v.Elem(), visited)
	case reflect.Slice, reflect.Array, reflect.Map:
		for key, element := range v.Seq2() {
			if err := cmp.Or(checkStrings(key, visited), checkStrings(element, visited)); err != nil {
				return err
			}
		}
	case reflect.Struct:
		for f, field := range v.Fields() {
			// An unexported pointer or map may lead to shared state, which needs its lock.
			if jsontype.IsOmitted(f) || !f.IsExported() && !f.Anonymous && field.Kind() != reflect.String {
				continue
			}
			if err := checkStrings(field, visited); err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
		}
	}
	return nil
}
