package generate

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// A method such as WithTx exposes the implementation, whose writes would invalidate nothing. Two shapes are
// transactions: passing the interface to a callback, and taking a transaction and returning the interface, as sqlc
// does. In both the caller receives a copy of the wrapper, which bypasses the caches and defers its invalidations
// until after the commit. Any other shape is reported.

// findTransactions marks w's transaction methods, and reports the other methods that expose its writes.
func (s *source) findTransactions(w *wrapper) {
	self := s.pkg.Scope().Lookup(w.spec.Name.Name).Type()
	isSelf := func(t types.Type) bool { return types.AssignableTo(t, self) && types.AssignableTo(self, t) }
	for _, m := range w.methods {
		pos := w.pos
		if m.owner != nil {
			pos = m.directives[0].pos
		}
		takesTransaction := slices.ContainsFunc(m.params, func(v *variable) bool { return mayBeTransaction(v.typ) })
		for _, v := range m.results {
			switch write := w.writeThrough(v.typ, true, reach); {
			case write == "" || m.cache != nil:
			case takesTransaction && m.owner == nil && len(m.results) == 1 && types.AssignableTo(v.typ, self):
				m.bindsTransaction, m.returnsWrapper, w.hasTransactions = true, !isSelf(v.typ), true
			default:
				s.report(pos, "%s returns a %s, whose %s would invalidate nothing; take it out of %s, or write it as "+
					"WithTx(tx *sql.Tx) %[4]s or WithTx(ctx context.Context, f func(%[4]s) error) error", m.name, s.typeText(v.typ), write, w.spec.Name)
			}
		}
		canOwnTransaction := m.takesContext() && m.returnsError() && !takesTransaction
		refuse := func(v *variable, write string) {
			if write != "" && m.evictions == nil {
				s.report(pos, "%s passes %s something whose %s would invalidate nothing; write it as %[1]s(ctx context.Context, "+
					"f func(%[4]s) error) error, or give it directives for all that the callback may write", m.name, v.name, write, w.spec.Name)
			}
		}
		for _, v := range m.params {
			callback, ok := v.typ.Underlying().(*types.Signature)
			if !ok {
				refuse(v, w.writeThrough(v.typ, false, reach))
			}
			for i := 0; ok && i < callback.Params().Len(); i++ {
				t := callback.Params().At(i).Type()
				switch write := w.writeThrough(t, true, reach); {
				case write == "" || !isSelf(t):
					refuse(v, write)
				case m.owner != nil:
					s.report(pos, "%s takes no directive: what its callback writes is invalidated when it returns", m.name)
				case canOwnTransaction && !callback.Variadic():
					m.wrappedParams, w.hasTransactions = append(m.wrappedParams, callbackParam{v, i}), true
				default:
					refuse(v, write)
				}
			}
		}
	}
	for _, m := range w.methods {
		if (m.wrappedParams != nil || m.bindsTransaction && !m.returnsWrapper) && !w.implementsInterface() {
			s.report(w.pos, "%s needs %s to implement %s, but another method takes a transaction and returns a different type; "+
				"make that method return %[3]s", m.name, w.typeName(), w.spec.Name)
		}
	}
}

// implementsInterface reports whether the generated type has exactly the interface's method signatures.
func (w *wrapper) implementsInterface() bool {
	return !slices.ContainsFunc(w.methods, func(m *method) bool { return m.returnsWrapper })
}

// A callbackParam is a parameter through which a callback receives the implementation.
type callbackParam struct {
	callback *variable
	index    int
}

// reach is how many fields, elements, methods and calls deep a write is looked for, as in Shards().All[0].
const reach = 3

// writeThrough names one of w's writes that the caller can get hold of through a t, or returns "".
// given says that the caller is given the t, and does not supply it.
func (w *wrapper) writeThrough(t types.Type, given bool, depth int) (write string) {
	follow := func(t types.Type, given bool) {
		if write == "" && depth > 0 {
			write = w.writeThrough(t, given, depth-1)
		}
	}
	for selection := range types.NewMethodSet(t).Methods() {
		if m := w.method(selection.Obj().Name()); given && m != nil && m.evictions != nil && types.Identical(m.sig, selection.Type()) {
			return m.name
		}
		follow(selection.Type(), given)
	}
	switch u := pointee(t).Underlying().(type) {
	case *types.Struct:
		for f := range u.Fields() {
			if f.Exported() {
				follow(f.Type(), given)
			}
		}
	case *types.Signature:
		for v := range u.Params().Variables() {
			follow(v.Type(), !given)
		}
		for v := range u.Results().Variables() {
			follow(v.Type(), given)
		}
	case interface{ Elem() types.Type }:
		follow(u.Elem(), given)
	}
	return write
}

// emitUpdate writes the method that replaces Client.Update in a wrapper that has transactions.
// A callback's writes may use a context that does not derive from the transaction's, so write receives both.
func (f *file) emitUpdate() {
	add := f.newFunction().taken.add
	w, ctx, scope, write, targets, run := add("w"), add("ctx"), add("scope"), add("write"), add("targets"), add("run")
	client, txScope, context := w+"."+f.clientField, w+"."+f.scopeField, f.ref("context", "Context")
	f.line("\n// %s is Client.Update, or Client.UpdateInTransaction inside a transaction. %s passes %s to Narrow.", f.updateMethod, write, scope)
	f.line("func (%s *%s) %s(%s %s, %s func(%[4]s, %[7]s %[5]s) error, %[8]s ...%s) error {",
		w, f.typeName(), f.updateMethod, ctx, context, write, scope, targets, f.larder("Target"))
	f.when(fmt.Sprintf("%s != nil && %[1]s.Err() == nil", txScope),
		"return %s.UpdateInTransaction(%s, func(%s %s) error { return %s(%s, %[3]s) }, %[7]s...)", client, txScope, scope, context, write, ctx, targets)
	f.line("%s := func(%s %s) error { return %s(%[2]s, %[2]s) }", run, ctx, context, write)
	f.when(fmt.Sprintf("%s.%s && %s == nil", w, f.inTxField, txScope), "return %s.UpdateInTransaction(%s, %s, %s...)", client, ctx, run, targets)
	f.line("return %s.Update(%s, %s, %s...) // also for a callback that has outlived its transaction\n}", client, ctx, run, targets)
}

// openUpdate starts the call that runs a write, up to its body. It returns the name of the context to pass to Narrow.
func (fn methodBody) openUpdate(err string) (scope string) {
	context := fn.ref("context", "Context")
	if !fn.hasTransactions {
		fn.line("%s = %s.%s.Update(%s, func(%[4]s %s) error {", err, fn.receiver, fn.clientField, fn.ctx(), context)
		return fn.ctx()
	}
	scope = fn.taken.add("scope")
	fn.line("%s = %s.%s(%s, func(%[4]s, %s %s) error {", err, fn.receiver, fn.updateMethod, fn.ctx(), scope, context)
	return scope
}

// emitTransaction writes a method that passes the implementation to a callback. It runs in an
// Update without targets, to which the callback's writes defer theirs.
func (f *file) emitTransaction(m *method) {
	fn := f.openMethod(m, true)
	cancel, err := fn.taken.add("cancel"), fn.err()
	scope := fn.openUpdate(err)
	f.line("%s, %s := %s(%s(%[1]s))\ndefer %[2]s()", scope, cancel, f.ref("context", "WithCancel"), f.ref("context", "WithoutCancel"))
	arguments := fn.names(m.params)
	for i, v := range m.params {
		if slices.ContainsFunc(m.wrappedParams, func(p callbackParam) bool { return p.callback == v }) {
			arguments[i] = fn.wrapCallback(v, scope)
		}
	}
	results := list(fn.names(m.results)...)
	f.line("%s = %s\nreturn %s\n})\nreturn %[1]s\n}", results, fn.callNextWith(arguments), err)
}

// emitBinding writes a method that binds the implementation to the caller's transaction.
func (f *file) emitBinding(m *method) {
	f.line("\n// %s returns a wrapper for the transaction. Begin and commit that inside Client.Update, and", m.name)
	f.body.WriteString("// write under the Update's context. Writes under any other context return an error.")
	fn := f.openMethod(m, false)
	code, name := fn.copyWrapper(fn.callNext(), "nil")
	f.line("%s\nreturn &%s\n}", code, name)
}

// copyWrapper returns code that declares a copy of the wrapper for a transaction, and the copy's name.
func (fn methodBody) copyWrapper(next, scope string) (code, name string) {
	name = fn.taken.add("bound")
	return fmt.Sprintf("%s := *%s\n%[1]s.%[3]s, %[1]s.%[4]s, %[1]s.%[5]s = %s, true, %s",
		name, fn.receiver, fn.nextField, fn.inTxField, fn.scopeField, next, scope), name
}

// wrapCallback returns a function literal that calls callback with the wrapper in place of the implementation.
func (fn methodBody) wrapCallback(callback *variable, scope string) string {
	sig := callback.typ.Underlying().(*types.Signature)
	var params, arguments, results, body []string
	for i := range sig.Params().Len() {
		name := fn.taken.add("arg")
		params = append(params, name+" "+fn.typeCode(sig.Params().At(i).Type()))
		if slices.Contains(fn.m.wrappedParams, callbackParam{callback, i}) {
			code, bound := fn.copyWrapper(name, scope)
			body, name = append(body, code), "&"+bound
		}
		arguments = append(arguments, name)
	}
	call := fn.locals[callback] + "(" + list(arguments...) + ")"
	for v := range sig.Results().Variables() {
		results = append(results, fn.typeCode(v.Type()))
	}
	if results != nil {
		call = "return " + call
	}
	return fmt.Sprintf("func(%s) (%s) {\n%s\n}", list(params...), list(results...), strings.Join(append(body, call), "\n"))
}
