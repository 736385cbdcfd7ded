package witness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	stateTable  = "larder_witness"
	memberTable = "larder_witness_members"
	rowTable    = "larder_witness_rows"
)

// IsTable reports whether name is that of one of the witness's tables.
func IsTable(name string) bool { return name == stateTable || name == memberTable || name == rowTable }

type dialect struct {
	engine       sqltext.Engine
	replicaFlags string // an expression whose text has only 0 or OFF on a primary
	textType     string
	tableOptions string
}

var (
	postgres = dialect{sqltext.Postgres, "CASE WHEN pg_catalog.pg_is_in_recovery() THEN '1' ELSE '0' END", "TEXT", ""}
	sqlite   = dialect{sqltext.SQLite, "'0'", "TEXT", ""}
	mysql    = dialect{sqltext.MySQL, "CONVERT(CONCAT(@@read_only, @@innodb_read_only) USING ascii)", "LONGTEXT", " ENGINE=InnoDB CHARACTER SET ascii"}
)

func detectDialect(ctx context.Context, c connection) (dialect, error) {
	rows, err := c.query(ctx, "SELECT version()")
	switch {
	case err == nil && strings.Contains(rows[0][0], "PostgreSQL"):
		return postgres, nil
	case err == nil:
		return mysql, nil
	}
	if _, sqliteErr := c.query(ctx, "SELECT sqlite_version()"); sqliteErr != nil {
		return dialect{}, fmt.Errorf("the database is not PostgreSQL, MySQL, MariaDB or SQLite, or cannot be queried: %w", err)
	}
	return sqlite, nil
}

// A table is a name, and the definition of its columns.
type table struct{ name, definition string }

func (d dialect) getTables() []table {
	const id = "VARCHAR(32) NOT NULL"
	return []table{
		{stateTable, "namespace " + id + " PRIMARY KEY, id " + id + ", base BIGINT NOT NULL, term " + id},
		{memberTable, "witness_id " + id + ", member_id " + id + ", attempt_id " + id + ", PRIMARY KEY (witness_id, member_id, attempt_id)"},
		{rowTable, "witness_id " + id + ", row_id BIGINT NOT NULL, content " + d.textType + " NOT NULL, PRIMARY KEY (witness_id, row_id)"},
	}
}

func (d dialect) formatCreate(t table) string {
	return "CREATE TABLE IF NOT EXISTS " + t.name + " (" + t.definition + ")" + d.tableOptions
}

// createTables creates the tables that are missing, and checks that this user can read each.
func (d dialect) createTables(ctx context.Context, c connection) error {
	for _, t := range d.getTables() {
		check := func() error {
			firstColumn, _, _ := strings.Cut(t.definition, " ")
			return c.execute(ctx, "SELECT "+firstColumn+" FROM "+t.name+" WHERE 1 = 0")
		}
		if check() == nil {
			continue
		}
		// Another node may be creating it too, which can fail this statement.
		createErr := c.execute(ctx, d.formatCreate(t))
		if err := check(); err != nil {
			if createErr != nil {
				err = createErr
			}
			return fmt.Errorf("cannot create or read the table %s: %w\nRun this, and grant SELECT, INSERT, UPDATE and DELETE on the tables:\n%s;",
				t.name, err, join(d.getTables(), ";\n", d.formatCreate))
		}
	}
	return nil
}

// checkPrivileges runs each kind of write to no effect, so that a missing privilege fails now and not in an outage.
func (d dialect) checkPrivileges(ctx context.Context, c connection) error {
	statements := []string{"UPDATE " + stateTable + " SET base = 0 WHERE 1 = 0"}
	for _, name := range []string{memberTable, rowTable} {
		statements = append(statements, "INSERT INTO "+name+" SELECT * FROM "+name+" WHERE 1 = 0", "DELETE FROM "+name+" WHERE 1 = 0")
	}
	for _, statement := range statements {
		if err := c.execute(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w; grant SELECT, INSERT, UPDATE and DELETE on the tables %s*", statement, err, stateTable)
		}
	}
	return nil
}

// findID returns the id of the namespace's witness. If it has none, it stores defaultID, or a random one.
func findID(ctx context.Context, c connection, namespaceHash, defaultID string) (string, error) {
	if defaultID == "" {
		defaultID = fmt.Sprintf("%016x", rand.Uint64())
	}
	var insertErr error
	for isInserted := false; ; isInserted = true {
		rows, err := c.query(ctx, "SELECT id FROM "+stateTable+" WHERE namespace = "+quote(namespaceHash))
		switch {
		case err != nil:
			return "", err
		case len(rows) > 0:
			return rows[0][0], nil
		case isInserted:
			return "", fmt.Errorf("inserting into %s: %w", stateTable, insertErr)
		}
		// If another node inserts first, this fails, and the query finds that node's id.
		insertErr = c.execute(ctx, fmt.Sprintf("INSERT INTO %s (namespace, id, base, term) VALUES (%s, %s, 0, '')", stateTable, quote(namespaceHash), quote(defaultID)))
	}
}
