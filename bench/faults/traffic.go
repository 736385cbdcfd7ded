package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const (
	nodeCount       = 3
	keyCount        = 10_000
	readsPerSecond  = 8000
	writesPerSecond = 20
	trafficDuration = 10 * time.Second
	faultOffset     = 2 * time.Second
	readTimeout     = time.Second
	writeTimeout    = 5 * time.Second
	scanTimeout     = 3 * time.Second
	// pendingVisibility is how long after ErrPending a read of the old version counts as stale, with a witness.
	pendingVisibility = 1500 * time.Millisecond

	// Together these give a capacity of 1,000 queries a second.
	connectionCount = 10
	queryDuration   = 10 * time.Millisecond
)

type row struct {
	version            atomic.Int64
	invalidatedVersion atomic.Int64 // the highest version whose invalidation has returned nil
	loadCount          atomic.Int64
}

// A database is a simulated table behind a connection pool.
type database struct {
	rows        [keyCount]row
	connections chan struct{}
	isThrottled atomic.Bool // false while the nodes are warmed, and during the final scan
}

func (db *database) loadVersion(ctx context.Context, key int64) (int64, error) {
	if db.isThrottled.Load() {
		select {
		case db.connections <- struct{}{}:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		defer func() {
			time.Sleep(queryDuration)
			<-db.connections
		}()
	}
	db.rows[key].loadCount.Add(1)
	return db.rows[key].version.Load(), nil
}

// A trafficRun is one library's nodes, and the outcomes of their reads and writes.
type trafficRun struct {
	db                                    database
	nodes                                 []node
	liveCount                             atomic.Int64 // requests go to this many of the nodes
	hasWitness                            bool
	failedReads, failedWrites, staleReads atomic.Int64
}

// readKey counts a stale read if the result is older than a version whose invalidation returned before the read began.
func (r *trafficRun) readKey(ctx context.Context, nodeIndex int, key int64) error {
	minVersion := r.db.rows[key].invalidatedVersion.Load()
	version, err := r.nodes[nodeIndex].get(ctx, key)
	if err == nil && version < minVersion {
		r.staleReads.Add(1)
	}
	return err
}

// scanKeys reads every key on every node. It skips a read that is shed or times out: after a
// restart, rueidisaside can block on a key's lock for as long as the context allows.
func (r *trafficRun) scanKeys(t testserver.T) {
	for nodeIndex := range int(r.liveCount.Load()) {
		harness.Each(t, 1000, keyCount, func(key int) error {
			ctx, cancel := context.WithTimeout(ctx, scanTimeout)
			defer cancel()
			if err := r.readKey(ctx, nodeIndex, int64(key)); ctx.Err() == nil && !errors.Is(err, larder.ErrOverloaded) {
				return err
			}
			return nil
		})
	}
}

func (r *trafficRun) readRandomKey(ctx context.Context) {
	if r.readKey(ctx, r.pickNode(), rand.Int64N(keyCount)) != nil || ctx.Err() != nil {
		r.failedReads.Add(1)
	}
}

func (r *trafficRun) writeRandomKey(ctx context.Context) {
	key := rand.Int64N(keyCount)
	version := r.db.rows[key].version.Add(1)
	requireVersion := func() { storeMax(&r.db.rows[key].invalidatedVersion, version) }
	nodeIndex := r.pickNode()
	if r.nodes[nodeIndex].invalidate(ctx, key) == nil {
		requireVersion()
		return
	}
	if r.failedWrites.Add(1); r.hasWitness && nodeIndex < int(r.liveCount.Load()) {
		time.AfterFunc(pendingVisibility, requireVersion)
	}
}

func (r *trafficRun) pickNode() int { return rand.IntN(int(r.liveCount.Load())) }

// generateRequests starts requests at a fixed rate, whether or not earlier ones have returned, and returns their latencies.
func generateRequests(perSecond int, duration, timeout time.Duration, request func(context.Context)) []time.Duration {
	interval := time.Second / time.Duration(perSecond)
	latencies := make([]time.Duration, duration/interval)
	var requests sync.WaitGroup
	start := time.Now()
	for i := range latencies {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		requests.Go(func() {
			requestStart := time.Now()
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			request(ctx)
			latencies[i] = time.Since(requestStart)
		})
	}
	requests.Wait()
	return latencies
}

// measureTraffic warms the nodes, and calls injectFault during the traffic. It then reads
// every key, so that an entry that was lost counts as reloaded even if the traffic missed it.
func measureTraffic(t testserver.T, lib library, targets []endpoint, duration time.Duration, injectFault func(*trafficRun)) harness.Result {
	run := &trafficRun{db: database{connections: make(chan struct{}, connectionCount)}, hasWitness: targets[0].witness != nil}
	run.liveCount.Store(int64(len(targets)))
	for _, target := range targets {
		run.nodes = append(run.nodes, lib.openNode(t, target, run.db.loadVersion))
	}
	fixture.WaitUntil(t, "a scan without loads", func() bool {
		run.scanKeys(t)
		var loadCount int64
		for key := range run.db.rows {
			loadCount += run.db.rows[key].loadCount.Swap(0)
		}
		return loadCount == 0
	})

	var readLatencies, writeLatencies []time.Duration
	var generators sync.WaitGroup
	run.db.isThrottled.Store(true)
	generators.Go(func() { readLatencies = generateRequests(readsPerSecond, duration, readTimeout, run.readRandomKey) })
	generators.Go(func() { writeLatencies = generateRequests(writesPerSecond, duration, writeTimeout, run.writeRandomKey) })
	time.Sleep(faultOffset)
	faultStart := time.Now()
	injectFault(run)
	faultDuration := time.Since(faultStart)
	generators.Wait()
	run.db.isThrottled.Store(false)
	run.scanKeys(t)

	var reloadedCount float64
	for key := range run.db.rows {
		if row := &run.db.rows[key]; row.version.Load() == 0 && row.loadCount.Load() > 0 {
			reloadedCount++
		}
	}
	return harness.Result{Value: 100 * float64(run.failedReads.Load()) / float64(len(readLatencies))}.
		With("unwritten keys reloaded, %", 100*reloadedCount/keyCount).
		With("stale reads", float64(run.staleReads.Load())).
		With("read p99, ms", fixture.ToMillis(fixture.GetPercentile(readLatencies, 99))).
		With("failed writes", float64(run.failedWrites.Load())).
		With("median write, ms", fixture.ToMillis(fixture.GetPercentile(writeLatencies, 50))).
		With("longest write, ms", fixture.ToMillis(fixture.GetPercentile(writeLatencies, 100))).
		With("fault, ms", fixture.ToMillis(faultDuration))
}
