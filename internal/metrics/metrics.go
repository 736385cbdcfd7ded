// Package metrics is the one list of a node's counters and gauges, for larderprom and larderotel.
package metrics

import (
	"net/url"
	"unicode/utf8"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/report"
)

// A Family is one metric, with a sample for each set of label values.
type Family struct {
	Name    string // dotted, as in OpenTelemetry
	Help    string
	Gauge   bool // or else a counter
	Labels  []string
	Samples []Sample
}

// A Sample is one number.
type Sample struct {
	LabelValues []string // in the order of Family.Labels
	Value       uint64
}

// ListFamilies returns a node's counters and gauges. It gives the same families, in the same order, for every node.
func ListFamilies(n report.Node, health larder.Health) []Family {
	perCache := func(name, help string, isGauge bool, getValue func(report.Cache) uint64) Family {
		f := Family{Name: "larder.cache." + name, Help: help, Gauge: isGauge, Labels: []string{"cache"}}
		for _, c := range n.Caches {
			f.Samples = append(f.Samples, Sample{[]string{FormatCacheLabel(c)}, getValue(c)})
		}
		return f
	}
	hits := Family{Name: "larder.cache.hits", Help: "Keys answered without a load of their own.", Labels: []string{"cache", "tier"}}
	for _, c := range n.Caches {
		values := [...]uint64{c.LocalHits, c.RedisHits, c.Shared, c.Guarded, c.Stale}
		for i, tier := range [...]string{"memory", "redis", "shared", "guard", "stale"} {
			hits.Samples = append(hits.Samples, Sample{[]string{FormatCacheLabel(c), tier}, values[i]})
		}
	}
	return []Family{
		hits,
		perCache("loads", "Calls of a loader.", false, func(c report.Cache) uint64 { return c.Loads }),
		perCache("load_errors", "Loads that failed, panicked or took too long.", false, func(c report.Cache) uint64 { return c.LoadErrors }),
		perCache("shed", "Loads refused because too many were running.", false, func(c report.Cache) uint64 { return c.Shed }),
		perCache("uncached", "Results that were returned but not kept.", false, func(c report.Cache) uint64 { return c.Uncached }),
		perCache("audited", "Entries that the auditor compared with the database.", false, func(c report.Cache) uint64 { return c.Audited }),
		perCache("mismatches", "Audited entries that differed from the database.", false, func(c report.Cache) uint64 { return c.Mismatches }),
		perCache("local_entries", "Values in this node's memory.", true, func(c report.Cache) uint64 { return uint64(c.LocalEntries) }),
		newNodeFlag("serving", "1 while this node may answer reads from its caches.", health.Serving),
		newNodeFlag("leased", "1 while this node serves from memory without asking Redis.", n.Leased),
		newNodeFlag("redis_up", "0 while this node cannot use its Redis.", health.Redis == nil),
		newNodeFlag("on_witness", "1 while this node serves from its witness.", health.OnWitness),
		newNodeFlag("witness_failing", "1 while this node cannot use its witness.", health.Witness != nil),
		newNodeGauge("pending_invalidations", "Failed invalidations that are being retried.", uint64(health.Pending)),
	}
}

func newNodeGauge(name, help string, value uint64) Family {
	return Family{Name: "larder.node." + name, Help: help, Gauge: true, Samples: []Sample{{Value: value}}}
}

func newNodeFlag(name, help string, isSet bool) Family {
	if isSet {
		return newNodeGauge(name, help, 1)
	}
	return newNodeGauge(name, help, 0)
}

// FormatCacheLabel returns the cache's name as its user gave it, or escaped if that is not UTF-8, as a label must be.
func FormatCacheLabel(c report.Cache) string {
	if name, err := url.QueryUnescape(c.Name); err == nil && utf8.ValidString(name) {
		return name
	}
	return c.Name
}
