package browser

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/larder-go/larder/internal/testing/testserver"
)

// A message is a reply or an event of the DevTools protocol.
type message struct {
	ID                    int
	SessionID, Method     string
	Params, Result, Error json.RawMessage
}

// A process is one Chromium, which stops with the last test that uses it. It is safe for concurrent use.
type process struct {
	input    *os.File
	exited   chan struct{} // closed when Chromium's output ends
	cleanups []func()

	mu            sync.Mutex
	lastID        int
	pageByID      map[int]*Page // of the commands that have no reply yet
	pageBySession map[string]*Page
}

// cleanupRecorder collects a process's cleanups, which may have to run after the test that started it.
type cleanupRecorder struct {
	testing.TB
	process *process
}

func (r cleanupRecorder) Cleanup(cleanup func()) {
	r.process.cleanups = append(r.process.cleanups, cleanup)
}

// startProcess runs the chromium on PATH. The caller must call stop.
func startProcess(t testing.TB) *process {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; run `scripts/install chromium`", err)
	}
	p := &process{exited: make(chan struct{}), pageByID: map[int]*Page{}, pageBySession: map[string]*Page{}}
	owner := cleanupRecorder{t, p}
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+testserver.Dir(owner), "--hide-scrollbars",
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess", // each costs a process for each window
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // without which it does not start as root
	}
	childInput, input, err := os.Pipe()
	check(t, err)
	output, childOutput, err := os.Pipe()
	check(t, err)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{childInput, childOutput}, &syscall.SysProcAttr{Setpgid: true}
	child := spawnAtLowPriority(owner, cmd)
	childInput.Close()
	childOutput.Close()
	p.input = input
	go p.routeMessages(bufio.NewReader(output))
	owner.Cleanup(func() {
		_ = syscall.Kill(-child.PID(), syscall.SIGKILL) // with its children
		input.Close()
		output.Close()
		<-p.exited
	})
	return p
}

// spawnAtLowPriority starts cmd so that it does not starve the test's nodes of CPU, which would cost them their leases.
func spawnAtLowPriority(t testserver.T, cmd *exec.Cmd) *testserver.Process {
	const niceness = 5
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	forbidPriorityIncrease()
	child := testserver.Spawn(t, cmd)
	_ = syscall.Setpriority(syscall.PRIO_PGRP, child.PID(), niceness) // fails if its priority is already lower
	return child
}

func (p *process) stop() {
	for _, cleanup := range slices.Backward(p.cleanups) {
		cleanup()
	}
}

var shared struct {
	mu        sync.Mutex
	process   *process
	userCount int
}

// acquireSharedProcess returns the process that the running tests share, until t ends.
func acquireSharedProcess(t testing.TB) *process {
	t.Helper()
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.userCount == 0 {
		shared.process = startProcess(t)
	}
	shared.userCount++
	t.Cleanup(func() {
		shared.mu.Lock()
		defer shared.mu.Unlock()
		if shared.userCount--; shared.userCount == 0 {
			shared.process.stop()
		}
	})
	return shared.process
}

// send writes a command whose reply goes to page, and returns its id. An empty session addresses the browser.
func (p *process) send(page *Page, session, method string, args params) (id int, err error) {
	p.mu.Lock()
	p.lastID++
	id = p.lastID
	p.pageByID[id] = page
	if session != "" {
		p.pageBySession[session] = page
	}
	p.mu.Unlock()
	text, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{id, method, args, session})
	if err == nil {
		_, err = p.input.Write(append(text, 0)) // an os.File does not interleave writes
	}
	return id, err
}

// routeMessages passes each message to its page, until output ends.
func (p *process) routeMessages(output *bufio.Reader) {
	defer close(p.exited)
	for {
		var m message
		text, err := output.ReadBytes(0)
		if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
			return
		}
		p.mu.Lock()
		page := p.pageByID[m.ID]
		if page == nil {
			page = p.pageBySession[m.SessionID]
		}
		delete(p.pageByID, m.ID)
		p.mu.Unlock()
		if page != nil {
			select {
			case page.inbox <- m:
			case <-page.closed:
			}
		}
	}
}
