package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/http/proxy"
)

const purgeTimeout = 30 * time.Second

func newPurge() *cobra.Command {
	var (
		site         siteFlags
		adminAddress string
		purge        proxy.Purge
	)
	cmd := &cobra.Command{
		Use:   "purge {--redis URL | --admin ADDR} [URL...] [--tag TAG]... [--all]",
		Short: "Invalidate cached pages by URL, by tag, or all",
		Long: "Invalidate pages of \"larder proxy\" or of the httpcache middleware. Once the command has succeeded, no node\n" +
			"serves them. With --admin, a token is taken from LARDER_ADMIN_TOKEN. With --redis, the exit code is 3 if it was\n" +
			"done, but no running node has that --cache.",
		Example: "  larder purge --redis redis://cache:6379 https://example.com/prices\n" +
			"  larder purge --admin 8081 --tag product-42",
	}
	flags := cmd.Flags()
	site.add(flags, "URL of the Redis that the nodes share")
	flags.StringVar(&adminAddress, "admin", "", "admin address of a proxy, which purges for all that share its Redis")
	flags.StringArrayVar(&purge.Tags, "tag", nil, "purge the pages with this Surrogate-Key or Cache-Tag (repeatable)")
	flags.BoolVar(&purge.All, "all", false, "purge every page")

	cmd.RunE = func(cmd *cobra.Command, urls []string) error {
		purge.URLs = urls
		switch {
		case len(urls) == 0 && len(purge.Tags) == 0 && !purge.All:
			return usageError{errors.New("nothing to purge: give URLs, --tag or --all")}
		case site.config.Redis == "" && adminAddress == "":
			return usageError{errors.New("say where the pages are, with --redis or --admin")}
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), purgeTimeout)
		defer cancel()
		// Given both, as when one comes from the environment, purge through both.
		var errs []error
		if adminAddress != "" {
			address, err := proxy.AdminAddress(adminAddress)
			if err != nil {
				return usageError{fmt.Errorf("--admin: %w", err)}
			}
			errs = append(errs, purge.Send(ctx, address, adminToken()))
		}
		doubt := ""
		if site.config.Redis != "" {
			errs = append(errs, site.join(ctx, logger(cmd), func(client *larder.Client) error {
				if len(urls) > 0 || purge.All { // a tag belongs to no one cache
					doubt = admin.Doubt(ctx, client, site.cache) // before this node has it
				}
				pages, err := httpcache.New(client, httpcache.Options{Name: site.cache})
				if err != nil {
					return usageError{err}
				}
				defer pages.Close()
				return purge.Apply(ctx, pages)
			}))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		} else if doubt != "" {
			return negativeError{errors.New("done, but check --cache. " + printable(doubt))}
		}
		fmt.Fprintln(cmd.OutOrStdout(), "purged")
		return nil
	}
	return cmd
}
