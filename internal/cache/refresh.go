package cache

import (
	"context"
	"time"
)

// minRefreshWindow is the shortest refresh window, in milliseconds, in which a refresh is retried.
const minRefreshWindow = 20

// startRefresh reloads e in the background before it expires. It shrinks e's refresh window,
// so that a later hit retries if this refresh fails or another node is refreshing e.
func (c *Cache[K, V]) startRefresh(ctx context.Context, key K, e *entry[V], now int64) {
	window, remaining := e.refreshWindow.Load(), time.Duration(e.expiresAt-now).Milliseconds()
	nextWindow := remaining * 2 / 3
	if nextWindow < minRefreshWindow {
		nextWindow = 0
	}
	if remaining <= 0 || int64(window) < remaining || !e.refreshWindow.CompareAndSwap(window, uint32(nextWindow)) {
		return
	}
	c.startIndependentTask(ctx, func(ctx context.Context, detached *detachedContext) {
		read := readState[K, V]{detached: detached, isBackground: true, isRefresh: true}
		c.beginRead(ctx, &read)
		if !read.isCurrent {
			return
		}
		request := keyRequest[K, V]{key: key}
		c.joinOrStart(&read, &request, true)
		for !request.isLeader && !request.flight.Data.requiresFresh {
			request.flight.Seal() // an ordinary lookup; on a hot key one is always running
			c.joinOrStart(&read, &request, true)
		}
		if request.isLeader {
			toLoad, toPoll := c.lookupRedis(ctx, &read, flights[K, V]{request.flight}, fetchFuncs[V]{})
			c.loadAndPoll(ctx, &read, toLoad, toPoll, fetchFuncs[V]{})
		}
		if len(c.contextKeys.getAll()) > len(detached.snapshot) {
			// The snapshot lacked a key that the loader needs, and the next one will have it.
			e.refreshWindow.CompareAndSwap(uint32(nextWindow), window)
		}
	})
}
