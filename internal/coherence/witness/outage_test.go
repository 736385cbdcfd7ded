package witness_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func openClient(t *testing.T, config larder.Config) *larder.Client {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := larder.Open(t.Context(), config)
	assert.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A shopNode has a page, built from a typed cache, built from a cached query.
type shopNode struct {
	client *larder.Client
	db     *sql.DB
	labels *larder.Cache[int, string]
	pages  http.Handler
}

func startShopNode(t *testing.T, redisURL string, source dburl.Source) *shopNode {
	n := &shopNode{client: openClient(t, larder.Config{Redis: redisURL, Witness: openPool(t, source)})}
	n.db = assert.Must(sqlcache.Open(n.client, source.Driver, source.DSN, sqlcache.Options{}))
	t.Cleanup(func() { _ = n.db.Close() })
	n.labels = assert.Must(larder.New(n.client, "labels", larder.Options[int, string]{Load: func(ctx context.Context, id int) (price string, err error) {
		err = n.db.QueryRowContext(ctx, fmt.Sprint("SELECT price FROM products WHERE id = ", id)).Scan(&price)
		return price, err
	}}))
	pages := assert.Must(httpcache.New(n.client, httpcache.Options{}))
	t.Cleanup(func() { pages.Close() })
	n.pages = pages.Handler(httpcache.WithTTL(time.Hour, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, assert.Must(n.labels.Get(r.Context(), len(r.URL.Path))))
	})))
	return n
}

// getPrice requests product id's page.
func (n *shopNode) getPrice(id int) string {
	response := httptest.NewRecorder()
	n.pages.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/aa"[:id], nil))
	return response.Body.String()
}

func (n *shopNode) countLoads() (loadCount uint64) {
	for _, stats := range n.client.Stats() {
		loadCount += stats.Loads
	}
	return loadCount
}

// waitForHit requires that product id's page is in the cache, once the node has a lease.
func (n *shopNode) waitForHit(t *testing.T, id int, expected string) {
	t.Helper()
	assert.WaitUntil(t, "a hit", func() bool {
		loadCount := n.countLoads()
		assert.Equal(t, n.getPrice(id), expected)
		return n.countLoads() == loadCount && n.client.Health().Lease
	})
}

func TestAllCachesStayFreshAndWarmWithRedisDown(t *testing.T) {
	onEachEngine(t, func(t *testing.T, source dburl.Source) {
		direct, redis := openPool(t, source), testserver.StartRedis(t, testserver.RedisOptions{})
		assert.Must(direct.Exec("CREATE TABLE products (id INT PRIMARY KEY, price INT)"))
		assert.Must(direct.Exec("INSERT INTO products VALUES (1, 10), (2, 20)"))
		writer, reader := startShopNode(t, redis.URL(), source), startShopNode(t, redis.URL(), source)
		reader.waitForHit(t, 1, "10")
		reader.waitForHit(t, 2, "20")
		assert.WaitUntil(t, "the reader is listed", func() bool { return bridge.Unwrap(reader.client).Node().Status().Listed })
		epoch := redis.Must("hget", "{larder}:control", "epoch")

		redis.Kill()
		assert.WaitUntil(t, "the reader is on the witness", func() bool { return reader.client.Health().OnWitness })
		reader.waitForHit(t, 2, "20")
		assert.Must(writer.db.Exec("UPDATE products SET price = 11 WHERE id = 1"))
		assert.Equal(t, writer.getPrice(1), "11")
		assert.NoError(t, writer.client.Close()) // the witness has its invalidation
		assert.WaitUntil(t, "the reader sees the write", func() bool { return reader.getPrice(1) == "11" })
		reader.waitForHit(t, 1, "11")

		redis.RestartEmpty()
		assert.WaitUntil(t, "the pending rows are appended and deleted", func() bool {
			var rowCount int
			assert.NoError(t, direct.QueryRow("SELECT COUNT(*) FROM larder_witness_rows").Scan(&rowCount))
			return rowCount == 0
		})
		assert.Equal(t, redis.Must("hget", "{larder}:control", "epoch"), epoch)
		reader.waitForHit(t, 2, "20")
		assert.Equal(t, reader.getPrice(1), "11")
	})
}

func TestTheWitnessIsNotNeededWhileRedisIsUp(t *testing.T) {
	t.Parallel()
	database := testserver.NewDatabase(t, testserver.Postgres)
	proxy := testserver.NewProxy(t, database.Addr)
	pool := openPool(t, dburl.Source{Driver: database.Driver, DSN: proxy.Route(database.DSN)})
	pool.SetMaxOpenConns(2)
	client := openClient(t, larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace(), Witness: pool})
	assert.Equal(t, pool.Stats().InUse, 1)

	proxy.Set(testserver.Refuse)
	assert.WaitUntil(t, "the witness fails", func() bool { return client.Health().Witness != nil })
	assert.NoError(t, client.InvalidateTags(t.Context(), "tag"))
	assert.Equal(t, client.Health().Serving, true)
	proxy.Set(testserver.Healthy)
	assert.WaitUntil(t, "the witness is back", func() bool { return client.Health().Witness == nil })

	assert.NoError(t, client.Close())
	assert.Equal(t, pool.Stats().InUse, 0)
	var listingCount int
	assert.NoError(t, pool.QueryRow("SELECT COUNT(*) FROM larder_witness_members").Scan(&listingCount))
	assert.Equal(t, listingCount, 0)
}

func TestNodesMustAgreeOnTheWitness(t *testing.T) {
	t.Parallel()
	first, second := testserver.NewDatabase(t, testserver.Postgres).Open(), testserver.NewDatabase(t, testserver.Postgres).Open()
	for cause, witnesses := range map[string][2]*sql.DB{
		"this process has none": {first, nil}, "they use none": {nil, first}, "another database": {first, second},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			config := larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace(), Witness: witnesses[0], Logger: slog.New(slog.DiscardHandler)}
			running := openClient(t, config)
			config.Witness = witnesses[1]
			_, err := larder.Open(t.Context(), config)
			assert.ErrorContains(t, err, cause)
			assert.NoError(t, running.Close())
			assert.Equal(t, openClient(t, config).Health().Lease, true)
		})
	}
}

func TestASilentFleetWithAWitnessIsNotTakenOver(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{})
	proxy := testserver.NewProxy(t, redis.Addr)
	partitioned := openClient(t, larder.Config{Redis: proxy.Route(redis.URL()), Witness: testserver.NewDatabase(t, testserver.Postgres).Open()})
	proxy.Set(testserver.Refuse)
	assert.WaitUntil(t, "the node is on the witness", func() bool { return partitioned.Health().OnWitness })
	_, err := larder.Open(t.Context(), larder.Config{Redis: redis.URL(), Logger: slog.New(slog.DiscardHandler)})
	assert.ErrorContains(t, err, "this process has none", "delete the Redis key")
}

func TestLoadersCannotStarveTheWitness(t *testing.T) {
	t.Parallel()
	redis, pool := testserver.StartRedis(t, testserver.RedisOptions{}), testserver.NewDatabase(t, testserver.Postgres).Open()
	pool.SetMaxOpenConns(2)
	client := openClient(t, larder.Config{Redis: redis.URL(), Witness: pool})
	loader := assert.Must(pool.Conn(t.Context()))
	defer loader.Close()
	assert.Must(loader.ExecContext(t.Context(), "DELETE FROM larder_witness")) // fails one statement
	waiting := make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { waiting <- pool.PingContext(ctx) }()
	assert.WaitUntil(t, "the witness has restored its row", func() bool {
		return assert.Must(assert.Must(loader.ExecContext(t.Context(), "SELECT id FROM larder_witness")).RowsAffected()) == 1
	})
	redis.Kill()
	assert.WaitUntil(t, "the node is on the witness", func() bool { return client.Health().OnWitness })
	cancel()
	assert.ErrorIs(t, <-waiting, context.Canceled)
}
