package sqlcache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/larder-go/larder"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/sqlcache"
)

// shop has a cascade of two steps, a trigger, a routine and a view of a view.
func (r *rig) shop() []string {
	for _, s := range []string{
		"CREATE TABLE maker (id INT PRIMARY KEY, code INT UNIQUE, n INT)",
		"CREATE TABLE part (id AUTOKEY, maker INT, n INT, FOREIGN KEY (maker) REFERENCES maker (code) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE note (id INT PRIMARY KEY, part INT, FOREIGN KEY (part) REFERENCES part (id) ON DELETE SET NULL)",
		"CREATE TABLE sale (id INT PRIMARY KEY, n INT)",
		"CREATE TABLE total (id INT PRIMARY KEY, n INT)",
		"CREATE VIEW parts AS SELECT p.id, p.n, m.n AS m FROM part p JOIN maker m ON m.code = p.maker",
		"CREATE VIEW part_sums AS SELECT sum(n + m) AS n FROM parts",
		"CREATE VIEW sales AS SELECT id, n FROM sale",
		"INSERT INTO maker VALUES (1, 11, 0), (2, 12, 0), (3, 13, 0), (4, 14, 0)",
		"INSERT INTO part VALUES (1, 11, 0), (2, 12, 0), (3, 13, 0)",
		"INSERT INTO note VALUES (1, 1), (2, 2)",
		"INSERT INTO sale VALUES (1, 0), (2, 0), (3, 0)",
		"INSERT INTO total VALUES (1, 0)",
	} {
		r.exec(r.raw, s)
	}
	const count = "UPDATE total SET n = n + 1;"
	switch r.Driver {
	case "pgx":
		Exec(r, r.raw, "CREATE FUNCTION counted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "+count+" RETURN NEW; END $$",
			"CREATE TRIGGER counted AFTER INSERT ON sale FOR EACH ROW EXECUTE FUNCTION counted()",
			"CREATE PROCEDURE bump() LANGUAGE sql AS $$ "+count+" $$",
			"CREATE PROCEDURE dynamic() LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'UPDATE tot' || 'al SET n = n + 1'; END $$",
			"CREATE FUNCTION bumped() RETURNS int LANGUAGE sql AS $$ "+count+" SELECT 1 $$")
	case "mysql":
		Exec(r, r.raw, "CREATE TRIGGER counted AFTER INSERT ON sale FOR EACH ROW BEGIN "+count+" END",
			"CREATE PROCEDURE bump() BEGIN SELECT 1; "+count+" SELECT 2; END",
			"CREATE PROCEDURE dynamic() BEGIN SET @s = CONCAT('UPDATE tot', 'al SET n = n + 1'); PREPARE s FROM @s; EXECUTE s; END",
			"CREATE FUNCTION bumped() RETURNS INT BEGIN "+count+" RETURN 1; END")
	default:
		Exec(r, r.raw, "CREATE TRIGGER counted AFTER INSERT ON sale BEGIN "+count+" END",
			"CREATE TRIGGER through INSTEAD OF UPDATE ON sales BEGIN UPDATE sale SET n = new.n WHERE id = old.id; END")
	}
	return strings.Fields("maker part note sale total")
}

func TestWritesInvalidate(t *testing.T) {
	const total, sale = "SELECT n FROM total WHERE id = 1", "SELECT n FROM sale WHERE id = 1"
	cases := []struct{ engines, read, write string }{
		{all, "SELECT m.n FROM part p JOIN maker m ON m.code = p.maker ORDER BY p.id", "UPDATE maker SET n = n + 1 WHERE id = 1"},
		{all, "SELECT (SELECT max(n) FROM maker) FROM part WHERE id = 1", "UPDATE maker SET n = n + 5 WHERE id = 4"},
		{all, "WITH m AS (SELECT * FROM maker) SELECT sum(m.n) FROM part, m", "UPDATE maker SET n = n + 1"},
		{all, "SELECT * FROM part_sums", "update MAKER set n = n + 1"},
		{all, total, "INSERT INTO sale VALUES (10, 0)"},
		{all, "SELECT * FROM part WHERE id = 3", "UPDATE maker SET code = 23 WHERE id = 3"},
		{all, "SELECT * FROM note WHERE id = 2", "DELETE FROM maker WHERE id = 2"},
		{all, "SELECT * FROM sale WHERE id = 2", "UPDATE sale SET id = 20 WHERE id = 2"},
		{all, "SELECT * FROM sale WHERE id = 21", "UPDATE sale SET id = id + 1 WHERE id = 20"},
		{all, "SELECT count(*) FROM sale WHERE id = 30", "INSERT INTO sale SELECT 29 + id, 0 FROM maker WHERE id = 1"},
		{all, "SELECT * FROM sale WHERE id IN (1, 40) ORDER BY id", "INSERT INTO sale VALUES (39 + 1, 0)"},
		{all, sale, "UPDATE sales SET n = n + 1 WHERE id = 1"},
		{all, sale, "UPDATE sale SET n = n + 1 WHERE id = 3 OR n >= 0"},
		{all, sale, "UPDATE sale SET n = n + 1 WHERE NOT id = 3"},
		{all, sale, "UPDATE note SET id = id; /* ; */ UPDATE sale SET n = n + 1 -- WHERE id = 3"},
		{all, sale, "BEGIN; UPDATE sale SET n = n + 1; COMMIT"},
		{"mariadb mysql sqlite", sale, "UPDATE sale SET n = n + 1 WHERE 0 BETWEEN 0 AND id = 3 = 0"},
		{"mariadb mysql sqlite", "SELECT * FROM maker WHERE id = 4", "REPLACE INTO maker VALUES (5, 14, 0)"},
		{"mariadb mysql sqlite", "SELECT * FROM part WHERE id = 3", "REPLACE INTO maker VALUES (3, 33, 0)"},
		{mysqls, "SELECT * FROM maker WHERE id = 1", "INSERT INTO maker VALUES (9, 11, 0) ON DUPLICATE KEY UPDATE n = n + 1"},
		{mysqls, sale, "INSERT INTO sale VALUES (1, 0) ON DUPLICATE KEY UPDATE n = n + 1"},
		{mysqls, sale, "UPDATE total t JOIN sale s ON s.id = t.id SET s.n = s.n + 1"},
		{mysqls, "SELECT * FROM sale WHERE id = 10", "DELETE s FROM total t, sale s WHERE s.id = 10 AND t.id = 1"},
		{mysqls, sale, "/*!50000 UPDATE sale SET n = n + 1 */"},
		{mysqls, sale, "UPDATE sale SET n = n + 1 WHERE id = 3 || n >= 0"},
		{mysqls, sale, `UPDATE sale SET n = n + 1 WHERE '\' AND id = 3 -- ' <> ''`},
		{mysqls, "SELECT * FROM sale WHERE id = 2147483647", "INSERT IGNORE INTO sale VALUES (99999999999, 0)"},
		{mysqls, total, "SET @x = bumped()"},
		{"mariadb", sale, "SET STATEMENT max_statement_time = 100 FOR UPDATE sale SET n = n + 1"},
		{"mariadb", sale, "BEGIN NOT ATOMIC UPDATE sale SET n = n + 1; END"},
		{"postgres sqlite", "SELECT * FROM maker WHERE id = 1", "INSERT INTO maker VALUES (9, 11, 0) ON CONFLICT (code) DO UPDATE SET n = maker.n + 1"},
		{"postgres sqlite", sale, "UPDATE sale SET n = sale.n + 1 FROM maker m WHERE m.id = 3 OR m.id = 1 RETURNING sale.id"},
		{"postgres sqlite", sale, "WITH x AS (SELECT 1 AS id) UPDATE sale SET n = n + 1 WHERE id IN (SELECT id FROM x)"},
		{"sqlite", "SELECT * FROM maker WHERE id = 5", "UPDATE OR REPLACE maker SET code = 14 WHERE id = 1"},
		{"sqlite", "SELECT count(*) FROM part WHERE id = 70", "INSERT INTO part (rowid, n) VALUES (70, 0)"},
		{"postgres", sale, "WITH w AS (UPDATE sale SET n = n + 1 RETURNING id) SELECT count(*) FROM w"},
		{"postgres", sale, "MERGE INTO sale s USING total t ON s.id = t.id WHEN MATCHED THEN UPDATE SET n = s.n + 1"},
		{"postgres", sale, "EXPLAIN ANALYZE UPDATE sale SET n = n + 1"},
		{"postgres", sale, "DO $$ BEGIN UPDATE sale SET n = n + 1; END $$"},
		{"postgres", sale, "PREPARE p AS UPDATE sale SET n = n + 1; EXECUTE p; DEALLOCATE p"},
		{"postgres", sale, "SET search_path = public; UPDATE sale SET n = n + 1"},
		{"mariadb postgres sqlite", total, "INSERT INTO sale VALUES (50, 0) RETURNING id"},
		{"mariadb mysql postgres", total, "CALL bump()"},
		{"mariadb mysql postgres", total, "CALL dynamic()"},
		{"mariadb mysql postgres", total, "SELECT bumped()"},
		{"mariadb mysql postgres", "SELECT * FROM note WHERE id = 1", "TRUNCATE TABLE note"},
		{all, "SELECT count(*) FROM part_sums, sales", "DROP VIEW sales; CREATE VIEW sales AS SELECT id, n FROM total"},
		{all, "SELECT n FROM sales", "UPDATE total SET n = n + 1"},
	}
	on(t, all, func(r *rig) {
		reader, writer := r.open(r.node(), r.shop()...), r.open(r.node()) // the writer lists no table
		for i, c := range cases {
			if !r.is(c.engines) {
				continue
			}
			if r.Driver == "mysql" {
				c.write = strings.ReplaceAll(c.write, "MAKER", "maker")
			}
			r.Log(c.write)
			r.changes(reader, c.read, func() {
				// By Query too, whose write must be announced by the time that its rows are closed.
				if i%2 == 0 || strings.Contains(c.write, ";") {
					r.exec(writer, c.write)
					return
				}
				rows, err := writer.QueryContext(r.Context(), c.write)
				Check(r, err)
				Check(r, rows.Err())
				Check(r, rows.Close())
			})
		}
	})
}

func TestReadByKeySurvivesOtherRows(t *testing.T) {
	on(t, all, func(r *rig) {
		db := r.open(r.alone(), r.shop()...)
		const read = "SELECT p.n FROM part AS p WHERE p.id = ? AND n < 100 LIMIT 1"
		Warm(r, db, r.sql(read), 1)
		for _, write := range [][]any{
			{"UPDATE part SET n = n + 1 WHERE id = ?", 2},
			{"UPDATE part SET n = ? WHERE (id IN (2, ?)) AND n >= 0", 5, "3"},
			{"DELETE FROM part WHERE 3 = id"},
			{"INSERT INTO part (id, n) VALUES (?, 0), (8, 0)", 7},
			{"INSERT INTO part (n) VALUES (0)"},
			{"INSERT INTO part (n) SELECT n FROM sale"},
			{"UPDATE maker SET n = n + 1"}, // not a column that a foreign key follows
			{"INSERT INTO sale VALUES (9, 0)"},
		} {
			r.exec(db, write[0].(string), write[1:]...)
			if !r.same(db, read, 1) {
				r.Fatalf("%s invalidated another row", write[0])
			}
		}
	})
}

func TestKeySpellingsAgree(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item", "word", "pair", "thing")
		spellings := []string{"1", "01", "1.0", "1.", "'1'", "'01'", "' 1'", "+1", "1e0", "(1)", "2 - 1"}
		if r.Driver != "pgx" {
			spellings = append(spellings, "'1.0'", "0x01", "true", "'1e0'")
		}
		for _, read := range spellings {
			for _, write := range spellings {
				r.changes(db, "SELECT n FROM item WHERE id = "+read, func() { r.exec(db, "UPDATE item SET n = n + 1 WHERE id = "+write) })
			}
		}
		one := 1
		for _, arg := range []any{1, int8(1), uint64(1), 1.0, "1", "01", &one} {
			r.changes(db, firstN, func() { r.exec(db, "UPDATE item SET n = n + 1 WHERE id = ?", arg) })
			r.changes(db, "SELECT n FROM item WHERE id = ?", func() { r.exec(db, "UPDATE item SET n = n + 1 WHERE id = 1") }, arg)
		}

		text := map[string]string{"mysql": "VARCHAR(9) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci", "pgx": "CHAR(9)", "sqlite": "TEXT COLLATE NOCASE"}[r.Driver]
		words := map[string][]any{"mysql": {"cafe", "CAFE", "cafe ", "café"}, "pgx": {"cafe", "cafe  "}, "sqlite": {"cafe", "CAFE"}}[r.Driver]
		Exec(r, db, "CREATE TABLE word (w "+text+" PRIMARY KEY, n INT)", "INSERT INTO word VALUES ('cafe', 0)")
		for _, read := range words {
			for _, write := range words {
				r.changes(db, "SELECT n FROM word WHERE w = ?", func() { r.exec(db, "UPDATE word SET n = n + 1 WHERE w = ?", write) }, read)
			}
		}

		Exec(r, db, "CREATE TABLE pair (a INT, b INT, n INT, PRIMARY KEY (b, a))", "INSERT INTO pair VALUES (1, 2, 0), (2, 1, 0)")
		const pair = "SELECT n FROM pair WHERE a = 1 AND b = 2"
		r.changes(db, pair, func() { r.exec(db, "UPDATE pair SET n = n + 1 WHERE b = 2 AND a IN (1, 5)") })
		r.changes(db, pair, func() { r.exec(db, "UPDATE pair SET n = n + 1 WHERE a = 1") })
		if r.exec(db, "UPDATE pair SET n = n + 1 WHERE a = 2 AND b = 1"); !r.same(db, pair) {
			r.Fatal("a write to (2, 1) invalidated (1, 2)")
		}

		if r.is("postgres mariadb") {
			id := uuid.MustParse("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
			Exec(r, db, "CREATE TABLE thing (id UUID PRIMARY KEY, n INT)", fmt.Sprintf("INSERT INTO thing VALUES ('%s', 0)", id))
			r.changes(db, "SELECT n FROM thing WHERE id = ?", func() { r.exec(db, "UPDATE thing SET n = 1 WHERE id = 'A0EEBC999C0B4EF8BB6D6BB9BD380A11'") }, id)
		}
	})
}

func TestTriggerThatChangesTheKey(t *testing.T) {
	on(t, "mariadb postgres", func(r *rig) {
		r.items()
		if r.Driver == "pgx" {
			Exec(r, r.raw, "CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.id := NEW.id + 10; RETURN NEW; END $$",
				"CREATE TRIGGER move BEFORE INSERT OR UPDATE ON item FOR EACH ROW EXECUTE FUNCTION move()")
		} else {
			Exec(r, r.raw, "CREATE TRIGGER a BEFORE INSERT ON item FOR EACH ROW SET NEW.id = NEW.id + 10",
				"CREATE TRIGGER b BEFORE UPDATE ON item FOR EACH ROW SET NEW.id = NEW.id + 10")
		}
		db := r.open(r.alone(), "item")
		r.changes(db, "SELECT n FROM item WHERE id = 11", func() { r.exec(db, "UPDATE item SET n = 0 WHERE id = 1") })
		r.changes(db, "SELECT n FROM item WHERE id = 15", func() { r.exec(db, "INSERT INTO item VALUES (5, 0)") })
	})
}

func TestPostgresFamiliesRulesAndPolicies(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		role := "reader_" + r.name
		Exec(r, r.raw, `CREATE TABLE event (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
			CREATE TABLE low PARTITION OF event FOR VALUES FROM (0) TO (10);
			CREATE TABLE high (n int, id int NOT NULL); ALTER TABLE event ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
			CREATE TABLE animal (id int PRIMARY KEY, n int); CREATE TABLE dog () INHERITS (animal);
			CREATE TABLE inlet (n int); CREATE RULE divert AS ON INSERT TO inlet DO INSTEAD INSERT INTO dog VALUES (1, new.n);
			CREATE MATERIALIZED VIEW frozen AS SELECT count(*) FROM animal;
			CREATE TABLE secret (id int PRIMARY KEY); CREATE TABLE allowed (id int); INSERT INTO secret VALUES (1);
			ALTER TABLE secret ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON secret USING (id IN (SELECT id FROM allowed));
			CREATE TABLE tenant (id text); ALTER TABLE tenant ENABLE ROW LEVEL SECURITY;
			CREATE POLICY p ON tenant USING (id = current_setting('app.tenant', true));
			INSERT INTO event VALUES (1, 0); INSERT INTO animal VALUES (1, 0);
			CREATE ROLE `+role+`; GRANT SELECT ON secret, allowed, tenant TO `+role)
		db := r.open(r.alone(), "event", "animal", "frozen", "secret", "tenant")
		r.changes(db, "SELECT n FROM event WHERE id = 1", func() { r.exec(db, "UPDATE low SET n = 1 WHERE id = 1") })
		r.changes(db, "SELECT n FROM low WHERE id = 1", func() { r.exec(db, "UPDATE event SET n = 2 WHERE id = 1") })
		r.changes(db, "SELECT n FROM event WHERE id = 12", func() { r.exec(db, "INSERT INTO high VALUES (5, 12)") })
		r.changes(db, "SELECT n FROM animal WHERE id = 1 ORDER BY n", func() { r.exec(db, "INSERT INTO inlet VALUES (7)") })
		r.changes(db, "SELECT * FROM frozen", func() { r.exec(db, "REFRESH MATERIALIZED VIEW frozen") })

		conn := r.conn(db)
		Exec(r, conn, "SET ROLE "+role)
		Warm(r, db, "SELECT count(*) FROM secret WHERE id = 1")
		Warm(r, conn, "SELECT count(*) FROM secret WHERE id = 1")
		r.wantInt(conn, 0, "SELECT count(*) FROM secret WHERE id = 1")
		r.exec(db, "INSERT INTO allowed VALUES (1)")
		r.wantInt(conn, 1, "SELECT count(*) FROM secret WHERE id = 1")
		r.neverHits(conn, "SELECT * FROM tenant")
	})
}

func TestSchemaChangeReachesEveryNode(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		Exec(r, r.raw, "CREATE TABLE log (n INT)")
		reader, writer, migrator := r.open(r.node(), "item", "log", "child"), r.open(r.node()), r.open(r.node())
		r.exec(writer, "DELETE FROM item WHERE id = 3")
		r.changes(reader, "SELECT count(*) FROM log", func() {
			Exec(r, migrator, "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES item (id) ON DELETE CASCADE)", "INSERT INTO child VALUES (1), (2)",
				"INSERT INTO log VALUES (1)")
		})
		r.changes(reader, "SELECT count(*) FROM child", func() { r.exec(writer, "DELETE FROM item WHERE id = 2") })
		if r.Driver != "pgx" { // pgx itself fails once when a statement that it has prepared changes its columns
			r.changes(reader, allItems, func() { r.exec(migrator, "ALTER TABLE item ADD COLUMN more INT") })
		}
	})
}

func TestSchemaChangeDuringTransaction(t *testing.T) {
	on(t, "mariadb postgres", func(r *rig) {
		r.items()
		reader, writer := r.open(r.node(), "child"), r.open(r.node())
		tx := r.begin(writer)
		Exec(r, reader, "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES item (id) ON DELETE CASCADE)", "INSERT INTO child VALUES (1)")
		r.changes(reader, "SELECT count(*) FROM child", func() {
			r.exec(tx, "DELETE FROM item WHERE id = 1")
			Check(r, tx.Commit())
		})
	})
}

func TestCatalogIsReadAgainAfterTheTTL(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		c := r.alone()
		brief, err := sqlcache.Open(c, r.Driver, r.DSN, sqlcache.Options{Tables: []string{"late"}, TTL: 50 * time.Millisecond})
		Check(r, err)
		r.Cleanup(func() { _ = brief.Close() })
		tx := r.begin(brief)
		r.exec(tx, "UPDATE item SET n = 0 WHERE id = 2")
		db := r.open(c, "item")
		Warm(r, db, firstN)
		r.exec(r.raw, "CREATE TABLE late (n INT)")
		WaitFor(r, "the new table to be known", func() bool { return r.explain(brief, "SELECT * FROM late").Cached })
		if Check(r, tx.Commit()); !r.same(db, firstN) {
			r.Fatal("a transaction that outlived the catalog invalidated everything")
		}
	})
}

// A MySQL user without the TRIGGER privilege is not shown the triggers that its writes fire.
func TestUserWhoCannotSeeTriggers(t *testing.T) {
	on(t, mysqls, func(r *rig) {
		tables := r.shop()
		user := "u" + r.name
		Exec(r, r.raw, "CREATE USER "+user+" IDENTIFIED BY 'pw'", "GRANT SELECT, INSERT, EXECUTE ON "+r.name+".* TO "+user)
		dsn := strings.NewReplacer("root@", user+":pw@", "127.0.0.1", "localhost").Replace(r.DSN)
		reader, writer := r.open(r.node(), tables...), r.openAt(r.node(), dsn, tables...)
		r.changes(reader, "SELECT n FROM total", func() { r.exec(writer, "INSERT INTO sale VALUES (9, 0)") })
		r.changes(reader, "SELECT n FROM total", func() { r.exec(writer, "CALL bump()") })
		if e := r.explain(writer, "INSERT INTO sale VALUES (9, 0)"); !strings.Contains(e.Everything, "grant TRIGGER") {
			r.Fatal(e)
		}
		if e := r.explain(writer, "SELECT * FROM sales"); !strings.Contains(e.Reason, "grant SHOW VIEW") {
			r.Fatal(e)
		}

		// With the grants that the manual asks for, it follows them exactly.
		Exec(r, reader, "GRANT DELETE, TRIGGER, SHOW VIEW ON "+r.name+".* TO "+user)
		writer = r.openAt(r.node(), dsn, tables...)
		r.changes(reader, "SELECT * FROM note ORDER BY id", func() { r.exec(writer, "DELETE FROM maker WHERE id = 1") })
		if e := r.explain(writer, "INSERT INTO sale VALUES (9, 0)"); e.Everything != "" || len(e.Writes) != 2 {
			r.Fatal(e)
		}
	})
}

func TestWriteFromAnotherDatabase(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		r.items()
		other := newRig(r.T, r.engine)
		Exec(r, other.raw, "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES "+r.name+".item (id) ON DELETE CASCADE)")
		reader, writer := r.open(r.node(), "item"), other.open(r.node(), "child")
		r.changes(reader, firstN, func() { r.exec(writer, "UPDATE "+r.name+".item SET n = 0") })
		r.neverHits(writer, "SELECT * FROM child")

		c := r.node()
		rows, err := sqlcache.PrimaryKey[int](r.Context(), r.open(c), "item")
		Check(r, err)
		typed, err := larder.New(c, "items", larder.Options[int, string]{Rows: rows, Load: func(context.Context, int) (string, error) {
			return Dump(r.Context(), r.raw, firstN)
		}})
		Check(r, err)
		before, _ := typed.Get(r.Context(), 1)
		r.exec(writer, "UPDATE "+r.name+".item SET n = 1")
		if after, err := typed.Get(r.Context(), 1); after == before || err != nil {
			r.Fatalf("the typed cache still has %s (%v)", after, err)
		}

		both := other.open(r.node(), r.name+".item")
		r.changes(both, "SELECT n FROM "+r.name+".item WHERE id = 1", func() { r.exec(reader, "UPDATE item SET n = 5 WHERE id = 1") })
	})
}
