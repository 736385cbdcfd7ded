package generate

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// A keyPart is one of the expressions that make a key. With more than one, the key is a struct.
type keyPart struct {
	*expr
	field string
}

// formatKeyParts returns the source text of the key's parts, for an error message.
func (c *cache) formatKeyParts() string {
	var texts []string
	for _, p := range c.key {
		texts = append(texts, p.text)
	}
	return strings.Join(texts, ", ")
}

func (s *source) addKey(c *cache) {
	m, before := c.method, len(s.found)
	var ignored []string
	for _, it := range values("ignore", m.directives...) {
		if e := s.operand(m, it); e != nil {
			if path := e.pathAt(e.node); path != "" {
				ignored = append(ignored, path)
			} else {
				s.report(it.pos, "ignore= lists parameters or their fields, and %s is neither", it.text)
			}
		}
	}
	items := values("key", m.directives...)
	if items == nil {
		for _, v := range m.arguments() {
			if !slices.Contains(ignored, v.name) {
				items = append(items, item{v.name, c.pos})
			}
		}
	}
	fields, covered := names{}, ignored
	for _, it := range items {
		e := s.operand(m, it)
		if e == nil {
			continue
		}
		if e.uses(roleResult) {
			s.report(it.pos, "a key is needed before the call, so it cannot use the result")
		} else if problem := s.unfitForKey(types.Default(e.typ), it.text); problem != "" {
			s.report(it.pos, "%s", problem)
		}
		c.key = append(c.key, keyPart{e, fields.add(capital(e.gist()))})
		covered = append(covered, e.paths()...)
	}
	if len(s.found) > before {
		return
	}
	var missing []string
	for _, v := range m.arguments() {
		missing = append(missing, s.leftOut(v.name, v.typ, covered)...)
	}
	if list := strings.Join(missing, ", "); list != "" {
		s.report(c.pos, "the key of %s leaves out %s, so calls that differ only there would get each other's results; "+
			"extend key=, or if that is right, say ignore=%[2]s", m.name, list)
	}
}

// unfitForKey says why a t, which text has, cannot be in a key. It follows package keytext, which has the last word.
func (s *source) unfitForKey(t types.Type, text string) string {
	fix := "say with key= what to use in its place, or list it under ignore="
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if u.Info()&(types.IsInteger|types.IsString|types.IsBoolean) != 0 && u.Kind() != types.Uintptr {
			return ""
		}
	case *types.Array:
		return s.unfitForKey(u.Elem(), text+"[0]")
	case *types.Pointer:
		fix = fmt.Sprintf("write key=*%s, or list its fields", text)
	case *types.Slice:
		if s.unfitForKey(u.Elem(), text) == "" { // a pointer would be printed as its address
			fix = fmt.Sprintf("make a string of it, as in key=fmt.Sprintf(\"%%#v\", %s)", text)
		}
	case *types.Struct:
		if isNamed(t, "time", "Time") {
			fix = fmt.Sprintf("write key=%s.UnixNano(), or format it", text)
			break
		}
		for f := range u.Fields() {
			if problem := s.unfitForKey(f.Type(), text+"."+f.Name()); problem != "" && f.Name() != "_" {
				return problem
			}
		}
		return ""
	}
	return fmt.Sprintf("%s is of type %s, and a key holds only strings, integers, bools, and arrays and structs of them: %s",
		text, s.typeText(t), fix)
}

// pathAt returns "q.Page.Size" if node is an argument or a chain of its fields, with embedded structs spelled out.
// A protocol buffer's q.GetPage() counts as q.Page, even if it keeps that under another name, as in a oneof.
func (e *expr) pathAt(node ast.Node) string {
	var selector *ast.SelectorExpr
	var name string
	switch n := node.(type) {
	case *ast.Ident:
		if v := e.variableAt(n); v != nil && v.role == roleArgument {
			return v.name
		}
	case *ast.ParenExpr:
		return e.pathAt(n.X)
	case *ast.StarExpr:
		return e.pathAt(n.X)
	case *ast.SelectorExpr:
		selector, name = n, n.Sel.Name
	case *ast.CallExpr:
		if getter, ok := n.Fun.(*ast.SelectorExpr); ok && len(n.Args) == 0 && strings.HasPrefix(getter.Sel.Name, "Get") {
			selector, name = getter, getter.Sel.Name[len("Get"):]
		}
	}
	if selector == nil || e.pathAt(selector.X) == "" {
		return ""
	}
	path, t := e.pathAt(selector.X), e.info.TypeOf(selector.X)
	object, indexes, _ := types.LookupFieldOrMethod(t, true, e.info.Uses[selector.Sel].Pkg(), name)
	if _, isField := object.(*types.Var); !isField {
		if isGetter := name != selector.Sel.Name && token.IsExported(name); isGetter {
			return path + "." + name
		}
		return ""
	}
	for _, i := range indexes {
		f := pointee(t).Underlying().(*types.Struct).Field(i)
		path, t = path+"."+f.Name(), f.Type()
	}
	return path
}

// paths returns the arguments and fields that e reads.
func (e *expr) paths() []string {
	var found []string
	e.rewrite(func(n ast.Node) string {
		path := e.pathAt(n)
		if path != "" {
			found = append(found, path)
		}
		return path
	})
	return found
}

// leftOut returns path, or those of its fields, that are not covered.
func (s *source) leftOut(path string, t types.Type, covered []string) []string {
	if slices.Contains(covered, path) {
		return nil
	}
	fields, ok := pointee(t).Underlying().(*types.Struct)
	if !ok || !slices.ContainsFunc(covered, func(p string) bool { return strings.HasPrefix(p, path+".") }) {
		return []string{path}
	}
	var missing []string
	for f := range fields.Fields() {
		switch {
		case f.Name() == "_":
		case f.Exported() || f.Pkg() == s.pkg:
			missing = append(missing, s.leftOut(path+"."+f.Name(), f.Type(), covered)...)
		case !isProtobufBookkeeping(fields, f):
			return []string{path} // ignore= cannot name the field
		}
	}
	return missing
}

func isProtobufBookkeeping(message *types.Struct, f *types.Var) bool {
	return isNamed(message.Field(0).Type(), "google.golang.org/protobuf/internal/impl", "MessageState") &&
		slices.Contains([]string{"state", "sizeCache", "unknownFields"}, f.Name())
}

// pointers returns the arguments and fields that e looks through, and would panic on if they were nil.
// Each comes after those that lead to it.
func (e *expr) pointers() []*expr {
	var found []*expr
	for n := range ast.Preorder(e.node) {
		var through ast.Expr
		switch n := n.(type) {
		case *ast.StarExpr:
			through = n.X
		case *ast.SelectorExpr:
			if _, isField := e.info.Uses[n.Sel].(*types.Var); isField {
				through = n.X
			}
		}
		if t := e.info.TypeOf(through); e.pathAt(through) != "" && pointee(t) != t {
			found = slices.Insert(found, 0, e.part(through))
		}
	}
	return found
}

// reworks reports whether p is made from an argument of its own type, as strings.ToLower(email) is.
// The compiler then cannot tell the argument from the key.
func (p keyPart) reworks() bool {
	if p.pathAt(p.node) != "" {
		return false
	}
	for n := range ast.Preorder(p.node) {
		if inner, ok := n.(ast.Expr); ok && p.pathAt(n) != "" && types.Identical(p.info.TypeOf(inner), p.typ) {
			return true
		}
	}
	return false
}

// gist is a name for what e stands for: the first argument or field in it, else its first identifier.
func (e *expr) gist() string {
	if paths := e.paths(); len(paths) > 0 {
		return paths[0][strings.LastIndex(paths[0], ".")+1:]
	}
	for n := range ast.Preorder(e.node) {
		if ident, ok := n.(*ast.Ident); ok {
			if _, isPackage := e.info.Uses[ident].(*types.PkgName); !isPackage {
				return ident.Name
			}
		}
	}
	return "part"
}

// fromKey returns how to get node, a part of e, from the variable named key, or "" if it is not a part of the key.
func (c *cache) fromKey(e *expr, node ast.Node, key string) string {
	if _, ok := node.(ast.Expr); !ok || len(e.variablesIn(node)) == 0 {
		return ""
	}
	text := canonical(node)
	if selector, ok := node.(*ast.SelectorExpr); ok { // q.Team, when the key holds *q
		if part := c.partFor("*"+canonical(selector.X), key); part != "" {
			return part + "." + selector.Sel.Name
		}
	}
	return c.held(text, key)
}

// held returns how to get the expression spelled text from the variable named key, or "".
func (c *cache) held(text, key string) string {
	if part := c.partFor("*"+text, key); part != "" && c.partFor(text, key) == "" {
		return "&" + part
	}
	return c.partFor(text, key)
}

func (c *cache) partFor(text, key string) string {
	for _, p := range c.key {
		switch {
		case canonical(p.node) != text:
		case len(c.key) == 1:
			return key
		default:
			return key + "." + p.field
		}
	}
	return ""
}

// bound reports whether the key is the arguments and nothing else, so that the cache can call the method by itself.
func (c *cache) bound() bool {
	arguments := c.method.arguments()
	return len(c.key) == len(arguments) && !slices.ContainsFunc(arguments, func(v *variable) bool { return c.held(v.name, "key") == "" })
}
