package sqlplan

import (
	"database/sql/driver"
	"maps"
	"reflect"
	"regexp"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Value is a column's value in one row. The zero Value is unknown.
type Value struct {
	key   string
	known bool
	null  bool
}

// Null is SQL's NULL, which no equality matches.
var Null = Value{known: true, null: true}

// NewValue takes the results of catalog.KeyColumn.Canonical.
func NewValue(key string, known bool) Value { return Value{key: key, known: known} }

// RowImage returns a row's value in a column.
type RowImage func(catalog.KeyColumn) Value

// valueSet is the canonical values that some rows have in one index.
type valueSet struct {
	keys    map[string]bool
	unknown bool // they may have any; keys is then empty

	operandCount int // for a restriction, the number of values before those with one canonical form were merged
}

var unknownValues = valueSet{unknown: true}

func (s *valueSet) merge(other valueSet) {
	switch {
	case s.unknown || other.unknown:
		*s = unknownValues
	case s.keys == nil:
		s.keys = maps.Clone(other.keys)
	default:
		maps.Copy(s.keys, other.keys)
	}
}

// orElse returns s if it is known, and otherwise fallback.
func (s valueSet) orElse(fallback valueSet) valueSet {
	if s.unknown {
		return fallback
	}
	return s
}

// collectValues returns the values of rows in index. With nil rows they are unknown.
func collectValues(index *catalog.Index, rows []RowImage) valueSet {
	if rows == nil {
		return unknownValues
	}
	set := valueSet{keys: make(map[string]bool, len(rows))}
	parts := make([]string, len(index.Columns))
	for _, row := range rows {
		hasNull := false
		for i, k := range index.Columns {
			value := row(k)
			if !value.known {
				return unknownValues
			}
			parts[i], hasNull = value.key, hasNull || value.null
		}
		if !hasNull {
			set.keys[catalog.JoinKey(parts)] = true
		}
	}
	return set
}

// bindings gives operands their values in one execution of a statement.
type bindings struct {
	script *sqltext.Script
	args   []driver.NamedValue
}

// unknownArgument stands for a value that the statement and its arguments do not give.
type unknownArgument struct{}

// evaluate returns what operand stands for beside the column k; nil for NULL and DEFAULT.
func (b bindings) evaluate(operand sqltext.Operand, k catalog.KeyColumn) any {
	if operand.Cast != "" && (b.script.Engine != sqltext.Postgres || !k.IsPreservedByCast(operand.Cast)) {
		return unknownArgument{}
	}
	switch operand.Kind {
	case sqltext.Number:
		return catalog.Digits(operand.Text)
	case sqltext.String:
		return operand.Text
	case sqltext.Default:
		return nil
	case sqltext.Parameter:
		// pgx takes options among the arguments, and a name overrides a position.
		if len(b.args) == b.script.Parameters && b.args[operand.Index].Name == "" {
			return resolvePlaceholder(b.args[operand.Index].Value, operand, k)
		}
	}
	return unknownArgument{}
}

// expand returns the values of operands, with each array replaced by its elements.
func (b bindings) expand(operands []sqltext.Operand, k catalog.KeyColumn) (values []any) {
	for _, operand := range operands {
		if value := b.evaluate(operand, k); operand.IsArray {
			values = append(values, listElements(value)...)
		} else {
			values = append(values, value)
		}
	}
	return values
}

// simpleArray matches a PostgreSQL array literal of one dimension whose elements need no escapes.
var simpleArray = regexp.MustCompile(`^\{(([\w.@-]+|"[^"\\,]*")[,}])+$`)

// listElements returns the elements of an array argument, or one unknownArgument.
func listElements(array any) (elements []any) {
	if literal, ok := catalog.Plain(array).(string); ok && simpleArray.MatchString(literal) {
		for element := range strings.SplitSeq(literal[1:len(literal)-1], ",") {
			elements = append(elements, strings.Trim(element, `"`))
		}
		return elements
	}
	// pgx may encode a type that has methods in another way.
	slice := reflect.ValueOf(array)
	if slice.Kind() != reflect.Slice || slice.NumMethod() > 0 || slice.Len() > MaxRows || slice.Type().Elem().Kind() == reflect.Uint8 {
		return []any{unknownArgument{}}
	}
	for i := range slice.Len() {
		elements = append(elements, slice.Index(i).Interface())
	}
	return elements
}

// restriction says that some rows' values in an index are among those of some operands.
type restriction struct {
	index    *catalog.Index
	operands [][]sqltext.Operand // for each column of index
}

// newRestriction returns nil unless getOperands has operands for each column of index.
func newRestriction(index *catalog.Index, getOperands func(column string) []sqltext.Operand) *restriction {
	r := &restriction{index: index}
	for _, k := range index.Columns {
		operands := getOperands(k.Name)
		if len(operands) == 0 {
			return nil
		}
		r.operands = append(r.operands, operands)
	}
	return r
}

// resolve returns each combination of the operands' values. r may be nil.
func (r *restriction) resolve(b bindings) valueSet {
	if r == nil {
		return unknownValues
	}
	var keys map[string]bool
	operandCount := 1
	for i, k := range r.index.Columns {
		values := b.expand(r.operands[i], k)
		if operandCount *= len(values); operandCount == 0 || operandCount > MaxRows {
			return unknownValues
		}
		longer := make(map[string]bool, len(values))
		for _, value := range values {
			part, ok := k.Canonical(value)
			if !ok {
				return unknownValues
			}
			if i == 0 {
				longer[part] = true
			}
			for key := range keys {
				longer[catalog.JoinKey([]string{key, part})] = true
			}
		}
		keys = longer
	}
	return valueSet{keys: keys, operandCount: operandCount}
}
