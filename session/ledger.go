package session

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/redisconn/batch"
)

//go:embed ledger.lua
var ledgerSource string

var ledgerScript = data.NewScript(ledgerSource)

const (
	page = 1024 // entries read, or added, by one call
	// staleAfter is how old a ledger may be before a request waits for it to be read.
	staleAfter = 2 * time.Second
)

// A ledger is this process's copy of Redis's log of ended ids. A failover,
// restart or restore can bring back a session that was deleted, but each process
// still refuses its id, and hands back to Redis what the log has lost.
//
// An entry is the key of a session that was logged out, or the digest of a
// secret that a login replaced. It is kept until that session would have expired.
type ledger struct {
	server  *data.Server
	keys    []string // the log, and the hash
	keep    time.Duration
	batcher *batch.Batcher[*error]

	// Touched by one flush at a time.
	last   string // entry read
	lastAt int64
	swept  int64 // the horizon at the last sweep
	losses int

	mu      sync.RWMutex
	ended   map[string]int64    // to its time in the log
	owed    map[string]struct{} // not yet seen in the log
	era     int64               // sessions of an earlier one have ended
	history string              // on record: see witness
	read    time.Time           // all that had ended by then is known
}

func newLedger(server *data.Server, o Options) *ledger {
	prefix := server.Key("session:{" + o.Cookie + "}:")
	l := &ledger{
		server: server, keys: []string{prefix + "ended", prefix + "ledger"}, keep: min(o.Idle, o.Lifetime) + time.Minute,
		ended: map[string]int64{}, owed: map[string]struct{}{},
	}
	l.batcher = batch.New(1<<20, l.flush)
	return l
}

// refuses reports whether an id has ended, and if not, the era that its session must have.
func (l *ledger) refuses(ctx context.Context, key, digest string) (refused bool, era int64, err error) {
	l.mu.RLock()
	stale := time.Since(l.read) > staleAfter
	l.mu.RUnlock()
	if stale {
		if err := l.exchange(ctx); err != nil {
			return false, 0, err
		}
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.has(key) || l.has(digest), l.era, nil
}

func (l *ledger) has(entry string) bool {
	_, logged := l.ended[entry]
	_, owed := l.owed[entry]
	return logged || owed
}

// add has this process refuse an entry at once. The next exchange tells the others.
func (l *ledger) add(entry string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.has(entry) {
		l.owed[entry] = struct{}{}
	}
}

func (l *ledger) onRecord() string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.history
}

// exchange returns nil once the log and this copy each have what the other had.
func (l *ledger) exchange(ctx context.Context) error {
	var result error
	if err := data.Submit(ctx, l.batcher, &result, 1); err != nil {
		return err
	}
	return result
}

func (l *ledger) close() {
	l.batcher.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.read = time.Time{}
}

func (l *ledger) flush(results []*error) {
	var err error
	losses := l.losses
	for done, behind := false, false; !done && err == nil; {
		if done, behind, err = l.call(behind); l.losses > losses+2 {
			err = errors.New("the log of ended ids keeps losing its end")
		}
	}
	for _, result := range results {
		*result = err
	}
}

// call runs ledger.lua. While behind it only reads, as the log may well have what is owed.
func (l *ledger) call(behind bool) (done, stillBehind bool, err error) {
	sent := time.Now()
	l.mu.RLock()
	args := []any{l.keep.Milliseconds(), l.era, l.last, l.lastAt, page}
	complete := len(l.owed) == 0 || !behind && len(l.owed) < page
	for entry := range l.owed {
		if behind || len(args) == 5+page {
			break
		}
		args = append(args, entry)
	}
	l.mu.RUnlock()

	ctx, cancel := l.server.WithTimeout(context.Background())
	defer cancel()
	reply, err := l.server.Run(ctx, ledgerScript, l.keys, args...).StringSlice()
	if err != nil {
		return false, false, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.era, l.history = number(reply[0]), reply[1]
	if reply[3] == "lost" {
		l.server.Log.Warn("larder: Redis has lost logouts, which are being handed back", "key", l.keys[0])
		for entry := range l.ended {
			l.owed[entry] = struct{}{}
		}
		l.ended, l.last, l.lastAt = map[string]int64{}, "", 0
		l.losses++
		return false, true, nil
	}
	for pair := range slices.Chunk(reply[4:], 2) {
		l.last, l.lastAt = pair[0], number(pair[1])
		l.ended[l.last] = l.lastAt
		delete(l.owed, l.last)
	}
	if horizon := number(reply[2]); horizon-l.swept > l.keep.Microseconds()/4 {
		maps.DeleteFunc(l.ended, func(_ string, at int64) bool { return at <= horizon })
		l.swept = horizon
	}
	if len(reply[4:]) == 2*page {
		return false, true, nil
	}
	l.read = sent
	return complete, false, nil
}

// number reads an integer that Redis may have printed as a float.
func number(text string) int64 {
	n, _ := strconv.ParseFloat(text, 64)
	return int64(n)
}
