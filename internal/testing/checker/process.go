package checker

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// A process is one node, and the proxy through which it reaches every Redis server.
type process struct {
	*testserver.Process
	run    *run
	proxy  *testserver.Proxy
	config node.Config

	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Scanner
}

func (p *process) start() {
	r := p.run
	program, err := os.Executable()
	r.check(err)
	if v := r.Variant; v != nil && v.program != "" {
		program = v.program
	} else if v != nil {
		p.config.CacheAside = true
	}
	p.config.Seed = r.Uint64()
	config, err := json.Marshal(p.config)
	r.check(err)

	p.cmd = exec.Command(program)
	p.cmd.Env = append(os.Environ(), node.Variable+"="+string(config), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	p.cmd.Stderr = r.log
	p.input, err = p.cmd.StdinPipe()
	r.check(err)
	output, err := p.cmd.StdoutPipe()
	r.check(err)
	p.output = bufio.NewScanner(output)
	p.Process = testserver.Spawn(r.t, p.cmd)
	p.line()
}

// runCommand sends one of package node's commands, and returns the reply.
func (p *process) runCommand(command string) string {
	_, err := io.WriteString(p.input, command+"\n")
	p.run.check(err)
	return p.line()
}

// line returns the node's next line of output.
func (p *process) line() string {
	defer time.AfterFunc(time.Minute, p.Process.Kill).Stop()
	if !p.output.Scan() {
		p.run.t.Fatalf("node %d crashed or hung", p.config.Index)
	}
	return p.output.Text()
}

// close lets the node close its client and exit.
func (p *process) close() {
	p.input.Close()
	defer time.AfterFunc(time.Minute, p.Process.Kill).Stop()
	p.Wait()
	if !p.cmd.ProcessState.Success() {
		p.run.t.Fatalf("node %d did not close: %v", p.config.Index, p.cmd.ProcessState)
	}
}
