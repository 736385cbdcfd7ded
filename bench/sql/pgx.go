package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/sakila"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/pgxcache"
)

type queryRowFunc func(ctx context.Context, sql string, args ...any) pgx.Row

// newPgxWorkload reads films by primary key, as sqlc's generated code does.
func newPgxWorkload() harness.Workload {
	newContender := func(name string, isCached bool, afterConnect func(context.Context, *pgx.Conn) error) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			config, err := pgxpool.ParseConfig(loaded(t, testserver.Postgres).URL)
			harness.Check(t, err)
			config.AfterConnect = afterConnect
			pool, err := pgxpool.NewWithConfig(context.Background(), config)
			harness.Check(t, err)
			t.Cleanup(pool.Close)
			if !isCached {
				return newPgxRound(t, pool.QueryRow)
			}
			db, err := pgxcache.New(context.Background(), node(t, testserver.Namespace()), pool, pgxcache.Options{Tables: sakila.Tables})
			harness.Check(t, err)
			t.Cleanup(db.Close)
			return newPgxRound(t, db.QueryRow)
		}}
	}
	return harness.Workload{
		Name: "pgx/key", Title: "Cached read by primary key, pgxpool", Unit: "ns/op", LowerIsBetter: true,
		Contenders: []harness.Contender{
			newContender("pgxcache", true, nil),
			newContender("pgxcache, with AfterConnect", true, func(context.Context, *pgx.Conn) error { return nil }),
			newContender("pgxpool", false, nil),
		},
	}
}

func newPgxRound(t testserver.T, queryRow queryRowFunc) harness.Round {
	query := "-- name: GetFilm :one\n" + sqltest.Rebind("pgx", filmByKey) + "\n"
	readFilm := func(_, i int) error {
		var film struct {
			id     int32
			title  string
			rate   pgtype.Numeric
			length pgtype.Int2
		}
		return queryRow(context.Background(), query, int32(1+i%sakilaFilmCount)).Scan(&film.id, &film.title, &film.rate, &film.length)
	}
	return func(length time.Duration) harness.Result {
		for i := range sakilaFilmCount {
			harness.Check(t, readFilm(0, i))
		}
		return harness.Drive(t, 1, length, readFilm).Nanos()
	}
}
