package coherence

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

// The history lets an operator see the nodes that are no longer running. Each member writes its report to
// a hash when its events change, once in each HistoryInterval, and as it closes. There is one hash for
// each hour, which expires, so nobody has to delete the reports of dead nodes.

const (
	// HistoryInterval is the longest time between two writes of a member's report.
	HistoryInterval = time.Minute
	// HistoryTTL is the longest that a report can be read after it was written.
	HistoryTTL = 2 * report.EventRetention
)

type historyWriter struct {
	scheduledAt time.Time // guarded by Node.mu

	mu         sync.Mutex     // orders the writes
	lastCaches []report.Cache // stands in for the caches, which are closed before the node
}

func (n *Node) getHistoryKey(at time.Time) string {
	return n.getKey("history:" + strconv.FormatInt(at.Unix()/int64(report.EventRetention/time.Second), 10))
}

// getHistoryKeys returns the current key, and then the previous one.
func (n *Node) getHistoryKeys() []string {
	now := time.Now()
	return []string{n.getHistoryKey(now), n.getHistoryKey(now.Add(-report.EventRetention))}
}

// scheduleHistoryWrite starts a write if one is due, and at most one in each Lease. It runs under n.mu.
func (n *Node) scheduleHistoryWrite(status *protocol.Status, now time.Time) {
	elapsed := now.Sub(n.history.scheduledAt)
	isDue := elapsed >= HistoryInterval || elapsed >= Lease && n.events.hasChanged
	if isDue && n.events.hasJoined && status.Failure == nil {
		n.history.scheduledAt, n.events.hasChanged = now, false
		n.workers.Start(n.writeHistory)
	}
}

// recordClose writes the report that tells a closed node from a dead one.
func (n *Node) recordClose() {
	n.mu.Lock()
	n.events.addInstant(report.Left, "", "", time.Now())
	canWrite := n.events.hasJoined && n.machine.Status().Failure == nil
	n.mu.Unlock()
	if canWrite {
		n.writeHistory()
	}
}

func (n *Node) writeHistory() {
	ctx, cancel := context.WithTimeout(n.ctx, n.ReadTimeout())
	defer cancel()
	n.history.mu.Lock()
	defer n.history.mu.Unlock()
	r := n.Report()
	if len(r.Caches) == 0 {
		r.Caches = n.history.lastCaches
	}
	n.history.lastCaches = r.Caches
	text, err := json.Marshal(r)
	if err != nil {
		return
	}
	key, pipe := n.getHistoryKey(r.At), n.status.Load().getLink().Redis.Pipeline()
	pipe.HSet(ctx, key, n.id, text)
	pipe.PExpire(ctx, key, HistoryTTL)
	if _, err := pipe.Exec(ctx); err != nil {
		n.runLocked(func() { n.events.hasChanged = true }) // schedules another write
	}
}

// ListHistory returns the last report of each node in the history for whose id isNeeded returns true.
func (n *Node) ListHistory(ctx context.Context, isNeeded func(nodeID string) bool) ([]report.Node, error) {
	link := n.status.Load().getLink()
	if link == nil {
		return nil, nil
	}
	var nodeIDs []string
	for _, key := range n.getHistoryKeys() {
		fields, err := link.Redis.HKeys(ctx, key).Result()
		if err != nil {
			return nil, err
		}
		nodeIDs = append(nodeIDs, slices.DeleteFunc(fields, func(id string) bool { return !isNeeded(id) })...)
	}
	slices.Sort(nodeIDs)
	return n.readHistory(ctx, slices.Compact(nodeIDs))
}

// readHistory returns the last report of each of nodeIDs that has one.
func (n *Node) readHistory(ctx context.Context, nodeIDs []string) (reports []report.Node, err error) {
	for _, key := range n.getHistoryKeys() {
		if len(nodeIDs) == 0 {
			break
		}
		replies, err := n.status.Load().getLink().Redis.HMGet(ctx, key, nodeIDs...).Result()
		if err != nil {
			return nil, err
		}
		var missingIDs []string
		for index, reply := range replies {
			var r report.Node
			if text, _ := reply.(string); json.Unmarshal([]byte(text), &r) == nil {
				reports = append(reports, r)
			} else {
				missingIDs = append(missingIDs, nodeIDs[index])
			}
		}
		nodeIDs = missingIDs
	}
	return reports, nil
}
