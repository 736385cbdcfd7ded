package sqltext

import "strings"

// maxVerbs is how many writes one statement may hold and be analysed.
const maxVerbs = 64

// beforeGroup holds the keywords and type names that a parenthesis may follow without making a call.
var beforeGroup = WordSet(`all and any array as between by case distinct else elseif elsif end except exists for from
	group having if ilike in intersect interval is join lateral like limit not of offset on only or return returning row
	select set some then to union using values when where window with
	binary bit char character dec decimal float int integer nchar numeric precision real timestamptz varchar smallint bigint`)

// unreserved holds more of them, which in some engine may also be the name of a user's function.
var unreserved = WordSet(`conflict cube div escape filter first index key materialized mod next operator over partition
	recursive regexp rlike rollup rows sets until value while xor zone
	datetime double enum mediumint nvarchar signed tinyint unsigned varbinary varying`)

// volatileWords make a result depend on the time, on chance or on more than the rows' values.
var volatileWords = WordSet(`current_date current_time current_timestamp localtime localtimestamp utc_date utc_time
	utc_timestamp sysdate tablesample sql_no_cache sql_calc_found_rows nextval currval ctid xmax cmax`)

// position is where the scan of one level of parentheses stands.
type position struct {
	query  bool // a verb has been seen, so FROM lists tables, unlike that of EXTRACT(x FROM y)
	tables bool // inside a list of tables
	expect bool // the next name is a table
	merge  bool // inside MERGE, whose verbs have no table of their own
}

func (p *parser) scanStatement(ts tokens) {
	p.verbs = 0
	tables, writes := len(p.Tables), len(p.Writes)
	p.scan(ts, position{})
	for i := writes; i < len(p.Writes); i++ {
		if w := &p.Writes[i]; w.Tables == nil { // a join: any of its tables may be the one written
			w.Tables = p.Tables[tables:len(p.Tables):len(p.Tables)]
			if len(w.Tables) == 0 {
				p.unbounded("the table that it writes was not found")
			}
		}
	}
}

// scan collects the tables, calls and writes of ts and of every group in it.
func (p *parser) scan(ts tokens, at position) {
	for i := 0; i < len(ts); {
		t, next := ts[i], ts.after(i)
		switch {
		case t.kind == group:
			p.scan(ts.inside(i), position{query: at.expect, tables: at.expect, expect: at.expect})
			at.expect = false
		case t.is(","):
			at.expect = at.tables
		case t.kind == variable:
			p.volatile("it uses a variable")
		case t.isName(), t.kind == text && at.expect:
			if next = p.keyword(ts, i, &at); next == i {
				next = p.identifier(ts, i, &at)
			}
		case (t.kind == text || t.kind == escapedText) && NamesTime(t.text, p.engine):
			p.volatile("the text '" + t.text + "' may stand for the present time")
		case t.is("{"): // ODBC's { OJ a LEFT JOIN b }
			next = ts.skip(next, "oj")
		}
		i = next
	}
}

// keyword acts on a word that shapes the statement. It returns where to go on, or i if this is no such word.
func (p *parser) keyword(ts tokens, i int, at *position) int {
	if ts[i].kind != word || ts.at(i-1).is(".") {
		return i
	}
	previous, next := ts.at(i-1), ts.at(i+1)
	if at.expect && !ts[i].isAny("select", "with", "values", "table", "only", "lateral") {
		return i // a table may be named like a keyword of another engine
	}
	switch ts[i].text {
	case "perform":
		at.query = true
		return i
	case "select":
		at.query, at.tables, at.expect = true, false, false
	case "from":
		if at.query && (!previous.is("distinct") || !ts.at(i-2).isAny("is", "not")) {
			at.tables, at.expect = true, true
		}
	case "join":
		at.tables, at.expect = true, !previous.is("for") // not USE INDEX FOR JOIN
	case "straight_join":
		at.expect = at.tables
	case "using":
		at.expect = at.tables && next.kind != group
	case "table":
		at.expect = true
	case "in":
		at.expect = p.engine == SQLite && (next.isName() || next.kind == text) // x IN table
	case "only", "lateral":
		if p.engine != Postgres && next.kind != group {
			return i
		}
	case "values", "with":
		if next.isAny("ordinality", "time") {
			break
		}
		at.tables, at.expect = false, false
	case "group", "order":
		at.tables = at.tables && previous.is("for") // USE INDEX FOR ORDER BY
	case "set":
		at.tables = at.tables && previous.is("character")
	case "where", "having", "limit", "union", "intersect", "except", "returning":
		at.tables, at.expect = false, false
	case "window":
		if !ts.at(i + 2).is("as") {
			return i
		}
		at.tables = false
	case "for", "lock", "into":
		p.clause(ts, i, at)
	case "call":
		if n, end := ts.name(i + 1); end > i+1 && (i == 0 || previous.isAny("begin", "then", "else", "do", "loop", "repeat") || p.engine == MySQL) {
			p.Calls = append(p.Calls, Call{Name: n, Procedure: true})
			return end
		}
		return i
	case "insert", "replace", "update", "delete", "merge":
		return p.verb(ts, i, at)
	default:
		return i
	}
	return i + 1
}

// clause notes the FOR, LOCK or INTO at i if it makes a query more than a read.
func (p *parser) clause(ts tokens, i int, at *position) {
	switch next := ts.at(i + 1); {
	case ts[i].is("into"):
		p.volatile("it selects INTO something")
		if p.engine == Postgres && p.Query {
			p.Add(Effects{Unbounded: "it creates a table", Schema: true, Session: true})
		}
	case ts[i].is("lock") && next.is("in"), ts[i].is("for") && next.isAny("update", "share", "no", "key"):
		p.volatile("it is a locking read")
		at.tables = false
	case ts[i].is("for") && next.is("system_time"):
		p.volatile("it reads a table's history")
	case ts[i].is("for") && ts.at(i-1).is("value"):
		p.volatile("it reads a sequence")
	}
}

// identifier records the name at i as what its position makes it, and returns the index after it.
func (p *parser) identifier(ts tokens, i int, at *position) int {
	n, next := ts.name(i)
	bare := n.Schema == "" && ts[i].kind == word
	called := ts.at(next).kind == group
	expected := at.expect
	at.expect = false
	if ts[next-1].kind == word && volatileWords[n.Name] {
		p.volatile("it uses " + strings.ToUpper(n.Name))
	}
	switch previous := ts.at(i - 1); {
	case expected && !called:
		if !bare || n.Name != "dual" || p.engine != MySQL {
			p.Tables = append(p.Tables, n)
		}
	case !expected && previous.isAny("with", "recursive", ",") && definesQuery(ts, next):
		p.Derived = append(p.Derived, n.Name)
	case previous.isAny("as", "::"): // an alias or a type
	case !called:
		p.Names = append(p.Names, n)
	case bare && beforeGroup[n.Name]:
	case bare && unreserved[n.Name] && (p.engine != SQLite || n.Name != "datetime"):
		p.Calls = append(p.Calls, Call{Name: n, Keyword: true})
	default:
		p.call(n, ts.inside(next))
	}
	return next
}

// definesQuery reports whether what stands at i follows the name of a common table expression.
func definesQuery(ts tokens, i int) bool {
	if ts.at(i).kind == group {
		i = ts.after(i)
	}
	return ts.at(i).is("as") && ts.at(ts.skip(i+1, "not", "materialized")).kind == group
}

func (p *parser) call(n Name, args tokens) {
	c := Call{Name: n}
	for range args.split(",") {
		c.Args++
	}
	p.Calls = append(p.Calls, c)
	if p.engine == Postgres && n.Name == "set_config" {
		local := args.at(len(args)-1).is("true") && args.at(len(args)-2).is(",")
		p.Add(Effects{Local: local, Session: !local})
	}
}
