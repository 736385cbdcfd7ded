package feed

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// decoder reads the output of PostgreSQL's test_decoding plugin, in which a transaction is:
//
//	BEGIN 529
//	table public.film: INSERT: id[integer]:1 title[text]:'It''s'
//	table public.film: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 title[text]:null
//	table public.film, public."Cast": TRUNCATE: (no-flags)
//	COMMIT 529
//
// What triggers and foreign keys do is in it too.
type decoder struct {
	in      *inbox
	recoded bool // the log is in the database's encoding, in which text beyond ASCII may differ from what clients send
	changes int  // in this transaction
}

type field struct {
	column, value string
	isNull        bool
	isUnchanged   bool // the value is left out, because it is large and the update kept it
}

// tuple is the fields of one row image.
type tuple []field

func (t tuple) findField(column string) (field, bool) {
	for _, f := range t {
		if f.column == column {
			return f, true
		}
	}
	return field{}, false
}

// errUnreadable does not quote the line, which holds users' data.
var errUnreadable = errors.New("a line of test_decoding's output is not understood")

func (d *decoder) line(line string) error {
	switch kind, rest, _ := strings.Cut(line, " "); kind {
	case "BEGIN", "message:":
		return nil
	case "COMMIT":
		xid, err := strconv.ParseUint(rest, 10, 32)
		if err != nil {
			return errUnreadable
		}
		d.in.open.suspect = d.in.open.suspect || d.changes == 0 // that is how DDL looks
		d.in.post(commit{xid: uint32(xid)})
		d.changes = 0
		return nil
	case "table":
		d.changes++
		return d.change(rest)
	}
	return errUnreadable
}

func (d *decoder) change(s string) error {
	var tables []*catalog.Table
	for more := true; more; s, more = strings.CutPrefix(s, ", ") {
		var n sqltext.Name
		n.Schema, s = identifier(s)
		n.Name, s = identifier(strings.TrimPrefix(s, "."))
		if d.unreadable(n.String()) {
			d.in.open.Everything(d.in.current())
		}
		if t := d.in.table(n); t != nil {
			tables = append(tables, t)
		}
	}
	action, s, ok := strings.Cut(strings.TrimPrefix(s, ": "), ":")
	if !ok {
		return errUnreadable
	}
	for _, t := range tables {
		if action == "TRUNCATE" || s == " (no-tuple-data)" {
			d.in.open.Table(t)
			continue
		}
		if err := d.addRow(t, action, s); err != nil {
			return err
		}
	}
	return nil
}

// addRow records the change that text describes. The old row is logged whole only under REPLICA IDENTITY FULL.
// Otherwise a delete has the old key, and an update has that only if it changed.
func (d *decoder) addRow(t *catalog.Table, action, text string) error {
	text, hasOldKey := strings.CutPrefix(text, " old-key:")
	first, rest, ok := parseTuple(text)
	second := first
	if ok && hasOldKey {
		second, _, ok = parseTuple(strings.TrimPrefix(rest, " new-tuple:"))
	}
	if !ok {
		return errUnreadable
	}
	isKeyColumn := func(name string) bool {
		return slices.ContainsFunc(t.Key, func(k catalog.KeyColumn) bool { return k.Name == name })
	}
	isWhole := len(t.Key) > 0 && slices.ContainsFunc(first, func(f field) bool { return !isKeyColumn(f.column) })
	switch {
	case action == "INSERT":
		d.in.open.AddRow(t, sqltext.Insert, nil, d.newImage(first, false))
	case action == "DELETE":
		d.in.open.AddRow(t, sqltext.Delete, nil, d.newImage(first, isWhole))
	case hasOldKey && isWhole:
		changed := append([]string{}, t.SelfUpdating...)
		for i, f := range second {
			old, found := first.findField(f.column)
			if f.isUnchanged {
				second[i] = old
			} else if found && old != f || !found && !f.isNull {
				changed = append(changed, f.column)
			}
		}
		d.in.open.AddRow(t, sqltext.Update, changed, d.newImage(first, true), d.newImage(second, false))
	default:
		oldKey := slices.DeleteFunc(slices.Clone(first), func(f field) bool { return !isKeyColumn(f.column) })
		d.in.open.AddRow(t, sqltext.Update, nil, d.newImage(oldKey, false), d.newImage(second, false))
	}
	return nil
}

func (d *decoder) unreadable(s string) bool {
	return d.recoded && strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII })
}

// newImage returns the values of row. If omitsNulls is true, a column that row lacks is NULL.
func (d *decoder) newImage(row tuple, omitsNulls bool) sqlplan.RowImage {
	return func(k catalog.KeyColumn) sqlplan.Value {
		switch f, found := row.findField(k.Name); {
		case f.isNull, !found && omitsNulls:
			return sqlplan.Null
		case !found, f.isUnchanged, d.unreadable(f.value):
			return sqlplan.Value{}
		default:
			return sqlplan.NewValue(k.CanonicalOutput(f.value))
		}
	}
}

// parseTuple reads the fields of one row.
func parseTuple(s string) (row tuple, rest string, ok bool) {
	for s != "" && !strings.HasPrefix(s, " new-tuple:") {
		var f field
		f.column, s = identifier(s[1:])
		for !strings.HasPrefix(s, "]:") { // the type, which may hold quoted names and brackets
			switch {
			case s == "":
				return nil, "", false
			case s[0] == '"':
				_, s = unquote(s)
			default:
				s = s[1:]
			}
		}
		if s = s[len("]:"):]; strings.HasPrefix(s, "'") {
			f.value, s = unquote(s)
		} else {
			f.value, _, _ = strings.Cut(s, " ")
			s, f.isNull, f.isUnchanged = s[len(f.value):], f.value == "null", f.value == "unchanged-toast-datum"
		}
		row = append(row, f)
	}
	return row, s, true
}

// identifier reads a name, quoted or not, and returns it in lower case.
func identifier(s string) (name, rest string) {
	if strings.HasPrefix(s, `"`) {
		name, rest = unquote(s)
		return strings.ToLower(name), rest
	}
	if end := strings.IndexAny(s, ".,:["); end >= 0 {
		return s[:end], s[end:]
	}
	return s, ""
}

// unquote reads the text that s's first byte opens, in which that byte is doubled.
func unquote(s string) (text, rest string) {
	quote := s[:1]
	for end := 1; ; end++ {
		next := strings.Index(s[end:], quote)
		if next < 0 {
			return s[1:], ""
		}
		if end += next + 1; !strings.HasPrefix(s[end:], quote) {
			return strings.ReplaceAll(s[1:end-1], quote+quote, quote), s[end:]
		}
	}
}
