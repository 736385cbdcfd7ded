package generate

import (
	"context"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/tools/go/packages"
)

// inherit adds to m what another declaration of the same method says about invalidation: a write's directives, or a
// read's tags. Other methods count on those, so dropping them would leave old values cached.
func (s *source) inherit(m, other *method) {
	if slices.Contains(m.inherited, other.owner) || m.owner == other.owner { // embedded by two routes
		return
	}
	m.inherited = append(m.inherited, other.owner)
	more := other.directives
	if more[0].verb == verbCache && m.directives[0].verb == verbCache {
		tags := values("tags", slices.Concat(other.owner.defaults, more)...)
		if tags == nil {
			return
		}
		more = []*directive{{verb: verbCache, pos: more[0].pos, options: []option{{"tags", tags}}}}
	}
	if !slices.Equal(variableNames(m.sig), variableNames(other.sig)) {
		s.report(m.directives[0].pos, "%s also has directives in %s, which apply here too; "+
			"give its parameters and results the same names in both", m.name, other.owner.spec.Name)
		return
	}
	m.directives = slices.Concat(m.directives, more)
}

// linkDuplicates finds the caches that several wrappers have for one embedded method. They may wrap
// the same data, so an eviction through one wrapper must reach the caches of the others.
func linkDuplicates(wrappers []*wrapper) {
	for _, w := range wrappers {
		for _, c := range w.caches {
			isEvicted := slices.ContainsFunc(w.methods, func(m *method) bool {
				return slices.ContainsFunc(m.evictions, func(v *eviction) bool { return v.cache == c })
			})
			for _, other := range wrappers {
				if d := other.cacheNamed(c.method.name); isEvicted && d != nil && d.name != c.name && sharesDeclaration(c.method, d.method) {
					c.duplicates, d.isDuplicate = append(c.duplicates, d), true
				}
			}
		}
	}
}

// sharesDeclaration reports whether a and b have directives from one interface. Instances of a generic one are unrelated.
func sharesDeclaration(a, b *method) bool {
	return slices.ContainsFunc(append(slices.Clip(a.inherited), a.owner), func(d *declaration) bool {
		return !d.generic() && (d == b.owner || slices.Contains(b.inherited, d))
	})
}

// formatDuplicateTag returns the tag that every entry of c has if c.isDuplicate.
func (c *cache) formatDuplicateTag() string { return "cache:" + c.name }

func variableNames(sig *types.Signature) []string {
	var found []string
	for _, tuple := range []*types.Tuple{sig.Params(), sig.Results()} {
		for v := range tuple.Variables() {
			found = append(found, v.Name())
		}
	}
	return found
}

// A methodLine is where a method is declared, as far as a compiled package records it.
type methodLine struct {
	pkg, file string
	line      int
}

func lineOf(pkg string, at token.Position) methodLine {
	return methodLine{pkg, filepath.Base(at.Filename), at.Line}
}

// refuseForeignDirectives reports each method that would be passed through although it has directives in the package
// that declares it. Those cannot be followed here, since they may use that package's unexported names.
func (s *source) refuseForeignDirectives(ctx context.Context, wrappers []*wrapper) error {
	paths := map[string]bool{}
	for _, w := range wrappers {
		for _, fn := range w.foreignMethods() {
			paths[fn.Pkg().Path()] = true
		}
	}
	if len(paths) == 0 {
		return nil
	}
	config := &packages.Config{Context: ctx, Dir: s.dir, Mode: packages.NeedName | packages.NeedFiles}
	loaded, err := packages.Load(config, slices.Sorted(maps.Keys(paths))...)
	if err != nil {
		return err
	}
	annotated := map[methodLine]*declaration{}
	for _, p := range loaded {
		other, err := parseSource(p)
		if err != nil {
			return err
		}
		for pos, a := range other.annotations {
			annotated[lineOf(p.PkgPath, other.fset.Position(pos))] = a.owner
		}
	}
	for _, w := range wrappers {
		for _, fn := range w.foreignMethods() {
			if owner := annotated[lineOf(fn.Pkg().Path(), s.fset.Position(fn.Pos()))]; owner != nil {
				s.report(w.pos, "%s.%s.%s has directives, which are not followed from another package; declare %[3]s again "+
					"in %[4]s, with the directives that it needs, or with none to pass it through",
					fn.Pkg().Name(), owner.spec.Name, fn.Name(), w.spec.Name)
			}
		}
	}
	return nil
}

// foreignMethods returns the methods of w that only other packages declare.
func (w *wrapper) foreignMethods() []*types.Func {
	return slices.DeleteFunc(slices.Clone(w.foreign), func(fn *types.Func) bool { return w.local[fn.Name()] })
}
