package cache

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

// noExpiry is the expiry time of an entry that does not expire.
const noExpiry = math.MaxInt64

// An entry is the cached result for one key: a value, or its absence.
type entry[V any] struct {
	expiresAt     int64         // Unix nanoseconds
	deps          *dependencies // nil if only its own key and cache can invalidate it
	refreshWindow atomic.Uint32 // a hit within this many milliseconds of expiresAt starts a refresh
	absent        bool
	uncopied      bool // value is the loader's own, and is returned to one caller
	value         V
}

// dependencies are the tags, keys and caches whose invalidation also invalidates an entry.
type dependencies struct {
	ids     []watermark.ID
	validAt atomic.Uint64 // the entry is known to be valid at this local position
}

func newDependencies(ids []watermark.ID, position protocol.LocalPosition) *dependencies {
	if len(ids) == 0 {
		return nil
	}
	d := &dependencies{ids: ids}
	d.validAt.Store(position)
	return d
}

// isValid reports whether no dependency has been invalidated. It costs one comparison
// if no watermark was raised since the last call. d may be nil.
func (d *dependencies) isValid(view *protocol.View) bool {
	return d == nil || view.UnchangedSince(d.validAt.Load()) || d.revalidate(view)
}

// revalidate checks each dependency. It advances validAt, which keeps an entry that
// is being read above the floors that evicted watermarks raise.
func (d *dependencies) revalidate(view *protocol.View) bool {
	current, validAt := view.Position(), d.validAt.Load()
	if !view.Valid(d.ids, validAt) {
		return false
	}
	d.validAt.CompareAndSwap(validAt, max(validAt, current))
	return true
}

// A lifetime holds, in Unix nanoseconds, the time from which a hit refreshes an entry and its expiry.
type lifetime struct{ refreshAt, expiresAt int64 }

var unlimitedLifetime = lifetime{noExpiry, noExpiry}

// newLifetime schedules a refresh for the last fifth of ttl, unless ttl is too short to benefit.
func newLifetime(now int64, ttl time.Duration) lifetime {
	expiresAt := addDuration(now, max(ttl, 0))
	if expiresAt == noExpiry || ttl < 500*time.Millisecond {
		return lifetime{expiresAt, expiresAt}
	}
	return lifetime{expiresAt - int64(ttl/5), expiresAt}
}

// limitTo returns l with neither time later than that of limit.
func (l lifetime) limitTo(limit lifetime) lifetime {
	return lifetime{min(l.refreshAt, limit.refreshAt), min(l.expiresAt, limit.expiresAt)}
}

func (e *entry[V]) setLifetime(l lifetime) {
	e.expiresAt = l.expiresAt
	e.refreshWindow.Store(uint32(min(time.Duration(l.expiresAt-l.refreshAt), 24*time.Hour).Milliseconds()))
}

func (e *entry[V]) getLifetime() lifetime {
	return lifetime{e.expiresAt - int64(e.refreshWindow.Load())*int64(time.Millisecond), e.expiresAt}
}

// needsRefresh reports whether e is in its refresh window or has expired.
func (e *entry[V]) needsRefresh(now int64) bool { return now >= e.getLifetime().refreshAt }

// addDuration returns t + d, saturating at noExpiry.
func addDuration(t int64, d time.Duration) int64 {
	if int64(d) >= noExpiry-t {
		return noExpiry
	}
	return t + int64(d)
}
