package sqlplan

import (
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// sourceColumn is a column of one table reference. The zero value is a name that could not be resolved.
type sourceColumn struct {
	source *sqltext.Source
	name   string
}

// joinGraph carries equalities with constants across the equalities between columns.
//
// A condition in WHERE or an inner join holds for every result row, so it restricts both its sides. One in a left
// join restricts only the joined table, and one in a subquery only the subquery's tables.
type joinGraph struct {
	tables    map[*sqltext.Source]*catalog.Table // nil for a view, subquery or CTE
	constants map[sourceColumn][]sqltext.Operand // rows in which the column equals none of them do not matter
	edges     map[sourceColumn][]sourceColumn    // the columns that inherit a column's constants
	fixed     map[sourceColumn]bool              // it has the same value in all the rows that matter
}

func newJoinGraph(structure *sqltext.Structure, resolve func(*sqltext.Source) *catalog.Table) *joinGraph {
	g := &joinGraph{
		tables: map[*sqltext.Source]*catalog.Table{}, constants: map[sourceColumn][]sqltext.Operand{},
		edges: map[sourceColumn][]sourceColumn{}, fixed: map[sourceColumn]bool{},
	}
	for _, block := range structure.Blocks {
		for _, source := range block.Sources {
			g.tables[source] = resolve(source)
		}
	}
	var queue []sourceColumn // in the order of the text, so that the outcome is deterministic
	for _, block := range structure.Blocks {
		queue = append(queue, g.addTerms(block.Where, block, block.Sources)...)
		for i, source := range block.Sources {
			targets := block.Sources
			if source.LeftJoin {
				targets = targets[i : i+1]
			}
			queue = append(queue, g.addTerms(source.On, block, targets)...)
			for _, name := range source.Using {
				left := g.resolveColumn(sqltext.Name{Name: name}, &sqltext.Block{Sources: block.Sources[:i]})
				g.addEquality(left, sourceColumn{source, name}, block, targets)
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, to := range g.edges[queue[0]] {
			if g.constants[to] == nil {
				g.constants[to] = g.constants[queue[0]]
				queue = append(queue, to)
			}
		}
	}
	for g.propagateFixedColumns() {
	}
	return g
}

// propagateFixedColumns marks the columns that equal a fixed column, or any column of a pinned source.
// It reports whether it marked any.
func (g *joinGraph) propagateFixedColumns() (changed bool) {
	for from, columns := range g.edges {
		if g.fixed[from] || g.isPinned(from.source) {
			for _, to := range columns {
				changed, g.fixed[to] = changed || !g.fixed[to], true
			}
		}
	}
	return changed
}

// addTerms adds terms of block that may restrict the sources in targets. It returns the columns that got constants.
func (g *joinGraph) addTerms(terms []sqltext.Term, block *sqltext.Block, targets []*sqltext.Source) (restricted []sourceColumn) {
	for _, term := range terms {
		column := g.resolveColumn(sqltext.Name{Schema: term.Qualifier, Name: term.Column}, block)
		switch {
		case len(term.Values) == 1 && term.Values[0].Kind == sqltext.Column:
			other := g.resolveColumn(sqltext.Name{Schema: term.Values[0].Qualifier, Name: term.Values[0].Text}, block)
			g.addEquality(column, other, block, targets)
		case term.IsConstant() && slices.Contains(targets, column.source) && g.constants[column] == nil:
			g.constants[column] = term.Values
			g.fixed[column] = g.fixed[column] || len(term.Values) == 1 && !term.Values[0].IsArray
			restricted = append(restricted, column)
		}
	}
	return restricted
}

func (g *joinGraph) addEquality(a, b sourceColumn, block *sqltext.Block, targets []*sqltext.Source) {
	if g.tables[a.source] == nil || g.tables[b.source] == nil {
		return
	}
	comparesExactly := g.tables[a.source].Attributes[a.name].ComparesExactlyWith(g.tables[b.source].Attributes[b.name])
	for _, edge := range [][2]sourceColumn{{a, b}, {b, a}} {
		from, to := edge[0], edge[1]
		if !slices.Contains(targets, to.source) {
			continue
		}
		inScope := slices.Contains(block.Sources, from.source) || block.Correlated && slices.Contains(block.Parent.Sources, from.source)
		if comparesExactly && inScope {
			g.edges[from] = append(g.edges[from], to)
		}
	}
}

// resolveColumn returns the column that reference means in block. To be independent of each engine's rules for
// scope and letter case, it requires that only one source in block and all its ancestors can be meant.
func (g *joinGraph) resolveColumn(reference sqltext.Name, block *sqltext.Block) sourceColumn {
	var candidates []*sqltext.Source
	for ; block != nil; block = block.Parent {
		for _, source := range block.Sources {
			mayHaveColumn := g.tables[source] == nil || g.hasColumn(source, reference.Name)
			isMerged := slices.Contains(source.Using, reference.Name) // the name then means the left side's column
			if reference.Schema == "" && mayHaveColumn && !isMerged || reference.Schema != "" && reference.Schema == source.Alias {
				candidates = append(candidates, source)
			}
		}
	}
	if len(candidates) != 1 || g.tables[candidates[0]] == nil || !g.hasColumn(candidates[0], reference.Name) {
		return sourceColumn{}
	}
	return sourceColumn{candidates[0], reference.Name}
}

func (g *joinGraph) hasColumn(source *sqltext.Source, name string) bool {
	_, ok := g.tables[source].Attributes[name]
	return ok
}

// findRestrictions returns the restrictions on source, the most selective first.
func (g *joinGraph) findRestrictions(source *sqltext.Source) []*restriction {
	var preferred, others []*restriction
	for _, index := range g.tables[source].Indexes {
		switch r := newRestriction(index, func(name string) []sqltext.Operand { return g.constants[sourceColumn{source, name}] }); {
		case r == nil:
		case index.Unique, r.operands[0][0].Kind == sqltext.Parameter: // a literal is usually a flag or a status
			preferred = append(preferred, r)
		default:
			others = append(others, r)
		}
	}
	return append(preferred, others...)
}

// isPinned reports whether at most one row of source matters in the whole query. A join on its unique key is not
// enough, since the planner may scan either side first, and then returns the rows in that side's order.
func (g *joinGraph) isPinned(source *sqltext.Source) bool {
	return slices.ContainsFunc(g.tables[source].Indexes, func(index *catalog.Index) bool {
		return index.Unique && !slices.ContainsFunc(index.Columns, func(k catalog.KeyColumn) bool { return !g.fixed[sourceColumn{source, k.Name}] })
	})
}
