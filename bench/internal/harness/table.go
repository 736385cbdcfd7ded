package harness

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

func writeTable(out io.Writer, w Workload, results [][]Result) {
	var extras []string
	for _, r := range slices.Concat(results...) {
		for _, e := range r.Extras {
			if !slices.Contains(extras, e.Name) {
				extras = append(extras, e.Name)
			}
		}
	}
	writeRow := func(cells ...string) { fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | ")) }
	fmt.Fprintf(out, "\n### %s (`%s`)\n\n", w.Title, w.Name)
	writeRow(append([]string{"", cmp.Or(w.Unit, "ops/s"), "range", "ratio"}, extras...)...)
	fmt.Fprintf(out, "|---|%s\n", strings.Repeat("--:|", 3+len(extras)))
	var first float64
	for i, c := range w.Contenders {
		var values []float64
		for _, r := range results[i] {
			values = append(values, r.Value)
		}
		value, spread, ratio := median(values), "", ""
		if len(values) > 1 {
			spread = number(slices.Min(values)) + " to " + number(slices.Max(values))
		}
		switch {
		case i == 0:
			first = value
		case first <= 0 || value <= 0:
		case w.LowerIsBetter:
			ratio = fmt.Sprintf("%.2fx", value/first)
		default:
			ratio = fmt.Sprintf("%.2fx", first/value)
		}
		cells := []string{c.Name, number(value), spread, ratio}
		for _, name := range extras {
			cells = append(cells, extraCell(name, results[i]))
		}
		writeRow(cells...)
	}
}

func extraCell(name string, results []Result) string {
	var values []float64
	total, sum := 0.0, false
	for _, r := range results {
		for _, e := range r.Extras {
			if e.Name == name {
				values, total, sum = append(values, e.Value), total+e.Value, e.Sum
			}
		}
	}
	switch {
	case len(values) == 0:
		return ""
	case sum:
		return number(total)
	default:
		return number(median(values))
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// number writes large values whole, with commas, and small ones to a few places.
func number(v float64) string {
	switch size := math.Abs(v); {
	case size < 1:
		return strconv.FormatFloat(math.Round(v*1000)/1000, 'f', -1, 64)
	case size < 100:
		return strconv.FormatFloat(math.Round(v*100)/100, 'f', -1, 64)
	}
	s := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
