package admin

import (
	"cmp"
	"maps"
	"slices"

	"github.com/larder-go/larder/internal/report"
)

const (
	maxStatements   = 100
	maxInvalidators = 3
)

// A Statement is the SQL statements that differ only in their values, on all nodes since each one started.
type Statement struct {
	Text         string        `json:"text"`
	Calls        uint64        `json:"calls"`
	Hits         uint64        `json:"hits"`
	Uncached     uint64        `json:"uncached"` // reads that bypassed the cache
	Writes       uint64        `json:"writes"`
	SavedSeconds float64       `json:"saved_seconds"`    // of the database's time
	Reason       string        `json:"reason,omitempty"` // the most frequent cause of Uncached
	Invalidators []Invalidator `json:"invalidated_by"`
}

// An Invalidator is a write that changes what a Statement reads. Its counts are of the last five to ten minutes,
// and are estimated from samples.
type Invalidator struct {
	Text string `json:"text"`
	// AllResults counts the executions that invalidated the statement's results whatever their arguments.
	AllResults uint64 `json:"all_results"`
	// MatchingResults counts those that invalidated only the results whose arguments matched a changed row.
	MatchingResults uint64 `json:"matching_results"`
}

// mergeStatements returns the most frequent statements of a fleet.
func mergeStatements(nodes []report.Node) []Statement {
	totals := sumStatements(nodes)
	slices.SortFunc(totals, func(a, b *report.Statement) int {
		return cmp.Or(cmp.Compare(b.CountCalls(), a.CountCalls()), cmp.Compare(a.Text, b.Text))
	})
	statements := []Statement{}
	for _, total := range totals[:min(len(totals), maxStatements)] {
		statements = append(statements, Statement{
			Text: total.Text, Calls: total.CountCalls(), Hits: total.Hits, Uncached: total.Uncached, Writes: total.Writes,
			SavedSeconds: total.SavedTime.Seconds(), Reason: total.Reason, Invalidators: findInvalidators(total, totals),
		})
	}
	return statements
}

// listSQLReports returns the report of each sqlcache and pgxcache handle.
func listSQLReports(nodes []report.Node) (reports []*report.SQL) {
	for _, node := range nodes {
		for _, cache := range node.Caches {
			if cache.SQL != nil {
				reports = append(reports, cache.SQL)
			}
		}
	}
	return reports
}

// sumStatements adds up the statements that have the same text.
func sumStatements(nodes []report.Node) []*report.Statement {
	byText, maxUncached := map[string]*report.Statement{}, map[string]uint64{}
	for _, handle := range listSQLReports(nodes) {
		for _, statement := range handle.Statements {
			total := byText[statement.Text]
			if total == nil {
				total = &report.Statement{Text: statement.Text, Tags: map[report.TagClass]uint64{}}
				byText[statement.Text] = total
			}
			total.Hits += statement.Hits
			total.Misses += statement.Misses
			total.Uncached += statement.Uncached
			total.Writes += statement.Writes
			total.SavedTime += statement.SavedTime
			if statement.Uncached > maxUncached[statement.Text] {
				total.Reason, maxUncached[statement.Text] = statement.Reason, statement.Uncached
			}
			for class, count := range statement.Tags {
				total.Tags[class] += count
			}
		}
	}
	return slices.Collect(maps.Values(byText))
}

// findInvalidators returns the writes among statements that share a tag with read, the widest first.
func findInvalidators(read *report.Statement, statements []*report.Statement) []Invalidator {
	invalidators := []Invalidator{}
	for _, write := range statements {
		if write.Writes == 0 || read.Writes > 0 {
			continue
		}
		var allResults, anyResult uint64
		for class := range read.Tags {
			if anyResult = max(anyResult, write.Tags[class]); !class.HasValue() {
				allResults = max(allResults, write.Tags[class])
			}
		}
		if anyResult > 0 {
			invalidators = append(invalidators, Invalidator{Text: write.Text, AllResults: allResults, MatchingResults: anyResult - allResults})
		}
	}
	slices.SortStableFunc(invalidators, func(a, b Invalidator) int {
		return cmp.Or(cmp.Compare(b.AllResults, a.AllResults), cmp.Compare(b.MatchingResults, a.MatchingResults))
	})
	return invalidators[:min(len(invalidators), maxInvalidators)]
}
