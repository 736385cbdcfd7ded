package sqlplan

import (
	"database/sql/driver"
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// tableWrite is one way in which a statement changes rows of one table.
type tableWrite struct {
	table     *catalog.Table
	op        sqltext.Op     // one of Insert, Update and Delete
	statement *sqltext.Write // nil for a write by stored code, whose operands have no arguments

	changed     columns // for an update: every column that may change
	implied     columns // those that the database may set before it stores a row
	overwritten columns // those that a trigger may set after RETURNING has read the row
	onConflict  bool    // it affects the rows that statement's inserted rows conflict with
}

// Outcome is what the database reported about a write that succeeded.
type Outcome struct {
	Result  driver.Result  // from Exec
	Columns []string       // from a Query whose rows have all been read
	Values  []driver.Value // row after row

	// Captured, if not nil, holds the Capture's columns of every row that the write changed, row after row.
	Captured []driver.Value
}

// MayLearn reports whether an outcome may make Changes narrower.
func (p *Plan) MayLearn() bool { return p.Script.SoleWrite && !p.isRedirected }

// Changes adds what the statement changes to c. An outcome, which may be nil, can tell which rows those are.
func (p *Plan) Changes(c *Changes, args []driver.NamedValue, outcome *Outcome) {
	if !p.MayLearn() {
		outcome = nil
	}
	changedNoRow := outcome != nil && p.countChangedRows(outcome) == 0
	if changedNoRow && !p.runsWritingCode {
		return
	}
	c.Merge(&p.fixed)
	for _, w := range p.tableWrites {
		if w.statement == nil || !changedNoRow {
			e := execution{tableWrite: w, bindings: bindings{p.Script, args}}
			if w.statement != nil && outcome != nil {
				e.applyOutcome(p, outcome)
			}
			c.addRows(w.table, toTagColumns(w.op, w.changed), func(i int) valueSet { return e.findValues(w.table.Indexes[i]) })
		}
	}
}

// countChangedRows returns -1 if outcome does not tell. That includes an Exec of a statement with its own
// RETURNING clause, for which a driver may skip the result set and report 0 rows.
func (p *Plan) countChangedRows(outcome *Outcome) int64 {
	hasReturning := p.Script.Writes[0].Returning != nil
	if outcome.Result != nil && !hasReturning {
		if count, err := outcome.Result.RowsAffected(); err == nil {
			return count
		}
	} else if len(outcome.Columns) > 0 && hasReturning {
		return int64(len(outcome.Values) / len(outcome.Columns))
	}
	return -1
}

// execution is a tableWrite with its arguments, and what the database reported about it.
type execution struct {
	*tableWrite
	bindings
	before, after []RowImage // the changed rows; nil if they were not reported
	generatedKey  Value      // of a single inserted row
}

func (e *execution) applyOutcome(p *Plan, outcome *Outcome) {
	names, values := e.statement.Returning, outcome.Values
	if slices.Equal(names, []string{"*"}) {
		names = outcome.Columns
	}
	switch {
	case outcome.Captured != nil:
		names, values = p.Capture.columnNames, outcome.Captured
	case outcome.Result != nil:
		// After an upsert, the driver may report another row's key.
		if id, err := outcome.Result.LastInsertId(); err == nil && id > 0 && p.countChangedRows(outcome) == 1 && e.isPlainInsert() {
			e.generatedKey = NewValue(e.table.Key[0].Canonical(id))
		}
		return
	case len(names) == 0 || len(names) != len(outcome.Columns) || !e.statement.SingleTable:
		return
	}
	var images []RowImage
	for row := range slices.Chunk(values, len(names)) {
		images = append(images, func(k catalog.KeyColumn) Value {
			switch position := slices.Index(names, k.Name); {
			case position < 0:
				return Value{}
			case row[position] == nil:
				return Null
			case p.Catalog.Engine == sqltext.Postgres:
				return NewValue(k.CanonicalOutput(row[position]))
			default:
				return NewValue(k.Canonical(row[position]))
			}
		})
	}
	switch {
	case e.onConflict && e.op == sqltext.Delete: // RETURNING omits the rows that were replaced
	case e.op == sqltext.Delete, outcome.Captured != nil && p.Capture.ReadsFirst:
		e.before = images
	default:
		e.after = images
	}
}

func (e *execution) isPlainInsert() bool {
	return e.statement.Op == sqltext.Insert && len(e.statement.Rows) == 1 && len(e.table.Key) == 1
}

// findValues returns the values that the changed rows had in index before the write, and have after it.
func (e *execution) findValues(index *catalog.Index) valueSet {
	if e.statement == nil || e.overwritten.touchesIndex(index) {
		return unknownValues
	}
	before, after := collectValues(index, e.before), collectValues(index, e.after)
	if e.op == sqltext.Insert {
		return after.orElse(e.findInsertedValues(index))
	}
	if !e.onConflict {
		before = before.orElse(e.findWhereRestriction(index).resolve(e.bindings))
	} else if index.IsPrimary() && !e.table.OtherUnique {
		before = e.findInsertedValues(index)
	}
	if e.op == sqltext.Delete || !e.changed.touchesIndex(index) {
		return before.orElse(after)
	}
	before.merge(after.orElse(e.findAssignedValues(index)))
	return before
}

func (w *tableWrite) findWhereRestriction(index *catalog.Index) *restriction {
	return newRestriction(index, func(column string) []sqltext.Operand {
		for _, term := range w.statement.Where {
			if term.Column == column && term.IsConstant() {
				return term.Values
			}
		}
		return nil
	})
}

// findAssignedValues returns the values that an update's SET list gives to a one-column index.
func (e *execution) findAssignedValues(index *catalog.Index) valueSet {
	if e.implied.touchesIndex(index) {
		return unknownValues
	}
	var rows []RowImage
	for _, assignment := range e.statement.Assignments {
		if assignment.Column == index.Name {
			rows = append(rows, func(k catalog.KeyColumn) Value { return NewValue(k.Stored(e.evaluate(assignment.Values[0], k))) })
		}
	}
	return collectValues(index, rows)
}

// findInsertedValues returns the values that an insert's VALUES list gives to index.
func (e *execution) findInsertedValues(index *catalog.Index) valueSet {
	names := e.statement.Columns
	if names == nil {
		names = e.table.Columns
	}
	if names == nil || slices.ContainsFunc(names, isRowID) || e.implied.touchesIndex(index) {
		return unknownValues
	}
	var rows []RowImage
	for _, operands := range e.statement.Rows {
		if len(operands) != len(names) {
			return unknownValues
		}
		rows = append(rows, func(k catalog.KeyColumn) Value {
			var argument any
			if position := slices.Index(names, k.Name); position >= 0 {
				argument = catalog.Plain(e.evaluate(operands[position], k))
			}
			value := NewValue(k.Stored(argument))
			isGenerated := k.Generated && (argument == nil || value.key == "0" && e.script.Engine == sqltext.MySQL)
			switch {
			case !isGenerated:
				return value
			case !index.IsPrimary() || len(index.Columns) > 1:
				return Value{}
			case e.onConflict: // a generated key conflicts with no row
				return Null
			}
			return e.generatedKey
		})
	}
	return collectValues(index, rows)
}

// isRowID reports whether a column's name may be another name of the primary key.
func isRowID(column string) bool {
	return column == "rowid" || column == "oid" || column == "_rowid_" || column == "_rowid"
}
