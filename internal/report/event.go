package report

import (
	"strings"
	"time"

	"github.com/larder-go/larder/internal/redisconn"
)

// EventRetention is how long an event is kept after its end.
const EventRetention = time.Hour

// An EventKind says what happened.
type EventKind string

// These kinds are instants.
const (
	Joined       EventKind = "joined"
	Left         EventKind = "left"          // the node was closed
	Unresponsive EventKind = "unresponsive"  // another node stopped acknowledging, and is being removed
	WarmRecovery EventKind = "warm recovery" // the log was restored, so entries stay valid
	ColdRecovery EventKind = "cold recovery" // a new epoch began
)

// These kinds are intervals.
const (
	RedisOutage   EventKind = "redis outage"
	ShardOutage   EventKind = "shard outage" // a cluster's primary does not answer, while the log's primary does
	WitnessOutage EventKind = "witness outage"
	OnWitness     EventKind = "on witness"
	LeaseLost     EventKind = "lease lost" // the node had no lease, so it did not serve from memory
)

// An Event is something that a node has observed, timed by its clock.
type Event struct {
	Kind  EventKind
	Start time.Time
	End   time.Time `json:",omitzero"` // Start for an instant, and zero for an interval that has not ended
	// ID is equal on all nodes that observe the event: the term of a recovery, or the id of an unresponsive member.
	ID string `json:",omitempty"`
	// Detail is the cause. For Unresponsive it is the member's name, if that is known.
	Detail string `json:",omitempty"`
}

// failureCauses has substrings of errors. The types are lost where an error summarizes those of several servers.
var failureCauses = []struct{ substring, cause string }{
	{"connection refused", "it refuses connections"},
	{"no such host", "its host name does not resolve"},
	{"LOADING", "it is loading its data"},
	{"OOM", "it is out of memory"},
	{"READONLY", "it is a replica"},
	{"is a replica", "it is a replica"},
	{"being recovered", "the invalidation log is being recovered"},
	{"connection reset", "it closes connections"},
	{"broken pipe", "it closes connections"},
	{"EOF", "it closes connections"},
	{"timeout", "it does not answer"},
	{"deadline exceeded", "it does not answer"},
	{"no answer", "it does not answer"},
}

// DescribeFailure returns a clause that tells an operator why a server cannot be used, or "" if err is nil.
func DescribeFailure(err error) string {
	if err == nil {
		return ""
	}
	text := err.Error()
	for _, failure := range failureCauses {
		if strings.Contains(text, failure.substring) && !redisconn.Misconfigured(err) {
			return failure.cause
		}
	}
	return strings.ToValidUTF8(text[:min(len(text), 300)], "")
}
