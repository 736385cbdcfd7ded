package coherence

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/redisconn"
)

var scriptHash = redis.NewScript(protocol.Script).Hash()

// deleteWait is how long an append's reply waits for the deletion of its entries on other shards, which only frees space.
const deleteWait = 10 * time.Millisecond

// environment implements protocol.Environment. The machine calls it under Node.mu.
type environment Node

// runLocked runs a callback of the machine's.
func (n *Node) runLocked(callback func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.isClosed {
		callback()
	}
}

// tick yields first. Go runs a timer's goroutine ahead of others, so on a saturated node it would
// seem to be on time while the goroutines that talk to Redis wait for a processor.
func (n *Node) tick() {
	runtime.Gosched()
	n.runLocked(n.machine.Tick)
}

func (*environment) Now() time.Time                 { return time.Now() }
func (*environment) Random() uint64                 { return rand.Uint64() }
func (e *environment) SetTimer(delay time.Duration) { e.timer.Reset(delay) }

func (e *environment) Compute(work, done func()) {
	e.workers.Start(func() {
		work()
		(*Node)(e).runLocked(done)
	})
}

func (e *environment) Query(statements func(context.Context, protocol.Witness) error, done func(error)) (cancel func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	e.workers.Start(func() {
		defer cancel()
		err := statements(ctx, e.witness)
		(*Node)(e).runLocked(func() { done(err) })
	})
	return cancel
}

func (e *environment) Survey(done func(protocol.Route, error)) (cancel func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	e.workers.Start(func() {
		defer cancel()
		shard, whole, err := e.Redis.SurveyShard(ctx, e.controlKey)
		e.isEveryShardUp.Store(whole)
		(*Node)(e).runLocked(func() {
			e.events.recordSurvey(err == nil && !whole, time.Now())
			done(shard, err)
		})
	})
	return cancel
}

func (e *environment) Call(call protocol.Call, done func([]string, error)) {
	e.workers.Start(func() {
		reply, err := e.runScript(call)
		(*Node)(e).runLocked(func() { done(reply, err) })
	})
}

func (e *environment) runScript(call protocol.Call) ([]string, error) {
	shard := call.Route.(*redisconn.Shard)
	deletions := e.newDeletions(call.Invalidated, e.Redis.IsSharded())
	if shard.Link.Cluster && len(deletions) > 0 {
		defer e.startDeleting(shard.Link, deletions)()
		deletions = nil
	}
	args := append(make([]any, 0, 4+len(call.Args)), "evalsha", scriptHash, 1, e.controlKey)
	for index := range call.Args {
		args = append(args, &call.Args[index])
	}
	command := redis.NewStringSliceCmd(e.ctx, args...)
	err := shard.Process(e.ctx, command, deletions...)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		args[0], args[1] = "eval", protocol.Script
		command = redis.NewStringSliceCmd(e.ctx, args...)
		err = shard.Process(e.ctx, command)
	}
	if err != nil {
		return nil, fmt.Errorf("invalidation log, %s: %w", call.Args[0], err)
	}
	return command.Val(), nil
}

// newDeletions returns the commands that delete the entries of invalidated keys: one for all, or on a sharded server one for each.
func (e *environment) newDeletions(changes []protocol.Change, isSharded bool) (commands []redis.Cmder) {
	var keys []any
	for _, change := range changes {
		if change.Kind == protocol.Keys {
			prefix := EntryPrefix(e.Namespace, change.Cache)
			for _, key := range change.Items {
				keys = append(keys, prefix+key)
			}
		}
	}
	if !isSharded && len(keys) > 0 {
		return []redis.Cmder{redis.NewIntCmd(e.ctx, append([]any{"del"}, keys...)...)}
	}
	for _, key := range keys {
		commands = append(commands, redis.NewIntCmd(e.ctx, "del", key))
	}
	return commands
}

func (e *environment) startDeleting(link *redisconn.Link, deletions []redis.Cmder) (wait func()) {
	finished := make(chan struct{})
	e.workers.Start(func() {
		defer close(finished)
		pipe := link.Redis.Pipeline()
		_ = pipe.BatchProcess(e.ctx, deletions...)
		_, _ = pipe.Exec(e.ctx) // an entry that stays is invalid by its watermark
	})
	return func() {
		if e.isEveryShardUp.Load() {
			select {
			case <-finished:
			case <-time.After(max(deleteWait, e.MinTimeout)):
			}
		}
	}
}

func (e *environment) Subscribe(route protocol.Route, subscriber protocol.Subscriber) (cancel func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	e.workers.Start(func() {
		err := e.receiveMessages(ctx, route.(*redisconn.Shard), subscriber)
		(*Node)(e).runLocked(func() { subscriber.Ended(fmt.Errorf("subscribing to %s: %w", e.channel, err)) })
	})
	return cancel
}

func (e *environment) receiveMessages(ctx context.Context, shard *redisconn.Shard, subscriber protocol.Subscriber) error {
	subscription := shard.Subscribe(ctx, e.channel)
	unsubscribe := func() { _ = subscription.Close() }
	defer unsubscribe()
	defer context.AfterFunc(ctx, unsubscribe)()
	for {
		event, err := subscription.Receive(ctx)
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case *redis.Subscription:
			(*Node)(e).runLocked(subscriber.Ready)
		case *redis.Message:
			(*Node)(e).runLocked(func() { subscriber.Message(event.Payload) })
		}
	}
}
