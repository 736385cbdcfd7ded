package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// stragglerWait is how long a survey waits for the other primaries once a majority has agreed.
const stragglerWait = 150 * time.Millisecond

// view is the cluster as one node sees it.
type view struct {
	slots   []redis.ClusterSlot // in order, without replicas
	owners  []string            // the addresses of the primaries in slots
	key     string              // their node ids: equal in views that agree
	history string              // the node's own master_replid; empty for a replica
}

func (d *Deployment) locateCluster(ctx context.Context) (*layout, error) {
	p := newPoll(ctx, d, cluster, d.askNode)
	last := d.layout.Load()
	if last == nil || d.lost {
		p.ask(d.seeds...)
	}
	if last != nil {
		p.ask(ownersOf(last.slots)...)
	}
	var strangers []string
	d.strangers.Range(func(addr, _ any) bool {
		strangers = append(strangers, addr.(string))
		d.strangers.Delete(addr)
		return true
	})
	p.ask(strangers...)

	views := map[string]view{} // by address
	ended := map[string]bool{} // answered or failed
	var failure error
	var patience <-chan time.Time
	for {
		a, ok := p.next(patience)
		if !ok {
			break
		}
		ended[a.addr] = true
		if a.err != nil {
			failure = worst(failure, a.err)
		} else {
			views[a.addr] = a.value
			p.ask(a.value.owners...)
		}
		if agreed, ok := majority(views); ok {
			if !slices.ContainsFunc(slices.Concat(agreed.owners, strangers), func(addr string) bool { return !ended[addr] }) {
				break
			}
			if patience == nil {
				patience = time.After(stragglerWait)
			}
		}
	}
	agreed, ok := majority(views)
	if !ok {
		return nil, fmt.Errorf("no majority of the cluster's primaries agrees on who they are, %d nodes answered: %w",
			len(views), cause(ctx, failure))
	}
	if last == nil && Misconfigured(failure) && slices.ContainsFunc(agreed.owners, func(addr string) bool { return views[addr].key == "" }) {
		return nil, failure // one shard with another password, say, would otherwise go unnoticed
	}
	return newClusterLayout(agreed, views, strangers), nil
}

func newClusterLayout(agreed view, views map[string]view, strangers []string) *layout {
	l := &layout{primaries: map[string]string{}, whole: true, slots: agreed.slots}
	for _, addr := range agreed.owners {
		if id := views[addr].history; id != "" {
			l.primaries[addr] = id
		} else {
			l.whole = false
		}
	}
	// A new shard is sent keys before it owns a slot. A deposed primary that has yet to hear the news
	// cannot pass for one, since it still counts itself among the owners.
	for _, addr := range strangers {
		if v := views[addr]; v.key == agreed.key && v.history != "" {
			l.primaries[addr] = v.history
		}
	}
	return l
}

// majority returns the view that more than half of its own primaries hold. While news of a failover
// spreads, the views from before and after can both pass that test; then neither is returned.
func majority(views map[string]view) (agreed view, ok bool) {
	tried := map[string]bool{}
	for _, addr := range slices.Sorted(maps.Keys(views)) {
		v := views[addr]
		if tried[v.key] || v.history == "" || !slices.Contains(v.owners, addr) {
			continue
		}
		tried[v.key] = true
		votes := 0
		for _, owner := range v.owners {
			if views[owner].key == v.key && views[owner].history != "" {
				votes++
			}
		}
		if 2*votes > len(v.owners) {
			if ok {
				return view{}, false
			}
			agreed, ok = v, true
		}
	}
	return agreed, ok
}

func (d *Deployment) askNode(ctx context.Context, c *redis.Client) (view, error) {
	slots, err := c.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 lacks its successor
	if err != nil {
		return view{}, err
	}
	v, err := newView(slots, c.Options().Addr)
	if err != nil {
		return view{}, err
	}
	v.history, err = d.history(ctx, c)
	if errors.Is(err, errReplica) {
		v.history, err = "", nil // it has no vote, but can tell us where the primaries are
	}
	return v, err
}

func newView(slots []redis.ClusterSlot, askedAt string) (view, error) {
	var v view
	var ids []string
	for _, s := range slots {
		if len(s.Nodes) == 0 {
			continue
		}
		owner := redis.ClusterNode{ID: s.Nodes[0].ID, Addr: s.Nodes[0].Addr}
		if strings.HasPrefix(owner.Addr, ":") { // no host means the one that we asked
			host, _, _ := net.SplitHostPort(askedAt)
			owner.Addr = net.JoinHostPort(host, owner.Addr[1:])
		}
		v.slots = append(v.slots, redis.ClusterSlot{Start: s.Start, End: s.End, Nodes: []redis.ClusterNode{owner}})
		ids = append(ids, cmp.Or(owner.ID, owner.Addr))
	}
	if len(v.slots) == 0 {
		return view{}, errors.New("the cluster has no slots assigned")
	}
	slices.SortFunc(v.slots, func(a, b redis.ClusterSlot) int { return cmp.Compare(a.Start, b.Start) })
	slices.Sort(ids)
	v.key, v.owners = strings.Join(slices.Compact(ids), " "), ownersOf(v.slots)
	return v, nil
}

func ownersOf(slots []redis.ClusterSlot) []string {
	addrs := make([]string, len(slots))
	for i, s := range slots {
		addrs[i] = s.Nodes[0].Addr
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}

func sameSlots(a, b []redis.ClusterSlot) bool {
	return slices.EqualFunc(a, b, func(a, b redis.ClusterSlot) bool {
		return a.Start == b.Start && a.End == b.End && a.Nodes[0].Addr == b.Nodes[0].Addr
	})
}
