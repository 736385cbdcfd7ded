package cache

import (
	"context"
	"errors"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// A keyRequest is one reader's request for a key that missed the local tier.
type keyRequest[K comparable, V any] struct {
	key      K
	entry    *entry[V] // nil until the request is resolved
	flight   *keyFlight[K, V]
	isLeader bool // this request started flight
	unshared bool // it must not share a flight
}

func (c *Cache[K, V]) resolveKey(ctx context.Context, read *readState[K, V], key K, fetch fetchFuncs[V]) (V, error) {
	requests := [1]keyRequest[K, V]{{key: key}}
	if err := c.resolveRequests(ctx, read, requests[:], fetch); err != nil {
		return *new(V), err
	}
	return c.copyValue(requests[0].entry)
}

// resolveRequests sets the entry of each request. It joins or starts a flight for each, runs the
// flights that it leads, and only then waits for the others, so that overlapping batches cannot
// deadlock. It retries the requests whose result this reader may not use.
func (c *Cache[K, V]) resolveRequests(ctx context.Context, read *readState[K, V], requests []keyRequest[K, V], fetch fetchFuncs[V]) (err error) {
	if len(requests) == 0 {
		return nil
	}
	if outer := read.ctx.getActiveScope(); outer != nil {
		defer func() {
			if err != nil {
				outer.restrict(uncacheable) // the enclosing loader may ignore the error
			}
		}()
		if err := c.checkCycle(outer, requests); err != nil {
			return err
		}
	}
	var detached []*detachedContext
	defer func() {
		for _, d := range detached {
			d.release()
		}
	}()
	for requestedAt := read.startedAt; ; c.beginRead(ctx, read) {
		if c.ctx.Err() != nil {
			return protocol.ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		var flightBuffer [1]*keyFlight[K, V]
		led := flightBuffer[:0]
		for i := range requests {
			if request := &requests[i]; request.entry == nil {
				c.joinOrStart(read, request, fetch.isFresh != nil || read.isRefresh)
				if request.isLeader {
					request.flight.Data.isBatch = len(requests) > 1
					led = append(led, request.flight)
				}
			}
		}
		if d := c.runLoads(ctx, read, led, fetch); d != nil {
			detached = append(detached, d)
		}

		retry := false
		for i := range requests {
			if request := &requests[i]; request.entry == nil {
				if err := c.collectResult(ctx, read, request, requestedAt, fetch); err != nil {
					return err
				}
				retry = retry || request.entry == nil
			}
		}
		if !retry {
			return nil
		}
	}
}

// joinOrStart joins the flight of request's key, or starts one. It must precede the Redis
// lookup, so that an invalidation of the value that Redis returns finds the flight.
func (c *Cache[K, V]) joinOrStart(read *readState[K, V], request *keyRequest[K, V], requiresFresh bool) {
	f := &keyFlight[K, V]{Key: request.key}
	f.Data.startedAt, f.Data.requiresFresh = read.startedAt, requiresFresh
	table, hash := &read.generation.flights, c.hashKey(request.key)
	if !read.isCurrent {
		table = &read.generation.unleasedFlights
	}
	if request.unshared || read.inUpdate {
		table.StartDetached(f, hash)
		f.Data.unshared = true
		request.flight, request.isLeader = f, true
		return
	}
	joined, previous := table.JoinOrStart(f, hash)
	request.flight, request.isLeader = joined, joined == f
	if previous != nil {
		f.Data.previousDone = previous.Done()
	}
}

// collectResult waits for request's flight, and sets request.entry if this reader may use
// the result. requestedAt is the start of the reader's first attempt.
func (c *Cache[K, V]) collectResult(ctx context.Context, read *readState[K, V], request *keyRequest[K, V], requestedAt time.Time, fetch fetchFuncs[V]) error {
	load := &request.flight.Data
	result := &load.loadResult
	if request.isLeader && fetch.load != nil && load.fetchResult != nil {
		result = load.fetchResult
	} else if !request.flight.IsComplete() {
		if err := c.waitForFlight(ctx, read, request, fetch); err != nil || request.entry != nil || !request.flight.IsComplete() {
			return err
		}
	}

	switch {
	case errors.Is(result.err, errAbandoned):
		return nil
	case !request.isLeader && result.cacheability >= private:
		request.unshared = result.cacheability == private
		return nil
	case result.err != nil:
		read.ctx.getActiveScope().restrict(result.cacheability)
		request.entry = c.findStaleIfError(read, request.key, load, fetch)
		if request.entry == nil {
			return result.err
		}
		return nil
	case request.isLeader:
	case result.tier != TierLoader && !read.acceptsEntry(result.entry, read.now, fetch): // only the leader accepts it
		return nil
	// A load that started after the reader did is current for that reader, despite later
	// invalidations. This prevents starvation on a key that is written continuously.
	case !read.isCurrent || load.startedAt.After(requestedAt):
	// An older flight was attached when the reader joined, so its key was not invalidated.
	// Its tags and dependencies are known only now.
	case result.cacheability == uncacheable || !result.entry.deps.isValid(read.generation.view):
		return nil
	}
	request.entry = result.entry
	if !request.isLeader {
		c.counters.shared.Add(1)
	}
	if read.ctx != nil {
		c.recordDependency(read, request.key, result.entry, result.tier)
		read.ctx.getActiveScope().restrict(result.cacheability)
	}
	if result.tier != TierRedis {
		return nil
	}
	if fetch.load == nil && request.entry.needsRefresh(read.now) {
		c.startRefresh(ctx, request.key, request.entry, read.now)
	}
	if c.sampler.shouldSample(read.now, c.hashKey(request.key)) {
		c.sampleHit(ctx, request.key, request.entry, read.now, fetch.load == nil)
	}
	return nil
}

// waitForFlight waits for request's flight to complete. It returns earlier if it finds a
// usable entry in Redis, or, with request.unshared set, if waiting could deadlock.
func (c *Cache[K, V]) waitForFlight(ctx context.Context, read *readState[K, V], request *keyRequest[K, V], fetch fetchFuncs[V]) error {
	load, outer := &request.flight.Data, read.ctx.getActiveScope()
	waitTimeout := Forever
	if !request.isLeader {
		waitTimeout = outer.getWaitTimeout(c.table)
		if (load.requiresFresh || waitTimeout == 0) && c.resolveFromRedis(ctx, read, request, fetch) {
			return nil
		}
	}
	if outer != nil {
		if waitTimeout == 0 || !c.client.addWaitEdge(outer, &load.waitNode) {
			request.unshared = true
			return nil
		}
		defer c.client.removeWaitEdge(outer, &load.waitNode)
	}
	var timedOut <-chan time.Time
	if waitTimeout != Forever {
		timedOut = time.After(waitTimeout)
	}
	select {
	case <-request.flight.Done():
	case <-timedOut:
		request.unshared = true
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// resolveFromRedis resolves request with the entry in Redis if this reader accepts it,
// so that the reader does not wait for that entry's replacement.
func (c *Cache[K, V]) resolveFromRedis(ctx context.Context, read *readState[K, V], request *keyRequest[K, V], fetch fetchFuncs[V]) bool {
	e := c.peekRedis(ctx, read, request.key)
	if e == nil || !read.acceptsEntry(e, read.now, fetch) {
		return false
	}
	request.entry = e
	if read.ctx != nil {
		c.recordDependency(read, request.key, e, TierRedis)
	}
	return true
}
