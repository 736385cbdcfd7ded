package generate

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A cache is what //larder:cache asks for.
type cache struct {
	method *method
	pos    token.Pos
	name   string
	key    []keyPart

	ttl      time.Duration // a literal, or forever
	ttlExpr  *expr         // in place of a literal
	ttlFor   *expr         // for each entry
	tags     []*expr
	useIf    []condition // on the arguments: if one fails, the cache is passed by
	storeIf  []condition // on the result
	notFound *expr       // an error, or nil itself

	duplicates  []*cache // the caches of the same declared method in other wrappers, which its evictions also invalidate
	isDuplicate bool     // it is among the duplicates of another cache
}

const forever = time.Duration(-1)

func (s *source) newCache(w *wrapper, m *method) *cache {
	c := &cache{method: m, pos: m.directives[0].pos, name: s.cacheName(w, m)}
	before := len(s.found)
	s.addKey(c)
	all := slices.Concat(m.defaults, m.directives)
	c.tags = s.tags(m, all...)
	for _, cond := range s.conditions(m, all...) {
		if cond.uses(roleResult) {
			c.storeIf = append(c.storeIf, cond)
		} else {
			c.useIf = append(c.useIf, cond)
		}
	}
	s.single("ttl", m.directives...)
	for _, it := range values("ttl", slices.Concat(m.directives, m.defaults)...) {
		if s.addTTL(c, it) { // otherwise a default still serves the entries for which it gives 0
			break
		}
	}
	if it := s.setting(m, "notfound"); it != nil {
		s.addNotFound(c, *it)
	}
	if len(s.found) == before {
		for _, e := range c.perEntry() {
			s.checkPerEntry(c, e)
		}
	}
	return c
}

// cacheName is name=, or else "label.Interface.Method", where the defaults' name= replaces the first two.
func (s *source) cacheName(w *wrapper, m *method) string {
	if it := s.single("name", m.directives...); it != nil {
		return s.word(*it)
	}
	namer := w.declaration
	if m.owner.defaults != nil && !m.owner.generic() { // it has a wrapper too, and both must mean the same cache
		namer = m.owner
	}
	if it := s.single("name", namer.defaults...); it != nil {
		return s.word(*it) + "." + m.name
	}
	return s.label() + "." + namer.spec.Name.Name + "." + m.name
}

// label is the package's name and a checksum of its import path. Services that share a namespace often have packages
// of one name, and the whole path would lengthen every key in Redis.
func (s *source) label() string {
	return fmt.Sprintf("%s-%08x", s.pkg.Name(), crc32.ChecksumIEEE([]byte(s.path)))
}

// word returns text that may be quoted or bare.
func (s *source) word(it item) string {
	text, err := strconv.Unquote(it.text)
	if err != nil {
		text = it.text
	}
	if text == "" || strings.ContainsAny(text, " \t\"`'") {
		s.report(it.pos, "%s is not a name: use one word, with or without quotes", it.text)
	}
	return text
}

// addTTL adds one ttl= to c, and reports whether it is the same for all entries.
func (s *source) addTTL(c *cache, it item) (fixed bool) {
	text := strings.ToLower(strings.Trim(it.text, `"`))
	d, err := time.ParseDuration(text)
	switch {
	case text == "forever":
		c.ttl = forever
	case err == nil && d >= time.Millisecond:
		c.ttl = d
	case err == nil || it.text[0] >= '0' && it.text[0] <= '9' && !strings.ContainsAny(it.text, "*+/"):
		s.report(it.pos, "ttl=%s is not a time of 1ms or more; write it as in 30s, 10m, 168h or forever", it.text)
	default:
		switch e := s.operand(c.method, it); {
		case e == nil:
		case !isNamed(e.typ, "time", "Duration"):
			s.report(it.pos, "%s is of type %s, and must be a time.Duration", it.text, s.typeText(types.Default(e.typ)))
		case len(e.variablesIn(e.node)) == 0 && !e.calls(): // time.Until(midnight()) differs by entry
			c.ttlExpr = e
		default:
			c.ttlFor = cmp.Or(c.ttlFor, e)
			return false
		}
	}
	return true
}

func (s *source) addNotFound(c *cache, it item) {
	m := c.method
	e := s.operand(m, it)
	switch {
	case !s.expect(e, "an error, or nil", errorType):
	case len(e.variablesIn(e.node)) > 0:
		s.report(it.pos, "notfound= is one error for all calls, so it cannot use parameters or results")
	case !isNil(e) || len(m.values()) == 1 && pointee(m.results[0].typ) != m.results[0].typ:
		c.notFound = e
	case m.forDefault(it) == "": // as a default, it simply does not apply
		s.report(it.pos, "notfound=nil is for a method that returns a pointer and an error")
	}
}

func isNil(e *expr) bool { return e.info.Types[e.node].IsNil() }

// perEntry returns the expressions that are worked out from an entry's key and value.
func (c *cache) perEntry() []*expr {
	found := slices.Concat(c.tags, expressionsOf(c.storeIf))
	if c.ttlFor != nil {
		found = append(found, c.ttlFor)
	}
	return found
}

// checkPerEntry reports a parameter that e uses and the key does not hold. Calls that differ in it share an entry.
func (s *source) checkPerEntry(c *cache, e *expr) {
	e.rewrite(func(n ast.Node) string {
		if text := c.fromKey(e, n, "key"); text != "" {
			return text
		}
		if v := e.variableAt(n); v != nil && v.role != roleResult {
			s.report(e.pos, "%s describes an entry, so it can use only the result and the parts of the key (%s), not %s%s",
				e.text, c.formatKeyParts(), v.name, c.method.forDefault(e.item))
		}
		return ""
	})
}
