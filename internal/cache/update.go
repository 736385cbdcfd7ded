package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/protocol"
)

var errNoEnclosingUpdate = errors.New("larder: a write in a transaction needs the context of the Client.Update " +
	"in which the transaction begins and commits; the write was not run")

// An updateScope is one call of Update's write, which may hold a transaction. Reads
// under it bypass both tiers, and invalidations under it are repeated when it ends.
type updateScope struct {
	parent   *updateScope
	deadline time.Time // of the write's context; zero if it has none

	mu         sync.Mutex // guards the fields below until ended is true
	ended      atomic.Bool
	deferred   map[*Client]deferredWork
	isNarrowed bool
	narrowed   []Target

	intentCount atomic.Int64
	wideIntents sync.Map // of wideIntentKey
}

// maxExactIntents is the number of intents after which a transaction records one for each whole
// cache, so that Redis's work does not grow with its statements. They take effect only if the process dies.
const maxExactIntents = 256

type wideIntentKey struct {
	client *Client
	cache  string // empty for tags
}

// deferredWork is what one client must invalidate after a transaction.
type deferredWork struct {
	intents []coherence.Intent
	// failed holds the targets of failed statements. They matter only if the transaction ignores the failure.
	failed []protocol.Change
}

// findActive returns the innermost of s and its parents whose write has not returned, or nil.
func (s *updateScope) findActive() *updateScope {
	for s != nil && s.ended.Load() {
		s = s.parent
	}
	return s
}

// recordIntent records changes in Redis, so that they are invalidated even if this process dies after s commits.
func (s *updateScope) recordIntent(client *Client, changes []protocol.Change) coherence.Intent {
	ctx := context.Background()
	if !s.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, s.deadline)
		defer cancel()
	}
	if s.intentCount.Add(1) <= maxExactIntents {
		return client.node.RecordIntent(ctx, changes)
	}
	var widened []protocol.Change
	for _, change := range changes {
		if _, isRecorded := s.wideIntents.LoadOrStore(wideIntentKey{client, change.Cache}, true); !isRecorded {
			widened = append(widened, change.Widen())
		}
	}
	intent := client.node.RecordIntent(ctx, widened)
	intent.Changes = changes
	return intent
}

// deferChanges schedules changes for the end of the innermost active scope, if there is one. s may be nil.
func (s *updateScope) deferChanges(ctx context.Context, client *Client, changes, failed []protocol.Change) error {
	if s = s.findActive(); s == nil {
		return nil
	}
	return s.deferWork(ctx, client, deferredWork{[]coherence.Intent{s.recordIntent(client, changes)}, failed})
}

// deferWork adds work to the innermost active scope, or executes it now if every scope has ended.
func (s *updateScope) deferWork(ctx context.Context, client *Client, work deferredWork) error {
	if s == nil {
		return client.node.ExecuteIntents(ctx, append(work.intents, client.node.RecordIntent(ctx, work.failed)))
	}
	s.mu.Lock()
	if s.ended.Load() {
		s.mu.Unlock()
		return s.parent.deferWork(ctx, client, work)
	}
	defer s.mu.Unlock()
	if s.deferred == nil {
		s.deferred = map[*Client]deferredWork{}
	}
	existing := s.deferred[client]
	s.deferred[client] = deferredWork{append(existing.intents, work.intents...), append(existing.failed, work.failed...)}
	return nil
}

// beginUpdate returns a new scope inside those of ctx, and the context for its write.
func beginUpdate(ctx context.Context) (*updateScope, context.Context) {
	writeCtx := deriveReadContext(ctx)
	writeCtx.update = &updateScope{parent: writeCtx.getActiveUpdate()}
	writeCtx.update.deadline, _ = ctx.Deadline()
	return writeCtx.update, writeCtx
}

// end makes s read-only. It returns the changes passed to Narrow if they apply, or else changes.
func (s *updateScope) end(client *Client, changes []protocol.Change, succeeded bool) []protocol.Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended.Swap(true) || !s.isNarrowed || !succeeded {
		return changes
	}
	narrowed, err := client.convertTargets(s.narrowed)
	if err != nil {
		client.logger.Error("larder: Narrow was ignored", "error", err)
		return changes
	}
	return narrowed
}

// executeDeferred sends the invalidations that were deferred to s, which has ended. It defers them
// to the enclosing scope as well, because either write may be the one that commits.
func (s *updateScope) executeDeferred(ctx context.Context, succeeded bool) (err error) {
	for client, work := range s.deferred {
		if succeeded {
			work = deferredWork{intents: append(work.intents, client.node.RecordIntent(ctx, work.failed))}
		}
		var changes []protocol.Change
		for _, intent := range work.intents {
			changes = append(changes, intent.Changes...)
		}
		err = cmp.Or(err, s.parent.deferChanges(ctx, client, changes, work.failed), client.node.ExecuteIntents(ctx, work.intents))
	}
	return err
}

// A writeRunner calls write in a new scope, and handles changes afterwards even if write panics.
type writeRunner func(ctx context.Context, write func(context.Context) error, changes []protocol.Change) (writeErr, invalidateErr error)

// Update implements larder.Client.Update.
func (c *Client) Update(ctx context.Context, write func(context.Context) error, targets ...Target) error {
	return c.runWrite(ctx, c.runTransaction, write, targets)
}

// UpdateInTransaction implements larder.Client.UpdateInTransaction.
func (c *Client) UpdateInTransaction(ctx context.Context, write func(context.Context) error, targets ...Target) error {
	if findReadContext(ctx).getActiveUpdate() == nil {
		return errNoEnclosingUpdate
	}
	return c.runWrite(ctx, c.runStatement, write, targets)
}

func (c *Client) runWrite(ctx context.Context, run writeRunner, write func(context.Context) error, targets []Target) error {
	changes, err := c.convertTargets(targets)
	if err != nil {
		return err
	}
	if c.ctx.Err() != nil {
		return protocol.ErrClosed
	}
	writeErr, err := run(ctx, write, changes)
	switch {
	case errors.Is(writeErr, protocol.ErrPending): // write failed because an invalidation inside it did
		return fmt.Errorf("larder: the write failed: %v", writeErr) //nolint:errorlint // must not match ErrPending
	case writeErr != nil:
		return writeErr
	case err != nil && !errors.Is(err, protocol.ErrPending): // the client was closed; other nodes execute the intent
		return fmt.Errorf("%w: %w", protocol.ErrPending, err)
	}
	return err
}

// runTransaction is the writeRunner for a write that may commit.
func (c *Client) runTransaction(ctx context.Context, write func(context.Context) error, changes []protocol.Change) (writeErr, invalidateErr error) {
	scope, writeCtx := beginUpdate(ctx)
	succeeded := false
	defer func() {
		scope.end(c, nil, false) // in case write panicked
		invalidateErr = cmp.Or(invalidateErr, scope.parent.deferChanges(ctx, c, changes, nil), scope.executeDeferred(ctx, succeeded))
	}()
	invalidateErr = c.node.Update(ctx, changes, func() []protocol.Change {
		writeErr = write(writeCtx)
		succeeded = writeErr == nil
		changes = scope.end(c, changes, succeeded)
		if !succeeded || !scope.isNarrowed {
			return nil
		}
		return changes
	})
	return writeErr, invalidateErr
}

// runStatement is the writeRunner for a write that an enclosing Update commits. It sends no invalidation.
func (c *Client) runStatement(ctx context.Context, write func(context.Context) error, changes []protocol.Change) (writeErr, invalidateErr error) {
	scope, writeCtx := beginUpdate(ctx)
	succeeded := false
	defer func() {
		changes = scope.end(c, changes, succeeded)
		work := deferredWork{failed: changes}
		if succeeded {
			work = deferredWork{intents: []coherence.Intent{cmp.Or(scope.parent, scope).recordIntent(c, changes)}}
		}
		invalidateErr = scope.parent.deferWork(ctx, c, work)
		for client, nested := range scope.deferred {
			invalidateErr = cmp.Or(invalidateErr, scope.parent.deferWork(ctx, client, nested))
		}
	}()
	writeErr = write(writeCtx)
	succeeded = writeErr == nil
	return writeErr, nil
}

// Narrow implements larder.Narrow.
func Narrow(ctx context.Context, targets ...Target) {
	readCtx := findReadContext(ctx)
	if readCtx == nil || readCtx.update == nil {
		return
	}
	scope := readCtx.update
	scope.mu.Lock()
	defer scope.mu.Unlock()
	if !scope.ended.Load() {
		scope.isNarrowed, scope.narrowed = true, append(scope.narrowed, targets...)
	}
}
