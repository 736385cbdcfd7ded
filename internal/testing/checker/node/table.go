package node

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
)

// A span is a range of rows that are cached in the same way.
type span struct{ first, count uint32 }

var (
	plainRows  = span{1, 32}
	quietRows  = span{21, 12} // those of plainRows that are least often written
	taggedRows = span{101, 16}
	hotRows    = span{201, 6}
)

const (
	// IntendedRow is written only by nodes that are then killed.
	IntendedRow = 301
	// IntendedCache is the name of its cache.
	IntendedCache = "intended"

	firstInserted = 1000
)

// Schema makes the table, in PostgreSQL. A row's version rises with each write.
var Schema = fmt.Sprintf(`CREATE TABLE versions (id int PRIMARY KEY, version int NOT NULL);
	INSERT INTO versions SELECT id, 1 FROM generate_series(1, %d) id`, IntendedRow)

func (s span) has(id uint32) bool { return s.first <= id && id < s.first+s.count }

func (s span) any(w *worker) uint32 { return s.first + w.Uint32N(s.count) }

// skewed favours the first rows, so that some are written often, and others lie still for seconds.
func (s span) skewed(w *worker) uint32 { return s.first + w.Uint32N(1+w.Uint32N(s.count)) }

func (s span) all() []uint32 {
	ids := make([]uint32, s.count)
	for i := range ids {
		ids[i] = s.first + uint32(i)
	}
	return ids
}

type row struct{ ID, Version uint32 }

// rows is what one read returned. Places that it does not use are zero.
type rows [3]row

type table struct{ db *sql.DB }

func openTable(dsn string) (table, error) {
	db, err := sql.Open("pgx", dsn)
	if err == nil {
		db.SetMaxIdleConns(16)
	}
	return table{db}, err
}

func (t table) query(ctx context.Context, statement string, args ...any) ([]row, error) {
	result, err := t.db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	var list []row
	for result.Next() {
		var r row
		if err := result.Scan(&r.ID, &r.Version); err != nil {
			return nil, err
		}
		list = append(list, r)
	}
	return list, result.Err()
}

// load reads rows, and now and then dawdles, so that a write can overtake it.
func (t table) load(ctx context.Context, ids ...uint32) ([]row, error) {
	list, err := t.query(ctx, "SELECT id, version FROM versions WHERE id = ANY($1)", ids)
	if rand.IntN(4) == 0 {
		time.Sleep(rand.N(40 * time.Millisecond))
	}
	return list, err
}

// inserted yields the ids of inserted rows, slowly, so that an insert can overtake it.
func (t table) inserted(ctx context.Context) iter.Seq2[uint32, error] {
	return func(yield func(uint32, error) bool) {
		list, err := t.query(ctx, "SELECT id, version FROM versions WHERE id >= $1", firstInserted)
		if err != nil {
			yield(0, err)
			return
		}
		time.Sleep(rand.N(100 * time.Millisecond))
		for _, r := range list {
			if !yield(r.ID, nil) {
				return
			}
		}
	}
}

// write commits a new version of each row, inserting those that are missing. ids must be in
// order, or writers could deadlock. It returns nothing if it fails.
func (t table) write(ids ...uint32) []row {
	list, err := t.query(context.Background(), `INSERT INTO versions SELECT unnest($1::int[]), 1
		ON CONFLICT (id) DO UPDATE SET version = versions.version + 1 RETURNING id, version`, ids)
	if err != nil {
		fmt.Fprintln(os.Stderr, "a write failed:", err)
		return nil
	}
	return list
}
