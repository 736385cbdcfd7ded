// Package sqltext finds out, from SQL text alone, what it names, writes and does to a connection.
//
// It is a lexer and a few rules, not a parser: it accepts any text, and where it cannot be sure it
// says that more may happen, never less. All names are in lower case.
package sqltext

// Engine is a family of databases that share a dialect.
type Engine uint8

// The engines. MySQL includes MariaDB.
const (
	MySQL Engine = iota + 1
	Postgres
	SQLite
)

// Syntax is what decides where a session's tokens end.
type Syntax struct {
	Engine      Engine
	Backslashes bool // a backslash escapes the next character of a string
	ANSIQuotes  bool // MySQL: double quotes enclose names
	Guessed     bool // the two settings above are not known for certain
}

// Name is the name of a relation or routine. Schema is empty if it was not given.
type Name struct{ Schema, Name string }

func (n Name) String() string {
	if n.Schema == "" {
		return n.Name
	}
	return n.Schema + "." + n.Name
}

// Call is a use of a function or procedure.
type Call struct {
	Name
	Args      int
	Procedure bool
	Keyword   bool // it is syntax, unless a routine has its name
}

// Control is what a script does to the connection's transaction if it succeeds.
type Control uint8

// The controls.
const (
	NoControl Control = iota
	Begin
	Commit
	Rollback
	Unclear // it may commit, and may leave a transaction open or not
)

// Effects are the results of a script other than the rows that it reads and writes by name.
type Effects struct {
	Unbounded string // if not empty, why it may write any table
	Schema    bool   // it may change definitions or privileges
	Session   bool   // it may change the session's settings
	Local     bool   // it may change them until the transaction ends
	Control   Control
	Temporary []string // temporary tables that it creates
}

// Add makes e cover o too, as when o happens in the course of e.
func (e *Effects) Add(o Effects) {
	if e.Unbounded == "" {
		e.Unbounded = o.Unbounded
	}
	e.Schema = e.Schema || o.Schema
	e.Session = e.Session || o.Session
	e.Local = e.Local || o.Local
	if o.Control != NoControl {
		e.Control = Unclear
	}
	e.Temporary = append(e.Temporary, o.Temporary...)
}

// Script describes one or more statements.
type Script struct {
	Effects
	Engine     Engine
	Query      bool   // it is a single SELECT, VALUES or TABLE statement; it may still hold Writes
	Volatile   string // if not empty, why its result depends on more than tables and arguments
	Parameters int

	Tables  []Name   // names in a table's position
	Derived []string // names that its WITH clauses define
	Names   []Name   // every other identifier
	Calls   []Call
	Writes  []Write
	Dropped []Name // for a lone DROP TABLE, its tables

	Structure *Structure // nil unless it is a query that is understood in full
	RowWise   bool       // that query reads one table, and returns at most one row for each row that it finds
	SoleWrite bool       // it is one write, whose row count the database reports

	LocksTables, UnlocksTables bool // MySQL's LOCK TABLES, and what ends it

	// For a trigger's body: the columns of NEW that it mentions, and whether it may replace NEW whole.
	NewColumns  []string
	ReplacesNew bool

	text string // in lower case
}

// Parse describes text that a client sends. It takes time in proportion to the text's length.
func Parse(sql string, syntax Syntax) *Script { return parse(sql, syntax, false) }

// ParseBody describes text that the database stores: a view, trigger, rule, routine or expression.
func ParseBody(sql string, engine Engine) *Script {
	return parse(sql, Syntax{Engine: engine, Backslashes: engine == MySQL, Guessed: engine != SQLite}, true)
}

func parse(sql string, syntax Syntax, body bool) *Script {
	l := lex(sql, syntax)
	defer l.release()
	p := parser{Script: &Script{Engine: syntax.Engine, Parameters: int(l.parameters), text: l.lower}, engine: syntax.Engine}
	if l.fault != "" {
		p.unknown(l.fault)
		return p.Script
	}
	p.Names = make([]Name, 0, min(len(l.tokens)/2, 64))
	for i := 1; body && i < len(l.tokens); i++ {
		p.returnsOld = p.returnsOld || l.tokens[i-1].is("return") && l.tokens[i].is("old")
	}
	statements := 0
	for ts := range tokens(l.tokens).split(";") {
		if len(ts) == 0 {
			continue
		}
		statements++
		if body {
			p.bodyStatement(ts)
		} else {
			p.statement(ts)
		}
	}
	if l.conditional {
		p.volatile("it holds a comment that some servers execute")
	}
	if statements > 1 || l.conditional {
		p.Query, p.Dropped = p.Query && statements == 1, nil
		if p.Control != NoControl {
			p.Control = Unclear
		}
		if !body && (p.Session || p.Local) && len(p.Writes) > 0 {
			p.unbounded("it changes the session and then writes")
		}
	}
	if !body && (statements > 1 || l.conditional || l.irregular || p.indirect) {
		p.forgetRows()
	}
	return p.Script
}

// forgetRows drops all that was learned about which rows are meant.
func (s *Script) forgetRows() {
	s.Structure, s.RowWise, s.SoleWrite = nil, false, false
	for i := range s.Writes {
		w := &s.Writes[i]
		w.Where, w.Assignments, w.Rows, w.Returning = nil, nil, nil, nil
	}
}
