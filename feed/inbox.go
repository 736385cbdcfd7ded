package feed

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/larder-go/larder/internal/coherence/witness"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// commit identifies a transaction to the server that logged it.
type commit struct {
	xid   uint32       // PostgreSQL
	place fmt.Stringer // MySQL and MariaDB: the log up to and including it
}

// batch is what some transactions changed.
type batch struct {
	sqlplan.Changes
	catalog *catalog.Catalog // the oldest by which its changes were worked out
	commits []commit

	started bool // the log is open, and what came before it is unknown
	schema  bool // definitions changed
	suspect bool // they may have
}

// inbox passes changes from the log's reader to the goroutine that invalidates. Transactions that arrive
// during one invalidation are merged for the next, so the reader never waits.
type inbox struct {
	catalog atomic.Pointer[catalog.Catalog]
	ready   chan struct{}

	open batch // the transaction being read; the reader's own

	mu      sync.Mutex
	waiting batch
}

// current returns the catalog for the transaction being read.
func (in *inbox) current() *catalog.Catalog {
	if in.open.catalog == nil {
		in.open.catalog = in.catalog.Load()
	}
	return in.open.catalog
}

// table returns the table that the log means by n. If it returns nil, it has dealt with the change.
func (in *inbox) table(n sqltext.Name) *catalog.Table {
	if witness.IsTable(n.Name) { // in an outage, invalidating a pending row would insert another
		return nil
	}
	found := in.current().Find(n, nil)
	if len(found) == 1 && !found[0].LoggedVaguely {
		return found[0]
	}
	in.open.suspect = in.open.suspect || len(found) == 0
	for _, t := range found {
		in.open.Table(t)
		in.open.Cascade(t, sqltext.AnyOp, nil)
	}
	return nil
}

// post hands over the transaction that has been read, if it changed anything.
func (in *inbox) post(commits ...commit) {
	b := in.open
	in.open = batch{}
	if b.Empty() && !b.started && !b.schema && !b.suspect {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	w := &in.waiting
	w.Merge(&b.Changes)
	w.commits = append(w.commits, commits...)
	w.started, w.schema, w.suspect = w.started || b.started, w.schema || b.schema, w.suspect || b.suspect
	if w.catalog == nil {
		w.catalog = b.catalog
	}
	select {
	case in.ready <- struct{}{}:
	default:
	}
}

func (in *inbox) take() batch {
	in.mu.Lock()
	defer in.mu.Unlock()
	b := in.waiting
	in.waiting = batch{}
	return b
}
