package shop

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder"
)

// DB is a database whose schema is up to date.
type DB struct {
	*sql.DB
	// ID is made with the schema. Servers on one database share it, and no others do, which makes it
	// a safe name for their cache's namespace.
	ID string

	driver  string
	dialect dialect
}

// bind adapts a query written with ? for its parameters.
func (db *DB) bind(query string) string {
	if !db.dialect.numbered {
		return query
	}
	parts := strings.Split(query, "?")
	for i := range len(parts) - 1 {
		parts[i] += "$" + strconv.Itoa(i+1)
	}
	return strings.Join(parts, "")
}

// insert runs an INSERT and returns the new row's idColumn.
func (db *DB) insert(ctx context.Context, tx querier, idColumn, query string, args ...any) (id int64, err error) {
	if db.dialect.numbered {
		err = tx.QueryRowContext(ctx, db.bind(query)+" RETURNING "+idColumn, args...).Scan(&id)
		return id, err
	}
	result, err := tx.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}

// querier is a pool or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// scannable is a pointer to a row, which lists where its columns go.
type scannable[T any] interface {
	*T
	fields() []any
}

// selectAll returns a query's rows, and never nil, which JSON would write as null.
func selectAll[T any, P scannable[T]](ctx context.Context, q querier, query string, args ...any) ([]T, error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(P(&row).fields()...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// selectOne returns a query's first row, or larder.ErrNotFound.
func selectOne[T any, P scannable[T]](ctx context.Context, q querier, query string, args ...any) (row T, err error) {
	all, err := selectAll[T, P](ctx, q, query, args...)
	switch {
	case err != nil:
		return row, err
	case len(all) == 0:
		return row, larder.ErrNotFound
	}
	return all[0], nil
}

// write runs change in a transaction, and invalidates the targets that it returns. Once it has
// returned nil, no server shows the old data. An error that matches larder.ErrPending means that
// the change is committed, and that the invalidation is still being retried.
func (db *DB) write(ctx context.Context, client *larder.Client, change func(*sql.Tx) ([]larder.Target, error)) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit

	stale, err := change(tx)
	if err != nil {
		return err
	}
	// Update wraps the commit alone, because only now are the targets known, such as a new row's id.
	// Should this process die just after the commit, another one invalidates in its place.
	return client.Update(ctx, func(context.Context) error { return tx.Commit() }, stale...)
}

// now is as precise as every database can store.
func now() time.Time { return time.Now().UTC().Truncate(time.Second) }
