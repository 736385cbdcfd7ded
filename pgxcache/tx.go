package pgxcache

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// tx implements pgx.Tx, for a transaction or a savepoint. Once it has ended, conn may belong to another goroutine.
type tx struct {
	inner       pgx.Tx
	conn        *conn
	root        *tx // the transaction of a savepoint, or nil
	commitQuery string
	hasEnded    bool
}

func (c *conn) begin(ctx context.Context, options pgx.TxOptions) (*tx, error) {
	t := &tx{conn: c, commitQuery: options.CommitQuery}
	return t, c.cache.Run(ctx, cmp.Or(options.BeginQuery, "BEGIN"), func() (err error) {
		t.inner, err = c.inner.BeginTx(ctx, options)
		return err
	})
}

func (t *tx) isClosed() bool { return t.hasEnded || t.root != nil && t.root.hasEnded }

func (t *tx) Begin(ctx context.Context) (pgx.Tx, error) {
	if t.isClosed() {
		return nil, pgx.ErrTxClosed
	}
	inner, err := t.inner.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &tx{inner: inner, conn: t.conn, root: cmp.Or(t.root, t)}, nil
}

func (t *tx) Commit(ctx context.Context) error {
	if t.isClosed() {
		return pgx.ErrTxClosed
	}
	if err := t.conn.closeBatches(); err != nil {
		_ = t.Rollback(ctx) // err is the cause; if the rollback fails, pgx closes the connection
		return err
	}
	if t.root != nil {
		return t.end(ctx, sqltext.NoControl, "RELEASE SAVEPOINT nested", t.inner.Commit)
	}
	return t.end(ctx, sqltext.Commit, t.commitQuery, t.inner.Commit)
}

func (t *tx) Rollback(ctx context.Context) error {
	if t.root != nil {
		return t.end(ctx, sqltext.NoControl, "ROLLBACK TO SAVEPOINT nested", t.inner.Rollback)
	}
	return t.end(ctx, sqltext.Rollback, "", t.inner.Rollback)
}

// end calls send, whose effect is that of sql or, if that is empty, control.
func (t *tx) end(ctx context.Context, control sqltext.Control, sql string, send func(context.Context) error) error {
	if t.isClosed() {
		return pgx.ErrTxClosed
	}
	if t.hasEnded = true; t.root == nil {
		defer t.conn.release() // if the transaction is still open, the pool closes the connection
	}
	_ = t.conn.closeBatches() // only before a rollback is one still open, and its Close repeats the error
	if sql != "" {
		return t.conn.cache.Run(ctx, sql, func() error { return send(ctx) })
	}
	return t.conn.cache.EndTransaction(ctx, control, func() error { return send(ctx) })
}

func (t *tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.isClosed() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.conn.exec(ctx, sql, args)
}

func (t *tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	r := t.query(ctx, sql, args)
	return r, r.err
}

func (t *tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return (*row)(t.query(ctx, sql, args))
}

func (t *tx) query(ctx context.Context, sql string, args []any) *rows {
	if t.isClosed() {
		return newFailedRows(pgx.ErrTxClosed)
	}
	return t.conn.query(ctx, sql, args)
}

func (t *tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if t.isClosed() {
		return pgx.FailedBatchResults(batch, pgx.ErrTxClosed)
	}
	return t.conn.sendBatch(ctx, batch, t.inner)
}

func (t *tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if t.isClosed() {
		return 0, pgx.ErrTxClosed
	}
	return t.conn.copyFrom(ctx, table, columns, source)
}

func (t *tx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if t.isClosed() {
		return nil, pgx.ErrTxClosed
	}
	description, err := t.inner.Prepare(ctx, name, sql)
	if err == nil && name != "" && name != sql { // pgx generates the server's name if name == sql
		t.conn.preparedSQL[truncateStatementName(name)] = sql
	}
	return description, err
}

func (t *tx) LargeObjects() pgx.LargeObjects { return t.inner.LargeObjects() }

func (t *tx) Conn() *pgx.Conn {
	if !t.isClosed() {
		t.conn.cache.Unwrap()
		// The caller may prepare statements. Until the transaction ends, which invalidates everything, pgx resolves their names.
		clear(t.conn.preparedSQL)
		t.conn.hasUnknownStatements = true
	}
	return t.inner.Conn()
}
