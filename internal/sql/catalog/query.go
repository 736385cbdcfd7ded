package catalog

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
)

// Querier runs a statement that has no arguments and returns its rows as text, NULL as "".
type Querier func(ctx context.Context, query string) ([][]string, error)

// Over returns a Querier that uses conn.
func Over(conn driver.QueryerContext) Querier {
	return func(ctx context.Context, query string) (table [][]string, err error) {
		rows, err := conn.QueryContext(ctx, query, nil)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, rows.Close()) }()
		values := make([]driver.Value, len(rows.Columns()))
		for {
			if err := rows.Next(values); errors.Is(err, io.EOF) {
				return table, nil
			} else if err != nil {
				return nil, err
			}
			row := make([]string, len(values))
			for i, v := range values {
				switch v := v.(type) {
				case nil:
				case []byte:
					row[i] = string(v)
				default:
					row[i] = fmt.Sprint(v)
				}
			}
			table = append(table, row)
		}
	}
}

// reader runs queries until one fails, and keeps that error.
type reader struct {
	ctx   context.Context
	query Querier
	err   error
}

func (r *reader) rows(query string) (rows [][]string) {
	if r.err == nil {
		rows, r.err = r.query(r.ctx, query)
	}
	return rows
}

// row returns the first row, which has n columns; they are empty if there is none.
func (r *reader) row(n int, query string) []string {
	if rows := r.rows(query); len(rows) > 0 {
		return rows[0]
	}
	return make([]string, n)
}

// readPairs returns the rows of a two-column query as a map.
func (r *reader) readPairs(query string) map[string]string {
	pairs := map[string]string{}
	for _, row := range r.rows(query) {
		pairs[row[0]] = row[1]
	}
	return pairs
}

func isTrue(s string) bool { return s == "true" || s == "1" || s == "ON" || s == "on" }

// SQLState returns the code of an error from a PostgreSQL server, and "" for any other.
func SQLState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}
