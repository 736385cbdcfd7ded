package testserver

import (
	"bytes"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is what a Proxy does to traffic. Bytes that it holds back are delivered once it is Healthy
// again, as TCP does after a partition.
type Fault int

// The faults.
const (
	Healthy          Fault = iota
	Refuse                 // reset every connection, old and new
	Silent                 // hold everything back, and close nothing
	CutRequests            // hold back what clients send
	CutReplies             // hold back what servers send
	CutSubscriptions       // hold back what servers send on connections that have subscribed (not under TLS)
)

// Proxy stands between clients and servers, and breaks the network on demand. It is safe for concurrent use.
type Proxy struct {
	fronts  []string          // in the order of the targets
	portFor map[string]string // a target's port to its front's
	running sync.WaitGroup

	mu      sync.Mutex
	fault   Fault
	only    []string // the targets that have the fault, if not all
	delay   time.Duration
	changed chan struct{} // closed and replaced by Set
	links   map[*link]bool
}

// link is one client's connection and ours to its server.
type link struct {
	client, server *net.TCPConn
	target         string
	subscribed     atomic.Bool
	closed         chan struct{}
	close          func()
}

// NewProxy listens on one new address for each target. Given all the addresses of a Sentinel
// deployment or a Cluster, it also replaces them in replies (not under TLS), so that a client
// which discovers servers still reaches each through the proxy.
func NewProxy(t T, targets ...string) *Proxy {
	t.Helper()
	p := &Proxy{portFor: map[string]string{}, changed: make(chan struct{}), links: map[*link]bool{}}
	for _, target := range targets {
		front := FreeAddr(t)
		p.fronts = append(p.fronts, front)
		p.portFor[strings.TrimPrefix(target, host+":")] = strings.TrimPrefix(front, host+":")
	}
	t.Cleanup(func() {
		p.Set(Refuse)
		p.running.Wait()
	})
	for i, target := range targets {
		listener, err := net.Listen("tcp", p.fronts[i])
		check(t, err)
		t.Cleanup(func() { listener.Close() })
		p.running.Go(func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				p.running.Go(func() { p.serve(client.(*net.TCPConn), target) })
			}
		})
	}
	return p
}

// Addr returns the address that stands for the first target.
func (p *Proxy) Addr() string { return p.fronts[0] }

// Route returns a URL, DSN or address with each target replaced by the address that stands for it.
func (p *Proxy) Route(url string) string {
	var pairs []string
	for target, front := range p.portFor {
		pairs = append(pairs, host+":"+target, host+":"+front)
	}
	return strings.NewReplacer(pairs...).Replace(url)
}

// Set replaces the fault in force. If targets are named, the others stay healthy.
func (p *Proxy) Set(f Fault, targets ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault, p.only = f, targets
	p.resetLocked(p.refused)
	close(p.changed)
	p.changed = make(chan struct{})
}

// Delay makes bytes take d longer in each direction, whatever the fault. Zero ends it.
func (p *Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// Reset resets the connections that are open now. What was held back on them is lost.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resetLocked(func(*link) bool { return true })
}

// ResetSubscriptions is Reset for the connections that have subscribed.
func (p *Proxy) ResetSubscriptions() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resetLocked(func(l *link) bool { return l.subscribed.Load() })
}

// faultOf returns the fault in force on a link. p.mu is held.
func (p *Proxy) faultOf(l *link) Fault {
	if len(p.only) > 0 && !slices.Contains(p.only, l.target) {
		return Healthy
	}
	return p.fault
}

func (p *Proxy) refused(l *link) bool { return p.faultOf(l) == Refuse }

func (p *Proxy) resetLocked(which func(*link) bool) {
	for l := range p.links {
		if which(l) {
			reset(l.client)
			l.close()
		}
	}
}

func reset(c *net.TCPConn) {
	_ = c.SetLinger(0) // fails only if it is closed already
	c.Close()
}

func (p *Proxy) serve(client *net.TCPConn, target string) {
	server, err := net.DialTimeout("tcp", target, 5*time.Second)
	if err != nil {
		reset(client)
		return
	}
	l := &link{client: client, server: server.(*net.TCPConn), target: target, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		close(l.closed)
		client.Close()
		server.Close()
	})
	p.mu.Lock()
	p.links[l] = true
	if p.refused(l) {
		p.resetLocked(p.refused)
	}
	p.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { p.forward(l, l.client, l.server) })
	both.Go(func() { p.forward(l, l.server, l.client) })
	both.Wait()
	l.close()

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// chunk is what one read returned. One without data is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

var subscribe = regexp.MustCompile(`(?i)^[ps]?subscribe\r\n`)

// forward copies one direction. Reading runs ahead of writing, so that delays overlap.
func (p *Proxy) forward(l *link, from, to *net.TCPConn) {
	alarm, err := newAlarm()
	if err != nil {
		l.close()
		return
	}
	defer alarm.close()
	chunks := make(chan chunk, 1024)
	p.running.Go(func() {
		defer close(chunks)
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			data := bytes.Clone(buf[:n])
			if from == l.client && subscribes(data) {
				l.subscribed.Store(true)
			} else if from == l.server && len(p.fronts) > 1 {
				p.rewrite(data)
			}
			p.mu.Lock()
			due := time.Now().Add(p.delay)
			p.mu.Unlock()
			select {
			case chunks <- chunk{data, due}:
			case <-l.closed:
				return
			}
			if err != nil {
				return
			}
		}
	})
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 && alarm.sleep(wait) != nil {
			l.close()
		}
		if !p.pass(l, from == l.client) {
			return
		}
		if len(c.data) == 0 {
			_ = to.CloseWrite() // the peer may have gone first
		} else if _, err := to.Write(c.data); err != nil {
			l.close()
		}
	}
}

// pass waits until a chunk may go on, and reports false if the link closes first.
func (p *Proxy) pass(l *link, request bool) bool {
	for {
		p.mu.Lock()
		f, changed := p.faultOf(l), p.changed
		p.mu.Unlock()
		held := f == Silent || request && f == CutRequests ||
			!request && (f == CutReplies || f == CutSubscriptions && l.subscribed.Load())
		if !held {
			return true
		}
		select {
		case <-changed:
		case <-l.closed:
			return false
		}
	}
}

// subscribes reports whether a request begins with a command that subscribes: "*2", "$9", "subscribe".
func subscribes(request []byte) bool {
	lines := bytes.SplitN(request, []byte("\r\n"), 3)
	return len(lines) == 3 && subscribe.Match(lines[2][:min(len(lines[2]), 16)])
}

// portInReply finds a port after the host in each form that Redis writes: in redirections,
// CLUSTER NODES and SLOTS, SENTINEL's replies and its events.
var portInReply = regexp.MustCompile(`127\.0\.0\.1(?::| |\r\n:|\r\n(?:\$4\r\nport\r\n)?\$5\r\n)(\d{5})`)

// rewrite replaces targets' ports in place. All ours have five digits, so no length changes.
func (p *Proxy) rewrite(reply []byte) {
	for _, at := range portInReply.FindAllSubmatchIndex(reply, -1) {
		port := reply[at[2]:at[3]]
		copy(port, p.portFor[string(port)])
	}
}
