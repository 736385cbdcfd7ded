package redisconn

import (
	"net"
	"regexp"
	"strconv"
	"strings"
)

// Info is a server's reply to INFO. Servers other than Redis omit fields, so an absent one means "unknown".
type Info string

// Field returns the value of the named field, or "" if it is absent.
func (i Info) Field(name string) string {
	for line := range strings.Lines(string(i)) {
		if field, value, _ := strings.Cut(line, ":"); field == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Number returns the value of the named field, or 0 if it is absent or not a number.
func (i Info) Number(name string) uint64 {
	n, _ := strconv.ParseUint(i.Field(name), 10, 64)
	return n
}

// IsReplica reports whether the server says that it is a replica.
func (i Info) IsReplica() bool {
	role := i.Field("role")
	return role == "slave" || role == "replica"
}

// ReplicationID returns master_replid, or "" if the server hides it: by omitting it, or by reporting zeros.
func (i Info) ReplicationID() string {
	id := i.Field("master_replid")
	if strings.Trim(id, "0") == "" {
		return ""
	}
	return id
}

// A Replica is one line of INFO replication.
type Replica struct {
	Addr  string
	State string // "" if not reported
	// Syncing is true while the replica is receiving its initial copy of the data.
	Syncing bool
	// LagSeconds is the time since its last acknowledgement, or 0 if not reported.
	LagSeconds uint64
}

var (
	replicaField = regexp.MustCompile(`^(?:slave|replica)\d+$`)
	// syncingState matches the states of an initial copy in Redis, Valkey and Dragonfly.
	syncingState = regexp.MustCompile(`^(?:wait_|send_bulk|bg_transfer|preparation|full_sync)`)
)

// Replicas returns the replicas that a primary lists. Their attributes may come in any order.
func (i Info) Replicas() []Replica {
	var replicas []Replica
	for line := range strings.Lines(string(i)) {
		field, value, _ := strings.Cut(line, ":")
		if !replicaField.MatchString(field) {
			continue
		}
		attributes := map[string]string{}
		for pair := range strings.SplitSeq(strings.TrimSpace(value), ",") {
			name, value, _ := strings.Cut(pair, "=")
			attributes[name] = value
		}
		r := Replica{Addr: net.JoinHostPort(attributes["ip"], attributes["port"]), State: attributes["state"]}
		r.Syncing = syncingState.MatchString(r.State)
		// Only in Redis's format is lag a time. Dragonfly (no offset) and Kvrocks (no state) count writes.
		if r.State != "" && attributes["offset"] != "" {
			r.LagSeconds, _ = strconv.ParseUint(attributes["lag"], 10, 64)
		}
		replicas = append(replicas, r)
	}
	return replicas
}
