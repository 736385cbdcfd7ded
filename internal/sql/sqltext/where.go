package sqltext

import "slices"

// OperandKind says where an operand's value comes from.
type OperandKind uint8

// The kinds of operand.
const (
	Expression OperandKind = iota // anything whose value the text does not give
	Number                        // Text is its digits, with any sign and fraction
	String                        // Text is its value
	Parameter                     // Index is its argument, from 0
	Default                       // DEFAULT or NULL
	TriggerRow                    // Text is the column of NEW or OLD
	Column                        // Text is its name
)

// Operand is a value that a statement compares or stores.
type Operand struct {
	Kind      OperandKind
	Text      string
	Qualifier string // of a Column
	Index     int
	Cast      string // the type that it, or each of its elements, is cast to; "" if none
	IsArray   bool   // it stands for its elements, as in = ANY($1)
}

// Term says that a column equals one of some values.
type Term struct {
	Qualifier, Column string
	Values            []Operand
}

// IsConstant reports whether the term has values, all of them literals or parameters.
func (t Term) IsConstant() bool {
	return len(t.Values) > 0 && !slices.ContainsFunc(t.Values, func(o Operand) bool {
		return o.Kind != Number && o.Kind != String && o.Kind != Parameter
	})
}

// analyzeQuery fills in Structure and RowWise.
func (p *parser) analyzeQuery(ts tokens) {
	if len(p.Writes) > 0 {
		return
	}
	if p.Structure = parseStructure(ts, p.Tables); p.Structure != nil {
		// An aggregate makes a row out of none, and a function may return a set.
		blocks := p.Structure.Blocks
		p.RowWise = len(blocks) == 1 && len(blocks[0].Sources) == 1 && ts[0].is("select") && len(p.Calls) == 0 && !ts.has("group", "having")
	}
}

// where returns the terms that the WHERE clause in ts requires of every row.
func where(ts tokens) []Term {
	clause := ts.from(ts.find("where") + 1)
	clause = clause.until("group", "order", "limit", "having")
	// RETURNING can be a column's name, and to stop at that could hide an OR.
	if end := clause.find("returning"); !clause[end:].has("or", "xor", "||") {
		clause = clause[:end]
	}
	return conjuncts(clause, nil)
}

func conjuncts(ts tokens, terms []Term) []Term {
	// Each of these binds less tightly than AND, or holds an AND of its own.
	if ts.has("or", "xor", "||", ":=", "case", "[", "{") {
		return terms
	}
	bounds := 0 // BETWEENs that still wait for their AND
	for part := range ts.split("and") {
		isBound := bounds > 0
		bounds = max(bounds-1, 0)
		for i := 0; i < len(part); i = part.after(i) {
			if part[i].is("between") {
				bounds++
			}
		}
		switch {
		case isBound:
		case part.isGroup():
			if inner := part.inside(0); !inner.has("select", "with", "values", ",") {
				terms = conjuncts(inner, terms)
			}
		default:
			if t, ok := term(part); ok {
				terms = append(terms, t)
			}
		}
	}
	return terms
}

// countConjuncts returns the number of operands of AND in ts, at any depth of parentheses. A BETWEEN counts as two.
func countConjuncts(ts tokens) (count int) {
	for part := range ts.split("and") {
		if part.isGroup() {
			count += max(countConjuncts(part.inside(0)), 1)
		} else {
			count++
		}
	}
	return count
}

// term reads "column = value", "value = column", "column IN (values)" or "column = ANY (array)".
func term(ts tokens) (Term, bool) {
	at := ts.find("=", "in")
	left, right := ts[:at], ts.from(at+1)
	name, ok := column(left)
	var values []Operand
	switch {
	case ts.at(at).is("in"):
		if ok = ok && right.isGroup(); ok {
			values = operands(right.inside(0))
		}
	case ok && right.at(0).is("any") && right.from(1).isGroup():
		values = arrayOperands(right.inside(1))
	case ok:
		values = []Operand{operand(right)}
	default:
		name, ok = column(right)
		values = []Operand{operand(left)}
	}
	return Term{Qualifier: name.Schema, Column: name.Name, Values: values}, ok
}

// valueKeywords are values when they are not quoted, even if a column has the same name.
var valueKeywords = WordSet(`current_catalog current_role current_schema current_user default false null session_user system_user true user`)

func column(ts tokens) (Name, bool) {
	n, next := ts.name(0)
	isValue := len(ts) == 1 && ts[0].kind == word && valueKeywords[n.Name]
	return n, ts.at(0).isName() && ts[0].kind != nameOrText && next == len(ts) && n.Schema != "new" && n.Schema != "old" && !isValue
}

// arrayOperands reads the argument of ANY.
func arrayOperands(ts tokens) []Operand {
	last := len(ts) - 1
	if ts.at(0).is("array") && ts.at(1).is("[") && ts.find("]") == last {
		return operands(ts[2:last])
	}
	if ts.at(last-1).is("[") && ts.find("]") == last && ts.has("::") {
		ts = ts[:last-1]
	}
	array := operand(ts)
	if array.IsArray = true; array.Kind == Column {
		array = Operand{}
	}
	return []Operand{array}
}

func operands(ts tokens) (list []Operand) {
	for part := range ts.split(",") {
		list = append(list, operand(part))
	}
	return list
}

func operand(ts tokens) Operand {
	if name, ok := column(ts); ok {
		return Operand{Kind: Column, Text: name.Name, Qualifier: name.Schema}
	}
	switch first := ts.at(0); {
	case len(ts) == 3 && ts[1].is("::"):
		return castOperand(ts[0], ts[2])
	case len(ts) == 5 && first.is("cast") && ts[1:].isGroup() && ts[3].is("as"):
		return castOperand(ts[2], ts[4])
	case len(ts) == 1 && first.kind == number:
		return Operand{Kind: Number, Text: first.text}
	case len(ts) == 1 && first.kind == text:
		return Operand{Kind: String, Text: first.text}
	case len(ts) == 1 && first.kind == parameter && first.n > 0:
		return Operand{Kind: Parameter, Index: int(first.n) - 1}
	case len(ts) == 1 && first.isAny("default", "null"):
		return Operand{Kind: Default}
	case len(ts) == 2 && first.is("-") && ts[1].kind == number:
		return Operand{Kind: Number, Text: "-" + ts[1].text}
	case len(ts) == 3 && first.isAny("new", "old") && ts[1].is(".") && ts[2].isName():
		return Operand{Kind: TriggerRow, Text: ts[2].text}
	}
	return Operand{}
}

// castOperand reads a literal or parameter that is cast to a type without modifiers.
func castOperand(value, typeName token) Operand {
	o := operand(tokens{value})
	if o.Cast = typeName.text; typeName.kind != word || o.Kind == Column {
		return Operand{}
	}
	return o
}
