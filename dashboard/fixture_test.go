package dashboard_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/browser"
	"github.com/larder-go/larder/sqlcache"
)

// openNode opens a client with the given Config.Instance, until the test ends.
func openNode(t *testing.T, config larder.Config, instance string) *larder.Client {
	config.Instance, config.Logger = instance, slog.New(slog.DiscardHandler)
	client := assert.Must(bridge.Open(t.Context(), config, bridge.Options{LongTimeouts: true, NewServer: true}))
	t.Cleanup(func() { client.Close() })
	return client
}

// openProducts returns a cached database whose table shop_product has one row.
func openProducts(t *testing.T, client *larder.Client) *sql.DB {
	db := assert.Must(sqlcache.Open(client, "sqlite", filepath.Join(t.TempDir(), "shop.db"), sqlcache.Options{Tables: []string{"shop_product"}}))
	t.Cleanup(func() { db.Close() })
	assert.Must(db.Exec("CREATE TABLE shop_product (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO shop_product VALUES (1, 'tea')"))
	return db
}

func readProductName(ctx context.Context, db *sql.DB) (name string, err error) {
	err = db.QueryRowContext(ctx, "SELECT name FROM shop_product WHERE id = ?", 1).Scan(&name)
	return name, err
}

// serveDashboard returns the URL of a new dashboard, which has seen nothing yet.
func serveDashboard(t *testing.T, client *larder.Client, options dashboard.Options) string {
	options.Localhost = true
	return startServer(t, assert.Must(dashboard.New(client, options))).URL + "/"
}

func startServer(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// startTraffic calls read at each interval, until the test ends or stop is called.
func startTraffic(t *testing.T, interval time.Duration, read func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for backoff.Sleep(ctx, interval) == nil {
			read(ctx)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func openTab(page *browser.Page, tab string) {
	page.Click(`nav [href="#` + tab + `"]`)
	page.WaitText("#page-"+tab, "")
}

// waitForRow waits until a row or list item under selector has every one of texts.
func waitForRow(page *browser.Page, selector string, texts ...string) {
	condition := "row.checkVisibility()"
	for _, text := range texts {
		condition += fmt.Sprintf(" && row.innerText.includes(%q)", text)
	}
	page.Wait(fmt.Sprintf(`[...document.querySelectorAll("%s :is(tr, li, .tile)")].some(row => %s)`, selector, condition))
}

// submitInvalidation fills the form's field of the given kind, and submits it.
func submitInvalidation(page *browser.Page, kind, name string) {
	page.Fill("#invalidate select", kind)
	page.Fill("#invalidate [name="+kind+"]", name)
	page.Click("#invalidate button")
}

// checkLayouts checks that every page fits a phone and a desktop. It saves screenshots if LARDER_SCREENSHOTS is set.
func checkLayouts(t *testing.T, page *browser.Page, scenario string) {
	for _, screen := range []struct {
		name          string
		width, height int
		isDark        bool
	}{{"phone", 375, 1700, true}, {"desktop", 1280, 900, false}} {
		page.Screen(screen.width, screen.height, screen.isDark)
		for _, tab := range []string{"traffic", "nodes", "timeline", "queues", "sql", "keys"} {
			openTab(page, tab)
			if width := page.Eval("document.documentElement.scrollWidth"); width != fmt.Sprint(screen.width) {
				t.Errorf("page %s is %s wide on a screen of %d", tab, width, screen.width)
			}
			page.Screenshot(fmt.Sprintf("dashboard-%s-%s-%s", scenario, screen.name, tab))
		}
	}
}

// hasValidEntry reports whether Redis has an entry of the named cache that a read would accept.
func hasValidEntry(t *testing.T, client *larder.Client, cacheName string) bool {
	var isFound atomic.Bool
	prefix := coherence.EntryPrefix(client.Namespace(), cacheName)
	assert.NoError(t, redisconn.ForEachPrimary(t.Context(), client.Redis(), func(ctx context.Context, server *redis.Client) error {
		keys, err := server.Keys(ctx, prefix+"*").Result()
		for _, key := range keys {
			if entry, _ := admin.Inspect(ctx, client, cacheName, key[len(prefix):]); entry.Hit {
				isFound.Store(true)
			}
		}
		return err
	}))
	return isFound.Load()
}
