package remote

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/redisconn"
)

var (
	//go:embed claim.lua
	claimSource string
	//go:embed swap.lua
	swapSource string

	claimHash = redis.NewScript(claimSource).Hash()
	swapHash  = redis.NewScript(swapSource).Hash()
)

// A call is one command, with the lookups that receive its reply.
type call struct {
	cmd     *redis.Cmd
	source  string // of its script, for a retry after NOSCRIPT
	lookups []*Lookup
	token   string // that this command, or the previous one, writes to the missing keys
}

// sendBatch sends ops in one round trip per link. There are two links only just after a reconnection.
func (t *Tier) sendBatch(ops []*operation) {
	for len(ops) > 0 {
		link := ops[0].link
		n := slices.IndexFunc(ops, func(o *operation) bool { return o.link != link })
		if n < 0 {
			n = len(ops)
		}
		if !t.node.IsBreakerOpen() { // otherwise these would wait for a second timeout after the first
			// A load may outlive the link of its token. That link being closed does not mean that the current one fails.
			if _, err := t.executeOperations(link, ops[:n]); err != nil && !errors.Is(err, redis.ErrClosed) {
				t.node.OpenBreaker()
				t.node.Logger.Debug("larder: reads bypass Redis until the next renewal", "error", err)
			}
		}
		for _, o := range ops[:n] {
			if o.lookups != nil {
				t.trackTokens(o)
			}
		}
		ops = ops[n:]
	}
}

// dropFillsIfFull turns fills into releases of their tokens, if Redis has no memory to spare.
func (t *Tier) dropFillsIfFull(link *redisconn.Link, ops []*operation) {
	isFill := func(o *operation) bool { return len(o.value) > len(o.id) }
	size := 0
	for _, o := range ops {
		if isFill(o) {
			size += len(o.key) + len(o.value) + entryOverhead
		}
	}
	if size == 0 {
		return
	}
	withTTL, withoutTTL := t.reserveMemory(link, size)
	for _, o := range ops {
		if isFill(o) && !withoutTTL && (o.ttl == 0 || !withTTL) {
			o.value = nil
		}
	}
}

// executeOperations sends ops, and sets the lookups of the commands that succeeded. It returns the token of its claims.
func (t *Tier) executeOperations(link *redisconn.Link, ops []*operation) (token string, lastErr error) {
	var swaps []*operation
	var claims, reads []*Lookup
	t.dropFillsIfFull(link, ops)
	start := time.Now()
	defer t.node.RedisLatency.Since(start)
	deadline := start.Add(t.node.ReadTimeout())
	for _, o := range ops {
		switch {
		case o.lookups == nil:
			swaps = append(swaps, o)
			continue
		case o.claim:
			claims = append(claims, o.lookups...)
		default:
			reads = append(reads, o.lookups...)
		}
		if o.deadline.Before(deadline) {
			deadline = o.deadline
		}
	}
	ctx := t.getDeadlineContext(deadline)

	// With more keys, a script blocks Redis for over 10 ms while Redis grows a table of millions of keys.
	// On a sharded server a command takes one key, because keys are spread over all hash slots.
	keysPerCommand := 128
	if t.node.Redis.IsSharded() {
		keysPerCommand = 1
	}
	calls := make([]call, 0, 4)
	for chunk := range slices.Chunk(swaps, keysPerCommand) {
		calls = append(calls, newSwapCall(ctx, chunk))
	}
	for chunk := range slices.Chunk(claims, keysPerCommand) {
		if token == "" {
			token = record.NewToken()
		}
		if len(chunk) == 1 && !chunk[0].Overwrite {
			read := newReadCall(ctx, chunk)
			read.token = token
			calls = append(calls, call{cmd: redis.NewCmd(ctx, "set", chunk[0].Key, token, "nx", "px", tokenTTL.Milliseconds())}, read)
		} else {
			calls = append(calls, newClaimCall(ctx, chunk, token))
		}
	}
	for chunk := range slices.Chunk(reads, keysPerCommand) {
		calls = append(calls, newReadCall(ctx, chunk))
	}

	executeCalls(ctx, link, calls)
	for _, c := range calls {
		if err := getCommandError(c.cmd); err != nil {
			lastErr = err
		} else if replies, isArray := c.cmd.Val().([]any); isArray {
			for i, reply := range replies {
				c.lookups[i].setReply(reply, link, c.token)
			}
		} else if len(c.lookups) == 1 {
			lookup := c.lookups[0]
			lookup.setReply(c.cmd.Val(), link, c.token)
			if c.token != "" && lookup.Outcome == Missing { // Redis is full or the key has another type, which the script handles
				lookup.Overwrite = true
			}
		}
	}
	return token, lastErr
}

// A sharedDeadline is the context of the round trips that start within a millisecond. It is left to
// expire, because a timer for each would cost a twentieth of a round trip.
type sharedDeadline struct {
	context.Context
	cancel context.CancelFunc
}

func (t *Tier) getDeadlineContext(deadline time.Time) context.Context {
	if last := t.lastDeadline.Load(); last != nil {
		if end, _ := last.Deadline(); deadline.Sub(end).Abs() < time.Millisecond {
			return last.Context
		}
	}
	next := new(sharedDeadline)
	next.Context, next.cancel = context.WithDeadline(context.Background(), deadline)
	t.lastDeadline.Store(next)
	return next.Context
}

// getCommandError returns cmd's error, or nil if the error only means that there is no entry, or no memory for a token.
func getCommandError(cmd *redis.Cmd) error {
	err := cmd.Err()
	if err == nil || errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE") || cmd.Name() == "set" && redis.IsOOMError(err) {
		return nil
	}
	return err
}

func (s *Lookup) setReply(reply any, link *redisconn.Link, token string) {
	switch value, isString := reply.(string); {
	case reply == nil:
		s.Outcome = Missing
	case reply == int64(1), token != "" && value == token:
		s.Outcome, s.Token = Claimed, &Token{link: link, key: s.Key, value: token}
	case isString:
		s.Outcome, s.Value = Found, value
	}
}

// executeCalls sends calls, and resends with their source the scripts that Redis has not cached.
func executeCalls(ctx context.Context, link *redisconn.Link, calls []call) {
	executePipeline(ctx, link.Redis, calls)
	var retries []call
	for i, c := range calls {
		if err := c.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			calls[i].cmd = redis.NewCmd(ctx, append([]any{"eval", c.source}, c.cmd.Args()[2:]...)...)
			retries = append(retries, calls[i])
		}
	}
	if retries != nil {
		executePipeline(ctx, link.Redis, retries)
	}
}

// executePipeline sends calls, and leaves each command's error in the command.
func executePipeline(ctx context.Context, rdb redis.UniversalClient, calls []call) {
	if len(calls) == 1 {
		_ = rdb.Process(ctx, calls[0].cmd)
		return
	}
	pipe := rdb.Pipeline()
	for _, c := range calls {
		_ = pipe.Process(ctx, c.cmd)
	}
	_, _ = pipe.Exec(ctx)
}

// newKeyArg passes key by pointer to avoid an allocation, except for the first key, by which go-redis routes.
func newKeyArg(i int, key *string) any {
	if i == 0 {
		return *key
	}
	return key
}

func newReadCall(ctx context.Context, lookups []*Lookup) call {
	args := append(make([]any, 0, 1+len(lookups)), "mget")
	if len(lookups) == 1 {
		args[0] = "getex" // a GET that a replica rejects
	}
	for i, s := range lookups {
		args = append(args, newKeyArg(i, &s.Key))
	}
	return call{cmd: redis.NewCmd(ctx, args...), lookups: lookups}
}

func newClaimCall(ctx context.Context, lookups []*Lookup, token string) call {
	args := append(make([]any, 0, 5+len(lookups)), "evalsha", claimHash, len(lookups))
	for i, s := range lookups {
		args = append(args, newKeyArg(i, &s.Key))
	}
	args = append(args, token, tokenTTL.Milliseconds())
	if slices.ContainsFunc(lookups, func(s *Lookup) bool { return s.Overwrite }) {
		for _, s := range lookups {
			if s.Overwrite {
				args = append(args, "="+s.OverwriteID)
			} else {
				args = append(args, "")
			}
		}
	}
	return call{cmd: redis.NewCmd(ctx, args...), source: claimSource, lookups: lookups, token: token}
}

func newSwapCall(ctx context.Context, swaps []*operation) call {
	args := append(make([]any, 0, 3+4*len(swaps)), "evalsha", swapHash, len(swaps))
	for i, o := range swaps {
		args = append(args, newKeyArg(i, &o.key))
	}
	for _, o := range swaps {
		args = append(args, &o.id, o.value, int64((o.ttl+time.Millisecond-1)/time.Millisecond))
	}
	return call{cmd: redis.NewCmd(ctx, args...), source: swapSource}
}
