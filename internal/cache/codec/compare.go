package codec

import (
	"math"
	"reflect"
	"time"
	"unsafe"
)

// findDifference compares a value with the result of marshalling and unmarshalling it. If they differ, it returns
// the path of the first difference, such as ".Lines[].Price". Paths contain no map keys, because they are logged.
//
// Unlike reflect.DeepEqual, it accepts the differences that nearly every format introduces: nil for empty, no
// monotonic clock reading, and another name for a zone. A type's own Equal or Cmp method may accept a difference
// in its unexported fields. It cannot accept one in an exported field, since such a method often compares only IDs.
func findDifference(original, decoded reflect.Value) (path string, found bool) {
	c := comparison{pointerResults: map[[2]unsafe.Pointer]difference{}}
	d := c.compare(original, decoded)
	return d.path, d.found
}

// isIdentical is findDifference, except that no Equal or Cmp method can accept a difference.
func isIdentical(original, decoded reflect.Value) bool {
	c := comparison{pointerResults: map[[2]unsafe.Pointer]difference{}, ignoresMethods: true}
	return !c.compare(original, decoded).found
}

// A difference is the result of a comparison. Its zero value means equal.
type difference struct {
	found bool
	path  string
}

func differenceIf(found bool) difference { return difference{found: found} }

func (d difference) prefix(step string) difference {
	const maxPathLength = 200
	if len(d.path) < maxPathLength {
		d.path = step + d.path
	}
	return d
}

type comparison struct {
	pointerResults map[[2]unsafe.Pointer]difference // a pair counts as equal while it is being compared
	depth          int
	ignoresMethods bool
}

func (c *comparison) compare(a, b reflect.Value) difference {
	c.depth++
	defer func() { c.depth-- }()
	if c.depth > maxDepth {
		return difference{found: true}
	}
	a, b = makeAccessible(a), makeAccessible(b)
	switch {
	case definedAs(a.Type(), timeType):
		return differenceIf(!equalTimes(*(*time.Time)(addressOf(a)), *(*time.Time)(addressOf(b))))
	case a.Kind() == reflect.Struct:
		return c.compareStructs(a, b)
	}
	d := c.compareByKind(a, b)
	if d.found && !hasElementsWithFields(a.Type()) && c.acceptsByMethod(a, b) { // such as the two forms of a net.IP
		return difference{}
	}
	return d
}

func hasElementsWithFields(t reflect.Type) bool {
	return containsType(t, func(t reflect.Type) bool { return t.Kind() == reflect.Struct || t.Kind() == reflect.Interface })
}

// makeAccessible returns v as a variable whose methods may be called, even if v came from an unexported field.
func makeAccessible(v reflect.Value) reflect.Value {
	switch {
	case !v.CanAddr():
		variable := reflect.New(v.Type()).Elem()
		variable.Set(v)
		return variable
	case !v.CanInterface():
		return reflect.NewAt(v.Type(), addressOf(v)).Elem()
	}
	return v
}

// equalTimes compares the instant, the offset, and the time at which the offset next changes. Without the last,
// a fixed offset would pass for a zone with daylight saving time, and AddDate would give another result.
func equalTimes(a, b time.Time) bool {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	_, endA := a.ZoneBounds()
	_, endB := b.ZoneBounds()
	return a.Equal(b) && offsetA == offsetB && endA.Equal(endB)
}

func (c *comparison) compareStructs(a, b reflect.Value) difference {
	var unexported difference
	for field := range a.Type().Fields() {
		if holdsNothing(field) || isLock(field.Type) || isBookkeeping(a.Type(), field) {
			continue
		}
		d := c.compare(a.Field(field.Index[0]), b.Field(field.Index[0]))
		switch {
		case d.found && isAccessible(field):
			return d.prefix("." + field.Name)
		case d.found && !unexported.found:
			unexported = d.prefix("." + field.Name)
		}
	}
	if unexported.found && c.acceptsByMethod(a, b) {
		return difference{}
	}
	return unexported
}

func (c *comparison) compareByKind(a, b reflect.Value) difference {
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return differenceIf(!equalFloats(a.Float(), b.Float()))
	case reflect.Func:
		return differenceIf(a.Pointer() != b.Pointer())
	case reflect.Pointer:
		return c.comparePointers(a, b)
	case reflect.Interface:
		if a.IsNil() || b.IsNil() || a.Elem().Type() != b.Elem().Type() {
			return differenceIf(!a.IsNil() || !b.IsNil())
		}
		return c.compare(a.Elem(), b.Elem())
	case reflect.Slice, reflect.Array:
		return c.compareElements(a, b)
	case reflect.Map:
		return c.compareMaps(a, b)
	default:
		return differenceIf(!a.Equal(b))
	}
}

func equalFloats(a, b float64) bool {
	return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
}

func (c *comparison) comparePointers(a, b reflect.Value) difference {
	pair := [2]unsafe.Pointer{a.UnsafePointer(), b.UnsafePointer()}
	if pair[0] == pair[1] || a.IsNil() || b.IsNil() {
		return differenceIf(pair[0] != pair[1])
	}
	d, visited := c.pointerResults[pair]
	if !visited {
		c.pointerResults[pair] = difference{}
		d = c.compare(a.Elem(), b.Elem())
		c.pointerResults[pair] = d
	}
	return d
}

func (c *comparison) compareElements(a, b reflect.Value) difference {
	switch {
	case a.Len() != b.Len():
		return difference{found: true}
	case a.Type().Elem().Kind() == reflect.Uint8:
		return differenceIf(string(a.Bytes()) != string(b.Bytes()))
	}
	for i := range a.Len() {
		if d := c.compare(a.Index(i), b.Index(i)); d.found {
			return d.prefix("[]")
		}
	}
	return difference{}
}

func (c *comparison) compareMaps(a, b reflect.Value) difference {
	for key, element := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() {
			return difference{found: true, path: "[key]"}
		}
		if d := c.compare(element, other); d.found {
			return d.prefix("[]")
		}
	}
	return differenceIf(a.Len() != b.Len())
}

func (c *comparison) acceptsByMethod(a, b reflect.Value) bool {
	if c.ignoresMethods {
		return false
	}
	isEqual, _ := compareByMethod(a, b)
	return isEqual
}

// compareByMethod reports whether a's own Equal(T) bool or Cmp(T) int, on values or pointers, finds b equal.
// The method names must be constants, or the linker keeps every exported method of the user's program.
func compareByMethod(a, b reflect.Value) (isEqual, hasMethod bool) {
	for _, method := range []reflect.Value{a.Addr().MethodByName("Equal"), a.Addr().MethodByName("Cmp")} {
		if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
			continue
		}
		for _, argument := range []reflect.Value{b, b.Addr()} {
			if method.Type().In(0) == argument.Type() {
				result := method.Call([]reflect.Value{argument})[0].Interface()
				return result == true || result == 0, true
			}
		}
	}
	return false, false
}
