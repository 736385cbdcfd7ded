package cache

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/cache/remote"
	"github.com/larder-go/larder/internal/clock"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/worker"
)

// closeTimeout is how long Close waits for loaders after it has canceled their contexts.
const closeTimeout = 5 * time.Second

// Config has the fields of larder.Config, which documents them and converts to it.
type Config struct {
	Redis          string
	Witness        *sql.DB
	Namespace      string
	Instance       string
	Logger         *slog.Logger
	Trace          func(context.Context, Operation) (context.Context, func(error))
	TLS            *tls.Config
	Credentials    func(context.Context) (user, password string, err error)
	NeverRollsBack bool
	NoLease        bool
}

// validate rejects the quotes and whitespace that docker --env-file leaves in a value.
// In a namespace they would silently select another fleet.
func (c *Config) validate() error {
	const quotes = "\"'`\u2018\u2019\u201c\u201d"
	trim := func(text string) string {
		return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) })
	}
	switch namespace, url := trim(c.Namespace), trim(c.Redis); {
	case strings.Trim(namespace, quotes) != namespace:
		return fmt.Errorf("larder: Config.Namespace %#q begins or ends with quotes; remove them (docker --env-file does not)", c.Namespace)
	case namespace != c.Namespace:
		return fmt.Errorf("larder: Config.Namespace %+q begins or ends with whitespace or an invisible character; remove it", c.Namespace)
	case strings.ContainsAny(namespace, ":{}"):
		return fmt.Errorf("larder: Config.Namespace %q cannot hold ':', '{' or '}'", namespace)
	case strings.TrimLeft(url, quotes) != url: // the error omits the URL, which may contain a password
		return errors.New("larder: Config.Redis begins with quotes; remove them (docker --env-file does not)")
	}
	return nil
}

// InternalOptions are the client settings that the public API does not offer.
// larder.Open uses the zero value.
type InternalOptions struct {
	// Clock is the time by which entries expire. It defaults to the wall clock.
	Clock *clock.Clock
	// NewServer declares that no node has used this Redis, so that the first epoch starts without a wait.
	NewServer bool
	// LongTimeouts makes Open and reads wait up to 10 seconds for Redis. It is for tests that count loads on a busy machine.
	LongTimeouts bool
}

// Client implements larder.Client.
type Client struct {
	namespace string
	logger    *slog.Logger
	trace     func(context.Context, Operation) (context.Context, func(error))
	clock     *clock.Clock
	redis     *redisconn.Deployment // nil without Config.Redis, as is remote
	remote    *remote.Tier
	node      *coherence.Node
	caches    registry

	ctx       context.Context // the parent of all background work; canceled by Close
	cancel    context.CancelFunc
	workers   *worker.Pool
	closeOnce func() error

	waitGraphMu sync.Mutex // guards loadScope.waitingFor
}

// Open implements larder.Open.
func Open(ctx context.Context, config Config, internal InternalOptions) (*Client, error) {
	c := &Client{
		namespace: cmp.Or(config.Namespace, "larder"),
		logger:    cmp.Or(config.Logger, slog.Default()),
		trace:     config.Trace,
		clock:     cmp.Or(internal.Clock, new(clock.Clock)),
		workers:   worker.NewPool(),
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	var err error
	if config.Redis != "" {
		c.redis, err = redisconn.Parse(redisconn.Options{
			URL: config.Redis, TLS: config.TLS, Credentials: config.Credentials, NeverRollsBack: config.NeverRollsBack,
		})
		if err != nil {
			return nil, fmt.Errorf("larder: Config.Redis: %w", err)
		}
	}
	nodeConfig := coherence.Config{
		Redis: c.redis, Witness: config.Witness, Namespace: c.namespace, Caches: &c.caches, Logger: c.logger, NeverRollsBack: config.NeverRollsBack,
		NewServer: internal.NewServer, NoLease: config.NoLease, Instance: config.Instance,
	}
	if internal.LongTimeouts {
		nodeConfig.MinTimeout = 10 * time.Second
	}
	if c.trace != nil {
		nodeConfig.Trace = c.traceInvalidation
	}
	if c.node, err = coherence.Join(ctx, nodeConfig); err != nil {
		return nil, fmt.Errorf("larder: %w", err)
	}
	if c.redis != nil {
		c.remote = remote.New(c.node)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.closeOnce = sync.OnceValue(c.shutDown)
	c.workers.Start(c.sweepExpiredEntries)
	return c, nil
}

// Close implements larder.Client.Close.
func (c *Client) Close() error { return c.closeOnce() }

func (c *Client) shutDown() error {
	c.cancel()
	finished := c.workers.Close()
	c.caches.closeAll()

	var err error
	select {
	case <-finished:
	case <-time.After(closeTimeout):
		err = fmt.Errorf("larder: a loader was still running %v after Close canceled its context", closeTimeout)
	}
	if c.redis == nil {
		return errors.Join(err, c.node.Close())
	}
	c.remote.Close()
	defer c.node.Wait()
	return errors.Join(err, c.node.Close(), c.redis.Close())
}

// Redis implements larder.Client.Redis.
func (c *Client) Redis() redis.UniversalClient {
	if c.redis == nil {
		return nil
	}
	return c.redis.Client()
}

// Namespace returns Config.Namespace, or its default.
func (c *Client) Namespace() string { return c.namespace }

// Logger returns Config.Logger, or its default.
func (c *Client) Logger() *slog.Logger { return c.logger }

// Health has the fields of larder.Health, which documents them and converts from it.
type Health struct {
	Serving   bool
	Lease     bool
	Redis     error
	Pending   int
	Witness   error
	OnWitness bool
}

// Health implements larder.Client.Health.
func (c *Client) Health() Health {
	status := c.node.Status()
	health := Health{
		Serving: status.CanServe && c.ctx.Err() == nil, Lease: !status.LeaseEnd.IsZero(), Redis: status.Failure, Pending: status.Pending,
		Witness: status.WitnessFailure, OnWitness: status.OnWitness,
	}
	if c.ctx.Err() != nil {
		health.Redis = protocol.ErrClosed
	} else if health.Redis == nil && !status.Active {
		health.Redis = errors.New("the invalidation log is being recovered")
	}
	return health
}

// Node returns the client's node in the coherence protocol.
func (c *Client) Node() *coherence.Node { return c.node }
