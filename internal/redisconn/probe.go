package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// These stand for every master_replid where it is not read.
const (
	NeverRollsBackID = "never-rolls-back"
	hiddenID         = "hidden"
)

const hiddenIDRemedy = "On a hosted service that hides it, add replication_id=hidden to the URL. " +
	"Set NeverRollsBack only for a durable service, which loses no acknowledged write in a failover or restart, " +
	"such as Amazon MemoryDB; on any other, invalidated values can be served again"

// ErrHiddenReplicationID is the error for a server on which a failover or restart cannot be detected.
var ErrHiddenReplicationID = misconfigured("INFO replication lacks role:master or a nonzero master_replid, which Larder needs to detect a failover. %s", hiddenIDRemedy)

var errReplica = errors.New("it is a replica, not a primary")

// probe is the client through which surveys question one server.
type probe struct {
	*handle
	lastUsed time.Time
	spoiled  atomic.Bool // its connections lead to a replica; the address may by now lead elsewhere
}

// answer is one server's reply to a survey.
type answer[T any] struct {
	addr  string
	value T
	err   error
}

// poll puts one question to several servers at once.
type poll[T any] struct {
	d        *Deployment
	kind     kind
	question func(context.Context, *redis.Client) (T, error)
	sent     map[string]bool
	pending  int
	answers  chan answer[T]
	over     <-chan struct{}
}

// newPoll starts a poll of servers of the given kind. Late answers are dropped once ctx has ended.
func newPoll[T any](ctx context.Context, d *Deployment, k kind, question func(context.Context, *redis.Client) (T, error)) *poll[T] {
	return &poll[T]{d: d, kind: k, question: question, sent: map[string]bool{}, answers: make(chan answer[T]), over: ctx.Done()}
}

// ask sends the question to those of addrs that have not had it.
func (p *poll[T]) ask(addrs ...string) {
	for _, addr := range addrs {
		if p.sent[addr] {
			continue
		}
		p.sent[addr] = true
		p.pending++
		via := p.d.probe(p.kind, addr)
		p.d.asked.Go(func() {
			a := p.put(via, addr)
			select {
			case p.answers <- a:
			case <-p.over:
			}
		})
	}
}

// put has a time limit of its own, so that a distant server gets to finish its handshake for the
// next survey even if this one does not wait for it.
func (p *poll[T]) put(via *probe, addr string) answer[T] {
	d := p.d
	ctx, cancel := context.WithTimeout(d.life, timeout)
	defer cancel()
	value, err := p.question(ctx, via.client.(*redis.Client))
	if err == nil {
		return answer[T]{addr: addr, value: value}
	}
	if errors.Is(err, errReplica) {
		via.spoiled.Store(true)
	} else if !d.tls && d.network != "unix" && d.layout.Load() == nil && hungUp(err) && speaksTLS(ctx, addr) {
		err = misconfigured("this port speaks TLS: use rediss:// in place of redis://")
	}
	return answer[T]{addr: addr, err: explain(p.kind, addr, err)}
}

// hungUp reports whether a server took the connection and then gave no reply in Redis's protocol.
func hungUp(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	op, ok := errors.AsType[*net.OpError](err)
	return !replied && !Misconfigured(err) && (!ok || op.Op != "dial")
}

// next returns the next answer, or false once all have come or time is up. early may be nil.
func (p *poll[T]) next(early <-chan time.Time) (answer[T], bool) {
	if p.pending > 0 {
		select {
		case a := <-p.answers:
			p.pending--
			return a, true
		case <-p.over:
		case <-early:
		}
	}
	return answer[T]{}, false
}

func (d *Deployment) probe(k kind, addr string) *probe {
	key := string(k) + " " + addr
	p := d.probes[key]
	if p == nil || p.spoiled.Load() {
		if p != nil {
			p.close()
		}
		p = &probe{handle: d.open(func(life context.Context) redis.UniversalClient {
			return redis.NewClient(d.probeOptions(life, k, addr))
		})}
		d.probes[key] = p
	}
	p.lastUsed = time.Now()
	return p
}

func (d *Deployment) probeOptions(life context.Context, k kind, addr string) *redis.Options {
	o := d.clientOptions(life, addr)
	o.PoolSize = 10 // a hung server holds one for each survey, until its question times out
	o.ReadBufferSize, o.WriteBufferSize = 4<<10, 1<<10
	o.DB = 0 // selected below: the wrong kind of server would refuse it less helpfully
	o.OnConnect = func(ctx context.Context, c *redis.Conn) error {
		if err := checkKind(ctx, c, k); err != nil || k == sentinel {
			return err
		}
		if !d.options.NeverRollsBack && Info(c.Info(ctx, "server").Val()).Field("upstash_version") != "" {
			return misconfigured("Upstash is only eventually consistent across connections, so an invalidated value could be served again: use another Redis")
		}
		if d.db == 0 {
			return nil
		}
		return c.Select(ctx, d.db).Err()
	}
	if k == sentinel {
		o.CredentialsProviderContext = nil
		o.Username, o.Password = d.sentinelLogin.user, d.sentinelLogin.password
		o.AuthEmptyPassword = o.Username != ""
	}
	return o
}

func (d *Deployment) closeUnusedProbes() {
	for key, p := range d.probes {
		if time.Since(p.lastUsed) > 5*timeout {
			p.close()
			delete(d.probes, key)
		}
	}
}

// locatePrimary confirms that addr is a primary.
func (d *Deployment) locatePrimary(ctx context.Context, addr string) (*layout, error) {
	p := newPoll(ctx, d, single, func(ctx context.Context, c *redis.Client) (string, error) {
		return d.history(ctx, c)
	})
	p.ask(addr)
	a, ok := p.next(nil)
	if !ok {
		return nil, explain(single, addr, fmt.Errorf("no answer: %w", ctx.Err()))
	}
	if a.err != nil {
		return nil, a.err
	}
	return &layout{primaries: map[string]string{addr: a.value}, whole: true, primary: addr}, nil
}

// server is a client or connection that leads to one server.
type server interface {
	Process(context.Context, redis.Cmder) error
}

// history returns a primary's master_replid, which changes whenever its data may have gone back in
// time, or errReplica.
func (d *Deployment) history(ctx context.Context, s server) (string, error) {
	if d.options.NeverRollsBack || d.hasHiddenID {
		role, err := hello(ctx, s, "role")
		if err == nil && role != "" && role != "master" {
			err = errReplica
		}
		if d.hasHiddenID {
			return hiddenID, err
		}
		return NeverRollsBackID, err
	}
	cmd := redis.NewStringCmd(ctx, "info", "replication")
	err := s.Process(ctx, cmd)
	aboutInfo := err != nil && strings.Contains(err.Error(), "info") // and not about setting up the connection
	info := Info(cmd.Val())
	switch {
	case redis.HasErrorPrefix(err, "NOPERM") && aboutInfo:
		return "", misconfigured("%v; Larder needs INFO to detect a failover: add +info to the user's ACL. %s", err, hiddenIDRemedy)
	case redis.HasErrorPrefix(err, "unknown command") && aboutInfo:
		return "", misconfigured("INFO is disabled, and Larder needs it to detect a failover: enable it. %s", hiddenIDRemedy)
	case err != nil:
		return "", err
	case info.IsReplica():
		return "", errReplica
	case info.ReplicationID() == "" || info.Field("role") != "master":
		return "", ErrHiddenReplicationID
	}
	return info.ReplicationID(), nil
}

// hello returns a field of the reply to HELLO, which no ACL can forbid, or "" from a proxy that
// does not know the command.
func hello(ctx context.Context, s server, field string) (string, error) {
	cmd := redis.NewMapStringInterfaceCmd(ctx, "hello", 2)
	err := s.Process(ctx, cmd)
	if redis.HasErrorPrefix(err, "unknown command") {
		return "", nil
	}
	if redis.HasErrorPrefix(err, "NOAUTH") {
		return "", s.Process(ctx, redis.NewStatusCmd(ctx, "ping")) // for a refusal that does not speak of HELLO
	}
	value, _ := cmd.Val()[field].(string)
	return value, err
}

// hasOneEndpoint reports whether a cluster serves every slot at one address, as ElastiCache Serverless does.
func hasOneEndpoint(ctx context.Context, s server) bool {
	cmd := redis.NewClusterSlotsCmd(ctx, "cluster", "slots")
	return s.Process(ctx, cmd) == nil && len(ownersOf(cmd.Val())) == 1
}

func checkKind(ctx context.Context, s server, want kind) error {
	mode, err := hello(ctx, s, "mode")
	if err != nil || kind(mode) == want {
		return err
	}
	switch kind(mode) {
	case single:
		return misconfigured("this is a single server, neither a sentinel nor a cluster node: use redis://host:port, or name the sentinels")
	case sentinel:
		return misconfigured("this is a sentinel: use redis+sentinel://host:port/master-name")
	case cluster:
		if want == single && hasOneEndpoint(ctx, s) {
			return nil
		}
		return misconfigured("this is a cluster node: use redis+cluster://host:port")
	}
	return nil
}
