package querycache

import (
	"context"
	"crypto/sha256"
	"database/sql/driver"
	"sync"
)

// TextConn is a connection for Larder's own queries.
type TextConn interface {
	// QueryText is a catalog.Querier.
	QueryText(ctx context.Context, query string) ([][]string, error)
	Close() error
}

// Driver sends statements on one connection.
type Driver interface {
	// QueryText is a catalog.Querier.
	QueryText(ctx context.Context, query string) ([][]string, error)
	Exec(context.Context, Request) (driver.Result, error)
	Query(context.Context, Request) (Cursor, error)
	// DecodeValues converts rows from a Cursor to the types that database/sql's drivers return. It must not edit values.
	DecodeValues(columns []Column, values []driver.Value) []driver.Value

	// MakeReady is called before anything is sent. If it replaces the connection, it must call Conn.Reset.
	MakeReady(context.Context) error
	// InTransaction reports whether the server has a transaction open.
	InTransaction(context.Context) bool
	// IsBroken reports whether the connection has been lost.
	IsBroken(context.Context) bool
}

// Cursor is a driver's open result set.
type Cursor interface {
	// Describe returns the columns, and whether a Column holds all that the driver says about each.
	Describe() (columns []Column, isCacheable bool)
	// Next reads a row, whose bytes are valid until the next call. It returns io.EOF after the last.
	Next(row []driver.Value) error
	HasNextResultSet() bool
	Close() error
}

// Prepared is a statement that the application has prepared.
type Prepared interface {
	// IsDisplaced reports whether the server reads its text with the database and SQL mode of an earlier session, as MySQL does.
	IsDisplaced() bool
	// GetVariant returns a statement for text, which is prepared on first use and closed with the receiver.
	GetVariant(text string) Prepared
}

// Request is one execution of a statement.
type Request struct {
	Text     string
	Args     []driver.NamedValue
	Prepared Prepared // nil unless it was prepared

	DriverOptions []any  // for the Driver alone
	Protocol      byte   // distinguishes DriverOptions that change a result's encoding
	Refusal       string // if not empty, why no cache may answer it
}

func (r *Request) isDisplaced() bool { return r.Prepared != nil && r.Prepared.IsDisplaced() }

// Conn is the cache's view of one connection. It is not safe for concurrent use.
type Conn struct {
	db        *Database
	driver    Driver
	openRows  int
	unwrapped bool // the driver's connection has been handed out
	state

	announcing sync.WaitGroup // the invalidation of a write whose rows could not wait for it
}

// NewConn returns the view of a new connection.
func (d *Database) NewConn(driver Driver) *Conn { return &Conn{db: d, driver: driver} }

// Reset forgets the session, after the driver has replaced its connection.
func (c *Conn) Reset() { c.state = state{} }

// SessionID is equal for sessions that may share results.
type SessionID [sha256.Size]byte

// GetSessionID returns the ID of the session as it was last probed. Settle must have succeeded.
func (c *Conn) GetSessionID() SessionID { return c.session.id }

// GetShareableSession returns c's session for Database.GetLocal, or nil if a hit depends on more of c's state than that.
func (c *Conn) GetShareableSession() *Session {
	if c.session == nil || c.changed || c.unshadowed != nil || len(c.temporary)+len(c.session.Temporary) > 0 || c.findStateRefusal() != "" {
		return nil
	}
	return c.session
}

func (c *Conn) sendExec(ctx context.Context, r Request) (driver.Result, error) {
	c.skipped = Request{}
	return c.driver.Exec(ctx, r)
}

func (c *Conn) sendQuery(ctx context.Context, r Request) (*Stream, error) {
	c.skipped = Request{}
	cursor, err := c.driver.Query(ctx, r)
	if err != nil {
		return nil, err
	}
	c.openRows++
	return &Stream{conn: c, Cursor: cursor, IsOpen: true}, nil
}
