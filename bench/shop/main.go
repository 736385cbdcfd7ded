// Command shop times the demo shop over HTTP, on PostgreSQL and Redis, with Larder and without. Without it, the
// same handlers run the same queries straight on the database. On both sides sessions and the ranking, which are not
// copies of anything, are in Redis. Run it with -round 500ms to have all its figures within 30 seconds.
package main

import (
	"context"
	"log/slog"
	"net/http/httptest"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func main() {
	harness.Main(
		traffic{visitors: 32}.workload("browse", "32 visitors who only read"),
		traffic{visitors: 32, writeEvery: 100}.workload("busy", "32 visitors, and one request in 100 changes a price"),
		traffic{visitors: 1}.workload("alone", "One visitor who only reads"),
	)
}

func (tr traffic) workload(name, title string) harness.Workload {
	contender := func(name string, uncached bool) harness.Contender {
		return harness.Contender{Name: name, Setup: func(t testserver.T) harness.Round {
			return tr.start(t, startShop(t, uncached))
		}}
	}
	return harness.Workload{
		Name: name, Title: "The shop over HTTP: " + title, Unit: "requests/s",
		Contenders: []harness.Contender{contender("larder", false), contender("database", true)},
	}
}

// startShop starts a shop on a database of its own, and returns its address.
func startShop(t testserver.T, uncached bool) string {
	ctx, database := context.Background(), testserver.NewDatabase(t, testserver.Postgres)
	pool := database.Open()
	pool.SetMaxOpenConns(16) // as "larder demo" has
	pool.SetMaxIdleConns(16)
	db, err := shop.Migrate(ctx, pool, database.Driver)
	harness.Check(t, err)

	redis := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
	client, err := larder.Open(ctx, larder.Config{Redis: redis.URL(), Logger: slog.New(slog.DiscardHandler)})
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, client.Close()) })
	s, err := shop.New(ctx, shop.Config{DB: db, DSN: database.DSN, Caches: client, Uncached: uncached})
	harness.Check(t, err)
	server := httptest.NewServer(s)
	t.Cleanup(func() {
		server.Close()
		harness.Check(t, s.Close())
	})
	return server.Listener.Addr().String()
}
