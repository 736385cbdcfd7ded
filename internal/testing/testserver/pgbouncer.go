package testserver

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

var pgBouncerProgram = program{"PgBouncer", "pgbouncer", `PgBouncer`, "pgbouncer"}

// StartPgBouncer starts PgBouncer in front of the PostgreSQL database d, and returns d as reached through it.
// It pools by transaction unless settings, each "name=value", say otherwise. The DSN disables named prepared
// statements, which a transaction pool may not support.
func StartPgBouncer(t T, d *Database, settings ...string) *Database {
	t.Helper()
	port, directory := freePort(t), Dir(t)
	_, serverPort, err := net.SplitHostPort(d.Addr)
	check(t, err)
	configuration := fmt.Sprintf(`[databases]
%s = host=%s port=%s user=postgres
[pgbouncer]
listen_addr = %[2]s
listen_port = %[4]d
unix_socket_dir =
auth_type = any
pool_mode = transaction
%s
`, d.Name, host, serverPort, port, strings.Join(settings, "\n"))
	check(t, os.Chmod(directory, 0o755))
	path := filepath.Join(directory, "pgbouncer.ini")
	check(t, os.WriteFile(path, []byte(configuration), 0o644))

	pooled := *d
	pooled.t, pooled.Addr = t, address(port)
	pooled.URL = strings.Replace(d.URL, d.Addr, pooled.Addr, 1)
	pooled.DSN = pooled.URL + "&default_query_exec_mode=exec"
	cmd := exec.Command(pgBouncerProgram.find(t), path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: getUnprivilegedUser()} // it refuses to run as root
	process := serve(t, cmd, directory, syscall.SIGKILL, func() error {
		conn, err := net.Dial("tcp", pooled.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	t.Cleanup(process.Kill)
	return &pooled
}
