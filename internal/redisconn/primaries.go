package redisconn

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// ForEachPrimary calls visit for every primary behind a client of this package's, concurrently, and returns the first error.
func ForEachPrimary(ctx context.Context, client redis.UniversalClient, visit func(context.Context, *redis.Client) error) error {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, visit)
	}
	return visit(ctx, client.(*redis.Client))
}
