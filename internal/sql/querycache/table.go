package querycache

import (
	"context"
	"database/sql/driver"
	"fmt"
	"reflect"
	"uuid"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/cache/keytext"
	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqlplan"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// NewRows implements sqlcache.PrimaryKey.
func NewRows[K comparable](ctx context.Context, c *Conn, table string) (rows larder.Rows[K], err error) {
	t, err := c.findTable(ctx, table)
	if err != nil {
		return rows, err
	}
	rows.Table = t.Tags.Unnamed
	if len(t.Key) == 0 { // no write names its rows, so the keys only have to differ, for the guard
		text, err := keytext.For[K]()
		if err != nil {
			return rows, fmt.Errorf("sqlcache: %w", err)
		}
		rows.Key = func(k K) string { return string(text.Append(nil, k)) }
		return rows, nil
	}
	var zero K
	parts := keyParts(zero, t.Key)
	if len(parts) != len(t.Key) {
		return rows, fmt.Errorf("sqlcache: the primary key of %s has %d columns, so the cache's key must be a struct of %[2]d exported fields, not %T", t, len(t.Key), zero)
	}
	for i, k := range t.Key {
		if !k.Accepts(parts[i]) {
			return rows, fmt.Errorf("sqlcache: %s.%s cannot hold a %T, which the cache's key %T gives it", t, k.Name, parts[i], zero)
		}
	}
	rows.Key = func(k K) string {
		canonical := make([]string, len(t.Key))
		for i, part := range keyParts(k, t.Key) {
			var ok bool
			if canonical[i], ok = t.Key[i].Canonical(part); !ok {
				return catalog.OtherKeys
			}
		}
		return catalog.JoinKey(canonical)
	}
	return rows, nil
}

// keyParts returns the value that key gives each of columns.
func keyParts(key any, columns []catalog.KeyColumn) (parts []any) {
	plain := func(v reflect.Value) any {
		if id, ok := reflect.TypeAssert[uuid.UUID](v); ok && len(parts) < len(columns) {
			return columns[len(parts)].FromUUID(id)
		}
		if valuer, ok := v.Interface().(driver.Valuer); ok {
			return catalog.Plain(valuer)
		}
		return catalog.Underlying(v)
	}
	v := reflect.ValueOf(key)
	switch _, isValuer := key.(driver.Valuer); {
	case !v.IsValid():
		return nil
	case v.Kind() != reflect.Struct || isValuer && len(columns) == 1:
		return []any{plain(v)}
	}
	for _, field := range v.Fields() {
		if !field.CanInterface() {
			return nil
		}
		parts = append(parts, plain(field))
	}
	return parts
}

// InvalidateTables implements sqlcache.InvalidateTables.
func (c *Conn) InvalidateTables(ctx context.Context, tables []string) error {
	var changes sqlplan.Changes
	for _, table := range tables {
		t, err := c.findTable(ctx, table)
		if err != nil {
			return err
		}
		changes.Table(t)
	}
	defer c.db.wrote(ctx)
	return c.db.client.InvalidateTags(ctx, changes.Tags()...)
}

func (c *Conn) findTable(ctx context.Context, table string) (*catalog.Table, error) {
	name, ok := sqltext.ParseName(table)
	if !ok {
		return nil, fmt.Errorf("sqlcache: %q is not a table's name", table)
	}
	if _, err := c.Settle(ctx, ""); err != nil {
		return nil, err
	}
	schema, current, err := c.session.source.catalog(ctx, c)
	if err == nil && (!current || len(schema.Find(name, c.session.Path)) == 0) { // it may have been made from outside
		schema, err = c.session.source.load(ctx, c, "")
	}
	if err != nil {
		return nil, fmt.Errorf("sqlcache: %w", err)
	}
	switch found := schema.Find(name, c.session.Path); {
	case len(found) != 1:
		return nil, fmt.Errorf("sqlcache: the database has %d tables named %s", len(found), name)
	case found[0].View:
		return nil, fmt.Errorf("sqlcache: %s is a view; name a table", name)
	case found[0].Opaque != "":
		return nil, fmt.Errorf("sqlcache: %s cannot be followed: %s", name, found[0].Opaque)
	default:
		return found[0], nil
	}
}
