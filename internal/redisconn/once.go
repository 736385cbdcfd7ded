package redisconn

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/backoff"
)

// atMostOnce is a hook for go-redis's ClusterClient, which after a network error sends a command or
// a whole pipeline again, whatever MaxRetries says. The hook forbids that. It also takes over the one
// retry that is safe and is lost with it: TRYAGAIN, with which a cluster turns down a command on
// several keys while their slot is moving.
type atMostOnce struct{ limit time.Duration }

type noRetry struct{ redis.Cmder }

func (noRetry) NoRetry() bool { return true }

func (atMostOnce) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h atMostOnce) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		ctx, cancel := h.bound(ctx)
		defer cancel()
		for attempt := 0; ; attempt++ {
			err := next(ctx, noRetry{cmd})
			if !turnedDown(err) || !awaitSlot(ctx, attempt) {
				return err
			}
		}
	}
}

func (h atMostOnce) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		ctx, cancel := h.bound(ctx)
		defer cancel()
		batch := make([]redis.Cmder, len(cmds))
		for i, cmd := range cmds {
			batch[i] = noRetry{cmd}
		}
		err := next(ctx, batch)
		if err == nil {
			return nil
		}
		transaction := cmds[0].Name() == "multi"
		for attempt := 0; ; attempt++ {
			var again []redis.Cmder
			for _, cmd := range batch {
				if transaction && turnedDown(err) || !transaction && turnedDown(cmd.Err()) {
					again = append(again, cmd)
				}
			}
			if len(again) == 0 || !awaitSlot(ctx, attempt) {
				break
			}
			for _, cmd := range again {
				cmd.SetErr(nil)
			}
			batch = again
			if err = next(ctx, batch); !transaction {
				err = firstError(cmds)
			}
		}
		return err
	}
}

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}

func turnedDown(err error) bool {
	return err != nil && err != redis.Nil && redis.IsTryAgainError(err) //nolint:errorlint // the common case, kept cheap
}

// awaitSlot pauses before another attempt, and reports whether to make one. It gives up after about a second.
func awaitSlot(ctx context.Context, attempt int) bool {
	return attempt < 30 && backoff.Policy{Min: time.Millisecond, Max: 50 * time.Millisecond}.Wait(ctx, attempt) == nil
}

func (h atMostOnce) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok || h.limit == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, h.limit)
}
