package sqlplan_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/sqltest"
)

const schema = `
	CREATE TABLE a (id INTEGER PRIMARY KEY, n INT, u INT UNIQUE);
	CREATE TABLE b (id INTEGER PRIMARY KEY, n INT, u INT REFERENCES a ON DELETE CASCADE ON UPDATE SET NULL);
	CREATE TABLE c (id INT PRIMARY KEY, n INT, u INT);
	CREATE VIEW v AS SELECT a.id, b.n, b.u FROM a JOIN b ON a.id = b.u;
	CREATE TRIGGER own AFTER UPDATE ON c BEGIN UPDATE c SET u = u + 1 WHERE id = new.id; END;
	CREATE TRIGGER other AFTER DELETE ON b BEGIN INSERT OR IGNORE INTO c VALUES (old.id + 2, 0, 0); END;
	INSERT INTO a VALUES (1, 1, 2), (2, 2, 3), (3, 1, 4);
	INSERT INTO b VALUES (1, 2, 1), (2, 3, 1), (3, 1, 2);
	INSERT INTO c VALUES (1, 3, 1), (2, 1, 1), (3, 2, 2)`

// An oracle checks plans against what SQLite really does.
type oracle struct {
	conn    *sql.Conn
	catalog *catalog.Catalog
}

func newOracle(t testing.TB) oracle {
	conn, cat := sqltest.Memory(t, schema)
	return oracle{conn, cat}
}

func (o oracle) plan(text string) *sqlplan.Plan {
	listed := sqlplan.Listed{{Name: "a"}: true, {Name: "b"}: true, {Name: "c"}: true}
	return sqlplan.New(sqltext.Parse(text, sqltext.Syntax{Engine: sqltext.SQLite}), sqlplan.Scope{Catalog: o.catalog, Path: []string{"main"}, Listed: listed})
}

// stale reports whether write changes the answer to read, a query that would be cached, without invalidating it.
func (o oracle) stale(read, write string) bool {
	r, w := o.plan(read), o.plan(write)
	// Only plain writes are run: other statements could leave the transaction, or touch files.
	if r.Refusal != "" || len(w.Script.Writes) == 0 || w.Unbounded != "" || w.Session || w.Control != sqltext.NoControl {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = o.conn.ExecContext(context.Background(), "BEGIN")
	defer func() { _, _ = o.conn.ExecContext(context.Background(), "ROLLBACK") }()
	before, err := sqltest.Dump(ctx, o.conn, read)
	if err != nil {
		return false
	}
	_, _ = o.conn.ExecContext(ctx, write) // one that fails may leave part of its work
	if after, err := sqltest.Dump(ctx, o.conn, read); err != nil || after == before {
		return false
	}
	var changes sqlplan.Changes
	w.Changes(&changes, nil, nil)
	invalidated := changes.Tags()
	return !slices.ContainsFunc(r.ReadTags(nil, strings.Count(before, "\n")), func(tag string) bool { return slices.Contains(invalidated, tag) })
}

// grammar expands each capital letter that follows a % sign.
var grammar = map[byte][]string{
	'T': {"a", "b", "c", "main.A", `"b"`, "[c]"},
	'C': {"id", "id", "id", "n", "u", "rowid", `"ID"`},
	'V': {"1", "2", "3", "4", "5", "'2'", "02", "3.0", "1 + 1", "NULL", "n", "(SELECT max(n) FROM %T)"},
	'W': {"%C = %V", "%C = %V", "id = %V", "%V = %C", "%C IN (%V, %V)", "%W AND %W", "%W OR %W", "(%W)", "NOT %W", "%C BETWEEN %V AND %W", "%W IS FALSE", "%C < %V"},
	'O': {"", "", "OR REPLACE", "OR IGNORE", "OR FAIL"},
	'R': {"SELECT * FROM %T WHERE %W", "SELECT n FROM %T WHERE id = %V", "SELECT count(*) FROM %T t WHERE %W", "SELECT * FROM v WHERE id = %V",
		"SELECT %V FROM %T WHERE %W LIMIT 1", "SELECT id FROM %T WHERE %W UNION SELECT n FROM %T", "WITH a AS (SELECT * FROM b) SELECT * FROM a WHERE id = %V",
		"SELECT x.%C, y.n FROM %T x %J %T y ON y.%C = x.%C WHERE x.%C = %V", "SELECT x.n FROM %T x %J %T y USING (u) WHERE u = %V"},
	'J': {"JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"},
	'X': {"UPDATE %O %T SET %C = %V WHERE %W", "UPDATE %T SET (n, %C) = (%V, %V) WHERE %W", "DELETE FROM %T WHERE %W",
		"INSERT %O INTO %T VALUES (%V, %V, %V)", "INSERT %O INTO %T (n, %C) VALUES (%V, %V), (%V, %V)", "REPLACE INTO %T SELECT %V, n, u FROM %T",
		"INSERT INTO %T VALUES (%V, %V, %V) ON CONFLICT DO UPDATE SET %C = %V", "%X; %X"},
}

func expand(t *rapid.T, text string) string {
	for range 100 {
		i := strings.IndexByte(text, '%')
		if i < 0 {
			break
		}
		text = text[:i] + rapid.SampledFrom(grammar[text[i+1]]).Draw(t, "rule") + text[i+2:]
	}
	return text
}

func TestWhatChangesIsInvalidated(t *testing.T) {
	o := newOracle(t)
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			if read, write := expand(t, "%R"), expand(t, "%X"); o.stale(read, write) {
				t.Fatalf("%s\nleaves stale\n%s", write, read)
			}
		}
	})
}

func FuzzPlan(f *testing.F) {
	o := newOracle(f)
	f.Add("SELECT * FROM a WHERE id = 1 AND n < 5", "UPDATE a SET n = 4 WHERE id = 2 AND u = 3")
	f.Add("SELECT n FROM b x WHERE x.id IN (1, '2')", "DELETE FROM a WHERE (id = 1)")
	f.Add("SELECT count(*) FROM c WHERE 4 = id", "INSERT INTO c (id, n) VALUES (5, 1) ON CONFLICT DO UPDATE SET n = 1")
	f.Add("SELECT * FROM v, (SELECT 1 FROM c)", "REPLACE INTO b VALUES (1, 1, 1)")
	f.Add("SELECT a.n, (SELECT max(n) FROM c WHERE c.id = a.id) FROM a LEFT JOIN b ON b.u = a.id WHERE a.u = 2", "UPDATE b SET u = 2 WHERE u = 1")
	f.Fuzz(func(t *testing.T, read, write string) {
		if o.stale(read, write) {
			t.Fatalf("%s\nleaves stale\n%s", write, read)
		}
	})
}

func TestTagCountIsBounded(t *testing.T) {
	table := newOracle(t).catalog.Find(sqltext.Name{Name: "a"}, nil)[0]
	var changes sqlplan.Changes
	for n := range 2 * sqlplan.MaxRows {
		if n == sqlplan.MaxRows && slices.Contains(changes.Tags(), table.Tags.Existing) {
			t.Fatalf("%d rows invalidate the table", n)
		}
		changes.AddRow(table, sqltext.Delete, nil, func(k catalog.KeyColumn) sqlplan.Value { return sqlplan.NewValue(k.Canonical(n)) })
	}
	if tags := changes.Tags(); len(tags) > 20 || !slices.Contains(tags, table.Tags.Existing) {
		t.Fatalf("%.200q", tags)
	}
}
