package sqlplan

import (
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// read follows all that b reads and calls. Inside a listed view, every table counts as listed.
func (w *walker) read(b catalog.Body, listed bool) {
	if len(w.Catalog.Hooks) > 0 {
		w.evaluated = append(w.evaluated, b.Script)
	}
	if b.Volatile != "" {
		w.unrepeatable(b.Volatile)
	}
	if b.Unbounded != "" && b.Script != w.Script {
		w.untracked(b.Unbounded)
	}
	if b.Unseen != "" {
		w.untracked(b.Unseen)
	}
	for _, n := range b.Tables {
		tables := w.Catalog.Find(n, b.Path)
		derived := n.Schema == "" && slices.Contains(b.Derived, n.Name)
		switch {
		case slices.Contains(w.scope.Hidden, n.Name):
			w.untracked(n.Name + " is temporary")
		case len(tables) == 0 && !derived:
			w.untracked(n.String() + " is not a table or view in the catalog")
		}
		if b.Script == w.Script {
			w.Named = append(w.Named, tables...)
		}
		for _, t := range tables {
			w.readIndirectly[t] = w.readIndirectly[t] || b.Script != w.Script
			w.readTable(t, listed)
		}
	}
	for _, n := range b.Names {
		// Should a table's position have been missed, its name still makes a dependency.
		if b.Structure == nil {
			for _, t := range w.Catalog.Find(n, b.Path) {
				w.readIndirectly[t] = true
				w.readTable(t, true)
			}
		}
		if n.Schema != "" && w.Catalog.Engine == sqltext.Postgres {
			for _, r := range w.Catalog.Routines(sqltext.Name{Name: n.Name}) {
				if r.TakesRow {
					w.routine(n, r, listed)
				}
			}
		}
	}
	for _, call := range b.Calls {
		w.call(b, call, listed)
	}
}

func (w *walker) readTable(t *catalog.Table, listed bool) {
	listed = listed || w.scope.Listed.Covers(t)
	if t.Opaque != "" {
		w.untracked(t.String() + " cannot be followed: " + t.Opaque)
	}
	if !t.View {
		if !listed {
			w.refuse(t.String() + " is not in Options.Tables")
		}
		if !slices.Contains(w.Reads, t) {
			w.Reads = append(w.Reads, t)
		}
	}
	type visit struct {
		table  *catalog.Table
		listed bool
	}
	if len(t.Definitions) == 0 || !w.first(visit{t, listed}) {
		return
	}
	for _, d := range t.Definitions {
		w.read(d, listed)
	}
}

func (w *walker) call(in catalog.Body, call sqltext.Call, listed bool) {
	routines := w.Catalog.Routines(call.Name)
	for _, r := range routines {
		w.routine(call.Name, r, listed)
	}
	switch purity := w.Catalog.Builtin(call); {
	case call.Keyword:
	case purity == catalog.Volatile:
		w.unrepeatable(call.String() + "() is volatile, or not known to be pure")
	case purity == catalog.Unseen:
		w.untracked("what " + call.String() + "() reads is not known")
	case purity == catalog.Pure, len(routines) > 0:
	case call.Procedure:
		w.untracked("the procedure " + call.String() + " is not in the catalog")
		w.Add(sqltext.Effects{Unbounded: w.Refusal, Schema: true, Session: true, Control: sqltext.Unclear})
	case call.Schema != "" && w.Catalog.Engine != sqltext.SQLite, in.Script != w.Script && w.Catalog.Engine == sqltext.MySQL:
		// It may be a stored function of another database, or one that only the code's definer can see.
		w.untracked(call.String() + "() is not known")
		w.unbounded(call.String() + "() is not known")
	default: // the catalog has every stored function that this user can call, so it is the server's own
		w.unrepeatable(call.String() + "() is not known")
	}
}

func (w *walker) routine(n sqltext.Name, r *catalog.Routine, listed bool) {
	if !r.Immutable {
		w.unrepeatable(n.String() + "() is a stored routine that is not immutable")
	}
	if w.first(r) {
		w.run(r.Body, listed)
	}
}

// run follows all that stored code does.
func (w *walker) run(b catalog.Body, listed bool) {
	w.Add(b.Effects)
	w.read(b, listed)
	w.writes(b, nil)
}

// hooks follows the operators, casts and domains that may come into what has been followed, and into each other.
// They are judged by their bodies: many are pure without being marked so, and each may count for many statements.
func (w *walker) hooks() {
	if s := w.Script; !s.Query && len(s.Tables)+len(s.Writes)+len(s.Calls) == 0 {
		return // such as BEGIN
	}
	for more := true; more; {
		more = false
		for _, h := range w.Catalog.Hooks {
			if !w.seen[h] && h.MayRun(w.evaluated, w.Written) {
				more = w.first(h)
				w.run(h.Body, false)
			}
		}
	}
}
