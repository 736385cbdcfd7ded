package generate

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/scanner"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// An expr is a Go expression from a directive, type-checked among a method's parameters and results.
type expr struct {
	item
	node       ast.Expr
	typ        types.Type
	file       *token.File // holds only the text
	info       *types.Info
	variables  map[types.Object]*variable
	start, end int // of node in the text
}

// part returns node, which is inside e, as an expression of its own.
func (e *expr) part(node ast.Expr) *expr {
	inner := *e
	inner.node, inner.typ = node, e.info.TypeOf(node)
	inner.start, inner.end = e.file.Offset(node.Pos()), e.file.Offset(node.End())
	return &inner
}

// expression checks it as if in the body of m. It reports a mistake and returns nil if it is wrong.
func (s *source) expression(m *method, it item) *expr {
	node, err := parser.ParseExprFrom(s.fset, "", it.text, parser.SkipObjectResolution)
	if list, ok := errors.AsType[scanner.ErrorList](err); ok {
		s.report(it.pos+token.Pos(list[0].Pos.Offset), "in %s: %s", it.text, list[0].Msg)
		return nil
	}
	e := &expr{item: it, node: node, end: len(it.text), file: s.fset.File(node.Pos()), info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}, Defs: map[*ast.Ident]types.Object{},
	}}
	var scope *types.Package
	scope, e.variables = s.scope(m, it.pos)
	if err := types.CheckExpr(s.fset, scope, token.NoPos, node, e.info); err != nil {
		problem, _ := errors.AsType[types.Error](err)
		s.report(it.pos+token.Pos(e.file.Offset(problem.Pos)), "%s%s", problem.Msg, m.forDefault(it))
		return nil
	}
	value := e.info.Types[node]
	if _, several := value.Type.(*types.Tuple); !value.IsValue() || several {
		s.report(it.pos, "%s is not a single value", it.text)
		return nil
	}
	e.typ, m.expressions = value.Type, append(m.expressions, e)
	return e
}

// forDefault says which method a mistake concerns, if it is in a default.
func (m *method) forDefault(it item) string {
	for _, d := range m.directives {
		for _, o := range d.options {
			if slices.Contains(o.items, it) {
				return ""
			}
		}
	}
	return " (as a default for " + m.name + ")"
}

// operand is expression for any place but unchanged=, which alone may look at the error.
func (s *source) operand(m *method, it item) *expr {
	e := s.expression(m, it)
	if e != nil && e.uses(roleError) {
		s.report(it.pos, "%s uses the error, which is always nil here", it.text)
		return nil
	}
	return e
}

// expect reports e unless it can be assigned to one of the types, which are together called what.
func (s *source) expect(e *expr, what string, wanted ...types.Type) bool {
	if e == nil {
		return false
	}
	if !slices.ContainsFunc(wanted, func(t types.Type) bool { return types.AssignableTo(e.typ, t) }) {
		s.report(e.pos, "%s is of type %s, and must be %s", e.text, s.typeText(types.Default(e.typ)), what)
		return false
	}
	return true
}

func (s *source) typeText(t types.Type) string {
	return types.TypeString(t, func(p *types.Package) string {
		if p.Path() == s.path {
			return ""
		}
		return p.Name()
	})
}

// scope returns a stand-in for the package, whose top level also holds m's variables and the imports that a
// directive at pos may use. The first to take a name keeps it.
func (s *source) scope(m *method, pos token.Pos) (*types.Package, map[types.Object]*variable) {
	pkg, variables := types.NewPackage(s.path, s.pkg.Name()), map[types.Object]*variable{}
	declare := func(name string, v *variable) {
		object := types.NewVar(token.NoPos, pkg, name, v.typ)
		pkg.Scope().Insert(object)
		variables[object] = v
	}
	for _, v := range slices.Concat(m.params, m.results) {
		declare(v.name, v)
	}
	if len(m.values()) > 0 {
		declare("result", m.results[0])
	}
	declare("err", m.results[len(m.results)-1])
	for _, name := range s.pkg.Scope().Names() {
		pkg.Scope().Insert(s.pkg.Scope().Lookup(name))
	}

	addImport := func(path string, as *ast.Ident) {
		if imported, err := s.Import(path); err == nil {
			name := imported.Name()
			if as != nil && as.Name != "_" && as.Name != "." {
				name = as.Name
			}
			pkg.Scope().Insert(types.NewPkgName(token.NoPos, pkg, name, imported))
		}
	}
	own := slices.IndexFunc(s.files, func(f *ast.File) bool { return f.FileStart <= pos && pos <= f.FileEnd })
	for _, spec := range s.files[own].Imports {
		addImport(importPath(spec), spec.Name)
	}
	for _, path := range ambient {
		addImport(path, nil)
	}
	for _, file := range s.files {
		for _, spec := range file.Imports {
			addImport(importPath(spec), spec.Name)
		}
	}
	return pkg, variables
}

// variableAt returns the parameter or result that node names, or nil.
func (e *expr) variableAt(node ast.Node) *variable {
	ident, _ := node.(*ast.Ident)
	return e.variables[e.info.Uses[ident]]
}

// variablesIn returns the parameters and results that node, a part of e, mentions.
func (e *expr) variablesIn(node ast.Node) []*variable {
	var found []*variable
	for n := range ast.Preorder(node) {
		if v := e.variableAt(n); v != nil {
			found = append(found, v)
		}
	}
	return found
}

func (e *expr) uses(roles ...role) bool {
	return slices.ContainsFunc(e.variablesIn(e.node), func(v *variable) bool { return slices.Contains(roles, v.role) })
}

// calls reports whether e calls a function. A conversion is no call.
func (e *expr) calls() bool {
	for n := range ast.Preorder(e.node) {
		if call, ok := n.(*ast.CallExpr); ok && !e.info.Types[call.Fun].IsType() {
			return true
		}
	}
	return false
}

// followed returns the pointer results that e looks through, and would panic on if they were nil.
func (e *expr) followed() []*variable {
	var found []*variable
	for n := range ast.Preorder(e.node) {
		var v *variable
		switch n := n.(type) {
		case *ast.SelectorExpr:
			v = e.variableAt(ast.Unparen(n.X))
		case *ast.StarExpr:
			v = e.variableAt(ast.Unparen(n.X))
		}
		if v != nil && v.role == roleResult && pointee(v.typ) != v.typ {
			found = append(found, v)
		}
	}
	return found
}

// followedBy is followed for several expressions, without repeats.
func followedBy(expressions []*expr) []*variable {
	var found []*variable
	for _, e := range expressions {
		for _, v := range e.followed() {
			if !slices.Contains(found, v) {
				found = append(found, v)
			}
		}
	}
	return found
}

// rewrite returns e's text, with each outermost node for which replace returns something replaced by that.
func (e *expr) rewrite(replace func(ast.Node) string) string {
	var out strings.Builder
	done := e.start
	ast.Inspect(e.node, func(n ast.Node) bool {
		if n == nil {
			return false
		}
		text := replace(n)
		if text != "" {
			out.WriteString(e.text[done:e.file.Offset(n.Pos())] + text)
			done = e.file.Offset(n.End())
		}
		return text == ""
	})
	return out.String() + e.text[done:e.end]
}

// canonical spells a node without regard to its spacing.
func canonical(node ast.Node) string {
	var out strings.Builder
	_ = printer.Fprint(&out, token.NewFileSet(), node) // a Builder takes everything
	return out.String()
}

// A condition is an if= or an unless=.
type condition struct {
	*expr
	want bool
}

func (s *source) conditions(m *method, directives ...*directive) []condition {
	var found []condition
	for _, name := range []string{"if", "unless"} {
		for _, it := range values(name, directives...) {
			if e := s.operand(m, it); s.expect(e, "a bool", types.Typ[types.Bool]) {
				found = append(found, condition{e, name == "if"})
			}
		}
	}
	return found
}

func expressionsOf(conditions []condition) []*expr {
	var found []*expr
	for _, c := range conditions {
		found = append(found, c.expr)
	}
	return found
}

var stringsType = types.NewSlice(types.Typ[types.String])

func (s *source) tags(m *method, directives ...*directive) []*expr {
	var found []*expr
	for _, it := range values("tags", directives...) {
		if e := s.operand(m, it); s.expect(e, "a string or a []string", types.Typ[types.String], stringsType) {
			found = append(found, e)
		}
	}
	return found
}

func (e *expr) isStrings() bool { return types.AssignableTo(e.typ, stringsType) }
