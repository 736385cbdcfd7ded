package sqlplan

import (
	"maps"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	// MaxRows is the number of primary keys that one change names. Beyond it they count as unknown.
	MaxRows = 1000

	maxIndexValues = 100 // the same for any other index
	maxValueTags   = 256 // values times columns, for one index; beyond it, all columns count
	maxRowChanges  = 256 // distinct column sets in one Changes; beyond it, whole tables count
)

// Changes collects what must be invalidated, in memory that does not grow with the number of rows.
// The zero value is empty.
type Changes struct {
	tags map[string]bool
	rows map[rowChangeKey]*rowChange
}

type rowChangeKey struct {
	table   *catalog.Table
	columns string
}

// rowChange is a set of rows in which the same columns changed.
type rowChange struct {
	columns []string   // or one of catalog.InsertedRow and catalog.AllColumns
	values  []valueSet // the rows' old and new values, for each of the table's Indexes
}

// Empty reports whether there is nothing to invalidate.
func (c *Changes) Empty() bool { return len(c.tags) == 0 }

func (c *Changes) add(tags ...string) {
	if c.tags == nil {
		c.tags = map[string]bool{}
	}
	for _, tag := range tags {
		c.tags[tag] = true
	}
}

// AddRow records that op changed one row of t, given its image before, after, or both.
// For an update, changed lists the columns; nil means all.
func (c *Changes) AddRow(t *catalog.Table, op sqltext.Op, changed []string, images ...RowImage) {
	c.addRows(t, toTagColumns(op, changed), func(i int) valueSet { return collectValues(t.Indexes[i], images) })
}

// toTagColumns returns the column part of the tags that op invalidates.
func toTagColumns(op sqltext.Op, changed columns) []string {
	switch {
	case op == sqltext.Insert:
		return []string{catalog.InsertedRow}
	case op != sqltext.Update, changed == nil:
		return []string{catalog.AllColumns}
	}
	return slices.Compact(slices.Sorted(slices.Values(changed)))
}

// addRows records a change to tagColumns in the rows that have getValues(i) in t.Indexes[i].
func (c *Changes) addRows(t *catalog.Table, tagColumns []string, getValues func(i int) valueSet) {
	key := rowChangeKey{t, strings.Join(tagColumns, "\x00")}
	change := c.rows[key]
	if change == nil {
		if len(c.rows) >= maxRowChanges {
			c.Table(t)
			return
		}
		if c.rows == nil {
			c.rows = map[rowChangeKey]*rowChange{}
		}
		change = &rowChange{columns: tagColumns, values: make([]valueSet, len(t.Indexes))}
		c.rows[key] = change
		c.add(t.Tags.Any)
	}
	for i, index := range t.Indexes {
		values, limit := &change.values[i], maxIndexValues
		if values.unknown {
			continue
		}
		if index.IsPrimary() {
			limit = MaxRows
		}
		if values.merge(getValues(i)); len(values.keys) > limit {
			*values = unknownValues
		}
	}
}

// Table notes that any row of t may have changed in any way.
func (c *Changes) Table(t *catalog.Table) {
	c.add(t.Tags.Any, t.Tags.Existing, t.Tags.Unnamed, t.Tags.Unspecified)
}

// Everything notes that any table may have changed.
func (c *Changes) Everything(cat *catalog.Catalog) {
	c.add(cat.EverythingTag())
	for _, t := range cat.Tables { // a typed cache has its table's tag alone
		if !t.View {
			c.add(t.Tags.Unnamed)
		}
	}
}

// HasEverything reports whether Everything has been noted.
func (c *Changes) HasEverything(cat *catalog.Catalog) bool { return c.tags[cat.EverythingTag()] }

// Schema notes that definitions may have changed, and with them any table.
func (c *Changes) Schema(cat *catalog.Catalog) {
	c.add(cat.SchemaTag())
	c.Everything(cat)
}

// Merge adds other to c.
func (c *Changes) Merge(other *Changes) {
	for tag := range other.tags {
		c.add(tag)
	}
	for key, change := range other.rows {
		c.addRows(key.table, change.columns, func(i int) valueSet { return change.values[i] })
	}
}

// Tags returns the tags to invalidate.
func (c *Changes) Tags() []string {
	tags := slices.Collect(maps.Keys(c.tags))
	for key, change := range c.rows {
		if !c.tags[key.table.Tags.Unspecified] {
			tags = change.appendColumnTags(change.appendRowTags(tags, key.table), key.table)
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

func (r *rowChange) isInsert() bool { return slices.Contains(r.columns, catalog.InsertedRow) }

// appendRowTags appends the tags on which typed caches, and reads of whole rows by primary key, depend.
func (r *rowChange) appendRowTags(tags []string, t *catalog.Table) []string {
	if len(t.Key) == 0 || r.values[0].unknown {
		if r.isInsert() {
			return append(tags, t.Tags.Unnamed)
		}
		return append(tags, t.Tags.Unnamed, t.Tags.Existing)
	}
	for key := range r.values[0].keys {
		tags = append(tags, t.Tags.Row(key))
	}
	if slices.ContainsFunc(t.Key, catalog.KeyColumn.Collated) {
		tags = append(tags, t.Tags.Row(catalog.OtherKeys))
	}
	return tags
}

// appendColumnTags appends the tags on which all other reads depend. See dependency.appendTags.
func (r *rowChange) appendColumnTags(tags []string, t *catalog.Table) []string {
	tags = append(tags, t.Tags.WriterLayout...)
	for _, column := range r.columns {
		tags = append(tags, t.Tags.Column(column))
	}
	for i, index := range t.Indexes {
		values, tagColumns := r.values[i], slices.Clip(r.columns)
		if len(tagColumns) > 1 && len(values.keys)*len(tagColumns) > maxValueTags {
			tagColumns = []string{catalog.AllColumns}
		}
		if !r.isInsert() && !index.IsPrimary() {
			tagColumns = append(tagColumns, catalog.AnyColumn)
		}
		for _, column := range tagColumns {
			if values.unknown {
				tags = append(tags, t.Tags.UnknownValue(index, column))
			}
			for key := range values.keys {
				tags = append(tags, t.Tags.Value(index, key, column))
			}
		}
	}
	return tags
}
