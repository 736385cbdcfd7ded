// Larder is the command-line companion of the Larder caching library. Run "larder help" for its commands.
//
// This is the reference for details that docs/declarative.md and docs/cli.md omit.
//
// # Expressions in directives
//
// An expression runs to the next name= or comma outside brackets, and needs no quotes. It can use:
//   - Parameters and named results. Unnamed parameters are ctx, arg1, arg2 and so on, and unnamed
//     results are result, result2 and so on. result is the first result even if that has a name.
//   - Everything declared in the package, and any package that one of its files imports.
//   - Without an import: bytes, cmp, context, errors, fmt, larder, maps, math, slices, sql,
//     strconv, strings and time.
//
// Test files, and files that build constraints exclude, are not read.
//
// # Cached methods
//
// Options may be spread over several cache directives. A method may return several values before
// its error. Each tag is a string or a []string. notfound defaults to larder.ErrNotFound, and a
// cached absence is returned as the error that notfound names.
//
// A ttl expression has the type time.Duration. It is evaluated for each entry if it uses the key or
// the result, or calls a function; 0 then means the default, and a negative value "do not store".
// Tags, ttl and conditions on the result may use only the result and the parts of the key. If they
// dereference a nil result, that result is not cached.
//
// For an argument that cannot be a key, say what to use: key=*q, or key=day.Unix(). *q counts as a
// plain argument, and a getter such as q.GetTeam() as one field. If the key dereferences a nil
// pointer, the call bypasses the cache. A loader or page that made a call which bypassed the cache,
// for that reason, a condition or a transaction, is not cached either, because no invalidation
// would reach it.
//
// The default name, such as store-3fa9c1d2.Users.Get, is the package, a checksum of its import
// path, the interface and the method. Tags do not depend on names.
//
// # Writes
//
// evict and put may omit the method's name if the interface has one cached method. Give an
// expression for each part of the key. if and unless apply to their own directive, and may use
// arguments and results. All of a method's invalidations are sent together. The reload of put obeys
// the cached method's conditions; if it fails, the next reader loads. In a transaction put does not
// reload, and a failed write in a transaction that then fails invalidates nothing.
//
// The generator reports a key that omits the cache's conversion, such as strings.ToLower, and one
// whose parts of the same type appear swapped by name. If that is intended, add a conversion, as in
// string(u.Name).
//
// With key=result, the whole cache is invalidated if the write fails or the process dies. A nil
// pointer result invalidates nothing. key=u.ID on a pointer is evaluated before and after the call,
// which covers an ORM that sets the id. It is treated like key=result if it was zero before, or if
// the key reads anything but numbers, strings, bools and UUIDs through the pointer, as key=keyOf(u)
// does.
//
// A tag from a result, or from such an argument, is unknown in the same cases. Every entry that the
// package's directives have tagged is then invalidated; if the package has no such cache, a tag
// from a result is an error. A tag that must reach another package's caches even then has to come
// from the arguments.
//
// The generator refuses a method with a directive that takes a transaction, or a handle that may be
// one (*gorm.DB, sqlc's DBTX). It also refuses any other access to the implementation's writes,
// unless that method has directives for all that a callback may write. With sqlc's form of WithTx,
// the wrapper's method returns *CachedUsers, so hold the wrapper by that type or as sqlc's Querier.
//
// # The generated API
//
// For an interface Users with no cached method, NewCachedUsers takes no options and returns no
// error. In CachedUsersOptions, TTL overrides a fixed ttl, the wrapper sets Load, and Tags or
// TTLFor is an error if directives set it. Caches.Close frees the caches before the client is
// closed. A key with several parts has a type such as CachedUsersNamesKey, and several results one
// such as CachedUsersSearchValue.
//
// # Embedding
//
// An interface that embeds others from its package, and has any directive, even a bare defaults,
// gets one wrapper with all their directives. They then get no wrapper, unless they have defaults
// too. If two wrapped interfaces embed the same one, each has its own caches, and an eviction
// through one also invalidates all of the other's cache of that method.
//
// A method that has directives in another package must be declared again. If two declarations of a
// method both have directives, the outer one applies, and also gets the other's evictions, puts and
// tags.
//
// # Keys on the command line
//
// stats, inspect, invalidate and dashboard join the fleet while they run, and adopt its
// NeverRollsBack setting. A namespace that no node has used is an error, which lists those in use.
//
// They also try a key without surrounding space, commas, semicolons, quotes or leading zeros, with
// hexadecimal in lower case, and with fields in order of name. invalidate uses every such spelling
// that fits the cache's key type, and does nothing if a key has none. While a node does not answer
// it uses them all, and one that does not fit invalidates the whole cache. inspect shows the first
// that Redis has.
//
// --keys-from accepts UTF-8, or UTF-16 with a byte order mark, and any line endings. Blank lines
// are skipped. A line that is not text stops the command before it invalidates anything. Progress
// goes to standard error.
//
// # Checks of doctor
//
// doctor checks every primary of a cluster, even when Open would fail. It fails for:
//   - a wrong URL, password or TLS setting, no primary, or a shard that does not answer;
//   - Redis before 6.2;
//   - a full server under noeviction, or a failed snapshot or append;
//   - a median round trip of 110 ms;
//   - an ACL that forbids a command that caches need, or an unreadable invalidation log;
//   - a witness that is a replica, is not the fleet's database, or lacks a privilege.
//
// It warns of:
//   - a refused INFO, without which the server's settings cannot be checked;
//   - no maxmemory, an allkeys policy, or memory over 90% under noeviction or with evictions;
//   - no append-only file;
//   - a replica that is syncing or over 5 s behind, or none under Sentinel or Cluster;
//   - 80% of maxclients, or a median round trip of 10 ms;
//   - an unused namespace, a node that is silent, has no lease or is retrying, mixed value types,
//     audit mismatches, or NeverRollsBack where Redis can fail over.
//
// Having no witness is a note, which --strict ignores.
package main
