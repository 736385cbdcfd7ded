package admin

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/report"
)

const (
	// goneAfter is how long a node may not answer before it counts as gone, if no other node has marked it.
	goneAfter = 5 * time.Second
	// listedFor is how long a node that is gone or stopped stays in the list.
	listedFor = 10 * time.Minute
	// slowFrom is how much recent waiting makes a node slow, if that is also most of the fleet's.
	slowFrom = 250 * time.Millisecond
)

// A knownNode is what a monitor remembers of a node, whether or not that is still running.
type knownNode struct {
	report.Node                         // the last report, from the node or from the history
	caches      map[string]report.Cache // the last counters of each cache that it has had
	label       string                  // its name, made unique
	absence     string                  // Silent, Gone, Stopped or Unknown; "" if it answered the last request
	isMember    bool                    // Redis listed it as a member that did not answer

	answeredAt   time.Time // by the monitor's clock; zero if it never has
	missingSince time.Time // zero unless it has failed to answer while Redis was working
	markedAt     time.Time // when another node last found it unresponsive
	waitedFor    float64   // recent seconds of other nodes' waiting
}

func (m *Monitor) getNode(id string) *knownNode {
	if m.nodes[id] == nil {
		m.nodes[id] = &knownNode{Node: report.Node{ID: id}, caches: map[string]report.Cache{}}
	}
	return m.nodes[id]
}

// update takes a report, unless a later one is known.
func (n *knownNode) update(r report.Node) {
	if r.At.Before(n.At) {
		return
	}
	r.Caches = slices.DeleteFunc(slices.Clone(r.Caches), func(c report.Cache) bool { return c.Role == report.RoleInternal })
	n.Node = r
	for _, cache := range r.Caches {
		known, isKnown := n.caches[cache.Name]
		if isKnown && n.isClosed() { // a closed node repeats older counters
			continue
		}
		cache.SQL = cmp.Or(cache.SQL, known.SQL) // the history has no statements
		n.caches[cache.Name] = cache
	}
}

func (n *knownNode) findOpenInterval(kind report.EventKind) (event report.Event, isFound bool) {
	index := slices.IndexFunc(n.Events, func(e report.Event) bool { return e.Kind == kind && e.End.IsZero() })
	if index < 0 {
		return event, false
	}
	return n.Events[index], true
}

func (n *knownNode) isClosed() bool {
	return slices.ContainsFunc(n.Events, func(e report.Event) bool { return e.Kind == report.Left })
}

// isMarked reports whether the node has been found unresponsive since its last report.
func (n *knownNode) isMarked() bool { return n.markedAt.After(n.At) }

// getEndTime returns the last time at which anything is known of the node.
func (n *knownNode) getEndTime() time.Time {
	if n.isMarked() && !n.isClosed() {
		return n.markedAt
	}
	return n.At
}

// needsHistory reports whether the history may have news of a node that did not answer.
func (m *Monitor) needsHistory(id string) bool {
	node := m.nodes[id]
	return node == nil || node.absence != Stopped && (node.absence != Gone || time.Since(node.missingSince) < listedFor)
}

// applyMarks records which nodes others have found unresponsive.
func (m *Monitor) applyMarks() {
	for _, observer := range slices.Collect(maps.Values(m.nodes)) {
		for _, event := range observer.Events {
			if event.Kind != report.Unresponsive {
				continue
			}
			node := m.getNode(getNodeID(event.ID))
			if node.Name = cmp.Or(node.Name, event.Detail); event.Start.After(node.markedAt) {
				node.markedAt = event.Start
			}
		}
	}
}

// updateAbsence classifies the node after a request at now.
func (n *knownNode) updateAbsence(canAsk bool, now time.Time) {
	switch {
	case n.answeredAt.Equal(now):
		n.absence, n.missingSince = "", time.Time{}
	case n.isClosed():
		n.absence = Stopped
	case !canAsk && n.absence != Gone:
		n.absence, n.missingSince = Unknown, time.Time{}
	case canAsk:
		if n.missingSince.IsZero() {
			n.missingSince = now
		}
		// A running member keeps its report in the history fresh.
		isAbandoned := n.answeredAt.IsZero() && !n.At.IsZero() && (!n.isMember || now.Sub(n.At) > coherence.HistoryInterval+goneAfter)
		if n.absence = Silent; n.isMarked() || isAbandoned || now.Sub(n.missingSince) > goneAfter {
			n.absence = Gone
		}
	}
}

// assignLabels gives each node its name, followed by the start of its id if a node that ran at the same time has that name.
func (m *Monitor) assignLabels() {
	byName := map[string][]*knownNode{}
	for _, node := range m.nodes {
		byName[node.Name] = append(byName[node.Name], node)
	}
	for _, node := range m.nodes {
		node.label = cmp.Or(node.Name, "node "+node.ID)
		overlaps := func(other *knownNode) bool {
			return other != node && other.StartedAt.Before(node.At) && node.StartedAt.Before(other.At)
		}
		if node.Name != "" && slices.ContainsFunc(byName[node.Name], overlaps) {
			node.label += " #" + node.ID[:min(len(node.ID), 4)]
		}
	}
}

// isReplaced reports whether a node with the same name has started since node ended.
func (m *Monitor) isReplaced(node *knownNode) bool {
	for _, other := range m.nodes {
		if other.absence == "" && other.Name == node.Name && other.StartedAt.After(node.At) {
			return true
		}
	}
	return false
}

// listNodes completes the rows of the nodes that answered, and adds those of the absent ones.
func (m *Monitor) listNodes(answered map[string]Node, fleet report.Fleet, now time.Time) []Node {
	var totalWait float64
	for _, node := range m.nodes {
		totalWait += node.waitedFor
	}
	rows := []Node{}
	for id, node := range m.nodes {
		row, hasAnswered := answered[id]
		row.ID, row.Name, row.StartedAt, row.State = id, node.label, node.StartedAt, cmp.Or(node.absence, row.State)
		row.Slow = node.waitedFor >= slowFrom.Seconds() && node.waitedFor > totalWait/2
		for _, writer := range fleet.Nodes {
			row.WaitedForSeconds += writer.WaitedFor[id].Seconds()
		}
		switch node.absence {
		case Gone:
			row.EndedAt, row.Cause = node.getEndTime(), unresponsiveCause
		case Stopped:
			row.EndedAt, row.Cause = node.getEndTime(), "it was shut down"
		}
		isExpired := !row.EndedAt.IsZero() && now.Sub(row.EndedAt) > listedFor
		isObserver := node.NoLease && len(node.caches) == 0 // such as a command, or the dashboard's own process
		if row.Slow || !isExpired && !isObserver && (hasAnswered || node.isExpected()) {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b Node) int {
		return cmp.Or(a.EndedAt.Compare(b.EndedAt), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return rows
}

// isExpected reports whether it is news that the node does not answer. One with Config.NoLease is often frozen,
// and one that is known only by its id, from a writer's waiting, may have left long ago.
func (n *knownNode) isExpected() bool { return !n.NoLease && (n.isMember || !n.getEndTime().IsZero()) }

// forgetNodes decays the waiting times, and drops the nodes that are no longer in the history, except for their counters.
func (m *Monitor) forgetNodes(now time.Time) {
	decay := math.Exp(-now.Sub(m.lookedAt).Seconds() / recent.Seconds())
	for id, node := range m.nodes {
		node.waitedFor *= decay
		if node.absence == "" || node.isMember || now.Sub(node.getEndTime()) <= coherence.HistoryTTL || node.waitedFor > slowFrom.Seconds()/10 {
			continue
		}
		for name, cache := range node.caches {
			total := m.retiredTotals[name]
			total.add(&report.Cache{}, &cache, 1)
			m.retiredTotals[name] = total
		}
		delete(m.nodes, id)
	}
}
