package cli

import (
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/larderprom"
)

// newMetricsHandler serves the metrics of client, and those of a command under the same namespace label.
func newMetricsHandler(client *larder.Client, commandMetrics ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(larderprom.NewCollector(client))
	namespace := prometheus.Labels{"larder_namespace": strings.ToValidUTF8(client.Namespace(), "?")}
	prometheus.WrapRegistererWith(namespace, registry).MustRegister(commandMetrics...)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func newProxyCounters(pages *httpcache.Cache) (counters []prometheus.Collector) {
	for result, getCount := range map[string]func() uint64{
		"hit":       func() uint64 { return pages.Stats().Hits },
		"stale":     func() uint64 { return pages.Stats().Stale },
		"collapsed": func() uint64 { return pages.Stats().Collapsed },
		"miss":      func() uint64 { return pages.Stats().Misses },
		"bypass":    func() uint64 { return pages.Stats().Bypassed },
	} {
		counters = append(counters, prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "larder_proxy_requests_total", Help: "Requests, by how they were answered.", ConstLabels: prometheus.Labels{"result": result},
		}, func() float64 { return float64(getCount()) }))
	}
	return counters
}

func newFeedGauge(isWorking *atomic.Bool) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "larder_feed_working", Help: "1 while this process follows the change log; 0 while it stands by or cannot.",
	}, func() float64 {
		if isWorking.Load() {
			return 1
		}
		return 0
	})
}
