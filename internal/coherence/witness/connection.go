package witness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// A Witness is safe for concurrent use. It runs one statement at a time, on a connection that it
// keeps out of the pool, so that loaders cannot starve it.
type Witness struct {
	// ID tells this database from another.
	ID string

	db            *sql.DB
	namespaceHash string // collations cannot confuse two
	dialect       dialect
	reserved      chan connection // holds the connection while no statement runs
	life          context.Context // ends at Close
	end           context.CancelFunc
}

// connectionTimeout is how long a statement may go on after its caller has given up. Canceling one closes its
// connection, and in an overload the witness would then compete with the loaders for the next.
const connectionTimeout = 5 * time.Second

type connection struct {
	*sql.Conn      // nil if it has been lost
	isChecked bool // by prepareSession, since its last failure
}

// Open checks the database, and creates the tables and the namespace's row if they are missing.
func Open(ctx context.Context, db *sql.DB, namespace string) (*Witness, error) {
	if db.Stats().MaxOpenConnections == 1 {
		return nil, errors.New("the pool allows one connection, which the witness would keep: raise SetMaxOpenConns, or give the witness a pool of its own")
	}
	w := &Witness{db: db, namespaceHash: fmt.Sprintf("%.16x", sha256.Sum256([]byte(namespace))), reserved: make(chan connection, 1)}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	c := connection{conn, true}
	if w.dialect, err = detectDialect(ctx, c); err == nil {
		w.ID, err = w.prepareSession(ctx, c)
	}
	if err == nil {
		err = w.dialect.checkPrivileges(ctx, c)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	w.life, w.end = context.WithCancel(context.Background())
	w.reserved <- c
	return w, nil
}

// prepareSession refuses a session whose reads may be stale or whose writes do not commit, and returns the witness's id.
func (w *Witness) prepareSession(ctx context.Context, c connection) (id string, err error) {
	session, err := catalog.Probe(ctx, c.query, w.dialect.engine)
	switch {
	case err != nil:
		return "", err
	case session.Refusal.NotPrimary:
		return "", fmt.Errorf("%s; the witness must be the primary of PostgreSQL, MySQL or MariaDB, or a SQLite file", session.Refusal.Cause)
	case session.Refusal.Cause != "":
		return "", fmt.Errorf("%s; %s", session.Refusal.Cause, session.Refusal.Remedy)
	case session.Manual:
		return "", errors.New("autocommit is off, so its statements would not commit; give the witness a pool with autocommit on")
	case w.dialect.engine == sqltext.SQLite && session.Source == "":
		return "", errors.New("the SQLite database is in memory, where no other process can read it; use a file")
	}
	if err := w.dialect.createTables(ctx, c); err != nil {
		return "", err
	}
	return findID(ctx, c, w.namespaceHash, w.ID)
}

// An operation is one or more statements.
type operation func(context.Context, connection) (rows [][]string, err error)

// run runs an operation on the reserved connection. Some drivers cannot interrupt a read from a
// server that has vanished, so it does so on a goroutine that it can leave behind.
func (w *Witness) run(ctx context.Context, op operation) ([][]string, error) {
	var c connection
	select {
	case c = <-w.reserved:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var rows [][]string
	finished := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(w.life, connectionTimeout)
		defer cancel()
		keep := context.AfterFunc(ctx, func() { w.reserved <- connection{} })
		var err error
		if c, err = w.checkConnection(ctx, c); err == nil {
			rows, err = op(ctx, c)
		}
		if c.isChecked = err == nil; keep() {
			w.reserved <- c
		} else {
			c.discard()
		}
		finished <- err
	}()
	select {
	case err := <-finished:
		return rows, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// checkConnection returns c, or a new connection if c fails the checks: its address may by now lead to a new primary.
func (w *Witness) checkConnection(ctx context.Context, c connection) (connection, error) {
	if c.isChecked || c.Conn != nil && w.checkOrDiscard(ctx, c) == nil {
		return c, nil
	}
	conn, err := w.db.Conn(ctx)
	if err == nil {
		err = w.checkOrDiscard(ctx, connection{Conn: conn})
	}
	if err != nil {
		return connection{}, err
	}
	return connection{Conn: conn}, nil
}

// checkOrDiscard discards c and returns an error, unless c passes prepareSession and has the witness id that Open found.
func (w *Witness) checkOrDiscard(ctx context.Context, c connection) error {
	id, err := w.prepareSession(ctx, c)
	if err == nil && id == w.ID {
		return nil
	}
	c.discard()
	return cmp.Or(err, errors.New("the database has another witness id than at Open; restart this process"))
}

// Close returns the connection to the pool. No statement may start later.
func (w *Witness) Close() {
	w.end()
	if c := <-w.reserved; c.Conn != nil {
		_ = c.Close() // it fails only if the connection is closed already
	}
}

// discard closes the connection, and keeps it from returning to the pool.
func (c connection) discard() {
	if c.Conn != nil {
		_ = c.Raw(func(any) error { return driver.ErrBadConn })
	}
}

func (c connection) execute(ctx context.Context, statement string) error {
	_, err := c.ExecContext(ctx, statement)
	return err
}

// query is a catalog.Querier.
func (c connection) query(ctx context.Context, statement string) (table [][]string, err error) {
	rows, err := c.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for index := range values {
		targets[index] = &values[index]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for index, value := range values {
			row[index] = value.String
		}
		table = append(table, row)
	}
	return table, rows.Err()
}
