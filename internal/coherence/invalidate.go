package coherence

import (
	"context"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// defaultWriteTime is how long a write whose context has no deadline is assumed to take.
const defaultWriteTime = 30 * time.Second

// Invalidate returns nil once no node will serve what changes name. After an error that
// wraps ErrPending this node does not serve it either, and goes on trying to tell the others.
func (n *Node) Invalidate(ctx context.Context, changes []protocol.Change) error {
	return n.invalidate(ctx, changes, nil)
}

// An Intent is a set of changes that other nodes invalidate if this one dies before ExecuteIntents.
type Intent struct {
	Changes []protocol.Change
	handle  *protocol.Intent
}

// RecordIntent announces a write. If Redis does not take the intent in time, the write goes ahead without it.
func (n *Node) RecordIntent(ctx context.Context, changes []protocol.Change) Intent {
	intent, writeTime := Intent{Changes: changes}, defaultWriteTime
	if deadline, ok := ctx.Deadline(); ok {
		writeTime = time.Until(deadline)
	}
	if n.machine != nil {
		n.runLocked(func() { intent.handle = n.machine.Intend(changes, writeTime) })
	}
	if intent.handle != nil {
		select {
		case <-intent.handle.Done:
		case <-ctx.Done():
		}
	}
	return intent
}

// ExecuteIntents invalidates the changes of intents, which closes them.
func (n *Node) ExecuteIntents(ctx context.Context, intents []Intent) error {
	var changes []protocol.Change
	var handles []*protocol.Intent
	for _, intent := range intents {
		if changes = append(changes, intent.Changes...); intent.handle != nil {
			handles = append(handles, intent.handle)
		}
	}
	return n.invalidate(ctx, changes, handles)
}

// Update records an intent, calls write, and invalidates changes, however write ends: a commit can
// succeed and still report an error. If write returns changes, they are invalidated instead.
func (n *Node) Update(ctx context.Context, changes []protocol.Change, write func() []protocol.Change) (err error) {
	intent := n.RecordIntent(ctx, changes)
	defer func() { err = n.ExecuteIntents(ctx, []Intent{intent}) }()
	if narrower := write(); narrower != nil {
		intent.Changes = narrower
	}
	return nil
}

func (n *Node) invalidate(ctx context.Context, changes []protocol.Change, intents []*protocol.Intent) (err error) {
	if n.Trace != nil {
		var end func(error)
		ctx, end = n.Trace(ctx, changes)
		defer func() { end(err) }()
	}
	if n.standalone != nil {
		err = protocol.ErrClosed
		n.runLocked(func() {
			n.standalone.Invalidate(changes, time.Now())
			err = nil
		})
		return err
	}
	defer n.invalidationLatency.Since(time.Now())
	result := make(chan error, 1)
	var invalidation *protocol.Invalidation
	n.runLocked(func() { invalidation = n.machine.Invalidate(changes, intents, func(err error) { result <- err }) })
	if invalidation == nil {
		return protocol.ErrClosed
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		n.runLocked(func() { n.machine.Abandon(invalidation, ctx.Err()) })
		return <-result
	}
}
