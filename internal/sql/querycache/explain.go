package querycache

import (
	"context"
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
)

// Explanation has the fields of sqlcache.Explanation, which documents them and converts from it.
type Explanation struct {
	Cached      bool
	Reason      string
	ByKey       bool
	Reads       []string
	Writes      []string
	DependsOn   []string
	Invalidates []string
	Everything  string
}

// Explain implements sqlcache.Explain.
func (c *Conn) Explain(ctx context.Context, r Request) (Explanation, error) {
	r.Refusal = r.findRefusal(ctx)
	s, err := c.plan(ctx, r)
	if err != nil {
		return Explanation{}, err
	}
	e := Explanation{Reason: c.findRefusal(s.plan, &r), Reads: listTableNames(s.Reads), Writes: listTableNames(s.Written), Everything: s.Unbounded}
	if _, ok := s.keyOf(r); !ok && e.Reason == "" {
		e.Reason = reasonArgument
	}
	args := r.Args
	if len(args) == 0 {
		args = s.MakePlaceholders()
	}
	e.Cached = e.Reason == ""
	e.ByKey = e.Cached && s.ByKey(args)
	if s.onlyReads() {
		e.DependsOn = s.DescribeDependencies(args)
	} else if e.Everything == "" {
		e.Invalidates = s.DescribeChanges(args)
	}
	return e, nil
}

func listTableNames(tables []*catalog.Table) (names []string) {
	for _, t := range tables {
		names = append(names, t.String())
	}
	slices.Sort(names)
	return names
}
