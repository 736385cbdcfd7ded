// Package keytext writes cache keys as text, for Redis keys and invalidation notices, and reads them back.
//
// Old and new binaries must be able to invalidate each other's entries, so the text never changes:
//
//	integer       42, -7, whatever its width
//	bool          true, false
//	string        as it is, with %XX for '%', '{', '}' and control bytes, and for ',' inside a struct or array
//	[16]byte      123e4567-e89b-12d3-a456-426614174000; other byte arrays in plain hexadecimal
//	struct        Page.Size=20,Tenant=acme: sorted by field name, so that reordering fields changes nothing
//	array         0=a,1=b
package keytext

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// Type converts keys of type K. It is safe for concurrent use.
type Type[K comparable] struct{ parts []part }

// A part is one integer, bool, string or byte array in a key.
type part struct {
	label  string       // "Name=", or empty if the part is the whole key
	kind   reflect.Kind // Int, Uint, Bool, String or Array
	offset uintptr
	size   uintptr
}

// For compiles K. It refuses a type whose equal values might not have equal text, naming the field.
func For[K comparable]() (*Type[K], error) {
	t := reflect.TypeFor[K]()
	parts, err := partsOf(t, t.String(), "", 0)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.label, b.label) })
	return &Type[K]{parts}, nil
}

// partsOf lists the parts of the t at offset in the key type root, where path (such as ".Page.Size") leads.
func partsOf(t reflect.Type, root, path string, offset uintptr) ([]part, error) {
	p := part{kind: t.Kind(), offset: offset, size: t.Size()}
	if path != "" {
		p.label = path[1:] + "="
	}
	switch k := t.Kind(); {
	case k == reflect.Bool, k == reflect.String, k == reflect.Array && t.Elem().Kind() == reflect.Uint8:
	case reflect.Int <= k && k <= reflect.Int64:
		p.kind = reflect.Int
	case reflect.Uint <= k && k <= reflect.Uint64:
		p.kind = reflect.Uint
	case k == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		return nil, fmt.Errorf("key %s%s is a time, and equal times can differ in zone: use its UnixNano or a date string", root, path)
	case k == reflect.Array, k == reflect.Struct:
		var parts []part
		for _, f := range membersOf(t) {
			inner, err := partsOf(f.Type, root, path+"."+f.Name, offset+f.Offset)
			if err != nil {
				return nil, err
			}
			parts = append(parts, inner...)
		}
		return parts, nil
	default:
		return nil, fmt.Errorf("key %s%s is of kind %s: use strings, integers, bools, UUIDs, or structs and arrays of them", root, path, k)
	}
	return []part{p}, nil
}

// membersOf lists the elements of an array, or the fields of a struct that == compares.
func membersOf(t reflect.Type) []reflect.StructField {
	var members []reflect.StructField
	if t.Kind() == reflect.Array {
		for i := range t.Len() {
			members = append(members, reflect.StructField{Name: strconv.Itoa(i), Type: t.Elem(), Offset: uintptr(i) * t.Elem().Size()})
		}
		return members
	}
	for i := range t.NumField() {
		if f := t.Field(i); f.Name != "_" {
			members = append(members, f)
		}
	}
	return members
}

// Append appends the text of k to dst, without allocating if there is room. Different keys have different text,
// which never holds '{' or '}'.
func (t *Type[K]) Append(dst []byte, k K) []byte {
	for i := range t.parts {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = t.parts[i].append(dst, unsafe.Pointer(&k))
	}
	return dst
}

// Clone returns a key that equals k and shares no memory with it.
func (t *Type[K]) Clone(k K) K {
	for i := range t.parts {
		if p := &t.parts[i]; p.kind == reflect.String {
			text := (*string)(unsafe.Add(unsafe.Pointer(&k), p.offset))
			*text = strings.Clone(*text)
		}
	}
	return k
}

// Parse is the inverse of Append. It reports false for text that Append never writes.
// Strings in the key may share memory with text.
func (t *Type[K]) Parse(text string) (K, bool) {
	var k, zero K
	rest := text
	for i := range t.parts {
		p, item := &t.parts[i], rest
		if p.label != "" {
			item, rest, _ = strings.Cut(rest, ",")
		}
		p.set(unsafe.Pointer(&k), strings.TrimPrefix(item, p.label))
	}
	// Whatever was malformed, out of range or spelled another way does not come out the same.
	var buf [128]byte
	if string(t.Append(buf[:0], k)) != text {
		return zero, false
	}
	return k, true
}

func (p *part) append(dst []byte, key unsafe.Pointer) []byte {
	ptr := unsafe.Add(key, p.offset)
	dst = append(dst, p.label...)
	switch p.kind {
	case reflect.Int:
		unused := 64 - 8*p.size
		return strconv.AppendInt(dst, int64(p.load(ptr)<<unused)>>unused, 10)
	case reflect.Uint:
		return strconv.AppendUint(dst, p.load(ptr), 10)
	case reflect.Bool:
		return strconv.AppendBool(dst, *(*bool)(ptr))
	case reflect.String:
		return appendEscaped(dst, *(*string)(ptr), p.label != "")
	default:
		return appendHex(dst, unsafe.Slice((*byte)(ptr), p.size))
	}
}

// set stores what it can make of text; Parse checks the result.
func (p *part) set(key unsafe.Pointer, text string) {
	ptr := unsafe.Add(key, p.offset)
	switch p.kind {
	case reflect.Int:
		n, _ := strconv.ParseInt(text, 10, 64)
		p.store(ptr, uint64(n))
	case reflect.Uint:
		n, _ := strconv.ParseUint(text, 10, 64)
		p.store(ptr, n)
	case reflect.Bool:
		*(*bool)(ptr) = text == "true"
	case reflect.String:
		*(*string)(ptr), _ = url.PathUnescape(text)
	default:
		b, _ := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		copy(unsafe.Slice((*byte)(ptr), p.size), b)
	}
}

func (p *part) load(ptr unsafe.Pointer) uint64 {
	switch p.size {
	case 1:
		return uint64(*(*uint8)(ptr))
	case 2:
		return uint64(*(*uint16)(ptr))
	case 4:
		return uint64(*(*uint32)(ptr))
	default:
		return *(*uint64)(ptr)
	}
}

func (p *part) store(ptr unsafe.Pointer, n uint64) {
	switch p.size {
	case 1:
		*(*uint8)(ptr) = uint8(n)
	case 2:
		*(*uint16)(ptr) = uint16(n)
	case 4:
		*(*uint32)(ptr) = uint32(n)
	default:
		*(*uint64)(ptr) = n
	}
}

func appendEscaped(dst []byte, s string, inList bool) []byte {
	const digits = "0123456789ABCDEF"
	start := 0
	for i := range len(s) {
		if b := s[i]; b < ' ' || b == 0x7f || b == '%' || b == '{' || b == '}' || b == ',' && inList {
			dst = append(append(dst, s[start:i]...), '%', digits[b>>4], digits[b&15])
			start = i + 1
		}
	}
	return append(dst, s[start:]...)
}

func appendHex(dst, b []byte) []byte {
	if len(b) == 16 {
		for _, n := range [...]int{4, 2, 2, 2} {
			dst, b = append(hex.AppendEncode(dst, b[:n]), '-'), b[n:]
		}
	}
	return hex.AppendEncode(dst, b)
}
