package larderprom_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/larderprom"
	"github.com/larder-go/larder/queue"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func openClient(t *testing.T, redisURL, namespace string) *larder.Client {
	client := assert.Must(larder.Open(t.Context(), larder.Config{Redis: redisURL, Namespace: namespace, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// scrape returns the exposition of clients, after Prometheus's pedantic registry, parser and linter have accepted it.
func scrape(t *testing.T, clients ...*larder.Client) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	for _, client := range clients {
		assert.NoError(t, registry.Register(larderprom.NewCollector(client)))
	}
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	text := response.Body.String()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	_, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if problems := assert.Must(promlint.New(strings.NewReader(text)).Lint()); err != nil || len(problems) > 0 {
		t.Fatalf("parse error %v, lint problems %v in:\n%s", err, problems, text)
	}
	return text
}

func assertLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Fatalf("no line %s in:\n%s", line, text)
		}
	}
}

func TestCacheMetrics(t *testing.T) {
	t.Parallel()
	client, started := openClient(t, "", "shop"), time.Now()
	options := larder.Options[string, string]{Load: func(_ context.Context, key string) (string, error) {
		time.Sleep(10 * time.Millisecond)
		return key, nil
	}}
	cache := assert.Must(larder.New(client, "a \"b\"\n\\", options))
	assert.Must(larder.New(client, "\xff", options))
	for _, key := range []string{"private", "private", "private", "other"} {
		assert.Must(cache.Get(t.Context(), key))
	}
	text := scrape(t, client, openClient(t, "", "second"))
	const labels = `{cache="a \"b\"\n\\",larder_namespace="shop"`
	assertLines(t, text,
		"# TYPE larder_cache_hits_total counter",
		"larder_cache_hits_total"+labels+`,tier="memory"} 2`,
		"larder_cache_hits_total"+labels+`,tier="redis"} 0`,
		"larder_cache_loads_total"+labels+"} 2",
		`larder_cache_loads_total{cache="%FF",larder_namespace="shop"} 0`,
		"larder_cache_load_duration_seconds_bucket"+labels+`,le="0.008192"} 0`,
		"larder_cache_load_duration_seconds_bucket"+labels+`,le="16.777216"} 2`,
		"larder_cache_load_duration_seconds_count"+labels+"} 2",
		"# TYPE larder_node_leased gauge",
		`larder_node_leased{larder_namespace="shop"} 1`,
		`larder_node_serving{larder_namespace="second"} 1`,
	)
	var sum float64
	_, rest, _ := strings.Cut(text, "\nlarder_cache_load_duration_seconds_sum"+labels+"} ")
	if _, err := fmt.Sscan(rest, &sum); err != nil || sum < 0.02 || sum > time.Since(started).Seconds() {
		t.Errorf("two loads of 10 ms sum to %v s: %v", sum, err)
	}
	assert.Equal(t, strings.Contains(text, "private") || strings.Contains(text, "larder_queue"), false)
}

func TestQueueDepthsAndHealthThroughAnOutage(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	client := openClient(t, server.URL(), "shop")
	emails := assert.Must(queue.New[int](t.Context(), client, "emails", queue.Options{}))
	defer emails.Close()
	assert.NoError(t, emails.Send(t.Context(), 1, 2))
	assert.Must(emails.SendWith(t.Context(), 3, queue.SendOptions{Delay: time.Hour}))
	assertLines(t, scrape(t, client),
		`larder_queue_messages{larder_namespace="shop",queue="emails",state="ready"} 2`,
		`larder_queue_messages{larder_namespace="shop",queue="emails",state="delayed"} 1`,
		`larder_queue_messages{larder_namespace="shop",queue="emails",state="dead"} 0`,
		`larder_queue_consumers{larder_namespace="shop",queue="emails"} 0`,
		`larder_queue_scrape_success{larder_namespace="shop"} 1`,
	)

	server.Kill()
	assert.ErrorIs(t, client.InvalidateTags(t.Context(), "tag"), larder.ErrPending)
	assert.WaitUntil(t, "the client stops serving", func() bool { return !client.Health().Serving })
	text := scrape(t, client)
	assertLines(t, text,
		`larder_queue_scrape_success{larder_namespace="shop"} 0`,
		`larder_node_redis_up{larder_namespace="shop"} 0`,
		`larder_node_serving{larder_namespace="shop"} 0`,
		`larder_node_pending_invalidations{larder_namespace="shop"} 1`,
	)
	assert.Equal(t, strings.Contains(text, "larder_queue_messages"), false)
}

func ExampleNewCollector() {
	client, err := larder.Open(context.Background(), larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	mux := http.NewServeMux()

	prometheus.MustRegister(larderprom.NewCollector(client))
	mux.Handle("GET /metrics", promhttp.Handler())

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(response.Body.String()) {
		if strings.HasPrefix(line, "larder_node_serving") {
			fmt.Print(line)
		}
	}
	// Output: larder_node_serving{larder_namespace="larder"} 1
}
