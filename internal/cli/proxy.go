package cli

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/httpcache"
	"github.com/larder-go/larder/internal/http/proxy"
)

// siteFlags say where a site's pages are kept. The proxy and purge commands must agree on them.
type siteFlags struct {
	fleetFlags
	cache string
}

func (s *siteFlags) add(flags *pflag.FlagSet, redisUsage string) {
	flags.StringVar(&s.config.Redis, "redis", "", redisUsage)
	flags.StringVar(&s.config.Namespace, "namespace", "larder", "prefix of every Redis key")
	s.addWitness(flags)
	flags.StringVar(&s.cache, "cache", "pages", "name of the page cache within the namespace")
}

// adminToken is not a flag, so that it stays out of the process list.
func adminToken() string { return strings.TrimSpace(os.Getenv("LARDER_ADMIN_TOKEN")) }

type proxyFlags struct {
	site                                   siteFlags
	origin, listen, admin, memory, maxBody string
	routes, trusted                        []string
	options                                httpcache.Options
	config                                 proxy.Config
}

func newProxy() *cobra.Command {
	var f proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy --origin URL [--listen ADDR] [--redis URL]",
		Short: "Cache the pages of a site written in any language",
		Long: "Run a caching reverse proxy in front of one origin. Proxies that share a Redis share their pages, make one\n" +
			"origin request between them for each, and are all reached by \"larder purge\".",
		Example: "  larder proxy --origin http://127.0.0.1:3000 --listen :8080\n" +
			"  larder proxy --origin http://app:3000 --redis redis://cache:6379 --ttl /blog/=5m --admin 8081",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.origin, "origin", "", "URL of the site to cache (required)")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8080", "address for clients; :8080 is every interface")
	flags.StringVar(&f.admin, "admin", "", "port, or host and port, for purges and /metrics; on loopback unless a host is given")
	f.site.add(flags, "URL of a Redis to share pages through; without one they stay in this process")
	flags.BoolVar(&f.site.config.NeverRollsBack, "never-rolls-back", false, neverRollsBackUsage)
	flags.StringSliceVar(&f.routes, "ttl", nil, "lifetime of responses that state none: 30s, or /prefix=30s (repeatable)")
	flags.StringVar(&f.memory, "memory", "256MiB", "size of the pages kept in this process")
	flags.StringVar(&f.maxBody, "max-body", "", "largest body that is stored, up to 4MiB (default 2MiB)")
	flags.StringSliceVar(&f.trusted, "trusted-proxy", nil, "address or CIDR range whose X-Forwarded-* headers are believed (repeatable)")
	flags.StringSliceVar(&f.options.IgnoreHeaders, "ignore-header", nil, "request header that does not select a page (repeatable)")
	flags.StringSliceVar(&f.options.IgnoreCookies, "ignore-cookie", nil, "cookie to treat like the well-known analytics cookies (repeatable)")
	flags.StringSliceVar(&f.options.IgnoreParams, "ignore-param", nil, "query parameter to treat like utm_source or gclid (repeatable)")
	flags.StringSliceVar(&f.options.BypassCookies, "bypass-cookie", nil, "cookie whose requests bypass the cache, such as a login's (repeatable)")
	flags.IntVar(&f.config.MaxConns, "max-connections", proxy.DefaultMaxConns, "limit on clients' connections; at the limit, a new one replaces an idle one")
	flags.BoolVar(&f.config.RewriteHost, "rewrite-host", false, "send the origin its own host name in place of the client's")
	flags.DurationVar(&f.config.Timeout, "timeout", time.Minute, "how long the origin or a client may stall in the middle of a request")
	flags.DurationVar(&f.config.Drain, "drain", 25*time.Second, "how long requests may go on after SIGINT or SIGTERM")
	_ = cmd.MarkFlagRequired("origin") // the flag exists
	return cmd
}

// parse completes f.config, and returns the cache's options.
func (f *proxyFlags) parse() (o httpcache.Options, err error) {
	o = f.options
	cfg := &f.config
	if cfg.MaxConns < 1 {
		return o, fmt.Errorf("--max-connections is %d; it must be at least 1", cfg.MaxConns)
	}
	if cfg.Origin, err = proxy.ParseOrigin(f.origin); err != nil {
		return o, fmt.Errorf("--origin: %w", err)
	}
	if cfg.Routes, err = parseEach(f.routes, proxy.ParseRoute); err != nil {
		return o, fmt.Errorf("--ttl: %w", err)
	}
	if cfg.Trusted, err = parseEach(f.trusted, proxy.ParseTrusted); err != nil {
		return o, fmt.Errorf("--trusted-proxy: %w", err)
	}
	if cfg.Timeout <= 0 || cfg.Drain < 0 {
		return o, errors.New("--timeout must be positive, and --drain not negative")
	}
	if _, _, err := net.SplitHostPort(f.listen); err != nil {
		return o, fmt.Errorf("--listen: %q is not an address such as :8080 or 127.0.0.1:8080", f.listen)
	}
	if f.admin != "" {
		if f.admin, err = proxy.AdminAddress(f.admin); err != nil {
			return o, fmt.Errorf("--admin: %w", err)
		}
	}
	memory, err := humanize.ParseBytes(f.memory)
	if err != nil || memory < 1<<20 || memory > 1<<40 {
		return o, fmt.Errorf("--memory: %q is not a size from 1MiB to 1TiB", f.memory)
	}
	o.Name, o.LocalBytes = f.site.cache, int64(memory)
	if f.maxBody != "" {
		size, err := humanize.ParseBytes(f.maxBody)
		if err != nil || size == 0 || size > min(4<<20, memory/4) {
			return o, fmt.Errorf("--max-body: %q is not a size of at most 4MiB and a quarter of --memory", f.maxBody)
		}
		o.MaxBody = int(size)
	}
	return o, nil
}

func parseEach[T any](texts []string, parse func(string) (T, error)) ([]T, error) {
	var all []T
	for _, text := range texts {
		v, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}

func (f *proxyFlags) run(cmd *cobra.Command) error {
	o, err := f.parse()
	if err != nil {
		return usageError{err}
	}
	log := logger(cmd)
	f.config.Logger, f.config.AdminToken = log, adminToken()

	defer proxy.TuneCollector(o.LocalBytes)()
	return f.site.withClient(cmd.Context(), log, larder.Open, func(client *larder.Client) error { return f.serve(cmd, client, o) })
}

func (f *proxyFlags) serve(cmd *cobra.Command, client *larder.Client, o httpcache.Options) error {
	log := f.config.Logger
	pages, err := httpcache.New(client, o)
	if err != nil {
		return usageError{err}
	}
	defer pages.Close()
	f.config.Metrics = newMetricsHandler(client, newProxyCounters(pages)...)

	public, err := net.Listen("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer public.Close()
	var admin net.Listener
	if f.admin != "" {
		if admin, err = listenForOperators("--admin", f.admin); err != nil {
			return err
		}
		log.Info("taking purges", "admin", admin.Addr())
	}
	log.Info("serving", "listen", public.Addr(), "origin", f.config.Origin, "shared", f.site.config.Redis != "")
	return proxy.Serve(cmd.Context(), pages, f.config, public, admin)
}
