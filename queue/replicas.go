package queue

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
)

// NoReplicas, as Options.Replicas, makes Send wait for no replica.
const NoReplicas = -1

// replicaCountTTL is how long a count of the primary's replicas is used.
const replicaCountTTL = time.Second

// A replicaCounter caches the number of replicas of a queue's primary.
type replicaCounter struct {
	mu        sync.Mutex
	tracker   *data.ReplicaTracker
	count     int
	updatedAt time.Time
}

// countRequiredReplicas returns how many replicas must confirm a send.
func (q *Queue[T]) countRequiredReplicas(ctx context.Context) (int, error) {
	if q.replicas != 0 {
		return max(q.replicas, 0), nil
	}
	c := &q.replicaCounter
	c.mu.Lock()
	tracker, count, age := c.tracker, c.count, time.Since(c.updatedAt)
	c.mu.Unlock()
	if age < replicaCountTTL {
		return count, nil
	}
	if age > data.ReplicaGrace { // a replica that is missing now may have left long ago
		tracker = &data.ReplicaTracker{}
	}
	primary, err := q.server.Primary(ctx, q.keys[0])
	if err != nil {
		return 0, q.server.Explain(ctx, err)
	}
	info, err := data.ParseInfo(primary.Info(ctx, "replication").Result())
	if err != nil {
		return 0, q.server.Explain(ctx, err)
	}
	if count = tracker.Observe(info, time.Now()); count == 0 {
		// No replica will confirm the send, so the server must be known to be the primary.
		if err := q.server.AwaitMajority(ctx, info, data.ReplicaGrace); err != nil {
			return 0, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tracker, c.count, c.updatedAt = tracker, count, time.Now()
	return count, nil
}

// runReplicated runs a script that sends, and waits for the required replicas.
func (q *Queue[T]) runReplicated(ctx context.Context, script data.Script, keys []string, args []any) *redis.Cmd {
	switch replicas, err := q.countRequiredReplicas(ctx); {
	case err != nil:
		return redis.NewCmdResult(nil, err)
	case replicas > 0:
		return q.server.Replicate(ctx, script, keys, args, replicas, ErrNotReplicated)
	}
	return q.server.Run(ctx, script, keys, args...)
}
