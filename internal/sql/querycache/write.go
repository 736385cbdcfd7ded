package querycache

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// onlyReads reports whether the statement is a query that changes no table and ends no transaction.
func (p *plan) onlyReads() bool {
	return p.Script.Query && !p.Writes() && p.Control == sqltext.NoControl
}

// Exec sends a statement whose rows the caller does not read, and invalidates what it commits.
func (c *Conn) Exec(ctx context.Context, r Request) (result driver.Result, err error) {
	s, err := c.plan(ctx, r)
	if err != nil {
		return nil, err
	}
	if s.Script.Query { // its row count or error is a result too
		c.inform(ctx, s, r)
	}
	err = c.runAndRecord(ctx, s, r.Args, func() (*sqlplan.Outcome, error) {
		outcome, err := c.execAndCapture(ctx, s, r)
		result = outcome.Result
		return outcome, err
	})
	return result, err
}

// Run is Exec for a driver call that takes no SQL, such as BeginTx. send must have the effects of text.
func (c *Conn) Run(ctx context.Context, text string, send func() error) error {
	s, err := c.plan(ctx, Request{Text: text})
	if err != nil {
		return err
	}
	return c.runAndRecord(ctx, s, nil, func() (*sqlplan.Outcome, error) { return nil, send() })
}

// EndTransaction is Run for sqltext.Commit and sqltext.Rollback. It does not call send if the client is closed.
func (c *Conn) EndTransaction(ctx context.Context, control sqltext.Control, send func() error) error {
	c.Rewrap(ctx)
	p := &plan{Plan: &sqlplan.Plan{Effects: sqltext.Effects{Control: control}, Script: &sqltext.Script{}}}
	return c.run(ctx, step{plan: p}, nil, func() (*sqlplan.Outcome, error) { return nil, send() })
}

// RunBatch is Run for statements that are sent together. send must return only when all have finished.
func (c *Conn) RunBatch(ctx context.Context, requests []Request, send func() error) error {
	if _, err := c.Settle(ctx, ""); err != nil { // even an empty batch needs the session
		return err
	}
	batch := step{plan: &plan{Plan: &sqlplan.Plan{Script: &sqltext.Script{}}}}
	for _, r := range requests {
		s, err := c.plan(ctx, r)
		if err != nil {
			return err
		}
		// All are planned before the first runs, and it may change what the names of the others mean.
		s.unsure = s.unsure || batch.Session || batch.Local || batch.Schema || len(batch.Temporary) > 0
		batch.unsure, batch.snapshot = batch.unsure || s.unsure, cmp.Or(batch.snapshot, s.snapshot)
		batch.Append(s.Plan, r.Args)
		if batch.Writes() || batch.Control != sqltext.NoControl {
			larder.DontStore(ctx) // its reads may see uncommitted rows
		}
		c.inform(ctx, s, r)
		if s.onlyReads() {
			s.stats.recordUncached("it is sent in a batch")
		}
		s.recordWrite(r.Args, nil)
	}
	return c.run(ctx, batch, nil, func() (*sqlplan.Outcome, error) { return nil, send() })
}

// queryAndWrite runs a statement that returns rows and may write, as one with RETURNING does. It commits only when
// its rows have been read, so they are read here, and the invalidation is done before the caller sees the first,
// unless that would use up the time that the caller needs to read them: see commit.
func (c *Conn) queryAndWrite(ctx context.Context, s step, r Request) (*Stream, error) {
	var out *Stream
	endIntent := func() {}
	s.rowsMayExpire = c.db.discardsRowsOnCancel
	err := c.runAndRecord(ctx, s, r.Args, func() (_ *sqlplan.Outcome, err error) {
		if out, err = c.sendQuery(ctx, r); err != nil {
			return nil, err
		}
		if out.buffer(); out.IsOpen && c.mayCommit(s) && !c.pending.Empty() {
			// It may commit at any time until Close, so this intent is recorded before the current one ends.
			endIntent = c.db.holdIntent(c.pending.Tags())
		}
		if out.IsOpen || out.Err != nil {
			return nil, out.Err
		}
		names := make([]string, len(out.Result.Columns))
		for i, column := range out.Result.Columns {
			names[i] = strings.ToLower(column.Name)
		}
		return &sqlplan.Outcome{Columns: names, Values: c.driver.DecodeValues(out.Result.Columns, out.Result.Values)}, nil
	})
	if out == nil {
		return nil, err
	}
	if out.IsOpen { // too many rows to hold, or more result sets: the statement is still running
		detached := DetachContext(ctx) // database/sql may close the rows on its own goroutine
		out.finish = func() error {
			defer endIntent()
			err := c.run(detached, s, r.Args, func() (*sqlplan.Outcome, error) { return nil, out.release() })
			if out.IsOpen { // the client has been closed
				_ = out.release()
			}
			return err
		}
	}
	return out, nil // an error among the rows comes out where the driver gave it
}

// holdIntent records an intent to invalidate tags, which another node executes if this one dies before end is called.
func (d *Database) holdIntent(tags []string) (end func()) {
	recorded, ended := make(chan struct{}), make(chan struct{})
	signalRecorded := sync.OnceFunc(func() { close(recorded) })
	var holder sync.WaitGroup
	holder.Go(func() {
		defer signalRecorded() // a closed client does not call the callback
		// The error is ignored because the caller invalidates tags itself, and logs a failure.
		_ = d.client.Update(context.Background(), func(context.Context) error {
			signalRecorded()
			<-ended
			return nil
		}, larder.Tag(tags...))
	})
	<-recorded
	return func() {
		close(ended)
		holder.Wait()
	}
}

// runAndRecord is run, and counts a write that succeeds in its statement's statistics.
func (c *Conn) runAndRecord(ctx context.Context, s step, args []driver.NamedValue, send func() (*sqlplan.Outcome, error)) error {
	return c.run(ctx, s, args, func() (*sqlplan.Outcome, error) {
		outcome, err := send()
		if err == nil {
			s.recordWrite(args, outcome)
		}
		return outcome, err
	})
}

func (s step) recordWrite(args []driver.NamedValue, outcome *sqlplan.Outcome) {
	if !s.Writes() {
		return
	}
	if weight := s.stats.countWrite(time.Now()); weight > 0 {
		var changes sqlplan.Changes
		s.addChanges(&changes, args, outcome)
		s.stats.recordTags(changes.Tags(), weight)
	}
}

// starting notes that a statement is about to be sent.
func (c *Conn) starting() { c.inTx = c.inTx || c.session.Manual }

// mayCommit reports whether s may commit its own writes or the transaction's.
func (c *Conn) mayCommit(s step) bool {
	return s.Control != sqltext.Rollback && (!c.inTx || c.doubt || s.Control == sqltext.Commit || s.Control == sqltext.Unclear ||
		s.Control == sqltext.Begin && c.db.engine == sqltext.MySQL)
}

// run calls send, which carries out s, and sees to it that what is committed is invalidated.
func (c *Conn) run(ctx context.Context, s step, args []driver.NamedValue, send func() (*sqlplan.Outcome, error)) error {
	c.starting()
	if s.Writes() && c.planned == nil {
		c.planned = s.snapshot
	}
	if s.Writes() || !c.pending.Empty() && !s.onlyReads() {
		defer c.db.wrote(ctx)
	}

	var err error
	if c.mayCommit(s) && (s.Writes() || !c.pending.Empty()) {
		err = c.commit(ctx, s, args, send)
	} else {
		var outcome *sqlplan.Outcome
		if outcome, err = send(); err != nil {
			outcome = nil // a statement that fails may still leave some of its work
		}
		s.addChanges(&c.pending, args, outcome)
	}
	c.follow(s.plan, err)
	if !c.inTx && !c.doubt {
		c.pending, c.planned = sqlplan.Changes{}, nil
	}
	return err
}

func (s step) addChanges(to *sqlplan.Changes, args []driver.NamedValue, outcome *sqlplan.Outcome) {
	if !s.Writes() {
		return
	}
	s.Changes(to, args, outcome)
	if s.unsure {
		to.Everything(s.Catalog)
	}
}

// commit runs a statement that may commit, under an intent, and invalidates its writes and the transaction's.
//
// database/sql discards rows whose context has ended, and reports that as the statement's failure. So a statement
// that returns rows waits here for half the time that it has left, and for the rest when its rows are closed.
func (c *Conn) commit(ctx context.Context, s step, args []driver.NamedValue, send func() (*sqlplan.Outcome, error)) error {
	learns := s.MayLearn() && c.pending.Empty()
	s.addChanges(&c.pending, args, nil) // they stay pending if the transaction goes on
	tags, planned := c.pending.Tags(), c.planned
	if c.pending.HasEverything(planned.Catalog) {
		planned = nil
	}
	waiting, stopWaiting := ctx, context.CancelFunc(nil)
	deadline, hurried := ctx.Deadline()
	if hurried = hurried && s.rowsMayExpire; hurried {
		waiting, stopWaiting = context.WithCancel(ctx)
		defer stopWaiting()
	}
	sent := false
	var sendErr error
	var halfway *time.Timer
	err := c.db.client.Update(waiting, func(ctx context.Context) error {
		var outcome *sqlplan.Outcome
		if outcome, sendErr = send(); sendErr == nil && learns {
			var exact sqlplan.Changes
			s.addChanges(&exact, args, outcome)
			larder.Narrow(ctx, larder.Tag(exact.Tags()...))
		}
		if sent = true; sendErr == nil && hurried {
			halfway = time.AfterFunc(time.Until(deadline)/2, stopWaiting)
		}
		return sendErr
	}, larder.Tag(tags...))
	if !sent { // the client is closed, so nothing could announce the write
		return fmt.Errorf("sqlcache: the write was not sent: %w", err)
	}
	var unheard []string
	switch {
	case err == nil, sendErr != nil:
	case waiting.Err() != nil: // success will be reported, so the invalidation is waited for all the same
		unheard = tags
	default:
		c.db.undelivered(ctx, err)
	}
	if halfway != nil {
		defer halfway.Stop()
		c.announcing.Go(func() {
			defer stopWaiting()
			c.db.complete(context.Background(), unheard, planned) // it may outlive the call, so it must not read ctx
		})
		<-waiting.Done()
		return nil
	}
	tags = append(tags, c.db.complete(ctx, unheard, planned)...)
	if c.isOutcomeUnknown(ctx, sendErr) {
		c.db.watchAbandonedWrite(c.session.Connection, tags)
	}
	return sendErr
}

// complete finishes a commit's invalidation: it announces the tags that not every node is known to have had, and
// then, if the catalog under which it was planned has changed, everything. It returns the tags that this added.
func (d *Database) complete(ctx context.Context, unheard []string, planned *snapshot) []string {
	if len(unheard) > 0 {
		d.announce(ctx, unheard)
	}
	// A trigger or a foreign key may have been added since the plan was made. Only now, after its own notice,
	// has this node had every earlier one. A later one needs nothing, as it invalidates everything.
	if planned == nil || planned.current() {
		return nil
	}
	var all sqlplan.Changes
	all.Everything(planned.Catalog)
	tags := all.Tags()
	d.announce(ctx, tags)
	return tags
}

// announce invalidates tags, and waits for that even if ctx has ended.
func (d *Database) announce(ctx context.Context, tags []string) {
	if err := d.client.InvalidateTags(context.WithoutCancel(ctx), tags...); err != nil {
		d.undelivered(ctx, err)
	}
}

func (d *Database) undelivered(ctx context.Context, err error) {
	d.client.Logger().WarnContext(ctx, "sqlcache: a write is committed, and its invalidation is being retried", "error", err)
}
