package codec

import (
	"reflect"
	"unsafe"
)

// A pointer or a map may occur more than once in a value, as when a slice and an index hold the same objects. Its
// target is then written, decoded, copied and measured once. Each occurrence starts with one of these markers.
const (
	markerNil       = iota
	markerUnique    // the target follows
	markerShared    // the target follows, and a later marker refers to it
	markerReference // plus the offset, within the value, of a markerShared whose target is complete
)

// A target identifies what a pointer or a map refers to.
type target struct {
	typ     reflect.Type // of the pointer or map
	address unsafe.Pointer
}

func getTarget(p *plan, ptr unsafe.Pointer) target { return target{p.typ, *(*unsafe.Pointer)(ptr)} }

// An encodedTarget is a target that the encoder has finished writing.
type encodedTarget struct {
	offset int // of its marker
	height int // levels of nesting below it
}

// encodeShareable writes the pointer or map at ptr. A target is recorded only once it is complete, so a cycle
// is still followed until the trail reports it.
func (e *encoder) encodeShareable(p *plan, ptr unsafe.Pointer) error {
	to := getTarget(p, ptr)
	if to.address == nil {
		e.uint(markerNil)
		return nil
	}
	if earlier, ok := e.targets[to]; ok {
		e.buf[e.start+earlier.offset], e.hasSharing = markerShared, true
		e.uint(markerReference + uint64(earlier.offset))
		// Clone iterates over maps in another order, and may reach the target by this path first.
		if e.deepest = max(e.deepest, e.depth+earlier.height); e.deepest > maxDepth {
			return errTooDeep
		}
		return nil
	}
	offset, outerDeepest := len(e.buf)-e.start, e.deepest
	e.deepest = e.depth
	e.uint(markerUnique)
	err := e.encodeTarget(p, ptr)
	if offset > 0 { // the outermost target cannot recur
		if e.targets == nil {
			e.targets = map[target]encodedTarget{}
		}
		e.targets[to] = encodedTarget{offset, e.deepest - e.depth}
	}
	e.deepest = max(e.deepest, outerDeepest)
	return err
}

// decodeShareable reads a pointer or map into ptr.
func (d *decoder) decodeShareable(p *plan, ptr unsafe.Pointer) {
	offset := uint64(d.pos)
	switch marker := d.uint(); marker {
	case markerNil:
	case markerUnique:
		d.decodeTarget(p, ptr)
	case markerShared:
		d.decodeTarget(p, ptr)
		if d.targets == nil {
			d.targets = map[uint64]target{}
		}
		d.targets[offset] = getTarget(p, ptr)
	default:
		earlier := d.targets[marker-markerReference]
		if earlier.typ != p.typ {
			d.fail(errGarbage)
			return
		}
		*(*unsafe.Pointer)(ptr) = earlier.address
	}
}

// copyShareable replaces the pointer or map at ptr, which is not nil, with one that refers to a copy of its target.
func (c *copier) copyShareable(p *plan, ptr unsafe.Pointer) error {
	if c.copies == nil {
		return c.copyTarget(p, ptr)
	}
	original := getTarget(p, ptr)
	if address, ok := c.copies[original]; ok {
		*(*unsafe.Pointer)(ptr) = address
		return nil
	}
	err := c.copyTarget(p, ptr)
	c.copies[original] = *(*unsafe.Pointer)(ptr)
	return err
}

// markCounted records the target of the reference at ptr, and returns false if it was already recorded.
func (s *sizer) markCounted(p *plan, ptr unsafe.Pointer) bool {
	if s.counted == nil || p.kind != kindPointer && p.kind != kindMap {
		return true
	}
	to := getTarget(p, ptr)
	isFirst := !s.counted[to]
	s.counted[to] = true
	return isFirst
}
