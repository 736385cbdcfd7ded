package lock

import (
	"context"
	_ "embed"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
)

//go:embed lock.lua
var source string

var script = data.NewScript(source)

const maxBatch = 256 // requests

// A runThenFunc is the RunThen method of a data.Server or a data.ReservedConn.
type runThenFunc func(ctx context.Context, script data.Script, keys []string, args []any, then *redis.Cmd) *redis.Cmd

// A registry sends requests to the hash that holds the locks, and vouches for
// the server that answers.
type registry struct {
	server       *data.Server
	key          string
	channels     string // followed by a node's id
	batcher      *data.Batcher[*request]
	renewals     *data.Batcher[*request]
	renewalConns chan *data.ReservedConn // those not in use
	serial       atomic.Int64            // of the last request

	mu      sync.Mutex
	highest int64 // token
}

// A request is described in lock.lua.
type request struct {
	verb, name, ticket string
	serial             int64
	tokens             int

	reply int64
	asOf  time.Time // a lease counts from here
	quiet bool      // Redis is waiting out holders that it may have lost
	err   error
}

func openRegistry(ctx context.Context, server *data.Server) (*registry, error) {
	r := &registry{server: server, key: server.LockKey(), channels: server.Channel("lock:")}
	if err := server.CheckReplicationID(ctx); err != nil {
		return nil, err
	}
	if err := server.CheckFormat(ctx, r.key); err != nil {
		return nil, err
	}
	r.batcher = data.NewBatcher(server, maxBatch, func(ctx context.Context, requests []*request) error {
		return r.call(ctx, server.RunThen, requests)
	})
	r.renewals = data.NewBatcher(server, maxBatch, r.callReserved)
	r.renewalConns = make(chan *data.ReservedConn, maxRenewals)
	for range maxRenewals {
		r.renewalConns <- server.ReserveConn()
	}
	// This opens each connection. In a new namespace, it also starts the wait for holders that there might have been.
	for range maxRenewals {
		if err := r.callReserved(ctx, nil); err != nil && !errors.Is(err, data.ErrNoMajority) {
			r.close()
			return nil, err
		}
	}
	return r, nil
}

func (r *registry) close() {
	r.batcher.Close()
	r.renewals.Close()
	for range maxRenewals {
		conn := <-r.renewalConns
		conn.Close()
		r.renewalConns <- conn // for a second close
	}
}

// ask returns once q has its answer.
func (r *registry) ask(q *request) *request {
	batcher := r.batcher
	if q.verb == "renew" {
		batcher = r.renewals
	}
	q.serial = r.serial.Add(1)
	q.err = batcher.Do(context.Background(), q, 1)
	return q
}

// callReserved is call on a reserved connection. On a saturated processor, a dial takes longer than a lease.
func (r *registry) callReserved(ctx context.Context, requests []*request) error {
	conn := <-r.renewalConns
	defer func() { r.renewalConns <- conn }()
	return r.call(ctx, conn.RunThen, requests)
}

// saw notes a token that this process was given, and returns the highest.
func (r *registry) saw(token int64) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.highest = max(r.highest, token)
	return r.highest
}

// call believes a reply only if the server that gave it is the one on record in
// the hash. Any other (restarted, promoted, flushed) may have lost a holder; it
// is put on record, which makes it wait out a lease, and asked again.
func (r *registry) call(ctx context.Context, runThen runThenFunc, requests []*request) error {
	if len(requests) > 0 {
		// A silent connection is given up in time for another attempt within the lease.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.server.ScaleTimeout(trusted-2*renewEvery))
		defer cancel()
	}
	args := append(make([]any, 0, 4+5*len(requests)), lease.Milliseconds(), r.saw(0), "", r.channels)
	onlyLeaving := len(requests) > 0
	for _, q := range requests {
		args = append(args, q.verb, q.name, q.ticket, q.serial, q.tokens)
		onlyLeaving = onlyLeaving && (q.verb == "leave" || q.verb == "pass")
	}
	keys := []string{r.key}
	if onlyLeaving {
		return r.server.Run(ctx, script, keys, args...).Err()
	}
	for range 2 {
		sent := time.Now()
		info := redis.NewCmd(ctx, "info", "replication")
		replies, err := runThen(ctx, script, keys, args, info).Slice()
		if err != nil {
			return err
		}
		text, err := data.ParseInfo(info.Text())
		if err != nil {
			return err
		}
		primary := data.ReplicationID(text)

		// A primary that is cut off goes on renewing. So a lease also counts from
		// when a majority last named it, and its successor starts waiting only
		// after a majority has named that.
		asOf := r.server.Confirmed(primary)
		if time.Since(asOf) > trusted {
			return data.ErrNoMajority
		}
		if sent.Before(asOf) {
			asOf = sent
		}
		if replies[0] != primary {
			args[2] = primary
			continue
		}
		for i, q := range requests {
			q.reply, _ = replies[i+2].(int64)
			q.asOf, q.quiet = asOf, replies[1] == int64(1)
		}
		return nil
	}
	return data.ErrNoMajority
}
