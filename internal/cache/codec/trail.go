package codec

import (
	"math/bits"
	"unsafe"
)

// A trail is the references that a walk has followed to get where it is. It notices a cycle within a few laps,
// before much has been copied, by remembering the reference at each depth that is a power of two.
type trail struct {
	depth int
	marks [14]step // 1<<14 > maxDepth
}

// A step identifies a pointer, map, slice or interface value.
type step struct {
	plan  *plan
	words [2]uintptr // only compared, and what they point to stays alive in the value being walked
}

// enter follows the reference at ptr. If it returns nil, leave must be called on the way back.
func (t *trail) enter(p *plan, ptr unsafe.Pointer) error {
	r := step{plan: p}
	r.words[0] = *(*uintptr)(ptr)
	if p.kind == kindSlice || p.kind == kindAny {
		r.words = *(*[2]uintptr)(ptr)
	}
	t.depth++
	switch k := bits.Len(uint(t.depth)) - 1; {
	case t.depth == 1<<k:
		t.marks[k] = r
	case t.depth > maxDepth || t.marks[k] == r:
		t.leave()
		return errTooDeep
	}
	return nil
}

func (t *trail) leave() { t.depth-- }
