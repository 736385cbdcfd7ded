// Package sqlcache is a query cache for database/sql that invalidates itself.
//
// Replace sql.Open with [Open] and list the tables to cache. Each write made through the returned handle
// invalidates, on every node and before it returns, the results that it may have changed. Writes made in any
// other way are seen after the TTL, or within milliseconds if package feed is running.
//
// It wraps the drivers for MySQL and MariaDB, PostgreSQL (pgx and lib/pq) and SQLite, and imports none of them.
// Package pgxcache does the same for a pgxpool.Pool.
//
// # Keys and values
//
// A result's key covers the server, database, role, search path, session settings and DSN options. It omits a comment
// at the start or end of the text or after SELECT, unless that is an optimizer hint or an executable comment.
//
// Reads and writes are matched by a value's canonical form, in which 1, '01' and 1.0 are equal, as are 'a' and 'A '.
// A value without one is unknown: a default, 'é' under a MySQL collation, or in PostgreSQL and SQLite the old value
// of an assigned column. In PostgreSQL a value may be cast, and a bytea must be a []byte argument.
//
// Only PostgreSQL knows an expression's type, so a user-defined operator, cast or domain counts for each statement
// in which its type may occur, and is judged by its body. A result there also depends on all columns if it can
// show the scan order through a window, DISTINCT ON, or a LIMIT without ORDER BY.
//
// # Captured writes
//
// An Exec of a plain UPDATE or DELETE may be extended to obtain its rows' indexed values. PostgreSQL and SQLite get a
// RETURNING clause if the write has a restriction.
//
// MySQL and MariaDB read the row first, in one more round trip, if the write names one row by a unique key. In a
// transaction that read is FOR UPDATE, and the write may have no other condition. Outside one, the write gets a
// condition that fails if the row has changed meanwhile, and is then sent again as it was written.
//
// # Writes that return rows
//
// The rows are returned once the invalidation is done. If they exceed 4 MiB, or the wait has taken half the time left
// to the context's deadline, they are returned first, and Row.Scan, Rows.Close or the last Rows.Next waits instead.
// A canceled context makes database/sql discard unread rows, but the write is still invalidated.
//
// # Sessions and schema changes
//
// A session's settings are read again when a statement may have changed them, and with each new catalog. The server
// is asked where text leaves it unclear whether a transaction is open, or whether a temporary table was created.
// Galera needs wsrep_sync_wait=1 for reads to be cached, and a multi-primary group group_replication_consistency=BEFORE.
//
// If FOUND_ROWS(), ROW_COUNT() or SHOW WARNINGS follows a hit, the cached query is sent first, so that MySQL can describe it.
//
// While a migration locks a PostgreSQL table, a statement on another waits 50 ms for the catalog, at most once a
// second. If the catalog is new, views and tables with policies are not cached until the lock is released.
package sqlcache
