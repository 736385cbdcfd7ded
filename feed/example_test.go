package feed_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/feed"
)

func ExampleRun() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := larder.Open(ctx, larder.Config{Redis: os.Getenv("REDIS_URL")})
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close()

	if err := feed.Run(ctx, client, "pgx", os.Getenv("DATABASE_URL"), feed.Options{}); err != nil {
		log.Print(err)
	}
}
