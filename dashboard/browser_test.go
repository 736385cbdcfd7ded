package dashboard_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/cache"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/browser"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
)

func TestEveryPageOnSentinel(t *testing.T) {
	t.Parallel()
	const (
		cacheName = "<i>users</i>"
		hotKey    = `<img src=x onerror="alert(1)">{50%}`
		rowTag    = "users\x00<b>7</b>"
	)
	ctx, config := t.Context(), larder.Config{Redis: testserver.SentinelURL(t), Namespace: testserver.Namespace()}
	own, other := openNode(t, config, ""), openNode(t, config, "")
	var version atomic.Int64 // of every row
	users := assert.Must(larder.New(other, cacheName, larder.Options[string, int64]{
		Load: func(context.Context, string) (int64, error) { return version.Load(), nil },
		Tags: func(string, int64) []string { return []string{rowTag} },
	}))
	(*cache.Cache[string, int64])(users).SetSQLReporter(func() *report.SQL {
		return &report.SQL{Statements: []report.Statement{
			{Text: "select <i>name</i> from users where id = ?", Hits: 6, Misses: 1, Uncached: 1, Reason: "it is sent in a batch", SavedTime: time.Second, Tags: map[report.TagClass]uint64{3: 1}},
			{Text: "update users set name = ? where id = ?", Writes: 2, Tags: map[report.TagClass]uint64{3: 2}},
		}}
	})
	var price atomic.Int64
	prices := assert.Must(larder.New(own, "prices", larder.Options[string, int64]{
		Load: func(context.Context, string) (int64, error) { return price.Add(1), nil }, Audit: 1, // never invalidated
	}))
	queueClient := openNode(t, larder.Config{Redis: testserver.RedisURL(t), Namespace: config.Namespace}, "")
	mail := assert.Must(queue.New[string](ctx, queueClient, "mail", queue.Options{}))
	defer mail.Close()
	assert.NoError(t, mail.Send(ctx, "hello"))

	mux := http.NewServeMux()
	mux.Handle("/ops/cache/", assert.Must(dashboard.New(own, dashboard.Options{Password: password, Queues: queueClient})))
	mux.Handle("/viewer/", assert.Must(dashboard.New(own, dashboard.Options{Localhost: true, ReadOnly: true})))
	server, page := startServer(t, mux), browser.StartShared(t)
	page.Go(strings.Replace(server.URL, "//", "//me:"+password+"@", 1) + "/ops/cache")
	page.Wait(`document.querySelector("#status.good")?.innerText === "live"`)

	startTraffic(t, 20*time.Millisecond, func(ctx context.Context) {
		for range 100 {
			_, _ = users.Get(ctx, hotKey)
		}
		_, _ = prices.Get(ctx, "tea")
	})
	page.WaitText("#tiles", "2 of 2")
	page.WaitText("#caches", cacheName)
	page.Wait(`document.querySelector("#plot-reads .curve.good").getBBox().width > 0`)
	openTab(page, "nodes")
	waitForRow(page, "#node-list", fmt.Sprint(", pid ", os.Getpid(), " #"), "leased")
	assert.Equal(t, page.Eval(`new Set([...document.querySelectorAll(".node > span")].map(name => name.innerText)).size`), "2")
	page.WaitText("#epoch code", "")
	openTab(page, "queues")
	waitForRow(page, "#queue-list", "mail", "1")
	openTab(page, "sql")
	waitForRow(page, "#statement-list", "<i>name</i>", "75%", "1 not cached: it is sent in a batch", "Invalidated (matching results 2×) by update users")

	openTab(page, "traffic")
	page.WaitText("#audit", "prices")
	page.WaitText("#status", "degraded")
	page.WaitText("#hot button", `<img src=x onerror="alert(1)">`)
	page.Click("#hot button")
	page.WaitText("#entry", "A read would be served")
	page.WaitText("#entry", `users\x00<b>7</b>`)
	assert.Equal(t, page.Eval(`document.querySelectorAll("main img, #caches i, #entry b").length`), "0")
	checkLayouts(t, page, "healthy")

	invalidate := func(expectedText string) {
		t.Helper()
		expected := version.Add(1)
		page.Click("#invalidate button")
		page.WaitText("#outcome", expectedText)
		assert.Equal(t, assert.Must(users.Get(ctx, hotKey)), expected)
	}
	invalidate(`key <img src=x onerror="alert(1)">%7B50%25%7D of ` + cacheName)
	page.Click("#inspect button")
	assert.Equal(t, page.Eval(`document.querySelector("#outcome").innerText`), "")
	page.Click("#entry button")
	invalidate(`tag users\x00<b>7</b>`)
	page.Fill("#invalidate select", "all")
	assert.Equal(t, page.Eval(`document.querySelector("#outcome").innerText`), "")
	invalidate("Invalidated all of " + cacheName + " on every node")

	page.Fill("#inspect [name=cache]", "uzers")
	page.Click("#inspect button")
	page.WaitText("#entry", `No running node has a cache named "uzers"`)

	page.Go(server.URL + "/viewer/#keys")
	page.WaitText("#namespace", config.Namespace)
	assert.Equal(t, page.Eval(`document.querySelector("#invalidate").checkVisibility()`), "false")
	server.Close()
	page.WaitText("#problems", "not current. The dashboard's server does not answer")
}

func TestURLsTablesAndStatementsOnCluster(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), openNode(t, larder.Config{Redis: testserver.ClusterURL(t), Namespace: testserver.Namespace()}, "web-1")
	db := openProducts(t, client)
	pages := assert.Must(httpcache.New(client, httpcache.Options{}))
	t.Cleanup(pages.Close)
	var version atomic.Int64
	site := startServer(t, pages.Handler(httpcache.WithTTL(time.Hour, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, version.Load())
	}))))
	host := strings.TrimPrefix(site.URL, "http://")
	fetchHome := func() string {
		response, err := site.Client().Get(site.URL + "/")
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		return string(assert.Must(io.ReadAll(response.Body)))
	}
	stopTraffic := startTraffic(t, 20*time.Millisecond, func(ctx context.Context) {
		fetchHome()
		_, _ = readProductName(ctx, db)
	})
	page := browser.StartShared(t)
	page.Go(serveDashboard(t, client, dashboard.Options{}))
	lookUpHotKey := func(label string) {
		openTab(page, "traffic")
		page.Click(fmt.Sprintf(`#hot button[title*=%q]`, label))
		page.WaitText("#entry", label)
		page.WaitText("#entry", "A read would be served")
	}

	lookUpHotKey("select name from shop_product where id = ?")
	assert.Equal(t, page.Eval(`[...document.querySelectorAll("#entry button")].map(tag => tag.innerText).includes("shop.db/main.shop_product")`), "true")
	checkLayouts(t, page, "names")
	page.Click(`#entry button[title*="table"]`)
	page.Click("#invalidate button")
	page.WaitText("#outcome", "Invalidated table shop.db/main.shop_product on every node")
	lookUpHotKey(site.URL + "/")
	page.WaitText("#entry", "URL "+host+"/")
	assert.Equal(t, strings.Contains(page.Eval("document.body.innerText"), `\x00`), false)

	// A path reaches a hot page that Redis has lost, as after a restart.
	assert.NoError(t, client.Redis().Del(ctx, page.Eval(`document.querySelector("#entry code.soft").innerText`)).Err())
	submitInvalidation(page, "url", "/")
	page.WaitText("#outcome", "URL "+host+"/")
	stopTraffic()

	waitUntilStored := func(cacheName string, read func()) {
		assert.WaitUntil(t, "Redis has an entry of "+cacheName, func() bool { // a read does not wait for its fill
			read()
			return hasValidEntry(t, client, cacheName)
		})
	}
	waitUntilStored("pages", func() { fetchHome() })
	page.Fill("#inspect [name=key]", "/")
	page.Click("#inspect button")
	page.WaitText("#entry", site.URL+"/")
	for _, target := range [][2]string{{"key", "/"}, {"url", host + "/"}} {
		waitUntilStored("pages", func() { fetchHome() })
		expected := version.Add(1)
		submitInvalidation(page, target[0], target[1])
		page.WaitText("#outcome .good", "Invalidated URL "+host+"/ on every node")
		assert.Equal(t, fetchHome(), fmt.Sprint(expected))
	}

	waitUntilStored("sql", func() { assert.Must(readProductName(ctx, db)) })
	loadCount := client.Stats()["sql"].Loads
	submitInvalidation(page, "tag", "shop_product")
	page.WaitText("#outcome .good", "Invalidated table shop.db/main.shop_product on every node")
	assert.Must(readProductName(ctx, db))
	assert.Equal(t, client.Stats()["sql"].Loads > loadCount, true)

	for _, c := range [][3]string{
		{"tag", "shop_products", "No entry was found in Redis for tag shop_products"},
		{"url", "/missing", `No entry was found for the path "/missing"`},
		{"table", "absent", `SQL table named "absent"`},
	} {
		submitInvalidation(page, c[0], c[1])
		page.WaitText("#outcome :not(.good)", c[2])
	}
}

func TestTwoDashboardsSeeAHotKeyAtALowRate(t *testing.T) {
	t.Parallel()
	config := larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}
	client := openNode(t, config, "web-1")
	words := assert.Must(larder.New(client, "words", larder.Options[string, string]{Load: echo}))
	assert.Must(words.Get(t.Context(), "popular"))
	config.NoLease = true
	handlers := []http.Handler{
		assert.Must(dashboard.New(client, dashboard.Options{Localhost: true})),
		assert.Must(dashboard.New(openNode(t, config, "observer"), dashboard.Options{Localhost: true})),
	}
	readCount := 0
	readWord := func(ctx context.Context) {
		key := "popular"
		if readCount++; readCount%3 == 0 {
			key = fmt.Sprint("rare ", readCount)
		}
		_, _ = words.Get(ctx, key)
	}

	// One second's reads are enough, and a report to one dashboard does not take them from the other.
	bridge.Unwrap(client).Node().ReportDetails()
	for range 33 {
		readWord(t.Context())
	}
	for range handlers {
		hot := bridge.Unwrap(client).Node().ReportDetails().Caches[0].Hot
		assert.Equal(t, len(hot) == 1 && hot[0].Key == "popular" && hot[0].Count <= 22, true)
	}

	startTraffic(t, time.Second/33, readWord)
	page := browser.StartShared(t)
	for _, handler := range handlers {
		page.Go(startServer(t, handler).URL)
		waitForRow(page, "#hot", "popular")
		assert.Equal(t, page.Eval(`document.querySelectorAll("#hot tbody tr").length`), "1")
	}
}
