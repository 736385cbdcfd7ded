package shop

import (
	"context"
	"database/sql"
	"errors"

	"github.com/larder-go/larder"
)

// Product is a row of shop_product. Only those in a flash sale can be bought, and have stock.
type Product struct {
	ID         int64  `json:"id"`
	CategoryID int64  `json:"category_id"`
	Name       string `json:"name"`
	Icon       string `json:"icon"`
	Cents      int    `json:"cents"`
	Flash      bool   `json:"flash"`
	Stock      int64  `json:"stock"`
	Sold       int64  `json:"sold"`
}

func (p *Product) fields() []any {
	return []any{&p.ID, &p.CategoryID, &p.Name, &p.Icon, &p.Cents, &p.Flash, &p.Stock, &p.Sold}
}

const selectProducts = `SELECT id, category_id, name, icon, cents, flash, stock, sold FROM shop_product`

// products is plain SQL, with no key and no invalidation in sight. The pool comes from sqlcache.Open,
// so its queries are cached, and each write through it invalidates the results that it may change.
type products struct {
	db     *DB     // for its dialect, and for other tables
	cached *sql.DB // every statement on shop_product goes through this
}

func (p *products) get(ctx context.Context, id int64) (Product, error) {
	return selectOne[Product](ctx, p.cached, p.db.bind(selectProducts+` WHERE id = ?`), id)
}

func (p *products) list(ctx context.Context) ([]Product, error) {
	return selectAll[Product](ctx, p.cached, selectProducts+` ORDER BY id`)
}

func (p *products) create(ctx context.Context, c productChange) (Product, error) {
	if err := p.checkCategory(ctx, c.CategoryID); err != nil {
		return Product{}, err
	}
	id, err := p.db.insert(ctx, p.cached, "id", `
		INSERT INTO shop_product (category_id, name, icon, cents, flash, stock, sold) VALUES (?, ?, COALESCE(?, '📦'), ?, FALSE, 0, 0)`,
		c.CategoryID, c.Name, c.Icon, c.Cents)
	if err != nil {
		return Product{}, err
	}
	return p.get(ctx, id)
}

func (p *products) update(ctx context.Context, id int64, c productChange) (Product, error) {
	if err := p.checkCategory(ctx, c.CategoryID); err != nil {
		return Product{}, err
	}
	_, err := p.cached.ExecContext(ctx, p.db.bind(`
		UPDATE shop_product SET
			category_id = COALESCE(?, category_id), name = COALESCE(?, name), icon = COALESCE(?, icon), cents = COALESCE(?, cents)
		WHERE id = ?`), c.CategoryID, c.Name, c.Icon, c.Cents, id)
	if err != nil {
		return Product{}, err
	}
	return p.get(ctx, id)
}

func (p *products) delete(ctx context.Context, id int64) (Product, error) {
	row, err := p.get(ctx, id)
	switch {
	case err != nil:
		return row, err
	case row.Flash:
		return row, conflict("a product in a flash sale cannot be deleted")
	}
	_, err = p.cached.ExecContext(ctx, p.db.bind(`DELETE FROM shop_product WHERE id = ?`), id)
	return row, err
}

// checkCategory needs no lock, since categories are hidden and never deleted. A nil id is fine.
func (p *products) checkCategory(ctx context.Context, id *int64) error {
	if id == nil {
		return nil
	}
	_, err := selectOne[Category](ctx, p.db, p.db.bind(selectCategories+` WHERE id = ?`), *id)
	if errors.Is(err, larder.ErrNotFound) {
		return invalidField("category_id", "names no category")
	}
	return err
}
