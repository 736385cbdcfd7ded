package queue

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

// ErrNotReplicated means that the primary has the messages, and will deliver
// them unless it fails, but too few replicas confirmed them within a second.
var ErrNotReplicated = errors.New("queue: not confirmed by enough replicas")

const (
	maxMessage = 1 << 20
	maxSend    = 16 << 20
	// Lua hashes every byte that a script is given. From this many, that takes
	// longer than waking consumers with a second call.
	bulky = 32 << 10
)

//go:embed send.lua
var sendSource string

var sendScript = data.NewScript(sendSource)

// Options configures the sending side of a queue.
type Options struct {
	// Replicas is how many replicas must have a message before Send returns nil.
	// The default, 0, is every replica that is in sync, or was in the last 10 s.
	// With NoReplicas, Send waits for none.
	Replicas int
}

// A Queue holds messages of type T, as JSON. It is safe for concurrent use.
type Queue[T any] struct {
	place
	replicas       int
	replicaCounter replicaCounter
	batcher        *data.Batcher[[]string] // of the envelopes of each Send
	closed         atomic.Bool
}

// A place is where a queue is kept, whatever its type.
type place struct {
	server  *data.Server
	name    string
	keys    []string // in the order of exchange.lua
	channel string
}

func locate(server *data.Server, name string) place {
	p := place{server: server, name: name, channel: server.QueueChannel(name)}
	for _, part := range []string{"ready", "active", "delayed", "dead", "letters", "workers", "calls", "keys"} {
		p.keys = append(p.keys, server.QueueKey(name, part))
	}
	return p
}

func (p place) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue %s: %w", p.name, err)
}

// New returns the named queue, which must be closed before c is. It refuses a
// type that JSON cannot hold, and a Redis whose maxmemory-policy may evict any key.
func New[T any](ctx context.Context, c *larder.Client, name string, o Options) (*Queue[T], error) {
	if o.Replicas < NoReplicas {
		return nil, fmt.Errorf("queue: Options.Replicas is %d, and must be 0 or more, or NoReplicas", o.Replicas)
	}
	if err := errors.Join(data.CheckName(name), data.CheckType[T]()); err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	server, err := data.Open(ctx, c, data.Persistent)
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	q := &Queue[T]{place: locate(server, name), replicas: o.Replicas}
	if err := server.ListQueue(ctx, name); err != nil {
		return nil, q.wrap(err)
	}
	q.batcher = data.NewBatcher(server, maxMessage, q.push)
	return q, nil
}

// Close waits for the sends under way, and fails later ones with
// larder.ErrClosed. Consumers are stopped by their contexts.
func (q *Queue[T]) Close() error {
	q.closed.Store(true)
	q.batcher.Close()
	return nil
}

// Send appends messages, all or none. As JSON, each may have 1 MiB, and all
// together 16 MiB. Concurrent calls share a round trip.
//
// Send never repeats itself. After a network error or the end of ctx, the
// messages may or may not be in the queue, and sending again may double them.
func (q *Queue[T]) Send(ctx context.Context, bodies ...T) error {
	envelopes, size := make([]string, len(bodies)), 0
	for i, body := range bodies {
		envelope, err := encodeMessage(rand.Text(), body)
		if err != nil {
			return q.wrap(err)
		}
		if size += len(envelope); size > maxSend {
			return q.wrap(fmt.Errorf("the messages of one Send have over %d bytes: send fewer at a time", maxSend))
		}
		envelopes[i] = envelope
	}
	if len(bodies) == 0 {
		return nil
	}
	return q.wrap(q.batcher.Do(ctx, envelopes, size))
}

// encodeMessage returns the envelope of a new message.
func encodeMessage[T any](id string, body T) (string, error) {
	text, err := data.Marshal(body)
	if err != nil {
		return "", err
	}
	if len(text) > maxMessage {
		return "", fmt.Errorf("a message has %d bytes, and the limit is %d", len(text), maxMessage)
	}
	return data.Envelope{ID: id, Body: text}.String(), nil
}

func (q *Queue[T]) checkOpen() error {
	if q.closed.Load() {
		return larder.ErrClosed
	}
	return nil
}

func (q *Queue[T]) push(ctx context.Context, sends [][]string) error {
	args, size := append(make([]any, 0, 1+len(sends)), q.channel), 0
	for _, envelopes := range sends {
		for i, envelope := range envelopes {
			args, size = append(args, &envelopes[i]), size+len(envelope)
		}
	}
	switch replicas, err := q.countRequiredReplicas(ctx); {
	case err != nil:
		return err
	case replicas > 0:
		return q.server.Replicate(ctx, sendScript, q.keys[:1], args, replicas, ErrNotReplicated).Err()
	case size < bulky:
		return q.server.Run(ctx, sendScript, q.keys[:1], args...).Err()
	}
	length, err := q.server.Do(ctx, append([]any{"rpush", q.keys[0]}, args[1:]...)...).Int()
	if length == len(args)-1 {
		_, _ = q.server.Publish(ctx, q.channel, "") // without it, consumers look within a second
	}
	return err
}
