package generate

import (
	"fmt"
	"go/ast"
	"go/token"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (f *file) keyType(c *cache) string {
	switch len(c.key) {
	case 0:
		return "struct{}"
	case 1:
		return f.typeCode(c.key[0].typ)
	default:
		return f.typeName() + capital(c.method.name) + "Key"
	}
}

func (f *file) valueType(c *cache) string {
	if values := c.method.values(); len(values) == 1 {
		return f.typeCode(values[0].typ)
	}
	return f.typeName() + capital(c.method.name) + "Value"
}

// valueParts returns how to get each of the method's results from the cached value in the named variable.
func valueParts(c *cache, value string) []string {
	if len(c.method.values()) == 1 {
		return []string{value}
	}
	var parts []string
	fields := names{}
	for _, v := range c.method.values() {
		parts = append(parts, value+"."+fields.add(capital(v.name)))
	}
	return parts
}

func (f *file) emitCacheTypes() {
	if len(f.caches) == 0 {
		return
	}
	name := f.typeName()
	perCache := func(generic string) {
		for _, c := range f.caches {
			f.line("%s %s[%s, %s]", c.method.name, generic, f.keyType(c), f.valueType(c))
		}
		f.line("}")
	}
	f.line("\n// %sOptions sets what the directives do not, such as LocalSize and Keys. A TTL here overrides theirs.", name)
	f.line("type %sOptions struct {\n%s string // of the caches' names, to tell two wrappers on one Client apart\n", name, f.prefixField)
	perCache(f.larder("Options"))
	f.line("\n// %sCaches has the cache of each method, for Stats, Warm and Invalidate.", name)
	f.line("type %sCaches struct {", name)
	perCache("*" + f.larder("Cache"))

	f.line("\n// Close frees the caches, as closing the Client also does.\nfunc (c %sCaches) Close() {", name)
	for _, c := range f.caches {
		f.when("c."+c.method.name+" != nil", "c.%s.Close()", c.method.name)
	}
	f.line("}")

	for _, c := range f.caches {
		if len(c.key) > 1 {
			f.line("\n// %s is the key of %s.\ntype %[1]s struct {", f.keyType(c), c.method.name)
			for _, p := range c.key {
				f.line("%s %s", p.field, f.typeCode(p.typ))
			}
			f.line("}")
		}
		if values := c.method.values(); len(values) > 1 {
			f.line("\n// %s is the results of %s.\ntype %[1]s struct {", f.valueType(c), c.method.name)
			for i, part := range valueParts(c, "") {
				f.line("%s %s", part[len("."):], f.typeCode(values[i].typ))
			}
			f.line("}")
		}
	}
}

// A constructor is the function that makes a wrapper, under way.
type constructor struct {
	*function
	client, next, options, ctx, key, value, err string
}

func (f *file) emitConstructor() {
	fn := constructor{function: f.newFunction(f.methods...)}
	add := fn.taken.add
	client, w := add("client"), add("w")
	fn.client = client
	fn.next, fn.options, fn.ctx, fn.key, fn.value, fn.err = add("next"), add("o"), add("ctx"), add("key"), add("value"), add("err")
	name, prefix := f.typeName(), "new"
	if token.IsExported(name) {
		prefix = "New"
	}
	f.line("\n// %s%s wraps %s.", prefix, capital(name), fn.next)
	start := fmt.Sprintf("func %s%s(%s *%s, %s %s", prefix, capital(name), client, f.larder("Client"), fn.next, f.spec.Name)
	literal := fmt.Sprintf("&%s{%s: %s, %s: %s}", name, f.clientField, client, f.nextField, fn.next)
	if len(f.caches) == 0 {
		f.line("%s) *%s {\nreturn %s\n}", start, name, literal)
		return
	}
	f.line("%s, %s %sOptions) (*%[3]s, error) {", start, fn.options, name)
	fn.refuseOverrides()
	f.line("%s := %s\nvar %s error", w, literal, fn.err)
	for _, c := range f.caches {
		o, caches := fn.options+"."+c.method.name, w+"."+f.cachesField
		f.line("")
		fn.emitLoad(c, o)
		fn.emitTTL(c, o)
		fn.emitTags(c, o)
		f.line("if %s.%s, %s = %s(%s, %s.%s+%q, %s); %[3]s != nil {", caches, c.method.name, fn.err, f.larder("New"), client, fn.options, f.prefixField, c.name, o)
		f.line("%s.Close()\nreturn nil, %s\n}", caches, fn.err)
	}
	f.line("return %s, nil\n}", w)
}

// refuseOverrides keeps the constructor from dropping a caller's Tags or TTLFor unseen.
func (fn constructor) refuseOverrides() {
	var set, tests []string
	for _, c := range fn.caches {
		if c.tags != nil {
			set = append(set, c.method.name+".Tags")
		}
		if c.hasTTLFor() {
			set = append(set, c.method.name+".TTLFor")
		}
	}
	for _, option := range set {
		tests = append(tests, fn.options+"."+option+" != nil")
	}
	if set != nil {
		fn.when(strings.Join(tests, " || "), "return nil, %s(%q)", fn.ref("errors", "New"), fn.typeName()+"Options: directives already set "+list(set...))
	}
}

func (fn constructor) emitLoad(c *cache, o string) {
	if !c.bound() {
		fn.line("%s.Load = %s[%s, %s]", o, fn.larder("PerCall"), fn.keyType(c), fn.valueType(c))
		return
	}
	arguments := []string{fn.ctx}
	for _, v := range c.method.arguments() {
		arguments = append(arguments, c.held(v.name, fn.key))
	}
	fn.body.WriteString(o + ".Load = ")
	call := fmt.Sprintf("%s.%s(%s)", fn.next, c.method.name, list(arguments...))
	fn.emitLoader(c, fn.client, fn.ctx, ", "+fn.key+" "+fn.keyType(c), call, fn.value, fn.err)
	fn.line("")
}

// emitLoader writes a function literal that makes call, with no newline after it.
func (fn *function) emitLoader(c *cache, client, ctx, moreParams, call, value, err string) {
	params, prologue := ctx+" "+fn.ref("context", "Context")+moreParams, ""
	if c.isDuplicate {
		prologue = fmt.Sprintf("%s.DependOn(%s, %q)\n", client, ctx, c.formatDuplicateTag())
	}
	if c.notFound == nil && len(c.method.values()) == 1 {
		fmt.Fprintf(&fn.body, "func(%s) (%s, error) {\n%sreturn %s\n}", params, fn.valueType(c), prologue, call)
		return
	}
	fn.line("func(%s) (%s %s, %s error) {", params, value, fn.valueType(c), err)
	fn.line("%s%s, %s = %s", prologue, list(valueParts(c, value)...), err, call)
	switch {
	case c.notFound == nil:
	case isNil(c.notFound):
		fn.when(err+" == nil && "+value+" == nil", "%s = %s", err, fn.larder("ErrNotFound"))
	default:
		fn.when(fmt.Sprintf("%s(%s, %s)", fn.ref("errors", "Is"), err, fn.code(c.notFound)), "%s = %s", err, fn.larder("ErrNotFound"))
	}
	fmt.Fprintf(&fn.body, "return %s, %s\n}", value, err)
}

// entryCode returns a function that spells an expression in terms of an entry's key and value.
func (fn constructor) entryCode(c *cache) func(*expr) string {
	for i, part := range valueParts(c, fn.value) {
		fn.locals[c.method.results[i]] = part
	}
	return func(e *expr) string {
		return e.rewrite(func(n ast.Node) string {
			if text := c.fromKey(e, n, fn.key); text != "" {
				return text
			}
			return fn.rename(e, n)
		})
	}
}

// mayBeNil returns the results that the entry's expressions look through. An entry where one is nil is not cached,
// since what its tags would be is unknown.
func (c *cache) mayBeNil(expressions []*expr) []*variable {
	if c.notFound != nil && isNil(c.notFound) {
		return nil
	}
	return followedBy(expressions)
}

func (c *cache) hasTTLFor() bool {
	return c.storeIf != nil || c.ttlFor != nil || c.mayBeNil(c.perEntry()) != nil
}

// compared returns "name operator nil" for each variable.
func (fn *function) compared(variables []*variable, operator string) []string {
	var found []string
	for _, v := range variables {
		found = append(found, fn.locals[v]+" "+operator+" nil")
	}
	return found
}

func (fn constructor) entryParams(c *cache) string {
	return fmt.Sprintf("%s %s, %s %s", fn.key, fn.keyType(c), fn.value, fn.valueType(c))
}

func (fn constructor) emitTTL(c *cache, o string) {
	code := fn.entryCode(c)
	var ttl string
	switch {
	case c.ttl != 0:
		ttl = fn.duration(c.ttl)
	case c.ttlExpr != nil:
		ttl = code(c.ttlExpr)
	}
	if ttl != "" {
		fn.line("%s.TTL = %s(%[1]s.TTL, %[3]s)", o, fn.ref("cmp", "Or"), ttl)
	}
	if !c.hasTTLFor() {
		return
	}
	fn.line("%s.TTLFor = func(%s) %s {", o, fn.entryParams(c), fn.ref("time", "Duration"))
	if refusals := slices.Concat(fn.compared(c.mayBeNil(c.perEntry()), "=="), tests(c.storeIf, false, code)); refusals != nil {
		fn.when(strings.Join(refusals, " || "), "return %s", fn.larder("DontCache"))
	}
	if c.ttlFor != nil {
		fn.line("return %s\n}", code(c.ttlFor))
	} else {
		fn.line("return 0\n}")
	}
}

func (f *file) duration(d time.Duration) string {
	if d == forever {
		return f.larder("Forever")
	}
	unit, name := time.Nanosecond, "Nanosecond"
	for i, larger := range []time.Duration{time.Millisecond, time.Second, time.Minute, time.Hour} {
		if d%larger == 0 {
			unit, name = larger, []string{"Millisecond", "Second", "Minute", "Hour"}[i]
		}
	}
	if d == unit {
		return f.ref("time", name)
	}
	return fmt.Sprintf("%d*%s", int64(d/unit), f.ref("time", name))
}

func (fn constructor) emitTags(c *cache, o string) {
	if c.tags == nil {
		return
	}
	code := fn.entryCode(c)
	fn.line("%s.Tags = func(%s) []string {", o, fn.entryParams(c))
	if unknown := fn.compared(c.mayBeNil(c.tags), "=="); unknown != nil {
		fn.when(strings.Join(unknown, " || "), "return nil")
	}
	singles, lists := splitTags(c.tags, code)
	if fn.wideTag != "" {
		singles = append(singles, strconv.Quote(fn.wideTag))
	}
	if singles != nil {
		lists = slices.Insert(lists, 0, "[]string{"+list(singles...)+"}")
	}
	if len(lists) == 1 {
		fn.line("return %s\n}", lists[0])
	} else {
		fn.line("return %s(%s)\n}", fn.ref("slices", "Concat"), list(lists...))
	}
}

// splitTags returns the code of the tags that are strings, and of those that are slices.
func splitTags(tags []*expr, code func(*expr) string) (singles, lists []string) {
	for _, e := range tags {
		if e.isStrings() {
			lists = append(lists, code(e))
		} else {
			singles = append(singles, code(e))
		}
	}
	return singles, lists
}

func (f *file) emitRead(m *method) {
	fn, c := f.openMethod(m, false), m.cache
	bypass := tests(c.useIf, false, fn.code)
	if f.hasTransactions {
		bypass = slices.Insert(bypass, 0, fn.receiver+"."+f.inTxField)
	}
	for _, p := range c.key { // a call that has no key is for the method to answer
		for _, pointer := range p.pointers() {
			if test := fn.code(pointer) + " == nil"; !slices.Contains(bypass, test) {
				bypass = append(bypass, test)
			}
		}
	}
	if bypass != nil {
		// A loader that makes this call would hear of no invalidation, and may be seeing what is not committed.
		f.when(strings.Join(bypass, " || "), "%s(%s) // what is built on it is not cached either\nreturn %s", f.larder("DontStore"), fn.ctx(), fn.callNext())
	}
	value, err := fn.taken.add("value"), fn.taken.add("err")
	direct := c.notFound == nil && len(m.values()) == 1
	if direct {
		f.body.WriteString("return ")
	} else {
		f.body.WriteString(list(value, err) + " := ")
	}
	var parts []*expr
	for _, p := range c.key {
		parts = append(parts, p.expr)
	}
	if c.bound() {
		f.line("%s.Get(%s, %s)", fn.cache(c), fn.ctx(), fn.key(c, parts))
	} else {
		fmt.Fprintf(&f.body, "%s.Fetch(%s, %s, nil, ", fn.cache(c), fn.ctx(), fn.key(c, parts))
		fn.emitLoader(c, fn.receiver+"."+f.clientField, fn.ctx(), "", fn.callNext(), value, err)
		f.line(")")
	}
	if c.notFound != nil {
		f.when(fmt.Sprintf("%s != nil && %s(%[1]s, %[3]s)", err, f.ref("errors", "Is"), f.larder("ErrNotFound")), "%s = %s", err, fn.code(c.notFound))
	}
	if !direct {
		f.line("return %s, %s", list(valueParts(c, value)...), err)
	}
	f.line("}")
}
