package sqlcache

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// scanValue assigns a buffered value, which callers share, to destination.
func (c *conn) scanValue(scanCtx driver.ScanContext, col *querycache.Column, value driver.Value, destination any) error {
	switch destination.(type) {
	case *string, *[]byte, *any, *int, *int32, *int64, *float64, *bool, *time.Time, *sql.NullString: // none retains value's bytes
		return sql.ConvertAssign(scanCtx, destination, value)
	}
	if b, ok := value.([]byte); ok {
		value = bytes.Clone(b)
	}
	if !isStandardDestination(reflect.TypeOf(destination)) {
		if types := findPgxTypeMap(c.inner); types != nil {
			return scanWithPgx(types, col, value, destination)
		}
	}
	return sql.ConvertAssign(scanCtx, destination, value)
}

// isStandardDestination reports whether database/sql's own conversions apply to t, and not pgx's.
func isStandardDestination(t reflect.Type) bool {
	type bytesScanner interface{ ScanBytes([]byte) error }
	type arraySetter interface{ ScanIndexType() any }
	for range querycache.MaxPointerDepth {
		switch {
		case t == nil, t.Implements(reflect.TypeFor[sql.Scanner]()):
			return true
		case t.Implements(reflect.TypeFor[bytesScanner]()), t.Implements(reflect.TypeFor[arraySetter]()):
			return false
		case t.Kind() == reflect.Slice:
			return t.Elem().Kind() == reflect.Uint8
		case t.Kind() == reflect.Struct:
			return t.ConvertibleTo(reflect.TypeFor[time.Time]())
		case t.Kind() != reflect.Pointer:
			return t.Kind() != reflect.Map && t.Kind() != reflect.Array
		}
		t = t.Elem()
	}
	return true
}

// pgxTypeMap is a *pgtype.Map. It is reached by reflection, so that users of other drivers do not link pgx.
// Each method name is a constant, which keeps the linker's dead-method elimination on.
type pgxTypeMap interface {
	Scan(oid uint32, format int16, source []byte, destination any) error
	Encode(oid uint32, format int16, value any, buffer []byte) ([]byte, error)
}

// findPgxTypeMap returns the type map of a pgx connection, and nil for any other driver's.
func findPgxTypeMap(inner driverConn) pgxTypeMap {
	value := reflect.ValueOf(inner)
	if reflect.Indirect(value).Type().PkgPath() != "github.com/jackc/pgx/v5/stdlib" {
		return nil
	}
	pgxConn := value.MethodByName("Conn").Call(nil)[0]
	types, _ := reflect.TypeAssert[pgxTypeMap](pgxConn.MethodByName("TypeMap").Call(nil)[0])
	return types
}

// findTypeOID reverses pgx's ColumnTypeDatabaseTypeName, which gives a type's name or else its number.
func findTypeOID(types pgxTypeMap, name string) uint32 {
	found := reflect.ValueOf(types).MethodByName("TypeForName").Call([]reflect.Value{reflect.ValueOf(strings.ToLower(name))})
	if found[1].Bool() {
		return uint32(found[0].Elem().FieldByName("OID").Uint())
	}
	oid, _ := strconv.ParseUint(name, 10, 32) // 0 makes pgx choose by the destination's type
	return uint32(oid)
}

// scanWithPgx restores the bytes from which pgx decoded value, and has pgx scan those into destination.
func scanWithPgx(types pgxTypeMap, col *querycache.Column, value driver.Value, destination any) error {
	const textFormat, binaryFormat = 0, 1
	oid := findTypeOID(types, col.DatabaseType)
	switch v := value.(type) {
	case nil:
		return types.Scan(oid, textFormat, nil, destination)
	case string:
		return types.Scan(oid, textFormat, []byte(v), destination)
	case []byte:
		if col.DatabaseType != "BYTEA" {
			return types.Scan(oid, textFormat, v, destination)
		}
	}
	encoded, err := types.Encode(oid, binaryFormat, value, []byte{})
	if err != nil {
		return err
	}
	return types.Scan(oid, binaryFormat, encoded, destination)
}
