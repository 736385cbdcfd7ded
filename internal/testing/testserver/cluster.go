package testserver

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	clusterSlots  = 16384
	clusterShards = 3
)

// Cluster is three primaries with a replica each.
type Cluster struct {
	Nodes []*Redis // the first three start as the primaries; Nodes[i] and Nodes[i+3] are one shard

	t       T
	options RedisOptions
	ids     map[*Redis]string
}

// ClusterURL returns the URL of a cluster that the whole test binary shares.
func ClusterURL(t T) string {
	t.Helper()
	return shared(t, "cluster", func(t T) string { return StartCluster(t, RedisOptions{}).URL() })
}

// StartCluster starts a private cluster from deploy/redis.conf and cluster.conf. It takes about three seconds.
func StartCluster(t T, o RedisOptions) *Cluster {
	t.Helper()
	c := &Cluster{t: t, options: o, ids: map[*Redis]string{}}
	for i := range 2 * clusterShards {
		r := newRedis(t, o)
		r.startData([]string{fmt.Sprint("cluster-node-timeout ", o.downAfterMillis()), "repl-ping-replica-period 1"},
			"redis.conf", "cluster.conf")
		c.ids[r] = fmt.Sprint(r.Must("CLUSTER", "MYID"))
		r.Must("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < clusterShards {
			add := []any{"CLUSTER", "ADDSLOTS"}
			for slot := i * clusterSlots / clusterShards; slot < (i+1)*clusterSlots/clusterShards; slot++ {
				add = append(add, slot)
			}
			r.Must(add...)
		}
		for _, peer := range c.Nodes {
			r.Must("CLUSTER", "MEET", host, peer.port)
		}
		c.Nodes = append(c.Nodes, r)
	}
	for i, r := range c.Nodes[clusterShards:] {
		await(t, "a replica to meet its primary", func() error { return r.run("CLUSTER", "REPLICATE", c.ids[c.Nodes[i]]) })
	}
	c.Settle()
	return c
}

// URL returns the cluster's URL, which names all six nodes.
func (c *Cluster) URL() string { return c.options.url("+cluster", c.Nodes...).String() }

// Addrs returns the address of every node, as [NewProxy] takes them.
func (c *Cluster) Addrs() []string { return addrs(c.Nodes) }

// Slot returns the slot of a key.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	var slot int
	await(c.t, "a node to answer", func() (err error) {
		for _, r := range c.Nodes {
			var reply string
			if reply, err = r.ask("CLUSTER", "KEYSLOT", key); err == nil {
				slot, err = strconv.Atoi(reply)
				break
			}
		}
		return err
	})
	return slot
}

// PrimaryOf waits until one answering node, and no other, claims the slot, and returns it.
// After that node is killed or paused, it therefore waits for the failover.
func (c *Cluster) PrimaryOf(slot int) *Redis {
	c.t.Helper()
	var owners []*Redis
	await(c.t, fmt.Sprint("a primary of slot ", slot), func() error {
		owners = slices.DeleteFunc(slices.Clone(c.Nodes), func(r *Redis) bool { return !r.credits(c.ids[r], slot) })
		if len(owners) != 1 {
			return fmt.Errorf("it is claimed by %v", addrs(owners))
		}
		return nil
	})
	return owners[0]
}

// credits reports whether r takes the node with this id for the slot's owner.
func (r *Redis) credits(id string, slot int) bool {
	view, _ := r.ask("CLUSTER", "NODES") // a node that does not answer credits nobody
	for line := range strings.Lines(view) {
		fields := strings.Fields(line)
		if len(fields) < 9 || fields[0] != id {
			continue
		}
		for _, span := range fields[8:] {
			var from, to int
			n, _ := fmt.Sscanf(span, "%d-%d", &from, &to) // one slot, a range, or a migration in brackets
			if n == 1 && slot == from || n == 2 && from <= slot && slot <= to {
				return true
			}
		}
	}
	return false
}

// Partner returns the other node of r's shard.
func (c *Cluster) Partner(r *Redis) *Redis {
	return c.Nodes[(slices.Index(c.Nodes, r)+clusterShards)%len(c.Nodes)]
}

// Failover promotes the replica of the slot's shard by command, and returns it. With a mode of
// "FORCE" or "TAKEOVER" the replica does not first catch up.
func (c *Cluster) Failover(slot int, mode ...string) *Redis {
	c.t.Helper()
	replica := c.Partner(c.PrimaryOf(slot))
	command := []any{"CLUSTER", "FAILOVER"}
	for _, word := range mode {
		command = append(command, word)
	}
	var asked time.Time
	await(c.t, "a failover", func() error {
		err := replica.isPrimary()
		// Redis gives an attempt up after five seconds.
		if err != nil && time.Since(asked) > 6*time.Second && replica.run(command...) == nil {
			asked = time.Now()
		}
		return err
	})
	return c.PrimaryOf(slot)
}

// Migrate moves a slot and its keys to the primary to. If midway is not nil, it is called once
// some of the keys have moved, while clients are being redirected with ASK.
func (c *Cluster) Migrate(slot int, to *Redis, midway func()) {
	c.t.Helper()
	from := c.PrimaryOf(slot)
	if from == to {
		return
	}
	c.openSlot(slot, from, to)
	c.move(slot, from, to, 1)
	if midway != nil {
		midway()
	}
	for c.move(slot, from, to, 1000) {
	}
	to.Must("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
	// Redis 6.2 can leave a slot with no owner if the next move begins before every node, the old owner
	// included, has heard of this one by gossip, which alone carries the new epoch.
	await(c.t, "every node to hear of a slot's move", func() error {
		for _, r := range c.Nodes {
			if r.Running() && !r.credits(c.ids[to], slot) {
				return fmt.Errorf("%s does not give slot %d to %s", r.Addr, slot, to.Addr)
			}
		}
		return nil
	})
	from.Must("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
}

// Duplicate begins to move a slot to another primary, and leaves up to 1,000 of its keys on both, as
// a MIGRATE that times out does. Migrate finishes the move.
func (c *Cluster) Duplicate(slot int, to *Redis) {
	c.t.Helper()
	from := c.PrimaryOf(slot)
	c.openSlot(slot, from, to)
	c.move(slot, from, to, 1000, "COPY")
}

func (c *Cluster) openSlot(slot int, from, to *Redis) {
	c.t.Helper()
	to.Must("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from])
	from.Must("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to])
}

// move sends up to count keys of an open slot, and reports whether there were any.
func (c *Cluster) move(slot int, from, to *Redis, count int, options ...any) bool {
	c.t.Helper()
	keys, _ := from.Must("CLUSTER", "GETKEYSINSLOT", slot, count).([]any)
	if len(keys) == 0 {
		return false
	}
	command := append([]any{"MIGRATE", host, to.port, "", 0, patience.Milliseconds(), "REPLACE"}, options...)
	if c.options.Password != "" {
		command = append(command, "AUTH", c.options.Password)
	}
	// A key that is deleted meanwhile draws a redirection, and the next round goes without it.
	_, err := from.do(patience, slices.Concat(command, []any{"KEYS"}, keys)...)
	if !redis.HasErrorPrefix(err, "ASK") && !redis.HasErrorPrefix(err, "TRYAGAIN") {
		check(c.t, err)
	}
	return true
}

// Settle waits until all six nodes are up, agree and know every slot's owner, and each replica follows its primary.
func (c *Cluster) Settle() {
	c.t.Helper()
	await(c.t, "the cluster to settle", func() error {
		for _, r := range c.Nodes {
			view, err := r.ask("CLUSTER", "NODES")
			if err != nil {
				return err
			}
			if strings.Count(view, "slave") != clusterShards || strings.Count(view, " connected") != len(c.Nodes) ||
				strings.Contains(view, "fail") || strings.Contains(view, "handshake") {
				return fmt.Errorf("%s sees:\n%s", r.Addr, view)
			}
			// Without cluster-require-full-coverage, a node says "ok" before it has heard who has each slot.
			if err := r.reports(fmt.Sprint("cluster_state:ok\r\ncluster_slots_assigned:", clusterSlots), "CLUSTER", "INFO"); err != nil {
				return err
			}
		}
		for _, r := range c.Nodes[:clusterShards] {
			if a, b := r.follows(c.Partner(r)), c.Partner(r).follows(r); a != nil && b != nil {
				return errors.Join(a, b)
			}
		}
		return nil
	})
}
