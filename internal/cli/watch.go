package cli

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/feed"
	"github.com/larder-go/larder/internal/sql/dburl"
)

func newWatch() *cobra.Command {
	var (
		database, address string
		f                 fleetFlags
	)
	cmd := &cobra.Command{
		Use:   "watch --db URL --redis URL",
		Short: "Invalidate the caches for every write to a database, whoever makes it",
		Long: "Follow a MySQL, MariaDB or PostgreSQL database's change log, and invalidate what each commit changed.\n\n" +
			"Run it more than once for a standby: one works, and another takes over. It runs until interrupted.",
		Example: "  larder watch --db postgres://feed@db.internal/shop --redis redis://cache.internal\n" +
			"  LARDER_DB=mysql://feed:password@db.internal/shop larder watch --redis redis://cache.internal",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			source, err := dburl.Parse(database)
			switch {
			case err != nil:
				return usageError{err}
			case source.Driver == dburl.SQLite:
				return usageError{errors.New("--db: SQLite has no change log to follow")}
			case f.config.Redis == "":
				return usageError{errors.New("--redis is empty: the caches can be reached only through their Redis")}
			}
			f.config.NoLease = true
			return f.withClient(cmd.Context(), logger(cmd), larder.Open, func(client *larder.Client) error {
				return watch(cmd.Context(), client, source, address)
			})
		},
	}
	cmd.Flags().StringVar(&database, "db", "", "URL of the database's primary: postgres://... or mysql://...")
	cmd.Flags().StringVar(&f.config.Redis, "redis", "", "URL of the Redis that the caches use")
	cmd.Flags().StringVar(&f.config.Namespace, "namespace", "larder", "the caches' namespace")
	f.addWitness(cmd.Flags())
	cmd.Flags().BoolVar(&f.config.NeverRollsBack, "never-rolls-back", false, neverRollsBackUsage)
	cmd.Flags().StringVar(&address, "metrics", "", "port, or host and port, for /metrics; on loopback unless a host is given")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("db"), cmd.MarkFlagRequired("redis")))
	return cmd
}

// watch runs the feed, and serves its metrics at address unless that is empty.
func watch(ctx context.Context, client *larder.Client, source dburl.Source, address string) error {
	var working atomic.Bool
	group, ctx := errgroup.WithContext(ctx)
	if address != "" {
		listener, err := listenForOperators("--metrics", address)
		if err != nil {
			return err
		}
		mux := http.NewServeMux()
		mux.Handle("GET /metrics", newMetricsHandler(client, newFeedGauge(&working)))
		group.Go(func() error { return serve(ctx, listener, mux, client.Logger()) })
	}
	group.Go(func() error {
		return feed.Run(ctx, client, source.Driver, source.DSN, feed.Options{OnWorking: working.Store})
	})
	return group.Wait()
}
