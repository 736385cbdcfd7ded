package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

var (
	// ErrHeld is returned by TryLock when another holds or awaits the lock.
	ErrHeld = errors.New("lock: held by another")
	// ErrLost means that a lock could not be renewed in time, or that Redis forgot it.
	ErrLost = errors.New("lock: lost")
	// ErrReleased is the cause of a lock's context after Unlock, and the error
	// of a second Unlock.
	ErrReleased = errors.New("lock: already released")
)

const maxName = 1024

// A Locker takes locks by name. It is safe for concurrent use, and a process
// needs only one.
type Locker struct {
	node     string // begins this Locker's tickets
	registry *registry
	listener *data.Listener
	ctx      context.Context // ends with Close
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu    sync.Mutex
	lines map[string]*line
}

// New returns a Locker, which must be closed before c is. It refuses a Redis
// whose maxmemory-policy may evict any key.
func New(ctx context.Context, c *larder.Client) (*Locker, error) {
	server, err := data.Open(ctx, c, data.Persistent)
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	r, err := openRegistry(ctx, server)
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	l := &Locker{node: rand.Text()[:16], registry: r, lines: map[string]*line{}}
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.listener = server.Listen(r.key, wakeups{l}, r.channels+l.node)
	return l, nil
}

// Lock waits for the named lock until ctx ends, through any outage of Redis.
// Processes take turns in the order in which they asked, and so do the
// goroutines of each. Locks are not reentrant.
//
// ctx bounds only the wait. The lock is held until Unlock is called.
func (l *Locker) Lock(ctx context.Context, name string) (*Lock, error) {
	return l.acquire(ctx, name, false)
}

// TryLock takes the named lock if nobody holds or awaits it, and otherwise
// returns ErrHeld. It fails if Redis does not answer. Like Lock, it waits while
// a server that has lost its state outlasts the old holders.
func (l *Locker) TryLock(ctx context.Context, name string) (*Lock, error) {
	return l.acquire(ctx, name, true)
}

// Do waits for the named lock, runs work, and releases the lock, even if work
// panics. work's context ends when ctx does or the lock is lost. If it was lost
// before work returned, the error matches ErrLost.
func (l *Locker) Do(ctx context.Context, name string, work func(ctx context.Context, token int64) error) (err error) {
	held, err := l.Lock(ctx, name)
	if err != nil {
		return err
	}
	defer func() {
		// Any other failure only means that the lock is freed by its lease.
		if lost := held.Unlock(context.WithoutCancel(ctx)); errors.Is(lost, ErrLost) {
			err = errors.Join(err, lost)
		}
	}()
	workCtx, cancel := held.lease.Context(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	return work(workCtx, held.token)
}

// Close fails all waiters with larder.ErrClosed, and ends the context of each
// lock still held. Such a lock is not released, since its holder may still be
// winding down: it passes on when its lease runs out.
func (l *Locker) Close() error {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.running.Wait()
	l.listener.Close()
	l.registry.close()
	return nil
}

func (l *Locker) acquire(ctx context.Context, name string, try bool) (*Lock, error) {
	if name == "" || len(name) > maxName {
		return nil, fmt.Errorf("lock: a name must have 1 to %d bytes, not %d", maxName, len(name))
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := &waiter{ctx: ctx, try: try, answered: make(chan struct{})}
	ln, err := l.join(name, w)
	if err != nil {
		return nil, err
	}
	select {
	case <-w.answered:
		return w.lock, w.err
	case <-ctx.Done():
		return ln.withdraw(w)
	}
}

func (l *Locker) join(name string, w *waiter) (*line, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil, larder.ErrClosed
	}
	ln := l.lines[name]
	if ln == nil {
		ln = &line{locker: l, name: name, wake: data.NewSignal()}
		l.lines[name] = ln
		l.running.Go(ln.run)
	} else if w.try && (ln.held || ln.waiters.Len() > 0) {
		return nil, ErrHeld
	}
	w.place = ln.waiters.PushBack(w)
	return ln, nil
}

// wakeups hears that it is this Locker's turn. A line also asks every so often,
// so a missed message costs time and nothing else.
type wakeups struct{ *Locker }

func (l wakeups) Heard(m *redis.Message) {
	serial, rest, _ := strings.Cut(m.Payload, " ")
	token, name, _ := strings.Cut(rest, " ")
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln := l.lines[name]; ln != nil {
		// What is not a number is 0, and grants nothing.
		ln.passed.serial, _ = strconv.ParseInt(serial, 10, 64)
		ln.passed.token, _ = strconv.ParseInt(token, 10, 64)
		ln.wake.Raise()
	}
}

func (l wakeups) Connected() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range l.lines {
		ln.wake.Raise()
	}
}

func (l wakeups) ClientClosed() { l.Connected() }

// A Lock is one holding of a named lock.
type Lock struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	lease  *data.Lease
	token  int64

	spent    atomic.Bool
	unlocked chan struct{}
	released chan error // how the line got on with passing the lock on
}

// Context ends before the lock can pass to another, with ErrLost, ErrReleased
// or larder.ErrClosed as its cause. It has the values of the context that took
// the lock.
func (k *Lock) Context() context.Context { return k.ctx }

// Token is a fencing token: higher than that of every earlier holder of this
// name, and below 2^53. A resource that refuses a token lower than the highest
// that it has seen is safe from a holder that was paused.
func (k *Lock) Token() int64 { return k.token }

// Unlock ends the lock's context and passes the lock on. It returns ErrLost if
// the lock had been lost, and never disturbs a later holder. If ctx ends first,
// the lock is released all the same; if Redis does not answer, its lease runs out.
func (k *Lock) Unlock(ctx context.Context) error {
	if k.spent.Swap(true) {
		return ErrReleased
	}
	k.lease.Valid()
	k.cancel(ErrReleased)
	close(k.unlocked)
	switch cause := context.Cause(k.ctx); {
	case errors.Is(cause, larder.ErrClosed):
		return fmt.Errorf("%w: %w", ErrLost, cause)
	case errors.Is(cause, ErrLost):
		return ErrLost
	}
	select {
	case err := <-k.released:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
