package testserver

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// janitorScript waits for the end of its input, which comes when this process ends in any way.
// It then signals each process that still has a file under pids, and removes the folder.
const janitorScript = `
read -r _
for f in "$1"/pids/*; do
	[ -f "$f" ] || continue
	kill -"$(cat "$f")" "${f##*/}"
	kill -CONT "${f##*/}"
done
rm -rf "$1" || { sleep 2; rm -rf "$1"; }`

// janitorInput is kept so that the collector never closes it.
var janitorInput io.WriteCloser //nolint:unused // only ever written

// workDir is the folder that holds all of this process's servers.
var workDir = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "larder-")
	if err != nil {
		return "", err
	}
	// PostgreSQL runs as another user when we are root, and has to pass through.
	if err := os.Chmod(dir, 0o711); err != nil {
		return "", err
	}
	if err := os.Mkdir(filepath.Join(dir, "pids"), 0o700); err != nil {
		return "", err
	}
	janitor := exec.Command("sh", "-c", janitorScript, "janitor", dir)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	if janitorInput, err = janitor.StdinPipe(); err != nil {
		return "", err
	}
	return dir, janitor.Start()
})

// Dir returns a new folder, which is removed with t or with this process.
func Dir(t T) string {
	t.Helper()
	parent, err := workDir()
	check(t, err)
	dir, err := os.MkdirTemp(parent, "")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // the janitor tries again
	return dir
}

// Process is a child that cannot outlive this process, even while paused.
type Process struct {
	cmd    *exec.Cmd
	fatal  syscall.Signal
	exited chan struct{}
}

// Spawn starts cmd, and kills it when t ends.
func Spawn(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := spawn(t, cmd, syscall.SIGKILL)
	t.Cleanup(p.Kill)
	return p
}

func spawn(t T, cmd *exec.Cmd, fatal syscall.Signal) *Process {
	t.Helper()
	dir, err := workDir()
	check(t, err)
	check(t, cmd.Start())
	p := &Process{cmd: cmd, fatal: fatal, exited: make(chan struct{})}
	note := filepath.Join(dir, "pids", strconv.Itoa(p.PID()))
	err = os.WriteFile(note, []byte(strconv.Itoa(int(fatal))), 0o600)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // being killed is the usual end
		_ = os.Remove(note)
	}()
	if err != nil {
		p.Kill()
	}
	check(t, err)
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill ends the process as a crash would, and waits until it has gone. It may be called again.
func (p *Process) Kill() {
	p.signal(p.fatal)
	p.Resume()
	p.Wait()
}

// Wait waits until the process has exited.
func (p *Process) Wait() { <-p.exited }

// Pause freezes the process. Its sockets stay open, and nothing answers on them.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *Process) signal(s syscall.Signal) {
	_ = p.cmd.Process.Signal(s) // fails only once the process has gone
}

// serve starts a server with its output in dir, and waits until it is ready.
func serve(t T, cmd *exec.Cmd, dir string, fatal syscall.Signal, ready func() error) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(dir, "log"))
	check(t, err)
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	p, up := spawn(t, cmd, fatal), false
	defer func() {
		if !up {
			p.Kill()
		}
	}()
	await(t, cmd.Path+" to start", func() error {
		if !p.Running() {
			text, _ := os.ReadFile(log.Name())
			t.Fatalf("testserver: %s exited:\n%s", cmd, text)
		}
		return ready()
	})
	up = true
	return p
}

const (
	host      = "127.0.0.1"
	firstPort = 12000
	busOffset = 10000 // a cluster node also listens this far above its port
)

// FreeAddr returns a loopback address on which nothing listens, reserved until t ends.
func FreeAddr(t T) string {
	t.Helper()
	return address(freePort(t))
}

// freePort reserves a TCP port, for as long as t lasts and so across a server's restarts. It lies
// below those that the kernel hands out, and other users of this package keep off it because we
// hold the UDP port of the same number.
func freePort(t T) int {
	t.Helper()
	var err error
	for range 1000 {
		port := firstPort + rand.IntN(busOffset)
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", address(port)); err != nil {
			continue
		}
		if err = unused(port, port+busOffset); err != nil {
			claim.Close()
			continue
		}
		t.Cleanup(func() { claim.Close() })
		return port
	}
	t.Fatalf("testserver: no free port: %v", err)
	return 0
}

func unused(ports ...int) error {
	// A child forked now would hold the listener until its exec, and might keep the server from binding.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for _, port := range ports {
		l, err := net.Listen("tcp", address(port))
		if err != nil {
			return err
		}
		l.Close()
	}
	return nil
}

func address(port int) string { return fmt.Sprintf("%s:%d", host, port) }
