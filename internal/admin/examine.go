package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/redisconn"
)

// examine checks one primary. failsOver says that it is under Sentinel or in a cluster.
func examine(ctx context.Context, server *redis.Client, failsOver bool, note func(check string, f Finding)) {
	text, err := server.Info(ctx).Result()
	switch i := (info{redisconn.Info(text)}); {
	case err != nil && !data.Refused(err):
		note("connection", fail(err.Error(), connectionFix(err)))
		return
	case err != nil:
		note("settings", warn("INFO is refused, so version, memory, persistence and replication were not checked: "+err.Error(), "add +info to the user's ACL"))
	case i.Field("redis_version") == "":
		note("settings", warn("INFO gives no version, so this may not be Redis or Valkey", "use Redis 6.2 or later, or Valkey"))
	default:
		note("version", i.version())
		note("eviction", i.eviction())
		note("memory", i.memory())
		note("persistence", i.persistence())
		note("replication", i.replication(failsOver))
		note("clients", i.clients())
	}
	note("latency", latency(ctx, server))
}

// info is a server's reply to INFO.
type info struct{ redisconn.Info }

func (i info) version() Finding {
	if v := i.Field("valkey_version"); v != "" {
		return ok("Valkey %s", v)
	}
	v := i.Field("redis_version")
	var major, minor int
	if _, err := fmt.Sscanf(v, "%d.%d", &major, &minor); err != nil || cmp.Or(major-6, minor-2) < 0 {
		return fail("Redis "+v, "upgrade to Redis 6.2 or later")
	}
	return ok("Redis %s", v)
}

func (i info) eviction() Finding {
	policy := i.Field("maxmemory_policy")
	switch {
	case policy == "":
		return warn("the server hides its maxmemory-policy: caches stay correct, but locks, queues, stock, sessions and store refuse it",
			"look the policy up in the service's settings, and add it to the URL as maxmemory_policy=<policy>")
	case i.Field("maxmemory") == "0":
		return warn("there is no maxmemory, so Redis can grow until the system kills it", "CONFIG SET maxmemory to about half of the machine's memory")
	case strings.HasPrefix(policy, "allkeys-"):
		return warn(policy+" may evict any key: caches stay correct, but locks, queues, stock, sessions and store refuse this server",
			"CONFIG SET maxmemory-policy volatile-lru, or noeviction for sessions and store")
	case policy == "noeviction":
		return ok("noeviction suits every package")
	}
	return ok("%s suits all but sessions and store, which need noeviction or AllowEviction", policy)
}

func (i info) memory() Finding {
	used, limit := i.Number("used_memory"), i.Number("maxmemory")
	if limit == 0 {
		return ok("%s used", humanize.IBytes(used))
	}
	found := humanize.IBytes(used) + " of " + humanize.IBytes(limit) + " used"
	const fix = "raise maxmemory, or shorten TTLs"
	switch evicts := i.Field("maxmemory_policy") != "noeviction"; {
	case !evicts && used >= limit:
		return fail(found+": Redis refuses new entries and data", fix)
	case !evicts && used >= limit/10*9:
		return warn(found+": Redis will soon refuse new entries and data", fix)
	case used >= limit/10*9 && i.Number("evicted_keys") > 0:
		return warn(fmt.Sprintf("%s, and %d keys evicted", found, i.Number("evicted_keys")), fix)
	}
	return ok("%s", found)
}

func (i info) persistence() Finding {
	const fixDisk = "see Redis's log, and give its folder space and write permission"
	switch aof := i.Number("aof_enabled") == 1; {
	case aof && i.Field("aof_last_write_status") == "err":
		return fail("the append-only file cannot be written, so Redis refuses writes and invalidations", fixDisk)
	case i.Field("rdb_last_bgsave_status") == "err":
		return fail("the last snapshot failed, after which Redis by default refuses writes and invalidations", fixDisk+"; CONFIG SET stop-writes-on-bgsave-error no")
	case !aof:
		return warn("there is no append-only file: caches need none, but a restart loses recent queue messages, stock and sessions", "CONFIG SET appendonly yes, if this Redis holds any of those")
	}
	return ok("the append-only file is on")
}

func (i info) replication(failsOver bool) Finding {
	const maxLag = 5 // seconds; a replica in good health reports once a second
	replicas := i.Number("connected_slaves")
	for _, r := range i.Replicas() {
		if r.Syncing || r.LagSeconds > maxLag {
			return warn(fmt.Sprintf("replica %s is in state %s, and last answered %d s ago", r.Addr, r.State, r.LagSeconds),
				"see that replica's log: a failover to it would lose queue messages, stock and sessions")
		}
	}
	switch {
	case replicas > 0:
		return ok("replicas online: %d", replicas)
	case failsOver:
		return warn("this primary has no replica to fail over to", "start a replica of it")
	}
	return ok("no replica: while this server is down, reads go to the loaders")
}

func (i info) clients() Finding {
	n, limit := i.Number("connected_clients"), i.Number("maxclients")
	if limit > 0 && 10*n >= 8*limit {
		return warn(fmt.Sprintf("%d of at most %d are connected", n, limit), "raise maxclients: each node keeps a pool of connections")
	}
	return ok("%d connected", n)
}

func latency(ctx context.Context, server *redis.Client) Finding {
	var times []time.Duration
	for began := time.Now(); len(times) < 21 && time.Since(began) < time.Second; {
		sent := time.Now()
		// The least ACL allows scripts and not PING. A refusal is a round trip too.
		if err := server.Eval(ctx, "return 0", nil).Err(); err != nil && !data.Refused(err) {
			return fail(err.Error(), connectionFix(err))
		}
		times = append(times, time.Since(sent).Round(time.Microsecond))
	}
	slices.Sort(times)
	median := times[len(times)/2]
	found := fmt.Sprintf("a round trip from here takes %v, and at most %v", median, times[len(times)-1])
	const fix = "run the application nearer to Redis, and look in SLOWLOG for commands that hold it up"
	switch {
	case median >= 110*time.Millisecond: // a miss takes two, and a read waits 220 ms
		return fail(found+": reads would give up on Redis", fix)
	case median >= 10*time.Millisecond:
		return warn(found+": each invalidation takes two", fix)
	}
	return ok("%s", found)
}
