package sqlplan

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// placeholder is an argument that stands for any value with a canonical form.
type placeholder struct{}

// MakePlaceholders returns arguments with which to describe a statement whose own are not given.
func (p *Plan) MakePlaceholders() []driver.NamedValue {
	const maxParameters = 1 << 16 // no engine accepts more
	return slices.Repeat([]driver.NamedValue{{Value: placeholder{}}}, min(p.Script.Parameters, maxParameters))
}

func resolvePlaceholder(value any, operand sqltext.Operand, k catalog.KeyColumn) any {
	if _, ok := value.(placeholder); !ok {
		return value
	}
	if operand.IsArray {
		return []any{k.GetSampleValue()}
	}
	return k.GetSampleValue()
}

// DescribeDependencies returns, for each table reference, the columns and rows on which the result depends.
// Where that varies with the number of rows in the result, it assumes several.
func (p *Plan) DescribeDependencies(args []driver.NamedValue) (descriptions []string) {
	for _, d := range p.dependencies {
		index, values := d.chooseIndex(bindings{p.Script, args})
		var indexes []*catalog.Index
		if index != nil {
			indexes = append(indexes, index)
		}
		columnNames := d.findTagColumns(p, values, -1)
		if columnNames == nil {
			columnNames = columns{catalog.AllColumns}
		}
		descriptions = append(descriptions, describeRows(d.table, columnNames, indexes))
	}
	slices.Sort(descriptions)
	return slices.Compact(descriptions)
}

// DescribeChanges returns the columns and rows that the statement invalidates if it changes one row.
func (p *Plan) DescribeChanges(args []driver.NamedValue) (descriptions []string) {
	var changes Changes
	p.Changes(&changes, args, p.makeSampleOutcome())
	for _, t := range p.Written {
		if changes.tags[t.Tags.Unspecified] {
			descriptions = append(descriptions, describeRows(t, columns{catalog.AllColumns}, nil))
		}
	}
	for key, change := range changes.rows {
		var indexes []*catalog.Index
		for i, index := range key.table.Indexes {
			if !change.values[i].unknown {
				indexes = append(indexes, index)
			}
		}
		if !changes.tags[key.table.Tags.Unspecified] {
			descriptions = append(descriptions, describeRows(key.table, change.columns, indexes))
		}
	}
	slices.Sort(descriptions)
	return descriptions
}

// makeSampleOutcome returns what the database reports if the statement changes one row, or nil if that is not used.
func (p *Plan) makeSampleOutcome() *Outcome {
	position := slices.IndexFunc(p.tableWrites, func(w *tableWrite) bool { return w.statement != nil })
	if !p.MayLearn() || position < 0 {
		return nil
	}
	write := p.tableWrites[position]
	makeRow := func(names []string) (row []driver.Value) {
		for _, name := range names {
			row = append(row, write.table.Attributes[name].GetSampleValue())
		}
		return row
	}
	switch names := write.statement.Returning; {
	case slices.Equal(names, []string{"*"}):
		return &Outcome{Columns: write.table.Columns, Values: makeRow(write.table.Columns)}
	case names != nil:
		return &Outcome{Columns: names, Values: makeRow(names)}
	case p.Capture != nil:
		return &Outcome{Result: driver.RowsAffected(1), Captured: makeRow(p.Capture.columnNames)}
	case p.Catalog.Engine == sqltext.Postgres:
		return &Outcome{Result: driver.RowsAffected(1)}
	}
	return &Outcome{Result: sampleResult{}}
}

// sampleResult reports one row, with a generated key.
type sampleResult struct{}

func (sampleResult) LastInsertId() (int64, error) { return 1, nil }
func (sampleResult) RowsAffected() (int64, error) { return 1, nil }

// describeRows formats some columns of the rows of t that are selected by their values in indexes.
func describeRows(t *catalog.Table, columnNames []string, indexes []*catalog.Index) string {
	columnList := strings.Join(columnNames, ", ")
	switch columnList {
	case catalog.AllColumns:
		columnList = "all columns"
	case catalog.InsertedRow:
		columnList = "new rows"
	case "":
		columnList = "row count"
	}
	if len(indexes) == 0 {
		return fmt.Sprintf("%s (%s), whole table", t, columnList)
	}
	var indexNames []string
	for _, index := range indexes {
		var names []string
		for _, k := range index.Columns {
			names = append(names, k.Name)
		}
		indexNames = append(indexNames, strings.Join(names, "+"))
	}
	return fmt.Sprintf("%s (%s), by %s", t, columnList, strings.Join(indexNames, ", "))
}
