// Package queue passes typed messages to workers through Redis, first in, first
// out, and at least once.
//
// A message stays in Redis until a handler has returned nil for it. It is
// delivered again if the handler fails or its process dies, but not while the
// handler is working, however long that takes. Handlers must therefore bear
// seeing a message twice.
//
// Send waits for the replicas of Redis, so that a failover does not lose an
// accepted message: see [Options.Replicas].
//
// # Redelivery
//
// A message goes to the back of the queue after its handler fails or postpones it, or if its body
// is unreadable. It goes to the front if its consumer dies or loses its lease, or if its handler
// fails after ConsumeOptions.Grace. A retry preserves JSON fields that the type lacks.
//
// A failover can lose the record that a message was taken or acknowledged. It is then delivered
// again, and the first handler's context ends once its consumer reaches the new primary.
//
// With the default Options.Replicas, sends return ErrNotReplicated for 10 s after a replica
// disconnects, or for up to 20 s if it only stops answering. With a fixed count, they do so while
// fewer replicas are up.
//
// # Stored format, version 1
//
// Times are Unix milliseconds by Redis's clock. testdata/format1.json is a sample.
//
// A message is "1 <id> <failures> <JSON>". One with another version becomes a dead letter,
// unchanged. <failures> is followed by a "!" for each consumer that has died holding the message
// since its handler last returned, up to two. The set larder:queue:names lists the queues, except
// those of deleted sales. The channel larder:queue:{<name>} wakes consumers. The other keys begin
// with "larder:queue:{<name>}:":
//
//	ready      list        messages, the next at the left
//	active     hash        "<consumer> <number>" to a message that is being handled
//	delayed    sorted set  messages, by the time of their first or next attempt
//	dead       sorted set  ids of dead letters, by the time of their last failure
//	letters    hash        id to the error as a JSON string, a newline, and the message
//	workers    sorted set  consumers, by the end of their lease
//	calls      hash        consumer to the number of its last call
//	keys       sorted set  deduplication keys, by their expiry
//	schedules  hash        a periodic job's name to its last tick
//	discarded  list        only in a sale's queue: an empty string, then the discarded
//	                       messages whose orders are yet to be released
//
// Another program can send with RPUSH on ready, giving each message a unique id. Consumers find it
// within a second. A finished message leaves nothing in Redis.
package queue
