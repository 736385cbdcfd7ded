package data

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
)

// An Envelope is a message as a queue stores it. It is here because stock
// queues an order in the script that confirms it.
type Envelope struct {
	ID       string // no spaces
	Failures int    // attempts that have failed
	Crashes  int    // consumers that have died holding it since, up to Suspect
	Body     string // JSON
}

// Suspect is the number of crashes from which a message is handled alone.
// exchange.lua has it too.
const Suspect = 2

// String returns the stored form.
func (e Envelope) String() string {
	return "1 " + e.ID + " " + strconv.Itoa(e.Failures) + strings.Repeat("!", e.Crashes) + " " + e.Body
}

// ParseEnvelope is the inverse of String.
func ParseEnvelope(text string) (Envelope, bool) {
	rest, versioned := strings.CutPrefix(text, "1 ")
	id, rest, _ := strings.Cut(rest, " ")
	count, body, whole := strings.Cut(rest, " ")
	digits := strings.TrimRight(count, "!")
	failures, err := strconv.ParseUint(digits, 10, 30)
	crashes := len(count) - len(digits)
	if !versioned || !whole || id == "" || err != nil || crashes > Suspect {
		return Envelope{}, false
	}
	return Envelope{ID: id, Failures: int(failures), Crashes: crashes, Body: body}, true
}

// QueueKey names one of a queue's keys. The queue's name is their hash tag.
func (s *Server) QueueKey(queue, part string) string {
	return s.Key("queue:{" + queue + "}:" + part)
}

// QueueNames names the set that lists the namespace's queues.
func (s *Server) QueueNames() string { return s.Key("queue:names") }

// ListQueue adds a queue to that set, unless Redis is full: consumers must be
// able to start, as they are what frees memory.
func (s *Server) ListQueue(ctx context.Context, queue string) error {
	if err := s.Do(ctx, "sadd", s.QueueNames(), queue).Err(); !redis.IsOOMError(err) {
		return err
	}
	return nil
}

// QueueChannel names the channel that wakes a queue's consumers.
func (s *Server) QueueChannel(queue string) string { return s.Channel("queue:{" + queue + "}") }

// LockKey names the hash that holds the namespace's locks.
func (s *Server) LockKey() string { return s.Key("lock:all") }

// unreplicated stands in that hash for a server that reports no replication ID.
const unreplicated = "unreplicated"

// OnNewEmbedded tells package lock that the caller has just started c's embedded
// Redis. Nobody can hold a lock from before, so the first need not wait.
func OnNewEmbedded(ctx context.Context, c *larder.Client) error {
	s, err := Connect(c)
	if err != nil {
		return err
	}
	return s.Do(ctx, "hsetnx", s.LockKey(), "primary", unreplicated).Err()
}
