// Package querycache is the part of sqlcache and pgxcache that does not depend on a driver's API. It plans
// statements, tracks each connection's session and transaction, serves reads and invalidates writes.
package querycache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/cache"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

const (
	defaultTTL        = 5 * time.Minute
	defaultLocalBytes = 64 << 20
	planBytes         = 32 << 20 // memory for remembered plans
	maxSources        = 256      // catalogs kept for connections yet to be made
)

// Options has the fields of sqlcache.Options, which documents them and converts to it.
type Options struct {
	Tables     []string
	TTL        time.Duration
	TableTTL   map[string]time.Duration
	LocalBytes int64
}

// Config describes a driver.
type Config struct {
	Engine sqltext.Engine
	// Identity is the driver's settings that can change a result. It must not contain a password.
	Identity string
	// Dial opens a connection outside the application's pool.
	Dial func(context.Context) (TextConn, error)
	// DiscardsRowsOnCancel is true if the application cannot read buffered rows once their context has ended.
	DiscardsRowsOnCancel bool
}

// Database is what the connections of one handle share. It is safe for concurrent use.
type Database struct {
	client               *larder.Client
	engine               sqltext.Engine
	dial                 func(context.Context) (TextConn, error)
	discardsRowsOnCancel bool

	listed      sqlplan.Listed
	schemas     []string // those that Options.Tables names
	identity    string
	ttl, maxTTL time.Duration
	tableTTLs   map[time.Duration]sqlplan.Listed

	results  *cache.Cache[resultKey, *Result]
	versions *cache.Cache[string, string] // see source
	sources  *otter.Cache[string, *source]
	plans    *otter.Cache[planKey, *plan]
	hotPlans [256]atomic.Pointer[plan] // by the length of their text; faster to reach than plans
	recent   recent

	writes     atomic.Uint64 // see scope
	abandoned  abandonedWrites
	statements statementRegistry

	loggedRefusals sync.Map // set of catalog.Refusal.Cause
}

// Open returns a Database, without connecting.
func Open(client *larder.Client, config Config, options Options) (*Database, error) {
	if client == nil {
		return nil, errors.New("the client is nil")
	}
	d := &Database{client: client, engine: config.Engine, dial: config.Dial, discardsRowsOnCancel: config.DiscardsRowsOnCancel}
	if err := d.applyOptions(options); err != nil {
		return nil, err
	}
	d.identity = d.computeIdentity(config.Identity)
	inline := func(upkeep func()) { upkeep() }
	d.sources = otter.Must(&otter.Options[string, *source]{MaximumSize: maxSources, Executor: inline})
	d.plans = otter.Must(&otter.Options[planKey, *plan]{MaximumWeight: planBytes, Weigher: planWeight, Executor: inline})
	if err := d.openCaches(cmp.Or(options.LocalBytes, defaultLocalBytes)); err != nil {
		return nil, err
	}
	d.results.SetSQLReporter(d.buildReport)
	d.results.SetRole(report.RoleSQL, func(result *Result) string { return d.statements.findText(result.StatementID) })
	d.versions.SetRole(report.RoleInternal, nil)
	return d, nil
}

func (d *Database) applyOptions(options Options) error {
	d.listed, d.tableTTLs = sqlplan.Listed{}, map[time.Duration]sqlplan.Listed{}
	for _, table := range options.Tables {
		name, ok := sqltext.ParseName(table)
		if !ok {
			return fmt.Errorf(`Options.Tables: %q is not one name, such as film, public.film or "film list"`, table)
		}
		d.listed[name], d.schemas = true, append(d.schemas, name.Schema)
	}
	d.ttl = cmp.Or(options.TTL, defaultTTL)
	d.maxTTL = d.ttl
	for table, ttl := range options.TableTTL {
		name, ok := sqltext.ParseName(table)
		switch {
		case !ok || !d.listed[name]:
			return fmt.Errorf("Options.TableTTL: %q is not in Options.Tables", table)
		case ttl <= 0:
			return fmt.Errorf("Options.TableTTL: the TTL of %q is %v, and must be positive", table, ttl)
		case d.tableTTLs[ttl] == nil:
			d.tableTTLs[ttl] = sqlplan.Listed{}
		}
		d.tableTTLs[ttl][name], d.maxTTL = true, max(d.maxTTL, ttl)
	}
	return nil
}

// findTTL returns the shortest TTL of the tables and views that p reads, or 0 if that is Options.TTL.
func (d *Database) findTTL(p *sqlplan.Plan) time.Duration {
	if len(d.tableTTLs) == 0 {
		return 0
	}
	shortest := larder.Forever
	for i, table := range slices.Concat(p.Named, p.Reads) {
		hasOwnTTL := false
		for ttl, tables := range d.tableTTLs {
			if tables.Covers(table) {
				shortest, hasOwnTTL = min(shortest, ttl), true
			}
		}
		if !hasOwnTTL && i < len(p.Named) { // a table under a view has the view's TTL
			shortest = min(shortest, d.ttl)
		}
	}
	if shortest == d.ttl {
		return 0
	}
	return shortest
}

// computeIdentity returns a digest of all that a handle's results depend on, apart from the session.
func (d *Database) computeIdentity(driverIdentity string) string {
	var zones []int // stand for time.Local, which has no name
	for _, year := range []int{1980, 2000, 2020} {
		for _, month := range []time.Month{time.January, time.July} {
			_, offset := time.Date(year, month, 1, 0, 0, 0, 0, time.Local).Zone()
			zones = append(zones, offset)
		}
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %#v %d %#v %d", driverIdentity, d.listed, d.ttl, d.tableTTLs, zones)) // fmt sorts maps
	return string(digest[:])
}

func (d *Database) openCaches(localBytes int64) (err error) {
	client := (*cache.Client)(d.client)
	// A key holds all that sets a handle's results apart, so any free name will do.
	name := "sql"
	for n := 2; ; n++ {
		// The pool is the cap on loads: a query that holds a connection is never shed.
		d.results, err = cache.New(client, name, cache.Options[resultKey, *Result]{
			Load: larder.PerCall[resultKey, *Result], TTL: d.ttl, LocalBytes: localBytes, MaxLoads: -1, Immutable: true,
			TTLFor: func(_ resultKey, result *Result) time.Duration { return result.TTL },
		})
		if !errors.Is(err, larder.ErrNameTaken) {
			break
		}
		name = fmt.Sprint("sql-", n)
	}
	if err != nil {
		return err
	}
	d.versions, err = cache.New(client, name+"-schema", cache.Options[string, string]{
		Load: larder.PerCall[string, string], TTL: larder.Forever, MaxLoads: -1,
	})
	if err != nil {
		d.results.Close()
	}
	return err
}

// Close frees the caches, and invalidates the writes whose outcome is still unknown.
func (d *Database) Close() {
	d.abandoned.close()
	d.versions.Close()
	d.results.Close()
}

// getCatalogs returns the latest catalog of each database that a connection has used.
func (d *Database) getCatalogs() (catalogs []*catalog.Catalog) {
	for source := range d.sources.Values() {
		if latest := source.latest.Load(); latest != nil {
			catalogs = append(catalogs, latest.Catalog)
		}
	}
	return catalogs
}
