package generate

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// emitWrite writes a method around Client.Update. Update is told beforehand all that the write may change, in case
// the process dies or the outcome is unknown. What is known only afterwards is first covered by whole caches, and
// then narrowed.
func (f *file) emitWrite(m *method) {
	fn := f.openMethod(m, true)
	var before, after []*eviction
	var wide []string
	for _, v := range m.evictions {
		if v.late() {
			wide = append(wide, fn.cover(v)...)
		} else {
			before = append(before, v)
		}
		if _, opaque := v.fillable(); opaque {
			wide = append(wide, fn.widest(v)...)
		}
		if v.late() || v.mayChange() {
			after = append(after, v)
		}
	}
	slices.Sort(wide)
	wide = slices.Compact(wide)

	// The targets go in a variable only if some are conditional, or are needed twice.
	targets, arguments := "", wide
	if slices.ContainsFunc(m.evictions, (*eviction).conditional) || before != nil && after != nil {
		targets = fn.taken.add("targets")
		fn.declareTargets(targets, before)
		if arguments = []string{targets + "..."}; wide != nil {
			arguments = []string{"append(" + targets + ", " + list(wide...) + ")..."}
		}
		if slices.ContainsFunc(before, func(v *eviction) bool { return fn.unassigned(v) != nil }) {
			arguments = []string{fn.declareIntent(targets, wide, before) + "..."}
		}
	} else if after == nil {
		arguments = fn.targets(before...)
	}

	results, err := list(fn.names(m.results)...), fn.err()
	var refusal string
	if m.unchanged != nil {
		refusal = fn.taken.add("refusal")
		f.line("var %s error", refusal)
	}
	scope := fn.openUpdate(err)
	if len(m.values()) == 0 && after == nil && m.unchanged == nil {
		f.line("return %s", fn.callNext())
	} else {
		f.line("%s = %s", results, fn.callNext())
		if m.unchanged != nil {
			test := append([]string{err + " != nil"}, tests([]condition{{m.unchanged, true}}, true, fn.code)...)
			f.when(strings.Join(test, " && "), "%s = %s\n%s(%s) // nothing was written\nreturn nil", refusal, err, f.larder("Narrow"), scope)
		}
		fn.emitNarrow(scope, err, targets, after)
		f.line("return %s", err)
	}
	f.line("}%s)", list(append([]string{""}, arguments...)...))
	if m.unchanged != nil {
		f.when(refusal+" != nil", "return %s", list(append(fn.names(m.values()), refusal)...))
	}
	fn.emitReloads(err)
	f.line("return %s\n}", results)
}

// declareIntent writes a variable of the targets, and of what covers each key or tag that the write has yet to fill in.
func (fn methodBody) declareIntent(targets string, wide []string, evictions []*eviction) string {
	intent := fn.taken.add("intent")
	if wide == nil {
		fn.line("%s := %s", intent, targets)
	} else {
		fn.line("%s := append(%s, %s)", intent, targets, list(wide...))
	}
	for _, v := range evictions {
		if unset := fn.unassigned(v); unset != nil {
			test := strings.Join(unset, " || ")
			if v.when != nil {
				test = strings.Join(append(fn.applies(v), "("+test+")"), " && ")
			}
			fn.when(test, "%s = append(%[1]s, %s) // not known yet", intent, list(fn.widest(v)...))
		}
	}
	return intent
}

// unassigned returns tests of whether a field in v that the method can fill in is still zero.
func (fn methodBody) unassigned(v *eviction) []string {
	var found []string
	if fields, _ := v.fillable(); fn.widest(v) != nil {
		for _, e := range fields {
			found = append(found, fn.code(e)+" == "+fn.zero(e.typ))
		}
	}
	return found
}

// zero returns the zero value of t, which is plain.
func (f *file) zero(t types.Type) string {
	switch basic, ok := t.Underlying().(*types.Basic); {
	case !ok:
		return "(" + f.typeCode(t) + "{})"
	case basic.Info()&types.IsString != 0:
		return `""`
	case basic.Info()&types.IsBoolean != 0:
		return "false"
	default:
		return "0"
	}
}

// cover returns targets that include whatever the late eviction v turns out to be.
func (fn methodBody) cover(v *eviction) []string {
	if v.unknown() {
		return fn.widest(v)
	}
	return fn.targets(v)
}

// widest returns targets that include any key of v's cache, or any tag.
func (fn methodBody) widest(v *eviction) []string {
	if v.cache != nil {
		return append([]string{fn.cache(v.cache) + ".All()"}, fn.formatDuplicateTargets(v.cache)...)
	}
	var wide []string
	for _, c := range fn.tagged() {
		wide = append(wide, fn.cache(c)+".All()")
	}
	return append(wide, fn.anyTag()...)
}

// formatDuplicateTargets returns the targets that invalidate c's duplicates in other wrappers.
func (fn methodBody) formatDuplicateTargets(c *cache) (targets []string) {
	for _, duplicate := range c.duplicates {
		targets = append(targets, fmt.Sprintf("%s(%q)", fn.larder("Tag"), duplicate.formatDuplicateTag()))
	}
	return targets
}

func (fn methodBody) anyTag() []string {
	if fn.wideTag == "" {
		return nil
	}
	return []string{fmt.Sprintf("%s(%q)", fn.larder("Tag"), fn.wideTag)}
}

// targets returns the code of the evictions' larder.Targets.
func (fn methodBody) targets(evictions ...*eviction) []string {
	var found []string
	for _, v := range evictions {
		if v.cache != nil {
			found = append(found, fn.formatDuplicateTargets(v.cache)...)
		}
		switch {
		case v.all:
			found = append(found, fn.cache(v.cache)+".All()")
		case v.keys != nil:
			found = append(found, fmt.Sprintf("%s.Key(%s...)", fn.cache(v.cache), fn.code(v.keys)))
		case v.cache != nil:
			found = append(found, fmt.Sprintf("%s.Key(%s)", fn.cache(v.cache), fn.key(v.cache, v.key)))
		default:
			singles, lists := splitTags(v.tags, fn.code)
			if singles != nil {
				found = append(found, fmt.Sprintf("%s(%s)", fn.larder("Tag"), list(singles...)))
			}
			for _, tags := range lists {
				found = append(found, fmt.Sprintf("%s(%s...)", fn.larder("Tag"), tags))
			}
		}
	}
	return found
}

func byCondition(evictions []*eviction) (always, sometimes []*eviction) {
	for _, v := range evictions {
		if v.conditional() {
			sometimes = append(sometimes, v)
		} else {
			always = append(always, v)
		}
	}
	return always, sometimes
}

func (fn methodBody) declareTargets(name string, evictions []*eviction) {
	always, sometimes := byCondition(evictions)
	if always == nil {
		fn.line("var %s []%s", name, fn.larder("Target"))
	} else {
		fn.line("%s := []%s{%s}", name, fn.larder("Target"), list(fn.targets(always...)...))
	}
	fn.appendTargets(name, sometimes)
}

func (fn methodBody) appendTargets(name string, evictions []*eviction) {
	always, sometimes := byCondition(evictions)
	if always != nil {
		fn.line("%s = append(%[1]s, %s)", name, list(fn.targets(always...)...))
	}
	for _, v := range sometimes {
		fn.when(strings.Join(fn.applies(v), " && "), "%s = append(%[1]s, %s)", name, list(fn.targets(v)...))
	}
}

// applies returns the tests that v must pass. A nil result has no key or tag to invalidate.
func (fn methodBody) applies(v *eviction) []string {
	return slices.Concat(fn.compared(followedBy(v.operands()), "!="), tests(v.when, true, fn.code))
}

func (fn methodBody) emitNarrow(scope, err, targets string, after []*eviction) {
	if after == nil {
		return
	}
	fn.line("if %s == nil {", err)
	if targets == "" {
		fn.line("%s(%s, %s)\n}", fn.larder("Narrow"), scope, list(fn.targets(after...)...))
		return
	}
	fn.appendTargets(targets, after)
	fn.line("%s(%s, %s...)\n}", fn.larder("Narrow"), scope, targets)
}

// emitReloads reads back what put names. The write has succeeded whatever comes of that, so errors are dropped.
func (fn methodBody) emitReloads(err string) {
	for _, v := range fn.m.evictions {
		if !v.reload {
			continue
		}
		test := strings.Join(append([]string{err + " == nil"}, fn.applies(v)...), " && ")
		if fn.hasTransactions {
			test = "!" + fn.receiver + "." + fn.inTxField + " && " + test
		}
		switch {
		case v.cache.useIf != nil:
			fn.when(test, "%s", fn.reloadByMethod(v))
		case v.keys != nil:
			fn.when(test, "_, _ = %s.GetMany(%s, %s) // keeps them warm", fn.cache(v.cache), fn.ctx(), fn.code(v.keys))
		default:
			fn.when(test, "_, _ = %s.Get(%s, %s) // keeps it warm", fn.cache(v.cache), fn.ctx(), fn.key(v.cache, v.key))
		}
	}
}

// reloadByMethod returns code that reloads through the wrapper's own method. Its conditions may keep this caller's
// view, such as that of an open transaction, out of the cache.
func (fn methodBody) reloadByMethod(v *eviction) string {
	read, key := v.cache.method, fn.taken.add("key")
	arguments := []string{fn.ctx()}
	for _, argument := range read.arguments() {
		arguments = append(arguments, v.cache.held(argument.name, key))
	}
	call := fmt.Sprintf("%s = %s.%s(%s) // keeps it warm", list(slices.Repeat([]string{"_"}, len(read.results))...), fn.receiver, read.name, list(arguments...))
	switch {
	case len(v.cache.key) == 0:
		return call
	case v.keys != nil:
		return fmt.Sprintf("for _, %s := range %s {\n%s\n}", key, parenthesised(v.keys, fn.code(v.keys)), call)
	case len(v.key) == 1 && !types.Identical(v.key[0].typ, v.cache.key[0].typ):
		return fmt.Sprintf("var %s %s = %s\n%s", key, fn.keyType(v.cache), fn.code(v.key[0]), call)
	default:
		return fmt.Sprintf("%s := %s\n%s", key, fn.key(v.cache, v.key), call)
	}
}
