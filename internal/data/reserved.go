package data

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// A ReservedConn keeps a connection to a primary out of the pool, so that an urgent
// call waits neither for other callers nor for a dial. It is not safe for concurrent use.
type ReservedConn struct {
	server  *Server
	primary redis.UniversalClient
	conn    *redis.Conn // nil if there is none
}

// ReserveConn returns a ReservedConn, which connects at its first call.
func (s *Server) ReserveConn() *ReservedConn { return &ReservedConn{server: s} }

// RunThen is Server.RunThen for a script that can be repeated. If the connection that was open fails,
// as when the server has closed it, the script is sent once more on another.
func (c *ReservedConn) RunThen(ctx context.Context, script Script, keys []string, args []any, then *redis.Cmd) *redis.Cmd {
	for {
		wasOpen := c.conn != nil
		cmd := c.server.runThen(ctx, script, keys, args, then, c.newPipeline)
		if cmd.Err() == nil {
			return cmd
		}
		c.Close()
		if !wasOpen || ctx.Err() != nil {
			return cmd
		}
	}
}

func (c *ReservedConn) newPipeline(primary redis.UniversalClient) redis.Pipeliner {
	if c.conn == nil || primary != c.primary {
		c.Close()
		c.primary, c.conn = primary, primary.(*redis.Client).Conn()
	}
	return c.conn.Pipeline()
}

// Close returns the connection to the pool.
func (c *ReservedConn) Close() {
	if c.conn != nil {
		_ = c.conn.Close() // it fails only if the client is closed
		c.conn = nil
	}
}
