package rfc9111

import (
	"net/http"
	"strings"
	"time"
)

// Layouts of an HTTP date. They match upper-case text, since time.Parse folds the case of names but not of "GMT".
var dateLayouts = [...]string{http.TimeFormat, rfc850, time.ANSIC}

const rfc850 = "Monday, 02-Jan-06 15:04:05 GMT"

// Date reads a field that holds one HTTP date, in any letter case. It is stricter than http.ParseTime, which takes
// other zones, doubled spaces and one-digit hours: a malformed Expires has to mean "expired".
func Date(lines []string) (time.Time, bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(lines[0])
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		// Only the day's name may disagree with the date; nothing reads it.
		_, got, _ := strings.Cut(text, " ")
		_, want, _ := strings.Cut(t.Format(layout), " ")
		return t, strings.EqualFold(got, want) || layout == time.ANSIC && len(text) == len(layout)
	}
	return time.Time{}, false
}
