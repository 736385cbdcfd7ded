package main

import (
	"context"
	"strconv"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/fixture"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// ttl is long enough that no entry expires or is refreshed during a case.
const ttl = time.Hour

// An endpoint locates a Redis deployment.
type endpoint struct {
	url          string               // for Larder
	addresses    []string             // for the other libraries
	masterName   string               // set if addresses are sentinels
	allAddresses []string             // of every server and sentinel
	witness      *testserver.Database // for Larder; may be nil
}

func getEndpoint(server *testserver.Redis) endpoint {
	return endpoint{url: server.URL(), addresses: []string{server.Addr}, allAddresses: []string{server.Addr}}
}

// A loader returns the current version of a row.
type loader = func(ctx context.Context, key int64) (int64, error)

// A node is one client of a caching library.
type node struct {
	get        loader
	invalidate func(ctx context.Context, key int64) error
}

// A library opens nodes with its default settings and a local tier.
type library struct {
	name     string
	openNode func(testserver.T, endpoint, loader) node
}

var (
	larderLibrary  = library{"larder", openLarder}
	rueidisLibrary = library{"rueidisaside", openRueidis}
	allLibraries   = []library{larderLibrary, rueidisLibrary, {"go-redis/cache", openRedisCache}}
)

func openLarder(t testserver.T, target endpoint, load loader) node {
	config := larder.Config{Redis: target.url}
	if target.witness != nil {
		config.Witness = target.witness.Open()
	}
	cache := fixture.NewCache(t, fixture.OpenClient(t, config), fixture.Options{Load: load, TTL: ttl})
	return node{cache.Get, func(ctx context.Context, key int64) error { return cache.Invalidate(ctx, key) }}
}

func formatKey(key int64) string { return "row:" + strconv.FormatInt(key, 10) }

func openRueidis(t testserver.T, target endpoint, load loader) node {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{
		InitAddress: target.addresses, Sentinel: rueidis.SentinelOption{MasterSet: target.masterName},
	}})
	harness.Check(t, err)
	t.Cleanup(client.Close)
	return node{
		get: func(ctx context.Context, key int64) (int64, error) {
			text, err := client.Get(ctx, ttl, formatKey(key), func(ctx context.Context, _ string) (string, error) {
				version, err := load(ctx, key)
				return strconv.FormatInt(version, 10), err
			})
			if err != nil {
				return 0, err
			}
			return strconv.ParseInt(text, 10, 64)
		},
		invalidate: func(ctx context.Context, key int64) error { return client.Del(ctx, formatKey(key)) },
	}
}

func openRedisCache(t testserver.T, target endpoint, load loader) node {
	const localSize = 100_000 // Larder's default
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: target.addresses, MasterName: target.masterName})
	t.Cleanup(func() { _ = client.Close() })
	cache := rediscache.New(&rediscache.Options{Redis: client, LocalCache: rediscache.NewTinyLFU(localSize, ttl)})
	return node{
		get: func(ctx context.Context, key int64) (version int64, err error) {
			err = cache.Once(&rediscache.Item{
				Ctx: ctx, Key: formatKey(key), Value: &version, TTL: ttl,
				Do: func(*rediscache.Item) (any, error) { return load(ctx, key) },
			})
			return version, err
		},
		invalidate: func(ctx context.Context, key int64) error { return cache.Delete(ctx, formatKey(key)) },
	}
}
