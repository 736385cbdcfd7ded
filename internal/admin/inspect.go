package admin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/cache/record"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
	"github.com/larder-go/larder/internal/report"
)

// An InputError says that a request could never succeed.
type InputError string

func (e InputError) Error() string { return string(e) }

// An Entry is what Redis holds for a key, and what a read would make of it.
type Entry struct {
	Cache    string  `json:"cache"`
	Key      string  `json:"key"`
	Label    string  `json:"label"` // as in HotKey
	RedisKey string  `json:"redis_key"`
	Hit      bool    `json:"hit"`
	State    string  `json:"state"` // valid, missing, loading, unreadable, old epoch, invalidated, expired or other type
	Why      string  `json:"why"`
	Stored   *Stored `json:"stored,omitempty"`
}

// Stored describes an entry, but leaves out its value, which an operator may have no right to see.
type Stored struct {
	Absent            bool       `json:"absent"`
	ValueBytes        int        `json:"value_bytes"`
	AgeSeconds        float64    `json:"age_seconds"`
	TTLSeconds        *float64   `json:"ttl_seconds"` // what is left; nil: it never expires
	Tags              []string   `json:"tags"`
	TagLabels         []TagLabel `json:"tag_labels"`
	OtherDependencies int        `json:"other_dependencies"` // what its loader read, and tags whose names were not kept
}

// Inspect looks a key up in Redis. It loads nothing, and counts as no read.
func Inspect(ctx context.Context, client *larder.Client, cache, key string) (Entry, error) {
	if err := errors.Join(checkName(cache), checkKeys(key)); err != nil {
		return Entry{}, err
	}
	if client.Redis() == nil {
		return Entry{}, InputError("keys are looked up in Redis, and this client has none")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*lookTimeout)
	defer cancel()
	node, escaped := bridge.Unwrap(client).Node(), url.QueryEscape(cache)
	f, err := fetchFleet(ctx, client)
	if err != nil {
		return Entry{}, newRedisError("the key cannot be looked up", err)
	}
	view, err := waitForView(ctx, node)
	if err != nil {
		return Entry{}, newRedisError("the invalidation log cannot be read", err)
	}

	prefix, texts := coherence.EntryPrefix(client.Namespace(), escaped), spellings(key)
	if slices.Contains(listPageCaches(f), cache) {
		address, _ := splitPageKey(key)
		urls, err := (&urlResolver{client: client, fleet: f, pageCaches: []string{cache}}).resolve(ctx, address)
		if err != nil {
			return Entry{}, InputError(err.Error())
		}
		for _, u := range urls {
			for _, scheme := range []string{"http://", "https://"} {
				texts = append(texts, spellings(scheme + u.Host + u.RequestURI())[0])
			}
		}
	}
	for _, text := range texts {
		// The least ACL allows GETEX and not GET. With no option it changes nothing.
		stored, err := client.Redis().Do(ctx, "getex", prefix+text).Text()
		if errors.Is(err, redis.Nil) {
			continue
		} else if err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return Entry{}, newRedisError("the entry cannot be read", err)
		}
		e := Entry{Cache: cache, Key: report.Exact(text), Label: findKeyLabel(f, escaped, text), RedisKey: report.Exact(prefix + text)}
		findInvalidated := func(header *record.Header) (watermark.ID, bool) {
			return bridge.Unwrap(client).FindInvalidated(ctx, view, watermark.CacheTable(escaped).Key(text), header, 0)
		}
		e.judge(stored, view.Epoch, findInvalidated, shapes(f, escaped), time.Now())
		if e.Stored != nil {
			for i, tag := range e.Stored.Tags {
				e.Stored.Tags[i] = report.Exact(tag)
			}
		}
		return e, nil
	}
	e := Entry{Cache: cache, Key: report.Exact(texts[0]), Label: findKeyLabel(f, escaped, texts[0]), RedisKey: report.Exact(prefix + texts[0]), State: "missing", Why: unknownCache(f, cache)}
	if e.Why == "" {
		e.Why = "Redis has no entry: it was never read, or has been invalidated, expired or evicted. After an eviction or a restart of Redis, nodes still serve their own copies."
	}
	return e, nil
}

// waitForView returns a view that has applied every invalidation that has returned.
func waitForView(ctx context.Context, node *coherence.Node) (*protocol.View, error) {
	for {
		if view := node.Synchronize(ctx); view != nil {
			return view, nil
		}
		if err := backoff.Sleep(ctx, coherence.Lease/20); err != nil {
			return nil, fmt.Errorf("reading the invalidation log, without which no entry can be judged: %w", err)
		}
	}
}

// judge explains whether a cache would accept an entry from Redis. findInvalidated is Client.FindInvalidated for its key.
func (e *Entry) judge(stored string, epoch uint64, findInvalidated func(*record.Header) (watermark.ID, bool), shapes map[uint64]int, now time.Time) {
	var h record.Header
	value, ok := record.Decode(stored, &h)
	switch {
	case record.IsToken(stored):
		e.State, e.Why = "loading", "A node is loading it now, and readers wait for that load."
		return
	case !ok:
		e.State, e.Why = "unreadable", "It is damaged, or in another release's format. The next read replaces it."
		return
	}
	e.Stored = describe(&h, len(value), now)
	id, isInvalidated := findInvalidated(&h)
	tag := slices.IndexFunc(e.Stored.Tags, func(tag string) bool { return isInvalidated && watermark.Tag(tag) == id })
	switch {
	case h.Epoch != epoch:
		e.State, e.Why = "old epoch", "It was loaded in an earlier epoch, and Redis may since have lost an invalidation of it."
	case isInvalidated && !slices.Contains(h.Deps, id):
		e.State, e.Why = "invalidated", "Its key, or the whole cache, was invalidated after it was loaded."
	case tag >= 0:
		e.State, e.Why = "invalidated", fmt.Sprintf("Its %s was invalidated after it was loaded.", labelTag(e.Stored.Tags[tag]))
	case isInvalidated && id == watermark.AnyTag:
		e.State, e.Why = "invalidated", `It rests on a "not found" from a cache with tags, which any tag's invalidation ends.`
	case isInvalidated:
		e.State, e.Why = "invalidated", "Something that its loader read was invalidated after it was loaded."
	case now.UnixNano() >= h.Expires:
		e.State, e.Why = "expired", "Its TTL has passed. Only a cache with StaleFor serves it, and only during a failure."
	case len(shapes) > 0 && shapes[h.Shape] == 0:
		e.State, e.Why = "other type", "It was written for another type, codec or kind of tags than any running node has."
	default:
		e.Hit, e.State, e.Why = true, "valid", "A read would be served from the cache."
		if len(shapes) > 1 {
			e.Why += " Nodes that have another type for this cache would miss."
		} else if now.UnixNano() >= h.Due {
			e.Why += " It is near its end, so a read also reloads it in the background."
		}
	}
}

func describe(h *record.Header, size int, now time.Time) *Stored {
	s := &Stored{Absent: h.Absent, ValueBytes: size, AgeSeconds: max(now.Sub(time.Unix(0, h.Loaded)).Seconds(), 0), Tags: []string{}}
	if h.Expires != math.MaxInt64 {
		s.TTLSeconds = new(max(time.Unix(0, h.Expires).Sub(now).Seconds(), 0))
	}
	others := map[watermark.ID]bool{}
	for _, id := range h.Deps {
		others[id] = true
	}
	for _, tag := range h.Tags.List() {
		if id := watermark.Tag(tag); others[id] { // not so for a name that was cut short, or is repeated
			s.Tags = append(s.Tags, tag)
			delete(others, id)
		}
	}
	s.TagLabels, s.OtherDependencies = labelTags(s.Tags), len(others)
	return s
}

// unknownCache says that no node has the cache open, if that is so. Its name is then likely mistyped.
func unknownCache(f report.Fleet, cache string) string {
	if len(f.Silent) > 0 || len(shapes(f, url.QueryEscape(cache))) > 0 {
		return ""
	}
	text := fmt.Sprintf("No running node has a cache named %q.", cache)
	if names := cacheNames(f); len(names) > 0 {
		text += " They have: " + strings.Join(names[:min(len(names), 50)], ", ") + "."
	}
	return text
}

func cacheNames(f report.Fleet) []string {
	var names []string
	for _, n := range f.Nodes {
		for _, c := range n.Caches {
			if c.Role != report.RoleInternal {
				names = append(names, report.UnescapeName(c.Name))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// CacheNames lists the caches that running nodes have open.
func CacheNames(ctx context.Context, client *larder.Client) ([]string, error) {
	f, err := bridge.Unwrap(client).Node().Overview(ctx)
	return cacheNames(f), err
}

func checkName(cache string) error {
	if cache == "" || len(cache) > 256 {
		return InputError("a cache's name has 1 to 256 bytes")
	}
	return nil
}

const errCut = InputError("this is only the beginning of a key that was too long to report: give the whole key, or invalidate its tag or cache")

func checkKeys(keys ...string) error {
	if slices.ContainsFunc(keys, report.IsCut) {
		return errCut
	}
	return checkSize("key", keys...)
}

func checkSize(what string, texts ...string) error {
	for _, text := range texts {
		if len(text) > larder.MaxKeySize {
			return InputError(fmt.Sprintf("a %s of %d bytes is over the limit of %d", what, len(text), larder.MaxKeySize))
		}
	}
	return nil
}
