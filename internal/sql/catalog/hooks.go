package catalog

import (
	"slices"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Hook is code that PostgreSQL runs although no statement names it: the function behind an operator or a cast,
// or a domain's check or default. Only the server knows an expression's type, so a hook counts wherever a value
// of its type may come up.
type Hook struct {
	Body
	operator string   // it runs only where this is written; "" if it need not be
	names    []string // of the types, relations, routines and operators that may yield its type
	tables   []*Table // those that store its type
}

// MayRun reports whether h may run in a statement that evaluates some scripts and writes some tables.
func (h *Hook) MayRun(scripts []*sqltext.Script, written []*Table) bool {
	mentioned := func(name string) bool {
		return slices.ContainsFunc(scripts, func(s *sqltext.Script) bool { return s.Mentions(name) })
	}
	isWritten := func(t *Table) bool { return slices.Contains(written, t) }
	return mentioned(h.operator) && (slices.ContainsFunc(h.names, mentioned) || slices.ContainsFunc(h.tables, isWritten))
}

// impliedOperators are those that IN, LIKE, BETWEEN, USING, ORDER BY and the like stand for.
var impliedOperators = sqltext.WordSet("= <> < > <= >= ~ !~ ~~ !~~ ~~* !~~*")

// hookList gives each hook's function or expression, its operator, and the types that it applies to. An operator
// with a symbol of its own has none, since it gives its types to the literals beside it. A function in C is,
// unless volatile, taken to be as pure as a built-in operator.
const hookList = `WITH followed AS (SELECT p.oid FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language g ON g.oid = prolang
		WHERE p.oid >= 16384 AND (lanname NOT IN ('c', 'internal') OR provolatile = 'v'))
	SELECT oprcode::oid, '', oprname::text, CASE WHEN shared THEN oprleft END, CASE WHEN shared THEN oprright END
		FROM pg_catalog.pg_operator o,
		LATERAL (SELECT EXISTS (SELECT FROM pg_catalog.pg_operator WHERE oprname = o.oprname AND oid < 16384)) AS s (shared)
		WHERE oprcode IN (TABLE followed)
	UNION ALL SELECT castfunc, '', '', castsource, casttarget FROM pg_catalog.pg_cast WHERE castfunc IN (TABLE followed)
	UNION ALL SELECT NULL, pg_catalog.pg_get_expr(conbin, 0), '', contypid, NULL FROM pg_catalog.pg_constraint d
		WHERE contypid >= 16384 AND (conbin::text ~ 'FUNCEXPR|SQLVALUEFUNCTION' OR ` + usesUsersCode + `)
	UNION ALL SELECT NULL, pg_catalog.pg_get_expr(typdefaultbin, 0), '', oid, NULL FROM pg_catalog.pg_type d
		WHERE typdefaultbin IS NOT NULL AND oid >= 16384 AND ` + usesUsersCode

// typeUses gives, for each type that is not built in, the types that contain it, and the names that may yield it
// with the relation that each stands for. The name is empty where any value may be cast to it unasked.
const typeUses = `SELECT * FROM (
	SELECT oid AS type, NULL::oid AS container, typname::text AS name, typrelid AS relation FROM pg_catalog.pg_type
	UNION ALL SELECT pg_catalog.unnest(ARRAY[typelem, typbasetype]), oid, NULL, NULL FROM pg_catalog.pg_type
	UNION ALL SELECT rngsubtype, rngtypid, NULL, NULL FROM pg_catalog.pg_range
	UNION ALL SELECT rngtypid, rngmultitypid, NULL, NULL FROM pg_catalog.pg_range
	UNION ALL SELECT atttypid, reltype, NULL, NULL FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
	UNION ALL SELECT pg_catalog.unnest(COALESCE(proallargtypes, proargtypes::oid[]) || prorettype), NULL, proname::text, NULL
		FROM pg_catalog.pg_proc WHERE oid >= 16384
	UNION ALL SELECT oprresult, NULL, oprname::text, NULL FROM pg_catalog.pg_operator
	UNION ALL SELECT casttarget, NULL, '', NULL FROM pg_catalog.pg_cast WHERE castcontext = 'i' AND castsource < 16384
	UNION ALL SELECT castsource, casttarget, NULL, NULL FROM pg_catalog.pg_cast WHERE castcontext = 'i'
) AS uses WHERE type >= 16384`

func (l postgresLoader) hooks() {
	rows := l.rows(hookList)
	if len(rows) == 0 {
		return
	}
	uses := map[string][][]string{}
	for _, row := range l.rows(typeUses) {
		uses[row[0]] = append(uses[row[0]], row[1:])
	}
	for _, row := range rows {
		h, isDomain := &Hook{Body: l.body(row[1], nil)}, row[0] == ""
		if f := l.functions[row[0]]; f != nil {
			h.Body = f.Body
		}
		if !impliedOperators[row[2]] {
			h.operator = row[2]
		}
		seen := map[string]bool{}
		for types := row[3:]; len(types) > 0; types = types[1:] {
			if seen[types[0]] {
				continue
			}
			seen[types[0]] = true
			for _, use := range uses[types[0]] {
				container, name, t := use[0], use[1], l.tables[use[2]]
				if t != nil {
					h.tables = append(h.tables, t)
				}
				if container != "" {
					types = append(types, container)
				} else if t == nil || !isDomain { // what a table holds has been checked already
					h.names = append(h.names, name)
				}
			}
		}
		if h.names == nil { // its types are built in
			h.names = []string{""}
		}
		l.Hooks = append(l.Hooks, h)
	}
}
