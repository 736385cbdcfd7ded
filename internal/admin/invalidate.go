package admin

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
)

const (
	keysAtOnce        = 5000
	invalidateTimeout = 30 * time.Second // for each of those
)

// A Target is what to invalidate, as an operator typed it.
type Target struct {
	Cache  string   `json:"cache"`
	Keys   []string `json:"keys"`
	All    bool     `json:"all"`
	Tags   []string `json:"tags"`
	Tables []string `json:"tables"` // SQL tables, as name or schema.name
	URLs   []string `json:"urls"`   // of cached pages; a path stands for every host whose page is in Redis or hot
}

// Done says what has been invalidated.
type Done struct {
	Cache   string   `json:"cache,omitempty"`
	Keys    int      `json:"keys"`
	Found   int      `json:"found"` // entries that Redis had for the keys, tags, tables and URLs
	All     bool     `json:"all"`
	Tags    int      `json:"tags"`
	Tables  []string `json:"tables,omitempty"` // their full names
	URLs    []string `json:"urls,omitempty"`   // without their scheme
	Seconds float64  `json:"seconds"`
	// IsCounted is false if Found is only a lower bound, because Redis is too large to search or cannot be used.
	IsCounted bool `json:"counted"`
	// IsPending is true if the error is larder.ErrPending, and the client is retrying all of the target.
	IsPending bool `json:"pending,omitempty"`
	// Warning says that no running node has the cache, so that the invalidation may have been in vain.
	Warning string `json:"warning,omitempty"`
}

// Check returns an InputError for a target that names nothing, or too much.
func (t Target) Check() error {
	inCache := len(t.Keys) > 0 || t.All
	switch {
	case t.All && len(t.Keys) > 0:
		return InputError("name keys or the whole cache, not both")
	case t.Cache != "" && !inCache:
		return InputError(fmt.Sprintf("name keys of %q, or all of it; a tag belongs to no one cache", t.Cache))
	case !inCache && len(t.Tags)+len(t.Tables)+len(t.URLs) == 0:
		return InputError("nothing to invalidate: name keys of a cache, a whole cache, tags, SQL tables, or URLs")
	case inCache:
		if err := checkName(t.Cache); err != nil {
			return err
		}
	}
	return errors.Join(checkKeys(t.Keys...), checkSize("tag", t.Tags...))
}

// Invalidate keeps the promise of larder.Client.Invalidate. It takes keys in order, and calls progress,
// unless that is nil, as each few thousand are done. After an error, Done counts those.
func Invalidate(ctx context.Context, client *larder.Client, t Target, progress func(keys int)) (Done, error) {
	done := Done{Cache: t.Cache}
	if err := t.Check(); err != nil {
		return done, err
	}
	fleet, fleetErr := fetchFleet(ctx, client)
	var zeros []string
	if t.Cache != "" && fleetErr == nil {
		zeros, done.Warning = listZeroKeys(fleet, t.Cache), unknownCache(fleet, t.Cache)
	}
	// A node that is told of a key of another type drops the whole cache.
	fitting := func(typed string) []string {
		return slices.DeleteFunc(spellings(typed), func(text string) bool {
			return len(zeros) > 0 && !slices.ContainsFunc(zeros, func(zero string) bool { return fits(text, zero) })
		})
	}
	if i := slices.IndexFunc(t.Keys, func(typed string) bool { return len(fitting(typed)) == 0 }); i >= 0 {
		return done, InputError(fmt.Sprintf("%.100q is no key of %q, whose keys are written like %s; nothing was invalidated", t.Keys[i], t.Cache, zeros[0]))
	}
	tags, err := resolveTags(ctx, client, fleet, t)
	if err != nil && fleetErr != nil {
		return done, newRedisError("the name cannot be resolved, and nothing was invalidated", fleetErr)
	} else if err != nil {
		return done, err
	}
	if done.IsCounted = fleetErr == nil && client.Redis() != nil && !t.All; done.IsCounted && len(tags.items) > 0 {
		done.Found, done.IsCounted = countTaggedEntries(ctx, client, tags.items)
	}

	node, cache, began := bridge.Unwrap(client).Node(), url.QueryEscape(t.Cache), time.Now()
	send := func(change protocol.Change, isLast bool) error {
		ctx, cancel := context.WithTimeout(ctx, invalidateTimeout)
		defer cancel()
		err := node.Invalidate(ctx, []protocol.Change{change})
		if errors.Is(err, larder.ErrPending) {
			done.IsPending = isLast
			return newRedisError("the invalidation is not confirmed", err)
		}
		return err
	}
	if len(tags.items) > 0 {
		if err := send(protocol.Change{Kind: protocol.Tags, Items: tags.items}, t.Cache == ""); err != nil {
			return done, err
		}
		done.Tags, done.Tables, done.URLs = len(t.Tags), tags.tables, tags.urls
	}
	if t.All {
		if err := send(protocol.Change{Kind: protocol.All, Cache: cache}, true); err != nil {
			return done, err
		}
		done.All = true
	}
	for keys := range slices.Chunk(t.Keys, keysAtOnce) {
		items := expand(keys, fitting)
		if fleetErr == nil {
			found, err := countEntries(ctx, client, cache, items)
			done.IsCounted = done.IsCounted && err == nil
			if len(tags.urls) == 0 { // a page's entry has been counted by its tag
				done.Found += found
			}
		}
		if err := send(protocol.Change{Kind: protocol.Keys, Cache: cache, Items: items}, done.Keys+len(keys) == len(t.Keys)); err != nil {
			return done, fmt.Errorf("after %d of %d keys: %w", done.Keys, len(t.Keys), err)
		}
		if done.Keys += len(keys); progress != nil {
			progress(done.Keys)
		}
	}
	done.Seconds = time.Since(began).Seconds()
	return done, nil
}

// Doubt returns a warning if it finds that no running node has the cache, and otherwise "".
func Doubt(ctx context.Context, client *larder.Client, cache string) string {
	fleet, err := fetchFleet(ctx, client)
	if err != nil {
		return ""
	}
	return unknownCache(fleet, cache)
}

// listZeroKeys returns the zero key of each type that running nodes have for a cache, or none unless all have answered.
func listZeroKeys(fleet report.Fleet, cache string) (zeros []string) {
	if len(fleet.Silent) > 0 {
		return nil
	}
	for _, n := range fleet.Nodes {
		for _, c := range n.Caches {
			if report.UnescapeName(c.Name) == cache && c.ZeroKey != nil && !slices.Contains(zeros, *c.ZeroKey) {
				zeros = append(zeros, *c.ZeroKey)
			}
		}
	}
	return zeros
}

// expand returns all that the texts may stand for. To invalidate too much costs only a load.
func expand(texts []string, meanings func(string) []string) []string {
	all := make([]string, 0, len(texts))
	for _, text := range texts {
		all = append(all, meanings(text)...)
	}
	return slices.DeleteFunc(all, func(text string) bool { return len(text) > larder.MaxKeySize }) // never cached
}
