package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/embedded"
	"github.com/larder-go/larder/internal/shop"
	"github.com/larder-go/larder/internal/shop/trial"
	"github.com/larder-go/larder/internal/sql/dburl"
	"github.com/larder-go/larder/queue"
)

type demo struct {
	listen, redis, dataRedis, db, namespace string
	hosts                                   []string
	neverRollsBack                          bool
}

func newDemo() *cobra.Command {
	var d demo
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a small web shop that has Larder in front of a database",
		Long: `Run a small web shop that has Larder in front of a database.

With no flags it needs nothing installed: it uses a temporary SQLite database and
a Redis inside the process. Demos that share --redis and --db show each other's
writes at once.`,
		Example: `  larder demo
  larder demo --listen 127.0.0.1:8081 --redis redis://localhost --db postgres://localhost/shop`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return d.run(cmd.Context(), cmd.OutOrStdout(), logger(cmd))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&d.listen, "listen", "127.0.0.1:8080", "`address` to serve on; its accounts have no passwords, so keep it private")
	flags.StringSliceVar(&d.hosts, "host", nil, "`name` by which browsers reach the shop, if not localhost or an IP address (repeatable)")
	flags.StringVar(&d.redis, "redis", "", "`URL` of a Redis server, Sentinel or Cluster (default: embedded)")
	flags.StringVar(&d.dataRedis, "data-redis", "", "`URL` of a Redis that never evicts, for sessions, stock, the lock and the ranking (default: --redis)")
	flags.StringVar(&d.db, "db", "", "`URL` of a database: mysql://, postgres:// or sqlite: (default: a temporary SQLite file)")
	flags.StringVar(&d.namespace, "namespace", "", "`prefix` of every Redis key (default: one that belongs to the database)")
	flags.BoolVar(&d.neverRollsBack, "never-rolls-back", false, neverRollsBackUsage)
	return cmd
}

func (d demo) run(ctx context.Context, out io.Writer, log *slog.Logger) (err error) {
	source, cleanUp, err := d.database()
	if err != nil {
		return err
	}
	defer cleanUp()
	listener, err := net.Listen("tcp", d.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()

	pool, err := source.Open()
	if err != nil {
		return err
	}
	defer pool.Close()
	pool.SetMaxOpenConns(16)
	pool.SetMaxIdleConns(16)
	db, err := shop.Migrate(ctx, pool, source.Driver)
	if err != nil {
		return err
	}

	// The embedded Redis also stands in for one whose connections the "try it" page cannot cut.
	redis, err := embedded.Start()
	if err != nil {
		return err
	}
	defer redis.Close()
	namespace := cmp.Or(d.namespace, "shop-"+db.ID)
	on := func(url string) larder.Config {
		return larder.Config{Redis: cmp.Or(url, redis.URL()), Namespace: namespace, NeverRollsBack: d.neverRollsBack || url == "", Logger: log}
	}

	config := shop.Config{DB: db, DSN: source.DSN, Hosts: append(d.hosts, d.listen), Instance: instanceName(listener), Trials: d.trials(on)}
	config.BestSellerSchedule = queue.Schedule{Cron: "* * * * *"}

	caches := on(d.redis)
	caches.Witness, caches.Instance = pool, config.Instance
	if config.Caches, err = openNode(ctx, caches, d.redis == ""); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, config.Caches.Close()) }()
	if d.dataRedis != "" {
		if config.Data, err = larder.Open(ctx, on(d.dataRedis)); err != nil {
			return fmt.Errorf("--data-redis: %w", err)
		}
		defer func() { err = errors.Join(err, config.Data.Close()) }()
	}
	service, err := shop.New(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	defer context.AfterFunc(ctx, service.EndStreams)()

	d.greet(out, "http://"+listener.Addr().String(), namespace)
	return serve(ctx, listener, service, log)
}

// openNode is larder.Open. On a Redis that has just been started, it spares the first write and the
// first lock their wait for earlier nodes, which cannot exist.
func openNode(ctx context.Context, config larder.Config, justStarted bool) (*larder.Client, error) {
	if !justStarted {
		return larder.Open(ctx, config)
	}
	client, err := bridge.Open(ctx, config, bridge.Options{NewServer: true})
	if err != nil {
		return nil, err
	}
	if err := data.OnNewEmbedded(ctx, client); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

// trials gives the "try it" page a namespace of its own, so that its outage holds up no write of the shop's.
func (d demo) trials(on func(url string) larder.Config) trial.Servers {
	servers := trial.Servers{Caches: on(d.redis), Sale: on(cmp.Or(d.dataRedis, d.redis)), Outage: on("")}
	if strings.HasPrefix(d.redis, "redis://") { // one server and no TLS, so a relay can stand in front of it
		servers.Outage = on(d.redis)
	}
	for _, config := range []*larder.Config{&servers.Caches, &servers.Sale, &servers.Outage} {
		config.Namespace += "-try"
		config.Logger = slog.New(slog.DiscardHandler) // its failures are on purpose, or shown on the page
	}
	return servers
}

func instanceName(listener net.Listener) string {
	host, _ := os.Hostname() // the address alone will do
	return strings.TrimSpace(host + " " + listener.Addr().String())
}

// database returns the database to use, and a function that removes it if it is a temporary one.
func (d demo) database() (dburl.Source, func(), error) {
	if d.db != "" {
		source, err := dburl.Parse(d.db)
		if err != nil {
			return source, nil, usageError{err}
		}
		return source, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "larder-demo-")
	source := dburl.File(filepath.Join(dir, "shop.db"))
	source.DSN += "&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)" // it need not survive a crash
	return source, func() { _ = os.RemoveAll(dir) }, err
}

func (d demo) greet(out io.Writer, url, namespace string) {
	fmt.Fprintf(out, `Serving on %[1]s (namespace %[2]s). Ctrl-C stops it.

  %[1]s/            the shop
  %[1]s/try         six kinds of trouble, with and without Larder
  %[1]s/admin       log in as admin
  %[1]s/_larder/    the dashboard

  curl -i %[1]s/dict/1      # twice, and watch the header %[3]s
  curl -X PUT %[1]s/dict/1 -d '{"remark":"changed"}'
  curl %[1]s/dict

`, url, namespace, shop.TierHeader)
	switch {
	case d.db == "":
		fmt.Fprintln(out, "The database is temporary, and this demo's own. To keep or share one, give --db sqlite:shop.db.")
	case d.redis == "":
		fmt.Fprintln(out, "Redis is embedded, and this demo's own. To run several demos on this database, give each the same --redis.")
	}
}

// serve answers requests until ctx ends, and then lets those under way finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler:     handler,
		ReadTimeout: 30 * time.Second,
		IdleTimeout: 2 * time.Minute,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := server.Shutdown(grace)
	<-stopped //nolint:errcheck // after Shutdown it is always http.ErrServerClosed
	if err != nil {
		return errors.Join(fmt.Errorf("waiting for requests to finish: %w", err), server.Close())
	}
	return nil
}
