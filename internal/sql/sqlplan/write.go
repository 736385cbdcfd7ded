package sqlplan

import (
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// columns is a set of column names, in which nil means any.
type columns []string

func (c columns) overlaps(other []string) bool {
	return c == nil || other == nil || slices.ContainsFunc(other, func(name string) bool { return slices.Contains(c, name) })
}

func (c columns) touchesKey(t *catalog.Table) bool {
	return c.touchesIndex(&catalog.Index{Columns: t.Key})
}

func (c columns) touchesIndex(index *catalog.Index) bool {
	return c == nil || slices.ContainsFunc(index.Columns, func(k catalog.KeyColumn) bool { return slices.Contains(c, k.Name) })
}

func (c columns) union(other columns) columns {
	if c == nil || other == nil {
		return nil
	}
	return append(slices.Clip(c), other...)
}

// withImplied adds the columns that may change in an op on t although the statement does not name them.
func (c columns) withImplied(t *catalog.Table, op sqltext.Op) columns {
	if c == nil || slices.ContainsFunc(c, func(name string) bool { return isRowID(name) || !catalog.IsPlainName(name) && !t.HasUntrackedColumns }) {
		return nil
	}
	c = append(slices.Clip(c), t.SelfUpdating...)
	for _, trigger := range t.Triggers {
		if trigger.Before && trigger.On&op != 0 {
			if trigger.ReplacesNew {
				return nil
			}
			c = append(c, trigger.NewColumns...)
		}
	}
	return c
}

// writes follows b's writes. If b is a trigger that runs after a write, fired is its table.
func (w *walker) writes(b catalog.Body, fired *catalog.Table) {
	for i := range b.Writes {
		write := &b.Writes[i]
		w.replacing = w.replacing || write.Replaces && w.Catalog.Engine == sqltext.SQLite
		for _, n := range write.Tables {
			tables := w.Catalog.Find(n, b.Path)
			derived := len(write.Tables) > 1 && n.Schema == "" && slices.Contains(b.Derived, n.Name)
			mayBeView := slices.Contains(w.scope.Hidden, n.Name) && !slices.Contains(w.scope.Temporary, n.Name)
			if mayBeView || len(tables) == 0 && !derived && !w.temporary(n) {
				w.unbounded(n.String() + " is not a table or view in the catalog")
				w.unknownTable(n, b.Path)
			}
			for _, t := range tables {
				w.write(t, write, b.Script == w.Script, t == fired)
			}
		}
	}
}

// unknownTable invalidates the typed caches of a table that another node's catalog may have.
func (w *walker) unknownTable(n sqltext.Name, path []string) {
	if n.Schema != "" {
		path = []string{n.Schema}
	}
	for _, schema := range path {
		w.fixed.add(w.Catalog.TagsOf(sqltext.Name{Schema: schema, Name: n.Name}).Unnamed)
	}
}

// write follows one write to one table. Only the client's own statement, which is direct, has arguments.
func (w *walker) write(t *catalog.Table, write *sqltext.Write, direct, ownTrigger bool) {
	op := write.Op
	replaces := (write.Replaces || w.replacing || t.Replaces) && op != sqltext.Delete
	assigned := columns(write.Assigned).withImplied(t, sqltext.Update)
	inserts := op == sqltext.Insert || op == sqltext.Insert|sqltext.Update
	if replaces {
		op |= sqltext.Delete
	}
	var statement *sqltext.Write
	if direct {
		statement = write
		w.isRedirected = w.isRedirected || t.View || t.HasRules
	} else {
		w.runsWritingCode = true
	}
	add := func(op sqltext.Op, changed columns, trigger sqltext.Op, onConflict bool) {
		w.tableWrites = append(w.tableWrites, &tableWrite{
			table: t, op: op, statement: statement, onConflict: onConflict,
			changed: changed, implied: columns{}.withImplied(t, trigger), overwritten: columns{},
		})
	}
	switch {
	case t.View:
	case op&sqltext.Update != 0 && assigned.touchesKey(t), replaces && !inserts:
		w.fixed.Table(t)
	case inserts:
		add(sqltext.Insert, nil, sqltext.Insert, false)
		if replaces {
			add(sqltext.Delete, nil, sqltext.Insert, true)
		}
		if op&sqltext.Update != 0 {
			add(sqltext.Update, assigned, sqltext.Insert|sqltext.Update, true)
		}
	case ownTrigger && op == sqltext.Update && sameRow(t, write.Where):
		w.rowTriggers = append(w.rowTriggers, tableWrite{table: t, changed: assigned})
	default:
		add(op, assigned, op, false)
	}
	w.consequences(t, op, assigned)
}

// applyRowTriggers adds what AFTER triggers change in their own rows to the writes that fire them.
func (w *walker) applyRowTriggers() {
	for _, trigger := range w.rowTriggers {
		for _, write := range w.tableWrites {
			if write.table == trigger.table {
				write.changed, write.overwritten = write.changed.union(trigger.changed), write.overwritten.union(trigger.changed)
			}
		}
	}
}

// sameRow reports whether the terms limit a trigger's statement to the row that fired it.
func sameRow(t *catalog.Table, terms []sqltext.Term) bool {
	unchanged := func(column string) bool {
		return slices.ContainsFunc(terms, func(term sqltext.Term) bool {
			return term.Column == column && slices.Equal(term.Values, []sqltext.Operand{{Kind: sqltext.TriggerRow, Text: column}})
		})
	}
	return unchanged("rowid") && !slices.Contains(t.Columns, "rowid") ||
		len(t.Key) > 0 && !slices.ContainsFunc(t.Key, func(k catalog.KeyColumn) bool { return !unchanged(k.Name) })
}

// consequences follows what a write to t sets off.
func (w *walker) consequences(t *catalog.Table, op sqltext.Op, assigned columns) {
	type visit struct {
		table     *catalog.Table
		op        sqltext.Op
		assigned  string
		replacing bool
	}
	if !w.first(visit{t, op, strings.Join(assigned, ","), w.replacing}) {
		return
	}
	if !slices.Contains(w.Written, t) {
		w.Written = append(w.Written, t)
	}
	if t.Unbounded != "" {
		w.unbounded(t.String() + " cannot be followed: " + t.Unbounded)
	}
	if len(t.Aliases) > 0 && op&sqltext.Update != 0 { // a row that moves between partitions is deleted and inserted
		op = sqltext.AnyOp
	}
	if t.View {
		w.throughView(t, op)
	}
	for _, trigger := range t.Triggers {
		if trigger.On&op != 0 {
			w.trigger(t, trigger)
		}
	}
	cascades(t, op, assigned, func(child *catalog.Table, op sqltext.Op, assigned columns) {
		w.fixed.Table(child)
		w.consequences(child, op, assigned)
	})
}

// throughView treats a write to a view as one to each table under it.
func (w *walker) throughView(view *catalog.Table, op sqltext.Op) {
	for _, d := range view.Definitions {
		for _, n := range d.Tables {
			tables := w.Catalog.Find(n, d.Path)
			if len(tables) == 0 && !slices.Contains(d.Derived, n.Name) {
				w.unbounded(n.String() + " is not a table or view in the catalog")
			}
			for _, t := range tables {
				w.fixed.Table(t)
				w.consequences(t, op, nil)
			}
		}
	}
}

func (w *walker) trigger(t *catalog.Table, trigger catalog.Trigger) {
	// Triggers often build SQL at run time, to audit, and seldom to change the schema.
	// Reading the catalog again after each write would cost too much.
	w.Add(sqltext.Effects{Unbounded: trigger.Unbounded, Session: trigger.Session, Local: trigger.Local, Temporary: trigger.Temporary})
	w.read(trigger.Body, true) // a view that it reads may call a function that writes
	if trigger.Before {
		t = nil
	}
	w.writes(trigger.Body, t)
}

// cascades calls visit for each table that a foreign key changes when t undergoes op.
func cascades(t *catalog.Table, op sqltext.Op, assigned columns, visit func(*catalog.Table, sqltext.Op, columns)) {
	for _, c := range t.Cascades {
		var childOp sqltext.Op
		if op&sqltext.Delete != 0 {
			childOp |= c.OnDelete
		}
		if op&sqltext.Update != 0 && assigned.overlaps(c.ParentColumns) {
			childOp |= c.OnUpdate
		}
		if childOp != 0 {
			visit(c.Child, childOp, columns(c.ChildColumns).withImplied(c.Child, sqltext.Update))
		}
	}
}

// Cascade adds the tables that foreign keys change when rows of t are deleted, or have the given columns
// (nil: any) updated. It is for a log that shows what triggers do but not what foreign keys do.
func (c *Changes) Cascade(t *catalog.Table, op sqltext.Op, assigned []string) {
	var w walker
	var visit func(*catalog.Table, sqltext.Op, columns)
	visit = func(child *catalog.Table, op sqltext.Op, assigned columns) {
		type key struct {
			table    *catalog.Table
			op       sqltext.Op
			assigned string
		}
		if w.first(key{child, op, strings.Join(assigned, ",")}) {
			c.Table(child)
			cascades(child, op, assigned, visit)
		}
	}
	cascades(t, op, assigned, visit)
}
