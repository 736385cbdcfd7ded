// Package catalog reads what a database says about itself: its relations, keys, triggers and routines, and a
// session's settings. It also names the tags that stand for tables and rows, so that every reader, writer
// and change feed of a database arrives at the same ones.
package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Catalog is a database's schema at one moment. It is not changed once loaded.
type Catalog struct {
	Engine   sqltext.Engine
	Tables   []*Table // views too
	Warning  string   // what the user's privileges hide, if anything
	Hooks    []*Hook
	Outlined bool // a lock kept PostgreSQL's definitions from being read in full: see Outline
	database string

	names    map[string][]entry
	routines map[string][]*Routine
	builtins map[string]bool // PostgreSQL's own functions: true if immutable
}

// entry is one name of a Table.
type entry struct {
	schema    string
	mixedCase bool
	table     *Table
}

// Table is a table or a view. Tables that share rows by inheritance or partitioning are one Table.
type Table struct {
	sqltext.Name
	Aliases []sqltext.Name // the names of its partitions and heirs
	Quoted  string         // its name as SQL spells it; in MySQL, with its database
	View    bool
	Tags    Tags

	Opaque    string // if not empty, why its rows can change with no write that Larder sees
	Unbounded string // if not empty, why a write to it may change any table

	Columns       []string    // in order; nil if that depends on the name used
	Key           []KeyColumn // its primary key; nil unless every spelling of a key can be recognised
	OtherUnique   bool        // a row can conflict with one that has another primary key
	Replaces      bool        // a conflict deletes the other row even if the statement does not ask
	SelfUpdating  []string    // columns that may change in any update
	LoggedVaguely bool        // the database's log does not say which rows changed, or how

	Attributes          map[string]KeyColumn // every column, by name
	IndexDefinitions    []IndexDefinition    // its indexes and foreign keys
	Indexes             []*Index             // the primary key first, if Key is not nil
	HasUntrackedColumns bool                 // reads and writes cannot be matched by column name
	HasColumnPrivileges bool                 // a user may be able to read only some columns
	HasRules            bool                 // a write's row count may be that of another statement

	Definitions []Body // what a read evaluates: a view's query, policies, computed columns
	Triggers    []Trigger
	Cascades    []Cascade
}

// Body is stored code, with the schemas in which its names are looked up (nil: any).
type Body struct {
	*sqltext.Script
	Path   []string
	Unseen string // if not empty, why it may read tables that Script does not name
}

// Trigger is code that a write runs: a trigger, a rule or a column's default.
type Trigger struct {
	Body
	On     sqltext.Op
	Before bool // it can edit the row before it is written
}

// Cascade is a foreign key by which a write to the parent changes Child.
type Cascade struct {
	Child                       *Table
	ParentColumns, ChildColumns []string
	OnUpdate, OnDelete          sqltext.Op // what happens to the child's rows; 0: nothing
}

// Routine is a function or procedure that is not built in.
type Routine struct {
	Body
	schema    string
	Immutable bool
	TakesRow  bool // PostgreSQL lets row.name call it
}

// Load reads the catalog of the session's database. For MySQL it covers the databases in others too.
// The connection must not be inside a transaction. Rather than wait for a table's lock, it returns an Outline.
func Load(ctx context.Context, q Querier, s *Session, others []string) (*Catalog, error) {
	return load(ctx, q, s, others, false)
}

// Outline is a Load that locks no table, and may run inside a transaction. PostgreSQL locks a table to print a
// definition that names it, so there views and policies are known only by what they refer to, and are not cached.
func Outline(ctx context.Context, q Querier, s *Session, others []string) (*Catalog, error) {
	return load(ctx, q, s, others, true)
}

func load(ctx context.Context, q Querier, s *Session, others []string, outline bool) (*Catalog, error) {
	c := &Catalog{Engine: s.Engine, database: s.Database, names: map[string][]entry{}, routines: map[string][]*Routine{}}
	r := &reader{ctx: ctx, query: q}
	switch s.Engine {
	case sqltext.MySQL:
		c.loadMySQL(r, s, others)
	case sqltext.Postgres:
		c.loadPostgres(r, outline)
	case sqltext.SQLite:
		c.loadSQLite(r)
	}
	if r.err != nil {
		return nil, fmt.Errorf("reading the database's catalog: %w", r.err)
	}
	for _, t := range c.Tables {
		t.buildIndexes()
		if t.Opaque != "" {
			t.passOnOpacity()
		}
	}
	return c, nil
}

// passOnOpacity marks the tables into which t's unseen changes cascade.
func (t *Table) passOnOpacity() {
	for _, c := range t.Cascades {
		if c.Child.Opaque == "" {
			c.Child.Opaque = "a foreign key cascades into it from " + t.String()
			c.Child.passOnOpacity()
		}
	}
}

func (c *Catalog) add(schema, name string) *Table {
	t := &Table{Name: sqltext.Name{Schema: strings.ToLower(schema), Name: strings.ToLower(name)}}
	t.Tags = c.TagsOf(t.Name)
	c.Tables = append(c.Tables, t)
	c.name(schema, name, t)
	return t
}

func (c *Catalog) name(schema, name string, t *Table) {
	folded := strings.ToLower(name)
	c.names[folded] = append(c.names[folded], entry{strings.ToLower(schema), folded != name, t})
}

func (c *Catalog) addRoutine(schema, name string, r *Routine) {
	r.schema, name = strings.ToLower(schema), strings.ToLower(name)
	c.routines[name] = append(c.routines[name], r)
}

func (c *Catalog) body(sql string, path []string) Body {
	return Body{Script: sqltext.ParseBody(sql, c.Engine), Path: path}
}

// unreadable stands for code that cannot be looked into.
func unreadable(why string) Body {
	return Body{Script: &sqltext.Script{Effects: sqltext.Effects{Unbounded: why}, ReplacesNew: true}}
}

// Find returns every table that n may mean to a session with this search path. A nil path means any schema.
func (c *Catalog) Find(n sqltext.Name, path []string) (found []*Table) {
	entries := c.names[n.Name]
	if n.Schema != "" {
		path = []string{n.Schema}
	} else if c.Engine == sqltext.Postgres && strings.HasPrefix(n.Name, "pg_") {
		return nil // pg_catalog is searched first
	}
	if path == nil {
		for _, e := range entries {
			found = append(found, e.table)
		}
		return found
	}
	// Names are compared in lower case, so where case may tell two apart, the first does not hide the rest.
	mixedCase := slices.ContainsFunc(entries, func(e entry) bool { return e.mixedCase })
	for _, schema := range path {
		for _, e := range entries {
			if e.schema == schema {
				found = append(found, e.table)
			}
		}
		if len(found) > 0 && !mixedCase {
			break
		}
	}
	return found
}

// Routines returns every routine that n may mean. Overloads and case make it more than one.
func (c *Catalog) Routines(n sqltext.Name) (found []*Routine) {
	for _, r := range c.routines[n.Name] {
		if n.Schema == "" || n.Schema == r.schema {
			found = append(found, r)
		}
	}
	return found
}

// action is what a foreign key's rule does to the child's rows when the parent's undergo op.
func action(rule string, op sqltext.Op) sqltext.Op {
	switch rule {
	case "CASCADE", "c":
		return op
	case "SET NULL", "SET DEFAULT", "n", "d":
		return sqltext.Update
	}
	return 0
}

// cascade records a foreign key, and reports whether it can change the child.
// The parent may be nil. Columns are separated by unit separators.
func cascade(parent, child *Table, parentColumns, childColumns, onUpdate, onDelete string) bool {
	c := Cascade{child, list(parentColumns), list(childColumns), action(onUpdate, sqltext.Update), action(onDelete, sqltext.Delete)}
	child.IndexDefinitions = append(child.IndexDefinitions, IndexDefinition{Columns: c.ChildColumns})
	if c.OnUpdate == 0 && c.OnDelete == 0 {
		return false
	}
	if parent != nil {
		parent.Cascades = append(parent.Cascades, c)
	}
	return true
}

// list splits names that a catalog query joined with unit separators. It returns nil for none.
func list(joined string) []string {
	if joined == "" {
		return nil
	}
	return strings.Split(strings.ToLower(joined), "\x1f")
}

// setKey makes the named columns t's key if all of them can be used.
func (t *Table) setKey(names []string) {
	var key []KeyColumn
	for _, name := range names {
		if t.Attributes[name].kind == unusable {
			return
		}
		key = append(key, t.Attributes[name])
	}
	t.Key = key
}

// quoteName returns name as a quoted identifier.
func quoteName(name, quote string) string {
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}
