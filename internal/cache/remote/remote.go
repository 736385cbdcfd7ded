// Package remote is the Redis tier: it reads entries, and writes them under fill tokens.
//
// A miss writes a random token to the entry's key before the load, and the fill replaces the token
// only if it is still there. The token makes other nodes wait, which prevents duplicate loads, and
// expires if its holder crashes. Whether an entry is valid is decided by its reader, from watermarks.
//
// A single key is claimed with native commands, which cost less than starting a script. A fill always
// compares: a plain SET would be safe, but a late one would replace the next load's entry and cause another.
//
// Fills are asynchronous. A fill is sent with the next batch of reads, so this node's
// next read of the key usually follows it, and otherwise finds the token and waits.
package remote

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/coherence"
	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/redisconn/batch"
)

const (
	// MaxBatchWeight limits the total weight of one round trip.
	MaxBatchWeight = 256

	tokenTTL = time.Second

	// A direct read runs on the caller's goroutine, without the batcher.
	directReadTimeout   = 10 * time.Millisecond
	maxDirectReadWeight = 16
)

// ComputeWeight returns the batch weight of a value of size bytes.
func ComputeWeight(size int) int { return 1 + size/(8<<10) }

// Outcome is the result of a Lookup.
type Outcome uint8

// The outcomes.
const (
	Unavailable Outcome = iota // Redis is failing or full: load without a token
	Missing
	Found
	Claimed
)

// A Lookup is the request and the reply for one key of a Read.
type Lookup struct {
	Key string
	// With Overwrite, a claim also replaces an existing value whose ID is OverwriteID.
	Overwrite   bool
	OverwriteID string

	Outcome Outcome
	Value   string // if Found
	Token   *Token // if Claimed; it must be filled or released
}

// A Token is a fill token, which the Tier renews until it is filled or released.
type Token struct {
	link       *redisconn.Link
	key, value string
	ended      atomic.Bool
}

// A Tier is safe for concurrent use.
type Tier struct {
	node    *coherence.Node
	memory  memoryGuard
	batcher *batch.Batcher[*operation]
	stop    context.CancelFunc
	running sync.WaitGroup

	directReadFailedAt atomic.Int64 // Unix seconds
	lastDeadline       atomic.Pointer[sharedDeadline]

	mu     sync.Mutex
	tokens []*Token
}

// An operation is a read if lookups is not nil, and otherwise a compare-and-swap.
type operation struct {
	link         *redisconn.Link
	lookups      []*Lookup
	claim        bool
	deadline     time.Time
	halfReleased atomic.Bool
	lookupBuffer [1]*Lookup
	sent         <-chan struct{}

	key, id string
	value   []byte
	ttl     time.Duration
}

// New starts a tier on a node's connections.
func New(node *coherence.Node) *Tier {
	t := &Tier{node: node}
	t.batcher = batch.NewOverlapping(MaxBatchWeight, t.sendBatch)
	var ctx context.Context
	ctx, t.stop = context.WithCancel(context.Background())
	t.running.Go(func() { t.renewTokens(ctx) })
	t.running.Go(func() { t.watchMemory(ctx) })
	return t
}

// Close sends the fills that are queued.
func (t *Tier) Close() {
	t.stop()
	t.running.Wait()
	t.batcher.Close()
}

// ReadOptions configure a Read.
type ReadOptions struct {
	Link   *redisconn.Link
	Claim  bool // write a fill token to each missing key
	Weight int  // the expected weight of each value
}

// GetConcurrency returns how many concurrent batches benefit one caller. It grows with the latency of Redis.
func (t *Tier) GetConcurrency() int { return t.batcher.Lanes() / 2 }

// Read sets the reply of each lookup, within the node's read timeout. It returns an error only if
// ctx ends first, and the caller must then not access lookups.
func (t *Tier) Read(ctx context.Context, options ReadOptions, lookups []*Lookup) error {
	if t.readDirect(ctx, options, lookups) {
		return nil
	}
	ops, deadline := make([]*operation, 0, 5), time.Now().Add(t.node.ReadTimeout())
	for len(lookups) > 0 {
		chunk := lookups[:min(len(lookups), max(MaxBatchWeight/options.Weight, 1))]
		lookups = lookups[len(chunk):]
		o := newReadOperation(options, chunk, deadline)
		var err error
		if o.sent, err = t.batcher.Add(o, len(chunk)*options.Weight); err == nil { // Add fails only if the tier is closed
			ops = append(ops, o)
		}
	}
	for _, o := range ops {
		select {
		case <-o.sent:
		case <-ctx.Done():
			for _, o := range ops {
				t.releaseIfAbandoned(o)
			}
			return ctx.Err()
		}
	}
	return nil
}

func newReadOperation(options ReadOptions, lookups []*Lookup, deadline time.Time) *operation {
	o := &operation{link: options.Link, claim: options.Claim, deadline: deadline}
	o.lookups = append(o.lookupBuffer[:0], lookups...)
	for _, s := range lookups {
		s.Outcome, s.Value, s.Token = Unavailable, "", nil
	}
	return o
}

// readDirect tries to serve an uncontended read without the batcher's goroutine. go-redis cannot
// abort a command when ctx is canceled, so the command has directReadTimeout. A timeout does not
// show that Redis is failing, but it closes a connection, so direct reads then pause for a second.
func (t *Tier) readDirect(ctx context.Context, options ReadOptions, lookups []*Lookup) (succeeded bool) {
	weight := len(lookups) * options.Weight
	if weight > maxDirectReadWeight || t.node.IsBreakerOpen() {
		return false
	}
	deadline := time.Now().Add(directReadTimeout)
	if end, ok := ctx.Deadline(); ok && end.Before(deadline) || deadline.Unix() <= t.directReadFailedAt.Load()+1 {
		return false
	}
	t.batcher.Alone(weight, func(riders []*operation) {
		if len(riders) > 0 && !t.memory.hasAmpleAllowance() || slices.ContainsFunc(riders, func(o *operation) bool { return o.link != options.Link }) {
			t.queueSwap(riders...)
			return
		}
		read := newReadOperation(options, lookups, deadline)
		token, err := t.executeOperations(options.Link, append(riders, read))
		if succeeded = err == nil; succeeded {
			t.trackTokens(read)
			return
		}
		t.directReadFailedAt.Store(deadline.Unix())
		t.queueSwap(riders...)
		// The claims may have succeeded, and the retry must not wait for their token.
		for i := 0; i < len(lookups) && options.Claim; i++ {
			t.queueSwap(&operation{link: options.Link, key: lookups[i].Key, id: token})
		}
	})
	return succeeded
}

// Fill replaces token with entry, unless the key was invalidated. A ttl of 0 means no expiry.
func (t *Tier) Fill(token *Token, entry []byte, ttl time.Duration) {
	if !token.ended.Swap(true) {
		t.queueSwap(&operation{link: token.link, key: token.key, id: token.value, value: entry, ttl: ttl})
	}
}

// Release deletes token, which may be nil, so that other nodes need not wait for its expiry.
func (t *Tier) Release(token *Token) {
	if token != nil {
		t.Fill(token, nil, 0)
	}
}

// FormatRefreshKey returns the key to claim before replacing the entry with ID id, which is still
// being served. It cannot collide with the key of an entry, because key texts contain no braces.
func FormatRefreshKey(key, id string) string { return key + "}" + id }

// Replace is Fill for a token on FormatRefreshKey(key, id). The swap compares the old entry's ID,
// which is also unique and also deleted by an invalidation. The token is left to expire, so that
// a node that has just read the old entry does not load it too.
func (t *Tier) Replace(token *Token, key, id string, entry []byte, ttl time.Duration) {
	if !token.ended.Swap(true) {
		t.queueSwap(&operation{link: token.link, key: key, id: id, value: entry, ttl: ttl})
	}
}

// queueSwap drops swaps if the tier is closed. Their tokens then expire.
func (t *Tier) queueSwap(swaps ...*operation) {
	for _, o := range swaps {
		if weight := ComputeWeight(len(o.value)); weight > 1 {
			_, _ = t.batcher.Add(o, weight)
		} else {
			t.batcher.Ride(o)
		}
	}
}

// trackTokens starts renewing the tokens that o claimed, unless o's caller has returned.
func (t *Tier) trackTokens(o *operation) {
	if o.claim {
		t.mu.Lock()
		for _, s := range o.lookups {
			if s.Token != nil {
				t.tokens = append(t.tokens, s.Token)
			}
		}
		t.mu.Unlock()
	}
	t.releaseIfAbandoned(o)
}

// releaseIfAbandoned is called once when o has its reply, and once if o's caller returns early.
// The second call releases o's tokens.
func (t *Tier) releaseIfAbandoned(o *operation) {
	if o.halfReleased.Swap(true) {
		for _, s := range o.lookups {
			t.Release(s.Token)
		}
	}
}

func (t *Tier) renewTokens(ctx context.Context) {
	tick := time.NewTicker(tokenTTL / 4)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		t.mu.Lock()
		t.tokens = slices.DeleteFunc(t.tokens, func(token *Token) bool { return token.ended.Load() })
		active := slices.Clone(t.tokens)
		t.mu.Unlock()
		for _, token := range active {
			t.queueSwap(&operation{link: token.link, key: token.key, id: token.value, value: []byte(token.value), ttl: tokenTTL})
		}
	}
}
