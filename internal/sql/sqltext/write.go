package sqltext

import (
	"strings"
	"unicode"
)

// Op is a set of the ways in which rows change.
type Op uint8

// The ways in which rows change.
const (
	Insert Op = 1 << iota
	Update
	Delete
	AnyOp = Insert | Update | Delete
)

// Write is one INSERT, REPLACE, UPDATE, DELETE or MERGE.
type Write struct {
	Tables   []Name // its target; for a join, all that may be one
	Op       Op
	Assigned []string // the columns that it updates; nil: any
	Replaces bool     // it deletes the rows that it conflicts with

	Where         []Term // what each updated or deleted row must satisfy
	ConjunctCount int    // the operands of AND in the WHERE clause, including those that are not in Where
	Assignments   []Term // an update's SET list, if each item is "column = value"

	SingleTable   bool   // its RETURNING list can name no other table
	EndsWithWhere bool   // and a condition or a RETURNING clause can be appended to it
	Alias         string // of its table, if EndsWithWhere

	Columns   []string    // an insert's column list; nil: the table's
	Rows      [][]Operand // an insert's values; nil: they come from a query
	Returning []string    // the column behind each result column, "" for an expression, or just "*"
}

// verb records the write that starts at i. It returns where to go on, or i if the word is not a verb here.
func (p *parser) verb(ts tokens, i int, at *position) int {
	verb, previous, next := ts[i].text, ts.at(i-1), ts.at(i+1)
	switch {
	case at.merge, previous.isAny("key", "on", "or", "as"), verb == "update" && next.is("set"),
		previous.is("for") && verb == "update" && !ts.at(i+2).is("set"): // but OPEN c FOR UPDATE t SET writes
		at.tables = false
		return i + 1
	case next.kind == group && (verb == "insert" || verb == "replace"), // the string functions
		verb == "merge" && !next.is("into"),
		verb == "replace" && p.engine != MySQL && !next.is("into"):
		return i
	}
	if p.verbs++; p.verbs > maxVerbs {
		p.unbounded("it holds too many writes")
		return i + 1
	}
	w := Write{Replaces: verb == "replace"}
	verbIndex := i
	i = ts.skip(i+1, "low_priority", "high_priority", "delayed", "quick", "ignore")
	if ts.at(i).is("or") {
		w.Replaces = ts.at(i + 1).is("replace")
		i += 2
	}
	hasModifiers := i > verbIndex+1
	*at = position{query: true}
	switch verb {
	case "update":
		w.update(ts.from(i))
		at.tables, at.expect = true, true
	case "delete":
		w.delete(ts.from(i))
	case "merge":
		n, _ := ts.name(ts.skip(i, "into", "only"))
		w.Tables, w.Op = []Name{n}, AnyOp
		at.tables, at.expect, at.merge = true, true, true
		i++
	default:
		var n Name
		n, i = ts.name(ts.skip(i, "into"))
		w.Tables = []Name{n}
		w.insert(ts.from(i))
	}
	w.readReturning(ts.from(i))
	w.EndsWithWhere = w.EndsWithWhere && !hasModifiers
	p.Writes = append(p.Writes, w)
	return i
}

// update reads what follows UPDATE.
func (w *Write) update(ts tokens) {
	w.Op = Update
	set := ts.find("set")
	rest := ts.from(set + 1)
	w.Assigned = assigned(rest.until("where", "returning"))
	if n, ok := ts[:set].soleTable(); ok {
		w.Tables = []Name{n}
		if !rest.until("where").has("from") {
			w.readSingleTable(ts[:set], rest)
			w.Assignments = readAssignments(rest.until("where", "returning"))
		}
	}
}

// readSingleTable reads the WHERE clause, in clauses, of an update or delete whose only table is target.
func (w *Write) readSingleTable(target, clauses tokens) {
	w.SingleTable, w.Where = true, where(clauses)
	w.ConjunctCount = countConjuncts(clauses.from(clauses.find("where") + 1))
	w.EndsWithWhere = len(w.Where) > 0 && !clauses.has("group", "order", "limit", "having", "returning")
	if _, next := target.name(target.skip(0, "only")); next < len(target) {
		alias := target[len(target)-1]
		w.Alias, w.EndsWithWhere = alias.text, w.EndsWithWhere && alias.kind == word && !strings.ContainsFunc(alias.text, isNonASCII)
	}
}

func isNonASCII(r rune) bool { return r > unicode.MaxASCII }

// readAssignments returns nil if an item of the SET list ts assigns to anything but one whole column.
func readAssignments(ts tokens) (assignments []Term) {
	for assignment := range ts.split(",") {
		target := assignment.until("=")
		name, ok := column(target)
		if !ok {
			return nil
		}
		assignments = append(assignments, Term{Column: name.Name, Values: []Operand{operand(assignment.from(len(target) + 1))}})
	}
	return assignments
}

// readReturning reads the RETURNING clause in ts, if it has one.
func (w *Write) readReturning(ts tokens) {
	list := ts.from(ts.find("returning") + 1)
	for item := range list.split(",") {
		name, ok := column(item) // not old.x or new.x
		switch {
		case len(item) == 1 && item[0].is("*"):
			name.Name = "*"
		case !ok, list[0].is("with"): // which renames OLD and NEW
			name.Name = ""
		}
		w.Returning = append(w.Returning, name.Name)
	}
}

// delete reads what follows DELETE.
func (w *Write) delete(ts tokens) {
	w.Op = Delete
	if !ts.at(0).is("from") {
		return
	}
	target := ts[1:].until("where", "returning", "order", "limit")
	if n, ok := target.soleTable(); ok {
		w.Tables = []Name{n}
		w.readSingleTable(target, ts)
	}
}

// insert reads what follows an insert's table.
func (w *Write) insert(ts tokens) {
	w.Op, w.SingleTable = Insert, true
	upsert := false
	for rest := ts.from(ts.find("update")); len(rest) > 0; { // SQLite allows several
		rest = rest.from(rest.skip(1, "set"))
		end := rest.find("update")
		w.Assigned = append(w.Assigned, assigned(rest[:end].until("where", "returning"))...)
		rest, upsert = rest[end:], true
	}
	if upsert {
		w.Op |= Update
	}
	w.values(ts.until("on", "returning"))
}

// values reads "(columns) VALUES (row), (row)". For anything else it leaves Rows nil.
func (w *Write) values(ts tokens) {
	i := 0
	if ts.at(0).is("as") {
		i = 2
	}
	if ts.at(i).kind == group {
		w.Columns = []string{}
		for column := range ts.inside(i).split(",") {
			n, next := column.name(0)
			if next != len(column) {
				return
			}
			w.Columns = append(w.Columns, n.Name)
		}
		i = ts.after(i)
	}
	if ts.at(i).is("default") && ts.at(i+1).is("values") {
		w.Columns, w.Rows = []string{}, [][]Operand{nil}
	}
	if !ts.at(i).isAny("values", "value") {
		return
	}
	var rows [][]Operand
	for row := range ts.from(i + 1).until("as").split(",") {
		if !row.isGroup() {
			return
		}
		if w.Columns == nil && row.inside(0).has("[") { // an array's commas could pass for the columns that are left out
			return
		}
		rows = append(rows, operands(row.inside(0)))
	}
	w.Rows = rows
}

// assigned returns every name on the left of an assignment in a SET list.
func assigned(ts tokens) (columns []string) {
	for assignment := range ts.split(",") {
		for _, t := range assignment.until("=", ":=") {
			if t.isName() || t.kind == text {
				columns = append(columns, t.folded())
			}
		}
	}
	return columns
}
