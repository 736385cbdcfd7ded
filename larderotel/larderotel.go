// Package larderotel reports Larder's work to OpenTelemetry: a span and a time for each load and each
// invalidation, and the counters of every cache. A hit makes no span, and costs no more than without it.
package larderotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/metrics"
	"github.com/larder-go/larder/internal/report"
)

const scope = "github.com/larder-go/larder/larderotel"

// Options says where telemetry goes. Each provider defaults to OpenTelemetry's global one.
type Options struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Telemetry serves any number of clients. It is safe for concurrent use.
type Telemetry struct {
	tracer   trace.Tracer
	meter    metric.Meter
	duration metric.Float64Histogram
}

// New makes the instruments.
func New(o Options) (*Telemetry, error) {
	if o.TracerProvider == nil {
		o.TracerProvider = otel.GetTracerProvider()
	}
	if o.MeterProvider == nil {
		o.MeterProvider = otel.GetMeterProvider()
	}
	meter := o.MeterProvider.Meter(scope)
	duration, err := meter.Float64Histogram("larder.operation.duration",
		metric.WithDescription("Time of a load or an invalidation."), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30))
	if err != nil {
		return nil, fmt.Errorf("larderotel: %w", err)
	}
	return &Telemetry{o.TracerProvider.Tracer(scope), meter, duration}, nil
}

// Trace is for larder.Config.Trace. A span is a child of the caller's, and the parent of the loader's
// own. It names the cache and counts the keys; the keys themselves, and an error's text, may hold
// users' data and are left out.
func (t *Telemetry) Trace(ctx context.Context, op larder.Operation) (context.Context, func(error)) {
	began, name := time.Now(), "larder."+op.Name
	attributes := []attribute.KeyValue{attribute.String("larder.operation", op.Name)}
	if op.Cache != "" {
		name += " " + op.Cache
		attributes = append(attributes, attribute.String("larder.cache", op.Cache))
	}
	ctx, span := t.tracer.Start(ctx, name, trace.WithAttributes(attributes...), trace.WithAttributes(attribute.Int("larder.keys", op.Keys)))
	return ctx, func(err error) {
		if err != nil {
			kind := attribute.String("error.type", errorType(err))
			attributes = append(attributes, kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, "")
		}
		t.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(attributes...))
		span.End()
	}
}

// errorType has few values, since each makes a series.
func errorType(err error) string {
	switch {
	case errors.Is(err, larder.ErrPending):
		return "pending"
	case errors.Is(err, larder.ErrOverloaded):
		return "overloaded"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	return "_OTHER"
}

// Observe reports the counters of client's caches, later ones too, at each collection, until the
// registration is unregistered. It asks nothing of Redis.
func (t *Telemetry) Observe(client *larder.Client) (metric.Registration, error) {
	if client == nil {
		return nil, errors.New("larderotel: the client is nil")
	}
	var instruments []metric.Observable
	for _, f := range metrics.ListFamilies(report.Node{}, larder.Health{}) {
		instrument, err := t.instrument(f)
		if err != nil {
			return nil, fmt.Errorf("larderotel: %w", err)
		}
		instruments = append(instruments, instrument)
	}
	return t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for i, f := range metrics.ListFamilies(bridge.Unwrap(client).Node().Report(), client.Health()) {
			for _, s := range f.Samples {
				attributes := []attribute.KeyValue{attribute.String("larder.namespace", client.Namespace())}
				for index, label := range f.Labels {
					attributes = append(attributes, attribute.String("larder."+label, s.LabelValues[index]))
				}
				o.ObserveInt64(instruments[i].(metric.Int64Observable), int64(s.Value), metric.WithAttributes(attributes...))
			}
		}
		return nil
	}, instruments...)
}

func (t *Telemetry) instrument(f metrics.Family) (metric.Observable, error) {
	if f.Gauge {
		return t.meter.Int64ObservableGauge(f.Name, metric.WithDescription(f.Help))
	}
	return t.meter.Int64ObservableCounter(f.Name, metric.WithDescription(f.Help))
}
