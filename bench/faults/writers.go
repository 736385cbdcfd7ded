package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// newWritersWorkload runs one writer on each node. A writer reads its own key, which misses, and then invalidates it.
func newWritersWorkload(writerCount int) harness.Workload {
	workload := harness.Workload{
		Name:  fmt.Sprint("writers-", writerCount),
		Title: fmt.Sprintf("%d writers on %[1]d nodes, each reading a key and then invalidating it", writerCount),
	}
	for _, lib := range []library{larderLibrary, rueidisLibrary} {
		workload.Contenders = append(workload.Contenders, harness.Contender{Name: lib.name, Setup: func(t testserver.T) harness.Round {
			target := getEndpoint(fixture.StartRedis(t))
			nodes, versions := make([]node, writerCount), make([]atomic.Int64, writerCount)
			for i := range nodes {
				nodes[i] = lib.openNode(t, target, func(_ context.Context, key int64) (int64, error) { return versions[key].Load(), nil })
			}
			return func(duration time.Duration) harness.Result {
				var staleCount, pendingCount atomic.Int64
				timing := harness.Drive(t, writerCount, duration, func(writer, _ int) error {
					version, err := nodes[writer].get(ctx, int64(writer))
					if err != nil {
						return err
					}
					if version < versions[writer].Load() {
						staleCount.Add(1)
					}
					versions[writer].Add(1)
					if err = nodes[writer].invalidate(ctx, int64(writer)); errors.Is(err, larder.ErrPending) { // the nodes overload the processors
						pendingCount.Add(1)
						return nil
					}
					return err
				})
				return timing.Rate().WithSum("stale reads", float64(staleCount.Load())).WithSum("ErrPending", float64(pendingCount.Load()))
			}
		}})
	}
	return workload
}
