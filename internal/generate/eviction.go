package generate

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"
)

// An eviction is one thing that a //larder:evict or //larder:put invalidates: a key, keys, a whole cache, or tags.
type eviction struct {
	cache  *cache // nil for tags
	all    bool
	key    []*expr // one for each part of the cache's key
	keys   *expr   // a slice
	tags   []*expr
	when   []condition
	reload bool
}

// operands returns the expressions that say what is invalidated.
func (v *eviction) operands() []*expr {
	if v.keys != nil {
		return []*expr{v.keys}
	}
	return slices.Concat(v.key, v.tags)
}

func (v *eviction) expressions() []*expr { return slices.Concat(v.operands(), expressionsOf(v.when)) }

func useResult(expressions []*expr) bool {
	return slices.ContainsFunc(expressions, func(e *expr) bool { return e.uses(roleResult) })
}

func (v *eviction) conditional() bool { return v.when != nil || followedBy(v.operands()) != nil }

func (s *source) addEvictions(w *wrapper, m *method) {
	for _, d := range m.directives {
		before := len(s.found)
		when, tags := s.conditions(m, d), s.tags(m, d)
		if len(d.words) > 0 || values("tags", d) == nil || values("key", d) != nil || values("keys", d) != nil {
			if v := s.cacheEviction(w, m, d); len(s.found) == before {
				v.when = when
				m.evictions = append(m.evictions, v)
			}
		}
		// A tag that needs a result must not hold back the others when there is none.
		var early []*expr
		for _, tag := range tags {
			if tag.uses(roleResult) {
				m.evictions = append(m.evictions, &eviction{tags: []*expr{tag}, when: when})
			} else {
				early = append(early, tag)
			}
		}
		if early != nil {
			m.evictions = append(m.evictions, &eviction{tags: early, when: when})
		}
	}
	if it := s.setting(m, "unchanged"); it != nil {
		if e := s.expression(m, *it); s.expect(e, "a bool, as in errors.Is(err, ErrDuplicate)", types.Typ[types.Bool]) {
			m.unchanged = e
		}
	}
}

// cacheEviction reads "[Method] key=...", "[Method] keys=..." or "[Method] all".
func (s *source) cacheEviction(w *wrapper, m *method, d *directive) *eviction {
	v, words := &eviction{reload: d.verb == verbPut}, d.words
	if n := len(words); n > 0 && strings.EqualFold(words[n-1], "all") && w.cacheNamed(words[n-1]) == nil || n == 2 && strings.EqualFold(words[1], "all") {
		v.all, words = true, words[:n-1]
	}
	if v.cache = s.target(w, d, words); v.cache == nil {
		return nil
	}
	name := v.cache.method.name
	key, keys := values("key", d), s.single("keys", d)
	switch {
	case v.all && (key != nil || keys != nil), key != nil && keys != nil:
		s.report(d.pos, "give one of key=, keys= and all; for more, add another directive")
	case v.reload && v.all:
		s.report(d.pos, "put reloads keys, and cannot reload all; use evict")
	case v.reload && !v.cache.bound():
		s.report(d.pos, "put has to call %s again, but its key is not simply its arguments; use evict", name)
	case v.all:
	case keys != nil:
		v.keys = s.keySlice(m, v.cache, *keys)
	case len(key) != len(v.cache.key):
		s.report(d.pos, "key= has %d of the %d parts of the key of %s (%s); give each, or use keys=, all or tags=",
			len(key), len(v.cache.key), name, v.cache.formatKeyParts())
	default:
		for i, it := range key {
			part := v.cache.key[i]
			e, t := s.operand(m, it), types.Default(part.typ)
			if s.expect(e, s.typeText(t)+", like "+part.text+" in the key of "+name, t) {
				s.refuseRaw(e, part, name)
			}
			v.key = append(v.key, e)
		}
		s.refuseSwapped(v)
	}
	return v
}

func (s *source) keySlice(m *method, c *cache, it item) *expr {
	e := s.operand(m, it)
	if len(c.key) == 1 { // a struct key's type is yet to be generated, so that is checked with the output
		t := types.NewSlice(types.Default(c.key[0].typ))
		if s.expect(e, s.typeText(t)+", a slice of keys of "+c.method.name, t) {
			s.refuseRaw(e, c.key[0], c.method.name)
		}
	}
	return e
}

// refuseRaw reports e if it is a bare parameter, result or field, given for a part of a key that reworks its argument.
func (s *source) refuseRaw(e *expr, part keyPart, method string) {
	root := e.node
	for selector, ok := root.(*ast.SelectorExpr); ok; selector, ok = root.(*ast.SelectorExpr) {
		root = selector.X
	}
	if part.reworks() && (e.variableAt(root) != nil || e.pathAt(e.node) != "") {
		s.report(e.pos, "%s is cached under %s, so %s as it stands could miss the entry; "+
			"do the same to it, or if that has been done, say so with a conversion: %s(%[3]s)",
			method, part.text, e.text, s.typeText(e.typ))
	}
}

// refuseSwapped reports a part of v's key that is named like another part of the same type, when what stands in that
// one's place is not. The compiler cannot tell them apart.
func (s *source) refuseSwapped(v *eviction) {
	parts := v.cache.key
	if slices.Contains(v.key, nil) { // already reported
		return
	}
	for i, e := range v.key {
		for j, other := range parts {
			misplaced := e.isNamed(other.field) && !e.isNamed(parts[i].field) && !v.key[j].isNamed(other.field)
			if misplaced && types.Identical(parts[i].typ, other.typ) && !e.converts() && !v.key[j].converts() {
				s.report(e.pos, "%s is given for %s, but looks like %s, which is part %d of the key of %s; put the parts in order, "+
					"or if they are, say so with a conversion: %s(%[1]s)", e.text, parts[i].text, other.text, j+1, v.cache.method.name, s.typeText(other.typ))
				return
			}
		}
	}
}

// isNamed reports whether e is made from a variable or field of that name, in any case.
func (e *expr) isNamed(name string) bool {
	if selector, ok := e.node.(*ast.SelectorExpr); ok {
		return strings.EqualFold(selector.Sel.Name, name)
	}
	return strings.EqualFold(e.gist(), name)
}

func (e *expr) converts() bool {
	call, ok := e.node.(*ast.CallExpr)
	return ok && e.info.Types[call.Fun].IsType()
}

// target returns the cache that words name, which they need not if there is only one.
func (s *source) target(w *wrapper, d *directive, words []string) *cache {
	var known []string
	for _, c := range w.caches {
		known = append(known, c.method.name)
	}
	switch list := strings.Join(known, ", "); {
	case len(words) > 1:
		s.report(d.pos, "unexpected %q; a directive names one method, and options are written name=value", words[1])
	case len(known) == 0:
		s.report(d.pos, "%s has no cached method; use tags=, or put //larder:defaults on an interface that embeds this one and the cached methods", w.spec.Name)
	case len(words) == 0 && len(known) > 1:
		s.report(d.pos, "say which cached method is meant, as in //larder:%s %s; there are %s", d.verb, known[0], list)
	case len(words) == 0:
		return w.caches[0]
	case w.cacheNamed(words[0]) == nil:
		s.report(d.pos, "%s has no cached method %s, only %s; to reach other caches, use tags=", w.spec.Name, words[0], list)
	default:
		return w.cacheNamed(words[0])
	}
	return nil
}

// cacheNamed finds a cache by its method's name.
func (w *wrapper) cacheNamed(name string) *cache {
	if m := w.method(name); m != nil {
		return m.cache
	}
	return nil
}
