package trial

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/stock"
)

// The demo's tables are tiny, so each query is made to cost what one on a busy database would.
const (
	connections = 8
	queryTime   = 10 * time.Millisecond
)

// A table is one side's rows of shop_trial, each an id and an amount. Both sides use it alike.
type table struct {
	db    *sql.DB
	bind  func(string) string
	run   string
	meter *meter
	slots chan struct{}         // one for each connection
	delay func(context.Context) // the extra time for which a query holds its connection
}

// fill makes the rows 0 to n-1.
func (t *table) fill(ctx context.Context, n, amount int) error {
	var args []any
	for id := range n {
		args = append(args, t.run, id, amount, time.Now().Unix())
	}
	_, err := t.db.ExecContext(ctx, t.bind(`INSERT INTO shop_trial VALUES (?, ?, ?, ?)`+strings.Repeat(", (?, ?, ?, ?)", n-1)), args...)
	return err
}

// drop removes the rows, and any that a killed process left behind.
func (t *table) drop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	_, err := t.db.ExecContext(ctx, t.bind(`DELETE FROM shop_trial WHERE run = ? OR created < ?`), t.run, time.Now().Add(-time.Hour).Unix())
	return err
}

// query is for a read, which sees the data as it was when it began.
func (t *table) query(ctx context.Context, read func() error) error {
	return t.use(ctx, func() error {
		defer t.delay(ctx)
		return read()
	})
}

// change is for a write, which commits as it ends.
func (t *table) change(ctx context.Context, write func() error) error {
	return t.use(ctx, func() error {
		t.delay(ctx)
		return write()
	})
}

// use counts one piece of work for the database, and does it once a connection is free.
func (t *table) use(ctx context.Context, work func() error) error {
	t.meter.add(func(p *Point) { p.Queries++ })
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return work()
}

func (t *table) load(ctx context.Context, id int) (amount int, err error) {
	err = t.query(ctx, func() error {
		return t.db.QueryRowContext(ctx, t.bind(`SELECT amount FROM shop_trial WHERE run = ? AND id = ?`), t.run, id).Scan(&amount)
	})
	if errors.Is(err, sql.ErrNoRows) {
		err = larder.ErrNotFound
	}
	return amount, err
}

// all returns every row. It prepares and checks runs, so it is not counted.
func (t *table) all(ctx context.Context) (map[int]int, error) {
	rows, err := t.db.QueryContext(ctx, t.bind(`SELECT id, amount FROM shop_trial WHERE run = ?`), t.run)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := map[int]int{}
	for rows.Next() {
		var id, amount int
		if err := rows.Scan(&id, &amount); err != nil {
			return nil, err
		}
		all[id] = amount
	}
	return all, rows.Err()
}

func (t *table) add(ctx context.Context, id, n int) error {
	return t.change(ctx, func() error {
		_, err := t.db.ExecContext(ctx, t.bind(`UPDATE shop_trial SET amount = amount + ? WHERE run = ? AND id = ?`), n, t.run, id)
		return err
	})
}

// sell takes a unit from row 0 and stores the order as a row, unless it is there already.
// If careful, it refuses when no unit is left.
func (t *table) sell(ctx context.Context, order int, careful bool) error {
	return t.change(ctx, func() error {
		tx, err := t.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // does nothing after Commit

		if _, err := tx.ExecContext(ctx, t.bind(`UPDATE shop_trial SET amount = amount - 1 WHERE run = ? AND id = 0`), t.run); err != nil {
			return err
		}
		var left, known int
		err = tx.QueryRowContext(ctx, t.bind(`SELECT MIN(CASE WHEN id = 0 THEN amount END), COUNT(*) - 1 FROM shop_trial WHERE run = ? AND id IN (0, ?)`),
			t.run, order).Scan(&left, &known)
		switch {
		case err != nil || known > 0:
			return err
		case careful && left < 0:
			return stock.ErrSoldOut
		}
		if _, err := tx.ExecContext(ctx, t.bind(`INSERT INTO shop_trial VALUES (?, ?, 1, ?)`), t.run, order, time.Now().Unix()); err != nil {
			return err
		}
		return tx.Commit()
	})
}
