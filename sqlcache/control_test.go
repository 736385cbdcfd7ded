package sqlcache_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/clock"
	"github.com/larder-go/larder/internal/testing/assert"
	. "github.com/larder-go/larder/internal/testing/sqltest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/sqlcache"
)

func TestInvalidatingATableEndsEveryRead(t *testing.T) {
	reads := []string{
		"SELECT * FROM users WHERE id = 1",
		"SELECT name FROM users WHERE id = 1",
		"SELECT * FROM users WHERE id = 99",
		"SELECT name FROM users WHERE email = 'ann@example.com'",
		"SELECT * FROM users WHERE email = 'ann@example.com'",
		"SELECT * FROM users ORDER BY id",
		"SELECT count(*) FROM users",
		"SELECT u.name FROM tasks t JOIN users u ON u.id = t.user_id WHERE t.id = 1",
	}
	on(t, "mariadb postgres sqlite", func(r *rig) {
		r.createUsersAndTasks()
		client := r.alone()
		db := r.open(client, "users", "tasks")
		names := assert.Must(larder.New(client, "names", larder.Options[int, int]{
			Rows: assert.Must(sqlcache.PrimaryKey[int](r.Context(), db, "users")),
			Load: func(context.Context, int) (int, error) { return 0, nil },
		}))
		invalidateAsOperator := func(table string) error {
			_, err := admin.Invalidate(r.Context(), client, admin.Target{Tables: []string{table}}, nil)
			return err
		}
		fullName := r.explain(db, reads[0]).Reads[0]
		for _, invalidate := range []func() error{
			func() error { return sqlcache.InvalidateTables(r.Context(), db, "Users") },
			func() error { return invalidateAsOperator("Users") },
			func() error { return invalidateAsOperator(fullName) },
		} {
			for _, read := range reads {
				Warm(r, db, read)
			}
			assert.Must(names.Get(r.Context(), 1))
			r.assertSurvives(db, "SELECT * FROM tasks WHERE id = 1", func() { assert.NoError(r, invalidate()) })
			for _, read := range reads {
				if r.same(db, read) {
					r.Errorf("%s is still cached", read)
				}
			}
			_, isCached := names.Peek(r.Context(), 1)
			assert.Equal(r, isCached, false)
		}
		assert.ErrorContains(r, invalidateAsOperator("sers"), `"sers"`)
		assert.ErrorContains(r, invalidateAsOperator("other.users"), "other.users")
		assert.ErrorContains(r, sqlcache.InvalidateTables(r.Context(), db, "sers"), "sers")
	})
}

func TestWithoutCache(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		db := r.open(r.alone(), "item")
		before := Warm(r, db, firstN)
		bypass := sqlcache.WithoutCache(sqlcache.WithScope(r.Context()))
		for range 2 {
			r.exec(r.raw, bump)
			assert.Equal(r, assert.Must(Dump(bypass, db, firstN)), assert.Must(Dump(r.Context(), r.raw, firstN)))
		}
		assert.Equal(r, Warm(r, db, firstN), before)
		assert.Must(db.ExecContext(bypass, bump))
		r.same(db, firstN)
	})
}

func TestTableTTL(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.createUsersAndTasks()
		r.items()
		r.exec(r.raw, "CREATE VIEW task_view AS SELECT * FROM tasks")
		expiryClock := new(clock.Clock)
		client := assert.Must(bridge.Open(r.Context(), larder.Config{}, bridge.Options{Clock: expiryClock}))
		defer client.Close()
		options := sqlcache.Options{
			Tables: []string{"users", "tasks", "item", "task_view"}, TTL: 10 * time.Hour,
			TableTTL: map[string]time.Duration{"tasks": time.Hour, "USERS": 100 * time.Hour},
		}
		db := assert.Must(sqlcache.Open(client, r.Driver, r.DSN, options))
		defer db.Close()
		for from, ttl := range map[string]time.Duration{
			"tasks": time.Hour, "item": 10 * time.Hour, "users": 100 * time.Hour,
			"users, tasks": time.Hour, "users, item": 10 * time.Hour, "task_view": time.Hour,
		} {
			query := "SELECT count(*) FROM " + from
			Warm(r, db, query)
			expiryClock.Advance(ttl / 2)
			assert.Equal(r, r.same(db, query), true)
			expiryClock.Advance(ttl / 2)
			assert.Equal(r, r.same(db, query), false)
		}
		for expected, tableTTL := range map[string]map[string]time.Duration{`"user" is not in`: {"user": 1}, "must be positive": {"users": 0}} {
			options.TableTTL = tableTTL
			_, err := sqlcache.Open(client, r.Driver, r.DSN, options)
			assert.ErrorContains(r, err, "Options.TableTTL", expected)
		}
	})
}

func TestStatementThatKeepsMissingIsRationed(t *testing.T) {
	on(t, "sqlite", func(r *rig) {
		r.items()
		proxy := testserver.NewProxy(r, r.redisAddr())
		client := Client(r, proxy.Route(r.redis), r.namespace)
		db := r.open(client, "item")
		const query = "SELECT n FROM item WHERE id = ?"
		proxy.Delay(5 * time.Millisecond)
		id := 0
		assert.WaitUntil(r, "a miss bypasses the cache", func() bool {
			loadCount := client.Stats()["sql"].Loads
			for range 10 {
				id++
				r.same(db, query, id)
			}
			return client.Stats()["sql"].Loads < loadCount+5
		})
		assert.WaitUntil(r, "a repeated read is cached again", func() (isHit bool) {
			for i := 0; i < 500 && !isHit; i++ {
				_, isHit = Read(r, db, query, -1)
			}
			return isHit
		})
	})
}

func TestExplainDescribesColumnsAndRows(t *testing.T) {
	on(t, "mariadb postgres sqlite", func(r *rig) {
		db := r.createUsersAndTasks()
		schema := strings.TrimSuffix(r.explain(db, "SELECT * FROM users").Reads[0], "users")
		for _, test := range []struct{ engines, sql, expected string }{
			{all, taskList, "tasks (done, id, title, user_id), by user_id; users (id, name), by id"},
			{all, "SELECT * FROM tasks WHERE title = ?", "tasks (all columns), whole table"},
			{"postgres", "SELECT * FROM tasks WHERE id = ANY(?)", "tasks (all columns), by id"},
			{all, "UPDATE tasks SET done = 1 WHERE id = ?", "tasks (done), by id, user_id"},
			{all, "UPDATE tasks SET done = 1 WHERE title = ?", "tasks (done), whole table"},
			{"postgres sqlite", "UPDATE tasks SET user_id = ? WHERE id = ?", "tasks (user_id), by id"},
			{"mariadb sqlite", "INSERT INTO tasks (user_id) VALUES (?)", "tasks (new rows), by id, user_id"},
			{"postgres", "INSERT INTO tasks (user_id) VALUES (?)", "tasks (new rows), by user_id"},
			{"postgres", "INSERT INTO tasks (user_id) VALUES (?) RETURNING id", "tasks (new rows), by id, user_id"},
		} {
			if r.is(test.engines) {
				e := r.explain(db, test.sql)
				assert.Equal(r, strings.ReplaceAll(strings.Join(append(e.DependsOn, e.Invalidates...), "; "), schema, ""), test.expected)
			}
		}
	})
}
