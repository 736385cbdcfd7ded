package sqlplan

import (
	"database/sql/driver"
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// dependency is what one table reference contributes to a query's result.
type dependency struct {
	table        *catalog.Table
	columns      columns        // those that it reads; nil means all
	restrictions []*restriction // each holds for every row that matters; the most selective first
	isPinned     bool           // at most one of its rows matters, so their scan order does not
}

// ReadTags returns the tags on which a result of rowCount rows depends. Before the count is known, pass -1.
func (p *Plan) ReadTags(args []driver.NamedValue, rowCount int) []string {
	tags := []string{p.Catalog.EverythingTag()}
	for _, d := range p.dependencies {
		tags = d.appendTags(tags, p, bindings{p.Script, args}, rowCount)
	}
	return tags
}

// ByKey reports whether, with these arguments, the statement reads only rows that it names by primary key.
func (p *Plan) ByKey(args []driver.NamedValue) bool {
	if len(p.dependencies) != 1 {
		return false
	}
	index, _ := p.dependencies[0].chooseIndex(bindings{p.Script, args})
	return index != nil && index.IsPrimary()
}

// chooseIndex returns the first restriction whose values are known, or a nil index.
func (d dependency) chooseIndex(b bindings) (*catalog.Index, valueSet) {
	for _, r := range d.restrictions {
		if values := r.resolve(b); !values.unknown {
			return r.index, values
		}
	}
	return nil, valueSet{}
}

// findTagColumns returns the columns on which a result of rowCount rows depends, or nil for all.
func (d dependency) findTagColumns(p *Plan, values valueSet, rowCount int) columns {
	if len(values.keys) > 1 && len(values.keys)*len(d.columns) > maxValueTags || !d.isPinned && p.exposesHeapOrder(rowCount) {
		return nil
	}
	return d.columns
}

// appendTags appends tags of which every relevant write invalidates at least one. See rowChange.appendColumnTags.
func (d dependency) appendTags(tags []string, p *Plan, b bindings, rowCount int) []string {
	index, values := d.chooseIndex(b)
	t, read := d.table.Tags, d.findTagColumns(p, values, rowCount)
	byKey := index != nil && index.IsPrimary()
	foundAllKeys := byKey && p.Script.RowWise && rowCount == values.operandCount // so no insert can add to the result

	var tagColumns []string
	switch {
	case read != nil:
		tagColumns = append(slices.Clip(read), catalog.AllColumns)
	case index == nil:
		return append(tags, t.Any)
	case byKey:
		for key := range values.keys {
			tags = append(tags, t.Row(key))
		}
		if foundAllKeys {
			return append(tags, t.Existing)
		}
		return append(tags, t.Unnamed)
	default:
		tagColumns = []string{catalog.AnyColumn}
	}
	if !foundAllKeys {
		tagColumns = append(tagColumns, catalog.InsertedRow)
	}
	tags = append(append(tags, t.Unspecified), t.ReaderLayout...)
	for _, column := range tagColumns {
		if index == nil {
			tags = append(tags, t.Column(column))
			continue
		}
		tags = append(tags, t.UnknownValue(index, column))
		for key := range values.keys {
			tags = append(tags, t.Value(index, key, column))
		}
	}
	return tags
}

// exposesHeapOrder reports whether the result shows the physical order of rows, which in PostgreSQL any update changes.
func (p *Plan) exposesHeapOrder(rowCount int) bool {
	s := p.Script.Structure
	return p.Catalog.Engine == sqltext.Postgres && s != nil && (s.UsesRowOrder || !s.Sorted && (rowCount < 0 || rowCount > 1))
}

// findDependencies returns a dependency for each table reference of the query.
// A table that is read in any way that is not understood gets one on all its rows and columns.
func (w *walker) findDependencies() (dependencies []dependency) {
	structure := w.Script.Structure
	if structure != nil {
		graph := newJoinGraph(structure, w.resolveSource)
		for _, block := range structure.Blocks {
			for _, source := range block.Sources {
				if t := graph.tables[source]; t != nil && !w.readIndirectly[t] {
					d := dependency{table: t, restrictions: graph.findRestrictions(source), isPinned: graph.isPinned(source)}
					if d.columns = w.findReadColumns(t, source, block); !d.isPinned {
						d.columns = addSortColumns(d.columns, t)
					}
					dependencies = append(dependencies, d)
				}
			}
		}
	}
	for _, t := range w.Reads {
		if structure == nil || w.readIndirectly[t] {
			dependencies = append(dependencies, dependency{table: t})
		}
	}
	return dependencies
}

// resolveSource returns the base table that source certainly names. Otherwise it marks each candidate as read indirectly.
func (w *walker) resolveSource(source *sqltext.Source) *catalog.Table {
	candidates := w.Catalog.Find(source.Table, w.scope.Path)
	mayBeCTE := source.Table.Schema == "" && slices.Contains(w.Script.Derived, source.Table.Name)
	if len(candidates) == 1 && !candidates[0].View && !mayBeCTE {
		return candidates[0]
	}
	for _, t := range candidates {
		w.readIndirectly[t] = true
	}
	return nil
}

// systemColumns can be read without being in the catalog, and change when other columns do.
var systemColumns = sqltext.WordSet("xmin cmin tableoid")

// findReadColumns returns the columns of t that the query may read through source, or nil for all.
func (w *walker) findReadColumns(t *catalog.Table, source *sqltext.Source, block *sqltext.Block) columns {
	if block.SelectsAll || t.HasUntrackedColumns || len(t.Definitions) > 0 {
		return nil
	}
	read := columns{}
	for reference := range w.Script.Structure.References {
		qualifier, name := reference.Schema, reference.Name
		_, isColumn := t.Attributes[name]
		switch isWholeRow := name == source.Alias && w.Catalog.Engine == sqltext.Postgres; {
		case qualifier != "" && qualifier != source.Alias:
		case qualifier == "" && isWholeRow:
			return nil
		case isColumn:
			read = append(read, name)
		case qualifier != "", systemColumns[name], isRowID(name), !catalog.IsPlainName(name): // t.*, or t.function
			return nil
		}
	}
	slices.Sort(read)
	return slices.Compact(read)
}

// addSortColumns adds the columns of each index that may serve a scan of read, since they decide the order of ties.
func addSortColumns(read columns, t *catalog.Table) columns {
	if read == nil {
		return nil
	}
	anyIndexCovers := !slices.ContainsFunc(read, func(name string) bool { return !(columns{name}).touchesKey(t) })
	extended := slices.Clone(read)
	for _, index := range t.IndexDefinitions {
		if anyIndexCovers || read.overlaps(index.Columns) {
			extended = append(extended, index.Columns...)
		}
	}
	slices.Sort(extended)
	return slices.Compact(extended)
}
