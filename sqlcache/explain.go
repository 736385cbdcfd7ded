package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/querycache"
)

// Explanation says how a statement is treated outside a transaction.
type Explanation struct {
	Cached bool   // its result is cached, unless larger than 4 MiB
	Reason string // why not
	ByKey  bool   // it reads by primary key, so writes to other rows leave it cached

	Reads  []string // the tables that its result depends on, sorted
	Writes []string // the tables that it may change, sorted

	// DependsOn has, for each table of a query, the columns that it reads and the column by whose
	// value it is restricted: "public.tasks (id, title), by user_id", or "..., whole table".
	DependsOn []string

	// Invalidates has, in the same form, the columns that a write changes, and the columns in which its rows' values
	// are known. It invalidates a reader of a changed column unless that is restricted to other values in one of those.
	Invalidates []string

	// Everything, if not empty, is why it invalidates every result.
	Everything string
}

// String returns a one-line summary, followed by an indented line for each of DependsOn and Invalidates.
func (e Explanation) String() string {
	summary := "not cached: " + e.Reason
	switch {
	case e.ByKey:
		summary = "cached by primary key of " + strings.Join(e.Reads, ", ")
	case e.Cached:
		summary = "cached until a write to " + strings.Join(e.Reads, ", ")
	case e.Everything != "":
		return "invalidates everything: " + e.Everything
	case len(e.Writes) > 0:
		summary = "writes " + strings.Join(e.Writes, ", ")
	default:
		return summary
	}
	return strings.Join(slices.Concat([]string{summary}, e.DependsOn, e.Invalidates), "\n  ")
}

// Explain says whether db, which must come from [Open], caches a statement, and what it invalidates. The statement is
// not run. If args are given they are taken into account; otherwise each parameter stands for an ordinary value.
func Explain(ctx context.Context, db *sql.DB, query string, args ...any) (Explanation, error) {
	var explanation querycache.Explanation
	err := withConn(ctx, db, func(c *conn) error {
		values, err := c.convert(args)
		if err == nil {
			explanation, err = c.cache.Explain(ctx, querycache.Request{Text: query, Args: values})
		}
		return err
	})
	return Explanation(explanation), err
}

// convert prepares arguments as database/sql does.
func (c *conn) convert(args []any) ([]driver.NamedValue, error) {
	values := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		v := &values[i]
		v.Ordinal, v.Value = i+1, arg
		if named, ok := arg.(sql.NamedArg); ok {
			v.Name, v.Value = named.Name, named.Value
		}
		err := c.CheckNamedValue(v)
		if errors.Is(err, driver.ErrSkip) {
			v.Value, err = driver.DefaultParameterConverter.ConvertValue(v.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("sqlcache: argument %d: %w", i+1, err)
		}
	}
	return values, nil
}
