// Package redisconn turns one URL into connections to the primaries of a single Redis, a Sentinel
// deployment or a Cluster.
//
// It leaves none of the finding to go-redis, which believes the first sentinel or cluster node that
// answers. Survey asks a majority, and hands out a Link whose connections can only lead to the
// primaries it found, in the very history (master_replid) in which it found them.
package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// timeout bounds a dial, a survey's question, and a command on a Link.
const timeout = 2 * time.Second

// Options says where Redis is and how to log in.
type Options struct {
	URL string
	// TLS turns TLS on, for sentinels too. The URL's tls_ parameters override its fields.
	TLS *tls.Config
	// Credentials is asked on each new connection to a data server, in place of the URL's login.
	Credentials func(context.Context) (user, password string, err error)
	// NeverRollsBack declares that Redis never loses an acknowledged write. INFO is then not sent.
	NeverRollsBack bool
}

// Deployment is the Redis that a URL names.
type Deployment struct {
	target
	options Options
	general *handle

	life  context.Context // ends at Close
	end   context.CancelFunc
	asked sync.WaitGroup // questions to servers, which may outlast the survey that put them

	layout    atomic.Pointer[layout] // the last one found
	hasSlots  atomic.Bool            // the server has refused a command for naming keys of several slots
	followers sync.Map               // *conn: the general client's connections, without Cluster
	strangers sync.Map               // address: cluster primaries that a redirection led to, and a link refused

	turn      chan struct{} // held while surveying; guards what follows
	link      *Link
	probes    map[string]*probe
	sentinels roster
	lost      bool // the last survey failed
}

// layout is what a survey found.
type layout struct {
	primaries map[string]string // address to master_replid, of those that answered
	whole     bool
	primary   string              // without Cluster
	slots     []redis.ClusterSlot // with Cluster; primaries only
}

// Parse checks the URL and prepares the clients, without I/O. Its errors never hold a password.
func Parse(o Options) (*Deployment, error) {
	t, err := parseURL(o.URL)
	if err != nil {
		return nil, misconfigured("Redis URL: %v", err)
	}
	if o.TLS != nil && t.network == "unix" {
		return nil, misconfigured("Redis URL: a unix socket cannot be used with TLS")
	}
	t.tls = t.tls || o.TLS != nil
	d := &Deployment{target: t, options: o, turn: make(chan struct{}, 1), probes: map[string]*probe{}}
	d.life, d.end = context.WithCancel(context.Background())
	d.general = d.open(d.newGeneralClient)
	return d, nil
}

// Client returns the general-purpose client. It speaks RESP2, follows the failovers that Survey
// finds, and never sends a command again after a network error.
func (d *Deployment) Client() redis.UniversalClient { return d.general.client }

// Overlaps reports whether two primaries can take writes at once, as in a Sentinel or Cluster failover.
func (d *Deployment) Overlaps() bool { return d.kind != single }

// IsSharded reports whether a command must keep to one hash slot. Behind a plain URL, that is known once one has been refused.
func (d *Deployment) IsSharded() bool { return d.kind == cluster || d.hasSlots.Load() }

// DB returns the database number.
func (d *Deployment) DB() int { return d.db }

// Survey finds the primaries as they are now: every answer it counts was asked for after it began.
// One server must say that it is a primary. Under Sentinel, a majority of all sentinels must name
// it too. In a cluster, a majority of the slot-owning primaries must agree on who those are; any
// that is slow to answer is left out of the link, and whole is false.
//
// It returns the same Link as last time while the primaries found are among that link's, and none of
// the link's has lost its slots; otherwise it returns a new one and closes the old. After an error
// the old link stays open.
func (d *Deployment) Survey(ctx context.Context) (link *Link, whole bool, err error) {
	if err := d.takeTurn(ctx); err != nil {
		return nil, false, err
	}
	defer d.endTurn()
	last := d.layout.Load()
	found, err := d.locate(ctx)
	if err != nil {
		return nil, false, err
	}
	if d.link == nil || !d.link.covers(found) || d.link.lost(last, found) {
		if d.link != nil {
			d.link.close()
		}
		d.link = d.newLink(found)
	}
	return d.link, found.whole, nil
}

// known returns the last layout found, and looks for one only if there is none yet.
func (d *Deployment) known(ctx context.Context) (*layout, error) {
	if l := d.layout.Load(); l != nil {
		return l, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := d.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer d.endTurn()
	if l := d.layout.Load(); l != nil {
		return l, nil
	}
	return d.locate(ctx)
}

func (d *Deployment) takeTurn(ctx context.Context) error {
	select {
	case d.turn <- struct{}{}:
	case <-d.life.Done():
		return redis.ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("looking for Redis's primaries: %w", ctx.Err())
	}
	if d.life.Err() != nil {
		d.endTurn()
		return redis.ErrClosed
	}
	return nil
}

func (d *Deployment) endTurn() { <-d.turn }

// locate finds the layout and points the clients at it.
func (d *Deployment) locate(ctx context.Context) (found *layout, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()
	defer d.closeUnusedProbes()

	switch d.kind {
	case single:
		found, err = d.locatePrimary(ctx, d.seeds[0])
		if errors.Is(err, errReplica) && !d.lost { // it would go on answering reads, after its name has moved to the new primary
			d.closeGeneralConnections("")
		}
	case sentinel:
		found, err = d.locateBySentinels(ctx)
	case cluster:
		found, err = d.locateCluster(ctx)
	}
	if d.lost = err != nil; d.lost {
		return nil, err
	}
	d.follow(d.layout.Swap(found), found)
	return found, nil
}

// Close closes every client and link, and waits for the questions still out. It may be called again.
func (d *Deployment) Close() error {
	d.end()
	d.turn <- struct{}{}
	defer d.endTurn()
	d.general.close()
	if d.link != nil {
		d.link.close()
	}
	for _, p := range d.probes {
		p.close()
	}
	d.asked.Wait()
	return nil
}
