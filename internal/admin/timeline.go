package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

const (
	maxTimelineEvents = 300
	maxNamesInText    = 3
	// mergeTolerance allows for clock skew when the intervals of several nodes are merged.
	mergeTolerance = time.Second

	unresponsiveCause = "it was killed, frozen or cut off from Redis"
)

// An Event is something that happened to the fleet, as timed by its nodes' clocks.
type Event struct {
	Kind  report.EventKind `json:"kind"`
	Start time.Time        `json:"start"`
	End   time.Time        `json:"end,omitzero"` // Start for an instant, and absent for an interval that has not ended
	Nodes []string         `json:"nodes"`        // the names of those that it concerns
	Text  string           `json:"text"`

	id, detail string // events of one kind and id are merged
}

// buildTimeline merges the events of all known nodes, and returns those of the last hour, newest first.
func (m *Monitor) buildTimeline(now time.Time) []Event {
	var events []Event
	for _, node := range m.nodes {
		events = append(events, m.listEvents(node)...)
	}
	slices.SortFunc(events, func(a, b Event) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Nodes[0], b.Nodes[0]))
	})
	timeline, lastIndex := []Event{}, map[[2]string]int{}
	for _, event := range events {
		key := [2]string{string(event.Kind), event.id}
		if index, exists := lastIndex[key]; !exists || !timeline[index].merge(event) {
			lastIndex[key] = len(timeline)
			timeline = append(timeline, event)
		}
	}
	timeline = slices.DeleteFunc(timeline, func(e Event) bool { return !e.End.IsZero() && now.Sub(e.End) > report.EventRetention })
	slices.Reverse(timeline)
	timeline = timeline[:min(len(timeline), maxTimelineEvents)]
	for index := range timeline {
		timeline[index].Text = timeline[index].describe()
	}
	return timeline
}

// listEvents converts the events that node has reported, and adds its own disappearance if no other node saw that.
func (m *Monitor) listEvents(node *knownNode) (events []Event) {
	for _, reported := range node.Events {
		event := Event{Kind: reported.Kind, Start: reported.Start, End: reported.End, Nodes: []string{node.label}, id: reported.ID, detail: reported.Detail}
		switch reported.Kind {
		case report.Joined, report.Left:
			event.id = node.ID
		case report.LeaseLost:
			event.id = reported.Detail
		case report.Unresponsive:
			event.Nodes[0] = m.nodes[getNodeID(reported.ID)].label
		}
		if event.End.IsZero() && node.absence != "" {
			event.End = node.At // nothing later is known
		}
		events = append(events, event)
	}
	if node.absence == Gone && !node.isMarked() && !node.NoLease && !node.At.IsZero() {
		events = append(events, Event{Kind: report.Unresponsive, Start: node.At, End: node.At, Nodes: []string{node.label}, id: node.ID})
	}
	return events
}

func getNodeID(memberID string) string { return memberID[:min(len(memberID), protocol.NodeIDSize)] }

// merge adds to e a later observation of the same kind and id, unless that is a separate interval.
func (e *Event) merge(later Event) (isMerged bool) {
	if isInterval := !e.End.Equal(e.Start); isInterval && !e.End.IsZero() {
		if later.Start.Sub(e.End) > mergeTolerance {
			return false
		}
		if later.End.IsZero() || later.End.After(e.End) {
			e.End = later.End
		}
	}
	if !slices.Contains(e.Nodes, later.Nodes[0]) {
		e.Nodes = append(e.Nodes, later.Nodes[0])
		slices.Sort(e.Nodes)
	}
	return true
}

func (e *Event) describe() string {
	names := strings.Join(e.Nodes, "; ")
	if len(e.Nodes) > maxNamesInText {
		names = fmt.Sprint(len(e.Nodes), " nodes")
	}
	switch e.Kind {
	case report.Joined:
		return names + " joined."
	case report.Left:
		return names + " shut down."
	case report.Unresponsive:
		return names + " stopped responding: " + unresponsiveCause + "."
	case report.LeaseLost:
		return "No lease on " + names + ": " + e.detail + "."
	case report.ShardOutage:
		return "Outage of a Redis Cluster primary, seen by " + names + "."
	case report.RedisOutage:
		return "Redis outage (" + e.detail + "), seen by " + names + "."
	case report.WitnessOutage:
		return "Witness outage (" + e.detail + "), seen by " + names + "."
	case report.OnWitness:
		return "Served from memory on the witness: " + names + "."
	case report.WarmRecovery:
		return "Warm recovery (" + e.detail + "): cached entries stayed valid."
	case report.ColdRecovery:
		return "Cold recovery (" + e.detail + "): a new epoch began, and every entry is loaded again."
	}
	return string(e.Kind) + ": " + names + "." // from a later release
}
