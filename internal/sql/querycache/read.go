package querycache

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/loading"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// Reasons for which one execution of a cacheable statement is not cached.
const (
	reasonArgument    = "an argument may stand for the present time, or is of a type that cannot be compared"
	reasonOverBudget  = "it keeps missing, so only some of its results are cached"
	reasonResult      = "the result is over 4 MiB, or has a type that cannot be stored"
	reasonInterrupted = "a concurrent load failed, or the session or schema changed"
)

// errNotShared ends a load whose outcome is for the loading caller alone. Those who waited ask the database themselves.
var errNotShared = errors.New("sqlcache: the result is not shared")

type bypassKey struct{}

// WithoutCache implements sqlcache.WithoutCache.
func WithoutCache(ctx context.Context) context.Context {
	return context.WithValue(ctx, bypassKey{}, true)
}

// findRefusal says why the caller does not want any cache to answer r. It is empty if one may.
func (r *Request) findRefusal(ctx context.Context) string {
	if ctx.Value(bypassKey{}) != nil {
		return "its context is from WithoutCache"
	}
	return r.Refusal
}

// GetLocal answers r from memory, as a connection with the given session would. It returns nil on a miss.
func (d *Database) GetLocal(ctx context.Context, session *Session, r Request) *Result {
	p := d.findPlan(session.makePlanKey(r.Text))
	if p == nil || p.Refusal != "" || r.findRefusal(ctx) != "" {
		return nil
	}
	key, ok := p.keyOf(r)
	if !ok {
		return nil
	}
	if result := d.getLocal(ctx, p, key); result != nil && !result.Refused {
		return result
	}
	return nil
}

// getLocal returns key's result from memory, or nil. The result may be Refused.
func (d *Database) getLocal(ctx context.Context, p *plan, key resultKey) *Result {
	result, ok := d.results.PeekLocal(ctx, key)
	if ok && !result.Refused {
		p.stats.recordHit(result.QueryTime)
	}
	return result
}

// Query answers a statement that returns rows, and invalidates what it commits.
func (c *Conn) Query(ctx context.Context, r Request) (Answer, error) {
	r.Refusal = r.findRefusal(ctx)
	// A hit needs neither the connection nor the catalog.
	p := c.remembered(r)
	if p == nil || c.findRefusal(p, &r) != "" {
		s, err := c.confirm(ctx, r, p)
		if err != nil {
			return Answer{}, err
		}
		if reason := c.findRefusal(s.plan, &r); reason != "" {
			return c.queryUncached(ctx, s, r, reason)
		}
		p = s.plan
	}
	answer, reason, err := c.queryShared(ctx, p, r)
	if reason == "" {
		return answer, err
	}
	s, err := c.confirm(ctx, r, p)
	if err != nil {
		return Answer{}, err
	}
	return c.queryUncached(ctx, s, r, reason)
}

// findRefusal says why the shared cache must not answer r, whose plan is p. It is empty if it may.
func (c *Conn) findRefusal(p *plan, r *Request) string {
	switch {
	case p.Refusal != "":
		return p.Refusal
	case r.Refusal != "":
		return r.Refusal
	case r.isDisplaced():
		return "the session has changed since the statement was prepared"
	case c.unasked(p) != nil:
		return "a temporary table may hide one of its tables"
	}
	return c.findStateRefusal()
}

// findStateRefusal says why the connection, as it stands, must not use the shared cache. It is empty if it may.
func (c *Conn) findStateRefusal() string {
	switch {
	case c.inTx || c.doubt || c.local || c.session.Manual:
		return "the connection is in a transaction"
	case c.locked:
		return "the connection holds table locks"
	case c.openRows > 0:
		return "the connection has open rows, and so an older snapshot"
	}
	return c.session.Refusal.Cause
}

// queryShared answers r through the shared cache. If it returns a reason, r has not been sent and has no answer.
func (c *Conn) queryShared(ctx context.Context, p *plan, r Request) (_ Answer, reason string, err error) {
	key, ok := p.keyOf(r)
	if !ok {
		return Answer{}, reasonArgument, nil
	}
	cached := c.db.getLocal(ctx, p, key)
	if cached == nil {
		if !p.stats.admitMiss() {
			return Answer{}, reasonOverBudget, nil
		}
		var stream *Stream
		if cached, stream, err = c.fetchResult(ctx, key, p, r); stream != nil || err != nil {
			return Answer{Stream: stream}, "", err
		}
	}
	switch {
	case cached == nil:
		return Answer{}, reasonInterrupted, nil
	case cached.Refused:
		return Answer{}, reasonResult, nil
	}
	return c.replay(r, cached), "", nil
}

// fetchResult returns key's result from Redis or from another caller's load, or else the stream or error of its own
// query. All are nil if r was not sent and has no answer.
func (c *Conn) fetchResult(ctx context.Context, key resultKey, p *plan, r Request) (_ *Result, stream *Stream, queryErr error) {
	start := time.Now()
	var queryTime time.Duration
	cached, err := c.db.results.Fetch(ctx, key, nil, func(load context.Context) (*Result, error) {
		// Planned inside the load, so that a schema change announced from here on invalidates the entry.
		var s step
		if s, queryErr = c.confirm(ctx, r, p); queryErr != nil || s.digest != p.digest || c.findRefusal(s.plan, &r) != "" {
			return nil, errNotShared
		}
		sentAt := time.Now()
		if stream, queryErr = c.sendQuery(ctx, r); queryErr != nil {
			return nil, errNotShared
		}
		stream.buffer()
		if queryTime = time.Since(sentAt); stream.Err != nil {
			return nil, errNotShared
		}
		if l := loading.Of(load); l != nil && s.unsure {
			l.Doubt()
		}
		result, rowCount := stream.Result, stream.Result.Rows
		if !stream.isShareable() {
			result, rowCount = &Result{Refused: true}, -1
		}
		result.QueryTime, result.TTL, result.StatementID = queryTime, applyJitter(s.ttl), p.stats.id
		tags := s.ReadTags(r.Args, rowCount)
		c.db.client.DependOn(load, tags...)
		if weight := p.stats.countMiss(); weight > 0 {
			p.stats.recordTags(tags, weight)
		}
		return result, nil
	})
	if stream != nil || queryErr != nil || err != nil {
		p.stats.chargeOverhead(time.Since(start)-queryTime, queryTime)
		return nil, stream, queryErr
	}
	if p.stats.chargeOverhead(time.Since(start), cached.QueryTime); !cached.Refused {
		p.stats.recordHit(cached.QueryTime)
	}
	return cached, nil, nil
}

// applyJitter shortens a table's TTL by up to a tenth, as a cache does with its own.
func applyJitter(ttl time.Duration) time.Duration {
	if ttl == 0 || ttl == larder.Forever {
		return ttl
	}
	return backoff.Shorten(ttl, 0.1)
}

// replay answers r with a cached result.
func (c *Conn) replay(r Request, result *Result) Answer {
	if c.db.engine == sqltext.MySQL {
		for i, arg := range r.Args {
			if b, ok := arg.Value.([]byte); ok { // the caller may use them again
				r.Args[i].Value = bytes.Clone(b)
			}
		}
		c.skipped = Request{Text: r.Text, Args: r.Args}
	}
	return Answer{Cached: result}
}

// queryUncached answers r from the database, or from the request's scope.
func (c *Conn) queryUncached(ctx context.Context, s step, r Request, reason string) (Answer, error) {
	c.inform(ctx, s, r)
	if !s.onlyReads() {
		stream, err := c.queryAndWrite(ctx, s, r)
		return Answer{Stream: stream}, err
	}
	if sc := scopeOf(ctx); sc != nil && s.Repeatable && r.Refusal == "" && !c.changed && !c.local && !r.isDisplaced() {
		if key, ok := s.keyOf(r); ok {
			return sc.query(ctx, c, key, s, r, reason)
		}
	}
	s.stats.recordUncached(reason)
	stream, err := c.read(ctx, s, r)
	return Answer{Stream: stream}, err
}

func (c *Conn) read(ctx context.Context, s step, r Request) (*Stream, error) {
	c.starting()
	out, err := c.sendQuery(ctx, r)
	c.follow(s.plan, err)
	return out, err
}

// inform tells the loader that ctx may belong to what its result now depends on.
func (c *Conn) inform(ctx context.Context, s step, r Request) {
	switch load := loading.Of(ctx); {
	case load == nil:
	case c.inTx, c.local, c.openRows > 0, c.session.Manual, c.session.Refusal.Cause != "", c.mentionsTemporary(r.Text), c.unasked(s.plan) != nil:
		larder.DontStore(ctx) // what this connection sees, others may not
	case s.unsure, s.Untracked:
		load.Doubt() // those who wait may still share it, which protects the database while Redis is down
	default:
		c.db.client.DependOn(ctx, s.ReadTags(r.Args, -1)...)
	}
}
