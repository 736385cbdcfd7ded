package shop

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/larderprom"
)

// newMetricsHandler serves the shop's own registry. Its two clients can have one namespace, so a label tells them apart.
func (s *Shop) newMetricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	register := func(name string, client *larder.Client) {
		prometheus.WrapRegistererWith(prometheus.Labels{"client": name}, registry).MustRegister(larderprom.NewCollector(client))
	}
	register("caches", s.config.Caches)
	if s.config.Data != s.config.Caches {
		register("data", s.config.Data)
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
