// Package pubsub sends typed messages to whoever is listening now, on any node.
//
// Nothing is stored: for work that must not be lost, use package queue. A
// subscriber gets each publisher's messages in order, and [ErrMissed] wherever
// some may be missing.
//
// Each second, a topic's connection checks that it receives a message published through the current
// primary. If that takes over 3 s, the connection breaks, or its server is no longer the primary,
// it is replaced, and every subscriber gets ErrMissed. During an outage Receive waits. Publish goes
// through the primary or fails, even if a DNS name has moved under open connections. In a cluster,
// a topic uses the primary of its slot.
//
// # Stored format, version 1
//
// A message is plain JSON, on the channel larder:pubsub:{<topic>}:<channel>. Each subscribing
// connection, of the other data packages too, also has a private channel,
// larder:echo:{<tag>}:<random>. testdata/format1.json is a sample.
package pubsub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

const (
	maxMessage = 1 << 20
	maxChannel = 1024
)

// A Topic is a named group of channels that carry one type, as JSON. It is safe
// for concurrent use. Its subscriptions share one connection, which is open
// while there are any.
type Topic[T any] struct {
	server *data.Server
	name   string
	prefix string // of its channels in Redis

	mu    sync.Mutex
	hub   *hub
	users int
}

// New returns the topic of the given name. It refuses a type that JSON cannot hold.
func New[T any](c *larder.Client, name string) (*Topic[T], error) {
	server, err := data.Connect(c)
	if err = errors.Join(err, data.CheckName(name), data.CheckType[T]()); err != nil {
		return nil, fmt.Errorf("pubsub: %w", err)
	}
	return &Topic[T]{server: server, name: name, prefix: server.Channel("pubsub:{" + name + "}:")}, nil
}

// Publish sends value, of at most 1 MiB as JSON, to the channel's subscribers.
// It is never repeated: after an error, they may or may not get it.
func (t *Topic[T]) Publish(ctx context.Context, channel string, value T) error {
	text, err := data.Marshal(value)
	if len(text) > maxMessage {
		err = fmt.Errorf("the message has %d bytes, and the limit is %d", len(text), maxMessage)
	}
	if err = errors.Join(err, checkChannel(channel)); err == nil {
		_, err = t.server.Publish(ctx, t.prefix+channel, text)
	}
	if err != nil {
		return fmt.Errorf("pubsub: %w", err)
	}
	return nil
}

// Subscribe listens to channels, from when it returns until the subscription is
// closed. ctx bounds only this call.
func (t *Topic[T]) Subscribe(ctx context.Context, channels ...string) (*Subscription[T], error) {
	return t.subscribe(ctx, t.prefix, channels, false)
}

var literal = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// SubscribePattern is Subscribe for the topic's channels that match Redis glob
// patterns, such as "room.*". A message comes once for each pattern it matches.
func (t *Topic[T]) SubscribePattern(ctx context.Context, patterns ...string) (*Subscription[T], error) {
	return t.subscribe(ctx, literal.Replace(t.prefix), patterns, true)
}

func checkChannel(name string) error {
	if name == "" || len(name) > maxChannel {
		return fmt.Errorf("a channel or pattern must have 1 to %d bytes, not %d", maxChannel, len(name))
	}
	return nil
}

func (t *Topic[T]) subscribe(ctx context.Context, prefix string, names []string, pattern bool) (*Subscription[T], error) {
	if len(names) == 0 {
		return nil, errors.New("pubsub: no channel or pattern to subscribe to")
	}
	s := &Subscription[T]{topic: t, inbox: &inbox{ready: data.NewSignal()}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if err := checkChannel(name); err != nil {
			return nil, fmt.Errorf("pubsub: %w", err)
		}
		s.subjects = append(s.subjects, data.Subject{Name: prefix + name, Pattern: pattern})
	}
	s.hub = t.joinHub()
	if err := s.hub.listener.Add(ctx, s.subjects); err != nil {
		t.leaveHub()
		return nil, fmt.Errorf("pubsub: subscribing: %w", err)
	}
	s.hub.add(s.inbox, s.subjects)
	return s, nil
}

func (t *Topic[T]) joinHub() *hub {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users++; t.hub == nil {
		t.hub = &hub{inboxes: map[data.Subject]map[*inbox]struct{}{}}
		t.hub.listener = t.server.Listen(t.name, t.hub)
	}
	return t.hub
}

func (t *Topic[T]) leaveHub() {
	t.mu.Lock()
	t.users--
	h, last := t.hub, t.users == 0
	if last {
		t.hub = nil
	}
	t.mu.Unlock()
	if last {
		h.listener.Close()
	}
}

// A hub copies what one connection hears into the inboxes that want it.
type hub struct {
	listener *data.Listener

	mu      sync.Mutex
	inboxes map[data.Subject]map[*inbox]struct{}
	closed  bool
}

func (h *hub) add(in *inbox, subjects []data.Subject) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		in.close()
	}
	for _, s := range subjects {
		if h.inboxes[s] == nil {
			h.inboxes[s] = map[*inbox]struct{}{}
		}
		h.inboxes[s][in] = struct{}{}
	}
}

func (h *hub) remove(in *inbox, subjects []data.Subject) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range subjects {
		if delete(h.inboxes[s], in); len(h.inboxes[s]) == 0 {
			delete(h.inboxes, s)
		}
	}
}

func (h *hub) Heard(m *redis.Message) {
	subject := data.Subject{Name: m.Channel}
	if m.Pattern != "" {
		subject = data.Subject{Name: m.Pattern, Pattern: true}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for in := range h.inboxes[subject] {
		in.put(m)
	}
}

func (h *hub) Connected() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, inboxes := range h.inboxes {
		for in := range inboxes {
			in.put(gap)
		}
	}
}

func (h *hub) ClientClosed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for _, inboxes := range h.inboxes {
		for in := range inboxes {
			in.close()
		}
	}
}
