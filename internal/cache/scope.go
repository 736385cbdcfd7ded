package cache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/loading"
)

// maxDependencies is the most tags and dependencies that a stored entry may have.
const maxDependencies = 1 << 16

// DependOn implements larder.Client.DependOn.
func (c *Client) DependOn(ctx context.Context, tags ...string) {
	scope := findReadContext(ctx).getActiveScope()
	if scope == nil {
		return
	}
	if scope.client != c {
		scope.restrict(uncacheable)
		return
	}
	scope.addDependencies(unlimitedLifetime, appendTagIDs(nil, tags))
	scope.mu.Lock()
	defer scope.mu.Unlock()
	if !scope.ended.Load() {
		scope.tagNames = scope.tagNames.With(tags)
	}
}

func appendTagIDs(ids []watermark.ID, tags []string) []watermark.ID {
	ids = slices.Grow(ids, len(tags))
	for _, tag := range tags {
		ids = append(ids, watermark.Tag(tag))
	}
	return ids
}

// DontStore implements larder.DontStore.
func DontStore(ctx context.Context) {
	findReadContext(ctx).getActiveScope().restrict(private)
	loading.DontStore(ctx)
}

// cacheability says which readers may receive a load's result. Greater values are stricter.
type cacheability uint8

const (
	cacheable   cacheability = iota // any reader, while the dependencies are valid
	uncacheable                     // readers that began before the load did: the dependencies are unknown
	private                         // only the reader that started the load
	discarded                       // as private, but that reader has returned: the other readers share a new load
)

// A loadScope is one call of a loader, with the dependencies that it has read.
type loadScope struct {
	client        *Client
	parent        *loadScope
	depth         int
	cache         untypedCache
	cacheID       watermark.TableID
	view          *protocol.View
	redisKeys     []string
	keyBuffer     [1]string              // backs redisKeys for a single key
	startPosition protocol.LocalPosition // applied before the call
	logPosition   uint64                 // the same, for an entry in Redis
	hasSlot       bool                   // it runs under a slot of Options.MaxLoads
	isFetch       bool                   // the loader is an argument of Fetch
	isBatch       bool                   // the flights or fill tokens of other keys wait for it to return
	isRefresh     bool                   // it is part of a background refresh
	ctx           readContext
	detached      *detachedContext  // the innermost one that ctx derives from, or nil
	waitingFor    map[*waitNode]int // guarded by Client.waitGraphMu

	transactionMu    *sync.Mutex // shared by the loads of one read, or nil
	lockOnce         sync.Once
	holdsTransaction bool

	mu           sync.Mutex // guards the fields below until ended is true
	ended        atomic.Bool
	deps         []watermark.ID
	uniqueCount  int          // len(deps) after the last deduplication
	tagNames     record.Names // passed to DependOn
	lifetime     lifetime
	cacheability cacheability
	// mayReadReplica is set when RecentlyInvalidated returns false, for the invalidations after replicaPosition.
	mayReadReplica  bool
	replicaPosition protocol.LocalPosition
}

func (c *Cache[K, V]) newLoadScope(read *readState[K, V], batch flights[K, V], ownsSlot, isFetch bool) *loadScope {
	scope := &loadScope{
		client: c.client, parent: read.ctx.getActiveScope(), cache: c, cacheID: c.table,
		view: read.generation.view, startPosition: read.generation.view.Position(), logPosition: read.generation.view.LogPosition(), lifetime: unlimitedLifetime,
		isFetch: isFetch, isBatch: batch[0].Data.isBatch, isRefresh: read.isRefresh, detached: read.detached,
	}
	if read.detached != nil {
		scope.transactionMu = &read.detached.transactionMu
	}
	scope.hasSlot = ownsSlot || scope.parent.sharesSlotWith(c.table)
	if scope.parent != nil {
		scope.depth = scope.parent.depth + 1
	}
	if read.ctx != nil {
		scope.ctx.update = read.ctx.update
		if scope.detached == nil && read.ctx.scope != nil {
			scope.detached = read.ctx.scope.detached
		}
	}
	if read.inUpdate {
		scope.cacheability = private
	} else if !read.isCurrent {
		scope.cacheability = uncacheable
	}
	scope.redisKeys = scope.keyBuffer[:0]
	for _, f := range batch {
		scope.redisKeys = append(scope.redisKeys, f.Data.redisKey)
		f.Data.waitNode.scope.Store(scope)
	}
	return scope
}

// begin returns the context to pass to the loader.
func (s *loadScope) begin(ctx context.Context) context.Context {
	s.ctx.Context, s.ctx.scope = ctx, s
	return &s.ctx
}

// lockTransaction makes the parallel loads of one GetMany take turns once they use the caller's
// transaction, whose connection runs one statement at a time.
func (s *loadScope) lockTransaction() {
	s.lockOnce.Do(func() {
		if s.holdsTransaction = s.transactionMu != nil; s.holdsTransaction {
			s.transactionMu.Lock()
		}
	})
}

// end makes s read-only.
func (s *loadScope) end() {
	s.lockOnce.Do(func() {})
	if s.holdsTransaction {
		s.transactionMu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended.Store(true)
	s.removeDuplicates()
}

func (s *loadScope) removeDuplicates() {
	slices.Sort(s.deps)
	s.deps = slices.Compact(s.deps)
	s.uniqueCount = len(s.deps)
}

// addDependencies makes the result depend on ids, and limits its lifetime to life.
func (s *loadScope) addDependencies(life lifetime, ids []watermark.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended.Load() {
		return
	}
	s.lifetime = s.lifetime.limitTo(life)
	if s.uniqueCount > maxDependencies {
		s.cacheability = max(s.cacheability, uncacheable)
		return
	}
	s.deps = append(s.deps, ids...)
	if len(s.deps) > 2*s.uniqueCount+64 {
		s.removeDuplicates()
	}
}

// restrict makes the result's cacheability at least as strict as level. s may be nil.
func (s *loadScope) restrict(level cacheability) {
	if s == nil || level == cacheable {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended.Load() {
		s.cacheability = max(s.cacheability, level)
	}
}

// getCacheability returns the cacheability of the load's result or error.
func (s *loadScope) getCacheability() cacheability {
	if s.detached.isIncomplete() {
		return discarded
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cacheability
}

// Doubt implements loading.Load.
func (s *loadScope) Doubt() { s.restrict(uncacheable) }

// sharesSlotWith reports whether a nested load in cache cacheID runs under the slot of s or of an
// enclosing load. A Fetch may render a whole page, whose MaxLoads does not limit the
// database, so it shares its slot only within its own cache.
func (s *loadScope) sharesSlotWith(cacheID watermark.TableID) bool {
	for ; s != nil; s = s.parent {
		if s.hasSlot && !s.ended.Load() && (!s.isFetch || s.cacheID == cacheID) {
			return true
		}
	}
	return false
}

// prepareNestedRead restricts the result of a loader that is about to read from c, if it could miss an invalidation.
func (c *Cache[K, V]) prepareNestedRead(read *readState[K, V]) {
	scope := read.ctx.getActiveScope()
	if scope == nil {
		return
	}
	if read.inUpdate {
		scope.restrict(private)
		return
	}
	read.isRefresh = scope.isRefresh
	if scope.client != c.client {
		scope.restrict(uncacheable)
	}
}

// recordDependency records a read of e in the read's context, so that the enclosing
// load's result is invalidated with e and expires no later.
func (c *Cache[K, V]) recordDependency(read *readState[K, V], key K, e *entry[V], tier Tier) {
	read.ctx.recordTier(tier)
	scope := read.ctx.getActiveScope()
	if scope == nil {
		return
	}
	if !read.isCurrent {
		scope.restrict(uncacheable)
		return
	}
	scope.addDependencies(e.getLifetime(), []watermark.ID{c.computeKeyID(key)})
	if e.deps != nil {
		scope.addDependencies(unlimitedLifetime, e.deps.ids)
	}
}
