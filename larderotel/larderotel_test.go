package larderotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/larderotel"
)

func TestSpansAndMetrics(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	telemetry := assert.Must(larderotel.New(larderotel.Options{TracerProvider: tracers, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}))
	client := assert.Must(larder.Open(t.Context(), larder.Config{Trace: telemetry.Trace}))
	defer client.Close()
	assert.Must(telemetry.Observe(client))
	users := assert.Must(larder.New(client, "users", larder.Options[int, int]{Load: func(ctx context.Context, id int) (int, error) {
		_, span := tracers.Tracer("app").Start(ctx, "query")
		defer span.End()
		return id, []error{nil, larder.ErrNotFound, errors.New("no database for ada@example.com")}[id]
	}}))

	ctx, request := tracers.Tracer("app").Start(t.Context(), "request")
	for _, id := range []int{0, 0, 0, 1, 2} {
		_, _ = users.Get(ctx, id)
	}
	if err := errors.Join(users.Invalidate(ctx, 0), client.InvalidateTags(ctx, "a")); err != nil {
		t.Fatal(err)
	}
	request.End()

	names := map[string]string{}
	for _, s := range spans.Ended() {
		names[s.SpanContext().SpanID().String()] = s.Name()
	}
	var got []string
	for _, s := range spans.Ended() {
		got = append(got, fmt.Sprint(names[s.Parent().SpanID().String()], " > ", s.Name(), " ", s.Status().Code))
		if text := fmt.Sprint(s.Status(), s.Attributes(), s.Events()); strings.Contains(text, "ada@") {
			t.Errorf("an error's text reached a span: %s", text)
		}
	}
	const query, load = "larder.load users > query Unset", "request > larder.load users "
	want := []string{
		query, load + "Unset", query, load + "Unset", query, load + "Error",
		"request > larder.invalidate users Unset", "request > larder.invalidate Unset", " > request Unset",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got spans %q, want %q", got, want)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		t.Fatal(err)
	}
	got = nil
	for _, m := range collected.ScopeMetrics[0].Metrics {
		note := func(attributes attribute.Set, value any) {
			got = append(got, fmt.Sprint(m.Name, " ", attributes.Encoded(attribute.DefaultEncoder()), " ", value))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, p.Value)
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, p.Count)
			}
		}
	}
	for _, want := range []string{
		"larder.cache.hits larder.cache=users,larder.namespace=larder,larder.tier=memory 2",
		"larder.cache.loads larder.cache=users,larder.namespace=larder 3",
		"larder.cache.load_errors larder.cache=users,larder.namespace=larder 1",
		"larder.node.leased larder.namespace=larder 1",
		"larder.operation.duration larder.cache=users,larder.operation=load 2",
		"larder.operation.duration error.type=_OTHER,larder.cache=users,larder.operation=load 1",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("no %q in %q", want, got)
		}
	}
}
