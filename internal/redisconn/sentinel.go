package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/redis/go-redis/v9"
)

// forgetAfter is for how many surveys, about half a minute's worth, a sentinel must be missing from
// the lists of all that answer before it stops counting. Sentinels go on listing one that is merely
// unreachable; they drop it when it is replaced, or after SENTINEL RESET.
const forgetAfter = 120

// opinion is what one sentinel says.
type opinion struct {
	id      string
	primary string
	peers   map[string]string // run id to address
}

// roster is every sentinel that is known to watch the primary.
type roster struct {
	members map[string]*member // by run id
	seedIDs map[string]string  // the run id that last answered at each address in the URL
}

type member struct {
	addr     string
	unlisted int // surveys since a sentinel last vouched for it
}

func (r *roster) note(id, addr string) {
	if r.members == nil {
		r.members = map[string]*member{}
	}
	r.members[id] = &member{addr: addr}
}

// hear records an answer from addr.
func (r *roster) hear(addr string, o opinion, seed bool) {
	for id, m := range r.members {
		if m.addr == addr && id != o.id && o.peers[id] == "" {
			delete(r.members, id) // it restarted under a new id
		}
	}
	r.note(o.id, addr)
	for id, peer := range o.peers {
		r.note(id, peer)
	}
	if seed {
		if r.seedIDs == nil {
			r.seedIDs = map[string]string{}
		}
		r.seedIDs[addr] = o.id
	}
}

func (r *roster) age() {
	for id, m := range r.members {
		if m.unlisted++; m.unlisted > forgetAfter {
			delete(r.members, id)
		}
	}
}

// size is how many sentinels there are: those known by id, and no fewer than the URL names.
func (r *roster) size(seeds []string) int {
	named := map[string]bool{}
	for _, addr := range seeds {
		if id, ok := r.seedIDs[addr]; ok {
			named[id] = true
		} else {
			named[addr] = true
		}
	}
	return max(len(r.members), len(named))
}

func (d *Deployment) locateBySentinels(ctx context.Context) (*layout, error) {
	r := &d.sentinels
	p := newPoll(ctx, d, sentinel, d.askSentinel)
	p.ask(d.seeds...)

	votes := map[string]string{} // run id to primary, so that a sentinel with two addresses has one vote
	var failure error
	for {
		for _, m := range r.members {
			p.ask(m.addr)
		}
		a, ok := p.next(nil)
		if !ok {
			break
		}
		if a.err != nil {
			failure = worst(failure, a.err)
			continue
		}
		if len(votes) == 0 {
			r.age()
		}
		r.hear(a.addr, a.value, slices.Contains(d.seeds, a.addr))
		votes[a.value.id] = a.value.primary
		agree := 0
		for _, primary := range votes {
			if primary == a.value.primary {
				agree++
			}
		}
		if 2*agree > r.size(d.seeds) {
			return d.locatePrimary(ctx, a.value.primary)
		}
	}
	return nil, fmt.Errorf("no majority of %d sentinels names a primary for %q, %d answered: %w",
		r.size(d.seeds), d.master, len(votes), cause(ctx, failure))
}

func (d *Deployment) askSentinel(ctx context.Context, c *redis.Client) (opinion, error) {
	id := redis.NewStringCmd(ctx, "sentinel", "myid")
	peers := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "sentinels", d.master)
	primary := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", d.master)
	pipe := c.Pipeline()
	_ = pipe.BatchProcess(ctx, id, peers, primary)
	if _, err := pipe.Exec(ctx); err != nil {
		return opinion{}, err
	}
	hostPort := primary.Val()
	if len(hostPort) != 2 {
		return opinion{}, errors.New("it gave no address for the primary")
	}
	o := opinion{id: id.Val(), primary: net.JoinHostPort(hostPort[0], hostPort[1]), peers: map[string]string{}}
	for _, peer := range peers.Val() {
		o.peers[peer["runid"]] = net.JoinHostPort(peer["ip"], peer["port"])
	}
	return o, nil
}

// cause says why a poll found no majority.
func cause(ctx context.Context, failure error) error {
	if err := worst(failure, ctx.Err()); err != nil {
		return err
	}
	return errors.New("they disagree")
}
