// Package hosted imitates hosted Redis services: a real Redis, behind a proxy that gives a service's
// documented replies and refusals. No profile has been compared with the service itself.
package hosted

// A Profile is how a service differs from Redis.
type Profile struct {
	Name     string
	Info     map[string]string // replies to INFO, by section
	Unknown  []string          // commands that it lacks
	MultiKey []string          // if not nil, the server is sharded, and only these commands may cross slots
	// SlotError is its refusal of a command that crosses slots.
	SlotError string
	IsCluster bool // it reports cluster mode, with every slot at one address
}

const (
	crossSlot     = "CROSSSLOT Keys in request don't hash to the same slot"
	volatileLRU   = "# Memory\r\nused_memory:1000000\r\nmaxmemory:1000000000\r\nmaxmemory_policy:volatile-lru\r\n"
	primaryHeader = "# Replication\r\nrole:master\r\n"
)

var proxiedCommands = []string{"del", "unlink", "mget", "mset", "exists", "touch"}

// The profiles.
var (
	ElastiCache = Profile{Name: "ElastiCache", Info: map[string]string{"memory": volatileLRU}, Unknown: []string{"config"}}

	ElastiCacheServerless = Profile{
		Name: "ElastiCache Serverless",
		Info: map[string]string{
			"replication": primaryHeader + "connected_slaves:1\r\nslave0:ip=replica.invalid,port=6380,state=online\r\n",
			"memory":      "", "server": "# Server\r\nredis_version:7.1\r\nredis_mode:cluster\r\nrun_id:0\r\n",
		},
		Unknown: []string{"config", "wait", "psubscribe"}, MultiKey: []string{}, SlotError: crossSlot, IsCluster: true,
	}

	MemoryDB = Profile{
		Name: "MemoryDB", Info: map[string]string{"replication": primaryHeader + "connected_slaves:0\r\n"},
		Unknown: []string{"config"}, MultiKey: []string{}, SlotError: crossSlot, IsCluster: true,
	}

	// RedisEnterprise is also Azure Managed Redis and Redis Cloud.
	RedisEnterprise = Profile{
		Name: "Redis Enterprise", Info: map[string]string{"replication": primaryHeader + "connected_slaves:0\r\n", "memory": volatileLRU},
		Unknown: []string{"config"}, MultiKey: proxiedCommands, SlotError: crossSlot,
	}

	// ShardingProxy is Tair's and Tencent's.
	ShardingProxy = Profile{Name: "sharding proxy", MultiKey: proxiedCommands, SlotError: "ERR eval/evalsha command keys must in same slot"}

	Garnet = Profile{
		Name: "Garnet", Unknown: []string{"wait"},
		Info: map[string]string{"replication": primaryHeader + "connected_slaves:0\r\nmaster_replid:0000000000000000000000000000000000000000\r\n"},
	}

	Kvrocks = Profile{Name: "Kvrocks", Info: map[string]string{"replication": primaryHeader + "connected_slaves:0\r\nmaster_repl_offset:0\r\n"}}

	Upstash = Profile{Name: "Upstash", Info: map[string]string{"replication": "", "server": "# Server\r\nupstash_version:1.13.3\r\nredis_version:6.2.6\r\n"}}
)
