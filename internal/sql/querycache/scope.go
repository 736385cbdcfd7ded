package querycache

import (
	"context"
	"sync"

	"github.com/larder-go/larder"
)

// maxScopeSize bounds the results that one scope holds. Past it, further queries go to the database.
const maxScopeSize = 16 << 20

// WithScope implements sqlcache.WithScope.
func WithScope(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{})
}

type scopeKey struct{}

type scope struct {
	mu      sync.Mutex
	results map[scopedKey]scoped
	size    int
	clears  uint64
}

type scopedKey struct {
	resultKey
	db   *Database
	conn *Conn  // set in a transaction, which sees rows of its own
	tx   uint64 // which of conn's
}

type scoped struct {
	*Result
	size   int
	writes uint64 // the handle's count of writes before the query was sent
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// wrote empties the scopes that a write made under ctx concerns.
func (d *Database) wrote(ctx context.Context) {
	d.writes.Add(1)
	if s := scopeOf(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.results, s.size = nil, 0
		s.clears++
	}
}

func (s *scope) query(ctx context.Context, c *Conn, rk resultKey, st step, r Request, reason string) (Answer, error) {
	key := scopedKey{resultKey: rk, db: c.db}
	if c.starting(); !c.IsIdle() {
		key.conn, key.tx = c, c.txs
	}
	writes := c.db.writes.Load()
	s.mu.Lock()
	held, ok := s.results[key]
	clears := s.clears
	s.mu.Unlock()
	if ok && held.writes == writes {
		st.stats.recordHit(0)
		larder.DontStore(ctx) // it may be older than the load that ctx belongs to
		return c.replay(r, held.Result), nil
	}

	st.stats.recordUncached(reason)
	out, err := c.read(ctx, st, r)
	if err != nil {
		return Answer{}, err
	}
	if out.buffer(); out.Err != nil {
		c.RecordFailure()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	const overhead = 256
	kept := scoped{out.Result, out.size + overhead, writes}
	if size := s.size - s.results[key].size + kept.size; out.isShareable() && s.clears == clears && size <= maxScopeSize {
		if s.results == nil {
			s.results = map[scopedKey]scoped{}
		}
		s.results[key], s.size = kept, size
	}
	return Answer{Stream: out}, nil
}

// DetachContext returns a context that holds only the scope of ctx. It is for work that may run after the call
// has returned, when ctx must not be read: a framework may have reused it for another request.
func DetachContext(ctx context.Context) context.Context {
	return context.WithValue(context.Background(), scopeKey{}, scopeOf(ctx))
}
