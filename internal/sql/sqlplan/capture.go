package sqlplan

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Capture is how to obtain the indexed values of an UPDATE's or DELETE's rows, where its text does not give them.
// PostgreSQL and SQLite return them from the write itself. MySQL cannot, so there one row is read first.
type Capture struct {
	ReadsFirst bool

	// Returning is the clause to append to the write, unless ReadsFirst.
	Returning string

	// Digest, if ReadsFirst, is an expression that changes whenever a captured column does.
	Digest string

	// LocksExtraRow, if ReadsFirst, is true if the row that is read may fail the rest of the WHERE clause.
	// Under READ COMMITTED the write releases such a row's lock, but a locking read holds it until the commit.
	LocksExtraRow bool

	// FiresTriggers is true if a table that the write may change has triggers, which can raise any error.
	FiresTriggers bool

	script      *sqltext.Script
	table       *catalog.Table
	columnNames []string
	selectList  string
	uniqueKey   *restriction // selects the row to read first
}

// planCapture returns nil if the statement needs no capture, or if one could change its behaviour.
func (w *walker) planCapture() *Capture {
	if !w.MayLearn() || len(w.tableWrites) == 0 || w.scope.Path == nil || len(w.scope.Hidden) > 0 {
		return nil
	}
	direct := slices.DeleteFunc(slices.Clone(w.tableWrites), func(write *tableWrite) bool { return write.statement == nil })
	if len(direct) != 1 || !direct[0].statement.EndsWithWhere {
		return nil
	}
	write, t := direct[0], direct[0].table
	if t.HasColumnPrivileges || t.HasUntrackedColumns || len(t.Definitions) > 0 { // row security applies to RETURNING
		return nil
	}
	c := &Capture{ReadsFirst: w.Catalog.Engine == sqltext.MySQL, script: w.Script, table: t}
	c.FiresTriggers = slices.ContainsFunc(w.Written, func(written *catalog.Table) bool { return len(written.Triggers) > 0 })
	isRestricted := false // so that the rows are probably few
	var expressions, digests []string
	for _, index := range t.Indexes {
		if r := write.findWhereRestriction(index); r != nil {
			isRestricted = true
			if index.Unique && c.uniqueKey == nil {
				c.uniqueKey = r
			}
			if c.ReadsFirst || write.op == sqltext.Delete || !write.changed.touchesIndex(index) {
				continue
			}
		}
		for _, k := range index.Columns {
			c.columnNames = append(c.columnNames, k.Name)
			expressions = append(expressions, formatCapturedColumn(w.Catalog.Engine, k, t, write.statement.Alias))
			digests = append(digests, "IFNULL(HEX("+k.Quoted+"), 'N')")
		}
	}
	if !isRestricted || len(expressions) == 0 || c.ReadsFirst && c.uniqueKey == nil {
		return nil
	}
	c.LocksExtraRow = c.ReadsFirst && write.statement.ConjunctCount != len(c.uniqueKey.index.Columns)
	c.selectList = strings.Join(expressions, ", ")
	c.Returning, c.Digest = "RETURNING "+c.selectList, "CONCAT_WS(',', "+strings.Join(digests, ", ")+")"
	return c
}

// formatCapturedColumn returns an expression for column k of the row being written.
//
// An error aborts a PostgreSQL transaction, and the column may have been dropped since the catalog was read.
// So there its name is looked up in the row first, and then in an outer scope that always has it.
func formatCapturedColumn(engine sqltext.Engine, k catalog.KeyColumn, t *catalog.Table, alias string) string {
	if engine != sqltext.Postgres {
		return k.Quoted
	}
	if alias == "" {
		alias = t.Quoted
	}
	return fmt.Sprintf("(SELECT (SELECT %[1]s::%[3]s FROM (SELECT %[2]s.*) AS larder_row) FROM (SELECT NULL AS %[1]s) AS larder_default)",
		k.Quoted, alias, "pg_catalog.text")
}

// FormatRead returns the query for the captured columns and the Digest of the one row that the write can change.
// It returns false if args name several rows, or a value that cannot be written as a literal.
func (c *Capture) FormatRead(args []driver.NamedValue) (query string, ok bool) {
	var conditions []string
	for i, k := range c.uniqueKey.index.Columns {
		values := bindings{c.script, args}.expand(c.uniqueKey.operands[i], k)
		if len(values) != 1 {
			return "", false
		}
		literal, ok := k.FormatLiteral(values[0])
		if !ok {
			return "", false
		}
		conditions = append(conditions, k.Quoted+" = "+literal)
	}
	return fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s LIMIT 1", c.selectList, c.Digest, c.table.Quoted, strings.Join(conditions, " AND ")), true
}
