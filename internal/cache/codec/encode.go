package codec

import (
	"encoding/binary"
	"math/big"
	"reflect"
	"time"
	"unsafe"
)

type encoder struct {
	buf   []byte
	start int // of the value in buf
	trail

	targets    map[target]encodedTarget
	hasSharing bool
	deepest    int // the greatest depth reached inside the current target
}

func (e *encoder) uint(n uint64) { e.buf = binary.AppendUvarint(e.buf, n) }
func (e *encoder) int(n int64)   { e.buf = binary.AppendVarint(e.buf, n) }

func (e *encoder) string(s string) {
	e.uint(uint64(len(s)))
	e.buf = append(e.buf, s...)
}

// flag writes set and returns it.
func (e *encoder) flag(set bool) bool {
	var b byte
	if set {
		b = 1
	}
	e.buf = append(e.buf, b)
	return set
}

func (e *encoder) value(p *plan, ptr unsafe.Pointer) error {
	if len(e.buf)-e.start > maxBytes {
		return errTooLarge
	}
	switch p.kind {
	case kindEmpty, kindLock:
		e.uint(0)
	case kindBool:
		e.flag(*(*bool)(ptr))
	case kindInt8:
		e.int(int64(*(*int8)(ptr)))
	case kindInt16:
		e.int(int64(*(*int16)(ptr)))
	case kindInt32:
		e.int(int64(*(*int32)(ptr)))
	case kindInt64:
		e.int(*(*int64)(ptr))
	case kindUint8:
		e.uint(uint64(*(*uint8)(ptr)))
	case kindUint16:
		e.uint(uint64(*(*uint16)(ptr)))
	case kindUint32:
		e.uint(uint64(*(*uint32)(ptr)))
	case kindUint64:
		e.uint(*(*uint64)(ptr))
	case kindFloat32:
		e.buf = binary.LittleEndian.AppendUint32(e.buf, *(*uint32)(ptr))
	case kindFloat64:
		e.buf = binary.LittleEndian.AppendUint64(e.buf, *(*uint64)(ptr))
	case kindString:
		e.string(*(*string)(ptr))
	case kindBytes:
		b := *(*[]byte)(ptr)
		e.count(len(b), b == nil)
		e.buf = append(e.buf, b...)
	case kindByteArray:
		e.buf = append(e.buf, unsafe.Slice((*byte)(ptr), p.length)...)
	case kindArray:
		return e.elements(p.elem, ptr, p.length)
	case kindStruct:
		for _, f := range p.fields {
			if err := e.value(f.plan, unsafe.Add(ptr, f.offset)); err != nil {
				return err
			}
		}
	case kindTime:
		return e.time(*(*time.Time)(ptr))
	case kindLocation:
		if loc := *(**time.Location)(ptr); e.flag(loc != nil) {
			return e.time(time.Unix(0, 0).In(loc))
		}
	case kindBigInt:
		n := (*big.Int)(ptr)
		e.flag(n.Sign() < 0)
		e.string(string(n.Bytes()))
	case kindMarshaled:
		return e.marshaled(p, ptr)
	case kindPointer, kindSlice, kindMap, kindAny:
		if err := e.enter(p, ptr); err != nil {
			return err
		}
		e.deepest = max(e.deepest, e.depth)
		err := e.reference(p, ptr)
		e.leave()
		return err
	}
	return nil
}

func (e *encoder) count(n int, isNil bool) {
	if !isNil {
		n++
	}
	e.uint(uint64(n))
}

func (e *encoder) reference(p *plan, ptr unsafe.Pointer) error {
	switch p.kind {
	case kindPointer, kindMap:
		return e.encodeShareable(p, ptr)
	case kindSlice:
		s := (*sliceHeader)(ptr)
		e.count(s.len, s.data == nil)
		return e.elements(p.elem, s.data, s.len)
	default:
		return e.encodeInterface(p.valueAt(ptr))
	}
}

// encodeTarget writes what the pointer or map at ptr refers to.
func (e *encoder) encodeTarget(p *plan, ptr unsafe.Pointer) error {
	if p.kind == kindPointer {
		return e.value(p.elem, *(*unsafe.Pointer)(ptr))
	}
	m := p.valueAt(ptr)
	e.uint(uint64(m.Len()))
	return p.eachEntry(m, func(key, elem reflect.Value) error {
		if err := e.value(p.key, addressOf(key)); err != nil {
			return err
		}
		return e.value(p.elem, addressOf(elem))
	})
}

func (e *encoder) elements(elem *plan, base unsafe.Pointer, n int) error {
	for i := range n {
		if err := e.value(elem, elem.at(base, i)); err != nil {
			return err
		}
	}
	return nil
}

// eachEntry calls visit with a copy of each entry of m, in two variables that it reuses.
func (p *plan) eachEntry(m reflect.Value, visit func(key, elem reflect.Value) error) error {
	if m.Len() == 0 {
		return nil
	}
	key, _ := p.key.variable()
	elem, _ := p.elem.variable()
	for it := m.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		if err := visit(key, elem); err != nil {
			return err
		}
	}
	return nil
}

func addressOf(variable reflect.Value) unsafe.Pointer { return unsafe.Pointer(variable.UnsafeAddr()) }
