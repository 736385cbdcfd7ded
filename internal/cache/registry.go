package cache

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/report"
)

// untypedCache is a Cache without its type parameters.
type untypedCache interface {
	resetGeneration(*protocol.View)
	applyChange(protocol.Change) (ok bool)
	appendOwnIDs(ids []watermark.ID, redisKeys []string) []watermark.ID
	buildReport(includeHotKeys bool) report.Cache
	removeExpired(now int64)
	Stats() Stats
	Close()
}

// A registry holds the open caches of a client, and forwards the events of the node to them.
type registry struct {
	mu     sync.Mutex
	view   *protocol.View
	byName map[string]untypedCache
	closed bool
}

func (r *registry) add(name string, c untypedCache) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return protocol.ErrClosed
	}
	if r.byName[name] != nil {
		return fmt.Errorf("%w: %q", ErrNameTaken, name)
	}
	if r.byName == nil {
		r.byName = map[string]untypedCache{}
	}
	r.byName[name] = c
	c.resetGeneration(r.view)
	return nil
}

// remove unregisters c, and gives it a view that is never leased.
func (r *registry) remove(name string, c untypedCache) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName[name] == c {
		delete(r.byName, name)
		c.resetGeneration(new(protocol.View))
	}
}

func (r *registry) getAll() []untypedCache {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.byName))
}

func (r *registry) closeAll() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	for _, c := range r.getAll() {
		c.Close()
	}
}

// Reset implements coherence.Caches.
func (r *registry) Reset(s *protocol.View) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.view = s
	for _, c := range r.byName {
		c.resetGeneration(s)
	}
}

// Apply implements coherence.Caches.
func (r *registry) Apply(change protocol.Change) (ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if change.Kind == protocol.Tags || change.Kind == protocol.AllTags {
		for _, c := range r.byName {
			c.applyChange(change)
		}
	} else if c := r.byName[change.Cache]; c != nil {
		return c.applyChange(change)
	}
	return true
}

// Report implements coherence.Caches.
func (r *registry) Report(includeHotKeys bool) (all []report.Cache) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.byName)) {
		all = append(all, r.byName[name].buildReport(includeHotKeys))
	}
	return all
}
