package sqlcache_test

import (
	"context"
	"database/sql"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
)

// countingConn counts round trips: the replies that follow a write.
type countingConn struct {
	net.Conn
	awaitsReply atomic.Bool
	roundTrips  *atomic.Int64
}

func (c *countingConn) Write(b []byte) (int, error) {
	c.awaitsReply.Store(true)
	return c.Conn.Write(b)
}

func (c *countingConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.awaitsReply.Swap(false) {
		c.roundTrips.Add(1)
	}
	return n, err
}

// makeCountingDSN returns a DSN whose connections add their round trips to the returned counter.
func (r *rig) makeCountingDSN() (string, *atomic.Int64) {
	roundTrips := new(atomic.Int64)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		return &countingConn{Conn: conn, roundTrips: roundTrips}, err
	}
	if r.Driver == "mysql" {
		mysql.RegisterDialContext(r.name, dial)
		return strings.Replace(r.DSN, "tcp(", r.name+"(", 1), roundTrips
	}
	config := assert.Must(pgx.ParseConfig(r.DSN))
	config.DialFunc = func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }
	return stdlib.RegisterConnConfig(config), roundTrips
}

func TestWriteTakesAtMostOneMoreRoundTrip(t *testing.T) {
	on(t, "mariadb postgres", func(r *rig) {
		twin, generator := newRig(r.T, r.engine), NewGenerator(r.Driver, *seed)
		generator.CreateTables(r, r.raw)
		generator.CreateTables(r, twin.raw)
		cachedDSN, cachedCount := r.makeCountingDSN()
		plainDSN, plainCount := twin.makeCountingDSN()
		plainDB := assert.Must(sql.Open(r.Driver, plainDSN))
		r.Cleanup(func() { _ = plainDB.Close() })
		cached, plain := r.conn(r.openAt(r.alone(), cachedDSN)), r.conn(plainDB)
		r.exec(cached, "DELETE FROM ta WHERE id = 0") // reads the session and the catalog

		extraCounts := map[int64]int{}
		for range 200 {
			write := generator.GenerateWrite()
			before := cachedCount.Load() - plainCount.Load()
			assert.Equal(r, r.describeWrite(cached, write), twin.describeWrite(plain, write))
			extra := cachedCount.Load() - plainCount.Load() - before
			if extraCounts[extra]++; extra > 1 {
				r.Errorf("%v took %d more round trips", write, extra)
			}
		}
		if r.Logf("writes by their extra round trips: %v", extraCounts); cachedCount.Load() < 200 {
			r.Fatalf("only %d round trips were counted", cachedCount.Load())
		}
	})
}
