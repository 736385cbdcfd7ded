package pgxcache

import (
	"cmp"
	"errors"
	"strconv"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-go/larder/internal/sql/querycache"
)

var errRowsClosed = errors.New("rows is closed")

// rows implements pgx.Rows. It returns the rows of result, and then the remaining rows of stream. Either may be nil.
type rows struct {
	result  *querycache.Result
	stream  *querycache.Stream
	scanner *scanner // holds the current row of result; nil once closed
	next    int      // row of result

	scannerPool *sync.Pool // if not nil, Close returns scanner to it
	ownedConn   *conn      // if not nil, Close releases it

	err         error
	isClosed    bool
	isStreaming bool // the current row is stream's
}

func newFailedRows(err error) *rows { return &rows{err: err, isClosed: true} }

func (r *rows) getInner() pgx.Rows { return r.stream.Cursor.(*cursor).inner }

func (r *rows) Close() {
	if r.isClosed {
		return
	}
	r.isClosed = true
	if r.stream != nil {
		r.err = cmp.Or(r.err, r.stream.Close())
	}
	if r.scannerPool != nil {
		r.scanner.reset()
		r.scannerPool.Put(r.scanner)
	}
	if r.scanner = nil; r.ownedConn != nil {
		r.ownedConn.release()
	}
}

// closeOnError ends the rows if err is not nil, as pgx does. It returns err.
func (r *rows) closeOnError(err error) error {
	if err != nil && r.err == nil {
		r.err = err
		r.Close()
	}
	return err
}

func (r *rows) Err() error { return r.err }

func (r *rows) CommandTag() pgconn.CommandTag {
	switch {
	case r.stream != nil:
		return r.getInner().CommandTag()
	case r.result != nil && r.isClosed:
		return pgconn.NewCommandTag("SELECT " + strconv.Itoa(r.result.Rows))
	}
	return pgconn.CommandTag{}
}

func (r *rows) FieldDescriptions() []pgconn.FieldDescription {
	switch {
	case r.result != nil && r.scanner != nil:
		return r.scanner.getFields(r.result)
	case r.result != nil:
		return toFieldDescriptions(r.result.Columns)
	case r.stream != nil:
		return r.getInner().FieldDescriptions()
	}
	return nil
}

func (r *rows) Next() bool {
	switch {
	case r.isClosed:
		return false
	case r.result != nil && r.next < r.result.Rows:
		r.scanner.loadRow(r.result.GetRow(r.next))
		r.next++
		return true
	case r.stream != nil && r.stream.IsOpen && r.getInner().Next():
		r.isStreaming = true
		return true
	}
	r.Close()
	return false
}

func (r *rows) Scan(destinations ...any) error {
	if r.isClosed {
		return r.closeOnError(cmp.Or(r.err, errRowsClosed))
	}
	if len(destinations) == 1 {
		if rowScanner, ok := destinations[0].(pgx.RowScanner); ok {
			return r.closeOnError(rowScanner.ScanRow(r))
		}
	}
	if r.isStreaming || r.result == nil {
		return r.closeOnError(r.getInner().Scan(destinations...))
	}
	if len(destinations) != len(r.result.Columns) || r.next == 0 { // pgx has the error messages
		return r.closeOnError(pgx.ScanRow(r.TypeMap(), r.FieldDescriptions(), r.RawValues(), destinations...))
	}
	return r.closeOnError(r.scanner.scanRow(r.result.Columns, destinations))
}

func (r *rows) Values() (values []any, err error) {
	switch {
	case r.isClosed:
		return nil, errRowsClosed
	case r.isStreaming || r.result == nil:
		values, err = r.getInner().Values()
	case r.next == 0:
		err = errors.New("pgxcache: Values was called before Next")
	default:
		values, err = r.scanner.decodeRow(r.result.Columns)
	}
	return values, r.closeOnError(err)
}

func (r *rows) RawValues() [][]byte {
	switch {
	case r.isStreaming:
		return r.getInner().RawValues()
	case r.isClosed || r.next == 0:
		return nil
	}
	return r.scanner.values
}

// Conn returns nil: a hit has no connection, and what is sent on one directly is not invalidated.
func (*rows) Conn() *pgx.Conn { return nil }

func (r *rows) TypeMap() *pgtype.Map {
	if r.scanner == nil {
		return nil
	}
	return r.scanner.typeMap
}

// row implements pgx.Row.
type row rows

func (r *row) Scan(destinations ...any) error {
	all := (*rows)(r)
	defer all.Close()
	for _, destination := range destinations {
		if _, ok := destination.(*pgtype.DriverBytes); ok && all.err == nil { // it would outlive its buffer
			return errors.New("cannot scan into *pgtype.DriverBytes from QueryRow")
		}
	}
	if !all.Next() {
		return cmp.Or(all.err, pgx.ErrNoRows)
	}
	_ = all.Scan(destinations...) // it sets all.err
	all.Close()
	return all.err
}
