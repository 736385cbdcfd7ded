package pgxcache

import (
	"bytes"
	"database/sql/driver"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-go/larder/internal/sql/querycache"
)

const (
	firstUserOID        = 16384 // PostgreSQL's own types have lower OIDs
	maxPooledBufferSize = 64 << 10
)

// scanner decodes buffered rows with pgx's own codecs. It is not safe for concurrent use.
type scanner struct {
	typeMap *pgtype.Map
	values  [][]byte // the current row, in buffer
	buffer  []byte
	plans   []scanPlan // by column index; reused by the next query if its types are the same
	fields  []pgconn.FieldDescription

	argsBuffer [4]driver.NamedValue // saves a hit an allocation
}

type scanPlan struct {
	pgtype.ScanPlan
	scanPlanKey
}

type scanPlanKey struct {
	typeOID         uint32
	format          int16
	destinationType reflect.Type
}

// canScan reports whether typeMap has a codec for each of result's binary columns.
// The connection that cached result may have registered more types.
func (s *scanner) canScan(result *querycache.Result) bool {
	for i := range result.Columns {
		column := &result.Columns[i]
		if column.TypeOID >= firstUserOID && column.Format == pgtype.BinaryFormatCode && s.typeMap.FormatCodeForOID(column.TypeOID) != column.Format {
			return false
		}
	}
	return true
}

// getFields returns the same slice for each row of result, since pgx.RowToStructByName asks for each.
func (s *scanner) getFields(result *querycache.Result) []pgconn.FieldDescription {
	if s.fields == nil {
		s.fields = toFieldDescriptions(result.Columns)
	}
	return s.fields
}

// loadRow copies a row, because callers share the result and pgx lets them edit the current row's bytes.
func (s *scanner) loadRow(row []driver.Value) {
	size := 1 // so that an empty value is not nil
	for _, value := range row {
		raw, _ := value.([]byte)
		size += len(raw)
	}
	s.values, s.buffer = s.values[:0], slices.Grow(s.buffer[:0], size)
	for _, value := range row {
		raw, isNotNull := value.([]byte)
		if start := len(s.buffer); isNotNull {
			s.buffer = append(s.buffer, raw...)
			raw = slices.Clip(s.buffer[start:])
		}
		s.values = append(s.values, raw)
	}
}

// reset prepares s for another query.
func (s *scanner) reset() {
	if s.fields = nil; cap(s.buffer) > maxPooledBufferSize {
		s.values, s.buffer = nil, nil
	}
}

// scanRow scans the current row. There must be one destination for each column.
func (s *scanner) scanRow(columns []querycache.Column, destinations []any) error {
	if len(s.plans) < len(columns) {
		s.plans = make([]scanPlan, len(columns))
	}
	for i, destination := range destinations {
		if destination == nil {
			continue
		}
		column, plan := &columns[i], &s.plans[i]
		if key := (scanPlanKey{column.TypeOID, column.Format, reflect.TypeOf(destination)}); plan.scanPlanKey != key {
			*plan = scanPlan{s.typeMap.PlanScan(column.TypeOID, column.Format, destination), key}
		}
		if err := plan.Scan(s.values[i], destination); err != nil {
			*plan = scanPlan{} // planning may have failed because of this destination's value
			return pgx.ScanArgError{ColumnIndex: i, FieldName: column.Name, Err: err}
		}
	}
	return nil
}

// decodeRow returns the current row in each type's default Go type.
func (s *scanner) decodeRow(columns []querycache.Column) (values []any, err error) {
	values = make([]any, len(columns))
	for i, raw := range s.values {
		column := &columns[i]
		switch columnType, isRegistered := s.typeMap.TypeForOID(column.TypeOID); {
		case raw == nil:
		case isRegistered:
			if values[i], err = columnType.Codec.DecodeValue(s.typeMap, column.TypeOID, column.Format, raw); err != nil {
				return nil, err
			}
		case column.Format == pgtype.TextFormatCode:
			values[i] = string(raw)
		default:
			values[i] = bytes.Clone(raw)
		}
	}
	return values, nil
}
