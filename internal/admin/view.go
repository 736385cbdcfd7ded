// Package admin is what the dashboard and the command line share: watching a fleet, looking up and
// invalidating keys without their types, and the doctor. Its results are what both print as JSON.
package admin

import (
	"time"

	"github.com/larder-go/larder/internal/report"
)

// A View is a fleet at one moment. Its rates and latencies are of the time since the last.
type View struct {
	Namespace  string      `json:"namespace"`
	Epoch      string      `json:"epoch"`
	EpochBegan time.Time   `json:"epoch_began,omitzero"`
	Notices    uint64      `json:"notices"`
	Traffic    Traffic     `json:"traffic"`
	Caches     []Cache     `json:"caches"`
	Nodes      []Node      `json:"nodes"`
	Queues     []Queue     `json:"queues"`
	Statements []Statement `json:"statements"`
	Timeline   []Event     `json:"timeline"` // of the last hour, newest first
	Problems   []string    `json:"problems"`

	RecoveryReason string `json:"recovery_reason"` // of the last recovery, which may be later than the epoch
	// RedisError says why the nodes could not be asked. The epoch is then unknown, as is the state of every other node.
	RedisError string `json:"redis_error,omitempty"`
	// QueuesError says why Queues is unknown.
	QueuesError string `json:"queues_error,omitempty"`
}

// The values of Traffic.Coverage.
const (
	AllNodes  = "all"
	SomeNodes = "partial" // the rates are lower bounds
	NoNodes   = "none"    // the rates are unknown
)

// Traffic is what all caches on all nodes are doing.
type Traffic struct {
	At                     time.Time `json:"at"`
	Coverage               string    `json:"coverage"` // which of the running nodes the rates include
	PerSecond              Counts    `json:"per_second"`
	InvalidationsPerSecond float64   `json:"invalidations_per_second"` // rounds: concurrent calls share one
	RedisLatency           Latency   `json:"redis_latency"`
	LoadLatency            Latency   `json:"load_latency"`
	InvalidationLatency    Latency   `json:"invalidation_latency"`
}

// A Cache is one cache on all nodes.
type Cache struct {
	Name         string   `json:"name"`
	Nodes        int      `json:"nodes"`     // that answered
	HasRates     bool     `json:"has_rates"` // false if no node has answered twice, so that PerSecond is unknown
	Total        Counts   `json:"total"`     // since each node opened it, including the nodes that have gone
	PerSecond    Counts   `json:"per_second"`
	LocalEntries int      `json:"local_entries"`
	LoadLatency  Latency  `json:"load_latency"`
	Hot          []HotKey `json:"hot"`
	Mismatched   []string `json:"mismatched"`
}

// A HotKey has about as many hits as Count in the last ten seconds of watching.
type HotKey struct {
	Key   string `json:"key"`
	Label string `json:"label"` // a page's URL, a result's SQL statement, or else Key
	Count uint64 `json:"count"`
}

// The states of a node.
const (
	Leased    = "leased"
	Unleased  = "no lease"
	NoLease   = "needs no lease" // by Config.NoLease
	OnWitness = "on witness"
	Silent    = "silent"  // it did not answer this request
	Gone      = "gone"    // it stopped responding, and was not closed
	Stopped   = "stopped" // it was closed
	Unknown   = "unknown" // it cannot be asked without Redis
)

// A Node is one process.
type Node struct {
	ID                  string    `json:"id"`
	Name                string    `json:"name"` // Config.Instance, or its default
	State               string    `json:"state"`
	HasAnswered         bool      `json:"answered"`        // if false, its lease and lag are unknown
	HasRates            bool      `json:"has_rates"`       // false until it has answered twice
	Cause               string    `json:"cause,omitempty"` // of a State that is not healthy
	StartedAt           time.Time `json:"started_at,omitzero"`
	EndedAt             time.Time `json:"ended_at,omitzero"` // if it is gone or stopped
	LeaseSeconds        float64   `json:"lease_seconds"`
	Behind              uint64    `json:"behind"` // notices from before the last look that it has not applied
	Pending             int       `json:"pending_invalidations"`
	Caches              int       `json:"caches"`
	PerSecond           Counts    `json:"per_second"`
	InvalidationLatency Latency   `json:"invalidation_latency"`
	WaitedForSeconds    float64   `json:"waited_for_seconds"` // by the writers that answered
	Slow                bool      `json:"slow"`               // it has lately caused most of their waiting
}

// A Queue is queue.Stats.
type Queue struct {
	Name      string `json:"name"`
	Ready     int64  `json:"ready"`
	Active    int64  `json:"active"`
	Delayed   int64  `json:"delayed"`
	Dead      int64  `json:"dead"`
	Consumers int64  `json:"consumers"`
}

// Counts are those of larder.Stats, or their rates.
type Counts struct {
	LocalHits  float64 `json:"local_hits"`
	RedisHits  float64 `json:"redis_hits"`
	Shared     float64 `json:"shared"`
	Guarded    float64 `json:"guarded"`
	Stale      float64 `json:"stale"`
	Loads      float64 `json:"loads"`
	LoadErrors float64 `json:"load_errors"`
	Shed       float64 `json:"shed"`
	Uncached   float64 `json:"uncached"`
	Audited    float64 `json:"audited"`
	Mismatches float64 `json:"mismatches"`
}

// Reads counts hits, and each load as one read, however many keys it had.
func (c Counts) Reads() float64 {
	return c.LocalHits + c.RedisHits + c.Shared + c.Guarded + c.Stale + c.Loads + c.Shed
}

// add adds, for each counter, how far it rose, divided by per.
func (c *Counts) add(before, now *report.Cache, per float64) {
	add := func(to *float64, before, now uint64) { *to += float64(rise(before, now)) / per }
	add(&c.LocalHits, before.LocalHits, now.LocalHits)
	add(&c.RedisHits, before.RedisHits, now.RedisHits)
	add(&c.Shared, before.Shared, now.Shared)
	add(&c.Guarded, before.Guarded, now.Guarded)
	add(&c.Stale, before.Stale, now.Stale)
	add(&c.Loads, before.Loads, now.Loads)
	add(&c.LoadErrors, before.LoadErrors, now.LoadErrors)
	add(&c.Shed, before.Shed, now.Shed)
	add(&c.Uncached, before.Uncached, now.Uncached)
	add(&c.Audited, before.Audited, now.Audited)
	add(&c.Mismatches, before.Mismatches, now.Mismatches)
}

// rise takes a counter that fell to have started again, as it does when a cache is reopened.
func rise[N uint64 | time.Duration](before, now N) N {
	if now < before {
		return now
	}
	return now - before
}

// Latency describes some times, to within a factor of two. It is zero if there were none.
type Latency struct {
	Count      uint64  `json:"count"`
	P50Seconds float64 `json:"p50_seconds"`
	P99Seconds float64 `json:"p99_seconds"`

	buckets report.Histogram
}

// add takes in the times that were counted between two reports, and returns how many they are.
func (l *Latency) add(before, now *report.Histogram) (added uint64) {
	for i := range now.Counts() {
		n := rise(before[i], now[i])
		l.buckets[i] += n
		added += n
	}
	l.Count += added
	l.P50Seconds, l.P99Seconds = l.quantile(0.5), l.quantile(0.99)
	return added
}

// quantile supposes that times are spread evenly within a bucket.
func (l *Latency) quantile(q float64) float64 {
	rank := q * float64(l.Count)
	for i, n := range l.buckets.Counts() {
		if n > 0 && rank <= float64(n) {
			high := uint64(1) << i
			low := high / 2
			return (float64(low) + float64(high-low)*rank/float64(n)) / 1e6
		}
		rank -= float64(n)
	}
	return 0
}
