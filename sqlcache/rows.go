package sqlcache

import (
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// rows returns the rows of result, and then the error or the remaining rows of stream. Either may be nil.
type rows struct {
	conn    *conn
	result  *querycache.Result
	stream  *querycache.Stream
	next    int            // row of result
	current []driver.Value // the row that ScanColumn reads; nil if the driver scans it
	names   []string
}

func (r *rows) isStreaming() bool { return r.stream != nil && r.stream.IsOpen }

func (r *rows) getCursor() *cursor { return r.stream.Cursor.(*cursor) }

// Close implements driver.Rows.
func (r *rows) Close() error {
	if r.stream == nil {
		return nil
	}
	return r.stream.Close()
}

// Columns implements driver.Rows. Its result reaches the caller, so it is this caller's own.
func (r *rows) Columns() []string {
	if r.result == nil {
		return r.getCursor().Columns()
	}
	if r.names == nil {
		r.names = make([]string, len(r.result.Columns))
		for i := range r.names {
			r.names[i] = r.result.Columns[i].Name
		}
	}
	return r.names
}

// NextRow implements driver.RowsColumnScanner.
func (r *rows) NextRow() error {
	switch {
	case r.result != nil && r.next < r.result.Rows:
		r.current = r.result.GetRow(r.next)
		r.next++
		return nil
	case r.isStreaming():
		if scanner, ok := r.getCursor().Rows.(driver.RowsColumnScanner); ok {
			r.current = nil
			return r.stream.RecordError(scanner.NextRow())
		}
		r.current = make([]driver.Value, len(r.Columns()))
		return r.stream.RecordError(r.getCursor().Next(r.current))
	case r.stream != nil && r.stream.Err != nil:
		return r.stream.RecordError(r.stream.Err)
	}
	return io.EOF
}

// ScanColumn implements driver.RowsColumnScanner.
func (r *rows) ScanColumn(scanCtx driver.ScanContext, index int, destination any) error {
	switch {
	case r.current == nil:
		return r.getCursor().Rows.(driver.RowsColumnScanner).ScanColumn(scanCtx, index, destination)
	case r.result == nil:
		return sql.ConvertAssign(scanCtx, destination, r.current[index])
	}
	return r.conn.scanValue(scanCtx, &r.result.Columns[index], r.current[index], destination)
}

// Next implements driver.Rows, for callers of sql.Conn.Raw. database/sql calls NextRow instead.
func (r *rows) Next(dest []driver.Value) error {
	err := r.NextRow()
	for i := 0; i < len(dest) && err == nil; i++ {
		var value any
		err = r.ScanColumn(driver.ScanContext{}, i, &value)
		dest[i] = value
	}
	return err
}

// HasNextResultSet implements driver.RowsNextResultSet.
func (r *rows) HasNextResultSet() bool { return r.isStreaming() && r.stream.Cursor.HasNextResultSet() }

// NextResultSet implements driver.RowsNextResultSet.
func (r *rows) NextResultSet() error {
	if !r.isStreaming() {
		return io.EOF
	}
	sets, ok := r.getCursor().Rows.(driver.RowsNextResultSet)
	if !ok {
		return io.EOF
	}
	r.result = nil
	return r.stream.RecordError(sets.NextResultSet())
}

func (r *rows) column(i int) (querycache.Column, reflect.Type) {
	switch {
	case r.result == nil:
		return describe(r.getCursor().Rows, i)
	case r.stream != nil:
		return r.result.Columns[i], r.getCursor().scanTypes[i]
	}
	return r.result.Columns[i], scanTypes[r.result.Columns[i].ScanType]
}

// ColumnTypeScanType implements driver.RowsColumnTypeScanType.
func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	_, t := r.column(i)
	return t
}

// ColumnTypeDatabaseTypeName implements driver.RowsColumnTypeDatabaseTypeName.
func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	c, _ := r.column(i)
	return c.DatabaseType
}

// ColumnTypeLength implements driver.RowsColumnTypeLength.
func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	c, _ := r.column(i)
	return c.Length, c.HasLength
}

// ColumnTypeNullable implements driver.RowsColumnTypeNullable.
func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	c, _ := r.column(i)
	return c.Nullable, c.HasNullable
}

// ColumnTypePrecisionScale implements driver.RowsColumnTypePrecisionScale.
func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	c, _ := r.column(i)
	return c.Precision, c.Scale, c.HasPrecision
}
