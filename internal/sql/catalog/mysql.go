package catalog

import (
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// mysqlLoader reads one database.
type mysqlLoader struct {
	*Catalog
	*reader
	schema string
	path   []string
	tables map[string]*Table
}

func (c *Catalog) loadMySQL(r *reader, s *Session, others []string) {
	grants := r.rows("SHOW GRANTS")
	for _, row := range r.rows("SELECT schema_name FROM information_schema.schemata LIMIT 100000000") {
		schema, folded := row[0], strings.ToLower(row[0])
		if schema != s.Database && !slices.Contains(others, folded) {
			continue
		}
		l := mysqlLoader{c, r, schema, []string{folded}, map[string]*Table{}}
		l.relations()
		l.keys()
		l.foreignKeys()
		l.triggers(Granted(grants, "TRIGGER", schema))
		l.storedRoutines()
	}
}

// list selects columns from the rows of an information_schema table that belong to the database.
func (l mysqlLoader) list(columns, table, schemaColumn, order string) [][]string {
	// Hexadecimal reads the same in every SQL mode. The limit overrides sql_select_limit.
	return l.rows("SELECT " + columns + " FROM information_schema." + table + " WHERE " + schemaColumn +
		" = _utf8mb4 x'" + hex.EncodeToString([]byte(l.schema)) + "' ORDER BY " + order + " LIMIT 100000000")
}

func backquoted(name string) string { return quoteName(name, "`") }

func (l mysqlLoader) relations() {
	for _, row := range l.list("table_name, table_type, engine", "tables", "table_schema", "1") {
		t := l.add(l.schema, row[0])
		l.tables[row[0]], t.Quoted = t, backquoted(l.schema)+"."+backquoted(row[0])
		t.LoggedVaguely = row[1] == "SYSTEM VERSIONED" // a delete is logged as an update
		t.HasUntrackedColumns = t.LoggedVaguely        // its period columns may be hidden
		switch kind, engine := row[1], strings.ToUpper(row[2]); {
		case kind == "VIEW":
			t.View = true
		case kind == "SEQUENCE" || kind == "TEMPORARY" || kind == "SYSTEM VIEW":
			t.Opaque = "it is a " + strings.ToLower(kind)
		case engine != "INNODB" && engine != "ROCKSDB":
			t.Opaque = "its storage engine, " + row[2] + ", has no transactions"
			if !slices.Contains([]string{"MYISAM", "ARIA", "MEMORY", "ARCHIVE", "CSV", "BLACKHOLE"}, engine) {
				t.Unbounded = "its storage engine may write other tables"
			}
		}
	}
	for _, row := range l.list("table_name, view_definition", "views", "table_schema", "1") {
		if t := l.tables[row[0]]; t != nil && row[1] != "" {
			t.Definitions = []Body{l.body(row[1], l.path)}
		}
	}
	for _, t := range l.tables {
		if t.View && t.Definitions == nil {
			t.Opaque = "its definition is hidden: grant SHOW VIEW"
			t.Unbounded = t.Opaque
		}
	}
}

func (l mysqlLoader) keys() {
	for _, row := range l.list("table_name, column_name, data_type, column_type, collation_name, character_maximum_length, extra, generation_expression",
		"columns", "table_schema", "table_name, ordinal_position") {
		t, name, extra := l.tables[row[0]], strings.ToLower(row[1]), strings.ToLower(row[6])
		if t == nil {
			continue
		}
		t.Columns = append(t.Columns, name)
		k := mysqlKeyColumn(row[2], row[3], row[4], row[5])
		k.Name, k.Quoted, k.Generated = name, backquoted(row[1]), strings.Contains(extra, "auto_increment")
		if row[7] != "" || strings.Contains(extra, "on update") {
			t.SelfUpdating, k.kind = append(t.SelfUpdating, name), unusable
		}
		if strings.Contains(extra, "virtual") { // MySQL lists the expression with its quotes escaped
			t.Definitions = append(t.Definitions, l.body(strings.ReplaceAll(row[7], `\'`, "'"), l.path))
		}
		t.addAttribute(k)
	}
	keys := map[*Table][]string{}
	for _, row := range l.list("table_name, index_name, column_name, non_unique, sub_part, seq_in_index", "statistics", "table_schema", "table_name, index_name, seq_in_index") {
		t, column := l.tables[row[0]], strings.ToLower(row[2])
		if t == nil {
			continue
		}
		if row[5] == "1" || len(t.IndexDefinitions) == 0 {
			t.IndexDefinitions = append(t.IndexDefinitions, IndexDefinition{Unique: !isTrue(row[3])})
		}
		index := &t.IndexDefinitions[len(t.IndexDefinitions)-1]
		index.Columns = append(index.Columns, column) // "" for an expression
		switch {
		case row[1] != "PRIMARY":
			t.OtherUnique = t.OtherUnique || index.Unique
		case row[4] != "": // only a prefix is unique
			keys[t] = append(keys[t], "")
		default:
			keys[t] = append(keys[t], column)
		}
	}
	for t, key := range keys {
		t.setKey(key)
	}
}

// plainCollation matches the collations in which two ASCII texts are equal only if case and trailing spaces
// are all that sets them apart.
var plainCollation = regexp.MustCompile(`^(utf8(mb[34])?|latin1|ascii)_(bin|(general|unicode|unicode_520|swedish|0900|uca1400)(_nopad)?(_a[is])?_(c[is]|bin))$`)

func mysqlKeyColumn(dataType, columnType, collation, maxLength string) (k KeyColumn) {
	k.length, _ = strconv.Atoi(maxLength) // NULL for what is not text
	k.bits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}[dataType]
	switch {
	case k.bits > 0:
		k.kind, k.unsigned = integerKey, strings.Contains(columnType, "unsigned")
	case dataType == "binary" || dataType == "varbinary":
		k.kind, k.binary = exactKey, true
	case dataType == "uuid":
		k.kind = uuidKey
	case (dataType == "char" || dataType == "varchar") && plainCollation.MatchString(collation):
		k.kind = collatedKey
	}
	return k
}

func (l mysqlLoader) foreignKeys() {
	type constraint struct{ table, name string }
	parentColumns, childColumns := map[constraint][]string{}, map[constraint][]string{}
	for _, row := range l.list("table_name, constraint_name, referenced_column_name, column_name", "key_column_usage", "table_schema", "ordinal_position") {
		if id := (constraint{row[0], row[1]}); row[2] != "" {
			parentColumns[id], childColumns[id] = append(parentColumns[id], row[2]), append(childColumns[id], row[3])
		}
	}
	for _, row := range l.list("table_name, constraint_name, unique_constraint_schema, referenced_table_name, update_rule, delete_rule",
		"referential_constraints", "constraint_schema", "1") {
		child, id := l.tables[row[0]], constraint{row[0], row[1]}
		if child == nil {
			continue
		}
		var parent *Table
		if row[2] == l.schema {
			parent = l.tables[row[3]]
		}
		// A writer of another database need not know of this one, so it would not follow the key.
		if cascade(parent, child, JoinKey(parentColumns[id]), JoinKey(childColumns[id]), row[4], row[5]) && parent == nil {
			child.Opaque = "a foreign key cascades into it from " + row[2] + "." + row[3]
		}
	}
}

func (l mysqlLoader) triggers(visible bool) {
	if !visible {
		l.Warning = "the triggers of " + l.schema + " are hidden from this user, so every write invalidates everything: GRANT TRIGGER ON " + backquoted(l.schema) + ".*"
		for _, t := range l.tables {
			t.Unbounded = "its triggers are hidden: grant TRIGGER on the database"
		}
		return
	}
	events := map[string]sqltext.Op{"INSERT": sqltext.Insert, "UPDATE": sqltext.Update, "DELETE": sqltext.Delete}
	for _, row := range l.list("event_object_table, event_manipulation, action_timing, action_statement", "triggers", "trigger_schema", "1") {
		trigger := Trigger{Body: l.body(row[3], l.path), Before: row[2] == "BEFORE"}
		for event := range strings.SplitSeq(row[1], ",") {
			trigger.On |= events[event]
		}
		if t := l.tables[row[0]]; t != nil {
			t.Triggers = append(t.Triggers, trigger)
		}
	}
}

func (l mysqlLoader) storedRoutines() {
	for _, row := range l.list("routine_name, routine_type, routine_definition", "routines", "routine_schema", "1") {
		r := &Routine{Body: l.body(row[2], l.path)}
		if row[2] == "" {
			r.Body = unreadable("the definition of " + row[0] + " is hidden from this user")
			if row[1] != "FUNCTION" {
				r.Schema, r.Session, r.Control = true, true, sqltext.Unclear
			}
		}
		l.addRoutine(l.schema, row[0], r)
	}
}

var grant = regexp.MustCompile("^(GRANT|REVOKE) ([A-Z_, ]+) ON (?:\\*|[`\"](.+)[`\"])\\.\\* (?:TO|FROM) ")

// Granted reports whether the output of MySQL's SHOW GRANTS gives a privilege on the whole of a database.
func Granted(grants [][]string, privilege, database string) (granted bool) {
	for _, row := range grants {
		m := grant.FindStringSubmatch(row[0])
		if m == nil || m[3] != "" && !matchesPattern(m[3], database) {
			continue
		}
		if m[2] == "ALL PRIVILEGES" || slices.Contains(strings.Split(m[2], ", "), privilege) {
			if m[1] == "REVOKE" {
				return false
			}
			granted = true
		}
	}
	return granted
}

// matchesPattern reports whether a grant's database, in which % and _ are wildcards, covers name.
func matchesPattern(pattern, name string) bool {
	expression := strings.NewReplacer(`\\_`, "_", `\\%`, "%", "_", ".", "%", ".*").Replace(regexp.QuoteMeta(pattern))
	matched, err := regexp.MatchString("^"+expression+"$", name)
	return err == nil && matched
}
