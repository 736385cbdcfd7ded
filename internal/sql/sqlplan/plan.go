// Package sqlplan joins SQL text with a catalog: it works out what a statement's result depends on,
// and everything that its writes can change.
package sqlplan

import (
	"database/sql/driver"
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Scope is what a statement's names mean.
type Scope struct {
	Catalog   *catalog.Catalog
	Path      []string // nil: not known
	Listed    Listed
	Temporary []string // the session's temporary tables
	Hidden    []string // those, and its other temporary relations
}

// Listed is the set of relations whose reads may be cached. A name with no schema covers every schema.
type Listed map[sqltext.Name]bool

// Covers reports whether l has one of t's names.
func (l Listed) Covers(t *catalog.Table) bool {
	has := func(n sqltext.Name) bool { return l[n] || l[sqltext.Name{Name: n.Name}] }
	return has(t.Name) || slices.ContainsFunc(t.Aliases, has)
}

// Plan is what is known about a statement before its arguments are. It is not changed once made.
type Plan struct {
	sqltext.Effects // those of the routines and triggers that it runs too
	Script          *sqltext.Script
	Catalog         *catalog.Catalog

	Refusal    string           // if not empty, why its result must not be shared
	Repeatable bool             // it is a query that gives the same result until something is written
	Untracked  bool             // it reads something whose changes no tag announces
	Reads      []*catalog.Table // without views
	Named      []*catalog.Table // the tables and views that its own text reads
	Written    []*catalog.Table

	Capture *Capture // nil if it has none

	dependencies []dependency

	fixed           Changes // what it changes whatever its arguments are
	tableWrites     []*tableWrite
	runsWritingCode bool // a trigger or routine may write even if the statement changes no row
	isRedirected    bool // its target is a view or has rules, so its outcome may describe other rows
}

// New plans a statement.
func New(script *sqltext.Script, scope Scope) *Plan {
	p := &Plan{Effects: script.Effects, Script: script, Catalog: scope.Catalog, Repeatable: true}
	p.Temporary = slices.Clip(p.Temporary)
	w := &walker{Plan: p, scope: scope, readIndirectly: map[*catalog.Table]bool{}}
	if script.Unbounded != "" {
		w.unrepeatable(script.Unbounded)
	}
	if !script.Query {
		w.unrepeatable("it is not a single query")
	}
	if w.dropsTemporary() {
		p.Effects = sqltext.Effects{Session: true, Control: script.Control}
	}
	body := catalog.Body{Script: script, Path: scope.Path}
	w.read(body, false)
	w.writes(body, nil)
	w.hooks()
	switch {
	case p.Schema:
		p.fixed.Schema(p.Catalog)
	case p.Unbounded != "":
		p.fixed.Everything(p.Catalog)
	}
	if p.Writes() || p.Session || p.Local || p.Control != sqltext.NoControl {
		w.unrepeatable("it does more than read")
	}
	p.Untracked = p.Untracked || p.Unbounded != ""
	if len(p.Reads) == 0 {
		w.refuse("it reads no table")
	}
	w.applyRowTriggers()
	p.runsWritingCode = p.runsWritingCode || p.Unbounded != "" || p.Schema
	p.dependencies, p.Capture = w.findDependencies(), w.planCapture()
	return p
}

// Writes reports whether the statement may change a table.
func (p *Plan) Writes() bool { return len(p.Written) > 0 || p.Unbounded != "" || p.Schema }

// Append adds the effects and changes of next to p, which stands for a batch and is not yet shared.
func (p *Plan) Append(next *Plan, args []driver.NamedValue) {
	p.Catalog = next.Catalog
	p.Add(next.Effects)
	next.Changes(&p.fixed, args, nil)
	for _, t := range next.Written {
		if !slices.Contains(p.Written, t) {
			p.Written = append(p.Written, t)
		}
	}
}

// walker follows a statement through views, routines, triggers and foreign keys.
type walker struct {
	*Plan
	scope     Scope
	seen      map[any]bool
	evaluated []*sqltext.Script // kept only if the catalog has hooks
	replacing bool              // SQLite's OR REPLACE holds for the statements of triggers too

	readIndirectly map[*catalog.Table]bool // by stored code, or through a name that is ambiguous
	rowTriggers    []tableWrite            // the writes of AFTER triggers to the row that fired them
}

// first reports whether key has not been met before, which ends cycles.
func (w *walker) first(key any) bool {
	if w.seen[key] {
		return false
	}
	if w.seen == nil {
		w.seen = map[any]bool{}
	}
	w.seen[key] = true
	return true
}

func (w *walker) refuse(why string) {
	if w.Refusal == "" {
		w.Refusal = why
	}
}

func (w *walker) unrepeatable(why string) {
	w.refuse(why)
	w.Repeatable = false
}

func (w *walker) untracked(why string) {
	w.unrepeatable(why)
	w.Untracked = true
}

func (w *walker) unbounded(why string) { w.Add(sqltext.Effects{Unbounded: why}) }

// temporary reports whether n is a temporary table and cannot be anything else.
func (w *walker) temporary(n sqltext.Name) bool {
	made := slices.Contains(w.scope.Temporary, n.Name) || slices.Contains(w.Temporary, n.Name)
	return made && n.Schema == "" && len(w.Catalog.Find(n, nil)) == 0
}

func (w *walker) dropsTemporary() bool {
	dropped := w.Script.Dropped
	return len(dropped) > 0 && !slices.ContainsFunc(dropped, func(n sqltext.Name) bool { return !w.temporary(n) })
}
