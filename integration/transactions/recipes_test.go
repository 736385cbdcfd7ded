package transactions_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

// These are the recipes in docs/writing.md and docs/recipes.md.

func runSQLTransaction(ctx context.Context, client *larder.Client, db *sql.DB, work func(context.Context, *sql.Tx) error) error {
	return client.Update(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := work(ctx, tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func runPgxTransaction(ctx context.Context, client *larder.Client, pool *pgxpool.Pool, work func(context.Context, pgx.Tx) error) error {
	return client.Update(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return work(ctx, tx) })
	})
}

func runGORMTransaction(ctx context.Context, client *larder.Client, db *gorm.DB, work func(context.Context, *gorm.DB) error) error {
	return client.Update(ctx, func(ctx context.Context) error {
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return work(ctx, tx) })
	})
}

type Product struct {
	ID   int64
	Name string
}

func TestGORMLoaderRecipe(t *testing.T) {
	d, ctx := newDeployment(t), t.Context()
	db := assert.Must(gorm.Open(postgres.New(postgres.Config{Conn: d.db})))
	names := assert.Must(larder.New(d.writer, "names", larder.Options[int64, string]{
		Load: func(ctx context.Context, id int64) (string, error) {
			product, err := gorm.G[Product](db).Where("id = ?", id).First(ctx)
			if errors.Is(err, gorm.ErrRecordNotFound) {
				return "", larder.ErrNotFound
			}
			return product.Name, err
		},
	}))
	_, err := names.Get(ctx, 3)
	assert.ErrorIs(t, err, larder.ErrNotFound)

	assert.NoError(t, runGORMTransaction(ctx, d.writer, db, func(ctx context.Context, tx *gorm.DB) error {
		product := Product{Name: "plum"}
		assert.NoError(t, tx.Create(&product).Error)
		return names.Invalidate(ctx, product.ID)
	}))
	expectName(ctx, t, names.Get, 3, "plum", false)
	expectName(ctx, t, names.Get, 3, "plum", true)
}
