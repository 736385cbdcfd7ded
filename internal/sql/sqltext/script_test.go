package sqltext

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var (
	mysql    = Syntax{Engine: MySQL, Backslashes: true}
	postgres = Syntax{Engine: Postgres}
	sqlite   = Syntax{Engine: SQLite}
)

var tableCases = []struct {
	Syntax
	sql, read, written string
}{
	{mysql, "\uFEFFselect *\r\nFROM `A`, db.b AS x STRAIGHT_JOIN (c, d) ON x.a = 1, e", "a db.b c d e", ""},
	{mysql, "SELECT 1 FROM a USE INDEX FOR ORDER BY (i), b FORCE INDEX FOR JOIN (j), 1c", "a b 1c", ""},
	{mysql, "SELECT 1 FROM { OJ a LEFT JOIN b ON 1 } # , c\n, d -- , e", "a b d", ""},
	{mysql, "SELECT 1--1 FROM a /* , b */ /*!50000 , c */ /*M! , d */", "a c d", ""},
	{mysql, `SELECT 'x\' FROM a', "y\" FROM b", REPLACE(s, 1, 2), INSERT(s, 1, 2, 3) FROM only`, "only", ""},
	{Syntax{Engine: MySQL}, `SELECT 'x\' FROM a -- '`, "a", ""},
	{mysql, "SELECT 1 FROM DUAL WHERE EXISTS (SELECT 1 FROM a FOR UPDATE)", "a", ""},
	{mysql, "UPDATE LOW_PRIORITY a JOIN b USING (id) SET a.x = 1", "a b", "a b"},
	{mysql, "INSERT IGNORE a (x) SELECT x FROM b ON DUPLICATE KEY UPDATE x = 1, y = 2", "b", "a"},
	{postgres, "SELECT EXTRACT(year FROM d), a IS DISTINCT FROM b FROM ONLY t, LATERAL (TABLE u) v", "t u", ""},
	{postgres, "SELECT $x$ FROM a $$ $x$, E'\\' FROM b' /* /* FROM c */ FROM d */ FROM e", "e", ""},
	{postgres, "SELECT 1 FROM a JOIN b ON t > timestamp with time zone '2020-01-01', c -- x\r, d", "a b c d", ""},
	{postgres, "SELECT t.from, t.update FROM unnest(x) WITH ORDINALITY u, \"T\"\"x\" t", `t"x`, ""},
	{postgres, "WITH d AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM d", "a d", "a b"},
	{postgres, "MERGE INTO a USING b ON x WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (1)", "a b", "a"},
	{sqlite, "SELECT replace FROM [a b], 'C' WHERE x IN d", "a b c d", ""},
	{sqlite, "INSERT OR REPLACE INTO main.a VALUES (1); UPDATE OR IGNORE b SET x = 1", "b", "main.a b"},
}

func TestTables(t *testing.T) {
	for _, c := range tableCases {
		s := Parse(c.sql, c.Syntax)
		var written []Name
		for _, w := range s.Writes {
			written = append(written, w.Tables...)
		}
		if got, want := fmt.Sprint(s.Tables, written, s.Unbounded), fmt.Sprintf("[%s] [%s]", c.read, c.written); got != want {
			t.Errorf("%s: %s, want %s", c.sql, got, want)
		}
	}
}

func TestWhere(t *testing.T) {
	for clause, want := range map[string]string{
		"id = 1":                                         "id=1",
		"t.id IN (-1, 'a') AND (2 = b) LIMIT 1":          "id=-1,a b=2",
		"a BETWEEN 1 AND id = 2 AND b = 3":               "b=3",
		"id = 1 AND (a = 1 OR b = 2)":                    "id=1",
		"id = 1 AND a OR b":                              "",
		"id = 1 AND returning OR b":                      "",
		"id = 1 AND t.limit OR b":                        "",
		"id = 1 AND a XOR b":                             "",
		"CASE WHEN a AND id = 1 AND b THEN 0 ELSE 1 END": "",
		"NOT id = 1":                                     "",
		"id NOT IN (1)":                                  "",
		"id >= 1":                                        "",
		"id != 1":                                        "",
		"id = 1 + 1":                                     "id=",
		"id = 1 IS FALSE":                                "id=",
		"id IN (1) = 0":                                  "",
		"(SELECT 1 FROM u WHERE a AND id = 1)":           "",
	} {
		var got []string
		for _, term := range Parse("DELETE FROM t WHERE "+clause, mysql).Writes[0].Where {
			var values []string
			for _, v := range term.Values {
				values = append(values, v.Text)
			}
			got = append(got, term.Column+"="+strings.Join(values, ","))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: %q, want %q", clause, got, want)
		}
	}
}

func TestWhatIsNotUnderstoodMayDoAnything(t *testing.T) {
	deep := "SELECT " + strings.Repeat("(", maxDepth+1) + strings.Repeat(")", maxDepth+1)
	for _, sql := range []string{"SELECT 'open", "SELECT (1", "SELECT 1)", "FROBNICATE", "SELECT 1\x00", `SELECT * FROM U&"\0061"`,
		"SELECT E'a'\n'\\'; DELETE FROM t --'", deep, strings.Repeat("UPDATE t ", 100_000)} {
		if s := Parse(sql, postgres); s.Unbounded == "" {
			t.Errorf("%.50q is taken to be understood", sql)
		}
	}
}

func TestLooksBack(t *testing.T) {
	for sql, want := range map[string]bool{
		"select Found_Rows ()": true, "INSERT INTO log VALUES (ROW_COUNT())": true, "/* why */ SHOW COUNT(*) WARNINGS": true,
		"SHOW ERRORS LIMIT 1": true, "SELECT @@warning_count": true, "SELECT @@SESSION.error_count": true, "GET DIAGNOSTICS @n = NUMBER": true,
		"SELECT SQL_CALC_FOUND_ROWS row_count, error_count FROM warnings WHERE note = 'found_rows()'": false, "SHOW COLUMNS FROM errors": false,
	} {
		if LooksBack(sql) != want {
			t.Errorf("%s: want %t", sql, want)
		}
	}
}

func TestMentions(t *testing.T) {
	s := Parse(`SELECT coins, 1::COIN, x<+>y FROM "Odd""Name"`, postgres)
	for name, want := range map[string]bool{"coin": true, "<+>": true, `Odd"Name`: true, "": true, "oin": false, "sel": false, "<->": false} {
		if s.Mentions(name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}

func TestShape(t *testing.T) {
	const sql = "SELECT f(a), 'x' FROM t1 WHERE id = 1"
	for other, same := range map[string]bool{
		"select f(a), 'it''s' /* 2 */ FROM t1 WHERE id = 2.5": true,
		"SELECT f(a), 'x' FROM t2 WHERE id = 1":               false,
		"SELECT f(a, 'x') FROM t1 WHERE id = 1":               false,
		"SELECT f(a), 'now' FROM t1 WHERE id = 1":             false,
		"SELECT f(a), 'x' FROM t1 WHERE id = $1":              false,
		sql + "; DELETE FROM t1":                              false,
	} {
		if got := Shape(other, postgres) == Shape(sql, postgres); got != same {
			t.Errorf("%s: want %t", other, same)
		}
	}
	if Shape("SELECT * FROM 't'", sqlite) != "" || Shape("SELECT 1 /*!50000 , f() */", mysql) != "" {
		t.Error("a shape was given to text that may hide a name")
	}
}

// FuzzParse checks that any text is accepted, that its shape decides what it does, and that a write after it is never overlooked.
func FuzzParse(f *testing.F) {
	for _, c := range tableCases {
		f.Add(c.sql, uint8(c.Engine))
	}
	f.Add("CREATE TRIGGER x AFTER UPDATE OF a ON t BEGIN SET NEW.a = $1; END", uint8(3))
	f.Fuzz(func(t *testing.T, sql string, engine uint8) {
		syntax := []Syntax{sqlite, mysql, postgres}[engine%3]
		ParseBody(Definition(sql).Body, syntax.Engine)
		ParseName(sql)
		LooksBack(sql)
		AppendClause(sql, syntax, "")
		if stripped := StripComments(sql, syntax); Shape(sql, syntax) != "" && Shape(stripped, syntax) != Shape(sql, syntax) && !strings.Contains(sql, "\uFEFF") {
			t.Fatalf("%q has other tokens than %q", stripped, sql)
		}
		Parse(sql, syntax).Mentions(sql[len(sql)/2:])
		if other := strings.ReplaceAll(sql, "1", "23"); Shape(sql, syntax) != "" && Shape(sql, syntax) == Shape(other, syntax) {
			outline := func(s *Script) string {
				return fmt.Sprint(s.Query, s.Volatile == "", s.Unbounded == "", s.Session, s.Control, len(s.Tables), len(s.Calls), len(s.Writes))
			}
			if a, b := outline(Parse(sql, syntax)), outline(Parse(other, syntax)); a != b {
				t.Fatalf("%q and %q have one shape, but are %s and %s", sql, other, a, b)
			}
		}
		// Whatever comment sql leaves open, this closes.
		s := Parse(sql+"\n"+strings.Repeat(" */", strings.Count(sql, "/*"))+"\n; DELETE FROM marker", syntax)
		if s.Unbounded == "" && !slices.ContainsFunc(s.Writes, func(w Write) bool { return slices.Contains(w.Tables, Name{Name: "marker"}) }) {
			t.Fatalf("the write after %q was missed", sql)
		}
	})
}

func TestStripComments(t *testing.T) {
	for sql, expected := range map[string]string{
		"-- name: Get :one\nSELECT a FROM t":         "SELECT a FROM t",
		"/* x */ SELECT a FROM t /*trace='1'*/":      "SELECT a FROM t",
		"SELECT/* x */a FROM t WHERE (b) # y":        "SELECT a FROM t WHERE (b)",
		"SELECT a FROM t /* x */; -- y":              "SELECT a FROM t  ;",
		"SELECT a /* name */ + 1 FROM t":             "SELECT a /* name */ + 1 FROM t",
		"SELECT /*+ NO_INDEX(t) */ a FROM t /* x */": "SELECT /*+ NO_INDEX(t) */ a FROM t",
		"SELECT a FROM t /*!50000 , u */":            "SELECT a FROM t /*!50000 , u */",
		"SELECT a FROM t WHERE b = '/* x */'":        "SELECT a FROM t WHERE b = '/* x */'",
	} {
		if actual := StripComments(sql, mysql); actual != expected {
			t.Errorf("%q: got %q, expected %q", sql, actual, expected)
		}
	}
}

func TestAppendClause(t *testing.T) {
	for sql, expected := range map[string]string{
		"DELETE FROM t":                         "DELETE FROM t RETURNING id",
		"DELETE FROM t;;\n":                     "DELETE FROM t RETURNING id\n",
		"DELETE FROM t; -- note":                "DELETE FROM t RETURNING id -- note",
		"DELETE FROM t -- a; b\n; /* c; */;":    "DELETE FROM t RETURNING id -- a; b\n /* c; */",
		"/* a; */ DELETE FROM t WHERE b = ';';": "/* a; */ DELETE FROM t WHERE b = ';' RETURNING id",
	} {
		if actual := AppendClause(sql, sqlite, "RETURNING id"); actual != expected {
			t.Errorf("%q: got %q, expected %q", sql, actual, expected)
		}
	}
}

func TestUsesRowOrder(t *testing.T) {
	for sql, expected := range map[string]bool{
		"SELECT a FROM t LIMIT 1":                                                 true,
		"SELECT a, array_agg(b) FROM t GROUP BY a ORDER BY a":                     true,
		"SELECT a, string_agg(b, ',') FROM t GROUP BY a ORDER BY a":               true,
		"SELECT a FROM (SELECT a FROM t LIMIT 2) s ORDER BY a":                    true,
		"WITH s AS (SELECT a FROM t WHERE b OFFSET 2) SELECT a FROM s ORDER BY a": true,
		"SELECT ARRAY(SELECT b FROM u) FROM t ORDER BY a":                         true,
		"SELECT DISTINCT ON (a) b FROM t ORDER BY a":                              true,
		"SELECT row_number() OVER () FROM t ORDER BY a":                           true,
		"SELECT a FROM t ORDER BY a LIMIT 1":                                      false,
		"SELECT a, array_agg(b ORDER BY b) FROM t GROUP BY a ORDER BY a":          false,
		"SELECT a FROM (SELECT a FROM t ORDER BY a LIMIT 2) s ORDER BY a":         false,
	} {
		if actual := Parse(sql, postgres).Structure.UsesRowOrder; actual != expected {
			t.Errorf("%s: got %t, expected %t", sql, actual, expected)
		}
	}
}

func TestNamesTime(t *testing.T) {
	for text, expected := range map[string]bool{
		"now": true, " NOW ": true, "Mon now": true, "today 10:00": true, "yesterday CET": true, "tomorrow America/New_York": true,
		"[now,)": true, "(Buy,now)": true, `{"today"}`: true,
		"Buy now": false, "snow": false, "Deals of today": false, "Hurry, now": false,
	} {
		if NamesTime(text, Postgres) != expected {
			t.Errorf("%q: expected %t", text, expected)
		}
	}
}
