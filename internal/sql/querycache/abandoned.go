package querycache

import (
	"context"
	"database/sql/driver"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	internalQueryTimeout = 5 * time.Second // for a query that no caller's context bounds
	minRescanInterval    = time.Second
)

var activityPollBackoff = backoff.Policy{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// abandonedWrites tracks the writes whose connection broke before their reply arrived, as it does when a context
// ends. The server may still commit such a write, long after its invalidation.
//
// Behind a pooler the write may run in any session, so each transaction that the server is running is a candidate,
// and the write is invalidated again whenever a candidate ends, or the connection's own session does. It may also
// still be in the pooler's queue, so the candidates are collected again each time its age doubles, up to the TTL.
type abandonedWrites struct {
	mu       sync.Mutex
	added    []*abandonedWrite // not yet taken by the watcher
	watching bool
	closed   bool
	cancel   context.CancelFunc
	watcher  sync.WaitGroup
}

type abandonedWrite struct {
	tags        []string
	abandonedAt time.Time
	connection  string          // its catalog.Session.Connection; "" once that session has ended
	candidates  map[string]bool // a subset of catalog.Activity.Running
	nextScan    time.Time
}

// needsActivity reports whether the server's activity must be read for w at time now.
func (w *abandonedWrite) needsActivity(now time.Time) bool {
	return w.connection != "" || len(w.candidates) > 0 || !now.Before(w.nextScan)
}

// update records the server's activity at time now, and reports whether w may have committed since the last call.
func (w *abandonedWrite) update(activity catalog.Activity, now time.Time) (mayHaveCommitted bool) {
	candidateCount := len(w.candidates)
	maps.DeleteFunc(w.candidates, func(id string, _ bool) bool { return !activity.Running[id] })
	mayHaveCommitted = len(w.candidates) < candidateCount
	if w.connection != "" && !activity.Connections[w.connection] {
		w.connection, mayHaveCommitted = "", true
	}
	if !now.Before(w.nextScan) {
		w.candidates, mayHaveCommitted = maps.Clone(activity.Running), true
		w.nextScan = now.Add(max(now.Sub(w.abandonedAt), minRescanInterval))
	}
	return mayHaveCommitted
}

// rejectionClasses are the SQLSTATE classes with which PostgreSQL itself rejects a statement.
// A pooler reports its own timeouts under others, and leaves the statement running.
var rejectionClasses = sqltext.WordSet("22 23 25 40 42 P0")

// isOutcomeUnknown reports whether the server may still be running the statement that failed with err.
func (c *Conn) isOutcomeUnknown(ctx context.Context, err error) bool {
	if err == nil || c.db.engine == sqltext.SQLite || errors.Is(err, driver.ErrBadConn) { // which means that it was not sent
		return false
	}
	if state := catalog.SQLState(err); len(state) == 5 && rejectionClasses[state[:2]] {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), internalQueryTimeout)
	defer cancel()
	return c.driver.IsBroken(ctx)
}

// watchAbandonedWrite arranges for tags to be invalidated whenever a write sent on connection may have committed.
func (d *Database) watchAbandonedWrite(connection string, tags []string) {
	a := &d.abandoned
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	a.added = append(a.added, &abandonedWrite{tags: tags, abandonedAt: time.Now(), connection: connection})
	if !a.watching {
		ctx, cancel := context.WithCancel(context.Background())
		a.watching, a.cancel = true, cancel
		a.watcher.Go(func() {
			defer cancel()
			d.runAbandonedWatcher(ctx)
		})
	}
}

// takeAdded appends the newly abandoned writes to writes. If the result is empty, the watcher must return.
func (a *abandonedWrites) takeAdded(writes []*abandonedWrite) []*abandonedWrite {
	a.mu.Lock()
	defer a.mu.Unlock()
	writes, a.added = append(writes, a.added...), nil
	a.watching = len(writes) > 0
	return writes
}

// runAbandonedWatcher runs until no write is left. When ctx ends it invalidates them all.
func (d *Database) runAbandonedWatcher(ctx context.Context) {
	monitor := activityMonitor{db: d}
	defer monitor.close()
	var writes []*abandonedWrite
	for attempt := 0; ; attempt++ {
		_ = activityPollBackoff.Wait(ctx, attempt) // ctx is checked below
		// Taken before the activity is read, which says nothing about later writes.
		if writes = d.abandoned.takeAdded(writes); len(writes) == 0 {
			return
		}
		var tags []string
		now := time.Now()
		if !slices.ContainsFunc(writes, func(w *abandonedWrite) bool { return w.needsActivity(now) }) {
			monitor.close()
		} else if activity, err := monitor.readActivity(ctx); err == nil {
			for _, w := range writes {
				if w.update(activity, now) {
					tags = append(tags, w.tags...)
				}
			}
		}
		writes = slices.DeleteFunc(writes, func(w *abandonedWrite) bool {
			expired := ctx.Err() != nil || now.Sub(w.abandonedAt) > d.maxTTL
			if expired {
				tags = append(tags, w.tags...)
			}
			return expired
		})
		if len(tags) > 0 {
			slices.Sort(tags)
			d.announce(ctx, slices.Compact(tags))
		}
	}
}

func (a *abandonedWrites) close() {
	a.mu.Lock()
	if a.closed = true; a.cancel != nil {
		a.cancel()
	}
	a.mu.Unlock()
	a.watcher.Wait()
}

// activityMonitor reads a server's activity over a connection of its own, since the pool may be exhausted.
type activityMonitor struct {
	db   *Database
	conn TextConn
}

func (m *activityMonitor) readActivity(ctx context.Context) (activity catalog.Activity, err error) {
	ctx, cancel := context.WithTimeout(ctx, internalQueryTimeout)
	defer cancel()
	if m.conn == nil {
		if m.conn, err = m.db.dial(ctx); err != nil {
			return activity, err
		}
	}
	if activity, err = catalog.ReadActivity(ctx, m.conn.QueryText, m.db.engine); err != nil {
		m.close()
	}
	return activity, err
}

func (m *activityMonitor) close() {
	if m.conn != nil {
		_ = m.conn.Close() // it holds no transaction
		m.conn = nil
	}
}
