package sqltext

import (
	"bytes"
	"strings"
)

// maxNormalizedLength is the length in bytes at which Normalize shortens its result.
const maxNormalizedLength = 1000

// Normalize returns sql for display: in lower case, without comments, with ? for each literal or parameter,
// and with one item for each list of those. A long result keeps its start and its end.
// A double-quoted word that SQLite falls back to reading as a string counts as a name.
func Normalize(sql string, syntax Syntax) string {
	l := lex(sql, syntax)
	defer l.release()
	if l.fault != "" { // a value could be taken for a name
		return "(text that cannot be parsed)"
	}
	normalized := string(appendNormalized(make([]byte, 0, 256), l.tokens))
	if len(normalized) <= maxNormalizedLength {
		return normalized
	}
	const half = maxNormalizedLength / 2
	return strings.ToValidUTF8(normalized[:half]+" … "+normalized[len(normalized)-half:], "")
}

func appendNormalized(b []byte, ts tokens) []byte {
	var lastItem []byte // the last value or group, if only a comma has followed it
	for i := 0; i < len(ts); i = ts.after(i) {
		t, previous, separatorStart := ts[i], ts.at(i-1), len(b)
		if previous.kind == number && isNumberSuffix(t) {
			continue
		}
		if t.kind == word && isDigit(t.text[0]) { // MySQL's 0xAB
			t.kind = number
		}
		isCall := t.kind == group && previous.isName() && !previous.isAny("in", "values", "and", "or", "as", "from", "join", "on", "using", "where", "select", "exists", "not")
		if i > 0 && !isCall && !t.isAny(",", ".", "::", ";") && !previous.isAny(".", "::") {
			b = append(b, ' ')
		}
		itemStart := len(b)
		switch t.kind {
		case group:
			b = append(appendNormalized(append(b, '('), ts.inside(i)), ')')
		case text, escapedText, nameOrText, number, parameter:
			b = append(b, '?')
		default:
			if b = append(b, t.text...); !t.is(",") {
				lastItem = nil
			}
			continue
		}
		if previous.is(",") && bytes.Equal(b[itemStart:], lastItem) {
			b = b[:separatorStart-len(",")]
		} else {
			lastItem = b[itemStart:]
		}
	}
	return b
}

// isNumberSuffix reports whether t may be the rest of a number such as 1e3, 0x1f or 1_000, which the lexer splits.
func isNumberSuffix(t token) bool {
	return t.kind == word && strings.Contains("_beox", t.text[:1]) && strings.Trim(t.text[1:], "0123456789abcdef_") == ""
}
