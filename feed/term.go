package feed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/sql/catalog"
)

// recheck is how often a worker makes sure that the server is still set up, and still the primary.
// That keeps its lock alive too, so it is well below lockTimeout.
const recheck = time.Second

var untilVisible = backoff.Policy{Min: 200 * time.Microsecond, Max: 50 * time.Millisecond}

// term is one connection's time as a standby and then as the worker. Any failure ends it,
// and the next one's first invalidation makes up for what it left undone.
type term struct {
	*feed
	query    catalog.Querier
	session  *catalog.Session
	audience string
	inbox    inbox
	working  bool

	checked     time.Time
	fingerprint string
	restUntil   time.Time // no fingerprint is taken before then
}

func (t *term) check(ctx context.Context) (err error) {
	if t.session, err = catalog.Probe(ctx, t.query, t.server.engine()); err != nil {
		return err
	}
	if refusal := t.session.Refusal; refusal.NotPrimary {
		return fmt.Errorf("%s: %s", refusal.Cause, refusal.Remedy)
	}
	t.checked = time.Now()
	return t.server.check(ctx, t.query, t.session)
}

// work follows the log until something fails.
func (t *term) work(ctx context.Context) error {
	t.inbox.ready = make(chan struct{}, 1)
	follow, err := t.server.begin(ctx, t.query, t.session)
	if err != nil {
		return err
	}
	// After the starting point is fixed, so that the log holds any schema change that the catalog lacks.
	if err := t.readCatalog(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var reader sync.WaitGroup
	reader.Go(func() { stop(fmt.Errorf("following the log: %w", follow(ctx, &t.inbox))) })
	stop(t.invalidateAsPosted(ctx))
	reader.Wait()
	if t.working {
		t.setWorking(false)
	}
	return context.Cause(ctx)
}

func (t *term) setWorking(working bool) {
	t.working = working
	if t.options.OnWorking != nil {
		t.options.OnWorking(working)
	}
}

func (t *term) invalidateAsPosted(ctx context.Context) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-t.inbox.ready:
			err = t.invalidate(ctx, t.inbox.take())
		case <-ticker.C:
			err = t.stillWorker(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// stillWorker fails if this feed should give up its lock.
func (t *term) stillWorker(ctx context.Context) error {
	if audience, err := t.feed.audience(ctx); err != nil {
		return err
	} else if audience != t.audience {
		return errors.New("the feeds must agree on a worker again, since Redis has lost its data")
	}
	if time.Since(t.checked) > recheck {
		if err := t.check(ctx); err != nil {
			return err
		}
	}
	return t.invalidate(ctx, batch{suspect: true})
}

func (t *term) invalidate(ctx context.Context, b batch) error {
	// Were a node to load before the commit shows, it would cache the old row after its invalidation.
	for attempt := 0; len(b.commits) > 0; attempt++ {
		visible, err := t.server.visible(ctx, t.query, b.commits)
		if err != nil {
			return fmt.Errorf("waiting for a commit to show: %w", err)
		}
		if visible {
			break
		}
		if err := untilVisible.Wait(ctx, attempt); err != nil {
			return err
		}
	}
	if err := t.followSchema(ctx, &b); err != nil {
		return err
	}
	if b.Empty() {
		return nil
	}
	if err := t.client.InvalidateTags(ctx, b.Tags()...); err != nil {
		t.closed = errors.Is(err, larder.ErrClosed)
		return fmt.Errorf("invalidating: %w", err)
	}
	if b.started {
		t.started, t.failures = true, 0
		t.client.Logger().InfoContext(ctx, "feed: working", "database", t.session.Database)
		t.setWorking(true)
	}
	return nil
}

// followSchema reads the catalog again if it has changed, and widens b to match.
func (t *term) followSchema(ctx context.Context, b *batch) error {
	if b.suspect && !b.schema && time.Now().After(t.restUntil) {
		start := time.Now()
		fingerprint, err := t.server.fingerprint(ctx, t.query)
		if err != nil {
			return fmt.Errorf("looking for schema changes: %w", err)
		}
		// However large the schema, watching it takes a small part of one connection's time.
		t.restUntil = time.Now().Add(min(20*time.Since(start), lockTimeout))
		b.schema = fingerprint != t.fingerprint
	}
	old := t.inbox.catalog.Load()
	if b.schema {
		if err := t.readCatalog(ctx); err != nil {
			return err
		}
	}
	cat := t.inbox.catalog.Load()
	if b.schema || b.started {
		b.Schema(old)
		b.Schema(cat)
	} else if b.catalog != nil && b.catalog != cat { // its rows were read by a catalog that was out of date
		b.Everything(cat)
	}
	return nil
}

func (t *term) readCatalog(ctx context.Context) (err error) {
	// The fingerprint comes first, so that a change between the two is noticed next time.
	if t.fingerprint, err = t.server.fingerprint(ctx, t.query); err != nil {
		return fmt.Errorf("looking for schema changes: %w", err)
	}
	cat, err := catalog.Outline(ctx, t.query, t.session, nil) // the log shows what views and rules do
	if err == nil {
		t.inbox.catalog.Store(cat)
	}
	return err
}
