package codec

import (
	"maps"
	"math/big"
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// A copier turns a shallow copy into a deep one.
type copier struct {
	trail
	copied int                       // bytes
	copies map[target]unsafe.Pointer // the copy of each target; nil if sharing is not tracked
}

// detach replaces everything editable that the value at ptr refers to with a copy.
func (c *copier) detach(p *plan, ptr unsafe.Pointer) error {
	if p.flat {
		return nil
	}
	switch p.kind {
	case kindBytes:
		b := (*[]byte)(ptr)
		c.copied += len(*b)
		*b = slices.Clone(*b)
	case kindArray:
		return c.elements(p.elem, ptr, p.length)
	case kindStruct:
		for _, f := range p.fields {
			if f.plan.flat {
				continue
			}
			if err := c.detach(f.plan, unsafe.Add(ptr, f.offset)); err != nil {
				return err
			}
		}
	case kindBigInt:
		n := (*big.Int)(ptr)
		*n = *new(big.Int).Set(n)
	case kindLock:
		p.valueAt(ptr).SetZero()
	case kindMarshaled:
		return detachMarshaled(p, ptr)
	case kindPointer, kindSlice, kindMap, kindAny:
		if *(*unsafe.Pointer)(ptr) == nil { // the first word of each of the four is nil when the value is
			return nil
		}
		if c.copied > maxBytes {
			return errTooLarge
		}
		if err := c.enter(p, ptr); err != nil {
			return err
		}
		err := c.reference(p, ptr)
		c.leave()
		return err
	}
	return nil
}

func (c *copier) reference(p *plan, ptr unsafe.Pointer) error {
	switch p.kind {
	case kindPointer, kindMap:
		return c.copyShareable(p, ptr)
	case kindSlice:
		return c.slice(p, ptr)
	default:
		return c.copyInterface(p.valueAt(ptr))
	}
}

// copyTarget makes the pointer or map at ptr refer to a new copy of its target.
func (c *copier) copyTarget(p *plan, ptr unsafe.Pointer) error {
	if p.kind == kindMap {
		return c.entries(p, ptr)
	}
	to := (*unsafe.Pointer)(ptr)
	*to = p.elem.duplicate(*to)
	c.copied += int(p.elem.size)
	return c.detach(p.elem, *to)
}

// duplicate returns the address of a shallow copy of the value at ptr. Nullable columns avoid reflection.
func (p *plan) duplicate(ptr unsafe.Pointer) unsafe.Pointer {
	switch p.kind {
	case kindString:
		return unsafe.Pointer(new(*(*string)(ptr)))
	case kindInt64, kindUint64, kindFloat64:
		return unsafe.Pointer(new(*(*uint64)(ptr)))
	case kindTime:
		return unsafe.Pointer(new(*(*time.Time)(ptr)))
	default:
		v, to := p.variable()
		v.Set(p.valueAt(ptr))
		return to
	}
}

func (c *copier) slice(p *plan, ptr unsafe.Pointer) error {
	s := (*sliceHeader)(ptr)
	c.copied += s.len * int(p.elem.size)
	switch p.elem.kind {
	case kindString:
		*(*[]string)(ptr) = slices.Clone(*(*[]string)(ptr))
	case kindInt64, kindUint64, kindFloat64:
		*(*[]uint64)(ptr) = slices.Clone(*(*[]uint64)(ptr))
	default:
		old := p.valueAt(ptr).Slice(0, s.len)
		p.makeSlice(ptr, s.len)
		reflect.Copy(p.valueAt(ptr), old)
	}
	return c.elements(p.elem, s.data, s.len)
}

func (c *copier) elements(elem *plan, base unsafe.Pointer, n int) error {
	for i := 0; i < n && !elem.flat; i++ {
		if err := c.detach(elem, elem.at(base, i)); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) entries(p *plan, ptr unsafe.Pointer) error {
	m := p.valueAt(ptr)
	c.copied += m.Len() * int(p.key.size+p.elem.size)
	if p.key.kind == kindString && cloneMap[string](p.elem, ptr) ||
		(p.key.kind == kindInt64 || p.key.kind == kindUint64) && cloneMap[uint64](p.elem, ptr) {
		return nil
	}
	fresh := reflect.MakeMapWithSize(p.typ, m.Len())
	err := p.eachEntry(m, func(key, elem reflect.Value) error {
		err := c.detach(p.elem, addressOf(elem))
		fresh.SetMapIndex(key, elem)
		return err
	})
	m.Set(fresh)
	return err
}

// cloneMap copies a map of plain elements whole, without hashing its keys again, and reports whether it could.
// The map may have any type whose keys and elements are laid out as those that it is taken for.
func cloneMap[K comparable](elem *plan, ptr unsafe.Pointer) bool {
	switch elem.kind {
	case kindString:
		*(*map[K]string)(ptr) = maps.Clone(*(*map[K]string)(ptr))
	case kindInt64, kindUint64, kindFloat64:
		*(*map[K]uint64)(ptr) = maps.Clone(*(*map[K]uint64)(ptr))
	case kindBool:
		*(*map[K]bool)(ptr) = maps.Clone(*(*map[K]bool)(ptr))
	default:
		return false
	}
	return true
}
