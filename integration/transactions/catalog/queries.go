// Package catalog is a data layer in the shape that sqlc generates for pgx, with a cached wrapper.
package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Store lists the methods of Queries that the wrapper has.
//
//larder:defaults notfound=pgx.ErrNoRows
type Store interface {
	//larder:cache
	GetName(ctx context.Context, id int64) (string, error)

	//larder:put GetName key=id
	Rename(ctx context.Context, id int64, name string) error

	//larder:evict GetName key=result
	Create(ctx context.Context, name string) (int64, error)

	WithTx(tx pgx.Tx) *Queries
}

// DBTX is a pool or a transaction.
type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// Queries runs statements on the table products.
type Queries struct{ db DBTX }

// New returns the Queries of db.
func New(db DBTX) *Queries { return &Queries{db} }

// WithTx returns the Queries of tx.
func (q *Queries) WithTx(tx pgx.Tx) *Queries { return New(tx) }

// GetName returns a product's name.
func (q *Queries) GetName(ctx context.Context, id int64) (name string, err error) {
	err = q.db.QueryRow(ctx, "SELECT name FROM products WHERE id = $1", id).Scan(&name)
	return name, err
}

// Rename sets a product's name.
func (q *Queries) Rename(ctx context.Context, id int64, name string) error {
	_, err := q.db.Exec(ctx, "UPDATE products SET name = $2 WHERE id = $1", id, name)
	return err
}

// Create inserts a product, and returns its id.
func (q *Queries) Create(ctx context.Context, name string) (id int64, err error) {
	err = q.db.QueryRow(ctx, "INSERT INTO products (name) VALUES ($1) RETURNING id", name).Scan(&id)
	return id, err
}
