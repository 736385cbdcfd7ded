package codec

import (
	"math/big"
	"math/bits"
	"reflect"
	"unsafe"
)

// mapOverhead is about what a map costs beyond its slots, of which about two in three are in use.
const mapOverhead = 48

type sizer struct {
	total   int
	counted map[target]bool // nil if sharing is not tracked
	trail
}

// add counts what the value at ptr refers to. A cyclic value ends up at maxBytes or more.
func (s *sizer) add(p *plan, ptr unsafe.Pointer) {
	switch p.kind {
	case kindString:
		s.total += len(*(*string)(ptr))
	case kindBytes:
		s.total += cap(*(*[]byte)(ptr))
	case kindArray:
		s.elements(p.elem, ptr, p.length)
	case kindStruct:
		for _, f := range p.fields {
			s.add(f.plan, unsafe.Add(ptr, f.offset))
		}
	case kindBigInt:
		s.total += cap((*big.Int)(ptr).Bits()) * bits.UintSize / 8
	case kindMarshaled:
		if b, err := p.formats[0].marshalAt(p, ptr); err == nil {
			s.total += len(b)
		}
	case kindPointer, kindSlice, kindMap, kindAny:
		if *(*unsafe.Pointer)(ptr) == nil || s.total >= maxBytes || !s.markCounted(p, ptr) {
			return
		}
		if s.enter(p, ptr) != nil {
			s.total = maxBytes
			return
		}
		s.reference(p, ptr)
		s.leave()
	}
}

func (s *sizer) reference(p *plan, ptr unsafe.Pointer) {
	switch p.kind {
	case kindPointer:
		s.total += int(p.elem.size)
		s.add(p.elem, *(*unsafe.Pointer)(ptr))
	case kindSlice:
		h := (*sliceHeader)(ptr)
		s.total += h.cap * int(p.elem.size)
		s.elements(p.elem, h.data, h.len)
	case kindMap:
		m := p.valueAt(ptr)
		s.total += mapOverhead + max(8, m.Len()*3/2)*int(1+p.key.size+p.elem.size)
		_ = p.eachEntry(m, func(key, elem reflect.Value) error {
			s.add(p.key, addressOf(key))
			s.add(p.elem, addressOf(elem))
			return nil
		})
	default:
		if _, inner, v, err := unbox(p.valueAt(ptr)); err == nil {
			s.total += int(inner.size)
			s.add(inner, addressOf(v))
		}
	}
}

func (s *sizer) elements(elem *plan, base unsafe.Pointer, n int) {
	if elem.kind < kindString { // numbers refer to nothing
		return
	}
	for i := range n {
		s.add(elem, elem.at(base, i))
	}
}
