package larder

import (
	"context"
	"crypto/tls"
	"database/sql"
	"log/slog"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/cache"
)

// Config configures a Client. Its zero value keeps caches in this process.
type Config struct {
	// Redis is the URL of one server, of Sentinel or of a Cluster:
	//
	//	redis://user:password@host:6379/0
	//	redis+sentinel://host1:26379,host2:26379,host3:26379/mymaster
	//	redis+cluster://host1:6379,host2:6379
	//
	// With rediss in place of redis, connections use TLS.
	// For a hosted service that hides its replication id, add ?replication_id=hidden.
	//
	// valkey may replace redis in any scheme. Write the default user as ":password@", and an IPv6
	// address in brackets. Percent-encode % / ? # & @ in a password or parameter. The parameters are:
	//
	//   - db, username, password: override the path and the login. A cluster has only database 0.
	//   - sentinel_username, sentinel_password: the sentinels' login.
	//   - tls_ca, tls_cert, tls_key: PEM files, read for each new connection.
	//   - tls_server_name: the name to expect in every certificate. Sentinels and cluster nodes
	//     often announce IP addresses that their certificates lack.
	//   - skip_verify=true, ssl_cert_reqs=none: accept any certificate.
	//   - addr, master_name: go-redis's form for further hosts of a cluster or, with master_name,
	//     sentinels. The login before the hosts is then the sentinels'.
	//   - family: 4 or 6 dials only that IP version.
	//   - maxmemory_policy: the eviction policy of a server that hides it.
	//
	// go-redis's tuning parameters, such as dial_timeout, are ignored. Any other is an error.
	Redis string

	// Witness is the application's primary database: PostgreSQL, MySQL, MariaDB or SQLite.
	// With one, nodes go on serving from memory while Redis is down, see each other's
	// invalidations, and keep their entries when it returns. Without one, a failover or
	// restart that takes over 0.7 s sends reads to the loaders, and voids every entry.
	//
	// Every process of a namespace must use the same one, or none. The client keeps one
	// connection of the pool until Close. Without Redis it has no effect.
	Witness *sql.DB

	// Namespace begins every Redis key. Clients that share it keep each other
	// coherent. It defaults to "larder", and cannot hold ':', '{' or '}', nor
	// begin or end with quotes or whitespace.
	Namespace string

	// Instance names this node on the dashboard and in "larder stats", such as "api-2".
	// It defaults to the program's name, the host and the process id.
	Instance string

	// Logger defaults to slog.Default().
	Logger *slog.Logger

	// Trace, if set, is called as each load and each invalidation begins, and the
	// function that it returns as that ends. Package larderotel provides one.
	Trace func(context.Context, Operation) (context.Context, func(error))

	// TLS, if set, is used for every connection, to sentinels too. The URL's tls_
	// parameters override its fields.
	TLS *tls.Config

	// Credentials, if set, is asked at each new connection, in place of the URL's.
	// It is not used for sentinels. It may be called concurrently, and should cache its result.
	Credentials func(context.Context) (user, password string, err error)

	// NeverRollsBack declares that this Redis never loses a write that it has
	// acknowledged, by failover or by restarting from a file. It is for durable
	// services that forbid INFO, by which Larder otherwise notices either.
	NeverRollsBack bool

	// NoLease is for processes that are frozen between requests, as on serverless platforms.
	// Each read then checks the invalidation log in Redis, and no writer waits for this node.
	// It has no effect with replication_id=hidden.
	NoLease bool
}

// An Operation describes a load or an invalidation to Config.Trace.
type Operation = struct {
	Name  string // "load" or "invalidate"
	Cache string // empty for tags, or for several caches
	Keys  int    // the number of keys or tags
}

// A Client is one node of a fleet. A process needs one, shared by all of its
// caches. It is safe for concurrent use.
type Client cache.Client

func (c *Client) impl() *cache.Client { return (*cache.Client)(c) }

// Open joins the fleet. A wrong URL, password or ACL is an error, as is a namespace
// in which incompatible nodes are running, or a witness that cannot be used. A Redis
// that cannot be reached is not: reads go to the loaders until it can be. The first
// node of a namespace waits one second. ctx bounds only the call.
func Open(ctx context.Context, cfg Config) (*Client, error) {
	client, err := cache.Open(ctx, cache.Config(cfg), cache.InternalOptions{})
	return (*Client)(client), err
}

// Close ends the loads under way, stops serving, and leaves the fleet. It
// returns an error if invalidations were still unsent, or if a loader went on
// for five seconds after its context ended. Later calls return the same.
func (c *Client) Close() error { return c.impl().Close() }

// Health is a client's state at one moment.
type Health struct {
	// Serving is true if reads may be answered from the cache. Otherwise they go to the loaders.
	Serving bool
	// Lease is true if a read from memory needs no round trip to Redis.
	Lease bool
	// Redis says why Redis cannot be used, or is nil.
	Redis error
	// Pending counts the invalidations that have returned ErrPending and are still being retried.
	Pending int
	// Witness says why Config.Witness cannot be used, or is nil.
	Witness error
	// OnWitness is true while the lease comes from the witness, and not from Redis.
	OnWitness bool
}

// Health returns the client's state, without I/O. A node that is not serving still
// answers from its loaders, so alert on it, and do not restart it.
func (c *Client) Health() Health { return Health(c.impl().Health()) }

// Redis returns a go-redis client on the same servers, for whatever Larder does
// not do, or nil if there is no Redis. It never resends a command. Close closes it.
//
// It follows MOVED and ASK, and retries after TRYAGAIN for about a second. It leaves a demoted
// primary at the next discovery, even if that server still accepts writes.
func (c *Client) Redis() redis.UniversalClient { return c.impl().Redis() }

// Namespace returns what the client's Redis keys begin with.
func (c *Client) Namespace() string { return c.impl().Namespace() }

// Logger returns the client's logger.
func (c *Client) Logger() *slog.Logger { return c.impl().Logger() }
