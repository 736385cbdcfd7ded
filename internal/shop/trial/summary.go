package trial

import (
	"fmt"
	"math"
	"strings"
)

// summarize says in which figures Larder did better than the plain code, and in which it did worse.
func summarize(plain, cached Outcome) string {
	var better, worse []string
	for _, figure := range []struct {
		name, unit    string
		plain, cached float64
		tolerance     float64 // as a share of the larger value
	}{
		{"stale reads", "", float64(plain.Stale), float64(cached.Stale), 0},
		{"oversold units", "", float64(plain.Oversold), float64(cached.Oversold), 0},
		{"failed requests", "", float64(plain.Failed), float64(cached.Failed), 0},
		{"database queries", "", float64(plain.Queries), float64(cached.Queries), 0.1},
		{"median latency", " ms", plain.Median, cached.Median, 0.2},
		{"p99 latency", " ms", plain.P99, cached.P99, 0.2},
		{"the slowest request", " ms", plain.Slowest, cached.Slowest, 0.2},
	} {
		if math.Abs(figure.plain-figure.cached) < max(1, figure.tolerance*max(figure.plain, figure.cached)) {
			continue
		}
		text := fmt.Sprintf("%s (%s%s against %s%[3]s)", figure.name, formatFigure(figure.cached), figure.unit, formatFigure(figure.plain))
		if figure.cached < figure.plain {
			better = append(better, text)
		} else {
			worse = append(worse, text)
		}
	}
	return "Larder did better on " + joinPhrases(better) + ". It did worse on " + joinPhrases(worse) + "."
}

func formatFigure(value float64) string {
	if value < 10 {
		return fmt.Sprintf("%.2g", value)
	}
	return fmt.Sprintf("%.0f", value)
}

func joinPhrases(phrases []string) string {
	switch last := len(phrases) - 1; last {
	case -1:
		return "nothing"
	case 0:
		return phrases[0]
	default:
		return strings.Join(phrases[:last], ", ") + " and " + phrases[last]
	}
}
