package larderotel_test

import (
	"context"
	"log"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/larderotel"
)

func Example() {
	ctx := context.Background()

	telemetry, err := larderotel.New(larderotel.Options{}) // the global providers
	if err != nil {
		log.Fatal(err)
	}
	client, err := larder.Open(ctx, larder.Config{Trace: telemetry.Trace})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	counters, err := telemetry.Observe(client)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = counters.Unregister() }()
}
