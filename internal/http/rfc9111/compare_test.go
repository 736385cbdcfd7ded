package rfc9111

import (
	"net/http"
	"slices"
	"testing"
)

// newTestRender returns a render of 12:00:00, which is Unix time 1800014400.
func newTestRender(body string) Render {
	return NewRender(http.StatusOK, http.Header{"Date": {"Fri, 15 Jan 2027 12:00:00 GMT"}}, body)
}

func TestCompareRenders(t *testing.T) {
	for _, c := range []struct {
		earlier, later string
		isEqual        bool
		counterValues  []int
	}{
		{"page", "page", true, nil},
		{"page", "page ", false, nil},
		{"at 2027-01-15T12:00:00.91Z.", "at 2027-01-15T12:00:01.2Z.", true, nil},
		{"time:17:29:59.", "time:17:30:00.", true, nil},
		{"at 11:59", "at 12:00", true, nil},
		{"at 12:07:00", "at 12:07:01", false, nil},
		{"t1800014400999", "t1800014401000", true, nil},
		{"since 1700000000", "since 1700000001", false, nil},
		{"in 1.2ms m=+0.31", "in 980µs m=+0.4", true, nil},
		{"in 0.31 seconds", "in 0.29 seconds", true, nil},
		{"#9 of 20.", "#10 of 22.", true, []int{10, 22}},
		{"#10", "#9", false, nil},
		{"#10", "#27", false, nil},
		{"1: 5550001", "2: 5550002", false, nil},
		{"MDA0", "MDA1", false, nil},
		{"x3s", "x4s", false, nil},
		{"1.5", "1.6", false, nil},
	} {
		counters, isEqual := newTestRender(c.earlier).Compare(newTestRender(c.later))
		if isEqual != c.isEqual || !slices.EqualFunc(counters, c.counterValues, func(c Counter, value int) bool { return c.Value == value }) {
			t.Errorf("%q and %q: got %v, %v; expected %v, %v", c.earlier, c.later, counters, isEqual, c.counterValues, c.isEqual)
		}
	}
}

// Equal renders differ only in numbers and their units.
func FuzzCompareRenders(f *testing.F) {
	f.Add("a 1:.2 3ms", "a 1:.3 4 s")
	f.Fuzz(func(t *testing.T, earlier, later string) {
		removeNumbers := func(text string) []rune {
			return slices.DeleteFunc([]rune(text), func(r rune) bool { return slices.Contains([]rune(numberBytes+" nµumsecodil"), r) })
		}
		_, isEqual := newTestRender(earlier).Compare(newTestRender(later))
		if isEqual && !slices.Equal(removeNumbers(earlier), removeNumbers(later)) || !isEqual && earlier == later {
			t.Errorf("%q and %q: isEqual is %v", earlier, later, isEqual)
		}
	})
}
