// Package lock provides mutual exclusion between processes that share a Redis.
//
// A held lock is renewed in the background and has a context, which ends before
// the lock can pass to anybody else. That stays true when Redis restarts, fails
// over or is flushed: a server that may have lost track of a holder grants
// nothing for one lease, which is three seconds. A new namespace looks the same,
// so its first lock takes that long.
//
// A process can be paused between checking the context and acting on it. Where
// that matters, have the guarded resource check [Lock.Token].
//
// # Timing
//
// The lease is not an option, because a server that has lost its state must know how long to wait
// for unknown holders. A holder renews every 0.5 s, on two connections that the Locker reserves,
// and keeps its lock while a call takes up to 1.2 s. Its context ends 2.5 s after its last renewal
// was sent, and the lock passes on 0.5 s later. A waiter that dies keeps its position for one
// lease. Moving the locks' slot in a cluster also suspends grants for one lease. A name is 1 to
// 1,024 bytes.
//
// In its turn, a process passes the lock among its own waiting goroutines without calling Redis: to
// at most 64, and only in the first 5 ms. It then goes to the back. The call that releases the lock
// also grants it to the next process.
//
// # Failover
//
// All locks of a namespace are in one hash, which only this package may edit. It records its
// server's replication id, and each request and renewal is checked against INFO replication on the
// same connection. A lease counts from the last such request, even if its holder passed the lock
// on. If the hash is missing, or comes from another server or an earlier run, nothing is granted
// for one lease. A holder that is still in the hash continues.
//
// A partitioned primary keeps accepting renewals. So under Sentinel and Cluster a lease also counts
// from when a majority last named that server, and its successor starts waiting only once a
// majority names it.
//
// A token is the greatest of the last token plus one, the calling process's highest token plus one,
// and Redis's clock in microseconds. So tokens keep rising when Redis loses its counter, unless the
// new server's clock is also over 3 s behind the old one's.
//
// # Stored format, version 1
//
// Times are Unix milliseconds by Redis's clock. testdata/format1.json is a sample. The hash
// larder:lock:all has these fields:
//
//	format          1; New fails for another version
//	primary         the replication id under which the hash is complete, or "unreplicated"
//	quiet           the time before which nothing is granted
//	token           the highest token issued
//	lock:<name>     the first ticket, which holds the lock; its first 16 characters are its node
//	place:<ticket>  <deadline> <serial> <token count> <previous ticket> <next ticket>
//
// A lock's tickets form a ring. An expired one is removed when it comes first, or after ten more
// leases.
//
// The channel larder:lock:<node> carries "<serial> <token> <name>" when a process's turn comes. A
// token above 0 grants the lock to the request with that serial number.
package lock
