package main

import "context"

// This needs the command on the PATH: go install ./cmd/larder, from the repository's root.
//go:generate larder generate

type rowStore interface {
	//larder:cache name=row
	get(ctx context.Context, id int64) (Row, error)
}

func (db *database) get(ctx context.Context, id int64) (Row, error) { return db.load(ctx, id) }
