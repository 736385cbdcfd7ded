package codec

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// formatVersion is part of every shape, so that entries in an earlier format are misses.
const formatVersion = 2

// Shape returns a fingerprint of V, for any type, even one that [For] refuses. It changes when a field is added,
// removed, renamed, retyped, moved or given another tag (which other codecs read). It does not depend on the build,
// on package paths or on the names of struct types.
func Shape[V any]() uint64 {
	h := xxhash.NewWithSeed(formatVersion)
	describe(h, reflect.TypeFor[V](), map[reflect.Type]int{})
	return h.Sum64()
}

func describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if n, ok := seen[t]; ok {
		fmt.Fprintf(w, "#%d;", n)
		return
	}
	seen[t] = len(seen)
	// The private fields of these may differ between releases of Go, and their encoding does not.
	for _, known := range []reflect.Type{timeType, locationType.Elem(), bigIntType, addrType} {
		if definedAs(t, known) {
			fmt.Fprintf(w, "%s;", known)
			return
		}
	}
	fmt.Fprintf(w, "%s(", t.Kind())
	if t.Kind() != reflect.Struct {
		// Cents and Euros may both be int64. Type arguments are left out, since they hold package paths.
		name, _, _ := strings.Cut(t.Name(), "[")
		fmt.Fprintf(w, "%s ", name)
	}
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprint(w, t.Len())
		describe(w, t.Elem(), seen)
	case reflect.Map:
		describe(w, t.Key(), seen)
		describe(w, t.Elem(), seen)
	case reflect.Pointer, reflect.Slice:
		describe(w, t.Elem(), seen)
	case reflect.Struct:
		for _, f := range formatsOf(t) {
			fmt.Fprint(w, f.name)
		}
		for i := range t.NumField() {
			f := t.Field(i)
			fmt.Fprintf(w, "%s %t %q ", f.Name, f.Anonymous, f.Tag)
			describe(w, f.Type, seen)
		}
	}
	fmt.Fprint(w, ");")
}
