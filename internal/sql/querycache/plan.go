package querycache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/larder-go/larder/internal/loading"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// maxRemembered is the length of the longest statement whose plan is kept: enough for PostgreSQL's 65,535 parameters.
const maxRemembered = 512 << 10

// maxHeld is that of the longest whose plan is kept in Database.hotPlans, outside the memory budget.
const maxHeld = 2 << 10

// plan is a statement's plan for one kind of session.
type plan struct {
	*sqlplan.Plan
	planKey
	snapshot *snapshot
	digest   [sha256.Size]byte // of the session and the text, if the statement is repeatable
	ttl      time.Duration     // of its results; 0 means Options.TTL
	stats    *statementStats
}

type planKey struct {
	session SessionID
	vague   bool // the session's settings are not known for certain
	shape   bool // text is a sqltext.Shape
	text    string
}

func planWeight(_ planKey, p *plan) uint32 {
	weight := 1024 + 40*p.Script.Len() // in a list, the two bytes of "?," become an Operand
	if p.Unbounded != "" {
		weight += 64 * len(p.Catalog.Tables)
	}
	return uint32(weight)
}

// recent remembers the hashes of texts, in a table where each overwrites another. It keeps statements that are
// sent once, with their values written in, from costing the time to store their plans and from crowding out others.
type recent [4096]atomic.Uint32

func (r *recent) repeats(text string) bool {
	hash := xxhash.Sum64String(text)
	return r[hash%uint64(len(r))].Swap(uint32(hash>>32)) == uint32(hash>>32)
}

// step is a plan for one execution.
type step struct {
	*plan
	// unsure means that the plan may be wrong, so that a result must not be stored and a write invalidates everything.
	unsure bool
	// rowsMayExpire means that the statement returns rows, which the driver discards if the context ends.
	rowsMayExpire bool
}

// plan makes the connection ready for r and works out what r does.
func (c *Conn) plan(ctx context.Context, r Request) (step, error) { return c.confirm(ctx, r, nil) }

// confirm is plan for a caller who may have a remembered plan already.
func (c *Conn) confirm(ctx context.Context, r Request, p *plan) (step, error) {
	looksBack, err := c.Settle(ctx, r.Text)
	if err != nil {
		return step{}, err
	}
	var sure bool
	if looksBack {
		sure = c.schema.current() && !c.changed
	} else if sure, err = c.useCatalog(ctx); err != nil {
		return step{}, err
	}
	p = c.planFor(ctx, r, p)
	if c.unasked(p) != nil {
		sure = !looksBack && c.IsIdle() && c.askAboutTables(ctx, p) && sure
		p = c.planFor(ctx, r, p)
	}
	return step{plan: p, unsure: !sure || r.isDisplaced() || c.session.Unbounded != ""}, nil
}

// useCatalog sets c.schema, and reports whether that is current.
func (c *Conn) useCatalog(ctx context.Context) (bool, error) {
	schema, current, err := c.session.source.catalog(ctx, c)
	if err != nil {
		return false, fmt.Errorf("sqlcache: %w", err)
	}
	previous := c.schema
	if c.schema = schema; previous == nil || previous == schema {
		return current, nil
	}
	// A schema on the search path may have come or gone, or the server have become a replica.
	c.changed = true
	clear(c.unshadowed)
	if err := c.resolve(ctx); err != nil {
		return false, err
	}
	return current && schema.source == c.session.source, nil
}

// planFor returns p, which may be nil, if it is r's plan under c.schema, and otherwise finds or makes that.
func (c *Conn) planFor(ctx context.Context, r Request, p *plan) *plan {
	key := c.planKey(r)
	if c.mentionsTemporary(r.Text) {
		return c.newPlan(key, true)
	}
	if p == nil || p.planKey != key {
		p = c.db.findPlan(key)
	}
	switch {
	case p != nil && p.snapshot == c.schema:
		return p
	case len(r.Text) > maxRemembered:
		return c.newPlan(key, false)
	case p == nil && !c.db.recent.repeats(key.text):
		return c.firstPlan(ctx, key)
	}
	p = c.newPlan(key, false)
	c.db.plans.Set(key, p)
	c.db.holdPlan(p)
	return p
}

// firstPlan plans a text that is new, and may never come again. Some programs write the values into every statement.
// If nothing needs a query's key or tags, one of the same shape that was not cached shows that this one is not.
func (c *Conn) firstPlan(ctx context.Context, key planKey) *plan {
	shaped := planKey{session: key.session, shape: true}
	if !key.vague && loading.Of(ctx) == nil && scopeOf(ctx) == nil {
		shaped.text = sqltext.Shape(key.text, c.session.Syntax)
	}
	if shaped.text != "" {
		if like := c.db.findPlan(shaped); like != nil && like.snapshot == c.schema {
			return like
		}
	}
	p := c.newPlan(key, false)
	if p.Refusal == "" {
		c.db.plans.Set(key, p)
	} else if shaped.text != "" && p.onlyReads() {
		c.db.plans.Set(shaped, &plan{Plan: p.Plan, planKey: shaped, snapshot: p.snapshot, stats: p.stats})
	}
	return p
}

// findPlan returns a stored plan whose statistics are in the registry, or nil.
func (d *Database) findPlan(key planKey) *plan {
	p := d.hotPlans[len(key.text)%len(d.hotPlans)].Load()
	if p == nil || p.planKey != key || p.stats.isEvicted.Load() {
		var ok bool
		if p, ok = d.plans.GetIfPresent(key); !ok || !d.statements.restore(p.stats) {
			return nil
		}
		d.holdPlan(p)
	}
	return p
}

func (d *Database) holdPlan(p *plan) {
	if p.Script.Len() <= maxHeld {
		d.hotPlans[len(p.text)%len(d.hotPlans)].Store(p)
	}
}

func (d *Database) clearPlans() {
	d.plans.InvalidateAll()
	for i := range d.hotPlans {
		d.hotPlans[i].Store(nil)
	}
}

func (c *Conn) planKey(r Request) planKey {
	if c.changed || c.local {
		return planKey{session: c.session.id, vague: true, text: r.Text}
	}
	return c.session.makePlanKey(r.Text)
}

func (s *Session) makePlanKey(text string) planKey {
	return planKey{session: s.id, text: sqltext.StripComments(text, s.Syntax)}
}

// newPlan plans a statement. A private plan knows of the connection's temporary relations.
func (c *Conn) newPlan(key planKey, private bool) *plan {
	syntax, schema := c.session.Syntax, c.schema
	scope := sqlplan.Scope{Catalog: schema.Catalog, Path: c.session.Path, Listed: c.db.listed}
	if key.vague {
		syntax.Guessed, scope.Path = true, nil
	}
	if private {
		scope.Temporary, scope.Hidden = c.temporary, slices.Concat(c.temporary, c.session.Temporary)
	}
	p := &plan{Plan: sqlplan.New(sqltext.Parse(key.text, syntax), scope), planKey: key, snapshot: schema}
	p.ttl, p.stats = c.db.findTTL(p.Plan), c.db.statements.getStats(p.Plan, key.text, syntax)
	if p.Repeatable {
		var buffer [512]byte
		p.digest = sha256.Sum256(append(append(buffer[:0], key.session[:]...), key.text...))
	}
	return p
}

// remembered returns the plan that r last had on a connection like this one, or nil.
// It may be out of date, but then so is every result that was stored with it.
func (c *Conn) remembered(r Request) *plan {
	if c.session == nil || c.changed || c.mentionsTemporary(r.Text) {
		return nil
	}
	if p := c.db.findPlan(c.planKey(r)); p != nil && c.unasked(p) == nil {
		return p
	}
	return nil
}
