package shop

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/ratelimit"
	"github.com/larder-go/larder/session"
	"github.com/larder-go/larder/stock"
	"github.com/larder-go/larder/store"
)

// The till is the part of the shop whose data lives in Redis. Unlike a cache, it cannot open while
// Redis is down or set to evict. The rest of the shop runs without it, while it tries again.
type till struct {
	closed error // why it is not open; if so, the rest is unset

	sessions *session.Manager[visit]
	logins   *ratelimit.Limiter // attempts, by account name
	locker   *lock.Locker
	ranking  store.SortedSet[int64] // units sold, by product
	sales    map[int64]*stock.Sale  // by product

	announcements   *queue.Queue[string]    // texts that are yet to be published
	bestSellerTicks *queue.Queue[time.Time] // see Config.BestSellerSchedule
}

// openTill returns the till, or an error that tells the client why it is closed.
func (s *Shop) openTill() (*till, error) {
	t := s.till.Load()
	return t, t.closed
}

// tryTill makes one attempt to open the till.
func (s *Shop) tryTill(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t := &till{sales: map[int64]*stock.Sale{}}
	err := s.connect(ctx, t)
	if err != nil {
		_ = t.close() // nothing has used it
		t = &till{closed: unavailable("login and the flash sale need a Redis that is up and never evicts (--data-redis names a second one)", err)}
	}
	if before := s.till.Swap(t); before == nil && t.closed != nil {
		s.config.Data.Logger().Warn("part of the shop is closed", "reason", t.closed, "cause", err)
	}
}

func (s *Shop) connect(ctx context.Context, t *till) (err error) {
	client := s.config.Data
	// Insecure, since the demo speaks plain HTTP. Leave that out behind HTTPS.
	// SameSite can be strict: the pages are the same for everyone, and their scripts' requests carry the cookie.
	options := session.Options{Cookie: sessionCookie, Insecure: true, SameSite: http.SameSiteStrictMode}
	if t.sessions, err = session.New[visit](ctx, client, options); err != nil {
		return err
	}
	if t.logins, err = ratelimit.New(ctx, client, "logins", ratelimit.Options{Limit: loginsPerMinute, Period: time.Minute}); err != nil {
		return err
	}
	data, err := store.New(ctx, client)
	if err != nil {
		return err
	}
	t.ranking = store.NewSortedSet[int64](data, "ranking")
	if t.locker, err = lock.New(ctx, client); err != nil {
		return err
	}
	if t.announcements, err = queue.New[string](ctx, client, "announcements", queue.Options{}); err != nil {
		return err
	}
	if t.bestSellerTicks, err = queue.New[time.Time](ctx, client, "best-seller", queue.Options{}); err != nil {
		return err
	}
	return s.openSales(ctx, t)
}

// runTill opens the till if it is closed, and then does its background work until ctx ends.
func (s *Shop) runTill(ctx context.Context) {
	for s.till.Load().closed != nil {
		if !sleep(ctx, 2*time.Second) {
			return
		}
		s.tryTill(ctx, time.Minute) // nothing waits for this attempt, so a slow Redis has time to finish
	}
	t := s.till.Load()
	var workers sync.WaitGroup
	startWorker := func(name string, work func(context.Context, *till) error) {
		workers.Go(func() { s.keepRunning(ctx, name, func() error { return work(ctx, t) }) })
	}
	for product := range t.sales {
		startWorker("settling orders", func(ctx context.Context, t *till) error { return s.settle(ctx, t, product) })
	}
	startWorker("the job", s.lead)
	startWorker("publishing announcements", s.publishAnnouncements)
	if s.config.BestSellerSchedule != (queue.Schedule{}) {
		startWorker("scheduling the best seller", s.scheduleBestSeller)
		startWorker("publishing the best seller", s.publishBestSeller)
	}
	workers.Wait()
}

// keepRunning starts work again whenever it fails, until ctx ends.
func (s *Shop) keepRunning(ctx context.Context, name string, work func() error) {
	for running := true; running; running = sleep(ctx, time.Second) {
		if err := work(); err != nil && ctx.Err() == nil {
			s.config.Data.Logger().Warn(name+" stopped, and will start again", "error", err)
		}
	}
}

func (t *till) close() (err error) {
	for _, sale := range t.sales {
		err = errors.Join(err, sale.Close())
	}
	if t.announcements != nil {
		err = errors.Join(err, t.announcements.Close())
	}
	if t.bestSellerTicks != nil {
		err = errors.Join(err, t.bestSellerTicks.Close())
	}
	if t.locker != nil {
		err = errors.Join(err, t.locker.Close())
	}
	if t.logins != nil {
		err = errors.Join(err, t.logins.Close())
	}
	if t.sessions != nil {
		err = errors.Join(err, t.sessions.Close())
	}
	return err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
