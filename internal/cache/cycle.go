package cache

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// maxLoadDepth limits the nesting of loaders.
const maxLoadDepth = 1000

// checkCycle returns ErrCycle if requests include all the keys of an enclosing load.
// A subset does not prove a cycle: a batch may depend on one of its own rows.
func (c *Cache[K, V]) checkCycle(scope *loadScope, requests []keyRequest[K, V]) error {
	if scope.depth >= maxLoadDepth {
		return fmt.Errorf("%w, or are nested over %d deep, at cache %s", ErrCycle, maxLoadDepth, c.name)
	}
	var requested map[string]bool
	for ; scope != nil; scope = scope.parent {
		if scope.client != c.client || scope.cacheID != c.table || len(scope.redisKeys) > len(requests) || scope.ended.Load() {
			continue
		}
		if requested == nil {
			requested = make(map[string]bool, len(requests))
			for _, request := range requests {
				requested[c.formatRedisKey(request.key)] = true
			}
		}
		if !slices.ContainsFunc(scope.redisKeys, func(key string) bool { return !requested[key] }) {
			return fmt.Errorf("%w at %s", ErrCycle, scope.redisKeys[0])
		}
	}
	return nil
}

// getWaitTimeout returns how long a read in s may wait for another reader's load in cache cacheID.
// A batch holds keys that its loader is not working on, so two batches can deadlock without
// a cycle among the keys. That is likely within one cache, and rare across two.
func (s *loadScope) getWaitTimeout(cacheID watermark.TableID) time.Duration {
	timeout := Forever
	for ; s != nil; s = s.parent {
		if s.isBatch && s.cacheID == cacheID {
			return 0
		} else if s.isBatch {
			timeout = time.Second
		}
	}
	return timeout
}

// A waitNode represents a flight in the wait-for graph of loaders.
type waitNode struct {
	scope         atomic.Pointer[loadScope] // nil until the flight's loader starts
	waiterHasSlot atomic.Bool               // a waiting loader holds a slot of Options.MaxLoads
}

// addWaitEdge records that scope waits for node. It returns false if that would deadlock.
// scope must then load the key unshared, so that checkCycle can detect a real cycle.
func (c *Client) addWaitEdge(scope *loadScope, node *waitNode) bool {
	if scope.client != c {
		return true // a cycle through two clients ends at Options.LoadTimeout
	}
	c.waitGraphMu.Lock()
	defer c.waitGraphMu.Unlock()
	if node.waitsFor(scope, map[*loadScope]bool{}) {
		return false
	}
	if scope.waitingFor == nil {
		scope.waitingFor = map[*waitNode]int{}
	}
	scope.waitingFor[node]++
	if scope.hasSlot {
		node.waiterHasSlot.Store(true)
	}
	return true
}

func (c *Client) removeWaitEdge(scope *loadScope, node *waitNode) {
	if scope.client != c {
		return
	}
	c.waitGraphMu.Lock()
	defer c.waitGraphMu.Unlock()
	scope.waitingFor[node]--
	if scope.waitingFor[node] == 0 {
		delete(scope.waitingFor, node)
	}
}

// waitsFor reports whether n's flight cannot complete before target, or a load that encloses target, returns.
func (n *waitNode) waitsFor(target *loadScope, visited map[*loadScope]bool) bool {
	scope := n.scope.Load()
	if scope == nil || visited[scope] || scope.ended.Load() {
		return false
	}
	visited[scope] = true
	for outer := target; outer != nil; outer = outer.parent {
		if outer == scope {
			return true
		}
	}
	for next := range scope.waitingFor {
		if next.waitsFor(target, visited) {
			return true
		}
	}
	return false
}
