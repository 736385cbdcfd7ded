package catalog

import (
	"strconv"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// usesUsersCode holds for an expression d that refers to a function, operator or type that is not built in.
const usesUsersCode = `EXISTS (SELECT FROM pg_catalog.pg_depend WHERE classid = d.tableoid AND objid = d.oid AND deptype = 'n'
	AND refclassid = ANY ('{pg_catalog.pg_proc, pg_catalog.pg_operator, pg_catalog.pg_type}'::regclass[]))`

// storedCode lists, as d, the code that PostgreSQL keeps parsed. A rule's kind is its event; a view's is '1'.
const storedCode = `(
	SELECT d.tableoid AS class, d.oid, ev_class AS owner, ev_type::text AS kind, NULL::pg_node_tree AS tree
		FROM pg_catalog.pg_rewrite d JOIN pg_catalog.pg_class c ON c.oid = ev_class
		WHERE relkind <> 'm' AND c.oid >= 16384 AND relpersistence <> 't'
	UNION ALL SELECT tableoid, oid, polrelid, 'policy', polqual FROM pg_catalog.pg_policy WHERE polqual IS NOT NULL
	UNION ALL SELECT tableoid, oid, polrelid, 'check', polwithcheck FROM pg_catalog.pg_policy WHERE polwithcheck IS NOT NULL
	UNION ALL SELECT tableoid, oid, adrelid, 'check', adbin FROM pg_catalog.pg_attrdef d WHERE ` + usesUsersCode + `
	UNION ALL SELECT tableoid, oid, conrelid, 'check', conbin FROM pg_catalog.pg_constraint d
		WHERE contype = 'c' AND conrelid <> 0 AND ` + usesUsersCode + `
	UNION ALL SELECT tableoid, oid, oid, 'routine', NULL FROM pg_catalog.pg_proc WHERE prosqlbody IS NOT NULL AND oid >= 16384
) AS d`

// printedCode prints it with every name's schema, or fails at a lock. Both settings end with the statement.
const printedCode = `SELECT owner, kind, CASE WHEN settings IS NULL THEN NULL
		WHEN tree IS NOT NULL THEN pg_catalog.pg_get_expr(tree, owner)
		WHEN kind = 'routine' THEN pg_catalog.pg_get_function_sqlbody(owner)
		WHEN kind = '1' THEN pg_catalog.pg_get_viewdef(owner) ELSE pg_catalog.pg_get_ruledef(oid) END
	FROM (SELECT pg_catalog.set_config('search_path', 'pg_catalog', true) ||
		pg_catalog.set_config('lock_timeout', '50ms', true) AS settings OFFSET 0) AS first, ` + storedCode

// outlinedCode gives in its place statements that refer to the same tables, functions, operators and types.
const outlinedCode = `SELECT owner, kind, (SELECT pg_catalog.string_agg(DISTINCT
		CASE refclassid WHEN 'pg_catalog.pg_class'::regclass THEN 'TABLE ' ELSE 'SELECT ' END ||
		(pg_catalog.pg_identify_object(refclassid, refobjid, 0)).identity, '; ')
	FROM pg_catalog.pg_depend WHERE classid = class AND objid = d.oid AND deptype = 'n') FROM ` + storedCode

const locked = "a lock kept a definition from being read"

// onlyQualified is the search path of code in which every name has its schema.
var onlyQualified = []string{}

// definitions reads views, rules, policies, defaults and checks. It returns the bodies of routines that are stored parsed.
func (l postgresLoader) definitions() (routines map[string]string) {
	var rows [][]string
	if !l.Outlined && l.err == nil {
		const lockNotAvailable, deadlock = "55P03", "40P01"
		rows = l.rows(printedCode)
		if state := SQLState(l.err); state == lockNotAvailable || state == deadlock {
			l.Outlined, l.err = true, nil
		}
	}
	if l.Outlined {
		rows = l.rows(outlinedCode)
	}
	routines = map[string]string{}
	ruleEvents := map[string]sqltext.Op{"2": sqltext.Update, "3": sqltext.Insert, "4": sqltext.Delete}
	for _, row := range rows {
		switch t, kind, sql := l.tables[row[0]], row[1], row[2]; {
		case kind == "routine":
			routines[row[0]] = sql
		case t == nil:
		case kind == "check":
			t.Triggers = append(t.Triggers, Trigger{Body: l.body(sql, nil), On: sqltext.Insert | sqltext.Update})
		case ruleEvents[kind] != 0: // a rule runs before the write, or in its place
			t.HasRules = true
			body := unreadable(locked)
			if !l.Outlined {
				body = l.body(strings.TrimPrefix(sql, "CREATE RULE"), nil)
			}
			t.Triggers = append(t.Triggers, Trigger{Body: body, On: ruleEvents[kind], Before: true})
		default:
			body := l.body(sql, onlyQualified)
			if l.Outlined {
				body.Volatile = locked
			}
			t.Definitions = append(t.Definitions, body)
		}
	}
	return routines
}

func (l postgresLoader) storedRoutines(parsed map[string]string) {
	l.builtins = map[string]bool{}
	for _, row := range l.rows(`SELECT proname::text, pg_catalog.bool_and(provolatile = 'i') FROM pg_catalog.pg_proc
		WHERE pronamespace = 'pg_catalog'::regnamespace AND oid < 16384 GROUP BY 1`) {
		l.builtins[row[0]] = isTrue(row[1])
	}
	// An aggregate, being itself always marked immutable, stands for each function f that it is made of.
	for _, row := range l.rows(`SELECT f.oid, nspname::text, p.proname::text, f.provolatile::text, lanname::text, p.prokind::text, f.prosrc,
			p.pronargs = 1 AND EXISTS (SELECT FROM pg_catalog.pg_type WHERE oid = p.proargtypes[0] AND typtype = 'c'),
			pg_catalog.pg_get_expr(p.proargdefaults, 0)
		FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
		LEFT JOIN pg_catalog.pg_aggregate ON aggfnoid = p.oid
		CROSS JOIN pg_catalog.unnest(ARRAY[COALESCE(aggtransfn::oid, p.oid), aggfinalfn::oid, aggcombinefn::oid,
			aggmtransfn::oid, aggminvtransfn::oid, aggmfinalfn::oid]) AS part
		JOIN pg_catalog.pg_proc f ON f.oid = part JOIN pg_catalog.pg_language g ON g.oid = f.prolang
		WHERE p.oid >= 16384 OR p.prorettype = 'trigger'::regtype`) {
		oid, name, volatility, language, source, defaults := row[0], row[2], row[3], row[4], row[6], row[8]
		r := &Routine{Immutable: volatility == "i", TakesRow: isTrue(row[7])}
		printed, isParsed := parsed[oid]
		switch {
		case isParsed && l.Outlined && volatility == "v": // an outline does not say what it writes
			r.Body = unreadable(locked)
		case language == "sql" || language == "plpgsql":
			r.Body = l.body(defaults+";"+printed+source, nil)
			if isParsed && l.Outlined {
				r.Volatile = locked
			}
		case volatility != "v" || harmlessExtensions[name]:
			r.Body = l.body(defaults, nil)
			if !r.Immutable && (language != "c" && language != "internal" || readsByName[name]) {
				r.Unseen = "what " + name + "() reads is not known"
			}
		default:
			r.Body = unreadable(name + " is written in " + language)
			if row[5] == "p" {
				r.Schema, r.Session = true, true
			}
		}
		r.Control = sqltext.NoControl // a procedure can commit only outside a transaction, and leaves none open
		if row[5] != "a" {
			l.functions[oid] = r
		}
		l.addRoutine(row[1], name, r)
	}
}

func (l postgresLoader) triggers() {
	for _, row := range l.rows(`SELECT tgrelid, tgfoid, tgtype, lanname IN ('c', 'internal'), proname::text,
			pg_catalog.split_part(pg_catalog.encode(tgargs, 'escape'), pg_catalog.chr(92), 1)
		FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid JOIN pg_catalog.pg_language g ON g.oid = prolang
		WHERE NOT tgisinternal`) {
		t, f := l.tables[row[0]], l.functions[row[1]]
		if t == nil || f == nil {
			continue
		}
		bits, _ := strconv.Atoi(row[2])
		const forEachRow, before = 1, 2
		trigger := Trigger{Body: f.Body, Before: bits&(forEachRow|before) == forEachRow|before}
		if isTrue(row[3]) { // the well-known functions in C set only the column that their first argument names
			script := *f.Script
			script.NewColumns, script.ReplacesNew = []string{strings.ToLower(row[5])}, !harmlessExtensions[row[4]]
			trigger.Script = &script
		}
		for bit, op := range map[int]sqltext.Op{4: sqltext.Insert, 8: sqltext.Delete, 16: sqltext.Update} {
			if bits&bit != 0 {
				trigger.On |= op
			}
		}
		t.Triggers = append(t.Triggers, trigger)
	}
}
