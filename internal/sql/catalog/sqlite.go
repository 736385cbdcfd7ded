package catalog

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

var (
	sqlitePath    = []string{"main"}
	collateClause = regexp.MustCompile(`(?i)\bcollate\b\W*(\w*)`)
	replaceClause = regexp.MustCompile(`(?i)\breplace\b`)
)

// sqliteTables is the FROM list of the ordinary tables, as m.
const sqliteTables = " FROM (SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table') AS m, "

func (c *Catalog) loadSQLite(r *reader) {
	tables := map[string]*Table{}
	for _, row := range r.rows("SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND substr(name, 1, 7) <> 'sqlite_'") {
		t := c.add("main", row[0])
		tables[t.Name.Name], t.View = t, row[1] == "view"
		if row[1] == "virtual" || row[1] == "shadow" {
			t.Opaque = "it is a " + row[1] + " table"
		}
	}
	textKinds := map[*Table]keyKind{}
	for _, row := range r.rows("SELECT type, tbl_name, sql FROM main.sqlite_master") {
		switch t, sql := tables[strings.ToLower(row[1])], row[2]; {
		case t == nil:
		case row[0] == "view":
			t.Definitions = []Body{c.body(sqltext.Definition(sql).Body, sqlitePath)}
		case row[0] == "trigger":
			d := sqltext.Definition(sql)
			t.Triggers = append(t.Triggers, Trigger{Body: c.body(d.Body, sqlitePath), On: d.On, Before: !d.After})
		case row[0] == "table":
			t.Replaces, textKinds[t] = replaceClause.MatchString(sql), sqliteTextKind(sql)
		}
	}
	sqliteKeys(r, tables, textKinds)
	for _, row := range r.rows(`SELECT f."table", m.name, group_concat(f."to", char(31)), group_concat(f."from", char(31)), on_update, on_delete` +
		sqliteTables + "pragma_foreign_key_list(m.name, 'main') AS f GROUP BY m.name, f.id") {
		if child := tables[strings.ToLower(row[1])]; child != nil {
			cascade(tables[strings.ToLower(row[0])], child, row[2], row[3], row[4], row[5])
		}
	}
}

// sqliteTextKind is the kind of a text key in the table that sql creates.
func sqliteTextKind(sql string) keyKind {
	kind := exactKey
	for _, m := range collateClause.FindAllStringSubmatch(sql, -1) {
		if !slices.Contains([]string{"binary", "nocase", "rtrim"}, strings.ToLower(m[1])) {
			return unusable
		}
		kind = collatedKey
	}
	return kind
}

func sqliteKeys(r *reader, tables map[string]*Table, textKinds map[*Table]keyKind) {
	indexed := map[*Table]bool{} // a primary key with no index is the row identifier
	for _, row := range r.rows(`SELECT m.name, origin, "unique", partial,
			(SELECT group_concat(coalesce(name, ''), char(31)) FROM pragma_index_info(i.name, 'main'))` + sqliteTables + "pragma_index_list(m.name, 'main') AS i") {
		if t := tables[strings.ToLower(row[0])]; t != nil {
			indexed[t] = indexed[t] || row[1] == "pk"
			t.OtherUnique = t.OtherUnique || isTrue(row[2]) && row[1] != "pk"
			if row[4] != "" {
				t.IndexDefinitions = append(t.IndexDefinitions, IndexDefinition{Columns: list(row[4]), Unique: isTrue(row[2]) && !isTrue(row[3])})
			}
		}
	}
	keys := map[*Table][]string{}
	for _, row := range r.rows("SELECT m.name, c.name, hidden, upper(c.type), pk" + sqliteTables + "pragma_table_xinfo(m.name, 'main') AS c ORDER BY m.name, cid") {
		t := tables[strings.ToLower(row[0])]
		if t == nil {
			continue
		}
		keyPosition, _ := strconv.Atoi(row[4]) // from 1; 0 outside the key
		k := KeyColumn{Name: strings.ToLower(row[1]), Quoted: backquoted(row[1]), Generated: keyPosition > 0 && !indexed[t]}
		if row[2] == "0" {
			t.Columns = append(t.Columns, k.Name)
			switch declared := row[3]; { // by SQLite's rules for a column's affinity
			case strings.Contains(declared, "INT"):
				k.kind = integerKey
			case strings.Contains(declared, "CHAR"), strings.Contains(declared, "TEXT"), declared == "BLOB":
				k.kind, k.binary = textKinds[t], declared == "BLOB"
			}
		} else { // generated, so an insert gives it no value
			t.SelfUpdating = append(t.SelfUpdating, k.Name)
		}
		t.addAttribute(k)
		if keyPosition > 0 {
			keys[t] = append(keys[t], make([]string, max(keyPosition-len(keys[t]), 0))...)
			keys[t][keyPosition-1] = k.Name
		}
	}
	for t, key := range keys {
		t.setKey(key)
	}
}
