package sqltext

import (
	"maps"
	"strings"
)

// maxSources is the number of table references above which a query's blocks are not analysed.
const maxSources = 64

// Block is one SELECT of a query, without its subqueries.
type Block struct {
	Parent     *Block // the enclosing block whose columns it can name, or nil
	Correlated bool   // it matters only for those rows of Parent that pass Parent's conditions
	Sources    []*Source
	Where      []Term
	SelectsAll bool // it has an unqualified *
}

// Source is one item of a FROM clause.
type Source struct {
	Table    Name   // zero for a subquery
	Alias    string // the table's name if it has none
	LeftJoin bool
	On       []Term
	Using    []string
}

// Structure describes a query in which every table reference was understood.
type Structure struct {
	Blocks     []*Block      // each after its parent
	References map[Name]bool // every name that may be a column; Schema is its qualifier, and Name is "*" in t.*

	Sorted       bool // the outermost query has ORDER BY
	UsesRowOrder bool // the result may depend on the scan order even if it is Sorted, or has one row
}

// parseStructure returns nil unless ts is a query whose table references are exactly tables,
// and whose joins are all inner or left joins.
func parseStructure(ts tokens, tables []Name) *Structure {
	s := &Structure{References: map[Name]bool{}, Sorted: ts.has("order")}
	// With MATCH, a row's relevance depends on all other rows.
	if len(tables) > maxSources || !s.parseQuery(ts, nil, false) || s.References[Name{Name: "against"}] {
		return nil
	}
	expected, actual := map[Name]int{}, map[Name]int{}
	for _, table := range tables {
		expected[table]++
	}
	for _, block := range s.Blocks {
		for _, source := range block.Sources {
			if source.Table != (Name{}) {
				actual[source.Table]++
			}
		}
	}
	if !maps.Equal(actual, expected) {
		return nil
	}
	return s
}

// parseQuery reads a query with its WITH clause and set operations.
func (s *Structure) parseQuery(ts tokens, parent *Block, correlated bool) bool {
	if ts.at(0).is("with") {
		start := ts.find("select")
		if !s.parseExpressions(ts[:start], parent, false) {
			return false
		}
		ts = ts[start:]
	}
	s.UsesRowOrder = s.UsesRowOrder || ts.has("limit", "offset", "fetch") && !ts.has("order")
	for {
		end := ts.find("union", "intersect", "except")
		var ok bool
		switch operand := ts[:end]; {
		case operand.at(0).is("select"):
			ok = s.parseBlock(operand[1:], &Block{Parent: parent, Correlated: correlated})
		case operand.at(0).kind == group:
			ok = s.parseQuery(operand.inside(0), parent, correlated) && s.parseExpressions(operand.from(operand.after(0)), parent, false)
		}
		if !ok || end == len(ts) {
			return ok
		}
		ts = ts.from(ts.skip(end+1, "all", "distinct"))
	}
}

// parseBlock reads what follows SELECT into block.
func (s *Structure) parseBlock(ts tokens, block *Block) bool {
	s.Blocks = append(s.Blocks, block)
	from := ts.find("from")
	if ts.has("select") || ts.at(from-1).is("distinct") {
		return false
	}
	s.UsesRowOrder = s.UsesRowOrder || ts.at(0).is("distinct") && ts.at(1).is("on")
	rest := ts.from(from + 1)
	fromList := rest.until("where", "group", "order", "limit", "having")
	clauses := rest[len(fromList):]
	block.Where = where(clauses)
	return (from == len(ts) || s.parseJoins(fromList, block)) && s.parseExpressions(ts[:from], block, true) && s.parseExpressions(clauses, block, true)
}

// parseJoins reads a FROM clause.
func (s *Structure) parseJoins(ts tokens, block *Block) bool {
	for source := new(Source); ; {
		end := ts.find(",", "join", "inner", "cross", "left", "right", "full", "natural", "straight_join")
		if !s.parseSource(ts[:end], source, block) {
			return false
		}
		block.Sources = append(block.Sources, source)
		if end == len(ts) {
			return true
		}
		source = &Source{LeftJoin: ts[end].is("left")}
		if source.LeftJoin {
			end = ts.skip(end+1, "outer")
		} else if ts[end].isAny("inner", "cross") {
			end++
		}
		if !ts.at(end).isAny("join", ",") {
			return false
		}
		ts = ts[end+1:]
	}
}

// parseSource reads a table or subquery with its alias and join condition.
func (s *Structure) parseSource(ts tokens, source *Source, block *Block) bool {
	item := ts.until("on", "using")
	if item.at(0).kind == group {
		alias := item.from(item.skip(item.after(0), "as"))
		if source.Alias = alias.at(0).text; len(alias) > 1 || !s.parseQuery(item.inside(0), block.Parent, false) {
			return false
		}
	} else {
		var ok bool
		if source.Table, ok = item.soleTable(); !ok {
			return false
		}
		source.Alias = item[len(item)-1].folded()
	}
	condition := ts.from(len(item) + 1)
	switch keyword := ts.at(len(item)); {
	case condition.has("on", "using"): // nested joins
		return false
	case keyword.is("on"):
		source.On = conjuncts(condition, nil)
	case keyword.is("using") && condition.isGroup():
		for name := range condition.inside(0).split(",") {
			source.Using = append(source.Using, name.at(0).folded())
			s.References[Name{Name: name.at(0).folded()}] = true
		}
	default:
		return len(item) == len(ts) && !source.LeftJoin
	}
	return s.parseExpressions(condition, block, false)
}

// parseExpressions collects the references and subqueries in ts, which belong to block. That may be nil.
func (s *Structure) parseExpressions(ts tokens, block *Block, correlated bool) bool {
	for i := 0; i < len(ts); {
		t, next := ts[i], ts.after(i)
		switch {
		case t.kind == group:
			ok := true
			if inside := ts.inside(i); inside.at(0).isAny("select", "with") {
				ok = s.parseQuery(inside, block, correlated)
			} else if len(inside) != 1 || !inside[0].is("*") { // not count(*)
				ok = s.parseExpressions(inside, block, correlated)
			}
			if !ok {
				return false
			}
		case t.is("*") && block != nil:
			block.SelectsAll = block.SelectsAll || !isMultiplication(ts, i)
		case t.isName(), t.kind == text && ts.at(next).is("."):
			var reference Name
			if reference, next = ts.name(i); ts.at(next).is(".") && ts.at(next+1).is("*") {
				reference, next = Name{Schema: reference.Name, Name: "*"}, next+2
			}
			s.References[reference] = true
			isUnsortedAggregate := ts.at(next).kind == group && isOrderSensitive(reference.Name) && !ts.inside(next).has("order")
			s.UsesRowOrder = s.UsesRowOrder || isUnsortedAggregate || t.is("over")
		}
		i = next
	}
	return true
}

// isOrderSensitive reports whether the result of function may depend on the order of its input rows.
func isOrderSensitive(function string) bool {
	return function == "array" || strings.Contains(function, "agg") || strings.Contains(function, "group_")
}

// isMultiplication reports whether the * at index i is certainly an operator.
func isMultiplication(ts tokens, i int) bool {
	next := ts.at(i + 1)
	hasOperand := next.kind == number || next.kind == parameter || next.kind == group || next.isName() && !next.isAny("from", "into")
	return hasOperand && !ts.at(i-1).is(".")
}
