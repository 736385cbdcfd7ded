// Package dburl turns a database URL into what database/sql and the drivers take.
//
//	postgres://user:password@host:5432/name?sslmode=verify-full   (or postgresql://)
//	mysql://user:password@host:3306/name?tls=true                 (or mariadb://)
//	sqlite:shop.db, sqlite:///var/lib/shop.db
//
// Parameters are the driver's own, with MySQL's ssl-mode, Prisma's schema and pgxpool's pool_* besides.
// Importing the package registers the three drivers.
package dburl

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	_ "modernc.org/sqlite"             // the "sqlite" driver
)

// The drivers' names in database/sql.
const (
	MySQL    = "mysql"
	Postgres = "pgx"
	SQLite   = "sqlite"
)

// Source is the two arguments of sql.Open. DSN holds the password.
type Source struct {
	Driver, DSN string
}

// Open returns a pool, without connecting.
func (s Source) Open() (*sql.DB, error) { return sql.Open(s.Driver, s.DSN) }

// DisableNamedStatements returns a Source whose PostgreSQL connections prepare no named statement, which
// PgBouncer may refuse. It returns s for another driver, or if the DSN sets default_query_exec_mode.
func (s Source) DisableNamedStatements() Source {
	const parameter = "default_query_exec_mode"
	if s.Driver == Postgres && !strings.Contains(s.DSN, parameter) {
		address, query, _ := strings.Cut(s.DSN, "?")
		s.DSN = strings.TrimSuffix(address+"?"+parameter+"=exec&"+query, "&")
	}
	return s
}

var errMalformed = errors.New("database URL: it must have the form scheme://user:password@host:port/name, " +
	"with % / ? # in the password written as %25 %2F %3F %23")

// Parse checks a URL without connecting. Its errors never hold the password.
func Parse(raw string) (Source, error) {
	scheme, rest, _ := strings.Cut(strings.Trim(raw, " \t\r\n\ufeff"), ":")
	switch strings.ToLower(scheme) {
	case "postgres", "postgresql":
		return parsePostgres(rest)
	case "mysql", "mariadb":
		return parseMySQL(rest)
	case "sqlite", "sqlite3":
		return parseSQLite(rest)
	}
	return Source{}, errors.New("database URL: it must begin with postgres://, mysql://, mariadb:// or sqlite: (a file)")
}

// parseServer refuses a URL whose password may have spilled into the host, name or parameters, which
// drivers quote in their errors.
func parseServer(rest string) (*url.URL, error) {
	u, err := url.Parse("db:" + rest)
	if err != nil || !strings.HasPrefix(rest, "//") || strings.Contains(rest, "#") {
		return nil, errMalformed
	}
	if end := strings.IndexAny(rest[2:], "/?"); end >= 0 && strings.Contains(rest[2+end:], "@") {
		return nil, errMalformed
	}
	return u, nil
}

func parsePostgres(rest string) (Source, error) {
	if _, err := parseServer(rest); err != nil {
		return Source{}, err
	}
	dsn, rawQuery, _ := strings.Cut("postgres:"+rest, "?")
	if rawQuery = translatePostgresParameters(rawQuery); rawQuery != "" {
		dsn += "?" + rawQuery
	}
	if _, err := pgx.ParseConfig(dsn); err != nil {
		if cause := errors.Unwrap(err); cause != nil { // err itself quotes the URL
			return Source{}, fmt.Errorf("database URL: %w", cause)
		}
		return Source{}, errMalformed
	}
	return Source{Postgres, dsn}, nil
}

func parseMySQL(rest string) (Source, error) {
	u, err := parseServer(rest)
	if err != nil {
		return Source{}, err
	}
	name := strings.Trim(u.Path, "/")
	if name == "" {
		return Source{}, errors.New("database URL: the database's name is missing, as in mysql://user:password@host/name")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err == nil {
		err = translateSSLMode(query)
	}
	if err != nil {
		return Source{}, fmt.Errorf("database URL: %w", err)
	}
	if strings.Contains(u.User.Username(), ":") {
		return Source{}, errors.New("database URL: the MySQL driver takes no user name with a colon")
	}
	if !query.Has("parseTime") {
		query.Set("parseTime", "true")
	}
	// The driver reads some values unescaped, and for those a comma separates a list.
	config, err := mysql.ParseDSN("/?" + strings.ReplaceAll(query.Encode(), "%2C", ","))
	if err == nil {
		err = checkSessionVariables(config.Params)
	}
	if err != nil {
		return Source{}, fmt.Errorf("database URL: %w", err)
	}
	host, port := u.Hostname(), u.Port()
	if host == "" {
		return Source{}, errors.New("database URL: the host is missing, as in mysql://user:password@host/name")
	}
	if port == "" {
		port = "3306"
	}
	config.Net, config.Addr, config.DBName = "tcp", net.JoinHostPort(host, port), name
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	return Source{MySQL, config.FormatDSN()}, nil
}

// sqliteDefaults let several connections and processes share a file: writers queue instead of failing.
const sqliteDefaults = "_pragma=busy_timeout(10000)&_pragma=foreign_keys(1)&_txlock=immediate&_time_format=sqlite"

func parseSQLite(rest string) (Source, error) {
	path, query, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
	if path == "" || path == ":memory:" { // each connection of a pool would get its own empty database
		return Source{}, errors.New("database URL: name a file, as in sqlite:shop.db")
	}
	dsn := "file:" + strings.ReplaceAll(path, "#", "%23") + "?" + sqliteDefaults
	if query != "" {
		dsn += "&" + query
	}
	return Source{SQLite, dsn}, nil
}

// File returns the source for a SQLite database at path, whatever characters that holds.
func File(path string) Source {
	return Source{SQLite, "file:" + (&url.URL{Path: path}).EscapedPath() + "?" + sqliteDefaults}
}
