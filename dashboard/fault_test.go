package dashboard_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/browser"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// waitForHistory waits until client's node has written its report to the history.
func waitForHistory(t *testing.T, client *larder.Client) {
	node := bridge.Unwrap(client).Node()
	ownID := node.ID()
	assert.WaitUntil(t, "the node is in the history", func() bool {
		reports, _ := node.ListHistory(t.Context(), func(id string) bool { return id == ownID })
		return len(reports) == 1
	})
}

func waitForEvent(t *testing.T, client *larder.Client, kind report.EventKind) {
	assert.WaitUntil(t, "the node has recorded the event "+string(kind), func() bool {
		for _, event := range bridge.Unwrap(client).Node().Report().Events {
			if event.Kind == kind {
				return true
			}
		}
		return false
	})
}

// To Redis and the other nodes, a killed process is a closed connection, and a frozen one a silent connection.
func TestNodesThatEndStayListed(t *testing.T) {
	t.Parallel()
	for name, startDeployment := range map[string]func(*testing.T) (url string, addresses []string){
		"standalone": func(t *testing.T) (string, []string) {
			redis := testserver.StartRedis(t, testserver.RedisOptions{})
			return redis.URL(), []string{redis.Addr}
		},
		"sentinel": func(t *testing.T) (string, []string) {
			sentinel := testserver.StartSentinel(t, testserver.RedisOptions{DownAfter: time.Minute})
			return sentinel.URL(), sentinel.Addrs()
		},
		"cluster": func(t *testing.T) (string, []string) {
			cluster := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute})
			return cluster.URL(), cluster.Addrs()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, addresses := startDeployment(t)
			checkEndedNodes(t, url, addresses)
		})
	}
}

func checkEndedNodes(t *testing.T, url string, addresses []string) {
	clients, proxies := map[string]*larder.Client{}, map[string]*testserver.Proxy{}
	for _, name := range []string{"survivor", "killed", "frozen", "closed"} {
		proxies[name] = testserver.NewProxy(t, addresses...)
		clients[name] = openNode(t, larder.Config{Redis: proxies[name].Route(url)}, name)
		words := assert.Must(larder.New(clients[name], "words", larder.Options[string, string]{Load: echo}))
		for index := range 111 {
			assert.Must(words.Get(t.Context(), fmt.Sprint(index)))
		}
		waitForHistory(t, clients[name])
	}
	page := browser.StartShared(t)
	page.Go(serveDashboard(t, clients["survivor"], dashboard.Options{}))
	page.WaitText("#tiles", "4 of 4")
	waitForRow(page, "#caches", "words", "\t444\t")

	proxies["killed"].Set(testserver.Refuse)
	proxies["frozen"].Set(testserver.Silent)
	assert.NoError(t, clients["closed"].Close())
	checkFleet := func() {
		openTab(page, "traffic")
		waitForRow(page, "#tiles", "1 of 4", "2 gone", "1 stopped")
		page.WaitText("#status.warn", "degraded")
		page.Wait(`document.querySelector("#plot-reads .mark.bad")`)
		openTab(page, "nodes")
		waitForRow(page, "#node-list", "closed\n", "stopped", "it was shut down")
		waitForRow(page, "#node-list", "killed\n", "gone", "killed, frozen or cut off")
		waitForRow(page, "#node-list", "frozen\n", "gone")
		openTab(page, "timeline")
		for _, text := range []string{"killed joined", "killed stopped responding", "frozen stopped responding", "closed shut down"} {
			waitForRow(page, "#event-list", text)
		}
	}
	checkFleet()
	openTab(page, "traffic")
	waitForRow(page, "#caches", "words", "\t444\t")
	if len(addresses) == 1 {
		checkLayouts(t, page, "gone")
	}

	page.Go(serveDashboard(t, openNode(t, larder.Config{Redis: url, NoLease: true}, "observer"), dashboard.Options{}))
	checkFleet() // for an operator who was not watching

	proxies["frozen"].Set(testserver.Healthy)
	openTab(page, "nodes")
	waitForRow(page, "#node-list", "frozen\n", "leased")
	openTab(page, "timeline")
	waitForRow(page, "#event-list", "No lease on", "frozen", "Lasted")
}

func TestARedisOutageWithoutAWitness(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t, testserver.RedisOptions{})
	client := openNode(t, larder.Config{Redis: redis.URL()}, "web-1")
	other := openNode(t, larder.Config{Redis: redis.URL()}, "web-2")
	assert.Must(larder.New(other, "words", larder.Options[string, string]{Load: echo}))
	db := openProducts(t, client)
	assert.Must(readProductName(t.Context(), db))
	standalone := serveDashboard(t, openNode(t, larder.Config{Redis: redis.URL(), NoLease: true}, "observer"), dashboard.Options{})
	mounted, page := serveDashboard(t, client, dashboard.Options{}), browser.StartShared(t)
	page.Go(mounted)
	page.WaitText("#tiles", "2 of 2")

	redis.Kill()
	assert.WaitUntil(t, "the lease has ended", func() bool { return !client.Health().Serving })
	for range 122 {
		assert.Must(readProductName(t.Context(), db))
	}
	page.WaitText("#status.bad", "Redis down")
	page.WaitText("#problems", "Redis cannot be used (it refuses connections)")
	waitForRow(page, "#caches", "sql\n", "\t≥ 123\t")
	assert.Equal(t, page.Eval(`document.querySelectorAll("#caches tbody tr").length`), "2") // sql and words, so no read is counted twice
	waitForRow(page, "#caches", "words", strings.Repeat("\t?", 8))
	waitForRow(page, "#tiles", "Reads a second", "this node only")
	waitForRow(page, "#tiles", "Nodes serving", "unknown")
	page.Wait(`document.querySelector("#plot-reads .band.bad")`)
	page.WaitText("#plot-reads .legend", "dashed: not all nodes")
	assert.Equal(t, page.Eval(`document.querySelectorAll("#status.good, #node-list .good, .tile .good").length`), "0")
	openTab(page, "nodes")
	waitForRow(page, "#node-list", "web-2", "unknown")
	page.WaitText("#epoch", "unknown")
	openTab(page, "queues")
	page.WaitText("#queue-list", "the queues are unknown")
	openTab(page, "keys")
	page.Fill("#inspect [name=cache]", "words")
	page.Click("#inspect button")
	page.WaitText("#entry", "so the key cannot be looked up; check Redis")
	submitInvalidation(page, "table", "shop_product")
	page.WaitText("#outcome .warn", "table shop_product is not confirmed, because Redis cannot be used. It is being retried")
	page.WaitText("#problems", "web-1 is retrying")
	assert.Equal(t, strings.Contains(page.Eval("document.body.textContent"), "dial tcp"), false)
	checkLayouts(t, page, "outage")

	page.Go(standalone)
	page.WaitText("#status.bad", "Redis down")
	waitForRow(page, "#tiles", "Reads a second", "unknown")
	page.WaitText("#caches", "Unknown")

	redis.RestartEmpty()
	page.Go(serveDashboard(t, other, dashboard.Options{}) + "#timeline")
	waitForRow(page, "#event-list", "Redis outage", "web-1; web-2", "Lasted")
	waitForRow(page, "#event-list", "Cold recovery")
	page.WaitText("#status.good", "live")
}

func TestALateOperatorSeesAnOutageOnTheWitness(t *testing.T) {
	redis := testserver.StartRedis(t, testserver.RedisOptions{})
	witness := assert.Must(sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "witness.db")+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)"))
	t.Cleanup(func() { witness.Close() })
	config := larder.Config{Redis: redis.URL(), Witness: witness}
	client := openNode(t, config, "web-1")
	words := assert.Must(larder.New(client, "words", larder.Options[string, string]{Load: echo}))
	assert.Must(words.Get(t.Context(), "tea"))

	redis.Kill()
	waitForEvent(t, client, report.OnWitness)
	redis.RestartEmpty()
	waitForEvent(t, client, report.WarmRecovery)

	t.Parallel() // not earlier: the recovery is cold if the browser's CPU use costs the node its lease
	config.NoLease = true
	page := browser.StartShared(t)
	page.Go(serveDashboard(t, openNode(t, config, "observer"), dashboard.Options{}))
	page.Wait(`[".bad", ".violet", ".good"].every(tone => document.querySelector("#plot-reads rect" + tone))`)
	page.WaitText("#fault-list", "Warm recovery")
	openTab(page, "timeline")
	waitForRow(page, "#event-list", "Redis outage", "web-1", "Lasted")
	waitForRow(page, "#event-list", "on the witness: web-1", "Lasted")
	waitForRow(page, "#event-list", "Warm recovery (the log was missing): cached entries stayed valid")
}

func TestAFailoverOnSentinelIsOnTheTimeline(t *testing.T) {
	t.Parallel()
	sentinel := testserver.StartSentinel(t, testserver.RedisOptions{})
	client := openNode(t, larder.Config{Redis: sentinel.URL()}, "web-1")
	sentinel.Primary().Kill()
	waitForEvent(t, client, report.RedisOutage)

	page := browser.StartShared(t)
	page.Go(serveDashboard(t, client, dashboard.Options{}) + "#timeline")
	waitForRow(page, "#event-list", "Redis outage", "web-1", "Lasted")
	waitForRow(page, "#event-list", " recovery (")
	page.WaitText("#status.good", "live")
}

func TestAClusterThatLacksAShardIsNotLive(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.RedisOptions{DownAfter: time.Minute}) // so that no replica takes over
	client := openNode(t, larder.Config{Redis: cluster.URL()}, "web-1")
	page := browser.StartShared(t)
	page.Go(serveDashboard(t, client, dashboard.Options{}) + "#timeline")
	page.WaitText("#status.good", "live")

	logPrimary, otherPrimary := cluster.PrimaryOf(cluster.Slot(coherence.ControlKey(client.Namespace()))), cluster.Nodes[0]
	if otherPrimary == logPrimary {
		otherPrimary = cluster.Nodes[1]
	}
	otherPrimary.Kill()
	page.WaitText("#problems", "A primary of the Redis Cluster does not answer")
	page.WaitText("#status.warn", "degraded")
	waitForRow(page, "#event-list", "Outage of a Redis Cluster primary", "Ongoing")

	logPrimary.Kill()
	page.WaitText("#status.bad", "Redis down")
	waitForRow(page, "#event-list", "Redis outage", "Ongoing")
	assert.Equal(t, strings.Contains(page.Eval("document.body.textContent"), "dial tcp"), false)
}

func TestAPageIsNotLiveWhileItsServerIsFrozen(t *testing.T) {
	t.Parallel()
	board := assert.Must(dashboard.New(openNode(t, larder.Config{}, "web-1"), dashboard.Options{Localhost: true}))
	var freeze sync.RWMutex
	page := browser.StartShared(t)
	page.Go(startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		freeze.RLock()
		defer freeze.RUnlock()
		board.ServeHTTP(w, r)
	})).URL)
	page.WaitText("#status.good", "live")
	func() {
		freeze.Lock()
		defer freeze.Unlock()
		page.WaitText(".stale #status.warn", "waiting")
	}()
	page.WaitText("body:not(.stale) #status.good", "live")
}
