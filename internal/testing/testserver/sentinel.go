package testserver

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// MasterName is the name under which the sentinels know the primary.
const MasterName = "larder"

// Sentinel is a primary, three replicas and three sentinels.
type Sentinel struct {
	Servers   []*Redis // the first starts as the primary
	Sentinels []*Redis

	t       T
	options RedisOptions
}

// SentinelURL returns the URL of a deployment that the whole test binary shares.
func SentinelURL(t T) string {
	t.Helper()
	return shared(t, "sentinel", func(t T) string { return StartSentinel(t, RedisOptions{}).URL() })
}

// StartSentinel starts a private deployment from deploy/redis.conf, replica.conf and sentinel.conf.
func StartSentinel(t T, o RedisOptions) *Sentinel {
	t.Helper()
	primary := StartRedis(t, o)
	s := &Sentinel{Servers: []*Redis{primary}, t: t, options: o}
	first := fmt.Sprint(host, " ", primary.port)
	lines := []string{
		fmt.Sprint("sentinel down-after-milliseconds ", MasterName, " ", o.downAfterMillis()),
		fmt.Sprint("sentinel failover-timeout ", MasterName, " ", max(3000, 2*o.downAfterMillis())),
	}
	if o.Password != "" {
		lines = append(lines, fmt.Sprintf("sentinel auth-pass %s %q", MasterName, o.Password))
	}
	for range 3 {
		replica := newRedis(t, o)
		replica.startData([]string{"replicaof " + first}, "redis.conf", "replica.conf")
		s.Servers = append(s.Servers, replica)
		s.Sentinels = append(s.Sentinels, newRedis(t, o))
		lines = append(lines, fmt.Sprint("sentinel known-replica ", MasterName, " ", host, " ", replica.port))
	}
	s.awaitReplicas(primary)

	// The sentinels are introduced to the replicas and to each other, which saves seconds of discovery.
	base := strings.ReplaceAll(deployed(t, "sentinel.conf"), host+" 6379", first)
	for _, r := range s.Sentinels {
		own := []string{fmt.Sprintf("sentinel myid %040d", r.port)}
		for _, peer := range s.Sentinels {
			if peer != r {
				own = append(own, fmt.Sprintf("sentinel known-sentinel %s %s %d %040[3]d", MasterName, host, peer.port))
			}
		}
		r.args = []string{"--sentinel"}
		r.configure(base, slices.Concat(lines, own, o.SentinelConfig))
		r.start()
	}
	s.Settle()
	return s
}

// URL returns the deployment's URL, which names all three sentinels.
func (s *Sentinel) URL() string {
	u := s.options.url("+sentinel", s.Sentinels...)
	u.Path = "/" + MasterName
	if s.options.Password != "" {
		u.RawQuery = "sentinel_password=" + strings.ReplaceAll(url.QueryEscape(s.options.Password), "+", "%20")
	}
	return u.String()
}

// Addrs returns the address of every server and sentinel, as [NewProxy] takes them.
func (s *Sentinel) Addrs() []string { return addrs(slices.Concat(s.Sentinels, s.Servers)) }

// Primary waits until most sentinels name a server that answers as a primary, and returns it.
// After the primary is killed or paused, it therefore waits for the failover.
func (s *Sentinel) Primary() *Redis {
	s.t.Helper()
	var primary *Redis
	await(s.t, "a primary", func() error {
		if primary = s.named(); primary == nil {
			return errors.New("the sentinels do not agree")
		}
		return primary.isPrimary()
	})
	return primary
}

// named returns the server that most sentinels name, or nil.
func (s *Sentinel) named() *Redis {
	votes := map[string]int{}
	for _, r := range s.Sentinels {
		if reply, err := r.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName); err == nil {
			votes[reply]++
		}
	}
	for _, r := range s.Servers {
		if votes[fmt.Sprintf("[%s %d]", host, r.port)] > len(s.Sentinels)/2 {
			return r
		}
	}
	return nil
}

// Failover promotes a replica by command, and returns it. The old primary goes on taking writes
// until a sentinel, or Settle, tells it otherwise.
func (s *Sentinel) Failover() *Redis {
	s.t.Helper()
	old := s.Primary()
	leader := s.Sentinels[slices.IndexFunc(s.Sentinels, (*Redis).Running)]
	await(s.t, "a failover", func() error {
		if leader.reports(fmt.Sprint(old.port), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName) == nil {
			// It is refused while one is under way, or no replica is fit.
			return errors.Join(errors.New("no replica is promoted"), leader.run("SENTINEL", "FAILOVER", MasterName))
		}
		if now := s.named(); now == nil || now == old {
			return errors.New("most sentinels do not name the new primary")
		}
		return nil
	})
	return s.Primary()
}

// Settle waits until every running server follows the primary, and the sentinels could fail over.
// It demotes a former primary at once, where a sentinel would wait some ten seconds.
func (s *Sentinel) Settle() {
	s.t.Helper()
	await(s.t, "the deployment to settle", func() error {
		primary := s.Primary()
		var errs []error
		for _, r := range s.Sentinels {
			if r.Running() {
				errs = append(errs,
					r.reports(fmt.Sprintf("port %d", primary.port), "SENTINEL", "MASTER", MasterName),
					r.reports("flags master link", "SENTINEL", "MASTER", MasterName))
			}
		}
		if err := errors.Join(errs...); err != nil {
			return err // a failover may be under way, which we must not undo
		}
		for _, r := range s.Servers {
			if r != primary && r.Running() && r.follows(primary) != nil {
				errs = append(errs, r.run("REPLICAOF", host, primary.port), r.follows(primary))
			}
		}
		return errors.Join(errs...)
	})
}

func (s *Sentinel) awaitReplicas(primary *Redis) {
	s.t.Helper()
	for _, r := range s.Servers[1:] {
		await(s.t, "a replica to catch up", func() error { return r.follows(primary) })
	}
}
