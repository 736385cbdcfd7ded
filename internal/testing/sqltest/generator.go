package sqltest

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// GeneratorTables are the tables that a Generator's statements use.
var GeneratorTables = []string{"ta", "tb", "tc"}

// Generator makes random statements that exercise invalidation by column and predicate: outer joins, subqueries,
// NULLs, casts and collations. Its tables have the same columns and few values, so that statements often interact.
type Generator struct {
	random *rand.Rand
	driver string
	rules  map[string][]string
	args   []any
}

// generatorRules expands each <name>. A rule that starts with "driver:" is for those drivers only.
// ?i and ?s are integer and string parameters, and ?a is an array.
var generatorRules = map[string][]string{
	"table":   {"ta", "tb", "tc"},
	"int":     {"id", "id", "fk", "fk", "u", "n", "m"},
	"payload": {"n", "m", "s", "fk", "u"},
	"ivalue":  {"?i", "?i", "?i", "?i", "2", "'3'", "NULL", "1 + 1", "pgx:?i::bigint", "pgx,sqlite:CAST(?i AS integer)"},
	"svalue":  {"?s", "?s", "'a'", "'B'", "NULL", "pgx:?s::text", "pgx:?s::char(1)", "mysql:0"},
	"filter": {"<int> = <ivalue>", "<int> = <ivalue>", "id = ?i", "fk = ?i", "u = ?i", "s = <svalue>", "<ivalue> = <int>", "<int> IN (?i, <ivalue>)",
		"<int> IS NULL", "<int> > ?i", "<int> = <int>", "pgx:<int> = ANY(?a)", "pgx:<int> = ANY(ARRAY[1, 3])", "pgx:<int> = ANY(?a::bigint[])"},
	"where": {"<filter>", "<filter>", "<filter>", "<filter>", "<filter> AND <filter>", "<filter> OR <filter>", "NOT (<filter>)"},
	"xy":    {"x", "y"},
	"term":  {"<xy>.<int> = <ivalue>", "x.<int> = ?i", "<xy>.s = <svalue>", "<xy>.<int> IS NULL", "<xy>.<int> IN (?i, ?i)", "<link>"},
	"link":  {"x.<int> = y.<int>", "y.fk = x.id", "x.fk = y.id", "y.fk = x.fk", "x.s = y.s"},
	"on":    {"<link>", "<link>", "<link> AND <term>", "<link> OR <term>"},
	"join":  {"JOIN", "LEFT JOIN", "LEFT JOIN", "LEFT OUTER JOIN", "RIGHT JOIN"},
	"list":  {"x.<payload>, y.<payload>", "x.id, y.<payload>", "y.*", "count(*)", "x.<payload>, y.n * 2", "pgx:y::text"},
	"tail":  {"", " WHERE <term>", " WHERE <term>", " WHERE <term> AND <term>"},
	"read": {
		"SELECT <payload> FROM <table> WHERE <where>", "SELECT * FROM <table> WHERE <where>", "SELECT count(*) FROM <table> WHERE <where>",
		"SELECT id FROM <table> WHERE <where> ORDER BY <payload>, id LIMIT 2", "SELECT sum(n), fk FROM <table> GROUP BY fk",
		"SELECT <list> FROM <table> x <join> <table> y ON <on><tail>", "SELECT <list> FROM <table> x <join> <table> y ON <on><tail>",
		"SELECT <list> FROM <table> x, <table> y WHERE <link> AND <term>",
		"SELECT <list> FROM <table> x <join> <table> y USING (fk) WHERE fk = ?i",
		"SELECT x.n, z.<payload> FROM <table> x <join> <table> y ON <on> <join> <table> z ON z.<int> = <xy>.<int><tail>",
		"SELECT x.id, (SELECT max(y.<payload>) FROM <table> y WHERE <on>) FROM <table> x WHERE x.<int> = ?i",
		"SELECT x.<payload> FROM <table> x WHERE NOT EXISTS (SELECT 1 FROM <table> y WHERE <link> AND <term>)",
		"SELECT n FROM <table> WHERE <int> IN (SELECT <int> FROM <table> WHERE <where>)",
		"SELECT <list> FROM (SELECT * FROM <table> WHERE <where>) x <join> <table> y ON <on><tail>",
		"SELECT n FROM <table> WHERE <where> UNION ALL SELECT m FROM <table> WHERE <where>",
		"WITH ta AS (SELECT id, m AS n FROM tb WHERE <where>) SELECT n FROM ta WHERE id = ?i",
	},
	"set":       {"n = ?i", "m = ?i", "n = n + 1", "fk = <ivalue>", "fk = n", "u = <ivalue>", "s = <svalue>", "n = ?i, fk = ?i"},
	"returning": {"pgx,sqlite:RETURNING *", "pgx,sqlite:RETURNING id", "pgx,sqlite:RETURNING n AS fk, fk + 1"},
	"insert": {"INTO <table> VALUES (?i, <ivalue>, <ivalue>, <svalue>, ?i, ?i)", "INTO <table> (id, fk) VALUES (?i, ?i), (?i, <ivalue>)",
		"INTO <table> (id, n) VALUES (?i, ?i)"},
	"write": {
		"UPDATE <table> SET <set> WHERE id = ?i", "UPDATE <table> SET <set> WHERE id = ?i", "UPDATE <table> AS w SET <set> WHERE w.u = ?i; -- comment",
		"UPDATE <table> SET <set> WHERE <where>", "UPDATE <table> SET <set> WHERE <where>", "UPDATE <table> SET id = ?i WHERE id = ?i",
		"DELETE FROM <table> WHERE id = ?i", "DELETE FROM <table> WHERE <filter> AND <filter>", "INSERT <insert>", "INSERT <insert>", "INSERT <insert>",
		"pgx,sqlite:UPDATE <table> SET <set> WHERE <where> <returning>", "pgx,sqlite:DELETE FROM <table> WHERE u = ?i <returning>",
		"pgx,sqlite:INSERT <insert> ON CONFLICT (id) DO UPDATE SET fk = ?i <returning>", "pgx,sqlite:INSERT <insert> ON CONFLICT (u) DO UPDATE SET n = ?i",
		"mysql:INSERT <insert> ON DUPLICATE KEY UPDATE <set>", "mysql,sqlite:REPLACE <insert>",
	},
}

// NewGenerator returns a generator for "mysql", "pgx" or "sqlite".
func NewGenerator(driver string, seed uint64) *Generator {
	g := &Generator{random: rand.New(rand.NewPCG(seed, 0)), driver: driver, rules: map[string][]string{}}
	driverPrefix := regexp.MustCompile(`^([a-z,]+):(.*)`)
	for name, rules := range generatorRules {
		for _, rule := range rules {
			if match := driverPrefix.FindStringSubmatch(rule); match == nil {
				g.rules[name] = append(g.rules[name], rule)
			} else if strings.Contains(match[1], driver) {
				g.rules[name] = append(g.rules[name], match[2])
			}
		}
	}
	return g
}

// CreateTables creates and fills GeneratorTables. Table tb has a foreign key that sets NULL, and tc has a trigger that
// changes an indexed column.
func (g *Generator) CreateTables(t testing.TB, db Querier) {
	text := map[string]string{"mysql": "VARCHAR(9) COLLATE utf8mb4_general_ci", "pgx": "text", "sqlite": "TEXT COLLATE NOCASE"}[g.driver]
	constraints := map[string]string{"ta": ", UNIQUE (u)", "tb": ", UNIQUE (u), FOREIGN KEY (fk) REFERENCES ta (id) ON DELETE SET NULL"}
	for _, table := range GeneratorTables {
		Exec(t, db, "CREATE TABLE "+table+" (id INT PRIMARY KEY, fk INT DEFAULT 1, u INT, s "+text+", n INT, m INT"+constraints[table]+")",
			"CREATE INDEX "+table+"_fk ON "+table+" (fk)", "CREATE INDEX "+table+"_s ON "+table+" (s)",
			"INSERT INTO "+table+" VALUES (1, 1, 4, 'a', 1, 2), (2, 1, 3, 'A', 2, 3), (3, 2, NULL, 'b', 3, 1), (4, NULL, 1, NULL, NULL, 4)")
	}
	Exec(t, db, map[string][]string{
		"mysql": {"CREATE TRIGGER copy BEFORE UPDATE ON tc FOR EACH ROW SET NEW.fk = NEW.m"},
		"pgx": {"CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.fk := NEW.m; RETURN NEW; END $$",
			"CREATE TRIGGER copy BEFORE UPDATE ON tc FOR EACH ROW EXECUTE FUNCTION copy()"},
		"sqlite": {"CREATE TRIGGER copy AFTER UPDATE ON tc BEGIN UPDATE tc SET fk = new.m WHERE id = new.id; END"},
	}[g.driver]...)
}

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// GenerateRead returns a query.
func (g *Generator) GenerateRead() Statement { return g.generate("<read>") }

// GenerateWrite returns a write, which may violate a constraint.
func (g *Generator) GenerateWrite() Statement { return g.generate("<write>") }

func (g *Generator) generate(text string) Statement {
	g.args = nil
	text = g.expand(text)
	return Statement{SQL: Rebind(g.driver, text), Args: g.args}
}

var generatorSymbol = regexp.MustCompile(`<[a-z]+>|\?[isa]`)

func (g *Generator) expand(text string) string {
	const maxInteger = 6
	return generatorSymbol.ReplaceAllStringFunc(text, func(symbol string) string {
		switch symbol {
		case "?i":
			g.args = append(g.args, 1+g.random.IntN(maxInteger))
		case "?s":
			g.args = append(g.args, []string{"a", "A", "a ", "á", "b", "ab"}[g.random.IntN(6)])
		case "?a":
			g.args = append(g.args, []int{1 + g.random.IntN(maxInteger), 1 + g.random.IntN(maxInteger)})
		default:
			rules := g.rules[strings.Trim(symbol, "<>")]
			return g.expand(rules[g.random.IntN(len(rules))])
		}
		return "?"
	})
}

// ReadSet is a set of cached queries that is compared with the database after each write.
type ReadSet struct {
	generator *Generator
	queries   []Statement
	previous  []string // each query's last answer; "" before its first

	// A possible hit is a read whose answer is what it was when last asked.
	ReadCount, PossibleHitCount, HitCount int
}

// NewReadSet returns a set of size random queries.
func (g *Generator) NewReadSet(size int) *ReadSet {
	set := &ReadSet{generator: g, previous: make([]string, size)}
	for range size {
		set.queries = append(set.queries, g.GenerateRead())
	}
	return set
}

// Verify fails the test unless cached answers every query as plain does, in any row order.
// It then replaces one query. lastWrites is for the failure's message.
func (s *ReadSet) Verify(t testing.TB, cached, plain Querier, lastWrites []Statement) {
	t.Helper()
	sortRows := func(dump string) string {
		return strings.Join(slices.Sorted(strings.SplitSeq(dump, "\n")), "\n")
	}
	for i, query := range s.queries {
		actual, hit := Read(t, cached, query.SQL, query.Args...)
		expected, _ := Read(t, plain, query.SQL, query.Args...)
		if actual, expected = sortRows(actual), sortRows(expected); actual != expected {
			t.Fatalf("after %v\n%v (hit: %t)\ngot:\n%s\nexpected:\n%s", lastWrites, query, hit, actual, expected)
		}
		if s.ReadCount++; expected == s.previous[i] {
			if s.PossibleHitCount++; hit {
				s.HitCount++
			}
		}
		s.previous[i] = expected
	}
	replaced := s.generator.random.IntN(len(s.queries))
	s.queries[replaced], s.previous[replaced] = s.generator.GenerateRead(), ""
}
