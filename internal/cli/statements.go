package cli

import (
	"fmt"
	"io"

	"github.com/larder-go/larder/internal/admin"
)

// printStatements prints the most frequent SQL statements, each followed by why it misses.
func printStatements(w io.Writer, statements []admin.Statement) {
	const maxPrinted = 20
	var lines []string
	for _, statement := range statements[:min(len(statements), maxPrinted)] {
		hitRatio := share(float64(statement.Hits), float64(statement.Calls-statement.Writes))
		lines = append(lines, fmt.Sprintf("%d\t%s\t%s\t%s", statement.Calls, hitRatio, seconds(statement.SavedSeconds), shortenSQL(statement.Text)))
		if statement.Uncached > 0 {
			lines = append(lines, fmt.Sprintf("\t\t\t  %d not cached: %s", statement.Uncached, printable(statement.Reason)))
		}
		for _, write := range statement.Invalidators {
			lines = append(lines, fmt.Sprintf("\t\t\t  invalidated (all results %d, matching results %d) by %s", write.AllResults, write.MatchingResults, shortenSQL(write.Text)))
		}
	}
	printTable(w, "CALLS\tHITS\tTIME SAVED\tSQL STATEMENT", lines)
}

// shortenSQL keeps the start and the end of a long statement. The output of --json has more.
func shortenSQL(text string) string {
	const headLength, tailLength = 40, 80
	if runes := []rune(text); len(runes) > headLength+tailLength {
		text = string(runes[:headLength]) + " … " + string(runes[len(runes)-tailLength:])
	}
	return printable(text)
}
