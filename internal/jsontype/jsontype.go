// Package jsontype finds the parts of a Go type that encoding/json would drop from every value.
package jsontype

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"strings"
)

// Options configures Check.
type Options struct {
	// AllowOmitted accepts fields that are tagged json:"-".
	AllowOmitted bool
	// Skip is called once for each type that Check reaches. It reports whether to accept the type without looking
	// inside it, as for one with its own JSON methods.
	Skip func(reflect.Type) bool
}

// Check returns an error that names the first part of t that would not survive a round trip through JSON.
func Check(t reflect.Type, o Options) error {
	return checker{o, map[reflect.Type]bool{}}.checkType(t, t.String())
}

// Implements reports whether t or *t implements the interface I.
func Implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// IsOmitted reports whether field is blank or tagged json:"-".
func IsOmitted(field reflect.StructField) bool {
	return field.Name == "_" || field.Tag.Get("json") == "-"
}

type checker struct {
	Options
	visited map[reflect.Type]bool
}

func (c checker) checkType(t reflect.Type, path string) error {
	if c.visited[t] {
		return nil
	}
	if c.visited[t] = true; c.Skip(t) {
		return nil
	}
	switch t.Kind() {
	case reflect.Map:
		if !isKeyType(t.Key()) {
			return fmt.Errorf("%s has keys of type %s, which JSON cannot hold", path, t.Key())
		}
		return c.checkType(t.Elem(), path+"[]")
	case reflect.Slice, reflect.Array:
		return c.checkType(t.Elem(), path+"[]")
	case reflect.Pointer:
		return c.checkType(t.Elem(), path)
	case reflect.Struct:
		return c.checkFields(t, path, map[string]string{})
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is an interface with methods, which JSON cannot decode", path)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("%s is a %s, which JSON cannot hold", path, t.Kind())
	}
	return nil
}

// checkFields checks the fields of t, and of the structs that it embeds, which all become members of one object.
// pathByName holds the members found so far.
func (c checker) checkFields(t reflect.Type, structPath string, pathByName map[string]string) error {
	for field := range t.Fields() {
		path := structPath + "." + field.Name
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer && field.IsExported() { // the decoder cannot allocate an unexported one
			inner = inner.Elem()
		}
		isEmbedded := (field.Anonymous || field.IsExported() && options == "embed") && inner.Kind() == reflect.Struct
		isIgnored := IsOmitted(field) || !field.IsExported() && !isEmbedded
		switch {
		case field.Name == "_", isIgnored && field.Type.Size() == 0, IsOmitted(field) && c.AllowOmitted:
			continue
		case IsOmitted(field):
			return fmt.Errorf(`%s is tagged json:"-", so JSON would drop it`, path)
		case isIgnored && c.AllowOmitted:
			return fmt.Errorf("%s is unexported, so JSON would drop it: export it, or tag it `json:\"-\"`", path)
		case isIgnored:
			return fmt.Errorf("%s is unexported, so JSON would drop it", path)
		}
		isInlined := isEmbedded && name == ""
		if isInlined {
			name = "," + inner.String() // not a member's name; it detects a struct that is embedded twice, or in itself
		}
		name = cmp.Or(name, field.Name)
		if other, exists := pathByName[name]; exists {
			return fmt.Errorf("%s has the same JSON name as %s, so one would be dropped", path, other)
		}
		pathByName[name] = path
		var err error
		if isInlined {
			err = c.checkFields(inner, path, pathByName)
		} else {
			err = c.checkType(field.Type, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isKeyType reports whether JSON can hold map keys of type t: strings, integers and text marshalers.
func isKeyType(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
