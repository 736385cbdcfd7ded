package coherence

import (
	"context"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

// Synchronize returns a view that has applied every invalidation that returned before the call.
// It is for a read without a lease, and returns nil if Redis cannot say in time, or ctx ends.
func (n *Node) Synchronize(ctx context.Context) *protocol.View {
	if n.standalone != nil {
		return nil
	}
	var request *protocol.HeadRequest
	n.runLocked(func() { request = n.machine.RequestHead() })
	if request == nil {
		return nil
	}
	select {
	case <-request.Done:
		return request.View
	case <-ctx.Done():
		return nil
	}
}

// UseTable makes the node load a watermark table, and keep it for at least retention. The channel is closed once it is loaded.
func (n *Node) UseTable(id watermark.TableID, retention time.Duration) (loaded <-chan struct{}) {
	n.runLocked(func() {
		if n.standalone != nil {
			n.standalone.UseTable(id, retention)
		} else {
			loaded = n.machine.UseTable(id, retention)
		}
	})
	return loaded
}

// FindInvalidated returns the first of ids that was invalidated after an entry from Redis was
// loaded at position. It loads the tables that it needs, and gives up on one that takes too long.
func (n *Node) FindInvalidated(ctx context.Context, view *protocol.View, ids []watermark.ID, position uint64, retention time.Duration) (id watermark.ID, found bool) {
	for _, id := range ids {
		validity := view.CheckStored(id, position)
		if validity == protocol.TableNotLoaded && !n.IsBreakerOpen() {
			select {
			case <-n.UseTable(id.Table(), retention):
				validity = view.CheckStored(id, position)
			case <-time.After(n.ReadTimeout()):
				n.OpenBreaker()
			case <-ctx.Done():
			case <-n.ctx.Done():
			}
		}
		if validity != protocol.Valid {
			return id, true
		}
	}
	return 0, false
}
