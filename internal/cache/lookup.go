package cache

import (
	"context"
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/cache/flight"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/cache/remote"
	"github.com/larder-go/larder/internal/coherence/protocol"
)

// pollPolicy spaces the lookups of a key that another node is loading. Each delay is used
// pollsPerDelay times, so that the wait exceeds the load's duration by at most 25%.
var pollPolicy = backoff.Policy{Min: 125 * time.Microsecond, Max: 25 * time.Millisecond}

const pollsPerDelay = 4

// maxCompetingTokens is how many loads on other nodes a flight waits for before it loads
// without a fill token. It is reached only if the key is invalidated during each of them.
const maxCompetingTokens = 3

// loadState is the state of one flight. Only the leader writes it, until the flight completes.
type loadState[K comparable, V any] struct {
	loadResult[V]
	startedAt   time.Time
	waitNode    waitNode
	fetchResult *loadResult[V] // the result of a Fetch's loader, which its caller receives even if the flight was abandoned

	unshared      bool            // no reader can join, and nothing is stored
	isBatch       bool            // the leader leads other flights too
	requiresFresh bool            // the leader may reject an entry in Redis that other readers accept
	previousDone  <-chan struct{} // without a lease: closed when the running load of the same key completes

	redisKey       string
	entryKey       string // redisKey, unless switchToOwnKey has changed it
	lookup         remote.Lookup
	token          *remote.Token
	replacedID     string                 // the ID of the entry that stays in Redis while this flight loads its replacement
	replacedEntry  *entry[V]              // that entry
	replacedAt     protocol.LocalPosition // at which its key had not been invalidated
	competingToken string                 // the last fill token of another node
	competingCount int
}

type (
	keyFlight[K comparable, V any] = flight.Flight[K, loadState[K, V]]
	flights[K comparable, V any]   = []*keyFlight[K, V]
)

// runLoads drives the flights that a reader leads. The first Redis lookup runs on the reader's
// goroutine. The rest runs in the background so that the reader can return early, except in a Fetch
// or under an Update. It returns the context of the background work, which the reader must release, or nil.
func (c *Cache[K, V]) runLoads(ctx context.Context, read *readState[K, V], led flights[K, V], fetch fetchFuncs[V]) *detachedContext {
	if len(led) == 0 {
		return nil
	}
	if fetch.load != nil {
		defer c.abandonFlights(led[0]) // in case fetch.isFresh or fetch.load panics
	}
	toLoad, toPoll := c.lookupRedis(ctx, read, led, fetch)
	if len(toLoad)+len(toPoll) == 0 {
		return nil
	}
	if fetch.load != nil || read.inUpdate {
		c.loadAndPoll(ctx, read, toLoad, toPoll, fetch)
		return nil
	}
	detached, background := c.detachContext(ctx), *read
	background.detached = detached
	if !detached.startTask(c.client.workers, func() { c.loadAndPoll(detached, &background, toLoad, toPoll, fetchFuncs[V]{}) }) {
		c.abandonFlights(led...)
	}
	return detached
}

// loadAndPoll loads toLoad, and then polls Redis for toPoll, which other nodes are loading.
// It loads any of those whose fill token disappears.
func (c *Cache[K, V]) loadAndPoll(ctx context.Context, read *readState[K, V], toLoad, toPoll flights[K, V], fetch fetchFuncs[V]) {
	for pollCount := 0; ; pollCount++ {
		c.loadAll(ctx, read, toLoad, toPoll, fetch)
		// toPoll is complete here only if a load failed and abandoned it.
		if len(toPoll) == 0 || toPoll[0].IsComplete() || pollPolicy.Wait(ctx, pollCount/pollsPerDelay) != nil {
			c.abandonFlights(toPoll...)
			return
		}
		toLoad, toPoll = c.lookupRedis(ctx, read, toPoll, fetch)
	}
}

// lookupRedis completes the pending flights that Redis has entries for. It returns the others:
// those that this node must load, and those that another node is loading.
func (c *Cache[K, V]) lookupRedis(ctx context.Context, read *readState[K, V], pending flights[K, V], fetch fetchFuncs[V]) (toLoad, toPoll flights[K, V]) {
	options := c.newReadOptions(read)
	var lookupBuffer [4]*remote.Lookup
	var flightBuffer [1]*keyFlight[K, V]
	toQuery := flightBuffer[:0]
	for _, f := range pending {
		load := &f.Data
		if load.redisKey == "" {
			load.redisKey = c.formatRedisKey(f.Key)
		}
		switch size := len(load.redisKey) - len(c.keyPrefix); {
		case size > MaxKeySize:
			c.failFlight(f, fmt.Errorf("larder: cache %s: a key of %d bytes is over the limit of %d", c.name, size, MaxKeySize))
		case options.Link != nil && !load.unshared:
			load.lookup = remote.Lookup{Key: load.redisKey}
			load.entryKey, load.replacedID, load.replacedEntry = load.redisKey, "", nil
			load.replacedAt = read.generation.view.Position()
			toQuery = append(toQuery, f)
		case !c.completeFromLocal(read, f, fetch):
			toLoad = append(toLoad, f)
		}
	}

	for isFirst := true; len(toQuery) > 0; isFirst, options.Claim = false, true {
		lookups := lookupBuffer[:0]
		for _, f := range toQuery {
			lookups = append(lookups, &f.Data.lookup)
		}
		if c.client.remote.Read(ctx, options, lookups) != nil {
			c.abandonFlights(toQuery...)
			break
		}
		now, queried, previousLoadCount := c.client.clock.Now(), toQuery, len(toLoad)
		toQuery = toQuery[:0]
		for _, f := range queried {
			switch c.handleLookup(ctx, read, f, now, fetch) {
			case actionClaim:
				toQuery = append(toQuery, f)
			case actionLoad:
				toLoad = append(toLoad, f)
			case actionPoll:
				toPoll = append(toPoll, f)
			case actionNone:
			}
		}
		if isFirst {
			c.recordLookup(len(toQuery) > 0 || len(toLoad) > previousLoadCount)
		}
	}
	return toLoad, toPoll
}

// newReadOptions returns the options of a Redis read. Their Link is nil if read must not use Redis.
func (c *Cache[K, V]) newReadOptions(read *readState[K, V]) remote.ReadOptions {
	options := remote.ReadOptions{Claim: c.recentMisses.Load() > 0, Weight: c.estimateWeight()}
	if read.isCurrent && c.client.remote != nil {
		options.Link = c.client.node.Link()
	}
	return options
}

// A nextAction is what a flight does after a lookup.
type nextAction uint8

const (
	actionNone nextAction = iota // the flight is complete
	actionClaim
	actionLoad
	actionPoll
)

// handleLookup processes Redis's reply for f.
func (c *Cache[K, V]) handleLookup(ctx context.Context, read *readState[K, V], f *keyFlight[K, V], now int64, fetch fetchFuncs[V]) nextAction {
	load, lookup := &f.Data, &f.Data.lookup
	switch lookup.Outcome {
	case remote.Unavailable:
		return actionLoad
	case remote.Missing:
		return actionClaim
	case remote.Claimed:
		load.token = lookup.Token
		return actionLoad
	case remote.Found:
	}

	if record.IsToken(lookup.Value) {
		if lookup.Value != load.competingToken {
			load.competingToken = lookup.Value
			load.competingCount++
		}
		switch elapsed := time.Since(load.startedAt); {
		case load.competingCount > maxCompetingTokens, elapsed >= read.ctx.getActiveScope().getWaitTimeout(c.table):
			return actionLoad
		case elapsed < c.options.LoadTimeout:
			return actionPoll
		}
	} else if c.switchToOwnKey(read, load) {
		return actionClaim
	} else if item, encodedSize := c.decodeEntry(ctx, read, f, now); item != nil && load.replacedID == "" {
		e := &item.Data
		if now < e.expiresAt && read.acceptsEntry(e, now, fetch) {
			c.counters.redisHits.increment()
			c.completeFlight(read, f, loadResult[V]{entry: e, tier: TierRedis}, item, encodedSize)
			return actionNone
		}
		// Other readers can still use the entry, so it stays while its replacement loads.
		load.replacedEntry, load.replacedID = e, record.ID(lookup.Value)
		*lookup = remote.Lookup{Key: remote.FormatRefreshKey(load.entryKey, load.replacedID)}
		return actionClaim
	}
	load.competingCount++
	if load.competingCount > maxCompetingTokens+1 { // each entry is invalidated before this node reads it
		return actionLoad
	}
	lookup.Overwrite, lookup.OverwriteID = true, record.ID(lookup.Value)
	return actionClaim
}

// completeFromLocal completes f if its entry reached the local tier between the reader's
// miss and the start of f. It is needed only when Redis, which would have the entry, is not queried.
func (c *Cache[K, V]) completeFromLocal(read *readState[K, V], f *keyFlight[K, V], fetch fetchFuncs[V]) bool {
	if !read.isCurrent || read.isBackground {
		return false
	}
	e := c.findLocal(read, f.Key, 0)
	if e == nil || !read.acceptsEntry(e, read.now, fetch) {
		return false
	}
	c.counters.localHits.increment()
	c.completeFlight(read, f, loadResult[V]{entry: e, tier: TierMemory}, nil, 0)
	return true
}

// findLocal returns key's local entry, if it is valid and expired less than maxStale ago.
func (c *Cache[K, V]) findLocal(read *readState[K, V], key K, maxStale time.Duration) *entry[V] {
	gen, hash := read.generation, c.hashKey(key)
	item := gen.present.Get(key, hash, uint64(read.now))
	if item == nil {
		item = gen.absent.Get(key, hash, uint64(read.now))
	}
	if item == nil || read.now >= addDuration(item.Data.expiresAt, maxStale) || !item.Data.deps.isValid(gen.view) {
		return nil
	}
	return &item.Data
}
