package feed_test

import (
	"flag"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

var (
	writeCount = flag.Int("writes", 60, "writes for each engine in TestDifference")
	seed       = flag.Uint64("seed", 1, "seed of TestDifference")
)

// TestDifference makes random outside writes, and compares cached reads with the database once the feed has caught up.
// The second half logs the other kind of row image: full in PostgreSQL, and minimal in MySQL.
func TestDifference(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		generator := NewGenerator(r.db.Driver, *seed)
		generator.CreateTables(r, r.outside)
		client := Client(r, "", "")
		db := assert.Must(sqlcache.Open(client, r.db.Driver, r.db.DSN, sqlcache.Options{Tables: append([]string{"item"}, GeneratorTables...)}))
		defer db.Close()
		writer := assert.Must(r.outside.Conn(r.Context()))
		defer writer.Close()
		r.work(client, r.db.DSN)
		reads := generator.NewReadSet(20)
		for i := range *writeCount {
			if i == *writeCount/2 && r.db.Engine == testserver.Postgres {
				for _, table := range GeneratorTables {
					Exec(r, writer, "ALTER TABLE "+table+" REPLICA IDENTITY FULL")
				}
			} else if i == *writeCount/2 {
				Exec(r, writer, "SET binlog_row_image = MINIMAL")
			}
			write := generator.GenerateWrite()
			_, _ = writer.ExecContext(r.Context(), write.SQL, write.Args...) // it may violate a constraint
			r.reaches(db, first, func() { Exec(r, writer, bump) })           // the log is read in order
			reads.Verify(r, db, r.outside, []Statement{write})
		}
		r.Logf("0 differences in %d reads; %d of %d possible hits", reads.ReadCount, reads.HitCount, reads.PossibleHitCount)
		if reads.HitCount == 0 {
			r.Fatal("nothing was cached")
		}
	})
}

func TestOtherColumnsAndValuesSurvive(t *testing.T) {
	on(t, testserver.Engines, func(r *rig) {
		r.exec("CREATE TABLE child (id INT PRIMARY KEY, owner INT, n INT, seen INT)", "CREATE INDEX owner ON child (owner)",
			"INSERT INTO child VALUES (1, 1, 0, 0), (2, 2, 0, 0)")
		if r.db.Engine == testserver.Postgres {
			r.exec("ALTER TABLE child REPLICA IDENTITY FULL")
		}
		client := Client(r, "", "")
		db := r.cache(client)
		r.work(client, r.db.DSN)
		r.reaches(db, first, func() { r.exec(bump) }) // what other tests wrote to the server has now been read
		const list = "SELECT n FROM child WHERE owner = 1 ORDER BY id"
		Warm(r, db, list)
		r.reaches(db, first, func() {
			r.exec("UPDATE child SET seen = 1", "UPDATE child SET n = 1, owner = 3 WHERE id = 2", "INSERT INTO child VALUES (3, NULL, 0, 0)",
				"DELETE FROM child WHERE id > 1", bump)
		})
		_, hit := Read(r, db, list)
		assert.Equal(r, hit, true)
	})
}

// Both instants are 01:30 in time.Local, which TestMain sets.
func TestTimestampInRepeatedHour(t *testing.T) {
	on(t, only(testserver.MariaDB, testserver.MySQL), func(r *rig) {
		r.exec("CREATE TABLE child (id INT PRIMARY KEY, seen TIMESTAMP NULL)", "INSERT INTO child VALUES (1, FROM_UNIXTIME(1793511000))")
		client := Client(r, "", "")
		db := r.cache(client)
		r.work(client, r.db.DSN)
		r.reaches(db, first, func() { r.exec(bump) }) // the feed has now read all earlier events
		r.reaches(db, "SELECT seen FROM child WHERE id = 1", func() { r.exec("UPDATE child SET seen = seen + INTERVAL 1 HOUR") })
	})
}
