package session

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/data"
)

// ErrNotReplicated means that a Logout or Login has happened on Redis's primary,
// but that a replica did not confirm it in time, or that the primary may have
// been replaced. The call can be repeated.
var ErrNotReplicated = errors.New("session: not confirmed by every replica")

// maxWaits leaves connections for other requests while a replica is silent.
const maxWaits = 8

//go:embed end.lua
var endSource string

var endScript = data.NewScript(endSource)

// end makes the id with the given secret, or for "" any, open nothing under key,
// on the primary and on its replicas. What has been added to the ledger goes first.
func (m *Manager[T]) end(ctx context.Context, key, secret string) error {
	// A user who clicks and closes the tab has still logged out.
	ctx, cancel := m.server.WithTimeout(context.WithoutCancel(ctx))
	defer cancel()
	logged := m.witness.exchange(ctx)
	keys, args := []string{m.prefix + key}, []any{digest(secret)}
	asked := redis.NewCmd(ctx, "info", "replication")
	if err := m.server.RunThen(ctx, endScript, keys, args, asked).Err(); err != nil {
		return fmt.Errorf("session: %w", err)
	}
	info, err := data.ParseInfo(asked.Text())
	if err = cmp.Or(logged, err); err == nil {
		err = m.server.AwaitMajority(ctx, info, coherence.Lease)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotReplicated, err)
	}
	replicaCount := m.witness.replicas.Observe(info, time.Now())
	if replicaCount == 0 {
		return nil
	}
	select {
	case m.waits <- struct{}{}:
		defer func() { <-m.waits }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrNotReplicated, ctx.Err())
	}
	// The script runs again, since this may already be another primary.
	return m.server.Replicate(ctx, endScript, keys, args, replicaCount, ErrNotReplicated).Err()
}
