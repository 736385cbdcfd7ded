package shop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/larder-go/larder"
)

// Category is a row of shop_category. Those at the top have the parent 0 and the depth 1.
type Category struct {
	ID       int64      `json:"id"`
	ParentID int64      `json:"parent_id"`
	Depth    int        `json:"depth"`
	Name     string     `json:"name"`
	Order    int        `json:"sort_order"`
	Shown    bool       `json:"shown"`
	Children []Category `json:"children,omitempty"` // in a tree
}

func (c *Category) fields() []any {
	return []any{&c.ID, &c.ParentID, &c.Depth, &c.Name, &c.Order, &c.Shown}
}

const (
	selectCategories = `SELECT id, parent_id, depth, name, sort_order, shown FROM shop_category`
	maxDepth         = 3
)

type categories struct {
	db       *DB
	client   *larder.Client
	tree     *larder.Cache[string, []Category] // one entry: the shown categories, nested
	children *larder.Cache[int64, []Category]  // the shown ones, by parent

	getTree     reader[string, []Category]
	getChildren reader[int64, []Category]
}

func newCategories(db *DB, client *larder.Client) (c *categories, err error) {
	c = &categories{db: db, client: client}
	c.tree, err = larder.New(client, "category-tree", larder.Options[string, []Category]{Load: c.loadTree, Immutable: true})
	if err != nil {
		return nil, err
	}
	c.children, err = larder.New(client, "category-children", larder.Options[int64, []Category]{Load: c.loadChildren})
	c.getTree, c.getChildren = c.tree.Get, c.children.Get
	return c, err
}

func (c *categories) loadTree(ctx context.Context, _ string) ([]Category, error) {
	rows, err := selectAll[Category](ctx, c.db, selectCategories+` WHERE shown ORDER BY sort_order, id`)
	return nest(rows), err
}

func (c *categories) loadChildren(ctx context.Context, parent int64) ([]Category, error) {
	if parent != 0 { // an unknown parent is "not found", which unlike an empty list cannot crowd real entries out
		if _, err := c.selectRow(ctx, c.db, parent); err != nil {
			return nil, err
		}
	}
	return selectAll[Category](ctx, c.db, c.db.bind(selectCategories+` WHERE parent_id = ? AND shown ORDER BY sort_order, id`), parent)
}

// nest makes a tree of rows, keeping their order. A row whose parent is missing is left out.
func nest(rows []Category) []Category {
	byParent := map[int64][]Category{0: {}}
	for _, row := range rows {
		byParent[row.ParentID] = append(byParent[row.ParentID], row)
	}
	for _, siblings := range byParent {
		for i := range siblings {
			siblings[i].Children = byParent[siblings[i].ID]
		}
	}
	return byParent[0]
}

// flatten lists a tree's categories, each before its children.
func flatten(tree []Category) (all []Category) {
	for _, c := range tree {
		all = append(append(all, c), flatten(c.Children)...)
	}
	return all
}

// warm spares the first visitor the query. Instances that start together run it once between them.
func (c *categories) warm(ctx context.Context) error {
	return c.tree.Warm(ctx, slices.Values([]string{everyRow}), larder.WarmOptions{})
}

func (c *categories) create(ctx context.Context, parentID int64, change categoryChange) (Category, error) {
	return c.write(ctx, func(tx *sql.Tx) (id int64, err error) {
		var parent Category
		if parentID != 0 {
			parent, err = c.selectRow(ctx, tx, parentID)
		}
		switch {
		case errors.Is(err, larder.ErrNotFound):
			return 0, invalidField("parent_id", "names no category")
		case err != nil:
			return 0, err
		case parent.Depth == maxDepth:
			return 0, invalid(fmt.Sprintf("the tree has at most %d levels", maxDepth))
		}
		return c.db.insert(ctx, tx, "id", `
			INSERT INTO shop_category (parent_id, depth, name, sort_order, shown) VALUES (?, ?, ?, COALESCE(?, 0), COALESCE(?, TRUE))`,
			parentID, parent.Depth+1, change.Name, change.Order, change.Shown)
	})
}

func (c *categories) update(ctx context.Context, id int64, change categoryChange) (Category, error) {
	return c.write(ctx, func(tx *sql.Tx) (int64, error) {
		_, err := tx.ExecContext(ctx, c.db.bind(`
			UPDATE shop_category SET name = COALESCE(?, name), sort_order = COALESCE(?, sort_order), shown = COALESCE(?, shown)
			WHERE id = ?`), change.Name, change.Order, change.Shown, id)
		return id, err
	})
}

// write changes the row whose id change returns. It invalidates the tree, the row's siblings, and
// its own children, which are "not found" until it exists.
func (c *categories) write(ctx context.Context, change func(*sql.Tx) (int64, error)) (row Category, err error) {
	err = c.db.write(ctx, c.client, func(tx *sql.Tx) ([]larder.Target, error) {
		id, err := change(tx)
		if err != nil {
			return nil, err
		}
		row, err = c.selectRow(ctx, tx, id)
		return []larder.Target{c.tree.Key(everyRow), c.children.Key(row.ParentID, row.ID)}, err
	})
	return row, err
}

func (c *categories) selectRow(ctx context.Context, q querier, id int64) (Category, error) {
	return selectOne[Category](ctx, q, c.db.bind(selectCategories+` WHERE id = ?`), id)
}
