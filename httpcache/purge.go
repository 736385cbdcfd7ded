package httpcache

import (
	"context"
	"fmt"

	"github.com/larder-go/larder/internal/http/pagetag"
)

// Purge invalidates the pages at these absolute URLs, in every variant, under both http and https, and however a
// client escaped them. Once it has returned nil, no node serves those pages, even stale.
func (c *Cache) Purge(ctx context.Context, urls ...string) error {
	var tags []string
	for _, text := range urls {
		u, err := pagetag.ParseURL(text)
		if err != nil {
			return fmt.Errorf("httpcache: cannot purge: %w", err)
		}
		tags = append(tags, c.urlTags([]string{u.Host}, u.RequestURI())...)
	}
	return c.client.InvalidateTags(ctx, tags...)
}

// PurgeTags invalidates the pages that named any of these tags in a Surrogate-Key or Cache-Tag header. They are
// ordinary Larder tags, so this is the same as the client's InvalidateTags.
func (c *Cache) PurgeTags(ctx context.Context, tags ...string) error {
	return c.client.InvalidateTags(ctx, tags...)
}

// PurgeAll invalidates every page, in constant time.
func (c *Cache) PurgeAll(ctx context.Context) error { return c.pages.InvalidateAll(ctx) }

// urlTags returns, for each host, the tag of every variant of a URL. A tag, unlike a key, also stops a 304 from
// renewing a page while its purge is on the way.
func (c *Cache) urlTags(hosts []string, target string) (tags []string) {
	target, _ = c.rules.splitTarget(target)
	for _, host := range hosts {
		tags = append(tags, pagetag.Format(c.name, host, target))
	}
	return tags
}
