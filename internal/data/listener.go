package data

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
)

const (
	echoEvery   = time.Second
	echoTimeout = 3 * time.Second // or longer, by the measured round trip
)

var (
	errDeaf  = errors.New("the subscription no longer hears the primary")
	errMoved = errors.New("the subscription is connected to a server that is no longer the primary")
)

// A Subject is a channel or a pattern.
type Subject struct {
	Name    string
	Pattern bool
}

// A Handler is told what a Listener hears, in order, by one goroutine at a
// time. It must not block.
type Handler interface {
	// Heard delivers a message.
	Heard(*redis.Message)
	// Connected says that every subject is subscribed on a new connection.
	// Whatever was published before may have been missed.
	Connected()
	// ClientClosed says that nothing more will come.
	ClientClosed()
}

// A Listener keeps subjects subscribed on one connection, and replaces that
// when it breaks or stops hearing what is published on the current primary.
type Listener struct {
	server  *Server
	handler Handler
	echo    string // a private channel, to prove that messages get through
	changed Signal
	stop    context.CancelFunc
	ended   chan struct{}

	mu       sync.Mutex
	users    map[Subject]int
	unsent   map[Subject]struct{} // added or removed since the connection was told
	version  int                  // counts changes
	awaiting map[int]chan error   // Add calls, by the version that they made
	closed   bool
}

// Listen starts a listener on the given channels, without waiting for it to
// connect. In a cluster it connects to the primary of the hash tag.
func (s *Server) Listen(tag string, h Handler, channels ...string) *Listener {
	ctx, stop := context.WithCancel(context.Background())
	l := &Listener{
		server: s, handler: h, echo: s.Channel("echo:{" + tag + "}:" + rand.Text()),
		changed: NewSignal(), stop: stop, ended: make(chan struct{}),
		users: map[Subject]int{}, unsent: map[Subject]struct{}{}, awaiting: map[int]chan error{},
	}
	for _, name := range channels {
		l.users[Subject{Name: name}]++
	}
	go l.run(ctx)
	return l
}

// Add returns once Redis has the subjects. If it fails, they are not added.
func (l *Listener) Add(ctx context.Context, subjects []Subject) error {
	answer := make(chan error, 1)
	l.change(subjects, +1, answer)
	var err error
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		l.Remove(subjects)
	}
	return err
}

// Remove undoes one Add.
func (l *Listener) Remove(subjects []Subject) { l.change(subjects, -1, nil) }

// Close returns when the handler will not be called again.
func (l *Listener) Close() {
	l.stop()
	<-l.ended
}

func (l *Listener) change(subjects []Subject, by int, answer chan error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range subjects {
		l.unsent[s] = struct{}{}
		if l.users[s] += by; l.users[s] == 0 {
			delete(l.users, s)
		}
	}
	l.version++
	switch {
	case answer == nil:
	case l.closed:
		answer <- larder.ErrClosed
	default:
		l.awaiting[l.version] = answer
	}
	l.changed.Raise()
}

// answer ends the Add calls up to a version, or all of them if err is set.
func (l *Listener) answer(version int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = l.closed || errors.Is(err, larder.ErrClosed)
	for v, answer := range l.awaiting {
		if v <= version || err != nil {
			answer <- err
			delete(l.awaiting, v)
		}
	}
}

func (l *Listener) run(ctx context.Context) {
	defer close(l.ended)
	defer l.answer(0, larder.ErrClosed)
	for failures := 0; ; failures++ {
		c := &connection{Listener: l, pubsub: l.server.Redis.Subscribe(ctx), echoed: NewSignal(), subscribed: NewSignal()}
		err := c.serve(ctx)
		if ctx.Err() != nil {
			return
		}
		if err = l.server.Explain(ctx, err); errors.Is(err, larder.ErrClosed) {
			l.handler.ClientClosed()
			return
		}
		l.answer(0, err)
		if c.connected {
			failures = 0
		}
		if failures == 0 {
			l.server.Log.Warn("larder: subscription lost, reconnecting", "error", err)
		}
		if Retry.Wait(ctx, failures) != nil {
			return
		}
	}
}

// A connection is given up at its first error. go-redis would mend it, but
// without saying when every subject is subscribed again.
type connection struct {
	*Listener
	pubsub     *redis.PubSub
	home       redis.UniversalClient // the primary that it was made for
	echoed     Signal
	subscribed Signal // raised once, when the echo channel is subscribed
	connected  bool   // written by read
	counted    bool   // PUBLISH has counted this subscription, which a proxy may never do
}

func (c *connection) serve(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer func() { _ = c.pubsub.Close() }()
	defer fail(nil)

	// The first channel decides which node of a cluster is dialled.
	dial, cancel := c.server.WithTimeout(ctx)
	var err error
	if c.home, err = c.server.Primary(dial, c.echo); err == nil {
		err = c.pubsub.Subscribe(dial, c.echo)
	}
	cancel()
	if err != nil {
		return err
	}
	reader.Go(func() { fail(c.read(ctx)) })
	c.mu.Lock()
	clear(c.unsent)
	for s := range c.users {
		c.unsent[s] = struct{}{}
	}
	c.mu.Unlock()
	c.changed.Raise()

	tick := time.NewTicker(echoEvery)
	defer tick.Stop()
	for waited := 0; err == nil; {
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-c.changed:
			err = c.sendChanges(ctx)
		case <-c.subscribed:
			err = c.sendEcho(ctx)
		case <-c.echoed:
			waited = 0
		case <-tick.C:
			if waited++; waited == 1 {
				err = c.sendEcho(ctx)
			} else if time.Duration(waited)*echoEvery > c.server.ScaleTimeout(echoTimeout) {
				err = errDeaf
			}
		}
	}
	return err
}

// sendEcho publishes as anybody else would. A PING would be answered by a
// primary that has been replaced, too.
func (c *connection) sendEcho(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.server.ScaleTimeout(echoTimeout))
	defer cancel()
	// In a cluster the echo reaches any node, but over links that drop messages unnoticed.
	if node, err := c.server.Primary(ctx, c.echo); err == nil && node != c.home {
		return errMoved
	}
	// It also reaches a demoted primary, but not while that resynchronizes.
	subscriberCount, err := c.server.Publish(ctx, c.echo, "")
	if err == nil && c.counted && subscriberCount == 0 {
		return errMoved
	}
	c.counted = subscriberCount > 0
	return err
}

// sendChanges ends with a PING that carries the version. Redis answers in
// order, so the PONG confirms all that came before.
func (c *connection) sendChanges(ctx context.Context) error {
	c.mu.Lock()
	version := c.version
	var on, off, patternsOn, patternsOff []string
	for s := range c.unsent {
		switch wanted := c.users[s] > 0; {
		case wanted && s.Pattern:
			patternsOn = append(patternsOn, s.Name)
		case wanted:
			on = append(on, s.Name)
		case s.Pattern:
			patternsOff = append(patternsOff, s.Name)
		default:
			off = append(off, s.Name)
		}
	}
	clear(c.unsent)
	c.mu.Unlock()

	ctx, cancel := c.server.WithTimeout(ctx)
	defer cancel()
	var err error
	send := func(command func(context.Context, ...string) error, names []string) {
		if err == nil && len(names) > 0 {
			err = command(ctx, names...)
		}
	}
	send(c.pubsub.Subscribe, on)
	send(c.pubsub.PSubscribe, patternsOn)
	send(c.pubsub.Unsubscribe, off)
	send(c.pubsub.PUnsubscribe, patternsOff)
	send(c.pubsub.Ping, []string{strconv.Itoa(version)})
	return err
}

func (c *connection) read(ctx context.Context) error {
	for {
		reply, err := c.pubsub.Receive(ctx)
		if err != nil {
			return err
		}
		switch reply := reply.(type) {
		case *redis.Message:
			if reply.Channel == c.echo {
				c.echoed.Raise()
			} else {
				c.handler.Heard(reply)
			}
		case *redis.Pong:
			if !c.connected {
				c.connected = true
				c.subscribed.Raise()
				c.handler.Connected()
			}
			version, _ := strconv.Atoi(reply.Payload)
			c.answer(version, nil)
		}
	}
}

// A Signal wakes one goroutine. Raised while that is busy, it stays raised.
// As a Handler it is raised by everything.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Heard raises s.
func (s Signal) Heard(*redis.Message) { s.Raise() }

// Connected raises s.
func (s Signal) Connected() { s.Raise() }

// ClientClosed raises s.
func (s Signal) ClientClosed() { s.Raise() }
