package protocol

import (
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// Kind says what a Change invalidates.
type Kind byte

// The kinds of change.
const (
	Keys    Kind = 'k' // Items are keys of Cache
	All     Kind = 'a' // every key of Cache
	Tags    Kind = 't' // Items are tags
	AllTags Kind = 'T' // every tag

	finishIntents Kind = 'f' // Items are the ids of intents that the record closes
)

// A Change is something to invalidate.
type Change struct {
	Kind  Kind
	Cache string
	Items []string
}

func (c Change) isWholeTable() bool { return c.Kind == All || c.Kind == AllTags }

func (c Change) getTable() watermark.TableID {
	if c.Kind == Tags || c.Kind == AllTags {
		return watermark.TagTable
	}
	return watermark.CacheTable(c.Cache)
}

// appendIDs appends the IDs whose watermarks a change of kind Keys or Tags raises.
func (c Change) appendIDs(ids []watermark.ID) []watermark.ID {
	table, anyTag := c.getTable(), false
	for _, item := range c.Items {
		ids = append(ids, table.Key(item))
		anyTag = anyTag || c.Kind == Tags && !strings.HasPrefix(item, watermark.InternalTagPrefix)
	}
	if anyTag {
		ids = append(ids, watermark.AnyTag)
	}
	return ids
}

// maxRecordWeight bounds a record, and so the time for which appending it blocks Redis.
const maxRecordWeight = 512

// A part is as much of an invalidation as fits in one record.
type part struct {
	changes []Change
	weight  int
}

// splitChanges divides changes into parts, omitting those that invalidate nothing.
func splitChanges(changes []Change) []part {
	var parts []part
	for _, c := range changes {
		for rest, more := c.Items, len(c.Items) > 0 || c.isWholeTable(); more; more = len(rest) > 0 {
			if len(parts) == 0 || parts[len(parts)-1].weight >= maxRecordWeight {
				parts = append(parts, part{})
			}
			p, count := &parts[len(parts)-1], 0
			for p.weight++; count < len(rest) && (count == 0 || p.weight < maxRecordWeight); count++ {
				p.weight += 1 + len(rest[count])/256
			}
			p.changes, rest = append(p.changes, Change{c.Kind, c.Cache, rest[:count]}), rest[count:]
		}
	}
	return parts
}

// mergeChanges adds more to changes, so that each pair of kind and cache occurs once.
func mergeChanges(changes []Change, more ...Change) []Change {
	for _, c := range more {
		index := slices.IndexFunc(changes, func(other Change) bool { return other.Kind == c.Kind && other.Cache == c.Cache })
		if index < 0 {
			c.Items = slices.Clip(c.Items) // so that a later append copies them
			changes = append(changes, c)
		} else {
			changes[index].Items = append(changes[index].Items, c.Items...)
		}
	}
	return changes
}

// Widen returns a change of constant size that invalidates at least what c does.
func (c Change) Widen() Change {
	switch c.Kind {
	case Keys:
		return Change{Kind: All, Cache: c.Cache}
	case Tags:
		return Change{Kind: AllTags}
	}
	return c
}
