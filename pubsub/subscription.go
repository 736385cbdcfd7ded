package pubsub

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

var (
	// ErrMissed stands where messages may be missing, because the connection was
	// lost or the subscriber fell behind. The subscription is working again by
	// then, so state that is loaded afresh now misses nothing.
	ErrMissed = errors.New("pubsub: messages may have been missed")
	// ErrUnreadable stands for one message that is not JSON of the topic's type.
	ErrUnreadable = errors.New("pubsub: unreadable message")
)

// A Message is a published value.
type Message[T any] struct {
	Channel string
	Value   T
}

// A Subscription holds messages until they are received. Past 8 MiB it drops
// the oldest, so a slow subscriber holds up nobody else.
type Subscription[T any] struct {
	topic    *Topic[T]
	hub      *hub
	subjects []data.Subject
	inbox    *inbox
	closing  sync.Once
}

// Receive waits for the next message. The subscription goes on after ErrMissed,
// ErrUnreadable and ctx's error; once it or the client is closed, the error is
// larder.ErrClosed. Of concurrent callers, one gets each message.
func (s *Subscription[T]) Receive(ctx context.Context) (Message[T], error) {
	m, err := s.inbox.take(ctx)
	if err != nil {
		return Message[T]{}, err
	}
	channel := strings.TrimPrefix(m.Channel, s.topic.prefix)
	value, err := data.Unmarshal[T](m.Payload)
	if err != nil {
		return Message[T]{Channel: channel}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return Message[T]{Channel: channel, Value: value}, nil
}

// Close ends the subscription, and discards what it holds.
func (s *Subscription[T]) Close() error {
	s.closing.Do(func() {
		s.inbox.close()
		s.hub.remove(s.inbox, s.subjects)
		s.hub.listener.Remove(s.subjects)
		s.topic.leaveHub()
	})
	return nil
}

const inboxBytes = 8 << 20

// gap marks the place in an inbox where the connection was replaced.
var gap = &redis.Message{}

type inbox struct {
	ready data.Signal

	mu       sync.Mutex
	messages []*redis.Message
	bytes    int
	dropped  bool // some that came before the first
	closed   bool
}

func size(m *redis.Message) int { return 96 + len(m.Channel) + len(m.Pattern) + len(m.Payload) }

func (in *inbox) put(m *redis.Message) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if n := len(in.messages); in.closed || m == gap && n > 0 && in.messages[n-1] == gap {
		return
	}
	in.messages = append(in.messages, m)
	for in.bytes += size(m); in.bytes > inboxBytes; {
		in.pop()
		in.dropped = true
	}
	in.ready.Raise()
}

func (in *inbox) pop() *redis.Message {
	m := in.messages[0]
	in.messages[0] = nil
	in.messages = in.messages[1:]
	in.bytes -= size(m)
	return m
}

func (in *inbox) take(ctx context.Context) (*redis.Message, error) {
	defer in.ready.Raise() // another caller may be waiting too
	for ctx.Err() == nil {
		if m, err := in.poll(); m == gap {
			return nil, ErrMissed
		} else if m != nil || err != nil {
			return m, err
		}
		select {
		case <-in.ready:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// poll returns nothing if the inbox is empty.
func (in *inbox) poll() (*redis.Message, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
		return nil, larder.ErrClosed
	case in.dropped:
		in.dropped = false
		return gap, nil
	case len(in.messages) > 0:
		return in.pop(), nil
	}
	return nil, nil
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.messages = true, nil
	in.ready.Raise()
}
