// Package data is what the packages that keep data in Redis, rather than copies
// of it, have in common: the eviction check, scripts, shared round trips, a
// subscription that knows its gaps, and JSON that does not change values.
package data

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/redisconn"
)

// Retry spaces the attempts of a background loop that cannot reach Redis.
var Retry = backoff.Policy{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// ErrNoMajority is for a server that may have been replaced, and not know it.
var ErrNoMajority = errors.New("no majority names the server that answered as the primary")

// A Server is the Redis of a larder.Client.
type Server struct {
	Redis redis.UniversalClient
	Log   *slog.Logger
	// Confirmed returns a time after which a majority still named the primary with the given
	// replication ID, or zero if it no longer does.
	Confirmed func(replicationID string) time.Time

	namespace      string
	neverRollsBack bool
	deployment     *redisconn.Deployment
	roundTrip      roundTripEstimate
}

// Connect returns c's Redis, without calling it.
func Connect(c *larder.Client) (*Server, error) {
	if c == nil {
		return nil, errors.New("the client is nil")
	}
	if c.Redis() == nil {
		return nil, errors.New("the client has no Redis: set Config.Redis")
	}
	node := bridge.Unwrap(c).Node()
	return &Server{
		Redis: c.Redis(), Log: c.Logger(), Confirmed: node.Confirmed,
		namespace: c.Namespace(), neverRollsBack: node.NeverRollsBack, deployment: node.Redis,
	}, nil
}

// Open is Connect, and refuses a Redis that may evict keys of the given kind.
func Open(ctx context.Context, c *larder.Client, keys KeyKind) (*Server, error) {
	s, err := Connect(c)
	if err != nil {
		return nil, err
	}
	err = s.EachPrimary(ctx, func(ctx context.Context, node redis.UniversalClient) error {
		return s.checkEviction(ctx, node, keys)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// EachPrimary calls f for every primary, concurrently, and returns the first error.
func (s *Server) EachPrimary(ctx context.Context, f func(context.Context, redis.UniversalClient) error) error {
	return s.Explain(ctx, redisconn.ForEachPrimary(ctx, s.Redis, func(ctx context.Context, node *redis.Client) error { return f(ctx, node) }))
}

// IsSharded reports whether a script's keys must share a slot.
func (s *Server) IsSharded() bool { return s.deployment.IsSharded() }

// Clustered reports whether the client connects to each shard itself.
func (s *Server) Clustered() bool {
	_, ok := s.Redis.(*redis.ClusterClient)
	return ok
}

// Key puts the namespace before name.
func (s *Server) Key(name string) string { return s.namespace + ":" + name }

// Channel is Key for a channel. Channels span a server's databases, so the
// number of any but the first is made part of the name.
func (s *Server) Channel(name string) string {
	if c, ok := s.Redis.(*redis.Client); ok && c.Options().DB != 0 {
		return fmt.Sprintf("%s:db%d:%s", s.namespace, c.Options().DB, name)
	}
	return s.Key(name)
}

// CheckName refuses a name that could not serve as a hash tag or be told from
// the rest of a key.
func CheckName(name string) error {
	if name == "" || len(name) > 256 || strings.ContainsAny(name, "{}") {
		return fmt.Errorf("name %.64q must have 1 to 256 bytes and no { or }", name)
	}
	return nil
}

// CheckFormat refuses a hash that a later release has laid out differently.
func (s *Server) CheckFormat(ctx context.Context, key string) error {
	format, err := s.Do(ctx, "hget", key, "format").Text()
	switch {
	case errors.Is(err, redis.Nil):
		return nil
	case err == nil && format != "1":
		return fmt.Errorf("%s is in format %q, and this release reads format 1", key, format)
	}
	return err
}

// Do runs a command at most once.
func (s *Server) Do(ctx context.Context, args ...any) *redis.Cmd {
	start := time.Now()
	cmd := s.Redis.Do(ctx, args...)
	if cmd.Err() == nil {
		s.roundTrip.observe(start)
		return cmd
	}
	cmd.SetErr(s.Explain(ctx, cmd.Err()))
	return cmd
}

// Primary returns the server that has the key.
func (s *Server) Primary(ctx context.Context, key string) (redis.UniversalClient, error) {
	if cluster, ok := s.Redis.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, key)
	}
	return s.Redis, nil
}

// Explain turns go-redis's "closed" into Larder's.
func (s *Server) Explain(ctx context.Context, err error) error {
	closed := errors.Is(err, redis.ErrClosed) || errors.Is(err, net.ErrClosed) // before the call, or during it
	if closed && errors.Is(s.Redis.Ping(ctx).Err(), redis.ErrClosed) {
		return larder.ErrClosed // and not just the pool of a node that has left the cluster
	}
	return err
}

func redirected(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask
}

// Refused reports whether the server is healthy, and will not run the command.
func Refused(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply) && !Transient(err) && !redis.IsAuthError(err)
}

// Transient reports whether an error may pass without anybody's help.
func Transient(err error) bool {
	if errors.Is(err, larder.ErrClosed) || redisconn.Misconfigured(err) {
		return false
	}
	var reply redis.Error
	if !errors.As(err, &reply) || redirected(err) {
		return true
	}
	// Redis 6 wraps what a script's command was told, so a prefix would not do.
	for _, word := range []string{
		"LOADING", "READONLY", "CLUSTERDOWN", "TRYAGAIN", "MASTERDOWN", "NOREPLICAS",
		"BUSY", "OOM", "MISCONF", "UNBLOCKED", "max number of clients",
	} {
		if strings.Contains(reply.Error(), word) {
			return true
		}
	}
	return false
}
