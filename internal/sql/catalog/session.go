package catalog

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Session is what a connection's results depend on, apart from the rows.
type Session struct {
	sqltext.Syntax
	Database string   // for SQLite, the file's name without its directory
	Path     []string // the schemas in which names are looked up; never nil
	Source   string   // sessions with the same Source see the same catalog; "" if no other may
	Settings string   // sessions with the same Source and Settings get the same results
	MariaDB  bool

	Connection string // the server's number for it

	Manual    bool     // a statement opens a transaction by itself
	Chains    bool     // the end of a transaction opens the next
	Refusal   Refusal  // if not zero, why what it reads must not be shared
	Unbounded string   // if not empty, why its writes may change any table
	Temporary []string // its temporary relations, where the database lists them
}

// Probe asks a connection about its session.
func Probe(ctx context.Context, q Querier, engine sqltext.Engine) (*Session, error) {
	s := &Session{Syntax: sqltext.Syntax{Engine: engine}, Path: []string{}}
	r := &reader{ctx: ctx, query: q}
	switch engine {
	case sqltext.MySQL:
		s.probeMySQL(r)
	case sqltext.Postgres:
		s.probePostgres(r)
	case sqltext.SQLite:
		s.probeSQLite(r)
	}
	if r.err != nil {
		return nil, fmt.Errorf("reading the session's settings: %w", r.err)
	}
	return s, nil
}

// mysqlVariables are those that can change a result, or that Probe reports. SHOW leaves out any that a server lacks.
var mysqlVariables = strings.Fields(`autocommit block_encryption_mode character_set_client character_set_collations
	character_set_connection character_set_results collation_connection completion_type cte_max_recursion_depth datadir
	default_collation_for_utf8mb4 default_regex_flags default_week_format div_precision_increment group_concat_max_len
	group_replication_consistency group_replication_single_primary_mode
	hostname lc_time_names max_allowed_packet max_join_size max_recursive_iterations max_sort_length old_mode
	optimizer_switch port server_id server_uid server_uuid show_gipk_in_create_table_and_information_schema
	sql_auto_is_null sql_big_selects sql_mode sql_select_limit standard_compliant_cte system_time_zone
	system_versioning_asof time_zone transaction_isolation tx_isolation version windowing_use_high_precision
	wsrep_on wsrep_sync_wait`)

func (s *Session) probeMySQL(r *reader) {
	// A session's sql_select_limit may cut SHOW short, but not a SELECT that has a LIMIT of its own.
	row := r.row(12, `SELECT DATABASE(), CURRENT_USER(), CURRENT_ROLE(), @@version, @@sql_mode, @@autocommit, @@completion_type,
		@@sql_select_limit < 100, CONNECTION_ID(), @@server_id, @@hostname, @@port LIMIT 1`)
	who, version, mode := row[:3:3], row[3], row[4]
	s.MariaDB, s.Connection = strings.Contains(version, "MariaDB"), row[8]
	server := mysqlServer{version: version, selectOrigin: row[9:12]}
	server.status = r.readPairs("SHOW GLOBAL STATUS WHERE Variable_name IN ('Innodb_page_size', 'Slaves_running')")
	server.appliesLog = server.status["Slaves_running"] != "" && server.status["Slaves_running"] != "0" || !s.MariaDB && hasApplierThread(r)
	v := r.readPairs("SHOW SESSION VARIABLES WHERE Variable_name LIKE '%read_only' OR Variable_name IN ('" + strings.Join(mysqlVariables, "','") + "')")
	server.variables = v
	s.Database, s.Path = who[0], []string{strings.ToLower(who[0])}
	s.Source = fmt.Sprintf("%q", append(who, v["server_uuid"], v["server_uid"], v["hostname"], v["port"], v["datadir"]))
	s.Settings = fmt.Sprintf("%q", v)
	s.Backslashes = !strings.Contains(mode, "NO_BACKSLASH_ESCAPES")
	s.ANSIQuotes = strings.Contains(mode, "ANSI_QUOTES")
	s.Manual, s.Chains = !isTrue(row[5]), row[6] == "CHAIN"
	if isTrue(row[7]) {
		s.Refusal = Refusal{Cause: "the session's sql_select_limit hides its settings", Remedy: "use LIMIT clauses instead"}
	} else {
		s.Refusal = server.findRefusal()
	}
}

func (s *Session) probePostgres(r *reader) {
	row := r.row(11, `SELECT pg_catalog.current_database(), pg_catalog.array_to_string(pg_catalog.current_schemas(false), pg_catalog.chr(31)),
		pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('standard_conforming_strings'),
		(SELECT pg_catalog.string_agg(relname, pg_catalog.chr(31)) FROM pg_catalog.pg_class
			WHERE pg_catalog.pg_my_temp_schema() <> 0 AND relnamespace = pg_catalog.pg_my_temp_schema()),
		EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())::text, current_user::text, session_user::text,
		(SELECT pg_catalog.string_agg(name || '=' || pg_catalog.quote_literal(setting), ',' ORDER BY name) FROM pg_catalog.pg_settings
			WHERE context IN ('user', 'superuser') AND source NOT IN ('default', 'override') AND name <> 'application_name'),
		pg_catalog.pg_backend_pid(), pg_catalog.version()`)
	s.Database, s.Connection = row[0], row[9]
	s.Path = append(s.Path, list(row[1])...)
	s.Refusal = findPostgresRefusal(row[10], isTrue(row[2]))
	s.Backslashes = !isTrue(row[3])
	s.Temporary = list(row[4])
	// The microsecond at which a server started tells it from its clones too, as its system identifier would not.
	s.Source = fmt.Sprintf("%q", []string{row[0], row[5]})
	s.Settings = fmt.Sprintf("%q", append(row[6:9:9], row[1]))
}

func (s *Session) probeSQLite(r *reader) {
	file := r.row(1, "SELECT file FROM pragma_database_list WHERE name = 'main'")[0]
	host, _ := os.Hostname() // without one, the path alone tells databases apart
	s.Database, s.Path, s.Source = filepath.Base(file), []string{"main"}, host+":"+file
	if file == "" { // in memory, where each connection may have a database of its own
		s.Source = ""
	}
	row := r.row(6, `SELECT read_uncommitted, reverse_unordered_selects, full_column_names, short_column_names, 'a' LIKE 'A', sqlite_version()
		FROM pragma_read_uncommitted, pragma_reverse_unordered_selects, pragma_full_column_names, pragma_short_column_names`)
	s.Settings = fmt.Sprintf("%q", row)
	if isTrue(row[0]) {
		s.Refusal = uncommittedRefusal
	}
	for _, row := range r.rows("SELECT type, name FROM sqlite_temp_master") {
		s.Temporary = append(s.Temporary, strings.ToLower(row[1]))
		if row[0] == "trigger" {
			s.Unbounded = "the session has a temporary trigger"
		}
	}
}

// Activity is what a MySQL or PostgreSQL server is doing for the current user.
type Activity struct {
	Connections map[string]bool // each session's Session.Connection
	Running     map[string]bool // an identifier for each transaction (PostgreSQL) or statement (MySQL) in progress
}

// ReadActivity lists the current user's other sessions.
func ReadActivity(ctx context.Context, q Querier, engine sqltext.Engine) (Activity, error) {
	query := `SELECT id, CRC32(info) FROM information_schema.processlist
		WHERE user = SUBSTRING_INDEX(USER(), '@', 1) AND id <> CONNECTION_ID() LIMIT 100000000`
	if engine == sqltext.Postgres {
		query = `SELECT pid, EXTRACT(epoch FROM xact_start)::text FROM pg_catalog.pg_stat_activity
			WHERE datname = pg_catalog.current_database() AND usename = session_user AND pid <> pg_catalog.pg_backend_pid()`
	}
	rows, err := q(ctx, query)
	activity := Activity{Connections: map[string]bool{}, Running: map[string]bool{}}
	for _, row := range rows {
		activity.Connections[row[0]] = true
		if row[1] != "" {
			activity.Running[row[0]+" "+row[1]] = true
		}
	}
	return activity, err
}

// Shadowed asks whether, for a MySQL session, a temporary table has taken t's name.
func Shadowed(ctx context.Context, q Querier, t *Table) (bool, error) {
	r := &reader{ctx: ctx, query: q}
	definition := r.row(2, "SHOW CREATE TABLE "+t.Quoted)[1]
	return strings.HasPrefix(definition, "CREATE TEMPORARY"), r.err
}

// InTransaction asks whether the connection is inside a transaction, by trying what works only there or only
// outside. The answer means nothing if ctx has ended or the connection is broken.
func InTransaction(ctx context.Context, q Querier, engine sqltext.Engine) bool {
	works := func(statement string) bool {
		_, err := q(ctx, statement)
		return err == nil
	}
	switch engine {
	case sqltext.SQLite:
		return !works("BEGIN") || !works("ROLLBACK")
	case sqltext.Postgres: // in a transaction that has failed, everything does
		return !works("SELECT 1") || works("SAVEPOINT larder_probe") && works("RELEASE SAVEPOINT larder_probe")
	default: // outside a transaction MySQL accepts a savepoint, and forgets it
		return !works("SAVEPOINT larder_probe") || works("RELEASE SAVEPOINT larder_probe")
	}
}
