package redisconn

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/backoff"
)

// A handle closes a go-redis client that may be in use. Closed directly, such a client complains
// to go-redis's process-wide logger about each command that has its reply and has yet to give its
// connection back. So the handle is a hook, which counts the calls and waits for them.
type handle struct {
	hasSlots *atomic.Bool
	life     context.Context // its end cancels the client's dials and hangs up its connections
	end      context.CancelFunc
	client   redis.UniversalClient
	calls    atomic.Int64
}

// open returns a handle on the client that build makes, whose dials must be tied to life.
func (d *Deployment) open(build func(life context.Context) redis.UniversalClient) *handle {
	h := &handle{hasSlots: &d.hasSlots}
	h.life, h.end = context.WithCancel(d.life)
	h.client = build(h.life)
	h.client.AddHook(h)
	return h
}

// close fails the calls that are out, and then closes the client. It does not wait long for one
// that is held up in a user's hook.
func (h *handle) close() {
	h.end()
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	for h.calls.Load() > 0 && backoff.Sleep(ctx, 100*time.Microsecond) == nil {
	}
	// Nothing is buffered, and the user may have closed the client already: no error is of use.
	_ = h.client.Close()
}

func (*handle) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *handle) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.calls.Add(1)
		defer h.calls.Add(-1)
		if h.life.Err() != nil {
			return redis.ErrClosed
		}
		err := next(ctx, cmd)
		h.detectSlots(err)
		return err
	}
}

func (h *handle) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.calls.Add(1)
		defer h.calls.Add(-1)
		if h.life.Err() != nil {
			for _, cmd := range cmds {
				cmd.SetErr(redis.ErrClosed)
			}
			return redis.ErrClosed
		}
		err := next(ctx, cmds)
		for index := 0; err != nil && index < len(cmds); index++ {
			h.detectSlots(cmds[index].Err())
		}
		return err
	}
}

// detectSlots recognizes the refusals of Redis Cluster, Redis Enterprise, and Tair's and Tencent's proxies.
func (h *handle) detectSlots(err error) {
	if err != nil && err != redis.Nil && strings.Contains(strings.ToLower(err.Error()), "same slot") { //nolint:errorlint // the common case, kept cheap
		h.hasSlots.Store(true)
	}
}
