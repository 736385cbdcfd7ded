// Package larderprom reports a client's caches, health and queues to the application's Prometheus registry.
package larderprom

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/metrics"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/queue"
)

const (
	// queueTimeout bounds a scrape's calls to Redis, well within Prometheus's default scrape timeout of 10 s.
	queueTimeout = 2 * time.Second
	// firstBucket is the index of the 64 µs bucket. Finer ones would only be more series to store.
	firstBucket = 6
)

// NewCollector returns a collector for c, including the caches and queues that are created later.
//
// Every series has the label larder_namespace. To register two clients of one namespace, give each another label with
// [prometheus.WrapRegistererWith]. Each scrape reads the queue depths from Redis. If that fails or takes over 2 s, the
// depths are omitted and larder_queue_scrape_success is 0.
func NewCollector(c *larder.Client) prometheus.Collector {
	// Kubernetes has taken the label "namespace".
	namespace := prometheus.Labels{"larder_namespace": sanitizeLabel(c.Namespace())}
	result := &collector{client: c}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(name, help, labels, namespace)
		result.all = append(result.all, desc)
		return desc
	}
	for _, f := range metrics.ListFamilies(report.Node{}, larder.Health{}) {
		name := strings.ReplaceAll(f.Name, ".", "_")
		if !f.Gauge {
			name += "_total"
		}
		result.families = append(result.families, describe(name, f.Help, f.Labels...))
	}
	result.loadDuration = describe("larder_cache_load_duration_seconds", "Time of a call of a loader.", "cache")
	result.redisDuration = describe("larder_redis_duration_seconds", "Time of a round trip for reads and fills.")
	result.invalidationDuration = describe("larder_invalidation_duration_seconds", "Time of a round of invalidations, until the last node answered.")
	result.queueMessages = describe("larder_queue_messages", "Messages in a queue, for the whole fleet.", "queue", "state")
	result.queueConsumers = describe("larder_queue_consumers", "Consumers of a queue, for the whole fleet.", "queue")
	result.queueSuccess = describe("larder_queue_scrape_success", "1 if this scrape could read the queues from Redis.")
	return result
}

type collector struct {
	client   *larder.Client
	all      []*prometheus.Desc
	families []*prometheus.Desc // in the order of metrics.ListFamilies

	loadDuration, redisDuration, invalidationDuration *prometheus.Desc
	queueMessages, queueConsumers, queueSuccess       *prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	node := bridge.Unwrap(c.client).Node().Report()
	for i, f := range metrics.ListFamilies(node, c.client.Health()) {
		kind := prometheus.CounterValue
		if f.Gauge {
			kind = prometheus.GaugeValue
		}
		for _, s := range f.Samples {
			out <- prometheus.MustNewConstMetric(c.families[i], kind, float64(s.Value), s.LabelValues...)
		}
	}
	for _, cache := range node.Caches {
		out <- newHistogram(c.loadDuration, cache.LoadLatency, metrics.FormatCacheLabel(cache))
	}
	out <- newHistogram(c.redisDuration, node.RedisLatency)
	out <- newHistogram(c.invalidationDuration, node.Invalidations)
	if c.client.Redis() != nil {
		c.collectQueues(out)
	}
}

func (c *collector) collectQueues(out chan<- prometheus.Metric) {
	sendGauge := func(desc *prometheus.Desc, value int64, labelValues ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labelValues...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), queueTimeout)
	defer cancel()
	queues, err := queue.List(ctx, c.client)
	if err != nil {
		// An invalid metric would fail the whole scrape, and hide the health gauges during an outage.
		c.client.Logger().Debug("larderprom: cannot read the queues", "error", err)
		sendGauge(c.queueSuccess, 0)
		return
	}
	sendGauge(c.queueSuccess, 1)
	for _, q := range queues {
		name := sanitizeLabel(q.Name)
		sendGauge(c.queueConsumers, q.Consumers, name)
		for state, count := range map[string]int64{"ready": q.Ready, "active": q.Active, "delayed": q.Delayed, "dead": q.Dead} {
			sendGauge(c.queueMessages, count, name, state)
		}
	}
}

func newHistogram(desc *prometheus.Desc, h report.Histogram, labelValues ...string) prometheus.Metric {
	counts, buckets := h.Counts(), map[float64]uint64{}
	var total uint64
	for i, count := range counts {
		if total += count; i >= firstBucket && i < len(counts)-1 { // the last is +Inf, which is implicit
			buckets[float64(uint64(1)<<i)/1e6] = total
		}
	}
	return prometheus.MustNewConstHistogram(desc, total, h.Seconds(), buckets, labelValues...)
}

// sanitizeLabel returns text as valid UTF-8, which Prometheus requires of a label value.
func sanitizeLabel(text string) string { return strings.ToValidUTF8(text, "?") }
