package rfc9111

import (
	"net/url"
	"strings"
	"testing"
)

// A query value that a page prints decoded is found, whatever its bytes.
func FuzzResponseTextRepeats(f *testing.F) {
	f.Add("Spring Sale <b>")
	f.Add("eyJpZCI6MTIzNDU2Nzh9")
	f.Fuzz(func(t *testing.T, value string) {
		if len(strings.Trim(value, `"`)) > len("false") && !NewResponseText("", nil, []byte("<p>"+value+"</p>")).Repeats(url.QueryEscape(value)) {
			t.Errorf("%q was not found", value)
		}
	})
}
