// Package larder caches what a service reads from its database: in memory, then
// in Redis, then from a loader. It keeps one promise:
//
//	Once an invalidation has returned nil, no read that starts afterwards,
//	on any node, returns what it invalidated.
//
// [Open] a [Client], make a [Cache] for each kind of value with [New], read with
// [Cache.Get], and write inside [Cache.Update]. There is no Set, because two
// writers can reach Redis in the opposite order to their commits.
//
// The promise assumes that loaders read committed, current data, that clocks run
// at about the same rate, and that two primaries never take writes at once behind
// one plain Redis URL.
//
// # Values
//
// A hit returns what the loader returned, with these exceptions:
//   - A pointer to a global returns as a pointer to a copy, and overlapping slices as separate
//     ones.
//   - A time loses its monotonic reading, and time.Local is that of the reading node.
//   - A mutex returns unlocked, and a slice without spare capacity.
//
// [New] refuses a type with a func, a channel, an unsafe pointer, a handle such as *os.File, an
// interface with methods that no registered type implements, or map keys with pointers or
// interfaces. A value is returned uncached if it encodes to over [MaxValueSize], refers to itself,
// nests over 10,000 deep, holds an unregistered type in an interface, holds a type that cannot be
// preserved, or has a time zone that time.LoadLocation lacks.
//
// A struct with unexported, interface or refused fields may have binary, gob, text or JSON
// marshalling methods. Larder uses the first pair that restores the value exactly, and otherwise
// copies the fields. Where that is impossible, the type's Equal or Cmp method may accept a
// difference in unexported fields.
//
// A hit in memory on numbers, strings, times, UUIDs, decimals and structs of them is an assignment.
// Each slice, map or pointer is allocated, and a type that marshals itself is marshalled and
// unmarshalled. A value from 16 KiB is compressed in Redis if a sample shrinks to a third. Expired
// entries are freed from memory within five seconds.
//
// Entries carry a fingerprint of their type, which changes with a field or its tag, but not when a
// struct type is moved or renamed.
//
// # Keys
//
// In Redis a key follows "<namespace>:c:<cache>:", as 42, a %7Bb%7D or ID=7,Tenant=acme. Reordering
// fields or widening an integer keeps that text. A node that receives an invalidation for a key of
// another type invalidates that whole cache, but it cannot detect a string that another release
// spells differently.
//
// # Nested and background loads
//
// A nested load uses its parent's slot of Options.MaxLoads. A LoadMany that reads its own cache
// does not wait for other loads, which could be waiting for it, so such a key may be loaded twice.
//
// A background refresh also reloads the inner entries that are due. Entries that live under half a
// second are not refreshed. A refresh, an audit, or a load whose caller has returned gets a
// snapshot of the context values that the cache's loaders have used before. If it requests another
// value, its result is discarded. A snapshot never holds a transaction (a value with Commit and
// Rollback, or a struct that holds one) or pooled router state (a context, or a value with a Reset
// method).
//
// # Failover
//
// With Sentinel, sentinels that the URL omits are discovered and count towards the majority. An
// unreachable one counts until the others have stopped listing it for 30 s. With Cluster, the
// majority is of the primaries that own slots, and one address in the URL is enough. When a new
// shard receives its first keys, their reads call the loaders until the node next discovers the
// primaries. A single server that reports itself as a replica counts as an outage, as do the
// replies LOADING, BUSY, CLUSTERDOWN, MISCONF and NOREPLICAS, and CLIENT PAUSE.
//
// Redis takes a new replication id when its first replica attaches, when "redis-cli --rdb" runs on
// a primary with none, and repl-backlog-ttl after the last has left. This looks like a failover:
// entries stay valid, and invalidations wait for a second. Redis's timeout setting has no effect on
// a node. A node dropped by client-output-buffer-limit subscribes again, and replays the
// invalidations that it missed.
package larder
