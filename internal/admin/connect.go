package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/redisconn"
)

// ErrNoFleet says that no node has used a namespace, which is then likely mistyped.
var ErrNoFleet = errors.New("no node has used the namespace")

// Connect joins a fleet that exists. Unlike larder.Open, it fails if Redis cannot be reached. It takes
// NeverRollsBack from the fleet, since joining without it would need INFO.
func Connect(ctx context.Context, cfg larder.Config) (*larder.Client, error) {
	d, link, _, err := reach(ctx, cfg)
	if err != nil {
		return nil, err
	}
	cfg.NeverRollsBack, err = findFleet(ctx, link, cfg.Namespace)
	if err := errors.Join(err, d.Close()); err != nil {
		return nil, err
	}
	cfg.NoLease = true
	return larder.Open(ctx, cfg)
}

// reach finds the primaries, in a way that needs no INFO and changes nothing.
func reach(ctx context.Context, cfg larder.Config) (d *redisconn.Deployment, link *redisconn.Link, whole bool, err error) {
	if cfg.Namespace == "" || strings.ContainsAny(cfg.Namespace, ":{}") {
		return nil, nil, false, InputError("a namespace cannot be empty, nor hold ':', '{' or '}'")
	}
	if d, err = redisconn.Parse(redisconn.Options{URL: cfg.Redis, NeverRollsBack: true}); err != nil {
		return nil, nil, false, InputError(err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// A first survey has connections to make, and a cluster's leaves out those that are slow to come.
	for range 3 {
		if link, whole, err = d.Survey(ctx); err != nil {
			return nil, nil, false, errors.Join(err, d.Close())
		} else if whole {
			break
		}
	}
	return d, link, whole, nil
}

// findFleet reads from the control key whether the fleet has declared NeverRollsBack.
func findFleet(ctx context.Context, link *redisconn.Link, namespace string) (neverRollsBack bool, err error) {
	primary, err := link.Redis.HGet(ctx, coherence.ControlKey(namespace), "primary").Result()
	switch {
	case errors.Is(err, redis.Nil) && link.Redis.HExists(ctx, coherence.ControlKey(namespace), "epoch").Val():
		return false, nil // another release's format, which larder.Open deals with
	case errors.Is(err, redis.Nil):
		if others := namespaces(ctx, link.Redis); len(others) > 0 {
			return false, fmt.Errorf("%w %q; this Redis has %q", ErrNoFleet, namespace, others)
		}
		return false, fmt.Errorf("%w %q in this Redis database", ErrNoFleet, namespace)
	case err != nil:
		return false, fmt.Errorf("reading %s: %w", coherence.ControlKey(namespace), err)
	}
	return primary == redisconn.NeverRollsBackID, nil
}

// namespaces lists some of those in use. It is only a hint, so it gives up after half a second or an error.
func namespaces(ctx context.Context, rdb redis.UniversalClient) []string {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	var all []string
	for _, server := range primaries(ctx, rdb) {
		for key := range server.Scan(ctx, 0, coherence.ControlKey("*"), 1000).Iterator().Vals(ctx) {
			if len(all) == 10 {
				break
			}
			all = append(all, strings.TrimSuffix(key[1:], "}:control"))
		}
	}
	slices.Sort(all)
	return all
}

// primaries returns a client for each primary behind rdb, in order of address.
func primaries(ctx context.Context, rdb redis.UniversalClient) []*redis.Client {
	var (
		mu  sync.Mutex
		all []*redis.Client
	)
	// The slots come from the survey, so this asks no server.
	_ = redisconn.ForEachPrimary(ctx, rdb, func(_ context.Context, server *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, server)
		return nil
	})
	slices.SortFunc(all, func(a, b *redis.Client) int { return strings.Compare(a.Options().Addr, b.Options().Addr) })
	return all
}

// forbidden reports whether the ACL refused a command.
func forbidden(err error) bool {
	_, reply := errors.AsType[redis.Error](err)
	return reply && redisconn.Misconfigured(err)
}
