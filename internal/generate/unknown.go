package generate

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"
)

// A write may learn its keys and tags only as it runs: from its results, or by filling in its arguments. If it commits
// and then fails, or its process dies, they are never learnt, and something wider is invalidated in their place.

// late reports whether v is known only once the method has returned.
func (v *eviction) late() bool { return useResult(v.expressions()) }

// unknown reports whether v is late, and what it would invalidate cannot be worked out beforehand either.
func (v *eviction) unknown() bool {
	guarded := slices.ContainsFunc(v.when, func(c condition) bool { return !c.uses(roleResult) })
	return v.late() && (useResult(v.operands()) || v.mayChange() || guarded)
}

// fillable returns the plain fields in v's operands that the method can set, such as u.ID of a u *User. One that is
// not zero is taken to be left alone. opaque says that there is more, as in keyOf(u), which cannot be tested so.
func (v *eviction) fillable() (fields []*expr, opaque bool) {
	for _, operand := range v.operands() {
		ast.Inspect(operand.node, func(n ast.Node) bool {
			if _, function := n.(*ast.FuncLit); !function && operand.pathAt(n) == "" {
				return true
			}
			if e := operand.part(n.(ast.Expr)); e.mayChange() {
				fields, opaque = append(fields, e), opaque || !isPlain(e.typ)
			}
			return false
		})
	}
	if opaque {
		return nil, true
	}
	return fields, false
}

// isPlain reports whether t is a number, string or bool, or an array of them, as a UUID is.
func isPlain(t types.Type) bool {
	if array, ok := t.Underlying().(*types.Array); ok {
		t = array.Elem()
	}
	_, basic := t.Underlying().(*types.Basic)
	return basic
}

// addWideTag provides for writes that fail, or whose process dies, before their tags are known. Such a write
// invalidates its own interface's tagged caches. To reach the others', it needs a tag that all their entries have.
func (s *source) addWideTag(wrappers []*wrapper) {
	needed := false
	for _, w := range wrappers {
		reaches := slices.ContainsFunc(wrappers, func(other *wrapper) bool { return other != w && other.tagged() != nil })
		for _, m := range w.methods {
			for _, v := range m.evictions {
				if v.cache != nil {
					continue
				}
				if v.unknown() && !reaches && w.tagged() == nil {
					s.report(v.tags[0].pos, "%s is known only once %s has succeeded, and no cache of this package has tags, so a write that "+
						"commits and then fails would invalidate nothing; make the tag, and its condition, from arguments", v.tags[0].text, m.name)
				}
				needed = needed || reaches && (v.unknown() || v.mayChange())
			}
		}
	}
	if needed {
		for _, w := range wrappers {
			w.wideTag = s.label()
		}
	}
}

func (w *wrapper) tagged() []*cache {
	var found []*cache
	for _, c := range w.caches {
		if c.tags != nil {
			found = append(found, c)
		}
	}
	return found
}

// mayChange reports whether v reads something that the method can edit, as an ORM sets the ID of the *User it is given.
func (v *eviction) mayChange() bool {
	return slices.ContainsFunc(v.expressions(), (*expr).mayChange)
}

func (e *expr) mayChange() bool {
	return slices.ContainsFunc(e.variablesIn(e.node), func(v *variable) bool { return v.role == roleArgument && e.reachesEditable(v) })
}

// reachesEditable reports whether e reads memory that the argument shares with the method that it is passed to.
func (e *expr) reachesEditable(argument *variable) bool {
	for _, path := range e.paths() {
		steps := strings.Split(path, ".")
		if steps[0] != argument.name {
			continue
		}
		t := argument.typ
		for _, name := range steps[1:] {
			fields, ok := t.Underlying().(*types.Struct)
			if !ok {
				return true // a pointer
			}
			for f := range fields.Fields() {
				if f.Name() == name {
					t = f.Type()
				}
			}
		}
		if editable(t) {
			return true
		}
	}
	return false
}

// editable reports whether a method given a t can change what its caller sees. Slices of plain values, such as
// lists of ids, are taken to be left alone.
func editable(t types.Type) bool {
	switch u := t.Underlying().(type) {
	case *types.Basic:
		return false
	case *types.Array:
		return editable(u.Elem())
	case *types.Slice:
		_, plain := u.Elem().Underlying().(*types.Basic)
		return !plain
	case *types.Struct:
		return !isNamed(t, "time", "Time") &&
			slices.ContainsFunc(slices.Collect(u.Fields()), func(f *types.Var) bool { return editable(f.Type()) })
	default:
		return true
	}
}
