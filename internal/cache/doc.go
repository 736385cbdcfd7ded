// Package cache implements package larder, whose doc comments are the contracts of the
// exported names here. larder.Client and larder.Cache have this package's types as their
// underlying types, so those types must have no exported fields.
//
// A read passes through these files:
//
//	get.go       checks the lease or the log's head, the local tier and the key filter
//	read.go      on a miss, joins the key's flight or starts one
//	lookup.go    the flight's leader queries Redis, and claims a fill token on a miss
//	decode.go    validates an entry from Redis against the epoch and the watermarks
//	load.go      calls the loader, under Options.MaxLoads and Options.LoadTimeout
//	store.go     writes the result to Redis, if the fill token is still there
//	complete.go  wakes the readers, and writes the local tier if the flight is still attached
//	scope.go     records a loader's reads as the dependencies of its result
//
// detach.go gives background work the caller's context values, and expire.go frees expired entries.
// cycle.go prevents deadlocks between nested loaders, refresh.go reloads entries before
// they expire, and batching.go sizes the batches.
//
// An invalidation passes through invalidate.go and the node, which calls apply.go on each cache.
// update.go implements the transaction scope, and cleanup.go frees what InvalidateAll leaves in Redis.
package cache
