package querycache

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder/internal/sql/catalog"
)

// lockRetry is how soon a catalog is read again if a lock kept part of it from being read.
const lockRetry = time.Second

// source holds the catalog that some sessions share.
//
// Each database has a version: a random word, cached under the tag that a schema change invalidates. A catalog
// is read after its version is, and is current for as long as the cache returns that version. Larder's promise
// thus covers it: once DDL has returned, no node plans a statement with the catalog from before.
type source struct {
	db      *Database
	tag     string
	loading chan struct{} // holds a token while the catalog is being read
	latest  atomic.Pointer[snapshot]
}

// snapshot is a catalog and the version under which it was read, which is empty if none could be had.
type snapshot struct {
	*catalog.Catalog
	source  *source
	version string
	due     atomic.Pointer[time.Time] // when to read it again
}

func (d *Database) sourceOf(s *catalog.Session) *source {
	src, _ := d.sources.SetIfAbsent(s.Source, &source{db: d, tag: catalog.SchemaTag(s.Engine, s.Database), loading: make(chan struct{}, 1)})
	return src
}

// current reports whether no schema change has been announced since the catalog was read.
// It is false too while this node cannot tell, as when Redis is out of reach.
func (s *snapshot) current() bool {
	version, ok := s.source.db.versions.Peek(context.Background(), s.source.tag)
	return ok && version == s.version
}

// version returns the database's version, or "" if it cannot be cached just now.
func (s *source) version() string {
	// The caller's context is not used: under a loader it would make that loader's entry depend on this one.
	ctx := context.Background()
	_, err := s.db.versions.Fetch(ctx, s.tag, nil, func(ctx context.Context) (string, error) {
		s.db.client.DependOn(ctx, s.tag)
		return rand.Text(), nil
	})
	if err != nil {
		return ""
	}
	version, _ := s.db.versions.Peek(ctx, s.tag) // what was returned but not stored is no version
	return version
}

// catalog returns the best catalog to be had, and whether it is current. It reads a new one through c if c is idle.
func (s *source) catalog(ctx context.Context, c *Conn) (*snapshot, bool, error) {
	last := s.latest.Load()
	if last != nil && last.current() {
		if time.Until(*last.due.Load()) < 0 && c.IsIdle() {
			return s.renew(ctx, c, last)
		}
		return last, true, nil
	}
	if !c.IsIdle() {
		// Inside a transaction the catalog may look old or uncommitted, and c may hold a lock for which another reader waits.
		if last != nil {
			return last, false, nil
		}
		loaded, err := s.load(ctx, c, "")
		return loaded, false, err
	}
	version := s.version()
	if last != nil && version == "" {
		return last, false, nil
	}
	select {
	case s.loading <- struct{}{}:
		defer func() { <-s.loading }()
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	var err error
	if last = s.latest.Load(); last == nil || last.version != version {
		last, err = s.load(ctx, c, version)
	}
	return last, err == nil && version != "", err
}

// renew reads the catalog again, for changes that nobody announced. Meanwhile others go on with the last.
func (s *source) renew(ctx context.Context, c *Conn, last *snapshot) (*snapshot, bool, error) {
	select {
	case s.loading <- struct{}{}:
		defer func() { <-s.loading }()
		loaded, err := s.load(ctx, c, last.version)
		return loaded, true, err
	default:
		return last, true, nil
	}
}

func (s *source) load(ctx context.Context, c *Conn, version string) (*snapshot, error) {
	read := catalog.Load
	if !c.IsIdle() {
		read = catalog.Outline
	}
	cat, err := read(ctx, c.driver.QueryText, c.session.Session, s.db.schemas)
	if err != nil {
		return nil, err
	}
	due := time.Now().Add(s.db.ttl)
	if cat.Outlined { // a migration holds some table, and must not hold up the statements on all others
		due = time.Now().Add(lockRetry)
		if last := s.latest.Load(); last != nil && last.version == version && version != "" {
			last.due.Store(&due)
			return last, nil
		}
	}
	loaded := &snapshot{Catalog: cat, source: s, version: version}
	loaded.due.Store(&due)
	previous := s.latest.Swap(loaded)
	if previous != nil {
		s.db.clearPlans() // they would keep the old catalog in memory
	}
	if cat.Warning != "" && (previous == nil || previous.Warning != cat.Warning) {
		s.db.client.Logger().WarnContext(ctx, "sqlcache: "+cat.Warning)
	}
	return loaded, nil
}
