package remote

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/redisconn"
)

const (
	// maxMemoryShare is the share of maxmemory above which caches stop writing entries that Redis cannot evict.
	// The rest is kept for queues, sessions and the other data, whose writes a full Redis would refuse.
	maxMemoryShare = 0.8
	// entryOverhead approximates what Redis needs for a key besides its name and value.
	entryOverhead = 96
)

// memoryGuard limits what this node writes between two readings of Redis's memory use.
type memoryGuard struct {
	mu         sync.Mutex
	allowance  int64 // bytes
	isFull     bool
	isVolatile bool // Redis evicts keys that have a TTL
	hasFilled  bool // since the last reading
}

// reserveMemory accounts for size more bytes, and reports whether entries with and without a TTL may
// be written. It waits for a new reading once this node has used an eighth of what was free.
func (t *Tier) reserveMemory(link *redisconn.Link, size int) (withTTL, withoutTTL bool) {
	g := &t.memory
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.allowance -= int64(size); g.allowance < 0 && !g.isFull {
		t.setFreeMemory(t.readFreeMemory(link))
	}
	g.hasFilled = true
	return !g.isFull || g.isVolatile, !g.isFull
}

// hasAmpleAllowance reports whether reserveMemory would return at once for a batch of small fills.
func (g *memoryGuard) hasAmpleAllowance() bool {
	if !g.mu.TryLock() { // its holder may be waiting for Redis
		return false
	}
	defer g.mu.Unlock()
	return g.allowance > 1<<20
}

// watchMemory reads the memory use each second in which the node fills, without delaying the fills.
func (t *Tier) watchMemory(ctx context.Context) {
	for g := &t.memory; backoff.Sleep(ctx, time.Second) == nil; {
		g.mu.Lock()
		isDue := g.hasFilled || g.isFull
		g.mu.Unlock()
		if link := t.node.Link(); isDue && link != nil {
			free, isVolatile := t.readFreeMemory(link)
			g.mu.Lock()
			t.setFreeMemory(free, isVolatile)
			g.mu.Unlock()
		}
	}
}

// setFreeMemory runs under t.memory.mu.
func (t *Tier) setFreeMemory(free int64, isVolatile bool) {
	g := &t.memory
	if free <= 0 && !g.isFull {
		t.node.Logger.Warn("larder: Redis is near its maxmemory, so caches have stopped filling it with entries that it cannot evict; " +
			"give it more memory, shorten TTLs, or use another Redis for caches")
	}
	g.allowance, g.isFull, g.isVolatile, g.hasFilled = free/8, free <= 0, isVolatile, false
}

// readFreeMemory returns the bytes that caches may still use on the fullest primary. A server that does not say has no limit.
func (t *Tier) readFreeMemory(link *redisconn.Link) (free int64, isVolatile bool) {
	ctx, cancel := context.WithTimeout(context.Background(), t.node.ReadTimeout())
	defer cancel()
	var mu sync.Mutex
	free, isVolatile = math.MaxInt64, true
	readServer := func(ctx context.Context, server *redis.Client) error {
		info := redisconn.Info(server.Info(ctx, "memory").Val())
		if limit, policy := info.Number("maxmemory"), info.Field("maxmemory_policy"); limit > 0 && !strings.HasPrefix(policy, "allkeys") {
			mu.Lock()
			defer mu.Unlock()
			isVolatile = isVolatile && strings.HasPrefix(policy, "volatile")
			free = min(free, int64(float64(limit)*maxMemoryShare)-int64(info.Number("used_memory")))
		}
		return nil
	}
	_ = redisconn.ForEachPrimary(ctx, link.Redis, readServer) // readServer returns no error
	return free, isVolatile
}
