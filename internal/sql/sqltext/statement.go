package sqltext

import (
	"slices"
	"strings"
)

type parser struct {
	*Script
	engine     Engine
	verbs      int      // writes in the current statement
	declared   []string // a routine's own variables
	returnsOld bool     // a trigger may return OLD, so what it assigns to OLD is stored
	indirect   bool     // the script's result is not that of its write
}

func (p *parser) volatile(why string) {
	if p.Volatile == "" {
		p.Volatile = why
	}
}

func (p *parser) unbounded(why string) { p.Add(Effects{Unbounded: why}) }

// unknown records a statement that may do anything.
func (p *parser) unknown(why string) {
	p.Add(Effects{Unbounded: why, Schema: true, Session: true, Control: Unclear})
}

func (p *parser) control(c Control) {
	if p.Control != NoControl {
		c = Unclear
	}
	p.Control = c
}

// commitsImplicitly records a statement before which MySQL commits.
func (p *parser) commitsImplicitly() {
	if p.engine == MySQL {
		p.control(Unclear)
	}
}

// statement classifies a client's statement by how it starts.
func (p *parser) statement(ts tokens) {
	first := ts[0]
	for i := 1; first.kind == group; i++ {
		first = ts.at(i)
	}
	if first.kind != word {
		p.unknown("it does not start with a keyword")
		return
	}
	switch first.text {
	case "select", "with", "values", "table":
		p.Query = true
		p.scanStatement(ts)
		p.analyzeQuery(ts)
	case "insert", "replace", "update", "delete", "merge", "call":
		p.scanStatement(ts)
		p.SoleWrite = len(p.Writes) == 1 && !first.is("call")
	case "explain", "describe", "desc", "declare": // EXPLAIN ANALYZE runs its statement
		p.scanStatement(ts)
		p.indirect = true
	case "begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release", "xa", "prepare":
		p.transaction(ts)
	case "set":
		p.set(ts)
	case "use", "reset", "discard", "attach", "detach", "pragma":
		p.Session = true
		if first.is("reset") {
			p.commitsImplicitly()
		}
	case "create", "alter", "drop", "rename", "grant", "revoke", "comment", "reassign", "import", "security":
		p.definition(ts)
	case "truncate", "copy", "load", "refresh", "repair":
		p.unbounded("it is a " + strings.ToUpper(first.text) + " statement")
		p.commitsImplicitly()
	case "lock", "unlock":
		p.LocksTables = p.engine == MySQL && first.is("lock")
		p.UnlocksTables = first.is("unlock")
		p.commitsImplicitly()
	case "analyze", "optimize", "check", "flush", "vacuum", "cluster", "reindex":
		p.maintenance(ts)
	case "show", "fetch", "move", "close", "deallocate", "listen", "unlisten", "notify", "checkpoint", "checksum", "kill", "help", "get":
	case "do":
		if p.engine == MySQL {
			p.scanStatement(ts)
			return
		}
		fallthrough
	default:
		p.unknown("what " + strings.ToUpper(first.text) + " does is not known")
	}
}

func (p *parser) maintenance(ts tokens) {
	p.commitsImplicitly()
	switch {
	case p.engine == MySQL && ts[0].is("analyze") && !ts.has("table", "tables"): // MariaDB runs the statement
		p.scanStatement(ts)
		p.indirect = true
	case p.engine == SQLite && ts[0].is("vacuum"):
		p.unbounded("VACUUM may renumber rows")
	}
}

func (p *parser) transaction(ts tokens) {
	plain := ts.skip(1, "work", "transaction") == len(ts)
	switch verb := ts[0].text; {
	case verb == "begin" && p.engine == MySQL && !plain:
		p.unknown("it is a compound statement")
	case verb == "begin", verb == "start" && ts.at(1).is("transaction"):
		p.control(Begin)
		p.UnlocksTables = true
	case verb == "prepare" && !ts.at(1).is("transaction"):
	case verb == "rollback" && ts.has("to"):
	case verb == "savepoint" || verb == "release":
		if p.engine == SQLite { // the outermost savepoint is a transaction
			p.control(Unclear)
		}
	case plain && (verb == "commit" || verb == "end"):
		p.control(Commit)
	case plain && (verb == "rollback" || verb == "abort"):
		p.control(Rollback)
	case verb == "xa" && ts.at(1).is("commit"), verb == "commit" && ts.at(1).is("prepared"):
		p.unbounded("it commits a prepared transaction")
		p.Schema = p.Schema || p.engine == Postgres
		p.control(Unclear)
	default:
		p.control(Unclear)
	}
}

func (p *parser) set(ts tokens) {
	switch next := ts.at(1); {
	case p.engine == MySQL && next.is("statement"):
		p.Session = true
		if rest := ts.from(ts.find("for") + 1); len(rest) > 0 && !rest[0].is("set") {
			p.statement(rest)
			p.Query, p.SoleWrite = false, false
		} else {
			p.unknown("its SET STATEMENT is not understood")
		}
		return
	case p.engine == Postgres && next.isAny("transaction", "constraints"):
	case p.engine == Postgres && next.is("local"), next.is("transaction"):
		p.Local = true
	case !p.setsOnlyVariables(ts[1:]):
		p.Session = true
	}
	if p.engine == MySQL {
		p.scanStatement(ts)
		if slices.ContainsFunc(ts, func(t token) bool { return strings.HasSuffix(t.text, "autocommit") || t.is("password") }) {
			p.commitsImplicitly()
		}
	}
}

// setsOnlyVariables reports whether a MySQL SET list leaves the session's settings alone.
func (p *parser) setsOnlyVariables(list tokens) bool {
	for assignment := range list.split(",") {
		t := assignment.at(0)
		userVariable := t.kind == variable && t.text != "@" // "@@x" is two tokens
		if !userVariable && !t.is("new") && !slices.Contains(p.declared, t.text) {
			return false
		}
	}
	return p.engine == MySQL
}

// temporaryTable returns the name that a CREATE TEMPORARY TABLE gives, and the index after it.
func temporaryTable(ts tokens) (name string, next int, ok bool) {
	i := ts.skip(1, "or", "replace", "global", "local")
	if !ts.at(0).is("create") || !ts.at(i).isAny("temp", "temporary") || !ts.at(i+1).is("table") {
		return "", 0, false
	}
	n, next := ts.name(ts.skip(i+2, "if", "not", "exists"))
	return n.Name, next, true
}

// droppedTables returns the tables of a DROP TABLE.
func droppedTables(ts tokens) (names []Name) {
	i := ts.skip(1, "temporary")
	if !ts.at(0).is("drop") || !ts.at(i).is("table") {
		return nil
	}
	for part := range ts.from(ts.skip(i+1, "if", "exists")).split(",") {
		n, _ := part.name(0)
		names = append(names, n)
	}
	return names
}

func (p *parser) definition(ts tokens) {
	if name, next, ok := temporaryTable(ts); ok {
		p.Temporary = append(p.Temporary, name)
		if rest := ts.from(next); rest.has("as", "select") { // the query that fills it may write
			p.scanStatement(rest.from(rest.find("as", "select")))
		}
		return
	}
	p.Dropped = droppedTables(ts)
	if ts[0].is("drop") && ts.at(1).isAny("temporary", "prepare") {
		return
	}
	p.Add(Effects{Unbounded: "it changes the schema", Schema: true, Session: true})
	p.commitsImplicitly()
}

// bodyStatement looks at one statement of stored code, where control structures may come before the verb.
func (p *parser) bodyStatement(ts tokens) {
	for i, t := range ts {
		if t.kind != word || ts.at(i-1).is(".") {
			continue
		}
		next := ts.at(i + 1)
		switch t.text {
		case "execute":
			p.unknown("it runs SQL that is put together at run time")
		case "create":
			if name, after, ok := temporaryTable(ts[i:]); ok {
				p.Temporary = append(p.Temporary, name)
				rest := ts[i:].from(after)
				p.scanStatement(ts[:i])
				p.scanStatement(rest.from(rest.find("as", "select")))
				return
			}
			fallthrough
		case "alter", "drop", "rename", "grant", "revoke":
			if !next.is("temporary") && !p.dropsOwnTable(ts[i:]) {
				p.unknown("it changes the schema")
			}
		case "truncate", "copy", "load", "refresh":
			if next.isName() || t.is("copy") && next.kind == group {
				p.unbounded("it holds a " + strings.ToUpper(t.text) + " statement")
				p.commitsImplicitly()
			}
		case "commit", "rollback", "xa", "autocommit":
			p.control(Unclear)
		case "start":
			if next.is("transaction") {
				p.control(Unclear)
			}
		case "set", "reset":
			// A statement of its own, not UPDATE's clause.
			starts := i == 0 || ts[i-1].isAny("begin", "then", "else", "loop", "do")
			p.Session = p.Session || starts && !p.setsOnlyVariables(ts[i+1:])
		case "declare":
			for j := i; j == i || ts.at(j).is(","); j += 2 {
				p.declared = append(p.declared, ts.at(j+1).text)
			}
		case "new", "old":
			if t.is("new") || p.returnsOld {
				p.newRow(ts, i)
			}
		case "return":
			p.ReplacesNew = p.ReplacesNew || !next.isAny("new", "old", "null")
		}
	}
	p.scanStatement(ts)
}

// dropsOwnTable reports whether ts drops one temporary table that the same body created.
func (p *parser) dropsOwnTable(ts tokens) bool {
	i := ts.skip(2, "if", "exists")
	return ts[0].is("drop") && ts.at(1).is("table") && i == len(ts)-1 && slices.Contains(p.Temporary, ts[i].text)
}

// newRow notes how a trigger uses the NEW or OLD at i.
func (p *parser) newRow(ts tokens, i int) {
	switch {
	case ts.at(i+1).is(".") && ts.at(i+2).isName():
		p.NewColumns = append(p.NewColumns, ts[i+2].text)
	case !ts.at(i - 1).is("return"):
		p.ReplacesNew = true
	}
}
