package data

import (
	"bytes"
	"encoding"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"unicode/utf8"

	"github.com/larder-go/larder/internal/jsontype"
)

// marshalOptions is encoding/json's format without HTML escaping, as other languages write it.
// It must not change: set members are compared as text.
var marshalOptions = jsonv2.JoinOptions(json.DefaultOptionsV1(), jsontext.EscapeForHTML(false))

// Marshal returns v as JSON, or an error if Unmarshal would not give v back.
func Marshal[T any](v T) (string, error) {
	shape := shapeOf(reflect.TypeFor[T]())
	if shape.err != nil {
		return "", shape.err
	}
	encoded, err := jsonv2.Marshal(&v, marshalOptions)
	if err != nil {
		return "", err
	}
	if err := checkUTF8(&v, encoded); err != nil {
		return "", err
	}
	if shape.dynamic || shape.embeds {
		if err := checkValue(reflect.ValueOf(&v).Elem(), false); err != nil {
			return "", err
		}
	}
	return string(encoded), nil
}

// Unmarshal reads JSON. A number in an interface becomes a json.Number, which
// keeps every digit.
func Unmarshal[T any](text string) (T, error) {
	var v, zero T
	shape := shapeOf(reflect.TypeFor[T]())
	if shape.err != nil {
		return zero, shape.err
	}
	if !utf8.ValidString(text) {
		return zero, fmt.Errorf("%.100q is not UTF-8", text)
	}
	if err := decode([]byte(text), &v, shape.dynamic); err != nil {
		return zero, fmt.Errorf("reading %.100q as %v: %w", text, reflect.TypeFor[T](), err)
	}
	return v, nil
}

func decode(text []byte, into any, dynamic bool) error {
	if !dynamic {
		return json.Unmarshal(text, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the value")
	}
	return nil
}

// CheckType refuses a type of which JSON would drop a part, naming the part.
func CheckType[T any]() error { return shapeOf(reflect.TypeFor[T]()).err }

type shape struct {
	err     error
	dynamic bool // it holds an interface
	embeds  bool // it holds a struct for which embedsMarshaler is true
}

var shapes sync.Map // reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if s, ok := shapes.Load(t); ok {
		return s.(*shape)
	}
	s := &shape{}
	s.err = jsontype.Check(t, jsontype.Options{AllowOmitted: true, Skip: func(part reflect.Type) bool {
		s.dynamic = s.dynamic || part.Kind() == reflect.Interface
		s.embeds = s.embeds || embedsMarshaler(part)
		return marshals(part)
	}})
	shapes.Store(t, s)
	return s
}

func marshals(t reflect.Type) bool {
	return jsontype.Implements[json.Marshaler](t) || jsontype.Implements[jsonv2.MarshalerTo](t) ||
		jsontype.Implements[encoding.TextMarshaler](t) || jsontype.Implements[encoding.TextAppender](t)
}

// embedsMarshaler reports whether t may have its marshaller from one of several
// fields, as a struct that embeds time.Time does. That writes only the one field.
func embedsMarshaler(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() < 2 || !marshals(t) {
		return false
	}
	for f := range t.Fields() {
		if lendsMarshaler(f) {
			return true
		}
	}
	return false
}

func lendsMarshaler(f reflect.StructField) bool {
	return f.Anonymous && (marshals(f.Type) || f.Type.Kind() == reflect.Pointer && marshals(f.Type.Elem()))
}

// checkKept tries it out, since reflection cannot tell a promoted method from a type's own.
func checkKept(v reflect.Value) (err error) {
	if !v.CanInterface() {
		return nil // an unexported embedded struct, whose method the outer type does not use
	}
	defer func() {
		if p := recover(); p != nil { // the decoder calls a method through a nil embedded pointer
			err = fmt.Errorf("JSON cannot give back a %v: give its embedded field a name: %v", v.Type(), p)
		}
	}()
	sent, back := reflect.New(v.Type()), reflect.New(v.Type())
	sent.Elem().Set(v)
	text, err := json.Marshal(sent.Interface())
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, back.Interface()); err != nil {
		return err
	}
	for f, field := range v.Fields() {
		if !f.IsExported() || jsontype.IsOmitted(f) || lendsMarshaler(f) {
			continue
		}
		if !field.IsZero() && back.Elem().FieldByIndex(f.Index).IsZero() {
			return fmt.Errorf("JSON would drop %v.%s, as an embedded field's marshaller writes the whole struct: give that field a name", v.Type(), f.Name)
		}
	}
	return nil
}

// checkValue walks a value that has been encoded, and so has no cycle. Within
// an interface it is untyped: nothing tells the decoder what it was.
func checkValue(v reflect.Value, untyped bool) error {
	t := v.Type()
	custom := marshals(t)
	binary := t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	numbered := t.Kind() == reflect.Map && t.Key().Kind() != reflect.String
	if untyped && (custom || binary || numbered || t.Kind() == reflect.Struct) {
		return fmt.Errorf("a %v in an interface would come back from JSON as something else: give the field that type", t)
	}
	if embedsMarshaler(t) {
		if err := checkKept(v); err != nil {
			return err
		}
	}
	if custom || binary {
		return nil
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return checkValue(v.Elem(), untyped || v.Kind() == reflect.Interface)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for key, element := range v.Seq2() {
			if err := checkValue(key, untyped); err != nil {
				return err
			}
			if err := checkValue(element, untyped); err != nil {
				return err
			}
		}
	case reflect.Struct:
		for f, field := range v.Fields() {
			if jsontype.IsOmitted(f) {
				continue
			}
			if err := checkValue(field, untyped); err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
		}
	}
	return nil
}
