package sqltest

import (
	"database/sql"
	"database/sql/driver"
	"testing"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Memory makes a SQLite database in memory, and returns its one connection and its catalog.
func Memory(t testing.TB, schema string) (*sql.Conn, *catalog.Catalog) {
	t.Helper()
	db, err := sql.Open("sqlite", ":memory:?_pragma=foreign_keys(1)")
	Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	conn, err := db.Conn(t.Context())
	Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	Exec(t, conn, schema)
	var cat *catalog.Catalog
	Check(t, conn.Raw(func(raw any) error {
		q := catalog.Over(raw.(driver.QueryerContext))
		session, err := catalog.Probe(t.Context(), q, sqltext.SQLite)
		if err == nil {
			cat, err = catalog.Load(t.Context(), q, session, nil)
		}
		return err
	}))
	return conn, cat
}
