package generate

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// A file is the output under way. gofmt lays it out afterwards.
type file struct {
	pkg     *types.Package
	body    strings.Builder
	taken   names // at the top level
	imports map[string]imported

	// Of the wrapper being written.
	*wrapper
	clientField, nextField, cachesField, prefixField, inTxField, scopeField, updateMethod string
}

func emit(pkg *types.Package, wrappers []*wrapper) ([]byte, error) {
	f := &file{pkg: pkg, taken: names{}, imports: map[string]imported{}}
	for _, name := range slices.Concat(types.Universe.Names(), pkg.Scope().Names()) {
		f.taken[name] = true
	}
	for _, w := range wrappers {
		f.taken[w.typeName()] = true
	}
	// The first pass finds the imports, whose names no variable may take.
	for range 2 {
		f.body.Reset()
		for _, w := range wrappers {
			f.emitWrapper(w)
		}
	}
	code, err := format.Source(fmt.Appendf(nil, "%s\n\npackage %s\n\n%s%s", header, pkg.Name(), f.importBlock(), &f.body))
	if err != nil {
		return nil, fmt.Errorf("the code generated for %s does not parse: %w", pkg.Path(), err)
	}
	return code, nil
}

func (f *file) line(format string, args ...any) { fmt.Fprintf(&f.body, format+"\n", args...) }

// when writes an if statement.
func (f *file) when(test, format string, args ...any) {
	f.line("if %s {\n%s\n}", test, fmt.Sprintf(format, args...))
}

func list(items ...string) string { return strings.Join(items, ", ") }

func (f *file) emitWrapper(w *wrapper) {
	members := names{}
	for _, m := range w.methods {
		members[m.name] = true
	}
	f.wrapper = w
	f.clientField, f.nextField, f.cachesField, f.prefixField = members.add("client"), members.add("next"), members.add("Caches"), "Prefix"
	f.inTxField, f.scopeField, f.updateMethod = members.add("inTx"), members.add("scope"), members.add("update")
	if w.cacheNamed("Prefix") != nil {
		f.prefixField = members.add("Prefix")
	}
	name, iface := w.typeName(), w.spec.Name.Name

	if w.implementsInterface() {
		f.line("\n// %s implements %s by calling another, as its directives say.", name, iface)
	} else {
		f.line("\n// %s has the methods of %s, except that binding it to a transaction returns a *%[1]s.", name, iface)
	}
	f.line("// A write whose error matches larder.ErrPending has succeeded, and its results are good.")
	f.line("type %s struct {", name)
	if len(w.caches) > 0 {
		f.line("%s %sCaches\n", f.cachesField, name)
	}
	f.line("%s *%s\n%s %s", f.clientField, f.larder("Client"), f.nextField, iface)
	if w.hasTransactions {
		f.line("%s bool\n%s %s // in a transaction's callback, the context of its Update", f.inTxField, f.scopeField, f.ref("context", "Context"))
	}
	f.line("}")
	if w.implementsInterface() {
		f.line("\nvar _ %s = (*%s)(nil)", iface, name)
	}
	f.emitCacheTypes()
	f.emitConstructor()
	if w.hasTransactions {
		f.emitUpdate()
	}
	for _, m := range w.methods {
		switch {
		case m.cache != nil:
			f.emitRead(m)
		case m.evictions != nil:
			f.emitWrite(m)
		case m.wrappedParams != nil:
			f.emitTransaction(m)
		case m.bindsTransaction:
			f.emitBinding(m)
		default:
			fn := f.openMethod(m, false)
			if len(m.results) > 0 {
				f.body.WriteString("return ")
			}
			f.line("%s\n}", fn.callNext())
		}
	}
}

// A methodBody is a method of the wrapper under way.
type methodBody struct {
	*function
	m        *method
	receiver string
}

// openMethod writes the line that starts m.
func (f *file) openMethod(m *method, nameResults bool) methodBody {
	fn := methodBody{function: f.newFunction(m), m: m}
	params, results := fn.declare(m.params...), make([]string, len(m.results))
	for i, v := range m.params {
		if m.sig.Variadic() && i == len(m.params)-1 {
			params[i] += " ..." + f.typeCode(v.typ.(*types.Slice).Elem())
		} else {
			params[i] += " " + f.typeCode(v.typ)
		}
	}
	if nameResults {
		results = fn.declare(m.results...)
	}
	for i, v := range m.results {
		if m.returnsWrapper {
			results[i] += " *" + f.typeName()
		} else {
			results[i] += " " + f.typeCode(v.typ)
		}
	}
	fn.receiver = fn.taken.add("w")
	f.line("\nfunc (%s *%s) %s(%s) (%s) {", fn.receiver, f.typeName(), m.name, list(params...), list(results...))
	return fn
}

func (fn methodBody) names(variables []*variable) []string {
	var found []string
	for _, v := range variables {
		found = append(found, fn.locals[v])
	}
	return found
}

func (fn methodBody) ctx() string { return fn.locals[fn.m.params[0]] }

func (fn methodBody) err() string { return fn.locals[fn.m.results[len(fn.m.results)-1]] }

func (fn methodBody) callNext() string { return fn.callNextWith(fn.names(fn.m.params)) }

func (fn methodBody) callNextWith(code []string) string {
	arguments := list(code...)
	if fn.m.sig.Variadic() {
		arguments += "..."
	}
	return fmt.Sprintf("%s.%s.%s(%s)", fn.receiver, fn.nextField, fn.m.name, arguments)
}

func (fn methodBody) cache(c *cache) string {
	return fn.receiver + "." + fn.cachesField + "." + c.method.name
}

// key returns c's key, made of the given parts.
func (fn methodBody) key(c *cache, parts []*expr) string {
	if len(parts) == 1 {
		return fn.code(parts[0])
	}
	var fields []string
	for _, e := range parts {
		fields = append(fields, fn.code(e))
	}
	return fn.keyType(c) + "{" + list(fields...) + "}"
}

// tests returns, for each condition, code that is true if it is met, or with met false, if it is not.
// The first kind is for joining with &&, and the second with ||.
func tests(conditions []condition, met bool, code func(*expr) string) []string {
	var found []string
	for _, c := range conditions {
		text := code(c.expr)
		binary, isBinary := c.node.(*ast.BinaryExpr)
		switch {
		case c.want == met && met && isBinary && binary.Op == token.LOR:
			text = "(" + text + ")"
		case c.want == met:
		case isBinary:
			text = "!(" + text + ")"
		case strings.HasPrefix(text, "!"):
			text = text[1:]
		default:
			text = "!" + text
		}
		found = append(found, parenthesised(c.expr, text))
	}
	return found
}

// parenthesised wraps text if e has a composite literal, whose brace would be taken for that of an if statement.
func parenthesised(e *expr, text string) string {
	for n := range ast.Preorder(e.node) {
		if _, ok := n.(*ast.CompositeLit); ok {
			return "(" + text + ")"
		}
	}
	return text
}
