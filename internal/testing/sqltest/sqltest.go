// Package sqltest holds what the tests of sqlcache and feed share.
package sqltest

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
)

// Querier is a *sql.DB, *sql.Conn or *sql.Tx.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Client opens a node, which is closed with the test. With no URL it has no Redis.
func Client(t testing.TB, url, namespace string) *larder.Client {
	t.Helper()
	c, err := bridge.Open(t.Context(), larder.Config{Redis: url, Namespace: namespace, Logger: slog.New(slog.DiscardHandler)}, bridge.Options{NewServer: true})
	Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Rebind writes each ? as the driver wants it.
func Rebind(driver, query string) string {
	for n := 1; driver == "pgx" && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// Exec runs statements, and fails the test if one does.
func Exec(t testing.TB, db Querier, statements ...string) {
	t.Helper()
	for _, s := range statements {
		if _, err := db.ExecContext(t.Context(), s); err != nil {
			t.Fatalf("%s: %v", s, err)
		}
	}
}

// Dump returns all that a caller can learn from a query: column types, values, and the values' Go types.
func Dump(ctx context.Context, db Querier, query string, args ...any) (string, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return "", err
	}
	return DumpRows(rows)
}

// DumpRows is Dump for rows, which it closes.
func DumpRows(rows *sql.Rows) (string, error) {
	defer rows.Close()
	var out strings.Builder
	columns, err := rows.ColumnTypes()
	if err != nil {
		return "", err
	}
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i, c := range columns {
		targets[i] = &values[i]
		fmt.Fprint(&out, c.Name(), " ", c.DatabaseTypeName(), " ", c.ScanType(), " ", fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()), "; ")
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		out.WriteByte('\n')
		for _, v := range values {
			switch v := v.(type) {
			case []byte:
				fmt.Fprintf(&out, "bytes(%q nil=%t) ", v, v == nil)
			case time.Time:
				fmt.Fprintf(&out, "time(%v in %v) ", v, v.Location())
			default:
				fmt.Fprintf(&out, "%T(%#[1]v) ", v)
			}
		}
	}
	return out.String(), rows.Err()
}

// Read is Dump for a query that must succeed. It also reports whether a cache answered.
func Read(t testing.TB, db Querier, query string, args ...any) (dump string, hit bool) {
	t.Helper()
	ctx, tier := larder.WithTier(t.Context())
	dump, err := Dump(ctx, db, query, args...)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return dump, tier() == larder.Memory || tier() == larder.Redis
}

// Warm repeats a query until a cache answers it, and returns that answer.
func Warm(t testing.TB, db Querier, query string, args ...any) (dump string) {
	t.Helper()
	WaitFor(t, "a hit for "+query, func() (hit bool) {
		dump, hit = Read(t, db, query, args...)
		return hit
	})
	return dump
}

// WaitFor polls for what no signal announces.
func WaitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
