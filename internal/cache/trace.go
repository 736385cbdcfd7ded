package cache

import (
	"context"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

// Operation is identical to larder.Operation.
type Operation = struct {
	Name  string
	Cache string
	Keys  int
}

// traceInvalidation adapts Config.Trace to the node's trace hook.
func (c *Client) traceInvalidation(ctx context.Context, changes []protocol.Change) (context.Context, func(error)) {
	operation := Operation{Name: "invalidate"}
	for i, change := range changes {
		if name := report.UnescapeName(change.Cache); i == 0 {
			operation.Cache = name
		} else if name != operation.Cache {
			operation.Cache = ""
		}
		operation.Keys += len(change.Items)
	}
	return c.trace(ctx, operation)
}
