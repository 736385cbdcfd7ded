package admin

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/http/pagetag"
	"github.com/larder-go/larder/internal/report"
)

// A TagLabel is what a tag stands for. Name can be passed back in the field of Target that Kind names.
type TagLabel struct {
	Kind string `json:"kind"` // tag, table or url
	Name string `json:"name"`
	Note string `json:"note,omitempty"` // explains one of Larder's own tags
}

// String returns the label as part of a sentence.
func (l TagLabel) String() string {
	return fmt.Sprintf("%s %q", strings.Replace(l.Kind, "url", "URL", 1), l.Name)
}

// tableTag matches the tags of catalog.Tags, and captures the table's full name.
var tableTag = regexp.MustCompile(`(?s)^sql:(.+?)(?:\x00.*| any| existing| unspecified| layout \d+|(?: \S*[=?]\S*)? \(.*\))?$`)

// databaseTag matches a catalog.EverythingTag.
var databaseTag = regexp.MustCompile(`^sql (?:mysql$|sqlite$|postgres )`)

func labelTag(tag string) TagLabel {
	if address, ok := pagetag.ExtractURL(tag); ok {
		return TagLabel{Kind: "url", Name: address}
	}
	if match := tableTag.FindStringSubmatch(tag); match != nil {
		return TagLabel{Kind: "table", Name: match[1]}
	}
	label := TagLabel{Kind: "tag", Name: report.Exact(tag)}
	if databaseTag.MatchString(tag) {
		label.Note = "the whole database"
	}
	return label
}

// labelTags returns each label once: a SQL result has many tags for each table.
func labelTags(tags []string) []TagLabel {
	labels := []TagLabel{}
	for _, tag := range tags {
		if label := labelTag(tag); !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels
}

// splitPageKey returns the URL in the text of a page cache's key, and whether the key is of one of its variants.
func splitPageKey(text string) (address string, isVariant bool) {
	if key, ok := stringKeys.Parse(text); ok {
		text = key
	}
	address, _, isVariant = strings.Cut(text, "\n")
	return address, isVariant
}

// labelKey returns the name by which an operator knows a key.
func labelKey(role report.Role, key report.KeyCount) string {
	if role != report.RolePages {
		return cmp.Or(key.Description, key.Key)
	}
	address, isVariant := splitPageKey(key.Key)
	if isVariant {
		address += " (a variant)"
	}
	return report.Exact(address)
}

// findKeyLabel is labelKey for any key. The statement of a SQL result is known only while its key is hot.
func findKeyLabel(fleet report.Fleet, escapedCache, text string) string {
	key, hotKeys := report.KeyCount{Key: report.Exact(text)}, listHotKeys(fleet, escapedCache)
	if index := slices.IndexFunc(hotKeys, func(hot report.KeyCount) bool { return hot.Key == key.Key }); index >= 0 {
		key = hotKeys[index]
	}
	if slices.Contains(listPageCaches(fleet), report.UnescapeName(escapedCache)) {
		return labelKey(report.RolePages, key)
	}
	return labelKey("", key)
}

// listHotKeys returns every node's hot keys of a cache.
func listHotKeys(fleet report.Fleet, escapedCache string) (keys []report.KeyCount) {
	for _, node := range fleet.Nodes {
		for _, cache := range node.Caches {
			if cache.Name == escapedCache {
				keys = append(keys, cache.Hot...)
			}
		}
	}
	return keys
}
