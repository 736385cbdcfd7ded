package checker

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/testing/checker/node"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const controlKey = "{" + node.Namespace + "}:control"

func (r *run) controlSlot() int { return r.cluster.Slot(controlKey) }

// entrySlot returns the slot of one of the entries that are most often written.
func (r *run) entrySlot() int { return r.slotOf(1 + r.IntN(16)) }

func (r *run) slotOf(row int) int {
	return r.cluster.Slot(coherence.EntryPrefix(node.Namespace, "plain") + strconv.Itoa(row))
}

// otherShard returns a slot of a shard that does not hold the control key.
func (r *run) otherShard() int {
	for control := r.controlPrimary(); ; {
		if slot := r.entrySlot(); r.cluster.PrimaryOf(slot) != control {
			return slot
		}
	}
}

func (r *run) anyShard() int {
	if r.IntN(2) == 0 {
		return r.controlSlot()
	}
	return r.otherShard()
}

func (r *run) controlPrimary() *testserver.Redis {
	switch r.Topology {
	case Sentinel:
		return r.sentinel.Primary()
	case Cluster:
		return r.cluster.PrimaryOf(r.controlSlot())
	}
	return r.single
}

// hasOpenIntent reports whether the control hash has an intent that names cacheName.
func (r *run) hasOpenIntent(cacheName string) bool {
	fields := r.controlPrimary().Client().HGetAll(context.Background(), controlKey).Val() // empty during a failover
	for field, value := range fields {
		if id, ok := strings.CutPrefix(field, "i"); ok && strings.Contains(fields["intents"], id) && strings.Contains(value, cacheName) {
			return true
		}
	}
	return false
}

// onRedis makes a fault of something done to a primary.
func onRedis(do func(*run, *testserver.Redis)) func(*run) {
	return func(r *run) {
		server := r.controlPrimary()
		if r.cluster != nil {
			server = r.cluster.PrimaryOf(r.anyShard())
		}
		r.note("server %s", server.Addr)
		if r.IntN(2) == 0 {
			r.unnoticed(func() { do(r, server) })
		} else {
			do(r, server)
		}
	}
}

// unnoticed does something just after a node has been cut off, so that its lease runs on regardless.
func (r *run) unnoticed(do func()) {
	n := r.victim()
	n.proxy.Set(testserver.Silent)
	cut := time.Now()
	do()
	time.Sleep(time.Until(cut.Add(time.Second)))
	r.heal(n)
}

// send is for a write that a failover, on a busy machine, may turn away.
func (r *run) send(s *testserver.Redis, command ...any) {
	if _, err := s.Do(command...); !redis.HasErrorPrefix(err, "READONLY") && !redis.HasErrorPrefix(err, "MOVED") {
		r.check(err)
	}
}

func (r *run) killRedis(s *testserver.Redis) {
	s.Kill()
	r.outlastLease()
	s.Restart()
}

func (r *run) killRedisBriefly(s *testserver.Redis) {
	s.Kill()
	r.sleep(100*time.Millisecond, 400*time.Millisecond)
	s.Restart()
}

// rollBack restores the entries that have been deleted since a snapshot. The server is down during outage:
// if that is longer than a lease, no node can install its log, and a new epoch starts.
func rollBack(outage func(*run)) func(*run, *testserver.Redis) {
	return func(r *run, s *testserver.Redis) {
		snapshot := s.Snapshot()
		r.awaitWrites(20)
		s.Kill()
		outage(r)
		s.RestartFrom(snapshot)
	}
}

// attachReplica connects a replica, as a backup does. The first one changes the primary's replication id.
func (r *run) attachReplica() {
	replica := testserver.StartRedis(r.t, testserver.RedisOptions{Build: r.Build})
	defer replica.Kill()
	host, port, err := net.SplitHostPort(r.single.Addr)
	r.check(err)
	replica.Must("REPLICAOF", host, port)
	r.await("the replica to attach", func() bool {
		return strings.Contains(fmt.Sprint(r.single.Must("INFO", "replication")), "connected_slaves:1")
	})
}

// outOfMemory sets the limit below what is in use. A policy that evicts then takes every key.
func outOfMemory(policy string) func(*run, *testserver.Redis) {
	return func(r *run, s *testserver.Redis) {
		s.Must("CONFIG", "SET", "maxmemory-policy", policy)
		s.Must("CONFIG", "SET", "maxmemory", 1)
		r.outlastLease()
		s.Must("CONFIG", "SET", "maxmemory", "4gb")
	}
}

// evictControl takes the protocol's state and leaves the entries.
func (r *run) evictControl() {
	s := r.controlPrimary()
	r.unnoticed(func() { r.send(s, "DEL", controlKey) })
}

// lag makes a primary's replicas miss some finished invalidations, and then lets f end its reign.
func (r *run) lag(primary *testserver.Redis, f func()) {
	restore := primary.CutReplication()
	r.awaitWrites(20)
	f()
	restore()
}

func (r *run) sentinelCrash() {
	old := r.sentinel.Primary()
	r.lag(old, func() {
		old.Kill()
		r.sentinel.Primary()
		r.awaitWrites(5)
		old.Restart()
	})
}

// sentinelFailover promotes a lagging replica, and leaves the old primary taking writes for a
// while. In a split, one node reaches that primary and no sentinel.
func (r *run) sentinelFailover(split bool) {
	old := r.sentinel.Primary()
	r.lag(old, func() {
		if split {
			n := r.victim()
			defer r.heal(n)
			others := slices.DeleteFunc(r.sentinel.Addrs(), func(addr string) bool { return addr == old.Addr })
			// The failover takes about a second. The cut comes at any point in it.
			cut := time.AfterFunc(time.Duration(r.IntN(1200))*time.Millisecond, func() { n.proxy.Set(testserver.Silent, others...) })
			defer cut.Stop()
		}
		r.sentinel.Failover()
		r.outlastLease()
	})
}

func (r *run) killSentinel() {
	s := r.sentinel.Sentinels[r.IntN(len(r.sentinel.Sentinels))]
	r.killRedis(s)
}

func (r *run) shardCrash(slot int) {
	old := r.cluster.PrimaryOf(slot)
	r.lag(old, func() {
		old.Kill()
		r.cluster.PrimaryOf(slot)
		r.awaitWrites(5)
		old.Restart()
	})
}

// takeOver has a lagging replica claim its shard without asking, while the primary is alive.
func (r *run) takeOver(slot int) {
	r.lag(r.cluster.PrimaryOf(slot), func() { r.cluster.Failover(slot, "TAKEOVER") })
}

func (r *run) migrateEntries() {
	for range 5 {
		r.migrate(r.entrySlot(), func() { r.sleep(0, 300*time.Millisecond) })
	}
	// A MIGRATE that times out leaves an entry on both shards. These rows are the most often written.
	for row := 1; row <= 4; row++ {
		slot := r.slotOf(row)
		to := r.another(slot)
		r.cluster.Duplicate(slot, to)
		defer r.cluster.Migrate(slot, to, nil)
	}
	r.awaitWrites(30)
}

// migrate moves a slot to another shard, and pauses while it is on both.
func (r *run) migrate(slot int, midway func()) { r.cluster.Migrate(slot, r.another(slot), midway) }

// another picks the primary that a slot will move to.
func (r *run) another(slot int) *testserver.Redis {
	const slots = 16384
	from, to := r.cluster.PrimaryOf(slot), r.cluster.PrimaryOf(r.IntN(slots))
	for to == from {
		to = r.cluster.PrimaryOf(r.IntN(slots))
	}
	r.note("slot %d moves from %s to %s", slot, from.Addr, to.Addr)
	return to
}
