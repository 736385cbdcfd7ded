package redisconn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Link leads to a fixed set of primaries, and to no other server.
type Link struct {
	// Redis checks each new connection before use: the server must be a primary whose master_replid
	// is among Primaries. It sends a command again only where a cluster says that it has not run
	// (MOVED, ASK, TRYAGAIN). A command ends at its context's deadline, or after 2 s without a reply.
	Redis redis.UniversalClient
	// Primaries holds the master_replid of each, sorted; with NeverRollsBack, one fixed word. In a
	// cluster it may include a shard that is still receiving its first slot.
	Primaries []string
	Cluster   bool

	handle  *handle
	members map[string]string // address to master_replid

	isKeyMigrating atomic.Bool // a Shard has been redirected
	mu             sync.Mutex
	shards         []*Shard
	shardHandles   []*handle
}

func (l *Link) close() {
	l.handle.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.shardHandles {
		h.close()
	}
}

// trustBusyFor is how long after its last reply a link reuses a connection without checking that it is open.
const trustBusyFor = 100 * time.Millisecond

var errStranger = errors.New("redis: the server is not one of the primaries that the last survey found")

func (d *Deployment) newLink(found *layout) *Link {
	l := &Link{
		Primaries: slices.Compact(slices.Sorted(maps.Values(found.primaries))),
		Cluster:   d.kind == cluster,
		members:   found.primaries,
	}
	l.handle = d.open(func(life context.Context) redis.UniversalClient {
		options := func(addr string) *redis.Options { return d.linkOptions(life, l.Primaries, addr) }
		if l.Cluster {
			return d.newClusterClient(options, timeout)
		}
		return redis.NewClient(options(found.primary))
	})
	l.Redis = l.handle.client
	return l
}

func (d *Deployment) linkOptions(life context.Context, replicationIDs []string, addr string) *redis.Options {
	o := d.clientOptions(life, addr)
	o.Dialer = d.dialer(life, trustBusyFor)
	o.ReadBufferSize, o.WriteBufferSize = 64<<10, 64<<10
	o.OnConnect = func(ctx context.Context, c *redis.Conn) error {
		id, err := d.history(ctx, c)
		if err != nil || slices.Contains(replicationIDs, id) {
			return err
		}
		if d.kind == cluster {
			d.strangers.Store(addr, true)
		}
		return errStranger
	}
	return o
}

// covers reports whether each primary found is one of the link's, at the address it knows.
func (l *Link) covers(found *layout) bool {
	for addr, id := range found.primaries {
		if l.members[addr] != id {
			return false
		}
	}
	return true
}

// lost reports whether one of the link's primaries has ceased to own slots. The link must then go
// even if the successor is out of reach.
func (l *Link) lost(last, found *layout) bool {
	owners := ownersOf(found.slots)
	return slices.ContainsFunc(ownersOf(last.slots), func(addr string) bool {
		return l.members[addr] != "" && !slices.Contains(owners, addr)
	})
}
