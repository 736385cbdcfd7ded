// Package shop is the web shop behind "larder demo": an example of Larder in front of a database,
// written against the public API alone. Each file shows one thing:
//
//	dict.go        rows by id and as a list, behind the guard
//	provinces.go   the smallest cache
//	categories.go  a tree built from one query, and warmed at start
//	adverts.go     entries that expire when their data is due to change
//	users.go       a generated wrapper
//	products.go    plain SQL through sqlcache
//	home.go        a whole page, which depends on all that it read
//	login.go       sessions, and a rate limit
//	sale.go        flash-sale stock and its queue
//	ranking.go     a sorted set
//	job.go         work that one instance does, under a lock
//	notices.go     pub/sub
//	scheduled.go   delayed and periodic messages
//	metrics.go     Prometheus metrics
package shop

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/shop/trial"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/sqlcache"
)

// Config is what a shop runs on.
type Config struct {
	DB  *DB
	DSN string // DB's, for a second pool that goes through sqlcache

	Caches *larder.Client
	// Data holds what is not a copy: sessions, stock, the lock and the ranking. Its Redis must not
	// evict. The default is Caches.
	Data *larder.Client

	// Hosts are the names by which the shop may be reached, besides localhost and any IP address.
	Hosts []string
	// Uncached sends every read straight to the database, for comparison.
	Uncached bool

	// Instance tells this process from the others, on the admin page.
	Instance string
	// BestSellerSchedule says when the best seller is announced. The zero value is never.
	BestSellerSchedule queue.Schedule
	// Trials says where the runs of the "try it" page find Redis.
	Trials trial.Servers
}

// Service is a running shop. New returns it instead of *Shop, because a package that uses *Shop
// compiles each cache type in its fields again, which takes seconds.
type Service interface {
	http.Handler
	EndStreams()
	Close() error
}

// Shop is one instance of the service.
type Shop struct {
	http.Handler

	config     Config
	cachedDB   *sql.DB
	dict       *dictionary
	provinces  *provinces
	categories *categories
	adverts    *adverts
	users      Users
	products   *products
	notices    *notices
	pages      *httpcache.Cache
	dashboard  http.Handler
	trials     *trial.Runner
	till       atomic.Pointer[till]

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// New starts a shop, which must be closed before its clients are. ctx bounds only the call.
func New(ctx context.Context, c Config) (Service, error) {
	c.Data = cmp.Or(c.Data, c.Caches)
	cachedDB, err := sqlcache.Open(c.Caches, c.DB.driver, c.DSN, sqlcache.Options{Tables: []string{"shop_product"}})
	if err != nil {
		return nil, err
	}
	cachedDB.SetMaxOpenConns(8)
	cachedDB.SetMaxIdleConns(8)

	s := &Shop{config: c, cachedDB: cachedDB, trials: trial.New(c.DB.DB, c.DB.bind, c.Trials)}
	var errs [8]error
	s.dict, errs[0] = newDictionary(c.DB, c.Caches)
	s.provinces, errs[1] = newProvinces(c.DB, c.Caches)
	s.categories, errs[2] = newCategories(c.DB, c.Caches)
	s.adverts, errs[3] = newAdverts(c.DB, c.Caches)
	s.users, errs[4] = NewCachedUsers(c.Caches, sqlUsers{c.DB}, CachedUsersOptions{})
	s.notices, errs[5] = newNotices(c.Caches)
	s.pages, errs[6] = httpcache.New(c.Caches, httpcache.Options{})
	s.dashboard, errs[7] = dashboard.New(c.Caches, dashboard.Options{Localhost: true, Queues: c.Data}) // a real shop sets Password or Authorize
	s.products = &products{db: c.DB, cached: cachedDB}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(err, cachedDB.Close())
	}
	if c.Uncached {
		s.goAroundCaches()
	} else if err := s.categories.warm(ctx); err != nil {
		s.pages.Close()
		return nil, errors.Join(fmt.Errorf("warming the category tree: %w", err), cachedDB.Close())
	}
	s.Handler = s.routes()

	s.tryTill(ctx, 5*time.Second)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.workers.Go(func() { s.runTill(ctx) })
	return s, nil
}

// A reader is a cache's Get. Handlers read through one only so that goAroundCaches can replace it.
type reader[K, V any] func(context.Context, K) (V, error)

// goAroundCaches leaves the same handlers and queries, with nothing between them.
func (s *Shop) goAroundCaches() {
	s.dict.get, s.dict.getList = s.dict.loadRow, s.dict.loadList
	s.provinces.get = s.provinces.load
	s.categories.getTree, s.categories.getChildren = s.categories.loadTree, s.categories.loadChildren
	s.adverts.get = s.adverts.load
	s.users = sqlUsers{s.config.DB}
	s.products.cached = s.config.DB.DB
}

func (s *Shop) routes() http.Handler {
	anyone := newRouter(s.config.Caches.Logger())
	visitors := anyone.behind(s.withSession)
	admins := anyone.behind(s.onlyAdmins)

	s.dict.route(anyone, visitors, s.getAuthor)
	s.provinces.route(anyone)
	s.categories.route(anyone, admins)
	s.adverts.route(anyone, admins)
	s.products.route(anyone, admins)
	s.notices.route(anyone)
	routeUsers(s.users, anyone, admins)
	s.routeLogin(anyone, visitors)
	s.routeSale(visitors, admins)
	s.routeRanking(anyone)
	s.routeAnnouncements(admins)
	s.routeReport(anyone)
	s.routeHome(anyone)
	s.routeAdmin(visitors)
	s.routeTrials(anyone)
	anyone.mount("GET /static/{file}", staticFiles())

	site := http.NewServeMux()
	site.Handle("/", protect(anyone.mux))
	site.Handle("/_larder/", s.dashboard) // which protects itself
	site.Handle("/metrics", s.newMetricsHandler())
	return onlyHosts(s.config.Hosts, site)
}

// EndStreams ends the responses that carry live notices, for which a server's shutdown would wait for ever.
func (s *Shop) EndStreams() { s.notices.end() }

// Close stops the background work and waits for it. Call it once requests have ended.
func (s *Shop) Close() error {
	s.EndStreams()
	s.stop()
	s.workers.Wait()
	s.pages.Close()
	return errors.Join(s.till.Load().close(), s.cachedDB.Close())
}
