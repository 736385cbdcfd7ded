package catalog

import (
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// postgresLoader holds what has been read so far, by object identifier.
type postgresLoader struct {
	*Catalog
	*reader
	tables    map[string]*Table
	roots     map[string]bool // the relations that lend a Table its name and key
	functions map[string]*Routine
}

func (c *Catalog) loadPostgres(r *reader, outline bool) {
	c.Outlined = outline
	l := postgresLoader{c, r, map[string]*Table{}, map[string]bool{}, map[string]*Routine{}}
	l.relations()
	l.keys()
	l.foreignKeys()
	l.storedRoutines(l.definitions())
	l.triggers()
	l.hooks()
}

func (l postgresLoader) relations() {
	// Join each family of tables under one of its members: the topmost, unless one has two parents.
	parents := map[string]string{}
	root := func(oid string) string {
		for parents[oid] != "" {
			oid = parents[oid]
		}
		return oid
	}
	for _, row := range l.rows("SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits ORDER BY 1, inhseqno") {
		if child, parent := root(row[0]), root(row[1]); child != parent {
			parents[child] = parent
		}
	}
	rows := l.rows(`SELECT c.oid, nspname::text, relname::text, relkind::text, relpersistence::text, relreplident::text, relispartition,
			c.oid IN (SELECT srrelid FROM pg_catalog.pg_subscription_rel)
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)' ORDER BY 1`)
	for _, row := range rows {
		if root(row[0]) == row[0] {
			l.tables[row[0]], l.roots[row[0]] = l.add(row[1], row[2]), true
			l.tables[row[0]].Quoted = quoteName(row[2], `"`)
		}
	}
	for _, row := range rows {
		t := l.tables[root(row[0])]
		if t == nil { // made since the first query
			continue
		}
		if l.tables[row[0]] == nil {
			l.tables[row[0]] = t
			l.name(row[1], row[2], t)
			t.Aliases = append(t.Aliases, sqltext.Name{Schema: strings.ToLower(row[1]), Name: strings.ToLower(row[2])})
			if !isTrue(row[6]) { // an heir is not bound by its parent's key
				delete(l.roots, root(row[0]))
			}
		}
		t.View = row[3] == "v"
		t.LoggedVaguely = t.LoggedVaguely || row[5] == "n" || row[5] == "i"
		switch {
		case row[3] == "f":
			t.Opaque = "it is a foreign table"
		case row[4] == "u":
			t.Opaque = "it is unlogged, so a crash empties it"
		case isTrue(row[7]):
			t.Opaque = "a subscription copies it from another server, and may lag"
		}
	}
}

func (l postgresLoader) keys() {
	keys := map[*Table][]string{}
	for _, row := range l.rows(`SELECT attrelid, attname::text, attgenerated <> '',
			b.typname::text, COALESCE(collisdeterministic, true), pg_catalog.array_position(conkey, attnum), attacl IS NOT NULL
		FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid AND relkind IN ('r', 'p') AND c.oid >= 16384
		JOIN pg_catalog.pg_type t ON t.oid = atttypid JOIN pg_catalog.pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid)
		LEFT JOIN pg_catalog.pg_collation o ON o.oid = attcollation
		LEFT JOIN pg_catalog.pg_constraint ON conrelid = attrelid AND contype = 'p'
		WHERE attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum`) {
		t, k := l.tables[row[0]], KeyColumn{Name: strings.ToLower(row[1]), Quoted: quoteName(row[1], `"`)}
		if t == nil {
			continue
		}
		t.HasColumnPrivileges = t.HasColumnPrivileges || isTrue(row[6])
		if isTrue(row[2]) {
			t.SelfUpdating = append(t.SelfUpdating, k.Name)
		} else if isTrue(row[4]) {
			k.kind = postgresKinds[row[3]]
		}
		if !l.roots[row[0]] {
			continue
		}
		t.Columns = append(t.Columns, k.Name)
		t.addAttribute(k)
		if position, err := strconv.Atoi(row[5]); err == nil {
			keys[t] = append(keys[t], make([]string, max(position-len(keys[t]), 0))...)
			keys[t][position-1] = k.Name
		}
	}
	for t, key := range keys {
		t.setKey(key)
	}
	for _, t := range l.tables {
		if t.Aliases != nil {
			t.Columns = nil
		}
		t.HasUntrackedColumns = t.HasUntrackedColumns || t.Columns == nil // a materialized view or foreign table too
	}
	for _, row := range l.rows(`SELECT indrelid, indisprimary, indimmediate, indisunique OR indisexclusion,
			indisunique AND indpred IS NULL AND indexprs IS NULL, ` + formatColumnNames("indrelid", "indkey") + `
		FROM pg_catalog.pg_index WHERE indrelid >= 16384`) {
		t := l.tables[row[0]]
		if t == nil {
			continue
		}
		if row[5] != "" {
			t.IndexDefinitions = append(t.IndexDefinitions, IndexDefinition{Columns: list(row[5]), Unique: isTrue(row[4])})
		}
		if !isTrue(row[1]) {
			t.OtherUnique = t.OtherUnique || isTrue(row[3])
		} else if !isTrue(row[2]) { // a deferrable key is no replica identity
			t.LoggedVaguely = true
		}
	}
}

// formatColumnNames returns an expression for the names of a relation's columns, given an array of their numbers.
func formatColumnNames(relation, numbers string) string {
	return "(SELECT pg_catalog.string_agg(attname, pg_catalog.chr(31)) FROM pg_catalog.pg_attribute WHERE attrelid = " + relation + " AND attnum = ANY (" + numbers + "))"
}

func (l postgresLoader) foreignKeys() {
	for _, row := range l.rows("SELECT confrelid, conrelid, " + formatColumnNames("confrelid", "confkey") + ", " + formatColumnNames("conrelid", "conkey") +
		", confupdtype::text, confdeltype::text FROM pg_catalog.pg_constraint WHERE contype = 'f' AND conparentid = 0") {
		if child := l.tables[row[1]]; child != nil {
			cascade(l.tables[row[0]], child, row[2], row[3], row[4], row[5])
		}
	}
}
