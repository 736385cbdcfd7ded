package hosted_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/hosted"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/pubsub"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/session"
	"github.com/larder-go/larder/store"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const hiddenID = "?replication_id=hidden"

func openClient(t *testing.T, config larder.Config) *larder.Client {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := bridge.Open(t.Context(), config, bridge.Options{LongTimeouts: true})
	assert.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A table has one version for every key.
type table struct{ version, loadCount atomic.Int64 }

func (db *table) newCache(client *larder.Client) *larder.Cache[int, int64] {
	return assert.Must(larder.New(client, "rows", larder.Options[int, int64]{Load: func(context.Context, int) (int64, error) {
		db.loadCount.Add(1)
		return db.version.Load(), nil
	}}))
}

var keys = []int{1, 2, 3, 4, 5, 6, 7, 8}

func assertVersion(t *testing.T, cache *larder.Cache[int, int64], expected int64) {
	t.Helper()
	values := assert.Must(cache.GetMany(t.Context(), keys))
	for _, key := range keys {
		assert.Equal(t, values[key], expected)
	}
}

func TestCachesShareEntriesAndSurviveARollback(t *testing.T) {
	t.Parallel()
	for _, service := range []struct {
		hosted.Profile
		parameters string
		isDurable  bool
	}{
		{Profile: hosted.ElastiCache},
		{Profile: hosted.ShardingProxy},
		{Profile: hosted.MemoryDB, isDurable: true},
		{Profile: hosted.ElastiCacheServerless, parameters: hiddenID},
		{Profile: hosted.RedisEnterprise, parameters: hiddenID},
		{Profile: hosted.Garnet, parameters: hiddenID},
		{Profile: hosted.Kvrocks, parameters: hiddenID},
	} {
		t.Run(service.Name, func(t *testing.T) {
			t.Parallel()
			s, db := hosted.Start(t, service.Profile), new(table)
			if service.parameters != "" || service.isDurable {
				_, err := larder.Open(t.Context(), larder.Config{Redis: s.URL(), Logger: slog.New(slog.DiscardHandler)})
				assert.ErrorContains(t, err, "add replication_id=hidden", "NeverRollsBack only for a durable service")
			}
			config := larder.Config{Redis: s.URL() + service.parameters, NeverRollsBack: service.isDurable}
			writer, reader := db.newCache(openClient(t, config)), db.newCache(openClient(t, config))
			assert.WaitUntil(t, "the nodes share entries", func() bool { // which needs both to have a lease
				assert.NoError(t, writer.Invalidate(t.Context(), keys...))
				hitCount := reader.Stats().RedisHits
				assertVersion(t, writer, 0)
				assertVersion(t, reader, 0)
				return reader.Stats().RedisHits-hitCount == uint64(len(keys))
			})

			rollBack := s.Snapshot(t)
			db.version.Store(1)
			assert.NoError(t, writer.Invalidate(t.Context(), keys...))
			if service.parameters != "" {
				rollBack() // the old entries are back, and the record is gone
				assertVersion(t, db.newCache(openClient(t, config)), 1)
			}
			assertVersion(t, reader, 1)
			db.version.Store(2)
			assert.NoError(t, writer.Invalidate(t.Context(), keys...))
			assertVersion(t, reader, 2)
		})
	}
}

func TestAWitnessKeepsEntriesThroughAHiddenRollback(t *testing.T) {
	t.Parallel()
	s, db := hosted.Start(t, hosted.RedisEnterprise), new(table)
	config := larder.Config{Redis: s.URL() + hiddenID, Witness: testserver.NewDatabase(t, testserver.Postgres).Open()}
	client := openClient(t, config)
	writer, reader := db.newCache(client), db.newCache(openClient(t, config))
	assertVersion(t, reader, 0)
	assertVersion(t, writer, 0)
	rollBack, term := s.Snapshot(t), bridge.Unwrap(client).Node().Status().Term
	assert.NoError(t, writer.Invalidate(t.Context(), 100))
	rollBack()
	assert.NoError(t, writer.Invalidate(t.Context(), 100))
	assert.Equal(t, bridge.Unwrap(client).Node().Status().Term != term, true)
	assertVersion(t, writer, 0)
	assertVersion(t, reader, 0)
	assert.Equal(t, db.loadCount.Load(), int64(len(keys)))
}

func TestNodesMustAgreeThatTheIDIsHidden(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.ElastiCache)
	openClient(t, larder.Config{Redis: s.URL()})
	_, err := larder.Open(t.Context(), larder.Config{Redis: s.URL() + hiddenID, Logger: slog.New(slog.DiscardHandler)})
	assert.ErrorContains(t, err, "only some have replication_id=hidden")
}

func TestUpstashIsRefused(t *testing.T) {
	t.Parallel()
	s := hosted.Start(t, hosted.Upstash)
	for _, parameters := range []string{"", hiddenID} {
		_, err := larder.Open(t.Context(), larder.Config{Redis: s.URL() + parameters, Logger: slog.New(slog.DiscardHandler)})
		assert.ErrorContains(t, err, "Upstash is only eventually consistent")
	}
}

// checkMessages uses a queue, a topic and a stored value.
func checkMessages(t *testing.T, client *larder.Client, options queue.Options) {
	t.Helper()
	jobs := assert.Must(queue.New[string](t.Context(), client, "jobs", options))
	defer jobs.Close()
	assert.NoError(t, jobs.Send(t.Context(), "job"))
	ctx, cancel := context.WithCancel(t.Context())
	var received string
	err := jobs.Consume(ctx, func(_ context.Context, m queue.Message[string]) error {
		received = m.Body
		cancel()
		return nil
	}, queue.ConsumeOptions{})
	if !errors.Is(err, context.Canceled) {
		assert.NoError(t, err)
	}
	assert.Equal(t, received, "job")

	topic := assert.Must(pubsub.New[string](client, "notices"))
	subscription := assert.Must(topic.Subscribe(t.Context(), "a"))
	defer subscription.Close()
	assert.NoError(t, topic.Publish(t.Context(), "a", "notice"))
	assert.Equal(t, assert.Must(subscription.Receive(t.Context())).Value, "notice")

	value := store.NewValue[string](assert.Must(store.New(t.Context(), client, store.AllowEviction())), "values")
	assert.NoError(t, value.Set(t.Context(), "value", time.Minute))
	stored, _, err := value.Get(t.Context())
	assert.NoError(t, err)
	assert.Equal(t, stored, "value")
}

func TestDataPackagesOnAShardedServer(t *testing.T) {
	t.Parallel()
	client := openClient(t, larder.Config{Redis: hosted.Start(t, hosted.ShardingProxy).URL()})
	locker := assert.Must(lock.New(t.Context(), client))
	defer locker.Close()
	checkMessages(t, client, queue.Options{})

	sessions := assert.Must(session.New[string](t.Context(), client, session.Options{}))
	defer sessions.Close()
	var visitors sync.WaitGroup
	serve := func(cookie string, handle func(context.Context)) (setCookie string) {
		response, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		request.Header.Set("Cookie", cookie)
		sessions.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { handle(r.Context()) })).ServeHTTP(response, request)
		return response.Header().Get("Set-Cookie")
	}
	for range 16 {
		visitors.Go(func() {
			cookie := serve("", func(ctx context.Context) {
				assert.NoError(t, sessions.Login(ctx, func(user *string) error { *user = "user"; return nil }))
			})
			var user string
			serve(cookie, func(ctx context.Context) { user = assert.Must(sessions.Get(ctx)) })
			assert.Equal(t, user, "user")
		})
	}
	visitors.Wait()
	assert.NoError(t, assert.Must(locker.Lock(t.Context(), "name")).Unlock(t.Context()))
}

func TestDataPackagesWithAHiddenID(t *testing.T) {
	t.Parallel()
	client := openClient(t, larder.Config{Redis: hosted.Start(t, hosted.ElastiCacheServerless).URL() + hiddenID + "&maxmemory_policy=volatile-lru"})
	replicated := assert.Must(queue.New[string](t.Context(), client, "replicated", queue.Options{}))
	defer replicated.Close()
	err := replicated.Send(t.Context(), "job")
	assert.ErrorContains(t, err, "set Options.Replicas to NoReplicas")
	checkMessages(t, client, queue.Options{Replicas: queue.NoReplicas})

	_, err = lock.New(t.Context(), client)
	assert.ErrorContains(t, err, "cannot be detected")
	_, err = session.New[string](t.Context(), client, session.Options{AllowEviction: true})
	assert.ErrorContains(t, err, "cannot be detected")
}
