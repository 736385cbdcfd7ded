package feed

import (
	"context"
	"crypto/sha256"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	binlog "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-sql-driver/mysql"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// mysqlServer is MySQL or MariaDB.
type mysqlServer struct {
	driver.Connector
	config *mysql.Config
}

func newMySQL(dsn string) (*mysqlServer, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil { // whose text may quote the password
		return nil, errors.New("the DSN must have the form user:password@tcp(host:port)/database?option=value, with valid options")
	}
	if config.DBName == "" {
		return nil, errors.New("the DSN names no database")
	}
	config.Logger = &mysql.NopLogger{} // each failure is reported once, by the feed
	connector, err := mysql.NewConnector(config)
	return &mysqlServer{connector, config}, err
}

func (*mysqlServer) engine() sqltext.Engine { return sqltext.MySQL }

func (*mysqlServer) check(ctx context.Context, q catalog.Querier, s *catalog.Session) error {
	settings, status := "SELECT @@GLOBAL.log_bin, @@GLOBAL.binlog_format, @@GLOBAL.gtid_mode, @@version", "SHOW BINARY LOG STATUS"
	if s.MariaDB {
		settings = "SELECT @@GLOBAL.log_bin, @@GLOBAL.binlog_format, 'ON', @@version"
	}
	rows, err := q(ctx, settings)
	if err != nil {
		return err
	}
	switch row := rows[0]; {
	case row[0] != "1":
		return errors.New("the binary log is off: start the server with log_bin")
	case row[1] != "ROW":
		return fmt.Errorf("binlog_format is %s: set it to ROW", row[1])
	case row[2] != "ON": // nothing else tells when a logged commit has become visible
		return fmt.Errorf("gtid_mode is %s: set gtid_mode=ON and enforce_gtid_consistency=ON", row[2])
	case s.MariaDB, strings.HasPrefix(row[3], "8.0."), strings.HasPrefix(row[3], "8.1."):
		status = "SHOW MASTER STATUS"
	}
	if err := checkClusterLog(ctx, q); err != nil {
		return err
	}
	if rows, err = q(ctx, status); err != nil {
		return withGrant(err, "REPLICATION CLIENT")
	}
	for _, row := range rows {
		if row[2] != "" && !slices.Contains(strings.Split(row[2], ","), s.Database) {
			return fmt.Errorf("binlog_do_db leaves out %s: add it", s.Database)
		}
		if slices.Contains(strings.Split(row[3], ","), s.Database) {
			return fmt.Errorf("binlog_ignore_db holds %s: remove it", s.Database)
		}
	}
	grants, err := q(ctx, "SHOW GRANTS")
	if err != nil {
		return err
	}
	if !catalog.Granted(grants, "REPLICATION SLAVE", "") && !catalog.Granted(grants, "REPLICATION REPLICA", "") {
		return errors.New("the user may not read the binary log: GRANT REPLICATION SLAVE ON *.*")
	}
	// MariaDB shows foreign keys only to a user who holds more than SELECT.
	if !catalog.Granted(grants, "REFERENCES", s.Database) {
		return fmt.Errorf("the user may not see every table's keys: GRANT REFERENCES ON `%s`.*", s.Database)
	}
	return nil
}

// checkClusterLog fails on a Galera node whose binary log omits the writes made on other nodes.
func checkClusterLog(ctx context.Context, q catalog.Querier) error {
	rows, err := q(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'
		OR Variable_name = 'log_slave_updates' AND Value = 'OFF'`)
	if len(rows) == 2 {
		return errors.New("log_slave_updates is OFF, so this Galera node does not log other nodes' writes: start the server with log_slave_updates")
	}
	return err
}

// withGrant adds the remedy to an error that is for want of a privilege.
func withGrant(err error, privilege string) error {
	const accessDenied = 1227
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok && e.Number == accessDenied {
		return fmt.Errorf("%w: GRANT %s ON *.*", err, privilege)
	}
	return err
}

func (*mysqlServer) tryLock(ctx context.Context, q catalog.Querier, name [sha256.Size]byte) (bool, error) {
	if _, err := q(ctx, fmt.Sprintf("SET SESSION wait_timeout = %.0f, autocommit = 1", lockTimeout.Seconds())); err != nil {
		return false, err
	}
	rows, err := q(ctx, fmt.Sprintf("SELECT GET_LOCK('larder feed %x', 0)", name[:16]))
	return err == nil && rows[0][0] == "1", err
}

func (*mysqlServer) fingerprint(context.Context, catalog.Querier) (string, error) { return "", nil }

// begin starts after the last commit that is visible, so that one which is logged but not yet visible is read.
func (m *mysqlServer) begin(ctx context.Context, q catalog.Querier, s *catalog.Session) (func(context.Context, *inbox) error, error) {
	r := &binlogReader{config: m.config, database: strings.ToLower(s.Database), mariaDB: s.MariaDB}
	if s.MariaDB {
		var err error
		r.position, err = committedPosition(ctx, q)
		return r.follow, err
	}
	rows, err := q(ctx, "SELECT @@GLOBAL.gtid_executed")
	if err != nil {
		return nil, err
	}
	r.executed, err = binlog.ParseMysqlGTIDSet(rows[0][0])
	return r.follow, err
}

// committedPosition is how far MariaDB's log has been committed in the storage engines.
func committedPosition(ctx context.Context, q catalog.Querier) (binlog.Position, error) {
	rows, err := q(ctx, "SHOW STATUS LIKE 'Binlog_snapshot_%'")
	if err != nil {
		return binlog.Position{}, err
	}
	if len(rows) != 2 {
		return binlog.Position{}, errors.New("the server does not report Binlog_snapshot_file and Binlog_snapshot_position")
	}
	offset, err := strconv.ParseUint(rows[1][1], 10, 64)
	return binlog.Position{Name: rows[0][1], Pos: uint32(min(offset, 1<<32-1))}, err
}

func (*mysqlServer) visible(ctx context.Context, q catalog.Querier, commits []commit) (bool, error) {
	last := commits[len(commits)-1].place
	if position, ok := last.(binlog.Position); ok {
		committed, err := committedPosition(ctx, q)
		return committed.Compare(position) >= 0, err
	}
	rows, err := q(ctx, fmt.Sprintf("SELECT WAIT_FOR_EXECUTED_GTID_SET(x'%x', 1)", last.String()))
	return err == nil && rows[0][0] == "0", err
}
