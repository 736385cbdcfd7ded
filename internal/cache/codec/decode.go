package codec

import (
	"encoding/binary"
	"math/big"
	"reflect"
	"strings"
	"time"
	"unsafe"
)

// A decoder keeps its first error. From then on it is at the end of its input, and reads zeros.
type decoder struct {
	src       string
	pos       int
	unclaimed int // bytes of src that no allocation has been justified by yet; see claim
	depth     int
	targets   map[uint64]target // shared targets, by the offset of their marker
	err       error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.pos = len(d.src)
}

func (d *decoder) uint() uint64 {
	var n uint64
	src, pos := d.src, d.pos
	for shift := uint(0); uint(pos) < uint(len(src)); shift += 7 {
		b := src[pos]
		pos++
		if shift == 63 && b > 1 {
			break
		}
		n |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			d.pos = pos
			return n
		}
	}
	d.fail(errGarbage)
	return 0
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) flag() bool {
	n := d.uint()
	if n > 1 {
		d.fail(errGarbage)
	}
	return n == 1
}

func (d *decoder) take(n uint64) string {
	rest := d.src[d.pos:]
	if n > uint64(len(rest)) {
		d.fail(errGarbage)
		return ""
	}
	d.pos += int(n)
	return rest[:n]
}

// string returns a copy, because a substring would retain all of src, which Size does not count.
// A large string that is nearly all of src retains little else, and is not copied.
func (d *decoder) string() string {
	const minSharedSize = 2 << 10
	text := d.take(d.uint())
	if len(text) >= minSharedSize && len(text) >= len(d.src)-len(d.src)/16 {
		return text
	}
	return strings.Clone(text)
}

// narrow stores n at ptr as a T, if it fits.
func narrow[T int8 | int16 | int32 | uint8 | uint16 | uint32, N int64 | uint64](d *decoder, ptr unsafe.Pointer, n N) {
	if N(T(n)) != n {
		d.fail(errGarbage)
	}
	*(*T)(ptr) = T(n)
}

func (d *decoder) value(p *plan, ptr unsafe.Pointer) {
	switch p.kind {
	case kindEmpty, kindLock:
		d.take(1)
	case kindBool:
		*(*bool)(ptr) = d.flag()
	case kindInt8:
		narrow[int8](d, ptr, d.int())
	case kindInt16:
		narrow[int16](d, ptr, d.int())
	case kindInt32:
		narrow[int32](d, ptr, d.int())
	case kindInt64:
		*(*int64)(ptr) = d.int()
	case kindUint8:
		narrow[uint8](d, ptr, d.uint())
	case kindUint16:
		narrow[uint16](d, ptr, d.uint())
	case kindUint32:
		narrow[uint32](d, ptr, d.uint())
	case kindUint64:
		*(*uint64)(ptr) = d.uint()
	case kindFloat32:
		var bits [4]byte
		copy(bits[:], d.take(4))
		*(*uint32)(ptr) = binary.LittleEndian.Uint32(bits[:])
	case kindFloat64:
		var bits [8]byte
		copy(bits[:], d.take(8))
		*(*uint64)(ptr) = binary.LittleEndian.Uint64(bits[:])
	case kindString:
		*(*string)(ptr) = d.string()
	case kindBytes:
		if n := d.uint(); n > 0 {
			b := []byte(d.take(n - 1))
			*(*[]byte)(ptr) = b[:len(b):len(b)]
		}
	case kindByteArray:
		copy(unsafe.Slice((*byte)(ptr), p.length), d.take(uint64(p.length)))
	case kindArray:
		d.elements(p.elem, ptr, p.length)
	case kindStruct:
		d.fields(p.fields, ptr)
	case kindTime:
		*(*time.Time)(ptr) = d.time()
	case kindLocation:
		if d.flag() {
			*(**time.Location)(ptr) = d.time().Location()
		}
	case kindBigInt:
		negative, n := d.flag(), (*big.Int)(ptr)
		if digits := d.string(); digits != "" {
			n.SetBytes([]byte(digits))
		}
		if negative {
			n.Neg(n)
		}
	case kindMarshaled:
		d.marshaled(p, ptr)
	case kindPointer, kindSlice, kindMap, kindAny:
		if d.depth++; d.depth > maxDepth {
			d.fail(errTooDeep)
			return
		}
		d.reference(p, ptr)
		d.depth--
	}
}

// fields is the loop that a Redis hit spends its time in, so it reads the two commonest kinds itself.
func (d *decoder) fields(fields []field, base unsafe.Pointer) {
	for _, f := range fields {
		switch ptr := unsafe.Add(base, f.offset); f.kind {
		case kindString:
			*(*string)(ptr) = d.string()
		case kindInt64:
			*(*int64)(ptr) = d.int()
		default:
			d.value(f.plan, ptr)
		}
	}
}

// claim reports whether the input can hold n more values of at least the given length. Each byte is claimed once,
// so lengths that lie, however they are nested, cannot make the decoder allocate out of proportion to its input.
func (d *decoder) claim(n uint64, least int) bool {
	if n > uint64(d.unclaimed/least) {
		d.fail(errGarbage)
		return false
	}
	d.unclaimed -= int(n) * least
	return true
}

func (d *decoder) reference(p *plan, ptr unsafe.Pointer) {
	switch p.kind {
	case kindPointer, kindMap:
		d.decodeShareable(p, ptr)
	case kindSlice:
		if n := d.uint(); n > 0 && d.claim(n-1, p.elem.least) {
			s := p.makeSlice(ptr, int(n-1))
			d.elements(p.elem, s.data, s.len)
		}
	default:
		d.decodeInterface(p, ptr)
	}
}

// decodeTarget makes the pointer or map at ptr refer to a new target, and reads that.
func (d *decoder) decodeTarget(p *plan, ptr unsafe.Pointer) {
	if p.kind == kindMap {
		if n := d.uint(); d.claim(n, p.key.least+p.elem.least) {
			p.valueAt(ptr).Set(d.entries(p, int(n)))
		}
	} else if d.claim(1, p.elem.least) {
		_, to := p.elem.variable()
		*(*unsafe.Pointer)(ptr) = to
		d.value(p.elem, to)
	}
}

func (d *decoder) elements(elem *plan, base unsafe.Pointer, n int) {
	for i := 0; i < n && d.err == nil; i++ {
		d.value(elem, elem.at(base, i))
	}
}

func (d *decoder) entries(p *plan, n int) reflect.Value {
	m := reflect.MakeMapWithSize(p.typ, n)
	if n == 0 {
		return m
	}
	key, keyPtr := p.key.variable()
	elem, elemPtr := p.elem.variable()
	for i := 0; i < n && d.err == nil; i++ {
		d.value(p.key, keyPtr)
		d.value(p.elem, elemPtr)
		m.SetMapIndex(key, elem)
		key.SetZero()
		elem.SetZero()
	}
	return m
}
