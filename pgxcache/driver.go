package pgxcache

import (
	"cmp"
	"context"
	"database/sql/driver"
	"io"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// textConn implements querycache.TextConn.
type textConn struct{ inner *pgconn.PgConn }

// dial opens a connection outside the pool that config describes.
func dial(ctx context.Context, config *pgxpool.Config) (querycache.TextConn, error) {
	if config.New2Options != nil {
		inner, err := pgx.Connect2(ctx, config.ConnConfig.Connect2String, config.New2Options.Connection)
		if err != nil {
			return nil, err
		}
		return textConn{inner.PgConn()}, nil
	}
	if config.BeforeConnect != nil { // it may supply the password
		if err := config.BeforeConnect(ctx, config.ConnConfig); err != nil {
			return nil, err
		}
	}
	inner, err := pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
	if err != nil {
		return nil, err
	}
	return textConn{inner}, nil
}

func (c textConn) Close() error { return c.inner.Close(context.Background()) }

func (c textConn) QueryText(ctx context.Context, query string) (table [][]string, err error) {
	results, err := c.inner.Exec(ctx, query).ReadAll()
	for _, result := range results {
		for _, values := range result.Rows {
			row := make([]string, len(values))
			for i, value := range values {
				if row[i] = string(value); value != nil && result.FieldDescriptions[i].DataTypeOID == pgtype.BoolOID {
					row[i] = strconv.FormatBool(row[i] == "t")
				}
			}
			table = append(table, row)
		}
	}
	return table, err
}

// The following methods implement querycache.Driver.

func (c *conn) QueryText(ctx context.Context, query string) ([][]string, error) {
	return textConn{c.inner.PgConn()}.QueryText(ctx, query)
}

func (c *conn) Exec(ctx context.Context, request querycache.Request) (_ driver.Result, err error) {
	c.lastTag, err = c.inner.Exec(ctx, request.Text, toPgxArguments(request)...)
	return driver.RowsAffected(c.lastTag.RowsAffected()), err
}

func (c *conn) Query(ctx context.Context, request querycache.Request) (querycache.Cursor, error) {
	inner, err := c.inner.Query(ctx, request.Text, toPgxArguments(request)...) //nolint:sqlclosecheck // the cursor closes it
	return &cursor{conn: c, inner: inner}, err
}

// undecodedValue has no canonical form, so its row counts as unknown.
type undecodedValue struct{}

func (c *conn) DecodeValues(columns []querycache.Column, values []driver.Value) []driver.Value {
	if values == nil {
		return nil
	}
	decoded := make([]driver.Value, len(values))
	for i, value := range values {
		if raw, ok := value.([]byte); ok {
			decoded[i] = c.decodeKeyValue(&columns[i%len(columns)], raw)
		}
	}
	return decoded
}

// decodeKeyValue decodes the types by whose values reads and writes are matched.
func (c *conn) decodeKeyValue(column *querycache.Column, raw []byte) driver.Value {
	if column.Format == pgtype.TextFormatCode {
		return string(raw)
	}
	switch column.TypeOID {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.UUIDOID, pgtype.ByteaOID:
		return raw
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		var number int64
		if c.inner.TypeMap().Scan(column.TypeOID, column.Format, raw, &number) == nil {
			return number
		}
	}
	return undecodedValue{}
}

func (*conn) MakeReady(context.Context) error { return nil }

func (c *conn) InTransaction(context.Context) bool { return c.inner.PgConn().TxStatus() != 'I' }

func (c *conn) IsBroken(context.Context) bool { return c.inner.IsClosed() || c.inner.PgConn().IsBusy() }

// cursor implements querycache.Cursor. Each value is nil, or the bytes that the server sent.
type cursor struct {
	conn  *conn
	inner pgx.Rows
}

func (c *cursor) Describe() (columns []querycache.Column, isCacheable bool) {
	for _, field := range c.inner.FieldDescriptions() {
		columns = append(columns, querycache.Column{
			Name: field.Name, TableOID: field.TableOID, AttributeNumber: field.TableAttributeNumber, TypeOID: field.DataTypeOID,
			TypeSize: field.DataTypeSize, TypeModifier: field.TypeModifier, Format: field.Format,
		})
	}
	return columns, true
}

func toFieldDescriptions(columns []querycache.Column) []pgconn.FieldDescription {
	fields := make([]pgconn.FieldDescription, len(columns))
	for i, column := range columns {
		fields[i] = pgconn.FieldDescription{
			Name: column.Name, TableOID: column.TableOID, TableAttributeNumber: column.AttributeNumber, DataTypeOID: column.TypeOID,
			DataTypeSize: column.TypeSize, TypeModifier: column.TypeModifier, Format: column.Format,
		}
	}
	return fields
}

func (c *cursor) Next(row []driver.Value) error {
	if !c.inner.Next() {
		return cmp.Or(c.inner.Err(), io.EOF)
	}
	for i, raw := range c.inner.RawValues() {
		if row[i] = nil; raw != nil {
			row[i] = raw
		}
	}
	return nil
}

func (*cursor) HasNextResultSet() bool { return false }

func (c *cursor) Close() error {
	c.inner.Close()
	c.conn.lastTag = c.inner.CommandTag()
	return c.inner.Err()
}
