package querycache

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// state is what is known about the server's end of a connection. It follows the statements that pass,
// and asks the server where they leave doubt.
type state struct {
	session *Session  // nil until first needed
	schema  *snapshot // the catalog that was last used
	changed bool      // the session may no longer be as it was probed
	local   bool      // a setting is changed for this transaction alone

	inTx    bool
	doubt   bool            // inTx may be wrong
	txs     uint64          // how many transactions have ended
	pending sqlplan.Changes // what the transaction has written
	planned *snapshot       // the catalog under which it first wrote

	locked  bool    // MySQL's LOCK TABLES is in force
	skipped Request // MySQL: the last query, if a cache answered it

	temporary []string // tables that it has created
	// MySQL does not list temporary tables. Once code that may have made one has run, this is not nil,
	// and holds the tables that have been asked about since.
	unshadowed map[*catalog.Table]bool
}

// Session is the settings of a connection, on which its results depend.
type Session struct {
	*catalog.Session
	id     SessionID
	source *source
}

// IsIdle reports whether the connection holds no transaction, lock or snapshot, nor a setting that a query would use up.
func (c *Conn) IsIdle() bool { return !c.inTx && !c.doubt && !c.local && !c.locked && c.openRows == 0 }

// Settle makes the connection ready for a statement, and resolves what doubt it can. If the statement asks about
// the one before it, nothing may come between the two: then it reports true, and the connection is left as it is.
func (c *Conn) Settle(ctx context.Context, text string) (looksBack bool, err error) {
	c.Rewrap(ctx)
	if err := c.driver.MakeReady(ctx); err != nil {
		return false, err
	}
	if c.db.engine == sqltext.MySQL && c.schema != nil && sqltext.LooksBack(text) {
		return true, c.sendSkipped(ctx)
	}
	return false, c.resolve(ctx)
}

// sendSkipped runs the query that a cache last answered, so that the server can say what it would have said of it.
func (c *Conn) sendSkipped(ctx context.Context) error {
	if c.skipped.Text == "" {
		return nil
	}
	out, err := c.sendQuery(ctx, c.skipped)
	if err != nil {
		c.RecordFailure()
		return err
	}
	return out.Close()
}

func (c *Conn) resolve(ctx context.Context) error {
	if c.doubt {
		inTx := c.driver.InTransaction(ctx)
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.inTx, c.doubt = inTx, false; !inTx {
			c.ended() // its writes were rolled back, or invalidated by the statement that may have committed them
		}
	}
	// In PostgreSQL a probe would fix a transaction's snapshot, and a rollback undoes SET.
	if c.session == nil || c.changed && (!c.inTx || c.db.engine != sqltext.Postgres) {
		return c.probe(ctx)
	}
	return nil
}

func (c *Conn) probe(ctx context.Context) error {
	s, err := catalog.Probe(ctx, c.driver.QueryText, c.db.engine)
	if err != nil {
		return fmt.Errorf("sqlcache: %w", err)
	}
	c.db.logRefusal(ctx, s.Refusal)
	next := &Session{Session: s}
	if c.session != nil && (s.Source == "" || s.Source == c.session.Source) {
		s.Source, next.source = c.session.Source, c.session.source
	} else {
		s.Source = cmp.Or(s.Source, rand.Text())
		next.source = c.db.sourceOf(s)
	}
	next.id = sha256.Sum256(fmt.Appendf(nil, "%q %q %q", c.db.identity, s.Source, s.Settings))
	c.session, c.changed = next, false
	if c.db.engine != sqltext.MySQL { // which does not list them
		c.temporary = slices.DeleteFunc(c.temporary, func(name string) bool { return !slices.Contains(s.Temporary, name) })
	}
	return nil
}

// logRefusal warns, once for each cause, that a session's reads bypass the cache.
func (d *Database) logRefusal(ctx context.Context, refusal catalog.Refusal) {
	if refusal.Cause == "" || len(d.listed) == 0 {
		return
	}
	if _, logged := d.loggedRefusals.LoadOrStore(refusal.Cause, true); !logged {
		d.client.Logger().WarnContext(ctx, "sqlcache: reads on this connection are not cached", "cause", refusal.Cause, "remedy", refusal.Remedy)
	}
}

// ended notes that there is no transaction.
func (c *Conn) ended() {
	c.inTx, c.doubt, c.local = false, false, false
	c.pending, c.planned = sqlplan.Changes{}, nil
	c.txs++
}

// RecordFailure notes an error. MySQL and SQLite answer some, such as a deadlock, by ending the transaction,
// after which each statement commits by itself.
func (c *Conn) RecordFailure() {
	c.doubt = c.doubt || c.inTx && c.db.engine != sqltext.Postgres
}

// follow notes what a statement that has been sent did to the connection.
func (c *Conn) follow(p *plan, err error) {
	c.changed = c.changed || p.Session
	// MySQL keeps a setting for the next transaction until one begins, or a statement uses a table.
	unspent := c.db.engine == sqltext.MySQL && (err != nil || p.Control != sqltext.Begin && len(p.Reads)+len(p.Written) == 0)
	c.local = p.Local || c.local && (c.inTx || unspent)
	if len(p.Temporary) > 0 || len(c.temporary) > 0 || p.Unbounded != "" {
		c.followTemporary(p, err)
	}
	switch {
	case p.Script.LocksTables:
		c.locked = true
	case p.Script.UnlocksTables && err == nil:
		c.locked = false
	}
	switch {
	case p.Control == sqltext.Unclear, p.Control != sqltext.NoControl && err != nil:
		c.doubt = true
	case err != nil:
		c.RecordFailure()
	case p.Control == sqltext.Begin:
		c.inTx = true
	case p.Control != sqltext.NoControl:
		c.ended()
		c.doubt = c.session.Chains
	}
}
