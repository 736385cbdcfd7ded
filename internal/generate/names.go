package generate

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// names is the set of identifiers that are taken in some scope.
type names map[string]bool

// add takes and returns want, with a number after it if it is already taken.
func (n names) add(want string) string {
	name := want
	for i := 2; n[name]; i++ {
		name = fmt.Sprint(want, i)
	}
	n[name] = true
	return name
}

// capital makes an exported name of an identifier.
func capital(name string) string {
	first, size := utf8.DecodeRuneInString(name)
	switch upper := string(unicode.ToUpper(first)) + name[size:]; {
	case name == "id":
		return "ID"
	case token.IsExported(upper):
		return upper
	default: // as in _x, or in a script without capitals
		return "X" + name
	}
}

// A function names the variables of one generated function so that they hide nothing that it may need.
type function struct {
	*file
	taken  names
	locals map[*variable]string
}

func (f *file) newFunction(methods ...*method) *function {
	fn := &function{file: f, taken: maps.Clone(f.taken), locals: map[*variable]string{}}
	for _, m := range methods {
		for _, e := range m.expressions {
			for ident := range e.info.Defs { // in a function literal
				fn.taken[ident.Name] = true
			}
		}
	}
	return fn
}

// declare names variables, as the user did where possible, and returns the names.
func (fn *function) declare(variables ...*variable) []string {
	var declared []string
	for _, v := range variables {
		fn.locals[v] = fn.taken.add(v.name)
		declared = append(declared, fn.locals[v])
	}
	return declared
}

// code returns e as it must be spelled in fn.
func (fn *function) code(e *expr) string {
	return e.rewrite(func(n ast.Node) string { return fn.rename(e, n) })
}

func (fn *function) rename(e *expr, n ast.Node) string {
	ident, _ := n.(*ast.Ident)
	if imported, ok := e.info.Uses[ident].(*types.PkgName); ok {
		return fn.qualify(imported.Imported())
	}
	return fn.locals[e.variableAt(n)]
}

// qualify imports p if need be, and returns its name in the file.
func (f *file) qualify(p *types.Package) string {
	if p.Path() == f.pkg.Path() {
		return ""
	}
	if _, ok := f.imports[p.Path()]; !ok {
		f.imports[p.Path()] = imported{name: p.Name(), as: f.taken.add(p.Name())}
	}
	return f.imports[p.Path()].as
}

type imported struct{ name, as string }

// ref returns the spelling of a name from a package that is called by the end of its path.
func (f *file) ref(path, name string) string {
	return f.qualify(types.NewPackage(path, path[strings.LastIndex(path, "/")+1:])) + "." + name
}

func (f *file) larder(name string) string { return f.ref(larderPath, name) }

func (f *file) typeCode(t types.Type) string { return types.TypeString(types.Default(t), f.qualify) }

// importBlock lists the standard library's packages, and then the others.
func (f *file) importBlock() string {
	var standard, others strings.Builder
	for _, path := range slices.Sorted(maps.Keys(f.imports)) {
		group, p := &standard, f.imports[path]
		if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, ".") {
			group = &others
		}
		if p.as != p.name {
			fmt.Fprintf(group, "%s ", p.as)
		}
		fmt.Fprintf(group, "%q\n", path)
	}
	return fmt.Sprintf("import (\n%s\n%s)\n", &standard, &others)
}
