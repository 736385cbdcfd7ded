package admin

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/cache/keytext"
)

var (
	stringKeys, _ = keytext.For[string]() // strings are always accepted

	integer     = regexp.MustCompile(`^(?:0|-?[1-9][0-9]*)$`)
	hexDigit    = regexp.MustCompile(`[1-9a-f]`)
	hexadecimal = regexp.MustCompile(`^(?:[0-9A-Fa-f]{2}|-){8,}$`)
	fields      = regexp.MustCompile(`^[\pL\pN_.]+=[^,]*(?:, ?[\pL\pN_.]+=[^,]*)+$`)
)

// spellings returns the texts that a typed key may stand for, likeliest first. The key's type is not
// known here, and an invalidation that took the wrong one would succeed and do nothing.
func spellings(typed string) []string {
	var all []string
	add := func(text string) {
		if !slices.Contains(all, text) {
			all = append(all, text)
		}
	}
	for _, text := range readings(typed) {
		// As a string key. It differs from the text only by escapes.
		add(string(stringKeys.Append(nil, text)))
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f || r == '{' || r == '}' }) {
			continue // no key is spelled with these
		}
		add(text) // as Redis and the dashboard spell it
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			add(strconv.FormatInt(n, 10))
		} else if hexadecimal.MatchString(text) {
			add(strings.ToLower(text))
		} else if fields.MatchString(text) {
			add(sortFields(text))
		}
	}
	return all
}

// fits reports whether text is spelled like a key of the type whose zero value has the text zero.
func fits(text, zero string) bool {
	switch {
	case zero == "":
		_, ok := stringKeys.Parse(text)
		return ok
	case zero == "0":
		return integer.MatchString(text)
	case zero == "false":
		return text == "true" || text == "false"
	case !strings.Contains(zero, "="):
		return hexDigit.ReplaceAllString(text, "0") == zero
	}
	return slices.EqualFunc(strings.Split(text, ","), strings.Split(zero, ","), func(field, zeroField string) bool {
		label, zero, _ := strings.Cut(zeroField, "=")
		value, ok := strings.CutPrefix(field, label+"=")
		return ok && fits(strings.ReplaceAll(value, "%2C", ","), zero)
	})
}

// readings returns text as it is, without the space around it, without the separators of a spreadsheet's
// empty columns, and without its quotes and escapes.
func readings(text string) []string {
	trimmed := strings.TrimSpace(text)
	cell := cmp.Or(strings.Trim(trimmed, ",; \t"), trimmed)
	all := []string{text, trimmed, cell}
	if unquoted, err := strconv.Unquote(cell); err == nil {
		all = append(all, unquoted)
	} else if strings.Contains(text, `\x`) { // as the dashboard shows a control character
		if unescaped, err := strconv.Unquote(`"` + trimmed + `"`); err == nil {
			all = append(all, unescaped)
		}
	}
	return slices.Compact(all)
}

// sortFields puts a struct's fields in the order of its key.
func sortFields(text string) string {
	parts := strings.Split(text, ",")
	for i := range parts {
		parts[i] = strings.TrimPrefix(parts[i], " ")
	}
	label := func(part string) string { return part[:strings.IndexByte(part, '=')+1] }
	slices.SortFunc(parts, func(a, b string) int { return strings.Compare(label(a), label(b)) })
	return strings.Join(parts, ",")
}
