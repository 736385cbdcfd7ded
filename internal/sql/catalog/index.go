package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// maxIndexes bounds Table.Indexes, and with it the number of tags that one write invalidates.
const maxIndexes = 9

// Index is a set of columns by whose values reads and writes are matched:
// the primary key, or one column that is part of a database index or foreign key.
type Index struct {
	Name    string // "" for the primary key, and otherwise the column's name
	Columns []KeyColumn
	Unique  bool
}

// IsPrimary reports whether i is the primary key.
func (i *Index) IsPrimary() bool { return i.Name == "" }

// IndexDefinition is an index as the database defines it, without any expressions.
type IndexDefinition struct {
	Columns []string
	Unique  bool
}

// IsPlainName reports whether the database compares name with other names as strings.ToLower does.
// MySQL may ignore accents, and PostgreSQL truncates names at 63 bytes.
func IsPlainName(name string) bool {
	return len(name) < 63 && !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
}

// addAttribute records a column. Two whose names differ only in case cannot be told apart.
func (t *Table) addAttribute(k KeyColumn) {
	if _, isDuplicate := t.Attributes[k.Name]; isDuplicate {
		k.kind, t.HasUntrackedColumns = unusable, true
	}
	if t.Attributes == nil {
		t.Attributes = map[string]KeyColumn{}
	}
	k.Position = slices.Index(t.Columns, k.Name)
	t.Attributes[k.Name] = k
	t.HasUntrackedColumns = t.HasUntrackedColumns || !IsPlainName(k.Name)
}

// buildIndexes derives Indexes and the layout tags, once the rest of t has been loaded.
func (t *Table) buildIndexes() {
	if len(t.Key) > 0 {
		t.Indexes = append(t.Indexes, &Index{Columns: t.Key, Unique: true})
	}
	secondary := map[string]*Index{}
	for _, definition := range t.IndexDefinitions {
		for _, name := range definition.Columns {
			k := t.Attributes[name]
			if k.kind == unusable || t.HasUntrackedColumns || len(t.Key) == 1 && t.Key[0].Name == name {
				continue
			}
			if secondary[name] == nil {
				secondary[name] = &Index{Name: name, Columns: []KeyColumn{k}}
				t.Indexes = append(t.Indexes, secondary[name])
			}
			secondary[name].Unique = secondary[name].Unique || definition.Unique && len(definition.Columns) == 1
		}
	}
	slices.SortFunc(t.Indexes, func(a, b *Index) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Columns[0].Position, b.Columns[0].Position))
	})
	t.Indexes = t.Indexes[:min(len(t.Indexes), maxIndexes)]

	layout := fmt.Sprint(t.SelfUpdating)
	for _, index := range t.Indexes {
		for _, k := range index.Columns {
			layout += fmt.Sprintf(" %q %q %d", index.Name, k.Name, k.kind)
		}
	}
	t.Tags.setLayout(layout)
}

// rank orders indexes by their likely selectivity, the highest first. Indexed text is often a status.
func (i *Index) rank() int {
	switch kind := i.Columns[0].kind; {
	case i.IsPrimary():
		return 0
	case i.Unique:
		return 1
	case kind == integerKey, kind == uuidKey:
		return 2
	}
	return 3
}
