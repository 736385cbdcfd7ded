package admin

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/http/pagetag"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// resolvedTags has the tags that invalidate a Target's tags, tables and URLs, and the full names of the last two.
type resolvedTags struct {
	items, tables, urls []string
}

// resolveTags also takes a tag that is a table's name as that table, and a page cache's key as a URL.
func resolveTags(ctx context.Context, client *larder.Client, fleet report.Fleet, t Target) (resolved resolvedTags, err error) {
	resolved.items = expand(t.Tags, readings)
	for _, tag := range t.Tags {
		resolved.addTable(fleet, tag)
	}
	for _, table := range t.Tables {
		if !resolved.addTable(fleet, table) {
			return resolved, InputError(fmt.Sprintf("no node that answered has a SQL table named %.100q (for a view or partition, name its table); nothing was invalidated", table))
		}
	}
	pageCaches := listPageCaches(fleet)
	if len(t.URLs) > 0 && len(pageCaches) == 0 {
		return resolved, InputError("no node that answered has a page cache; nothing was invalidated")
	}
	err = resolved.addURLs(ctx, &urlResolver{client: client, fleet: fleet, pageCaches: pageCaches}, t.URLs)
	if err == nil && slices.Contains(pageCaches, t.Cache) {
		var urls []string
		for _, key := range t.Keys {
			address, _ := splitPageKey(key)
			urls = append(urls, address)
		}
		err = resolved.addURLs(ctx, &urlResolver{client: client, fleet: fleet, pageCaches: []string{t.Cache}}, urls)
	}
	resolved.tables, resolved.urls = slices.Compact(slices.Sorted(slices.Values(resolved.tables))), slices.Compact(slices.Sorted(slices.Values(resolved.urls)))
	return resolved, err
}

// addTable finds text in the catalogs of the running nodes, in every database and schema that it may mean.
func (r *resolvedTags) addTable(fleet report.Fleet, text string) (isFound bool) {
	name, isName := sqltext.ParseName(text)
	var changes sqlplan.Changes
	for _, handle := range listSQLReports(fleet.Nodes) {
		for _, base := range handle.Tables {
			fullName, tags := strings.TrimPrefix(base, "sql:"), catalog.NewTags(base)
			if text == fullName || isName && tags.HasName(name) {
				changes.Table(&catalog.Table{Tags: tags})
				r.tables, isFound = append(r.tables, fullName), true
			}
		}
	}
	r.items = append(r.items, changes.Tags()...)
	return isFound
}

func (r *resolvedTags) addURLs(ctx context.Context, resolver *urlResolver, texts []string) error {
	for _, text := range texts {
		urls, err := resolver.resolve(ctx, text)
		if err == nil && len(urls) == 0 {
			err = fmt.Errorf("no entry was found for the path %.200q: check it, or give the whole URL, which also reaches a page that only the nodes' memory has", text)
		}
		if err != nil {
			return InputError(err.Error() + "; nothing was invalidated")
		}
		for _, u := range urls {
			r.urls = append(r.urls, u.Host+u.RequestURI())
			for _, cache := range resolver.pageCaches {
				r.items = append(r.items, pagetag.Format(cache, u.Host, u.RequestURI()))
			}
		}
	}
	return nil
}

// A urlResolver turns what an operator typed into the URLs of pages.
type urlResolver struct {
	client     *larder.Client
	fleet      report.Fleet
	pageCaches []string
	byTarget   map[string][]*url.URL // the known pages, one for each host; nil until a path is resolved
}

// resolve parses a URL, whose scheme is optional. For a path it returns a URL for each host whose page is in Redis or hot.
func (r *urlResolver) resolve(ctx context.Context, text string) ([]*url.URL, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "/") {
		if r.byTarget == nil && !r.indexPages(ctx) {
			return nil, fmt.Errorf("not all of Redis could be searched for hosts that have the path %.200q: give the whole URL", text)
		}
		return r.byTarget[normalizeTarget(text)], nil
	}
	if beforePath, _, _ := strings.Cut(text, "/"); !strings.HasSuffix(beforePath, ":") {
		text = "http://" + text
	}
	u, err := pagetag.ParseURL(text)
	if err != nil {
		return nil, err
	}
	return []*url.URL{u}, nil
}

// normalizeTarget returns the same text for all request targets that have the same tag.
func normalizeTarget(target string) string { return pagetag.Format("", "", target) }

func (r *urlResolver) indexPages(ctx context.Context) (isComplete bool) {
	byTarget, isIndexed := map[string][]*url.URL{}, map[[2]string]bool{}
	indexKey := func(key string) {
		address, _ := splitPageKey(key)
		u, err := pagetag.ParseURL(address)
		if err != nil {
			return
		}
		if target := normalizeTarget(u.RequestURI()); !isIndexed[[2]string{u.Host, target}] {
			byTarget[target], isIndexed[[2]string{u.Host, target}] = append(byTarget[target], u), true
		}
	}
	for _, cache := range r.pageCaches {
		for _, hot := range listHotKeys(r.fleet, url.QueryEscape(cache)) { // Redis may have lost them
			indexKey(hot.Key)
		}
		prefix := coherence.EntryPrefix(r.client.Namespace(), url.QueryEscape(cache))
		isComplete = scanKeys(ctx, r.client, prefix, func(_ context.Context, keys []string) error {
			for _, key := range keys {
				indexKey(key[len(prefix):])
			}
			return nil
		})
		if !isComplete {
			return false
		}
	}
	r.byTarget = byTarget
	return true
}

// listPageCaches returns the names of the running nodes' page caches.
func listPageCaches(fleet report.Fleet) (names []string) {
	for _, node := range fleet.Nodes {
		for _, cache := range node.Caches {
			if name := report.UnescapeName(cache.Name); cache.Role == report.RolePages && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
