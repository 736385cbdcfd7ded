package cache

import (
	"errors"
	"unsafe"

	"github.com/larder-go/larder/internal/cache/local"
)

// entryOverheadBytes approximates the local tier's bookkeeping for one entry.
const entryOverheadBytes = 192

// errAbandoned completes a flight whose leader has stopped working on it. Its readers retry.
var errAbandoned = errors.New("flight abandoned")

// A loadResult is the outcome of a flight.
type loadResult[V any] struct {
	entry        *entry[V]
	err          error
	tier         Tier
	cacheability cacheability
}

// completeFlight completes f with result. If item is not nil and no invalidation has
// detached f, it also stores item in the local tier.
func (c *Cache[K, V]) completeFlight(read *readState[K, V], f *keyFlight[K, V], result loadResult[V], item *local.Item[K, entry[V]], encodedSize int) {
	size, key := 0, f.Key
	if item != nil && c.options.LocalSize >= 0 {
		key = c.keyType.Clone(key) // it may be a substring of a large string
		size = entryOverheadBytes + int(unsafe.Sizeof(key)) + len(f.Data.redisKey) - len(c.keyPrefix) + c.values.size(&item.Data.value, encodedSize)
		if deps := item.Data.deps; deps != nil {
			size += int(unsafe.Sizeof(*deps)) + 8*cap(deps.ids)
		}
	}
	f.Complete(func(attached bool) {
		f.Data.loadResult = result
		if attached && size > 0 {
			destination, other := &read.generation.present, &read.generation.absent
			if item.Data.absent {
				destination, other = other, destination
			}
			hash := c.hashKey(f.Key)
			other.Remove(hash)
			destination.Put(key, hash, item, size, addDuration(item.Data.expiresAt, c.options.StaleFor))
		}
	})
}

// failFlight completes f with err and releases its fill token, unless f is already complete.
func (c *Cache[K, V]) failFlight(f *keyFlight[K, V], err error) {
	f.Complete(func(bool) {
		f.Data.err = err
		if scope := f.Data.waitNode.scope.Load(); scope != nil {
			f.Data.cacheability = scope.getCacheability()
		}
		c.client.remote.Release(f.Data.token)
	})
}

func (c *Cache[K, V]) abandonFlights(batch ...*keyFlight[K, V]) {
	for _, f := range batch {
		c.failFlight(f, errAbandoned)
	}
}
