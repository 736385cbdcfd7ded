package testserver

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

func isRoot() bool { return os.Geteuid() == 0 }

// owner returns the user that the server runs as, or nil for our own. PostgreSQL refuses to run as root.
func (s *SQL) owner() *syscall.Credential {
	if s.Engine == Postgres {
		return getUnprivilegedUser()
	}
	return nil
}

// getUnprivilegedUser returns the user "nobody" if this process is root, and otherwise nil.
func getUnprivilegedUser() *syscall.Credential {
	const nobody = 65534
	if isRoot() {
		return &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return nil
}

// prepare makes the server's data folder. Initialising one takes seconds, so the first is kept in
// the user's cache folder, and later ones are copies.
func (s *SQL) prepare() {
	s.t.Helper()
	binary, err := filepath.EvalSymlinks(sqlPrograms[s.Engine].find(s.t))
	check(s.t, err)
	info, err := os.Stat(binary)
	check(s.t, err)
	id := sha256.Sum256(fmt.Append(nil, binary, info.Size(), info.ModTime().Unix()))
	template := filepath.Join(cacheDir(), "templates", fmt.Sprintf("%s-%x", s.Engine, id[:6]))

	if _, err := os.Stat(template); err == nil {
		check(s.t, os.CopyFS(s.dataDir(), os.DirFS(template)))
		check(s.t, os.Chmod(s.dataDir(), 0o700))
		s.handOver()
		return
	}
	s.handOver()
	cmd := s.initializer(binary)
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("testserver: %s: %v\n%s", cmd, err, out)
	}
	// Keeping it only saves time, and another process may get there first.
	draft := template + "-" + Namespace()
	if os.CopyFS(draft, os.DirFS(s.dataDir())) != nil || os.Rename(draft, template) != nil {
		_ = os.RemoveAll(draft)
	}
}

func (s *SQL) initializer(binary string) *exec.Cmd {
	bin := filepath.Dir(binary)
	switch s.Engine {
	case Postgres:
		return s.command(filepath.Join(bin, "initdb"), "-D", s.dataDir(), "-U", "postgres", "-A", "trust",
			"-E", "UTF8", "--no-locale", "--no-sync")
	case MariaDB:
		return s.command(filepath.Join(bin, "..", "bin", "mariadb-install-db"),
			append(s.innodbArgs(), "--auth-root-authentication-method=normal", "--skip-test-db")...)
	default:
		return s.command(binary, append(s.innodbArgs(), "--initialize-insecure", "--skip-log-bin")...)
	}
}

// handOver gives the server's folder to its owner.
func (s *SQL) handOver() {
	s.t.Helper()
	owner := s.owner()
	if owner == nil {
		return
	}
	check(s.t, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}))
}
