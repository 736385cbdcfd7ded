package larder

import (
	"github.com/larder-go/larder/internal/cache"
	"github.com/larder-go/larder/internal/coherence/protocol"
)

var (
	// ErrNotFound is what a loader returns, wrapped or not, when there is no such
	// row, and what Get then returns. It is cached for Options.AbsentTTL.
	ErrNotFound = cache.ErrNotFound

	// ErrOverloaded says that a load was shed: it waited a second for one of the
	// cache's Options.MaxLoads to end.
	ErrOverloaded = cache.ErrOverloaded

	// ErrPending is wrapped by the error of an invalidation that did not finish. If
	// it came from an Update, the write succeeded. This node no longer serves the old
	// value, and retries; other nodes may serve it until the retry succeeds.
	ErrPending = protocol.ErrPending

	// ErrCycle says that a loader read, through any number of others, the key that it was loading.
	ErrCycle = cache.ErrCycle

	// ErrNameTaken says that the Client has an open cache of that name.
	ErrNameTaken = cache.ErrNameTaken

	// ErrClosed says that the Client or the Cache has been closed.
	ErrClosed = protocol.ErrClosed
)
