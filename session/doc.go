// Package session keeps typed HTTP sessions in Redis, where every node sees them.
//
// [Manager.Handler] reads the session of each request. Changes are written when
// they are made, not when the request ends, and only to a session that still
// exists: parallel requests do not undo each other, and none can revive a
// session after [Manager.Logout]. Nor does a failover: every Manager remembers
// the ids that have ended.
//
// # Ids
//
// An id is never taken from a client. It has two random halves of 130 bits: one names the key, and
// each login replaces the other, the secret. Redis has only a digest of the secret, so a copy of
// its data opens no session. A request with the cookie costs one call to Redis, which concurrent
// requests share except in a cluster.
//
// For a minute after a login, a request with the replaced cookie has no session, and Update returns
// ErrEnded, because a new cookie would overwrite the login's.
//
// # Two releases
//
// Update and Login preserve stored fields that the type lacks, at any depth. If such fields exist,
// a Login that changes a field which was set, such as the user, ends the session with ErrEnded,
// because they may be the previous user's. If they are in a list's elements, a change that removes
// one element and edits or adds another may be refused.
//
// # Failover
//
// Logout, and a Login that replaces an id, return nil once every replica has the change and a
// majority of the sentinels or cluster primaries still names the primary. They return
// ErrNotReplicated for 10 s after a replica disconnects, or for up to 20 s if it only stops
// answering.
//
// Ended ids go into a log in Redis, which each Manager reads four times a second. It refuses those
// ids whatever Redis holds, and restores any that the log loses. An id is kept for Options.Idle and
// a minute, at about 100 bytes in each process. A Manager that has not read the log for 2 s does so
// before it serves a session, and fails if it cannot. In a cluster, all sessions therefore need the
// log's shard.
//
// If New finds that the log's server has restarted, failed over or gained its first replica, it
// waits up to 2 s for a running Manager to restore the log. If none does, all sessions end, with a
// warning, unless the server has an append-only file and no replicas.
//
// One Manager that read the logout must outlive its loss. An ended id can return if a replica that
// was long disconnected is promoted, and only Managers that were disconnected at the logout remain.
//
// # Stored format, version 1
//
// testdata/format1.json is a sample. The cookie is 52 base32 characters: 26 of key, and 26 of
// secret. A session is the hash larder:session:<cookie name>:<key>, whose TTL is the idle time or
// the rest of its lifetime, whichever is less:
//
//	format    1; using a session of another version fails
//	secret    SHA-256 of the secret, in hex
//	ends      the end of its lifetime, in Unix milliseconds by Redis's clock
//	revision  the number of writes
//	era       the ledger's era when it began
//	value     JSON
//
// For a minute after a login, the hash "larder:session:<cookie name>:replaced:<SHA-256 of the
// earlier cookie>" exists.
//
// Two more keys begin with "larder:session:{<cookie name>}:", and have times in microseconds. The
// sorted set "ended" has, by time, the key of each session that was logged out and the digest of
// each replaced secret. The hash "ledger" has these fields:
//
//	format   1; New fails for another version
//	era      a counter below which sessions have ended; 0 if absent
//	horizon  the time up to which "ended" was trimmed; 0 if absent
//	history  the replication id under which "ended" is complete, after "aof " for a
//	         server with an append-only file and no replicas
package session
