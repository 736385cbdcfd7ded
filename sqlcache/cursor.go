package sqlcache

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
	"time"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// cursor implements querycache.Cursor on a driver's rows.
type cursor struct {
	driver.Rows
	stmt      driver.Stmt    // prepared for these rows alone, or nil
	scanTypes []reflect.Type // of the columns that Describe returned
}

func (c *cursor) Describe() (columns []querycache.Column, isCacheable bool) {
	names := c.Columns()
	columns, c.scanTypes, isCacheable = make([]querycache.Column, len(names)), make([]reflect.Type, len(names)), true
	for i, name := range names {
		columns[i], c.scanTypes[i] = describe(c.Rows, i)
		columns[i].Name = name
		isCacheable = isCacheable && scanTypes[columns[i].ScanType] == c.scanTypes[i]
	}
	return columns, isCacheable
}

func (c *cursor) HasNextResultSet() bool {
	sets, ok := c.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (c *cursor) Close() error {
	err := c.Rows.Close()
	if c.stmt != nil {
		_ = c.stmt.Close() // as database/sql does
	}
	return err
}

// scanTypes holds, by name, the types that the drivers' ColumnTypeScanType returns.
var scanTypes = func() map[string]reflect.Type {
	types := map[string]reflect.Type{"": nil, "interface {}": reflect.TypeFor[any]()}
	for _, v := range []any{
		false, "", []byte(nil), time.Time{}, new(any), float32(0), float64(0), int8(0), int16(0), int32(0), int64(0),
		uint8(0), uint16(0), uint32(0), uint64(0), sql.RawBytes(nil), sql.NullBool{}, sql.NullFloat64{}, sql.NullInt64{},
		sql.Null[uint64]{}, sql.NullString{}, sql.NullTime{},
	} {
		types[reflect.TypeOf(v).String()] = reflect.TypeOf(v)
	}
	return types
}()

// describe returns what live says about column i, with database/sql's defaults for what it does not say.
func describe(live driver.Rows, i int) (c querycache.Column, scanType reflect.Type) {
	scanType = reflect.TypeFor[any]()
	if r, ok := live.(driver.RowsColumnTypeScanType); ok {
		scanType = r.ColumnTypeScanType(i)
	}
	if scanType != nil {
		c.ScanType = scanType.String()
	}
	if r, ok := live.(driver.RowsColumnTypeDatabaseTypeName); ok {
		c.DatabaseType = r.ColumnTypeDatabaseTypeName(i)
	}
	if r, ok := live.(driver.RowsColumnTypeLength); ok {
		c.Length, c.HasLength = r.ColumnTypeLength(i)
	}
	if r, ok := live.(driver.RowsColumnTypeNullable); ok {
		c.Nullable, c.HasNullable = r.ColumnTypeNullable(i)
	}
	if r, ok := live.(driver.RowsColumnTypePrecisionScale); ok {
		c.Precision, c.Scale, c.HasPrecision = r.ColumnTypePrecisionScale(i)
	}
	return c, scanType
}
