package sqlcache_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"testing"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
)

// int64Target implements only pgx's scanning interface.
type int64Target struct{ Value int64 }

func (t *int64Target) ScanInt64(n pgtype.Int8) error {
	t.Value = n.Int64
	return nil
}

func TestPgxScansAsWithoutTheCache(t *testing.T) {
	tests := []struct {
		expression  string
		destination reflect.Type
		expectError bool
	}{
		{`ARRAY['a', 'b,c']`, reflect.TypeFor[[]string](), false},
		{`NULL::text[]`, reflect.TypeFor[[]string](), false},
		{`ARRAY[[1, NULL], [3, 4]]`, reflect.TypeFor[[][]pgtype.Int4](), false},
		{`ARRAY[1, 2]::smallint[]`, reflect.TypeFor[pgtype.FlatArray[byte]](), false},
		{`ARRAY['2024-01-01'::date]`, reflect.TypeFor[[]time.Time](), false},
		{`'{"a": [1]}'::jsonb`, reflect.TypeFor[map[string]any](), false},
		{`'{"Value": 7}'::json`, reflect.TypeFor[struct{ Value int }](), false},
		{`'{"a": 1}'::jsonb`, reflect.TypeFor[json.RawMessage](), false},
		{`int4range(1, 5)`, reflect.TypeFor[pgtype.Range[int32]](), false},
		{`'10.0.0.0/8'::cidr`, reflect.TypeFor[netip.Prefix](), false},
		{`'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid`, reflect.TypeFor[uuid.UUID](), false},
		{`n`, reflect.TypeFor[int64Target](), false},
		{`n`, reflect.TypeFor[sql.Null[int]](), false},
		{`n`, reflect.TypeFor[[]string](), true},
	}
	on(t, "postgres", func(r *rig) {
		r.items()
		client := r.alone()
		cached, uncached := r.open(client, "item"), r.open(client)
		for _, test := range tests {
			query := "SELECT " + test.expression + " FROM item WHERE id = 1"
			scan := func(db *sql.DB, query string) (any, bool) {
				destination := reflect.New(test.destination).Interface()
				return destination, db.QueryRow(query).Scan(destination) != nil
			}
			expected, failed := scan(r.raw, query)
			assert.Equal(r, failed, test.expectError)
			check := func(path string, db *sql.DB, query string) {
				if actual, failed := scan(db, query); failed != test.expectError || !reflect.DeepEqual(actual, expected) {
					r.Errorf("%s of %s: got %v (failed: %t), expected %v", path, test.expression, actual, failed, expected)
				}
			}
			check("miss", cached, query)
			Warm(r, cached, query)
			check("hit", cached, query)
			check("uncached read", uncached, query)
			check("write", cached, "UPDATE item SET n = n WHERE id = 1 RETURNING "+test.expression)
		}
	})
}

func TestTraceCommentsShareOneEntry(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		formats := []string{firstN + " /*traceparent='%d'*/", "/* request %d */ " + firstN, firstN + " -- %d"}
		for i := range 100 {
			assert.Equal(r, r.same(db, fmt.Sprintf(formats[i%len(formats)], i)), i > 0)
		}
		assert.Equal(r, r.same(db, "/*+ hint */ "+firstN), false)
		r.changes(db, firstN, func() { r.exec(db, "/* request */ "+bump+" /* trace */") })
	})
}

func TestProseAndFullTextSearchAreCached(t *testing.T) {
	on(t, all, func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE banner (id INT PRIMARY KEY, label VARCHAR(50))", "INSERT INTO banner VALUES (1, 'Buy now'), (2, 'other')")
		db := r.open(r.alone(), "banner")
		r.changes(db, "SELECT count(*) FROM banner WHERE label = 'Buy now' OR label = ?", func() {
			r.exec(db, "INSERT INTO banner VALUES (3, 'Buy now')")
		}, "Call us now")
		if r.Driver == "mysql" {
			r.exec(db, "CREATE FULLTEXT INDEX label ON banner (label)")
			// A row's relevance depends on the other rows.
			r.changes(db, "SELECT MATCH (label) AGAINST ('other' IN BOOLEAN MODE) FROM banner WHERE id = 2", func() {
				r.exec(db, "INSERT INTO banner VALUES (4, 'other'), (5, 'other')")
			})
		}
	})
}
