package coherence

import (
	"slices"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

const (
	maxEvents = 128
	// minIntervalGap joins intervals of one kind that are closer, so that a flapping server does not fill the log.
	minIntervalGap = 2 * time.Second
)

// An eventLog holds the events that a node has observed in the last report.EventRetention.
type eventLog struct {
	events     []report.Event
	hasJoined  bool // the node has been a member, and is not configured to take no lease
	hasChanged bool // since the last write to the history

	shardDownSince time.Time // since when every survey has found a cluster's primary that does not answer; or zero
}

// add appends an event, and drops the oldest one that has ended if the log is full.
func (l *eventLog) add(event report.Event) {
	if len(l.events) == maxEvents {
		index := slices.IndexFunc(l.events, func(e report.Event) bool { return !e.End.IsZero() })
		l.events = slices.Delete(l.events, index, index+1)
	}
	l.events, l.hasChanged = append(l.events, event), true
}

func (l *eventLog) addInstant(kind report.EventKind, id, detail string, now time.Time) {
	l.add(report.Event{Kind: kind, Start: now, End: now, ID: id, Detail: detail})
}

// updateInterval starts or ends an interval of the given kind, if isActive has changed.
func (l *eventLog) updateInterval(kind report.EventKind, isActive bool, detail string, now time.Time) {
	last := &report.Event{End: now.Add(-minIntervalGap)}
	for index := range l.events {
		if l.events[index].Kind == kind {
			last = &l.events[index]
		}
	}
	switch {
	case isActive == last.End.IsZero():
	case !isActive:
		last.End, l.hasChanged = now, true
	case now.Sub(last.End) < minIntervalGap:
		last.End, l.hasChanged = time.Time{}, true
	default:
		l.add(report.Event{Kind: kind, Start: now, Detail: detail})
	}
}

// recordSurvey logs a shard outage once it has lasted for Lease: a survey also omits a primary that is briefly slow.
func (l *eventLog) recordSurvey(isShardDown bool, now time.Time) {
	switch {
	case !isShardDown:
		l.shardDownSince = time.Time{}
		l.updateInterval(report.ShardOutage, false, "", now)
	case l.shardDownSince.IsZero():
		l.shardDownSince = now
	case now.Sub(l.shardDownSince) >= Lease:
		l.updateInterval(report.ShardOutage, true, "", l.shardDownSince)
	}
}

// updateLeaseGap records the time without a lease, which may have begun and ended between two statuses.
func (l *eventLog) updateLeaseGap(previous, status *protocol.Status, now time.Time) {
	hasLease, isNewGap := !status.LeaseEnd.IsZero(), !status.LeaseLostAt.Equal(previous.LeaseLostAt)
	switch {
	case isNewGap && status.LeaseLostAt.Before(now):
		l.updateInterval(report.LeaseLost, true, describeLeaseLoss(previous, status), status.LeaseLostAt)
	case isNewGap && !hasLease: // the lease was dropped before its end
		l.updateInterval(report.LeaseLost, true, describeLeaseLoss(previous, status), now)
	}
	if hasLease {
		l.updateInterval(report.LeaseLost, false, "", now)
	}
}

func describeLeaseLoss(previous, status *protocol.Status) string {
	switch {
	case status.LeaveReason != "":
		return status.LeaveReason
	case previous.Failure != nil || status.Failure != nil:
		return "Redis could not be used"
	case !status.Active || status.Term != previous.Term:
		return "the invalidation log was being recovered"
	}
	return "the process was frozen or short of CPU, or Redis was slow"
}

// recordEvents logs the differences between two consecutive statuses. It runs under n.mu.
func (n *Node) recordEvents(previous, status *protocol.Status) {
	log, now := &n.events, time.Now()
	if status.Member && !log.hasJoined && !n.NoLease {
		log.hasJoined = true
		log.addInstant(report.Joined, "", "", now)
	}
	log.updateInterval(report.RedisOutage, status.Failure != nil, report.DescribeFailure(status.Failure), now)
	log.updateInterval(report.WitnessOutage, status.WitnessFailure != nil, report.DescribeFailure(status.WitnessFailure), now)
	log.updateInterval(report.OnWitness, status.OnWitness, "", now)
	if log.hasJoined {
		log.updateLeaseGap(previous, status, now)
	}
	if previous.Term != "" && status.Term != previous.Term {
		kind := report.ColdRecovery
		if status.Epoch == previous.Epoch {
			kind = report.WarmRecovery
		}
		log.addInstant(kind, status.Term, status.RecoveryReason, now)
	}
	for _, memberID := range status.MarkedMembers {
		if memberID[:protocol.NodeIDSize] != n.id && !slices.Contains(previous.MarkedMembers, memberID) {
			log.addInstant(report.Unresponsive, memberID, "", now)
			n.workers.Start(func() { n.resolveMemberName(memberID) })
		}
	}
	n.scheduleHistoryWrite(status, now)
}

// resolveMemberName copies an unresponsive member's name into its event, where it outlasts a loss of Redis's data.
func (n *Node) resolveMemberName(memberID string) {
	reports, _ := n.readHistory(n.ctx, []string{memberID[:protocol.NodeIDSize]}) // without a name, operators see the id
	n.runLocked(func() {
		for index, event := range n.events.events {
			if event.ID == memberID && len(reports) > 0 {
				n.events.events[index].Detail, n.events.hasChanged = reports[0].Name, true
			}
		}
	})
}

func (n *Node) listEvents() []report.Event {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events.events = slices.DeleteFunc(n.events.events, func(e report.Event) bool {
		return !e.End.IsZero() && time.Since(e.End) > report.EventRetention
	})
	return slices.Clone(n.events.events)
}
