package protocol

import (
	"math"
	"time"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// Standalone is the protocol of a node without Redis, whose log is its own. It is not safe for concurrent use.
type Standalone struct {
	View *View

	caches     Caches
	retentions map[watermark.TableID]time.Duration
}

// NewStandalone gives caches a view whose lease never ends.
func NewStandalone(caches Caches, now time.Time) *Standalone {
	s := &Standalone{View: newView("", 0, new(pendingSet), now), caches: caches, retentions: map[watermark.TableID]time.Duration{}}
	s.View.known = time.Time{}
	endless := &lease{end: now.Add(200 * 365 * 24 * time.Hour), wall: math.MaxInt64}
	s.View.lease.Store(endless)
	s.View.lastVerified.Store(endless)
	caches.Reset(s.View)
	return s
}

// UseTable is Machine.UseTable.
func (s *Standalone) UseTable(id watermark.TableID, retention time.Duration) {
	s.retentions[id] = max(s.retentions[id], retention)
	s.View.watermarks.Table(id).Track()
}

// Invalidate applies changes.
func (s *Standalone) Invalidate(changes []Change, now time.Time) {
	for _, p := range splitChanges(changes) {
		s.View.applyRecord(s.View.LogPosition()+1, p.changes, s.caches, now)
		s.View.advanceLogPosition(s.View.LogPosition() + 1)
		for _, c := range p.changes {
			s.View.watermarks.Table(c.getTable()).Expire(now, s.retentions[c.getTable()])
		}
	}
}

// Close ends the lease.
func (s *Standalone) Close() {
	s.View.lease.Store(nil)
	s.View.lastVerified.Store(nil)
}
