package data

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Script is a Lua script.
type Script struct{ source, hash string }

// NewScript joins the parts of a script.
func NewScript(parts ...string) Script {
	source := strings.Join(parts, "\n")
	return Script{source, redis.NewScript(source).Hash()}
}

// call runs the script by its hash, and by its text if the server lacks it.
func (sc Script) call(keys []string, args []any, do func(args []any) *redis.Cmd) *redis.Cmd {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", sc.hash, len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	all = append(all, args...)
	cmd := do(all)
	if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		all[0], all[1] = "eval", sc.source
		return do(all)
	}
	return cmd
}

// Run runs a script at most once. Several keys must have a hash tag.
func (s *Server) Run(ctx context.Context, script Script, keys []string, args ...any) *redis.Cmd {
	return script.call(s.guardMigration(keys), args, func(args []any) *redis.Cmd { return s.Do(ctx, args...) })
}

// guardMigration adds a key that never exists. While a slot migrates, a script fails halfway if it
// touches a key that it has emptied. With this key, Redis has it wait until the move is over.
func (s *Server) guardMigration(keys []string) []string {
	if len(keys) > 1 && s.Clustered() {
		return append(slices.Clip(keys), keys[0]+":absent")
	}
	return keys
}

// RunThen is Run, followed on the same connection by a command that asks about
// that server or connection, such as INFO or WAIT.
func (s *Server) RunThen(ctx context.Context, script Script, keys []string, args []any, then *redis.Cmd) *redis.Cmd {
	return s.runThen(ctx, script, keys, args, then, redis.UniversalClient.Pipeline)
}

func (s *Server) runThen(
	ctx context.Context, script Script, keys []string, args []any, then *redis.Cmd, newPipeline func(primary redis.UniversalClient) redis.Pipeliner,
) *redis.Cmd {
	return script.call(s.guardMigration(keys), args, func(args []any) *redis.Cmd {
		for attempt := 0; ; attempt++ {
			cmd, start := redis.NewCmd(ctx, args...), time.Now()
			then.SetErr(nil)
			node, err := s.Primary(ctx, keys[0])
			if err == nil {
				pipe := newPipeline(node)
				_ = pipe.BatchProcess(ctx, cmd, then) // only queues them
				_, _ = pipe.Exec(ctx)                 // each command holds its error
				err = cmd.Err()
			}
			if err == nil {
				s.roundTrip.observe(start)
				return cmd
			}
			cmd.SetErr(s.Explain(ctx, err))
			// A redirected script has not run, and the client is about to learn of the move.
			if !redirected(err) && !redis.IsTryAgainError(err) || attempt == 8 || Retry.Wait(ctx, attempt) != nil {
				return cmd
			}
		}
	})
}

// Replicate is Run, and then waits a second for that many replicas to have all that the script
// wrote. If they do not, the result keeps its value, and has an error that wraps short.
func (s *Server) Replicate(ctx context.Context, script Script, keys []string, args []any, replicas int, short error) *redis.Cmd {
	wait := redis.NewCmd(ctx, "wait", replicas, time.Second.Milliseconds())
	cmd := s.RunThen(ctx, script, keys, args, wait)
	switch confirmed, err := wait.Int(); {
	case cmd.Err() != nil:
	case redis.HasErrorPrefix(err, "unknown command"):
		cmd.SetErr(fmt.Errorf("%w: the server has replicas and no WAIT command; for a queue, set Options.Replicas to NoReplicas", short))
	case err != nil:
		cmd.SetErr(fmt.Errorf("%w: %w", short, err))
	case confirmed < replicas:
		cmd.SetErr(fmt.Errorf("%w: %d of %d", short, confirmed, replicas))
	}
	return cmd
}
