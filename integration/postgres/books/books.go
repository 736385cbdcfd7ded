// Package books is a data access layer in the form that sqlc generates for pgx.
package books

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Schema creates the table.
const Schema = `CREATE TABLE books (id bigserial PRIMARY KEY, author text NOT NULL, title text NOT NULL, tags text[]);
CREATE INDEX ON books (author)`

// DBTX is the interface that sqlc requires when a project uses both :copyfrom and batch queries.
type DBTX interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
}

// Queries has one method for each query.
type Queries struct{ db DBTX }

// New returns the queries on db.
func New(db DBTX) *Queries { return &Queries{db} }

// WithTx returns the queries on tx.
func (*Queries) WithTx(tx pgx.Tx) *Queries { return &Queries{tx} }

// Book is a row.
type Book struct {
	ID            int64
	Author, Title string
	Tags          []string
}

const createBook = `-- name: CreateBook :one
INSERT INTO books (author, title, tags) VALUES ($1, $2, $3) RETURNING id
`

// CreateBook returns the new row's key.
func (q *Queries) CreateBook(ctx context.Context, author, title string, tags []string) (id int64, err error) {
	err = q.db.QueryRow(ctx, createBook, author, title, tags).Scan(&id)
	return id, err
}

const listBooks = `-- name: ListBooks :many
SELECT id, author, title, tags FROM books WHERE author = $1 ORDER BY id
`

// ListBooks returns one author's books.
func (q *Queries) ListBooks(ctx context.Context, author string) ([]Book, error) {
	rows, err := q.db.Query(ctx, listBooks, author)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByName[Book])
}

const renameBook = `-- name: RenameBook :exec
UPDATE books SET title = $2 WHERE id = $1
`

// RenameBook sets a title.
func (q *Queries) RenameBook(ctx context.Context, id int64, title string) error {
	_, err := q.db.Exec(ctx, renameBook, id, title)
	return err
}
