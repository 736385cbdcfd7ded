package generate

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"
)

const larderPath = "github.com/larder-go/larder"

// ambient packages can be named in a directive with no import, which the compiler would reject as unused.
var ambient = []string{
	larderPath, "bytes", "cmp", "context", "database/sql", "errors", "fmt", "maps", "math", "slices", "strconv", "strings", "time",
}

// A source is one package, without its generated file.
type source struct {
	path, dir    string
	fset         *token.FileSet
	files        []*ast.File
	declarations []*declaration           // empty if the package has no directive
	annotations  map[token.Pos]annotation // by the position of a method's name
	imports      map[string]*packages.Package
	pkg          *types.Package
	found        []mistake
}

// A declaration is a type declared at the top of a file.
type declaration struct {
	spec     *ast.TypeSpec
	defaults []*directive
}

func (d *declaration) generic() bool { return d.spec.TypeParams != nil }

// An annotation is the directives on one method.
type annotation struct {
	owner      *declaration
	directives []*directive
}

func (s *source) report(pos token.Pos, format string, args ...any) {
	s.found = append(s.found, *mistakeAt(pos, format, args...))
}

// mistakes returns all that has been reported, in the order of the source, or nil.
func (s *source) mistakes() error {
	slices.SortStableFunc(s.found, func(a, b mistake) int { return int(a.pos - b.pos) })
	var errs []error
	for _, m := range slices.Compact(s.found) {
		at := s.fset.Position(m.pos)
		at.Filename = shortPath(at.Filename)
		errs = append(errs, fmt.Errorf("%s: %s", at, m.text))
	}
	return errors.Join(errs...)
}

func parseSource(p *packages.Package) (*source, error) {
	s := &source{path: p.PkgPath, dir: p.Dir, fset: token.NewFileSet()}
	for _, path := range slices.Sorted(slices.Values(p.GoFiles)) {
		if filepath.Base(path) == outputName {
			continue
		}
		file, err := parser.ParseFile(s.fset, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		s.files = append(s.files, file)
	}
	s.findDirectives()
	return s, s.mistakes()
}

// findDirectives attaches each directive to its type or method, and reports those that have neither.
func (s *source) findDirectives() {
	loose := map[*ast.Comment]*directive{}
	for _, file := range s.files {
		for _, group := range file.Comments {
			for _, c := range group.List {
				if d, m := parseDirective(c.Text, c.Pos()); m != nil {
					s.found = append(s.found, *m)
				} else if d != nil {
					loose[c] = d
				}
			}
		}
	}
	if len(loose) == 0 {
		return
	}
	take := func(defaults bool, groups ...*ast.CommentGroup) (taken []*directive) {
		for _, group := range groups {
			for i := 0; group != nil && i < len(group.List); i++ {
				if d := loose[group.List[i]]; d != nil && (d.verb == verbDefaults) == defaults {
					taken = append(taken, d)
					delete(loose, group.List[i])
				}
			}
		}
		return taken
	}
	s.annotations = map[token.Pos]annotation{}
	for doc, spec := range s.typeSpecs {
		owner := &declaration{spec, take(true, doc, spec.Doc)}
		s.declarations = append(s.declarations, owner)
		iface, ok := spec.Type.(*ast.InterfaceType)
		for i := 0; ok && i < len(iface.Methods.List); i++ {
			if f := iface.Methods.List[i]; len(f.Names) == 1 {
				if directives := take(false, f.Doc, f.Comment); directives != nil {
					s.annotations[f.Names[0].Pos()] = annotation{owner, directives}
				}
			}
		}
	}
	for _, d := range loose {
		where := "a method in an interface"
		if d.verb == verbDefaults {
			where = "an interface type"
		}
		s.report(d.pos, "//larder:%s belongs directly above %s, at the top level of a file", d.verb, where)
	}
}

// typeSpecs yields each top-level type, with the comment above its "type" keyword if that is its alone.
func (s *source) typeSpecs(yield func(*ast.CommentGroup, *ast.TypeSpec) bool) {
	for _, file := range s.files {
		for _, decl := range file.Decls {
			group, ok := decl.(*ast.GenDecl)
			if !ok || group.Tok != token.TYPE {
				continue
			}
			doc := group.Doc
			if len(group.Specs) > 1 {
				doc = nil
			}
			for _, spec := range group.Specs {
				if !yield(doc, spec.(*ast.TypeSpec)) {
					return
				}
			}
		}
	}
}

func importPath(spec *ast.ImportSpec) string {
	path, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
	return path
}

// loadImports has the go command compile what the package imports, and reads their types.
func (s *source) loadImports(ctx context.Context) error {
	s.imports = map[string]*packages.Package{}
	for _, path := range ambient {
		s.imports[path] = nil
	}
	for _, file := range s.files {
		for _, spec := range file.Imports {
			s.imports[importPath(spec)] = nil
		}
	}
	delete(s.imports, "C")
	config := &packages.Config{Context: ctx, Dir: s.dir, Fset: s.fset, Mode: packages.NeedName | packages.NeedTypes}
	loaded, err := packages.Load(config, slices.Sorted(maps.Keys(s.imports))...)
	if err != nil {
		return err
	}
	for _, p := range loaded {
		s.imports[p.PkgPath] = p
	}
	if _, err := s.Import(larderPath); err != nil {
		return fmt.Errorf("the generated code needs %s: %w", larderPath, err)
	}
	return nil
}

// Import implements types.Importer. A package with errors is accepted for the types that it does have.
func (s *source) Import(path string) (*types.Package, error) {
	p := s.imports[path]
	switch {
	case p != nil && p.Name != "" && p.Types != nil:
		return p.Types, nil
	case p != nil && len(p.Errors) > 0:
		return nil, errors.New(p.Errors[0].Msg)
	}
	// The generated code may name a type that an embedded interface takes from a package of its own.
	for _, p := range s.imports {
		if p == nil || p.Types == nil {
			continue
		}
		for _, indirect := range p.Types.Imports() {
			if indirect.Path() == path {
				indirect.MarkComplete() // it has every name that the embedded interface mentions
				return indirect, nil
			}
		}
	}
	return nil, fmt.Errorf("package %s was not found", path)
}

// check type-checks the package with any further files.
func (s *source) check(more ...*ast.File) (*types.Package, []types.Error) {
	var problems []types.Error
	config := types.Config{Importer: s, FakeImportC: true, Error: func(err error) {
		if problem, ok := errors.AsType[types.Error](err); ok {
			problems = append(problems, problem)
		}
	}}
	pkg, _ := config.Check(s.path, s.fset, slices.Concat(s.files, more), nil)
	return pkg, problems
}

// verify compiles code with the package, and reports each error in it at the method or interface that gave rise to it.
func (s *source) verify(code []byte, wrappers []*wrapper) {
	file, _ := parser.ParseFile(s.fset, outputName, code, parser.SkipObjectResolution) // gofmt has parsed it
	_, problems := s.check(file)
	for _, problem := range problems {
		if file.FileStart <= problem.Pos && problem.Pos < file.FileEnd && !strings.HasPrefix(problem.Msg, "\t") {
			s.report(origin(file, problem.Pos, wrappers), "the generated code would not compile: %s", problem.Msg)
		}
	}
}

// origin returns the place in the user's source that the generated code at pos stands for.
func origin(file *ast.File, pos token.Pos, wrappers []*wrapper) token.Pos {
	w := wrappers[0]
	place := w.pos
	for _, decl := range file.Decls {
		if decl.Pos() > pos {
			break
		}
		place = w.pos
		switch decl := decl.(type) {
		case *ast.GenDecl: // each wrapper's code starts with its type
			for _, next := range wrappers {
				if spec, ok := decl.Specs[0].(*ast.TypeSpec); ok && spec.Name.Name == next.typeName() {
					w, place = next, next.pos
				}
			}
		case *ast.FuncDecl:
			if m := w.method(decl.Name.Name); m != nil && decl.Recv != nil && len(m.directives) > 0 {
				place = m.directives[0].pos
			}
		}
	}
	return place
}
