package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/cache/keytext"
	"github.com/larder-go/larder/internal/coherence"
)

// Sizes of the local tier, in entries.
const (
	noTier    = 0
	smallTier = 200
	usualTier = 10_000
	largeTier = 200_000
)

const (
	ttl        = time.Hour
	peerPrefix = "row:"
)

// A node is one process's cache. Its reads check what they get.
type node struct {
	redisKey   func(id int64) string
	get        func(ctx context.Context, id int64) (version int64, err error)
	getMany    func(ctx context.Context, first int64, count int) error
	invalidate func(context.Context, int64) error
	unwritten  func() int64 // if not nil, fills yet to be sent, in no particular order
}

// A library is one way to cache values.
type library struct {
	name       string
	open       func(s stage, tier int) node
	local      bool // it has a local tier
	alone      bool // that works without Redis
	many       bool // it has getMany
	concurrent bool // a setting that is advised only for many goroutines
}

func (k kind[K, V]) libraries() []library {
	return []library{
		{name: "larder", open: k.openLarder, local: true, alone: true, many: true},
		{name: "rueidisaside", open: k.openRueidis(false), local: true},
		{name: "rueidisaside, 20 µs flush delay", open: k.openRueidis(true), local: true, concurrent: true},
		{name: "go-redis/cache", open: k.openRedisCache(false), local: true, alone: true},
		{name: "go-redis/cache, auto-pipelined", open: k.openRedisCache(true), local: true, concurrent: true},
		{name: "sturdyc", open: k.openSturdyc, local: true, alone: true, many: true},
		{name: "hand-written", open: k.openHandWritten(false), many: true},
		{name: "hand-written, auto-pipelined", open: k.openHandWritten(true), concurrent: true},
	}
}

func (k kind[K, V]) peerKey(id int64) string { return k.text(k.key(id)) }

func (k kind[K, V]) load(ctx context.Context, db *database, id int64) (V, error) {
	row, err := db.load(ctx, id)
	return k.value(row), err
}

// checkMany checks the size of a batch's result, and its first value.
func checkMany[K, M comparable, V any](k *kind[K, V], first int64, count int, found map[M]V, key M, err error) error {
	if err == nil && len(found) != count {
		return fmt.Errorf("got %d of %d rows", len(found), count)
	}
	_, err = k.check(first, found[key], err)
	return err
}

// logger shows why, if a read that should have hit went to the database.
var logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))

// larderClient skips the second that a new namespace waits for earlier nodes, since a new server has had none.
func (s stage) larderClient() *larder.Client {
	client, err := bridge.Open(context.Background(), larder.Config{Redis: s.url, Logger: logger}, bridge.Options{NewServer: true})
	harness.Check(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func larderCache[K comparable, V any](s stage, client *larder.Client, o larder.Options[K, V]) *larder.Cache[K, V] {
	if o.LocalSize == noTier {
		o.LocalSize = -1
	}
	if o.TTL == 0 {
		o.TTL = ttl
	}
	cache, err := larder.New(client, "row", o)
	harness.Check(s.t, err)
	return cache
}

func (k kind[K, V]) openLarder(s stage, tier int) node {
	return k.larderNode(s, larderCache(s, s.larderClient(), larder.Options[K, V]{
		Load:      func(ctx context.Context, key K) (V, error) { return k.load(ctx, s.db, k.id(key)) },
		LocalSize: tier, Immutable: k.shared,
	}))
}

func (k kind[K, V]) larderNode(s stage, cache *larder.Cache[K, V]) node {
	texts, err := keytext.For[K]()
	harness.Check(s.t, err)
	return node{
		redisKey: func(id int64) string {
			return coherence.EntryPrefix("larder", "row") + string(texts.Append(nil, k.key(id)))
		},
		get: func(ctx context.Context, id int64) (int64, error) {
			v, err := cache.Get(ctx, k.key(id))
			return k.check(id, v, err)
		},
		getMany: func(ctx context.Context, first int64, count int) error {
			keys := make([]K, count)
			for i := range keys {
				keys[i] = k.key(first + int64(i))
			}
			found, err := cache.GetMany(ctx, keys)
			return checkMany(&k, first, count, found, keys[0], err)
		},
		invalidate: func(ctx context.Context, id int64) error { return cache.Invalidate(ctx, k.key(id)) },
	}
}

// openRueidis follows rueidisaside's typed example, without its copies between strings and bytes.
func (k kind[K, V]) openRueidis(batching bool) func(stage, int) node {
	const entryBytes = 800 // about what rueidis counts for one row
	return func(s stage, tier int) node {
		sample := k.value(newRow(0))
		encoded, err := k.marshal(&sample)
		harness.Check(s.t, err)
		o := rueidis.ClientOption{
			InitAddress: s.addrs, PipelineMultiplex: -1, ForceSingleClient: len(s.addrs) == 1,
			CacheSizeEachConn: tier * max(entryBytes, 2*len(encoded)), DisableCache: tier == noTier,
		}
		if batching {
			o.MaxFlushDelay = 20 * time.Microsecond
		}
		client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: o})
		harness.Check(s.t, err)
		s.t.Cleanup(client.Close)
		typed := rueidisaside.NewTypedCacheAsideClient(client,
			func(v *V) (string, error) {
				b, err := k.marshal(v)
				return rueidis.BinaryString(b), err
			},
			func(text string) (*V, error) {
				v := new(V)
				return v, k.unmarshal(text, v)
			})
		return node{
			redisKey: k.peerKey,
			get: func(ctx context.Context, id int64) (int64, error) {
				v, err := typed.Get(ctx, ttl, k.peerKey(id), func(ctx context.Context, _ string) (*V, error) {
					v, err := k.load(ctx, s.db, id)
					return &v, err
				})
				if err != nil {
					return 0, err
				}
				return k.check(id, *v, nil)
			},
			invalidate: func(ctx context.Context, id int64) error { return typed.Del(ctx, k.peerKey(id)) },
		}
	}
}

// goRedis returns a client with a connection for each goroutine, up to 64, or go-redis's auto-pipeliner.
func (s stage) goRedis(pipelined bool) redis.Cmdable {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.addrs, PoolSize: 64})
	s.t.Cleanup(func() { _ = client.Close() })
	if !pipelined {
		return client
	}
	pipeliner, err := client.AutoPipeline()
	harness.Check(s.t, err)
	return pipeliner
}

func (k kind[K, V]) openRedisCache(pipelined bool) func(stage, int) node {
	return func(s stage, tier int) node {
		o := &rediscache.Options{}
		if s.url != "" {
			o.Redis = s.goRedis(pipelined)
		}
		if tier != noTier {
			o.LocalCache = rediscache.NewTinyLFU(tier, ttl)
		}
		cache := rediscache.New(o)
		return node{
			redisKey: k.peerKey,
			get: func(ctx context.Context, id int64) (int64, error) {
				var v V
				err := cache.Once(&rediscache.Item{
					Ctx: ctx, Key: k.peerKey(id), Value: &v, TTL: ttl,
					Do: func(*rediscache.Item) (any, error) { return k.load(ctx, s.db, id) },
				})
				return k.check(id, v, err)
			},
			invalidate: func(ctx context.Context, id int64) error { return cache.Delete(ctx, k.peerKey(id)) },
		}
	}
}

// sturdyStorage is the adapter to Redis that sturdyc leaves to its users.
type sturdyStorage struct {
	redis   redis.Cmdable
	written atomic.Int64
}

func (s *sturdyStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	b, err := s.redis.Get(ctx, key).Bytes()
	return b, err == nil
}

func (s *sturdyStorage) Set(ctx context.Context, key string, value []byte) {
	s.redis.Set(ctx, key, value, ttl)
	s.written.Add(1)
}

func (s *sturdyStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, value := range s.redis.MGet(ctx, keys...).Val() {
		if text, ok := value.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s *sturdyStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	for key, value := range records {
		s.Set(ctx, key, value)
	}
}

func (k kind[K, V]) openSturdyc(s stage, tier int) node {
	shards, evictPercent := 10, 10 // as in its README
	if tier == noTier {
		tier, shards, evictPercent = 1, 1, 0 // the nearest it has to off: full, and never evicting
	}
	storage, options := new(sturdyStorage), []sturdyc.Option{sturdyc.WithNoContinuousEvictions()}
	if s.url != "" {
		storage.redis, options = s.goRedis(false), append(options, sturdyc.WithDistributedStorage(storage))
	}
	cache := sturdyc.New[V](tier, shards, ttl, evictPercent, options...)
	var loaded atomic.Int64
	return node{
		redisKey: k.peerKey,
		get: func(ctx context.Context, id int64) (int64, error) {
			key := k.text(k.key(id))
			if v, ok := cache.Get(key); ok { // faster than GetOrFetch, which allocates
				return k.check(id, v, nil)
			}
			v, err := cache.GetOrFetch(ctx, key, func(ctx context.Context) (V, error) {
				loaded.Add(1)
				return k.load(ctx, s.db, id)
			})
			return k.check(id, v, err)
		},
		getMany: func(ctx context.Context, first int64, count int) error {
			keys := k.peerKeys(first, count)
			found, err := cache.GetOrFetchBatch(ctx, keys, func(key string) string { return key },
				func(_ context.Context, keys []string) (map[string]V, error) {
					return nil, errors.New("not in Redis: " + strings.Join(keys, " "))
				})
			return checkMany(&k, first, count, found, keys[0], err)
		},
		invalidate: func(ctx context.Context, id int64) error {
			defer cache.Delete(k.peerKey(id))
			return storage.redis.Del(ctx, k.peerKey(id)).Err()
		},
		unwritten: func() int64 { return loaded.Load() - storage.written.Load() },
	}
}

func (k kind[K, V]) peerKeys(first int64, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = k.peerKey(first + int64(i))
	}
	return keys
}

// openHandWritten is cache-aside as most programs write it: GET, else load and SET, with JSON and no local tier.
func (k kind[K, V]) openHandWritten(pipelined bool) func(stage, int) node {
	return func(s stage, _ int) node {
		client := s.goRedis(pipelined)
		return node{
			redisKey: k.peerKey,
			get: func(ctx context.Context, id int64) (int64, error) {
				var v V
				key := k.peerKey(id)
				text, err := client.Get(ctx, key).Result()
				if err == nil {
					err = k.unmarshal(text, &v)
				}
				if !errors.Is(err, redis.Nil) {
					return k.check(id, v, err)
				}
				if v, err = k.load(ctx, s.db, id); err != nil {
					return 0, err
				}
				b, err := k.marshal(&v)
				if err != nil {
					return 0, err
				}
				return k.check(id, v, client.Set(ctx, key, b, ttl).Err())
			},
			getMany: func(ctx context.Context, first int64, count int) error {
				replies, err := s.mget(ctx, client, k.peerKeys(first, count))
				found := make(map[int64]V, count)
				for i := 0; i < len(replies) && err == nil; i++ {
					var v V
					text, _ := replies[i].(string)
					err = k.unmarshal(text, &v)
					found[first+int64(i)] = v
				}
				return checkMany(&k, first, count, found, first, err)
			},
			invalidate: func(ctx context.Context, id int64) error { return client.Del(ctx, k.peerKey(id)).Err() },
		}
	}
}

// mget is MGET, or in a cluster, where that cannot cross slots, a pipeline of GETs.
func (s stage) mget(ctx context.Context, client redis.Cmdable, keys []string) ([]any, error) {
	if len(s.addrs) == 1 {
		return client.MGet(ctx, keys...).Result()
	}
	pipe := client.Pipeline()
	for _, key := range keys {
		pipe.Get(ctx, key)
	}
	cmds, err := pipe.Exec(ctx)
	replies := make([]any, len(cmds))
	for i, cmd := range cmds {
		replies[i] = cmd.(*redis.StringCmd).Val()
	}
	return replies, err
}
