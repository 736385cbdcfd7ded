package sqlcache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-go/larder"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/sqlcache"
)

// page is a cache whose entries are the answers to the queries that are its keys.
func (r *rig) page(c *larder.Client, db Querier) *larder.Cache[string, string] {
	page, err := larder.New(c, "page", larder.Options[string, string]{Load: func(ctx context.Context, query string) (string, error) {
		return Dump(ctx, db, query)
	}})
	Check(r, err)
	r.Cleanup(page.Close)
	return page
}

func TestOuterCacheDependsOnWhatItRead(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		Exec(r, r.raw, "CREATE TABLE listed AS SELECT * FROM item", "CREATE FUNCTION top() RETURNS int STABLE LANGUAGE sql AS 'SELECT max(n) FROM item'")
		c := r.alone()
		db := r.open(c, "listed")
		page := r.page(c, db)
		for query, write := range map[string]string{
			"SELECT sum(n) FROM listed": "UPDATE listed SET n = n + 1",
			firstN:                      bump,
			"SELECT sum(n) FROM item WHERE now() IS NOT NULL": bump,
			"SELECT top()": "UPDATE item SET n = n + 1",
		} {
			before, err := page.Get(r.Context(), query)
			Check(r, err)
			if _, stored := page.Peek(r.Context(), query); !stored {
				r.Fatalf("%s: not stored", query)
			}
			r.exec(db, write)
			if after, err := page.Get(r.Context(), query); err != nil || after == before {
				r.Fatalf("%s: still %s (%v)", query, after, err)
			}
		}
		Exec(r, db, "CREATE LANGUAGE other HANDLER plpgsql_call_handler",
			"CREATE FUNCTION hidden(int) RETURNS int STABLE LANGUAGE other AS 'BEGIN RETURN (SELECT max(n) FROM item); END'",
			"CREATE OPERATOR @! (RIGHTARG = int, FUNCTION = hidden)", "CREATE EXTENSION tablefunc")
		for _, untracked := range []string{
			"SELECT count(*) FROM pg_class", "SELECT hidden(1)", "SELECT @! n FROM listed", "SELECT table_to_xml('item', true, true, '')",
			"SELECT * FROM crosstab('SELECT id, id, n FROM item') AS t (id int, n int)",
		} {
			_, err := page.Get(r.Context(), untracked)
			if _, stored := page.Peek(r.Context(), untracked); stored || err != nil {
				r.Errorf("%s: stored: %t, %v", untracked, stored, err)
			}
		}
	})
}

func TestOuterCacheStoresNothingFromATransaction(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		c := r.alone()
		tx := r.begin(r.open(c, "item"))
		r.exec(tx, bump)
		page := r.page(c, tx)
		got, err := page.Get(r.Context(), firstN)
		if _, stored := page.Peek(r.Context(), firstN); stored || err != nil || !strings.Contains(got, "11") {
			r.Fatalf("%s, stored: %t, %v", got, stored, err)
		}
	})
}

func TestTypedCacheByPrimaryKey(t *testing.T) {
	on(t, all, func(r *rig) {
		r.items()
		ctx, c := r.Context(), r.alone()
		db := r.open(c)
		rows, err := sqlcache.PrimaryKey[int](ctx, db, "ITEM")
		Check(r, err)
		items, err := larder.New(c, "items", larder.Options[int, int]{
			Rows: rows,
			Load: func(_ context.Context, id int) (n int, err error) { // on a plain handle, so only Rows can invalidate
				if err = r.raw.QueryRow(r.sql("SELECT n FROM item WHERE id = ?"), id).Scan(&n); errors.Is(err, sql.ErrNoRows) {
					err = larder.ErrNotFound
				}
				return n, err
			},
			Keys: func(context.Context) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) {
					var ids []int
					if err := sqlx.NewDb(r.raw, r.Driver).Select(&ids, "SELECT id FROM item"); err != nil {
						yield(0, err)
					}
					for _, id := range ids {
						yield(id, nil)
					}
				}
			},
		})
		Check(r, err)
		want := func(id, n int) {
			r.Helper()
			if got, err := items.Get(ctx, id); got != n || (err != nil) != (n == 0) {
				r.Fatalf("item %d = %d, %v; want %d", id, got, err, n)
			}
		}
		absent := 1000
		WaitFor(r, "the guard", func() bool { absent++; want(absent, 0); return items.Stats().Guarded > 0 })
		want(1, 10)
		want(2, 20)
		r.exec(db, bump)
		want(1, 11)

		id := 4
		if r.Driver == "pgx" {
			want(100, 0)
			Check(r, db.QueryRow("INSERT INTO item (n) VALUES (40) RETURNING id").Scan(&id))
		} else {
			want(4, 0)
			r.exec(db, "INSERT INTO item (n) VALUES (?)", 40)
		}
		want(id, 40)
		want(7, 0)
		r.exec(db, "INSERT INTO item VALUES (7, 70)")
		want(7, 70)
		if _, kept := items.Peek(ctx, 2); !kept {
			r.Fatal("writes to other rows invalidated row 2")
		}

		want(8, 0)
		r.exec(db, "INSERT INTO item SELECT 8, 80")
		want(8, 80)
		want(2, 20)
		r.exec(db, "DELETE FROM item WHERE n = 20")
		want(2, 0)
		want(1, 11)
		Exec(r, db, "DROP TABLE item", "CREATE TABLE item (id INT PRIMARY KEY, n INT)")
		want(1, 0)
	})
}

func TestTypedCacheWithOtherKeys(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		Exec(r, r.raw, "CREATE TABLE word (lang INT, w VARCHAR(9) CHARACTER SET utf8mb4, n INT, PRIMARY KEY (lang, w))",
			"INSERT INTO word VALUES (1, 'cafe', 0)", "CREATE VIEW words AS SELECT * FROM word")
		ctx, c := r.Context(), r.alone()
		db := r.open(c)
		type key struct {
			Lang uint8
			Word string
		}
		rows, err := sqlcache.PrimaryKey[key](ctx, db, "word")
		Check(r, err)
		words, err := larder.New(c, "words", larder.Options[key, int]{Rows: rows, Load: func(_ context.Context, k key) (n int, err error) {
			return n, r.raw.QueryRow("SELECT n FROM word WHERE lang = ? AND w = ?", k.Lang, k.Word).Scan(&n)
		}})
		Check(r, err)
		for want := range 2 {
			for _, spelling := range []string{"cafe", "CAFE ", "café"} {
				if got, err := words.Get(ctx, key{1, spelling}); got != want || err != nil {
					r.Fatalf("%s = %d, %v; want %d", spelling, got, err, want)
				}
			}
			r.exec(db, "UPDATE word SET n = n + 1 WHERE w = 'Cafe' AND lang = 1")
		}

		_, tooFew := sqlcache.PrimaryKey[int](ctx, db, "word")
		_, swapped := sqlcache.PrimaryKey[struct{ A, B int }](ctx, db, "word")
		_, view := sqlcache.PrimaryKey[key](ctx, db, "words")
		_, missing := sqlcache.PrimaryKey[key](ctx, db, "nothing")
		for want, err := range map[string]error{"2 columns": tooFew, "cannot hold": swapped, "is a view": view, "0 tables": missing} {
			if err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestScope(t *testing.T) {
	on(t, "postgres", func(r *rig) {
		r.items()
		db := r.open(r.alone())
		ctx := sqlcache.WithScope(r.Context())
		want := func(q interface {
			QueryRowContext(context.Context, string, ...any) *sql.Row
		}, query string, want int) {
			r.Helper()
			var got int
			if err := q.QueryRowContext(ctx, query).Scan(&got); got != want || err != nil {
				r.Fatalf("%s = %d, %v; want %d", query, got, err, want)
			}
		}
		want(db, firstN, 10)
		r.exec(r.raw, bump) // unseen, which shows whether the query is sent
		want(db, firstN, 10)
		want(db, firstN+" FOR UPDATE", 11)
		r.wantInt(db, 11, firstN)
		r.exec(db, "UPDATE item SET n = 0 WHERE id = 3")
		want(db, firstN, 11)

		tx := r.begin(db)
		Exec(r, tx, "SAVEPOINT a", bump)
		want(tx, firstN, 12)
		want(db, firstN, 11)
		Exec(r, tx, "ROLLBACK TO a")
		want(tx, firstN, 11)
		r.exec(r.raw, bump)
		want(tx, firstN, 11)
		Check(r, tx.Commit())
		want(db, firstN, 12)
	})
}

func TestGORMAndSqlx(t *testing.T) {
	type Product struct {
		ID    uint
		Name  string
		Price int
	}
	on(t, "mariadb postgres", func(r *rig) {
		for _, prepare := range []bool{false, true} {
			db := r.open(r.alone(), "products")
			dialect := mysql.New(mysql.Config{Conn: db})
			if r.Driver == "pgx" {
				dialect = postgres.New(postgres.Config{Conn: db})
			}
			orm, err := gorm.Open(dialect, &gorm.Config{PrepareStmt: prepare})
			Check(r, err)
			Check(r, orm.AutoMigrate(&Product{}))
			a, b := Product{Name: "a", Price: 1}, Product{Name: "b", Price: 2}
			Check(r, orm.Create(&a).Error)
			price := func(want int, wantTier larder.Tier) {
				r.Helper()
				ctx, tier := larder.WithTier(r.Context())
				var p Product
				if err := orm.WithContext(ctx).First(&p, a.ID).Error; err != nil || p.Price != want || tier() != wantTier {
					r.Fatalf("%+v from %v, %v; want %d from %v", p, tier(), err, want, wantTier)
				}
			}
			price(1, larder.Loader)
			Check(r, orm.Create(&b).Error)
			Check(r, orm.Save(&b).Error)
			Check(r, orm.Delete(&b).Error)
			price(1, larder.Memory)
			Check(r, orm.Model(&a).Update("price", 5).Error)
			price(5, larder.Loader)

			x := sqlx.NewDb(db, r.Driver)
			_, err = x.NamedExec("UPDATE products SET price = 6 WHERE id = :id", a)
			Check(r, err)
			Check(r, x.Get(&b, x.Rebind("SELECT * FROM products WHERE id = ?"), a.ID))
			price(b.Price, larder.Loader)
			price(6, larder.Memory)
		}
	})
}

func TestQueriesThatDifferOnlyInValuesHaveTheirOwnKeys(t *testing.T) {
	on(t, "mariadb", func(r *rig) {
		r.items()
		c := r.alone()
		db, scoped := r.open(c), sqlcache.WithScope(r.Context())
		byID := func(id int) string { return fmt.Sprint("SELECT n FROM item WHERE id = ", id) }
		r.same(db, byID(8))
		r.same(db, byID(9))
		for _, id := range []int{1, 2} {
			var n int
			if Check(r, db.QueryRowContext(scoped, byID(id)).Scan(&n)); n != 10*id {
				r.Fatalf("row %d has %d", id, n)
			}
		}
		page := r.page(c, db)
		before, err := page.Get(r.Context(), byID(3))
		Check(r, err)
		r.exec(db, "UPDATE item SET n = 0 WHERE id = 3")
		if after, err := page.Get(r.Context(), byID(3)); after == before || err != nil {
			r.Fatalf("the page still has %s (%v)", after, err)
		}
	})
}
