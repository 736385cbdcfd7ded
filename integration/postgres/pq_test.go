package postgres_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/lib/pq"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func (f *fixture) openWithPq(client *larder.Client, tables ...string) (cached, plain *sql.DB) {
	cached = assert.Must(sqlcache.Open(client, "postgres", f.database.URL, sqlcache.Options{Tables: tables}))
	plain = assert.Must(sql.Open("postgres", f.database.URL))
	f.Cleanup(func() { _, _ = cached.Close(), plain.Close() })
	return cached, plain
}

func TestPqDifference(t *testing.T) {
	t.Parallel()
	f, twin := newFixture(t), newFixture(t)
	db, plain := f.openWithPq(f.client, sqltest.GeneratorTables...)
	_, twinDB := twin.openWithPq(twin.client)
	generator := sqltest.NewGenerator("pgx", *seed)
	generator.CreateTables(t, plain)
	generator.CreateTables(t, twinDB)
	describeWrite := func(db *sql.DB, write sqltest.Statement) string {
		result, err := db.ExecContext(t.Context(), write.SQL, write.Args...)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(result.RowsAffected()) + fmt.Sprint(result.LastInsertId())
	}
	reads := generator.NewReadSet(20)
	for reads.ReadCount < *statementCount {
		write := generator.GenerateWrite()
		assert.Equal(t, describeWrite(db, write), describeWrite(twinDB, write))
		reads.Verify(t, db, plain, []sqltest.Statement{write})
	}
	if t.Logf("0 differences in %d reads, with %d hits", reads.ReadCount, reads.HitCount); reads.HitCount == 0 {
		t.Fatal("nothing was cached")
	}
}

func TestPqTypesComeBackFromRedis(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.exec(f.plain, typesSchema+"; ALTER DATABASE "+f.database.Name+" SET timezone = 'Asia/Kolkata'")
	redisURL, namespace := testserver.RedisURL(t), testserver.Namespace()
	first, plain := f.openWithPq(sqltest.Client(t, redisURL, namespace), "sample")
	second, _ := f.openWithPq(sqltest.Client(t, redisURL, namespace), "sample")
	const query = "SELECT *, date '2020-02-03', time '04:05', timestamp '2020-02-03 04:05', 1.5::real, 2::smallint, true FROM sample WHERE $1 > 0"
	version := 0
	assert.WaitUntil(t, "the second node hits in Redis", func() bool {
		version++
		sqltest.Read(t, first, query, version)
		actual, isHit := sqltest.Read(t, second, query, version)
		expected, _ := sqltest.Read(t, plain, query, version)
		assert.Equal(t, actual, expected)
		return isHit
	})
}

func TestPqArraysAndCopy(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	db, _ := f.openWithPq(f.client, "item")
	const query = "SELECT array_agg(n ORDER BY n) FROM item WHERE owner = ANY($1)"
	owners := pq.Array([]int64{1, 3})
	sqltest.Warm(t, db, query, owners)
	assert.Must(db.Exec(increment, 2))
	_, isHit := sqltest.Read(t, db, query, owners)
	assert.Equal(t, isHit, true)

	tx := assert.Must(db.Begin())
	copyIn := assert.Must(tx.Prepare("COPY item (owner, n) FROM STDIN"))
	defer copyIn.Close()
	assert.Must(copyIn.Exec(3, 30))
	assert.Must(copyIn.Exec())
	assert.NoError(t, tx.Commit())
	var values pq.Int64Array
	assert.NoError(t, db.QueryRow(query, owners).Scan(&values))
	assert.Equal(t, fmt.Sprint(values), "[10 30]")
}
