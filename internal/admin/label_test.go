package admin

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/http/pagetag"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

// asShown is v once it has been to a browser.
func asShown[T any](t *testing.T, v T) (shown T) {
	if err := json.Unmarshal(must(json.Marshal(v)), &shown); err != nil {
		t.Error(err)
	}
	return shown
}

func TestWhatIsShownCanBeHandedBack(t *testing.T) {
	t.Parallel()
	const tag = "rows\x00\xff\xfe"
	for name, c := range map[string]struct {
		key string
		cut bool
	}{
		"long":      {key: strings.Repeat("字", 1000)},
		"not UTF-8": {key: "a\xff{%\"\n\xc3"},
		"too long":  {key: strings.Repeat("字", 2000), cut: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, client := t.Context(), open(t, larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()})
			var version atomic.Int64
			cache := must(larder.New(client, "c", larder.Options[string, int64]{
				Load: func(context.Context, string) (int64, error) { return version.Load(), nil },
				Tags: func(string, int64) []string { return []string{tag} },
			}))
			var hot []HotKey
			for m, deadline := NewMonitor(client, client), time.Now().Add(time.Minute); len(hot) == 0; {
				if time.Now().After(deadline) {
					t.Fatal("the key was never called hot")
				}
				for range 2000 {
					must(cache.Get(ctx, c.key))
				}
				for _, shown := range asShown(t, must(m.Look(ctx))).Caches {
					hot = shown.Hot
				}
			}
			label := hot[0].Key

			if c.cut {
				_, inspecting := Inspect(ctx, client, "c", label)
				_, invalidating := Invalidate(ctx, client, Target{Cache: "c", Keys: []string{label}}, nil)
				if !errors.Is(inspecting, errCut) || !errors.Is(invalidating, errCut) {
					t.Errorf("got %v and %v", inspecting, invalidating)
				}
				return
			}
			var e Entry
			for deadline := time.Now().Add(20 * time.Second); !e.Hit; { // a fill is not waited for
				if time.Now().After(deadline) {
					t.Fatalf("%q is not found: %+v", label, e)
				}
				must(cache.Get(ctx, c.key))
				e = asShown(t, must(Inspect(ctx, client, "c", label)))
			}
			for _, target := range []Target{{Cache: "c", Keys: []string{label}}, {Cache: "c", Keys: []string{e.Key}}, {Tags: e.Stored.Tags}} {
				want := version.Add(1)
				if must(Invalidate(ctx, client, target, nil)); must(cache.Get(ctx, c.key)) != want {
					t.Errorf("the old value outlived %+v", target)
				}
			}
		})
	}
}

// takesOneKey invalidates key as it was typed, and then as nonsense, and expects other to stay cached throughout.
func takesOneKey[K comparable](t *testing.T, key, other K, nonsense string, typed ...string) {
	ctx, client := t.Context(), open(t, larder.Config{})
	cache := must(larder.New(client, "c", larder.Options[K, int]{Load: func(context.Context, K) (int, error) { return 1, nil }}))
	for _, text := range append(typed, nonsense) {
		must(cache.GetMany(ctx, []K{key, other}))
		_, err := Invalidate(ctx, client, Target{Cache: "c", Keys: []string{text}}, nil)
		_, refused := errors.AsType[InputError](err)
		_, kept := cache.Peek(ctx, key)
		if _, spared := cache.Peek(ctx, other); !spared || refused != (text == nonsense) || kept != refused {
			t.Errorf("%q: error %v; the key is kept: %v, and the other: %v", text, err, kept, spared)
		}
	}
}

func TestAKeyTypedLooselyTakesNoOther(t *testing.T) {
	t.Parallel()
	type page struct {
		Tenant string
		Page   int
	}
	takesOneKey(t, 42, 43, "id", "42", "042", " 42", `"42"`)
	takesOneKey(t, true, false, "yes", "true ")
	takesOneKey(t, "a%20b{", "c", "{cut from 1 bytes}", "a%20b{", "a%2520b%7B")
	takesOneKey(t, [16]byte{0xab}, [16]byte{}, "ab", "AB000000-0000-0000-0000-000000000000")
	takesOneKey(t, page{"a,b", 1}, page{}, "Page=1", "Page=1,Tenant=a%2Cb", "Tenant=a%2Cb, Page=1")
}

func TestTagsAreLabeledByTableOrURL(t *testing.T) {
	for _, table := range []string{"shop/public.users", "shop.order items"} {
		tags, index := catalog.NewTags("sql:"+table), &catalog.Index{Name: "id"}
		labels := labelTags([]string{
			tags.Any, tags.Existing, tags.Unnamed, tags.Unspecified, tags.Row("7 (a)"), tags.Column("name"),
			tags.Value(index, "7", catalog.AllColumns), tags.UnknownValue(index, "name"), tags.Unnamed + " layout 3",
		})
		assert.Equal(t, len(labels), 1)
		assert.Equal(t, labels[0], TagLabel{Kind: "table", Name: table})
	}
	assert.Equal(t, labelTag(pagetag.Format("pages", "example.com", "/a%20b?c=1")), TagLabel{Kind: "url", Name: "example.com/a%20b?c=1"})
	assert.Equal(t, labelTag("tenant:acme"), TagLabel{Kind: "tag", Name: "tenant:acme"})
	assert.Equal(t, labelTag(catalog.EverythingTag(sqltext.MySQL, "")).Note, "the whole database")
}
