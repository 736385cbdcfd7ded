package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"regexp"
	"strings"

	"github.com/larder-go/larder/internal/sql/sqltext"
)

func connectorFor(name, dsn string) (driver.Connector, error) {
	db, err := sql.Open(name, dsn) // the only way to a registered driver
	if err != nil {
		return nil, err
	}
	d := db.Driver()
	if err := db.Close(); err != nil {
		return nil, err
	}
	if opener, ok := d.(driver.DriverContext); ok {
		return opener.OpenConnector(dsn)
	}
	return dsnConnector{d, dsn}, nil
}

type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) { return c.driver.Open(c.dsn) }
func (c dsnConnector) Driver() driver.Driver                        { return c.driver }

// engineOf tells the engine from the driver's package, or for a wrapped driver from its registered name.
func engineOf(d driver.Driver, name string) sqltext.Engine {
	for _, clue := range []string{reflect.Indirect(reflect.ValueOf(d)).Type().PkgPath(), strings.ToLower(name)} {
		switch {
		case strings.Contains(clue, "mysql"), strings.Contains(clue, "mariadb"):
			return sqltext.MySQL
		case strings.Contains(clue, "pgx"), strings.Contains(clue, "postgres"), strings.HasSuffix(clue, "/pq"):
			return sqltext.Postgres
		case strings.Contains(clue, "sqlite"):
			return sqltext.SQLite
		}
	}
	return 0
}

var (
	passwordSetting = regexp.MustCompile(`(?i)pass(word)?\s*=\s*('(\\.|[^'])*'|[^\s&]*)`)
	userInfo        = regexp.MustCompile(`^[^=\s:]*:.*@`)
)

// withoutPassword removes the password from each form of DSN, and never an option.
func withoutPassword(dsn string) string {
	address, options := dsn, ""
	if i := strings.LastIndexByte(dsn, '?'); i >= 0 {
		address, options = dsn[:i], dsn[i:]
	}
	return passwordSetting.ReplaceAllString(userInfo.ReplaceAllString(address, "")+options, "")
}
