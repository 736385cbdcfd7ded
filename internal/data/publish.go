package data

import (
	"context"
	_ "embed"

	"github.com/redis/go-redis/v9"
)

//go:embed publish.lua
var publishSource string

var publishScript = NewScript(publishSource)

// Publish sends a message through the primary, at most once. It returns the number of subscribers
// that are connected to that server.
func (s *Server) Publish(ctx context.Context, channel, message string) (subscriberCount int64, err error) {
	if s.Clustered() {
		// A Listener with the same hash tag is connected to the primary of the channel's slot.
		// Forwarded from node to node, a message could be lost or reordered unnoticed.
		node, err := s.Primary(ctx, channel)
		if err == nil {
			subscriberCount, err = node.Publish(ctx, channel, message).Result()
		}
		return subscriberCount, s.Explain(ctx, err)
	}
	// Pooled connections outlive a change of DNS. go-redis closes one that has returned READONLY,
	// and nothing was published on it, so retry until a new connection has been tried.
	keys := []string{"{" + s.namespace + "}:publish"}
	for retries := s.Redis.PoolStats().TotalConns; ; retries-- {
		subscriberCount, err = s.Run(ctx, publishScript, keys, channel, message).Int64()
		if retries == 0 || !redis.IsReadOnlyError(err) {
			return subscriberCount, err
		}
	}
}
