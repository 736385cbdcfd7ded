// Package codec turns cached values into bytes and back, and copies them, so that a hit equals a miss.
//
// It is not built on a library, because those are made for exchange between programs. shamaton/msgpack and
// fxamacker/cbor both lose a time's zone, the fields of a struct that embeds time.Time, a pointer to a nil slice and
// the integer type in an "any"; cbor also drops fields tagged json:"-". Making either exact means walking the value
// first, which is most of a codec, and they take five to ten times as long over a row. Here the reader always has
// the writer's type (see [Shape]), so the bytes carry no names or type marks.
// A type is compiled once into a plan, which also serves to copy values and to measure them.
//
// The format, by kind:
//
//	bool, integer      a varint, zigzag if signed
//	float, complex     the bits, little-endian
//	string             length, bytes
//	slice              0 for nil, or the length plus 1; then the elements
//	pointer            a marker (see sharing.go), then the element
//	map                a marker, then the length and the entries
//	struct, array      the fields or elements in order; one zero byte if there are none
//	time.Time          see time.go
//	private state      see marshal.go
//	interface          see dynamic.go
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	maxDepth = 10_000  // pointers, slices and maps inside one another
	maxBytes = 1 << 30 // of a value; also ends a walk over slices that are shared exponentially often
)

var (
	errTooDeep  = fmt.Errorf("the value refers to itself, or is nested more than %d deep", maxDepth)
	errTooLarge = errors.New("the value is larger than 1 GiB")
	errGarbage  = errors.New("the bytes are not a value of this type")
)

// Type encodes, decodes, copies and measures values of type V. It is safe for concurrent use.
type Type[V any] struct {
	plan    *plan
	scratch sync.Pool // of zero *V, so that Clone need not allocate its result

	// hasSharing is set once Append or Decode has met a value that holds one pointer or map twice.
	// Until then, Clone and Size save the cost of tracking addresses.
	hasSharing atomic.Bool
}

// For compiles V. It refuses a type whose values would not survive, naming the field and what to do about it.
func For[V any]() (*Type[V], error) {
	p, err := compile(reflect.TypeFor[V]())
	if err != nil {
		return nil, err
	}
	return &Type[V]{plan: p, scratch: sync.Pool{New: func() any { return new(V) }}}, nil
}

// Append appends the encoding of v to dst. It fails, returning dst as it was, if v is cyclic, too deep or too large,
// or holds something that would not come back equal.
func (t *Type[V]) Append(dst []byte, v *V) ([]byte, error) {
	e := encoder{buf: dst, start: len(dst)}
	if err := e.value(t.plan, unsafe.Pointer(v)); err != nil {
		return dst, err
	}
	if e.hasSharing {
		t.hasSharing.Store(true)
	}
	return e.buf, nil
}

// Decode reads src into v, which must be zero. v retains src only if one string is nearly all of it. Bytes that Append did not write
// give an error or some valid V, using memory in proportion to len(src). After an error, v is to be discarded.
func (t *Type[V]) Decode(src string, v *V) error {
	hasSharing, err := decodeWhole(t.plan, src, unsafe.Pointer(v))
	if hasSharing {
		t.hasSharing.Store(true)
	}
	return err
}

// decodeWhole reads all of src into the variable at ptr, and reports whether that holds one pointer or map twice.
func decodeWhole(p *plan, src string, ptr unsafe.Pointer) (hasSharing bool, err error) {
	d := decoder{src: src, unclaimed: len(src)}
	if d.value(p, ptr); d.pos != len(src) && d.err == nil {
		d.err = errGarbage
	}
	return d.targets != nil, d.err
}

// Flat reports whether assignment is a safe copy of a V.
func (t *Type[V]) Flat() bool { return t.plan.flat }

// Clone returns a copy of v that shares nothing editable with it. It only reads v.
// It succeeds for every value that Append has accepted, and keeps the sharing inside such a value.
func (t *Type[V]) Clone(v *V) (V, error) {
	if t.plan.flat {
		return *v, nil
	}
	if p := t.plan; p.kind == kindPointer && p.elem.flat { // the commonest value that is not flat
		to := *(*unsafe.Pointer)(unsafe.Pointer(v))
		if to != nil {
			to = p.elem.duplicate(to)
		}
		return *(*V)(unsafe.Pointer(&to)), nil
	}
	var out, zero V
	var c copier
	if t.hasSharing.Load() {
		c.copies = map[target]unsafe.Pointer{}
	}
	work := t.scratch.Get().(*V)
	*work = *v
	err := c.detach(t.plan, unsafe.Pointer(work))
	if err == nil {
		out = *work
	}
	*work = zero
	t.scratch.Put(work)
	return out, err
}

// Size returns about how many bytes of heap v holds, itself included.
func (t *Type[V]) Size(v *V) int {
	s := sizer{total: int(t.plan.size)}
	if t.hasSharing.Load() {
		s.counted = map[target]bool{}
	}
	s.add(t.plan, unsafe.Pointer(v))
	return s.total
}

// Flat reports whether assignment is a safe copy of a V: nothing in it can be edited through the copy.
// It answers for any type, even one that [For] refuses.
func Flat[V any]() bool { return isFlat(reflect.TypeFor[V]()) }

// sliceHeader is the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// at returns the address of element i of an array of p's type that starts at base.
func (p *plan) at(base unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(base, uintptr(i)*p.size)
}

// valueAt returns the variable of p's type at ptr. It can be set even if it is an unexported field.
func (p *plan) valueAt(ptr unsafe.Pointer) reflect.Value { return reflect.NewAt(p.typ, ptr).Elem() }

// variable returns a new zero variable of p's type, and its address.
func (p *plan) variable() (reflect.Value, unsafe.Pointer) {
	v := reflect.New(p.typ)
	return v.Elem(), v.UnsafePointer()
}

// makeSlice replaces the slice at ptr with n zero elements. It leaves no spare capacity, so that two holders of a
// shared result never append to the same array.
func (p *plan) makeSlice(ptr unsafe.Pointer, n int) *sliceHeader {
	s := (*sliceHeader)(ptr)
	if n == 0 {
		*(*[]struct{})(ptr) = []struct{}{}
		return s
	}
	*s = sliceHeader{}
	p.valueAt(ptr).Grow(n)
	s.len, s.cap = n, n
	return s
}
