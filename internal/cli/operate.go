package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/sql/dburl"
)

const neverRollsBackUsage = "for a durable Redis that forbids INFO: declare that it never goes back to older data"

// fleetFlags say which fleet a command is about, and how it prints.
type fleetFlags struct {
	config     larder.Config
	witnessURL string
	dataRedis  string
	json       bool
}

func (f *fleetFlags) addWitness(flags *pflag.FlagSet) {
	flags.StringVar(&f.witnessURL, "witness", "", "`URL` of the database that the other nodes have as Config.Witness: postgres://, mysql:// or sqlite:")
}

// withConfig calls use with the configuration, whose witness is open until use returns.
func (f *fleetFlags) withConfig(log *slog.Logger, use func(larder.Config) error) error {
	config := f.config
	if config.Logger = log; f.witnessURL != "" {
		source, err := dburl.Parse(f.witnessURL)
		if err == nil {
			config.Witness, err = source.DisableNamedStatements().Open()
		}
		if err != nil {
			return usageError{fmt.Errorf("--witness: %w", err)}
		}
		defer config.Witness.Close()
	}
	return use(config)
}

// withClient calls use with a client that open returns, and then closes it.
func (f *fleetFlags) withClient(
	ctx context.Context, log *slog.Logger, open func(context.Context, larder.Config) (*larder.Client, error), use func(*larder.Client) error,
) error {
	return f.withConfig(log, func(config larder.Config) error {
		client, err := open(ctx, config)
		if err != nil {
			return err
		}
		return errors.Join(use(client), client.Close())
	})
}

func (f *fleetFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.config.Redis, "redis", "", "`URL` of the Redis that the caches use (required)")
	cmd.Flags().StringVar(&f.config.Namespace, "namespace", "larder", "the caches' namespace")
	f.addWitness(cmd.Flags())
	cobra.CheckErr(errors.Join(
		cmd.MarkFlagRequired("redis"),
		cmd.RegisterFlagCompletionFunc("redis", cobra.NoFileCompletions),
		cmd.RegisterFlagCompletionFunc("namespace", cobra.NoFileCompletions),
	))
	cmd.ValidArgsFunction = cobra.NoFileCompletions
}

func (f *fleetFlags) addJSON(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
}

func (f *fleetFlags) addDataRedis(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.dataRedis, "data-redis", "", "`URL` of the Redis that holds the queues (default: --redis)")
}

// joinWithQueues is join, and also passes the client of the Redis that holds the queues.
func (f *fleetFlags) joinWithQueues(cmd *cobra.Command, use func(client, queueClient *larder.Client) error) error {
	f.config.Instance = cmd.CommandPath()
	return f.join(cmd.Context(), logger(cmd), func(client *larder.Client) error {
		if f.dataRedis == "" || f.dataRedis == f.config.Redis {
			return use(client, client)
		}
		queueClient, err := admin.Connect(cmd.Context(), larder.Config{Redis: f.dataRedis, Namespace: f.config.Namespace, Logger: client.Logger()})
		if err != nil {
			return fmt.Errorf("--data-redis: %w", err)
		}
		return errors.Join(use(client, queueClient), queueClient.Close())
	})
}

// join calls use as a member of the fleet.
func (f *fleetFlags) join(ctx context.Context, log *slog.Logger, use func(*larder.Client) error) error {
	err := f.withClient(ctx, log, admin.Connect, use)
	if _, input := errors.AsType[admin.InputError](err); input {
		return usageError{err}
	} else if errors.Is(err, admin.ErrNoFleet) {
		return fmt.Errorf("%w; check --namespace and --redis", err)
	}
	return err
}

// print writes v as one line of JSON, or else has text describe it.
func (f *fleetFlags) print(cmd *cobra.Command, v any, text func(io.Writer)) error {
	if f.json {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(v)
	}
	var b strings.Builder
	text(&b)
	_, err := io.WriteString(cmd.OutOrStdout(), b.String())
	return err
}

// completeCache offers, for the first argument, the names of the caches that running nodes have.
func (f *fleetFlags) completeCache(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 && flagsFromEnvironment(cmd) == nil {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		// A shell has nowhere to show an error.
		_ = f.join(ctx, slog.New(slog.DiscardHandler), func(client *larder.Client) error {
			all, err := admin.CacheNames(ctx, client)
			for _, name := range all {
				if printable(name) == name {
					names = append(names, name)
				}
			}
			return err
		})
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// printable quotes text that a terminal would act on, or not show. The commands take it back in that form.
func printable(text string) string {
	hidden := func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }
	if text == "" || text != strings.TrimSpace(text) || strings.ContainsFunc(text, hidden) {
		return strconv.Quote(text)
	}
	return text
}

// seconds gives a time to three figures, or a dash for none.
func seconds(s float64) string {
	d, unit := time.Duration(s*float64(time.Second)), time.Microsecond
	if d <= 0 {
		return "-"
	}
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
