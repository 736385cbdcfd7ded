package sqltext

import (
	"encoding/binary"
	"strings"
)

// Len is the length of the script's text.
func (s *Script) Len() int { return len(s.text) }

// Mentions reports whether a name or an operator may stand in the script. Every script mentions "".
func (s *Script) Mentions(name string) bool {
	name, _, _ = strings.Cut(lowerASCII(name), `"`) // which the text would have doubled
	if name == "" {
		return true
	}
	for from := 0; ; from++ {
		i := strings.Index(s.text[from:], name)
		if i < 0 {
			return false
		}
		from += i
		end := from + len(name)
		continues := from > 0 && isLetter(s.text[from-1]) || end < len(s.text) && isLetter(s.text[end])
		if !continues || !isLetter(name[0]) {
			return true
		}
	}
}

// LooksBack reports whether MySQL text asks about the statement before it: its rows, warnings or errors.
func LooksBack(sql string) bool {
	if !mayLookBack(sql) {
		return false
	}
	l := lex(sql, Syntax{Engine: MySQL, Backslashes: true})
	defer l.release()
	ts := tokens(l.tokens)
	for i, t := range ts {
		switch {
		case t.isAny("found_rows", "row_count") && ts.at(i+1).kind == group,
			t.text == "@warning_count", t.text == "@error_count",
			t.isAny("warning_count", "error_count") && ts.at(i-2).kind == variable, // @@session.error_count
			t.isAny("warnings", "errors") && ts[0].is("show") && (i == 1 || ts[1].is("count")),
			t.is("diagnostics") && ts[0].is("get"):
			return true
		}
	}
	return false
}

// mayLookBack looks for four letters of each word that LooksBack knows. It runs for every statement that is sent.
func mayLookBack(sql string) bool {
	var last uint32 // four bytes, folded so that case is lost and '_' is 0x7f
	for i := range len(sql) {
		switch last = last<<8 | uint32(sql[i]|0x20); last {
		case 'd'<<24 | 0x7f<<16 | 'r'<<8 | 'o', 'w'<<24 | 0x7f<<16 | 'c'<<8 | 'o', // found_rows, row_count
			'w'<<24 | 'a'<<16 | 'r'<<8 | 'n', 'e'<<24 | 'r'<<16 | 'r'<<8 | 'o', 'd'<<24 | 'i'<<16 | 'a'<<8 | 'g':
			return true
		}
	}
	return false
}

// Shape returns text that is equal for two statements only if they differ at most in their numbers and strings,
// and Parse finds the same in both, apart from their values. It returns "" if it cannot tell.
func Shape(sql string, syntax Syntax) string {
	if syntax.Engine == SQLite { // which takes strings for names
		return ""
	}
	l := lex(sql, syntax)
	defer l.release()
	if l.fault != "" || l.conditional {
		return ""
	}
	shape := make([]byte, 0, 512)
	for _, t := range l.tokens {
		shape = append(shape, byte(t.kind))
		switch {
		case t.kind == group:
			shape = binary.AppendUvarint(shape, uint64(t.n))
		case t.kind == text || t.kind == escapedText:
			if NamesTime(t.text, syntax.Engine) {
				return ""
			}
		case t.kind != number:
			shape = append(binary.AppendUvarint(shape, uint64(len(t.text))), t.text...)
		}
	}
	return string(shape)
}

// ParseName reads one name, which may be quoted or have a schema.
func ParseName(s string) (Name, bool) {
	l := lex(s, Syntax{Engine: MySQL, ANSIQuotes: true})
	n, next := tokens(l.tokens).name(0)
	return n, l.fault == "" && next == len(l.tokens) && n.Name != ""
}

// WordSet returns the set of some words that spaces separate.
func WordSet(words string) map[string]bool {
	set := map[string]bool{}
	for w := range strings.FieldsSeq(words) {
		set[w] = true
	}
	return set
}
