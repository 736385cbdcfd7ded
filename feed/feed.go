// Package feed follows a database's change log and invalidates what each commit changed, so that writes
// which do not pass through package sqlcache, or whose writer died, reach every cache too.
//
// It reads the binary log of MySQL or MariaDB, or PostgreSQL's logical replication stream. It creates nothing
// that outlives its connections, and keeps no position: each time a feed starts to work, it invalidates all
// that it watches and goes on from the present.
package feed

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	tick         = 250 * time.Millisecond // between a standby's tries, and between a worker's checks
	lockTimeout  = 5 * time.Second        // of silence, after which the database frees a worker's lock
	replyTimeout = 20 * time.Second       // of silence, after which the feed gives up on a connection
)

var retry = backoff.Policy{Min: 100 * time.Millisecond, Max: 2 * time.Second}

// Options configures [Run].
type Options struct {
	// OnWorking, if set, is called with true once this feed is following the log and has invalidated what it may
	// have missed, and with false when it stops doing so. It is called on Run's goroutine, and must not block.
	OnWorking func(working bool)
}

// Run follows the database that driver ("mysql" or "pgx") and dsn name, as for sql.Open, until ctx ends; then it
// returns nil. It watches every table of that database.
//
// Run several for one database and namespace: one works, and another takes over when it stops, hangs or loses
// Redis. If the first attempt to work or to stand by fails, Run returns an error, which for a server that is not
// set up names the setting or grant. Later failures are logged and retried for ever.
func Run(ctx context.Context, c *larder.Client, driver, dsn string, o Options) error {
	if c == nil {
		return errors.New("feed: the client is nil")
	}
	f := &feed{client: c, options: o, private: rand.Text()}
	var err error
	switch driver {
	case "mysql":
		f.server, err = newMySQL(dsn)
	case "pgx", "pgx/v5":
		f.server, err = newPostgres(dsn)
	default:
		err = fmt.Errorf("driver %q has no change log to follow: use MySQL, MariaDB or PostgreSQL", driver)
	}
	for err == nil {
		err = f.attempt(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if f.started {
			c.Logger().WarnContext(ctx, "feed: stopped, and will try again", "error", err)
			if retry.Wait(ctx, f.failures) != nil {
				return nil
			}
			f.failures, err = f.failures+1, nil
		}
		if f.closed {
			err = larder.ErrClosed
		}
	}
	return fmt.Errorf("feed: %w", err)
}

// server is what differs between the engines. All methods but follow are called on one goroutine.
type server interface {
	driver.Connector
	engine() sqltext.Engine
	// check returns an error that names the setting or grant, if the server is not set up.
	check(ctx context.Context, q catalog.Querier, s *catalog.Session) error
	// tryLock takes a lock that is freed when the connection ends or has been silent for lockTimeout.
	tryLock(ctx context.Context, q catalog.Querier, name [sha256.Size]byte) (bool, error)
	// fingerprint changes when the schema does. It is "" where the log shows such changes.
	fingerprint(ctx context.Context, q catalog.Querier) (string, error)
	// begin finds where to start, and returns a function that reads the log from there into out until it fails.
	begin(ctx context.Context, q catalog.Querier, s *catalog.Session) (follow func(context.Context, *inbox) error, err error)
	// visible reports whether queries now see the commits. A log may show one before they do.
	visible(ctx context.Context, q catalog.Querier, commits []commit) (bool, error)
}

type feed struct {
	client  *larder.Client
	server  server
	options Options
	private string // the audience of a client that has no Redis

	started  bool // it has worked or stood by
	closed   bool // the client is
	failures int  // since then
}

// attempt connects, waits for its turn, and works until something fails.
func (f *feed) attempt(ctx context.Context) error {
	dialing, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	conn, err := f.server.Connect(dialing)
	if err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	defer conn.Close()
	query := catalog.Over(conn.(driver.QueryerContext))
	t := &term{feed: f, query: func(ctx context.Context, sql string) ([][]string, error) {
		ctx, cancel := context.WithTimeout(ctx, replyTimeout)
		defer cancel()
		return query(ctx, sql)
	}}
	if err := t.check(ctx); err != nil {
		return err
	}
	for waited := false; ; waited = true {
		if t.audience, err = f.audience(ctx); err != nil {
			return err
		}
		name := sha256.Sum256(fmt.Appendf(nil, "%q %q", t.audience, t.session.Database))
		switch locked, err := f.server.tryLock(ctx, t.query, name); {
		case err != nil:
			return fmt.Errorf("taking the feed's lock: %w", err)
		case locked:
			return t.work(ctx)
		case !waited:
			f.started = true
			f.client.Logger().InfoContext(ctx, "feed: standing by while another works", "database", t.session.Database)
		}
		if err := backoff.Sleep(ctx, tick); err != nil {
			return err
		}
	}
}

// audience returns a word that is the same for the feeds that invalidate the same caches. It lives in Redis,
// since two deployments may watch one database under the same namespace, and each needs a feed that works.
func (f *feed) audience(ctx context.Context) (string, error) {
	r := f.client.Redis()
	if r == nil {
		return f.private, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout/2)
	defer cancel()
	key := f.client.Namespace() + ":feed:audience"
	word, err := r.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		if err = r.SetNX(ctx, key, rand.Text(), 0).Err(); err == nil {
			word, err = r.Get(ctx, key).Result()
		}
	}
	if err != nil {
		f.closed = errors.Is(err, redis.ErrClosed)
		return "", fmt.Errorf("reaching Redis: %w", err)
	}
	return word, nil
}
