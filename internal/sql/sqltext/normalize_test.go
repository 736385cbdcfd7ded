package sqltext_test

import (
	"strings"
	"testing"

	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
)

func TestNormalize(t *testing.T) {
	for _, test := range []struct {
		engine        sqltext.Engine
		sql, expected string
	}{
		{sqltext.Postgres, "-- name: A\nSELECT t.a, count(*)\n FROM t /* user=ann */ WHERE id IN (1, $2, 'x');", "select t.a, count(*) from t where id in (?);"},
		{sqltext.Postgres, `SELECT $tag$a$tag$, a, E'\'', 1.5e3::numeric, 0x1F`, "select ?, a, ?::numeric, ?"},
		{sqltext.Postgres, "INSERT INTO t (a, b) VALUES (1, now()), (2, now()), (3, NULL)", "insert into t(a, b) values (?, now()), (?, null)"},
		{sqltext.MySQL, "SELECT `a` FROM t WHERE b = \"secret\" AND d = 0xAB # secret", "select a from t where b = ? and d = ?"},
		{sqltext.SQLite, `SELECT a FROM t WHERE b = :name AND "c" = 1 LIMIT 2 OFFSET 3`, "select a from t where b = ? and c = ? limit ? offset ?"},
		{sqltext.SQLite, "SELECT 'secret", "(text that cannot be parsed)"},
	} {
		if actual := sqltext.Normalize(test.sql, sqltext.Syntax{Engine: test.engine}); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", test.sql, actual, test.expected)
		}
	}
	long := sqltext.Normalize("SELECT "+strings.Repeat("a + ", 9000)+"b FROM t", sqltext.Syntax{Engine: sqltext.MySQL})
	assert.Equal(t, len(long) < 1100 && strings.HasSuffix(long, "b from t"), true)
}

// A literal's value never affects the result, and no text causes a panic.
func FuzzNormalize(f *testing.F) {
	f.Add("it's (1, 1), (2) -- $a$ /*")
	f.Fuzz(func(t *testing.T, text string) {
		for engine := sqltext.MySQL; engine <= sqltext.SQLite; engine++ {
			syntax := sqltext.Syntax{Engine: engine}
			sqltext.Normalize(text, syntax)
			normalized := sqltext.Normalize("SELECT '"+strings.ReplaceAll(text, "'", "''")+"' FROM t", syntax)
			if normalized != "select ? from t" && !strings.HasPrefix(normalized, "(text") {
				t.Fatalf("got %q", normalized)
			}
		}
	})
}
