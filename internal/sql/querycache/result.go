package querycache

import (
	"bytes"
	"database/sql/driver"
	"errors"
	"io"
	"slices"
	"time"
)

// maxResultSize is the size in memory of the largest result that is cached. Larger ones stream from the database.
const maxResultSize = 4 << 20

// Result is a query's rows. Callers share it, so it is immutable.
type Result struct {
	Columns []Column
	Values  []driver.Value // row after row
	Rows    int
	Refused bool // there are no rows here: they are too large, or of a type that cannot be stored

	QueryTime time.Duration // how long the database took
	TTL       time.Duration // 0 means Options.TTL

	StatementID uint64 // statementStats.id, by which an operator is shown the statement of a key
}

// GetRow returns the values of the row at index.
func (r *Result) GetRow(index int) []driver.Value {
	return r.Values[index*len(r.Columns):][:len(r.Columns)]
}

// Column is all that a driver says about a column.
type Column struct {
	Name string

	// From database/sql's drivers.
	DatabaseType, ScanType               string
	Length, Precision, Scale             int64
	Nullable                             bool
	HasLength, HasPrecision, HasNullable bool

	// From pgx.
	TableOID, TypeOID uint32
	AttributeNumber   uint16
	TypeSize, Format  int16
	TypeModifier      int32
}

// Answer is the outcome of a query. Exactly one field is set.
type Answer struct {
	Cached *Result
	Stream *Stream
}

// GetResult returns the rows that are in memory, or nil.
func (a Answer) GetResult() *Result {
	if a.Stream != nil {
		return a.Stream.Result
	}
	return a.Cached
}

// Stream is an answer from the database: the rows of Result, followed by Err or, if IsOpen, by the rows of Cursor.
type Stream struct {
	Result *Result // nil if no row was read ahead
	Cursor Cursor
	IsOpen bool
	Err    error

	conn        *Conn
	finish      func() error // if not nil, it is what closes Cursor
	size        int          // of Result, in bytes
	isCacheable bool         // each type in Result can be stored
}

// buffer moves rows from Cursor to Result, up to maxResultSize. If that is all of them, it closes Cursor.
func (s *Stream) buffer() {
	s.Result = new(Result)
	s.Result.Columns, s.isCacheable = s.Cursor.Describe()
	row := make([]driver.Value, len(s.Result.Columns))
	for s.size <= maxResultSize {
		if err := s.Cursor.Next(row); errors.Is(err, io.EOF) {
			if !s.Cursor.HasNextResultSet() {
				s.Err = s.release()
			}
			return
		} else if err != nil {
			s.Err = err
			_ = s.release() // it can only repeat the error
			return
		}
		s.Result.Values = appendRow(s.Result.Values, row)
		s.Result.Rows++
		s.size++ // PostgreSQL allows rows of no columns
		for _, value := range row {
			size, keepable := sizeOf(value)
			s.size, s.isCacheable = s.size+size, s.isCacheable && keepable
		}
	}
}

// appendRow appends a copy of row, whose bytes the driver may reuse.
func appendRow(values, row []driver.Value) []driver.Value {
	for _, value := range row {
		if b, ok := value.([]byte); ok {
			value = slices.Clip(bytes.Clone(b))
		}
		values = append(values, value)
	}
	return values
}

// isShareable reports, after buffer, whether Result is the whole answer and can be given to others.
func (s *Stream) isShareable() bool { return !s.IsOpen && s.Err == nil && s.isCacheable }

func (s *Stream) release() error {
	s.IsOpen = false
	s.conn.openRows--
	return s.Cursor.Close()
}

// Close ends the statement, and waits for its invalidation if it is a write.
func (s *Stream) Close() error {
	defer s.conn.announcing.Wait()
	switch {
	case !s.IsOpen:
		return s.Err // for those who read one row and close: a write's commit may have failed
	case s.finish != nil:
		return s.finish()
	}
	return s.RecordError(s.release())
}

// RecordError tells the connection of an error from Cursor, which may have ended its transaction. It returns err.
func (s *Stream) RecordError(err error) error {
	if err != nil && !errors.Is(err, io.EOF) {
		s.conn.RecordFailure()
	}
	return err
}

// sizeOf returns about how much memory a value takes, and whether it is of a type that can be kept.
func sizeOf(v driver.Value) (size int, keepable bool) {
	const box = 16
	switch v := v.(type) {
	case nil, bool:
		return box, true
	case int64, uint64, float32, float64:
		return box + 8, true
	case time.Time:
		return box + 24, true
	case string:
		return box + 16 + len(v), true
	case []byte:
		return box + 24 + len(v), true
	}
	return box, false
}
