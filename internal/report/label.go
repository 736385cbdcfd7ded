package report

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// wholeUpTo bounds a report, which a node writes between renewals of its lease.
	wholeUpTo = 4 << 10
	cutTo     = 512
)

var cutMark = regexp.MustCompile(`\{cut from \d+ bytes\}$`) // a key's text never holds a brace

// Label returns a key's text in a form that an operator can hand back, or else one that IsCut.
func Label(text string) string {
	if len(text) > wholeUpTo {
		return fmt.Sprintf("%s{cut from %d bytes}", strings.ToValidUTF8(text[:cutTo], ""), len(text))
	}
	return Exact(strings.Clone(text))
}

// IsCut reports whether label is only the beginning of a key, and so names none.
func IsCut(label string) bool { return strings.HasSuffix(label, "}") && cutMark.MatchString(label) }

// Exact puts text in Go's quotes if it is not UTF-8, which JSON would alter.
func Exact(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strconv.Quote(text)
}
