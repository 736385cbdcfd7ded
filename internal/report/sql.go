package report

import "time"

// SQL is what one handle of sqlcache or pgxcache has executed.
type SQL struct {
	Statements []Statement // the most frequent
	Tables     []string    // the catalog.Tags.Unnamed of each table in its catalogs
}

// Statement counts the executions of all statements that differ only in their values.
type Statement struct {
	Text string // normalized, without values

	Hits, Misses, Uncached, Writes uint64
	SavedTime                      time.Duration // what the database took for the results that hits returned
	Reason                         string        // the most frequent cause of Uncached

	// Tags has the tags that a read depends on or that a write has invalidated in the last five to ten minutes,
	// with the estimated number of executions for each.
	Tags map[TagClass]uint64
}

// CountCalls returns the number of executions.
func (s *Statement) CountCalls() uint64 { return s.Hits + s.Misses + s.Uncached + s.Writes }

// TagClass is a hash of a tag without its row's value. The lowest bit is set if the tag had a value.
type TagClass uint32

// HasValue reports whether the tags of class c apply only to the rows with some value.
func (c TagClass) HasValue() bool { return c&1 != 0 }
