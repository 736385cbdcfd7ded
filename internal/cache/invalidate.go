package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// A Target is a set of keys, a whole cache, or a set of tags to invalidate. The zero value is empty.
type Target struct {
	change protocol.Change
	client *Client // nil for tags
}

// Key implements larder.Cache.Key.
func (c *Cache[K, V]) Key(keys ...K) Target {
	texts := make([]string, 0, len(keys))
	for _, key := range keys {
		if text := c.formatKey(key); len(text) <= MaxKeySize { // a longer key is never cached
			texts = append(texts, text)
		}
	}
	return Target{protocol.Change{Kind: protocol.Keys, Cache: c.name, Items: texts}, c.client}
}

// All implements larder.Cache.All.
func (c *Cache[K, V]) All() Target {
	return Target{protocol.Change{Kind: protocol.All, Cache: c.name}, c.client}
}

// Tag implements larder.Tag.
func Tag(tags ...string) Target {
	return Target{change: protocol.Change{Kind: protocol.Tags, Items: slices.Clone(tags)}}
}

// Invalidate implements larder.Client.Invalidate.
func (c *Client) Invalidate(ctx context.Context, targets ...Target) error {
	changes, err := c.convertTargets(targets)
	if err != nil {
		return err
	}
	deferErr := findReadContext(ctx).getActiveUpdate().deferChanges(ctx, c, changes, nil)
	return cmp.Or(c.node.Invalidate(ctx, changes), deferErr)
}

// convertTargets validates targets, and returns their changes.
func (c *Client) convertTargets(targets []Target) ([]protocol.Change, error) {
	changes := make([]protocol.Change, len(targets))
	for i, target := range targets {
		if target.client != nil && target.client != c {
			return nil, fmt.Errorf("larder: cache %s belongs to another Client", target.change.Cache)
		}
		for _, tag := range target.change.Items {
			if len(tag) > MaxKeySize {
				return nil, fmt.Errorf("larder: a tag of %d bytes is over the limit of %d", len(tag), MaxKeySize)
			}
		}
		changes[i] = target.change
	}
	return changes, nil
}
