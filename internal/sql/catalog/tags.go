package catalog

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Tags are the names under which a table's changes are announced.
//
// They are made of the names of the database, the schema and the table alone. A host name, a user or a
// server's identifier would differ between those who must agree, or change in a failover. Two servers that
// hold a database of the same name therefore invalidate each other, which costs hits but is never wrong.
type Tags struct {
	Any      string // some row changed: what a read of all rows and columns depends on
	Existing string // rows changed whose keys are not known: a read by key that found its rows
	Unnamed  string // the same, or such rows were inserted: a read by key that did not, and typed caches

	Unspecified string // the table changed, and no Column or Value tag says how

	// A writer names values only for the Indexes in its own catalog, which may be older or newer than a reader's.
	// So each layout splits one set of tags into two halves. A writer's half and a reader's half are disjoint if
	// their layouts are equal. Otherwise they intersect, except for one pair of layouts in 12,870.
	WriterLayout, ReaderLayout []string
}

// These stand in the column part of a tag.
const (
	InsertedRow = "+" // a row was inserted
	AllColumns  = "*" // a row was deleted, or any of its columns may have changed
	AnyColumn   = "~" // a row was deleted, or at least one of its columns changed
)

// Column is the tag for a change to column in any row.
func (t Tags) Column(column string) string { return t.Unnamed + " (" + column + ")" }

// UnknownValue is the tag for a change to column in rows whose values in index are not known.
func (t Tags) UnknownValue(index *Index, column string) string {
	return t.Unnamed + " " + index.Name + "? (" + column + ")"
}

// Value is the tag for a change to column in a row that had or has the canonical key in index.
// The key is hashed, since it may be a secret such as a token.
func (t Tags) Value(index *Index, key, column string) string {
	return t.Unnamed + " " + index.Name + "=" + strconv.FormatUint(xxhash.Sum64String(key), 36) + " (" + column + ")"
}

func (t *Tags) setLayout(layout string) {
	const tagCount = 16
	tags := make([]string, tagCount)
	for i, n := range rand.New(rand.NewPCG(xxhash.Sum64String(layout), 0)).Perm(tagCount) {
		tags[i] = t.Unnamed + " layout " + strconv.Itoa(n)
	}
	t.WriterLayout, t.ReaderLayout = tags[:tagCount/2], tags[tagCount/2:]
}

// Row is the tag of the row with this canonical key, in the form that larder.Rows prescribes.
func (t Tags) Row(key string) string { return t.Unnamed + "\x00" + key }

// HasName reports whether t may belong to the table named n. Without a schema, n is looked for in all.
func (t Tags) HasName(n sqltext.Name) bool {
	prefix, ok := strings.CutSuffix(t.Unnamed, n.String())
	if n.Schema == "" {
		return ok && strings.HasSuffix(prefix, ".")
	}
	return ok && (prefix == "sql:" || strings.HasSuffix(prefix, "/"))
}

var valueHash = regexp.MustCompile(`=[0-9a-z]+ \(`)

// RemoveValue returns what a Row or Value tag has in common with those for other keys, and any other tag unchanged.
func RemoveValue(tag string) string {
	if end := strings.IndexByte(tag, 0); end >= 0 {
		return tag[:end] + " row"
	}
	return valueHash.ReplaceAllLiteralString(tag, "= (")
}

// TagsOf returns the tags of a table, whether or not c has it. n must have its schema.
func (c *Catalog) TagsOf(n sqltext.Name) Tags {
	base := "sql:" + n.String()
	if c.Engine != sqltext.MySQL { // where a schema is a database
		base = "sql:" + c.database + "/" + n.String()
	}
	return NewTags(base)
}

// NewTags returns the tags of the table whose Tags.Unnamed is base.
func NewTags(base string) Tags {
	return Tags{Any: base + " any", Existing: base + " existing", Unnamed: base, Unspecified: base + " unspecified"}
}

// EverythingTag is the tag of every result. It covers all that one connection can write: a database in
// PostgreSQL, and every database in MySQL and SQLite.
func EverythingTag(engine sqltext.Engine, database string) string {
	switch engine {
	case sqltext.MySQL:
		return "sql mysql"
	case sqltext.SQLite:
		return "sql sqlite"
	}
	return "sql postgres " + database
}

// SchemaTag is invalidated when definitions change, so that each node reads the catalog again.
func SchemaTag(engine sqltext.Engine, database string) string {
	return EverythingTag(engine, database) + " schema"
}

// EverythingTag is the EverythingTag of c's database.
func (c *Catalog) EverythingTag() string { return EverythingTag(c.Engine, c.database) }

// SchemaTag is the SchemaTag of c's database.
func (c *Catalog) SchemaTag() string { return SchemaTag(c.Engine, c.database) }
