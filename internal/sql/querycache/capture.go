package querycache

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// execAndCapture sends a write, and if its plan has a Capture, finds out which rows it changed.
func (c *Conn) execAndCapture(ctx context.Context, s step, r Request) (*sqlplan.Outcome, error) {
	switch {
	case s.Capture == nil, s.unsure, c.doubt, c.local, c.locked, c.openRows > 0, len(r.Args) != s.Script.Parameters:
		return c.execUnchanged(ctx, r)
	case s.Capture.ReadsFirst:
		return c.execAfterRead(ctx, s.Capture, r)
	}
	return c.execWithReturning(ctx, s.Capture, r)
}

func (c *Conn) execUnchanged(ctx context.Context, r Request) (*sqlplan.Outcome, error) {
	result, err := c.sendExec(ctx, r)
	return &sqlplan.Outcome{Result: result}, err
}

// appendClause returns r with clause at the end of its text.
func (c *Conn) appendClause(r Request, clause string) Request {
	r.Text = sqltext.AppendClause(r.Text, c.session.Syntax, clause)
	if r.Prepared != nil {
		r.Prepared = r.Prepared.GetVariant(r.Text)
	}
	return r
}

// execWithReturning sends the write with a RETURNING clause, and reports what the driver's Exec would have.
func (c *Conn) execWithReturning(ctx context.Context, capture *sqlplan.Capture, r Request) (*sqlplan.Outcome, error) {
	extended := c.appendClause(r, capture.Returning)
	values, rowCount, err := c.readValues(ctx, extended)
	switch {
	case err != nil && c.canResend(err) && (!capture.FiresTriggers || c.failsToCompile(ctx, extended)):
		return c.execUnchanged(ctx, r)
	case err != nil:
		return &sqlplan.Outcome{}, err
	case c.db.engine == sqltext.Postgres:
		return &sqlplan.Outcome{Result: driver.RowsAffected(rowCount), Captured: values}, nil
	}
	result := sqliteResult{rowCount: rowCount}
	lastID, _, err := c.readValues(context.WithoutCancel(ctx), Request{Text: "SELECT last_insert_rowid()"})
	if result.err = err; err == nil {
		result.lastInsertID, _ = lastID[0].(int64)
	}
	return &sqlplan.Outcome{Result: result, Captured: values}, nil
}

type sqliteResult struct {
	rowCount, lastInsertID int64
	err                    error
}

func (r sqliteResult) RowsAffected() (int64, error) { return r.rowCount, nil }
func (r sqliteResult) LastInsertId() (int64, error) { return r.lastInsertID, r.err }

// mysqlRejection matches the errors for an unknown table or column, and for a missing privilege.
var mysqlRejection = regexp.MustCompile(`^Error (1054|1142|1143|1146)\b`)

// canResend reports whether the server rejected a statement before running it, and left any transaction usable.
// The cause may be what a capture added, if the catalog is out of date.
func (c *Conn) canResend(err error) bool {
	switch c.db.engine {
	case sqltext.MySQL:
		return mysqlRejection.MatchString(err.Error())
	case sqltext.SQLite:
		return strings.Contains(err.Error(), "no such column: ") || strings.Contains(err.Error(), `near "RETURNING": syntax error`)
	}
	state := catalog.SQLState(err)
	return !c.inTx && (strings.HasPrefix(state, "42") || strings.HasPrefix(state, "0A"))
}

// failsToCompile reports whether SQLite rejects r without running it. This tells a real rejection from a
// trigger's error with the same text, after which part of the write may remain. It is false for other engines.
func (c *Conn) failsToCompile(ctx context.Context, r Request) bool {
	if c.db.engine != sqltext.SQLite {
		return false
	}
	_, _, err := c.readValues(ctx, Request{Text: "EXPLAIN " + r.Text, Args: r.Args})
	return err != nil && c.canResend(err)
}

// execAfterRead reads the one row that a MySQL write can change, and then sends the write.
//
// In a transaction the read locks the row. Outside one, a lock would cost two more round trips, so the write gets a
// guard instead: a condition that overflows if the row no longer has the values that were read. The server then
// rolls the write back, and it is sent again as it was written.
func (c *Conn) execAfterRead(ctx context.Context, capture *sqlplan.Capture, r Request) (*sqlplan.Outcome, error) {
	query, ok := capture.FormatRead(r.Args)
	if !ok || sqltext.LooksBack(r.Text) || c.inTx && capture.LocksExtraRow {
		return c.execUnchanged(ctx, r)
	}
	if c.inTx {
		query += " FOR UPDATE"
	}
	values, rowCount, err := c.readValues(ctx, Request{Text: query})
	switch {
	case err != nil && !c.canResend(err):
		return &sqlplan.Outcome{}, err
	case err != nil, rowCount == 0:
		return c.execUnchanged(ctx, r)
	}
	write := r
	if !c.inTx {
		write = c.addGuard(r, capture.Digest, fmt.Sprintf("%s", values[len(values)-1]))
	}
	outcome, err := c.execUnchanged(ctx, write)
	if err != nil && !c.inTx && strings.HasPrefix(err.Error(), "Error 1690") && strings.Contains(err.Error(), "'exp(") {
		return c.execUnchanged(ctx, r)
	}
	outcome.Captured = values[:len(values)-1]
	return outcome, err
}

// addGuard makes r fail with error 1690 unless the expression digest equals expected in its row.
func (c *Conn) addGuard(r Request, digest, expected string) Request {
	operand := fmt.Sprintf("x'%x'", expected)
	if r.Prepared != nil { // whose text must not vary
		operand = "?"
		r.Args = append(slices.Clip(r.Args), driver.NamedValue{Ordinal: len(r.Args) + 1, Value: expected})
	}
	const overflowingExponent = 710
	return c.appendClause(r, fmt.Sprintf("AND EXP(%d * (%s <> %s)) > 0", overflowingExponent, digest, operand))
}

// readValues sends a query and returns its values, row after row. They are nil if there are over sqlplan.MaxRows rows.
func (c *Conn) readValues(ctx context.Context, r Request) (values []driver.Value, rowCount int64, err error) {
	stream, err := c.sendQuery(ctx, r)
	if err != nil {
		return nil, 0, err
	}
	columns, _ := stream.Cursor.Describe()
	row := make([]driver.Value, len(columns))
	for err = stream.Cursor.Next(row); err == nil; err = stream.Cursor.Next(row) {
		if rowCount++; rowCount > sqlplan.MaxRows {
			values = nil
		} else {
			values = appendRow(values, row)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return c.driver.DecodeValues(columns, values), rowCount, cmp.Or(err, stream.release())
}
