package generate

import (
	"cmp"
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// A wrapper is an interface and all that its directives ask for.
type wrapper struct {
	*declaration
	pos             token.Pos
	methods         []*method
	caches          []*cache
	hasTransactions bool
	wideTag         string // on each tagged entry of the package, if a write may not know its own tags

	local   names         // of the methods that this package declares
	foreign []*types.Func // the declarations in other packages
}

// A method is one of an interface's methods. With no cache and no evictions, it is passed through.
type method struct {
	name string
	sig  *types.Signature
	annotation
	inherited []*declaration // other interfaces that give it directives
	defaults  []*directive   // those that apply to it, the most particular first

	params, results []*variable // ctx and the error included
	expressions     []*expr

	cache     *cache
	evictions []*eviction
	unchanged *expr // true of an error that means that nothing was written

	wrappedParams    []callbackParam // not nil if it runs a callback in a transaction
	bindsTransaction bool            // it takes a transaction and returns the implementation
	returnsWrapper   bool            // its result, such as sqlc's *Queries, is replaced by the wrapper's type
}

func (m *method) takesContext() bool { return len(m.params) > 0 && m.params[0].role == roleContext }

func (m *method) returnsError() bool {
	return len(m.results) > 0 && m.results[len(m.results)-1].role == roleError
}

// arguments returns the parameters after the context.
func (m *method) arguments() []*variable { return m.params[1:] }

// values returns the results before the error.
func (m *method) values() []*variable { return m.results[:len(m.results)-1] }

// typeName is the name of the generated type, exported if the interface is.
func (w *wrapper) typeName() string {
	name := w.spec.Name.Name
	if token.IsExported(name) {
		return "Cached" + name
	}
	return "cached" + capital(name)
}

func (w *wrapper) method(name string) *method {
	if i := slices.IndexFunc(w.methods, func(m *method) bool { return m.name == name }); i >= 0 {
		return w.methods[i]
	}
	return nil
}

// wrappers returns the interfaces to wrap. Each with a directive is, unless it is only a part of another.
func (s *source) wrappers() []*wrapper {
	var wrappers []*wrapper
	embedded := map[*declaration]bool{}
	for _, d := range s.declarations {
		if w := s.candidate(d); w != nil {
			wrappers = append(wrappers, w)
			for _, m := range w.methods {
				embedded[m.owner] = embedded[m.owner] || m.owner != d
				for _, other := range m.inherited {
					embedded[other] = true
				}
			}
		}
	}
	for _, a := range s.annotations {
		if name := a.owner.spec.Name.Name; a.owner.generic() && !embedded[a.owner] {
			s.report(a.owner.spec.Pos(), "%s is generic, and each of its instances needs caches of its own: declare one, as in \"type Users interface{ %[1]s[User] }\"", name)
		}
	}
	wrappers = slices.DeleteFunc(wrappers, func(w *wrapper) bool { return embedded[w.declaration] && w.defaults == nil })
	names := map[string]*cache{}
	for _, w := range wrappers {
		s.build(w)
		for _, c := range w.caches {
			switch other := names[c.name]; {
			case other == nil:
			case other.pos != c.pos:
				s.report(c.pos, "the cache name %q is also that of %s; each cached method needs its own", c.name, other.method.name)
			case c.method.owner.generic():
				s.report(c.pos, "every instance of %s would share the cache %q; put name= in the defaults of each", c.method.owner.spec.Name, c.name)
			case !slices.EqualFunc(c.tags, other.tags, func(a, b *expr) bool { return a.text == b.text }):
				s.report(c.pos, "two wrappers share the cache %q and tag it differently, so each would keep entries that "+
					"the other means to invalidate; put tags= on %s itself", c.name, c.method.name)
			}
			names[c.name] = c
		}
	}
	s.addWideTag(wrappers)
	linkDuplicates(wrappers)
	return wrappers
}

// candidate returns d with its methods if it has a directive of its own, or from a generic interface.
func (s *source) candidate(d *declaration) *wrapper {
	object := s.pkg.Scope().Lookup(d.spec.Name.Name)
	if object == nil || d.generic() {
		return nil
	}
	iface, ok := object.Type().Underlying().(*types.Interface)
	if !ok || !iface.IsMethodSet() {
		if d.defaults != nil {
			s.report(d.defaults[0].pos, "%s is not an interface of methods", d.spec.Name)
		}
		return nil
	}
	w := &wrapper{declaration: d, pos: d.spec.Pos(), local: names{}}
	broken := s.collect(w, iface)
	if d.defaults == nil && !slices.ContainsFunc(w.methods, func(m *method) bool { return m.owner == d || m.owner != nil && m.owner.generic() }) {
		return nil
	}
	if broken {
		s.report(w.pos, "%s embeds a type that does not compile; run go build to see why", d.spec.Name)
	}
	return w
}

// collect adds the methods of iface, and then of the interfaces in it. Where several declare one method, the first
// with directives counts, and inherits from the rest. It reports whether an embedded type is unknown.
func (s *source) collect(w *wrapper, iface *types.Interface) (broken bool) {
	explicit := slices.Collect(iface.ExplicitMethods())
	slices.SortStableFunc(explicit, func(a, b *types.Func) int {
		if a.Pkg() != s.pkg {
			return 0 // positions in other packages depend on the order of loading
		}
		return cmp.Compare(a.Pos(), b.Pos())
	})
	for _, fn := range explicit {
		m := &method{name: fn.Name(), sig: fn.Signature(), annotation: s.annotations[fn.Origin().Pos()]}
		if fn.Pkg() == s.pkg {
			w.local[m.name] = true
		} else if fn.Pkg() != nil { // the Error of error has no package
			w.foreign = append(w.foreign, fn.Origin())
		}
		switch first := w.method(m.name); {
		case first == nil:
			w.methods = append(w.methods, m)
		case m.owner == nil:
		case first.owner == nil:
			*first = *m
		default:
			s.inherit(first, m)
		}
	}
	for t := range iface.EmbeddedTypes() {
		inner, ok := t.Underlying().(*types.Interface)
		broken = !ok || s.collect(w, inner) || broken
	}
	return broken
}

func (s *source) build(w *wrapper) {
	var writers []*method
	before := len(s.found)
	for _, m := range w.methods {
		m.declareVariables()
		if strings.Contains(m.sig.String(), "invalid type") {
			s.report(w.pos, "the signature of %s does not compile; run go build to see why", m.name)
			return
		}
		if m.owner == nil || !s.canWrap(m) {
			continue
		}
		if m.defaults = m.owner.defaults; m.owner != w.declaration {
			m.defaults = slices.Concat(m.defaults, w.defaults)
		}
		if m.directives[0].verb == verbCache {
			m.cache = s.newCache(w, m)
			w.caches = append(w.caches, m.cache)
		} else {
			writers = append(writers, m)
		}
	}
	if len(s.found) > before { // evictions would be checked against keys that are wrong
		return
	}
	for _, m := range writers {
		s.addEvictions(w, m)
	}
	s.findTransactions(w)
	if len(w.caches)+len(writers) == 0 {
		s.report(w.pos, "no method of %s has a directive", w.spec.Name)
	}
}

// canWrap reports what is wrong with m's signature, or with its mix of directives.
func (s *source) canWrap(m *method) bool {
	first, before := m.directives[0], len(s.found)
	if !m.takesContext() {
		s.report(first.pos, "%s must take a context.Context first", m.name)
	}
	if !m.returnsError() {
		s.report(first.pos, "%s must return an error last", m.name)
	} else if first.verb == verbCache && len(m.values()) == 0 {
		s.report(first.pos, "%s returns nothing to cache", m.name)
	}
	for _, p := range m.params {
		if mayBeTransaction(p.typ) {
			s.report(first.pos, "%s works inside the transaction %s, so uncommitted rows could be cached, or old ones "+
				"cached again before the commit; bind it with a method WithTx, or put directives on the method that commits", m.name, p.name)
		}
	}
	for _, d := range m.directives {
		if (d.verb == verbCache) != (first.verb == verbCache) {
			s.report(d.pos, "%s cannot both be cached and invalidate: a hit would not call it", m.name)
		}
	}
	return len(s.found) == before
}

// mayBeTransaction reports whether t is a transaction, or a handle that can stand for one, such as sqlc's DBTX.
func mayBeTransaction(t types.Type) bool {
	has := func(name string) bool {
		object, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
		_, isMethod := object.(*types.Func)
		return isMethod
	}
	return has("Commit") && has("Rollback") || types.IsInterface(t) && (has("ExecContext") || has("Exec") && has("Query"))
}

// setting returns the most particular value of an option: the method's own, else a default.
func (s *source) setting(m *method, name string) *item {
	own := s.single(name, m.directives...)
	if defaults := values(name, m.defaults...); own == nil && len(defaults) > 0 {
		return &defaults[0]
	}
	return own
}

// A variable is a parameter or a result.
type variable struct {
	name string // as directives call it
	typ  types.Type
	role role
}

type role int

const (
	roleContext role = iota
	roleArgument
	roleResult
	roleError
)

// declareVariables names the parameters and results. Those without a name are ctx, arg1..., result, result2... and err.
func (m *method) declareVariables() {
	declared := names{}
	for _, v := range slices.Concat(slices.Collect(m.sig.Params().Variables()), slices.Collect(m.sig.Results().Variables())) {
		declared[v.Name()] = true
	}
	declare := func(v *types.Var, r role, fallback string) *variable {
		if v.Name() == "" || v.Name() == "_" {
			return &variable{declared.add(fallback), v.Type(), r}
		}
		return &variable{v.Name(), v.Type(), r}
	}
	arguments := 0
	for v := range m.sig.Params().Variables() {
		if len(m.params) == 0 && isNamed(v.Type(), "context", "Context") {
			m.params = append(m.params, declare(v, roleContext, "ctx"))
		} else {
			arguments++
			m.params = append(m.params, declare(v, roleArgument, fmt.Sprint("arg", arguments)))
		}
	}
	for v := range m.sig.Results().Variables() {
		if len(m.results) == m.sig.Results().Len()-1 && types.Identical(v.Type(), errorType) {
			m.results = append(m.results, declare(v, roleError, "err"))
		} else {
			m.results = append(m.results, declare(v, roleResult, "result"))
		}
	}
}

var errorType = types.Universe.Lookup("error").Type()

func isNamed(t types.Type, path, name string) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && named.Obj().Pkg() != nil && named.Obj().Pkg().Path() == path && named.Obj().Name() == name
}

// pointee returns what t points to, or t.
func pointee(t types.Type) types.Type {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		return p.Elem()
	}
	return t
}
