package shop

import (
	"context"
	"database/sql"
	"iter"
	"time"

	"github.com/larder-go/larder"
)

// DictType is a row of sys_dict_type: the name of one list of codes in the data dictionary.
type DictType struct {
	ID         int64     `json:"dict_id"`
	Name       string    `json:"dict_name"`
	Type       string    `json:"dict_type"`
	Status     int       `json:"status"` // 0: in use; 1: disabled
	Remark     string    `json:"remark"`
	CreateBy   string    `json:"create_by"`
	CreateTime time.Time `json:"create_time"`
	UpdateBy   string    `json:"update_by"`
	UpdateTime time.Time `json:"update_time"`
}

func (r *DictType) fields() []any {
	return []any{&r.ID, &r.Name, &r.Type, &r.Status, &r.Remark, &r.CreateBy, &r.CreateTime, &r.UpdateBy, &r.UpdateTime}
}

func (r *DictType) inUTC() DictType {
	r.CreateTime, r.UpdateTime = r.CreateTime.UTC(), r.UpdateTime.UTC()
	return *r
}

const dictColumns = "dict_id, dict_name, dict_type, status, remark, create_by, create_time, update_by, update_time"

// dictionary reads sys_dict_type through two caches, and invalidates both with every write.
type dictionary struct {
	db     *DB
	client *larder.Client
	rows   *larder.Cache[int64, DictType]
	lists  *larder.Cache[string, []DictType] // one entry, under everyRow

	get     reader[int64, DictType]
	getList reader[string, []DictType]
}

const everyRow = "all"

func newDictionary(db *DB, client *larder.Client) (*dictionary, error) {
	d := &dictionary{db: db, client: client}
	var err error
	d.rows, err = larder.New(client, "dict", larder.Options[int64, DictType]{
		Load: d.loadRow,
		Keys: d.selectIDs, // turns on the guard, which answers for unknown ids without asking the database
	})
	if err != nil {
		return nil, err
	}
	d.lists, err = larder.New(client, "dict-list", larder.Options[string, []DictType]{Load: d.loadList})
	d.get, d.getList = d.rows.Get, d.lists.Get
	return d, err
}

func (d *dictionary) loadRow(ctx context.Context, id int64) (DictType, error) {
	return d.selectRow(ctx, d.db, id)
}

func (d *dictionary) loadList(ctx context.Context, _ string) ([]DictType, error) {
	rows, err := selectAll[DictType](ctx, d.db, `SELECT `+dictColumns+` FROM sys_dict_type ORDER BY dict_id`)
	for i := range rows {
		rows[i] = rows[i].inUTC()
	}
	return rows, err
}

func (d *dictionary) list(ctx context.Context) ([]DictType, error) {
	return d.getList(ctx, everyRow)
}

func (d *dictionary) create(ctx context.Context, c change, user string) (DictType, error) {
	return d.write(ctx, func(tx *sql.Tx) (DictType, error) {
		at := now()
		id, err := d.db.insert(ctx, tx, "dict_id", `
			INSERT INTO sys_dict_type (dict_name, dict_type, status, remark, create_by, create_time, update_by, update_time)
			VALUES (?, ?, COALESCE(?, 0), COALESCE(?, ''), ?, ?, ?, ?)`,
			c.Name, c.Type, c.Status, c.Remark, user, at, user, at)
		if err != nil {
			return DictType{}, err
		}
		return d.selectRow(ctx, tx, id)
	})
}

func (d *dictionary) update(ctx context.Context, id int64, c change, user string) (DictType, error) {
	return d.write(ctx, func(tx *sql.Tx) (DictType, error) {
		_, err := tx.ExecContext(ctx, d.db.bind(`
			UPDATE sys_dict_type SET
				dict_name = COALESCE(?, dict_name), dict_type = COALESCE(?, dict_type),
				status = COALESCE(?, status), remark = COALESCE(?, remark), update_by = ?, update_time = ?
			WHERE dict_id = ?`),
			c.Name, c.Type, c.Status, c.Remark, user, now(), id)
		if err != nil {
			return DictType{}, err
		}
		return d.selectRow(ctx, tx, id)
	})
}

func (d *dictionary) delete(ctx context.Context, id int64) (DictType, error) {
	return d.write(ctx, func(tx *sql.Tx) (DictType, error) {
		row, err := d.selectRow(ctx, tx, id)
		if err == nil {
			_, err = tx.ExecContext(ctx, d.db.bind(`DELETE FROM sys_dict_type WHERE dict_id = ?`), id)
		}
		return row, err
	})
}

// write changes one row, and invalidates it and the list. A new row's id needs that too: it ends a
// cached "not found", and tells every server's guard of the row.
func (d *dictionary) write(ctx context.Context, change func(*sql.Tx) (DictType, error)) (row DictType, err error) {
	err = d.db.write(ctx, d.client, func(tx *sql.Tx) ([]larder.Target, error) {
		row, err = change(tx)
		return []larder.Target{d.rows.Key(row.ID), d.lists.Key(everyRow)}, err
	})
	if isDuplicate(err) {
		return row, duplicateField("dict_type", "another row")
	}
	return row, err
}

func (d *dictionary) selectRow(ctx context.Context, q querier, id int64) (DictType, error) {
	row, err := selectOne[DictType](ctx, q, d.db.bind(`SELECT `+dictColumns+` FROM sys_dict_type WHERE dict_id = ?`), id)
	return row.inUTC(), err
}

func (d *dictionary) selectIDs(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, err := d.db.QueryContext(ctx, `SELECT dict_id FROM sys_dict_type`)
		if err != nil {
			yield(0, err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var id int64
			err := rows.Scan(&id)
			if !yield(id, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(0, err)
		}
	}
}
