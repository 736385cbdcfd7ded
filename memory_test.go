package larder_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

// The tests in this file measure the heap, so they are not parallel.

func measureHeap() int64 {
	runtime.GC()
	runtime.GC() // empties sync.Pool's victim cache
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// newSubstring returns 40 bytes of a new 8 KiB string.
func newSubstring(id int) string { return (fmt.Sprint(id) + strings.Repeat(" ", 8<<10))[:40] }

func checkLocalBytes[K comparable, V any](t *testing.T, immutable bool, newKey func(int) K, newValue func() V) {
	t.Helper()
	const limit = 1 << 20
	r := newRig(t, "")
	c := cacheOn(r, r.node(), "c", larder.Options[K, V]{LocalBytes: limit, Immutable: immutable, Load: func(context.Context, K) (V, error) {
		return newValue(), nil
	}})
	defer c.Close()
	before := measureHeap()
	for id := range 6000 {
		assert.Must(c.Get(t.Context(), newKey(id)))
	}
	used := measureHeap() - before
	t.Logf("%T to %T: %d entries in %d bytes", *new(K), *new(V), c.Stats().LocalEntries, used)
	if used < limit/2 || used > limit*5/4 {
		t.Errorf("the cache holds %d bytes of heap, and LocalBytes is %d", used, limit)
	}
}

func TestLocalBytesBoundsTheHeap(t *testing.T) {
	type compositeKey struct {
		Tenant string
		ID     int
	}
	type document struct {
		Title  *string
		Words  []string
		Fields map[string]any
		Body   []byte
	}
	newID := func(id int) int { return id }
	newDocument := func() document {
		text := newSubstring(0)
		return document{&text, []string{text}, map[string]any{text: text}, make([]byte, 8<<10)[:1000:1000]}
	}
	checkLocalBytes(t, false, newID, func() int { return 0 })
	checkLocalBytes(t, false, newSubstring, func() string { return newSubstring(0) })
	checkLocalBytes(t, false, func(id int) compositeKey { return compositeKey{newSubstring(id), id} }, newDocument)
	checkLocalBytes(t, true, newID, newDocument)
}

func TestExpiredEntriesAreFreedWithoutReads(t *testing.T) {
	const entryCount, valueSize = 1000, 8 << 10
	r := newRig(t, "")
	options := larder.Options[int, string]{
		Load:   func(context.Context, int) (string, error) { return strings.Repeat("x", valueSize), nil },
		TTLFor: func(id int, _ string) time.Duration { return map[int]time.Duration{0: larder.Forever}[id] },
	}
	c := cacheOn(r, r.node(), "c", options)
	options.StaleFor = 2 * time.Hour
	stale := cacheOn(r, r.node(), "a stale cache", options)
	assert.Must(stale.Get(t.Context(), 1))
	before := measureHeap()
	for id := range 2 * entryCount { // the second read adds the entry to the index
		assert.Must(c.Get(t.Context(), id/2))
	}
	assert.Equal(t, c.Stats().LocalEntries, entryCount)
	r.clock.Advance(time.Hour)
	assert.WaitUntil(t, "the expired entries are freed", func() bool {
		return c.Stats().LocalEntries == 1 && measureHeap()-before < entryCount*valueSize/20
	})
	assert.Equal(t, tierOf(t, c, 0), larder.Memory)
	assert.Equal(t, stale.Stats().LocalEntries, 1)
}
