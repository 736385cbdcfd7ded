package testserver

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
)

// Engine is a make of SQL server.
type Engine string

// The engines that Larder supports.
const (
	MariaDB  Engine = "mariadb"
	MySQL    Engine = "mysql"
	Postgres Engine = "postgres"
)

// Engines lists them all.
var Engines = []Engine{MariaDB, MySQL, Postgres}

var sqlPrograms = map[Engine]program{
	MariaDB:  {"MariaDB", "mariadbd", `MariaDB`, "mariadb"},
	MySQL:    {"MySQL 8", "mysqld", `Ver 8\.`, "mysql"},
	Postgres: {"PostgreSQL", "postgres", `PostgreSQL`, "postgres"},
}

// SQLOptions changes a server's settings. The zero value is ready to use.
type SQLOptions struct {
	ChangeLog bool     // a row binlog, or wal_level=logical
	Settings  []string // further settings, each "name=value"
}

// SQL is one database server. Its superuser, root or postgres, has no password.
type SQL struct {
	Engine Engine
	Addr   string

	t       T
	options SQLOptions
	port    int
	dir     string
	process *Process
}

// Database is an empty database.
type Database struct {
	Engine Engine
	Name   string
	Addr   string
	Driver string // for sql.Open: "mysql" or "pgx"; this package registers both
	DSN    string // for sql.Open. Its query part is never empty, so add parameters with '&'.
	URL    string // mysql://... or postgres://...

	t T
}

// NewDatabase makes a database on a server that the whole test binary shares.
func NewDatabase(t T, e Engine) *Database {
	t.Helper()
	return SharedSQL(t, e, SQLOptions{}).NewDatabase(t)
}

// SharedSQL returns the server with these options that the whole test binary shares. Do not kill it.
func SharedSQL(t T, e Engine, o SQLOptions) *SQL {
	t.Helper()
	return shared(t, fmt.Sprint(e, o), func(t T) *SQL { return StartSQL(t, e, o) })
}

// StartSQL starts a private server. It never syncs its files, but a commit survives Kill.
func StartSQL(t T, e Engine, o SQLOptions) *SQL {
	t.Helper()
	if _, ok := sqlPrograms[e]; !ok {
		t.Fatalf("testserver: no engine %q; there are %v", e, Engines)
	}
	s := &SQL{Engine: e, t: t, options: o, port: freePort(t), dir: Dir(t)}
	s.Addr = address(s.port)
	s.prepare()
	s.start()
	t.Cleanup(s.Kill)
	return s
}

// Kill ends the server as a crash would.
func (s *SQL) Kill() { s.process.Kill() }

// Restart kills the server if it is running, and starts it on the same data and address.
func (s *SQL) Restart() {
	s.t.Helper()
	s.Kill()
	s.start()
}

// RestartWith shuts a MariaDB or MySQL server down cleanly, and starts it with further settings, each "name=value".
func (s *SQL) RestartWith(settings ...string) {
	s.t.Helper()
	s.process.signal(syscall.SIGTERM)
	s.process.Wait()
	s.options.Settings = slices.Concat(s.options.Settings, settings)
	s.start()
}

func (s *SQL) dataDir() string { return filepath.Join(s.dir, "data") }

func (s *SQL) start() {
	s.t.Helper()
	args, fatal := s.mysqlArgs(), syscall.SIGKILL
	if s.Engine == Postgres {
		// SIGQUIT is PostgreSQL's own crash: it also ends the back ends and frees shared memory.
		args, fatal = s.postgresArgs(), syscall.SIGQUIT
	}
	for _, setting := range s.options.Settings {
		args = append(args, "--"+setting)
	}
	cmd := s.command(sqlPrograms[s.Engine].find(s.t), args...)
	s.process = serve(s.t, cmd, s.dir, fatal, func() error { return s.exec("SELECT 1") })
}

// command runs as the owner of the server's files.
func (s *SQL) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner()}
	return cmd
}

func (s *SQL) postgresArgs() []string {
	args := []string{
		"-D", s.dataDir(), fmt.Sprint("--port=", s.port), "--listen_addresses=" + host, "--unix_socket_directories=",
		"--fsync=off", "--full_page_writes=off", "--shared_buffers=32MB", "--max_connections=300",
		"--dynamic_shared_memory_type=mmap", "--jit=off", "--timezone=UTC",
	}
	if s.options.ChangeLog {
		args = append(args, "--wal_level=logical", "--max_replication_slots=64", "--max_wal_senders=64")
	}
	return args
}

// innodbArgs are the arguments that making a data folder and serving it have in common.
func (s *SQL) innodbArgs() []string {
	args := []string{
		"--no-defaults", "--datadir=" + s.dataDir(), "--tmpdir=" + s.dir, "--innodb-buffer-pool-size=32M",
		"--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync", "--innodb-doublewrite=0",
		"--innodb-use-native-aio=0",
	}
	if s.Engine == MariaDB {
		args = append(args, "--innodb-log-file-size=8M", "--debug-no-sync")
	} else {
		args = append(args, "--innodb-redo-log-capacity=8M")
	}
	if isRoot() {
		args = append(args, "--user=root")
	}
	return args
}

func (s *SQL) mysqlArgs() []string {
	args := append(s.innodbArgs(), fmt.Sprint("--port=", s.port), "--bind-address="+host, "--socket=socket",
		"--character-set-server=utf8mb4", "--default-time-zone=+00:00", "--max-connections=1000",
		"--performance-schema=0", "--server-id=1", "--sync-binlog=0")
	if s.Engine == MySQL {
		args = append(args, "--mysqlx=0")
	}
	if s.options.ChangeLog {
		return append(args, "--log-bin=binlog", "--binlog-format=ROW")
	}
	return append(args, "--skip-log-bin")
}

// NewDatabase makes a database, which lasts as long as the server.
func (s *SQL) NewDatabase(t T) *Database {
	t.Helper()
	d := s.database(Namespace())
	d.t = t
	check(t, s.exec("CREATE DATABASE "+d.Name))
	return d
}

func (s *SQL) database(name string) *Database {
	d := &Database{Engine: s.Engine, Name: name, Addr: s.Addr}
	if s.Engine == Postgres {
		d.Driver, d.URL = "pgx", fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", s.Addr, name)
		d.DSN = d.URL
	} else {
		d.Driver, d.URL = "mysql", fmt.Sprintf("mysql://root@%s/%s", s.Addr, name)
		d.DSN = fmt.Sprintf("root@tcp(%s)/%s?parseTime=true", s.Addr, name)
	}
	return d
}

func (s *SQL) exec(statement string) error {
	d := s.database("mysql")
	if s.Engine == Postgres {
		d = s.database("postgres")
	}
	db, err := sql.Open(d.Driver, d.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

// Open returns a pool of connections, which is closed when the database's T ends.
func (d *Database) Open() *sql.DB {
	d.t.Helper()
	db, err := sql.Open(d.Driver, d.DSN)
	check(d.t, err)
	d.t.Cleanup(func() { db.Close() })
	return db
}
