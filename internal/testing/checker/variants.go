package checker

import (
	"slices"

	"github.com/larder-go/larder/internal/testing/mutation"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A Variant is a cache that serves stale reads, and that the checker must therefore catch.
type Variant struct {
	Name   string
	Faults []string // that expose it, on a single server

	edit    mutation.Edit // zero for cache-aside
	program string        // set by BuildVariant, unless edit is zero
}

// Variants lists them. The first is plain cache-aside, and each other is Larder with one check removed.
// The protocol's rules have their mutants in package simulation.
var Variants = []Variant{
	{Name: "cache-aside", Faults: []string{"node-slow"}},
	{Name: "no-watermarks", Faults: []string{"redis-restarted-from-old-rdb"}, edit: mutation.Edit{
		File: "internal/cache/decode.go", Old: "c.getRetention()); found {", New: "c.getRetention()); found && false {",
	}},
	{Name: "no-announcements", Faults: []string{"scripts-flushed"}, edit: mutation.Edit{
		File: "internal/cache/apply.go", Old: "c.addToFilter(gen, c.hashForFilter(key))",
	}},
	{Name: "no-epochs", Faults: []string{"redis-killed-and-rolled-back"}, edit: mutation.Edit{
		File: "internal/cache/decode.go", Old: "header.Epoch != view.Epoch || ",
	}},
	{Name: "no-leases", Faults: []string{"node-silent", "node-paused"}, edit: mutation.Edit{
		File: "internal/coherence/protocol/view.go", Old: "return v.lease.Load().isValid(now)", New: "return v.lastVerified.Load() != nil",
	}},
	{Name: "no-dependencies", Faults: []string{"scripts-flushed"}, edit: mutation.Edit{
		File: "internal/cache/scope.go", Old: "scope.addDependencies(unlimitedLifetime, e.deps.ids)",
	}},
	{Name: "no-intents", Faults: []string{"writer-killed"}, edit: mutation.Edit{
		File: "internal/coherence/protocol/intent.go", Old: "if len(encodedIntents) == 0 {", New: "if true {",
	}},
}

// BuildVariant makes the named variant ready for a Round, for as long as t lasts.
// It needs the go command, and must be called inside Larder's module.
func BuildVariant(t testserver.T, name string) *Variant {
	t.Helper()
	index := slices.IndexFunc(Variants, func(v Variant) bool { return v.Name == name })
	if index < 0 {
		t.Fatalf("there is no variant %q", name)
	}
	variant := Variants[index]
	if variant.edit == (mutation.Edit{}) {
		return &variant
	}
	const module = "github.com/larder-go/larder"
	var err error
	variant.program, err = mutation.Build(module+"/internal/testing/checker/cmd/check", testserver.Dir(t), variant.edit,
		"-gcflags="+module+"/...=-N -l -dwarf=false") // compiles faster
	if err != nil {
		t.Fatalf("variant %s: %v", name, err)
	}
	return &variant
}
