package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/redisconn"
)

// ParseInfo takes the result of INFO, and turns a refusal into an empty reply.
func ParseInfo(text string, err error) (redisconn.Info, error) {
	if err != nil && !Refused(err) {
		return "", fmt.Errorf("reading INFO: %w", err)
	}
	return redisconn.Info(text), nil
}

// ReplicationID returns the value under which stored data records the server that sent info.
// It is constant for a server that hides its ID: see CheckReplicationID.
func ReplicationID(info redisconn.Info) string {
	return cmp.Or(info.Field("master_replid"), unreplicated)
}

// CheckReplicationID refuses a server on which a rollback could not be detected. larder.Open does
// so too, but only if Redis is up at the time.
func (s *Server) CheckReplicationID(ctx context.Context) error {
	if s.deployment.HasHiddenID() {
		return errors.New("with replication_id=hidden, a failover that loses a held lock or a logout cannot be detected; " +
			"open a second client on a Redis that reports master_replid")
	}
	if s.neverRollsBack {
		return nil
	}
	return s.EachPrimary(ctx, func(ctx context.Context, node redis.UniversalClient) error {
		info, err := ParseInfo(node.Info(ctx, "replication").Result())
		if err == nil && info.ReplicationID() == "" {
			return redisconn.ErrHiddenReplicationID
		}
		return err
	})
}

// AwaitMajority returns nil once a majority has, within maxAge, named the server that sent info as the
// primary. One that is partitioned, or restarts after it was replaced, accepts writes that will be lost.
func (s *Server) AwaitMajority(ctx context.Context, info redisconn.Info, maxAge time.Duration) error {
	for attempt := 0; time.Since(s.Confirmed(ReplicationID(info))) > maxAge; attempt++ {
		if attempt == 10 || Retry.Wait(ctx, attempt) != nil {
			return ErrNoMajority
		}
	}
	return nil
}

// ReplicaGrace is how long a replica that has disconnected or gone silent is still waited for.
// It may be the one that is being promoted.
const ReplicaGrace = 10 * time.Second

// A ReplicaTracker remembers how many replicas each primary has, because a primary stops listing
// one at the moment when it matters: when their link breaks. The zero value is ready to use.
type ReplicaTracker struct {
	mu     sync.Mutex
	counts map[string]replicaCount // by replication ID
}

type replicaCount struct {
	expected     int
	missingSince time.Time // when fewer were first listed
}

// Observe takes a primary's INFO replication, and returns how many replicas a write must wait for.
func (t *ReplicaTracker) Observe(info redisconn.Info, now time.Time) int {
	primary, listed := info.ReplicationID(), countActiveReplicas(info)
	t.mu.Lock()
	defer t.mu.Unlock()
	count := t.counts[primary]
	switch {
	case listed < count.expected && count.missingSince.IsZero():
		count.missingSince = now
	case listed >= count.expected || now.Sub(count.missingSince) >= ReplicaGrace:
		count = replicaCount{expected: listed}
	}
	if t.counts == nil {
		t.counts = map[string]replicaCount{}
	}
	t.counts[primary] = count
	return count.expected
}

// countActiveReplicas counts every replica that is not known to be syncing or silent.
func countActiveReplicas(info redisconn.Info) int {
	replicas := info.Replicas()
	if len(replicas) == 0 {
		return int(info.Number("connected_slaves"))
	}
	active := 0
	for _, r := range replicas {
		if !r.Syncing && r.LagSeconds < uint64(ReplicaGrace/time.Second) {
			active++
		}
	}
	return active
}
