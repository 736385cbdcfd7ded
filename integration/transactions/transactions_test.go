package transactions_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/integration/transactions/catalog"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	// GORM has no way to stop the goroutine of its prepared statement cache.
	testserver.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

const (
	selectName = "SELECT name FROM products WHERE id = $1"
	updateName = "UPDATE products SET name = 'pear' WHERE id = 1"
)

var errRollBack = errors.New("roll back")

// A deployment is two nodes on a database that holds the products apple (1) and fig (2).
type deployment struct {
	writer, reader *larder.Client
	db             *sql.DB
	pool           *pgxpool.Pool
}

func newDeployment(t *testing.T) *deployment {
	t.Parallel()
	database := testserver.NewDatabase(t, testserver.Postgres)
	config := larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace(), Logger: slog.New(slog.DiscardHandler)}
	options := bridge.Options{NewServer: true, LongTimeouts: true}
	d := &deployment{
		writer: assert.Must(bridge.Open(t.Context(), config, options)),
		reader: assert.Must(bridge.Open(t.Context(), config, options)),
		db:     assert.Must(sql.Open(database.Driver, database.DSN)),
		pool:   assert.Must(pgxpool.New(t.Context(), database.DSN)),
	}
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(d.writer.Close(), d.reader.Close(), d.db.Close()))
		d.pool.Close()
	})
	assert.Must(d.db.Exec("CREATE TABLE products (id bigserial PRIMARY KEY, name text UNIQUE)"))
	assert.Must(d.db.Exec("INSERT INTO products (name) VALUES ('apple'), ('fig')"))
	return d
}

// handleKey is the context key of the pool or transaction that the loader uses.
type handleKey struct{}

// A driver runs the tests' statements through one library.
type driver struct {
	pool any // the handle outside a transaction
	// runRecipe calls work in the documented recipe, with the transaction in its context.
	runRecipe func(ctx context.Context, work func(context.Context) error) error
	// begin starts a transaction outside any Update.
	begin func(ctx context.Context) (tx any, rollBack func() error)
}

var drivers = map[string]func(*deployment) driver{
	"database/sql": func(d *deployment) driver {
		return driver{d.db, func(ctx context.Context, work func(context.Context) error) error {
			return runSQLTransaction(ctx, d.writer, d.db, passInContext[*sql.Tx](work))
		}, func(ctx context.Context) (any, func() error) {
			tx := assert.Must(d.db.BeginTx(ctx, nil))
			return tx, tx.Rollback
		}}
	},
	"pgx": func(d *deployment) driver {
		return driver{d.pool, func(ctx context.Context, work func(context.Context) error) error {
			return runPgxTransaction(ctx, d.writer, d.pool, passInContext[pgx.Tx](work))
		}, func(ctx context.Context) (any, func() error) {
			tx := assert.Must(d.pool.Begin(ctx))
			return tx, func() error { return tx.Rollback(ctx) }
		}}
	},
	"sqlc": func(d *deployment) driver {
		queries := catalog.New(d.pool)
		return driver{queries, func(ctx context.Context, work func(context.Context) error) error {
			return runPgxTransaction(ctx, d.writer, d.pool, func(ctx context.Context, tx pgx.Tx) error {
				return passInContext[*catalog.Queries](work)(ctx, queries.WithTx(tx))
			})
		}, func(ctx context.Context) (any, func() error) {
			tx := assert.Must(d.pool.Begin(ctx))
			return queries.WithTx(tx), func() error { return tx.Rollback(ctx) }
		}}
	},
	"GORM":           func(d *deployment) driver { return newGORMDriver(d, &gorm.Config{}) },
	"GORM, prepared": func(d *deployment) driver { return newGORMDriver(d, &gorm.Config{PrepareStmt: true}) },
}

func newGORMDriver(d *deployment, config *gorm.Config) driver {
	db := assert.Must(gorm.Open(postgres.New(postgres.Config{Conn: d.db}), config))
	return driver{db, func(ctx context.Context, work func(context.Context) error) error {
		return runGORMTransaction(ctx, d.writer, db, passInContext[*gorm.DB](work))
	}, func(ctx context.Context) (any, func() error) {
		tx := db.WithContext(ctx).Begin()
		return tx, func() error { return tx.Rollback().Error }
	}}
}

func passInContext[T any](work func(context.Context) error) func(context.Context, T) error {
	return func(ctx context.Context, tx T) error { return work(context.WithValue(ctx, handleKey{}, tx)) }
}

func loadName(ctx context.Context, id int64) (name string, err error) {
	switch handle := ctx.Value(handleKey{}).(type) {
	case *gorm.DB:
		err = handle.WithContext(ctx).Raw("SELECT name FROM products WHERE id = ?", id).Scan(&name).Error
	case *catalog.Queries:
		return handle.GetName(ctx, id)
	case catalog.DBTX:
		err = handle.QueryRow(ctx, selectName, id).Scan(&name)
	case *sql.DB:
		err = handle.QueryRowContext(ctx, selectName, id).Scan(&name)
	case *sql.Tx:
		err = handle.QueryRowContext(ctx, selectName, id).Scan(&name)
	}
	return name, err
}

// renameApple renames product 1 to pear in the context's transaction.
func renameApple(ctx context.Context) (err error) {
	switch handle := ctx.Value(handleKey{}).(type) {
	case *gorm.DB:
		err = handle.Exec(updateName).Error
	case *catalog.Queries:
		err = handle.Rename(ctx, 1, "pear")
	case pgx.Tx:
		_, err = handle.Exec(ctx, updateName)
	case *sql.Tx:
		_, err = handle.ExecContext(ctx, updateName)
	}
	return err
}

type nameCache = *larder.Cache[int64, string]

// forEachDriver runs test with the cache on both nodes, and a context that carries the driver's pool.
func forEachDriver(t *testing.T, test func(ctx context.Context, t *testing.T, library driver, writer, reader nameCache)) {
	t.Parallel()
	for name, newDriver := range drivers {
		t.Run(name, func(t *testing.T) {
			d := newDeployment(t)
			library, options := newDriver(d), larder.Options[int64, string]{Load: loadName}
			test(context.WithValue(t.Context(), handleKey{}, library.pool), t, library,
				assert.Must(larder.New(d.writer, "names", options)), assert.Must(larder.New(d.reader, "names", options)))
		})
	}
}

// expectName asserts the result of getName, and whether a cache tier supplied it.
func expectName(ctx context.Context, t *testing.T, getName func(context.Context, int64) (string, error), id int64, name string, isCached bool) {
	t.Helper()
	ctx, getTier := larder.WithTier(ctx)
	assert.Equal(t, assert.Must(getName(ctx, id)), name)
	assert.Equal(t, getTier() == larder.Memory || getTier() == larder.Redis, isCached)
}

func TestRecipeSharesOnlyCommittedRows(t *testing.T) {
	forEachDriver(t, func(ctx context.Context, t *testing.T, library driver, writer, reader nameCache) {
		expectName(ctx, t, reader.Get, 2, "fig", false)
		for _, test := range []struct {
			outcome  error
			expected string
		}{{errRollBack, "apple"}, {nil, "pear"}} {
			assert.ErrorIs(t, library.runRecipe(ctx, func(txCtx context.Context) error {
				assert.NoError(t, writer.Update(txCtx, 1, renameApple))
				expectName(txCtx, t, writer.Get, 1, "pear", false)
				expectName(ctx, t, reader.Get, 1, "apple", false)
				expectName(ctx, t, writer.Get, 1, "apple", true)
				expectName(txCtx, t, writer.Get, 1, "pear", false)
				return test.outcome
			}), test.outcome)
			expectName(ctx, t, reader.Get, 1, test.expected, false)
			expectName(ctx, t, writer.Get, 1, test.expected, true)
			expectName(ctx, t, reader.Get, 2, "fig", true)
		}
	})
}

func TestTransactionOutsideUpdateIsNotShared(t *testing.T) {
	forEachDriver(t, func(ctx context.Context, t *testing.T, library driver, writer, reader nameCache) {
		tx, rollBack := library.begin(ctx)
		txCtx := context.WithValue(ctx, handleKey{}, tx)
		assert.NoError(t, renameApple(txCtx))
		expectName(txCtx, t, writer.Get, 1, "pear", false)
		assert.NoError(t, rollBack())
		expectName(ctx, t, reader.Get, 1, "apple", false)
		expectName(ctx, t, writer.Get, 1, "apple", true)
	})
}

func newStores(t *testing.T) (d *deployment, store, reader *catalog.CachedStore) {
	d = newDeployment(t)
	return d, assert.Must(catalog.NewCachedStore(d.writer, catalog.New(d.pool), catalog.CachedStoreOptions{})),
		assert.Must(catalog.NewCachedStore(d.reader, catalog.New(d.pool), catalog.CachedStoreOptions{}))
}

func TestGeneratedWithTxInvalidatesAfterTheCommit(t *testing.T) {
	d, store, reader := newStores(t)
	ctx := t.Context()
	expectName(ctx, t, reader.GetName, 2, "fig", false)
	assert.NoError(t, runPgxTransaction(ctx, d.writer, d.pool, func(txCtx context.Context, tx pgx.Tx) error {
		queries := store.WithTx(tx)
		assert.NoError(t, queries.Rename(txCtx, 1, "pear"))
		assert.Equal(t, assert.Must(queries.Create(txCtx, "plum")), 3)
		expectName(ctx, t, reader.GetName, 1, "apple", false)
		expectName(ctx, t, queries.GetName, 1, "pear", false)
		_, err := reader.GetName(ctx, 3)
		assert.ErrorIs(t, err, pgx.ErrNoRows)
		return nil
	}))
	expectName(ctx, t, reader.GetName, 1, "pear", false)
	expectName(ctx, t, reader.GetName, 2, "fig", true)
	expectName(ctx, t, reader.GetName, 3, "plum", false)
}

func TestGeneratedWithTxKeepsTheCacheAfterAFailedInsert(t *testing.T) {
	d, store, reader := newStores(t)
	expectName(t.Context(), t, reader.GetName, 2, "fig", false)
	err := runPgxTransaction(t.Context(), d.writer, d.pool, func(ctx context.Context, tx pgx.Tx) error {
		_, err := store.WithTx(tx).Create(ctx, "apple")
		return err
	})
	violation, ok := errors.AsType[*pgconn.PgError](err)
	assert.Equal(t, ok && violation.ConstraintName == "products_name_key", true)
	expectName(t.Context(), t, reader.GetName, 2, "fig", true)
}

func TestGeneratedWithTxRefusesAWriteOutsideUpdate(t *testing.T) {
	d, store, reader := newStores(t)
	assert.NoError(t, pgx.BeginFunc(t.Context(), d.pool, func(tx pgx.Tx) error {
		assert.ErrorContains(t, store.WithTx(tx).Rename(t.Context(), 1, "pear"), "Client.Update")
		return nil
	}))
	expectName(t.Context(), t, reader.GetName, 1, "apple", false)
}
