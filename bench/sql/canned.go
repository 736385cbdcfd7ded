package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// canned returns a handle that answers every query with what db answers to one, and does nothing else.
// No cache behind database/sql can be faster.
func canned(t testserver.T, db *sql.DB, query string) *sql.DB {
	rows, err := db.Query(query)
	harness.Check(t, err)
	defer rows.Close()
	c := &can{}
	c.columns, err = rows.ColumnTypes()
	harness.Check(t, err)
	for rows.Next() {
		row, targets := make([]driver.Value, len(c.columns)), make([]any, len(c.columns))
		for i := range row {
			targets[i] = (*any)(&row[i])
		}
		harness.Check(t, rows.Scan(targets...))
		c.rows = append(c.rows, row)
	}
	harness.Check(t, rows.Err())
	out := sql.OpenDB(c)
	t.Cleanup(func() { _ = out.Close() })
	return out
}

// A can is a connector, its one connection and that one's rows.
type can struct {
	columns []*sql.ColumnType
	rows    [][]driver.Value
	next    int
}

func (c *can) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (*can) Driver() driver.Driver                          { return nil }
func (*can) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (*can) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (*can) Close() error                                   { return nil }
func (c *can) Columns() []string                            { return make([]string, len(c.columns)) }
func (c *can) ColumnTypeDatabaseTypeName(i int) string      { return c.columns[i].DatabaseTypeName() }

func (c *can) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	c.next = 0
	return c, nil
}

func (c *can) Next(dest []driver.Value) error {
	if c.next == len(c.rows) {
		return io.EOF
	}
	copy(dest, c.rows[c.next])
	c.next++
	return nil
}
