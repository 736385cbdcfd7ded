package shop

import (
	"context"
	"database/sql"
	"time"

	"github.com/larder-go/larder"
)

// Advert is a row of shop_advert. It shows from Start until just before End, unless it is switched off.
type Advert struct {
	ID       int64     `json:"id"`
	Position string    `json:"position"`
	Title    string    `json:"title"`
	Body     string    `json:"body"`
	Order    int       `json:"sort_order"`
	Status   int       `json:"status"` // 0: on; 1: off
	Start    time.Time `json:"start_time"`
	End      time.Time `json:"end_time"`
}

func (a *Advert) fields() []any {
	return []any{&a.ID, &a.Position, &a.Title, &a.Body, &a.Order, &a.Status, &a.Start, &a.End}
}

const selectAdverts = `SELECT id, position, title, body, sort_order, status, start_time, end_time FROM shop_advert`

// positions are the places on the home page.
var positions = []string{"banner", "side"}

// A carousel is what one position shows, and until when.
type carousel struct {
	Adverts []Advert
	Until   time.Time
}

// carouselAt picks the adverts that show at t. It holds until the next start or end, or for five minutes.
func carouselAt(t time.Time, adverts []Advert) carousel {
	c := carousel{Adverts: []Advert{}, Until: t.Add(5 * time.Minute)}
	for _, a := range adverts {
		if !t.Before(a.Start) && t.Before(a.End) {
			c.Adverts = append(c.Adverts, a)
		}
		for _, next := range []time.Time{a.Start, a.End} {
			if next.After(t) && next.Before(c.Until) {
				c.Until = next
			}
		}
	}
	return c
}

type adverts struct {
	db        *DB
	client    *larder.Client
	carousels *larder.Cache[string, carousel] // by position
	get       reader[string, carousel]
}

func newAdverts(db *DB, client *larder.Client) (a *adverts, err error) {
	a = &adverts{db: db, client: client}
	a.carousels, err = larder.New(client, "adverts", larder.Options[string, carousel]{
		Load: a.load,
		// No write marks an advert's start or end, so the entry expires then, and with it every page
		// built on it. A time that has already passed keeps it out of the cache.
		TTLFor: func(_ string, c carousel) time.Duration { return time.Until(c.Until) },
	})
	a.get = a.carousels.Get
	return a, err
}

func (a *adverts) load(ctx context.Context, position string) (carousel, error) {
	all, err := selectAll[Advert](ctx, a.db, a.db.bind(selectAdverts+` WHERE position = ? AND status = 0 ORDER BY sort_order, id`), position)
	return carouselAt(time.Now(), all), err
}

func (a *adverts) showing(ctx context.Context, position string) ([]Advert, error) {
	c, err := a.get(ctx, position)
	return c.Adverts, err
}

func (a *adverts) create(ctx context.Context, row Advert) (Advert, error) {
	err := a.db.write(ctx, a.client, func(tx *sql.Tx) (_ []larder.Target, err error) {
		row.ID, err = a.db.insert(ctx, tx, "id", `
			INSERT INTO shop_advert (position, title, body, sort_order, status, start_time, end_time) VALUES (?, ?, ?, ?, ?, ?, ?)`,
			row.Position, row.Title, row.Body, row.Order, row.Status, row.Start, row.End)
		return []larder.Target{a.carousels.Key(row.Position)}, err
	})
	return row, err
}

// update invalidates the position that the advert leaves, as well as the one that it takes.
func (a *adverts) update(ctx context.Context, id int64, edit func(Advert) (Advert, error)) (row Advert, err error) {
	err = a.db.write(ctx, a.client, func(tx *sql.Tx) ([]larder.Target, error) {
		old, err := a.lockRow(ctx, tx, id)
		if err != nil {
			return nil, err
		}
		if row, err = edit(old); err != nil {
			return nil, err
		}
		_, err = tx.ExecContext(ctx, a.db.bind(`
			UPDATE shop_advert SET position = ?, title = ?, body = ?, sort_order = ?, status = ?, start_time = ?, end_time = ? WHERE id = ?`),
			row.Position, row.Title, row.Body, row.Order, row.Status, row.Start, row.End, id)
		return []larder.Target{a.carousels.Key(old.Position, row.Position)}, err
	})
	return row, err
}

func (a *adverts) delete(ctx context.Context, id int64) (row Advert, err error) {
	err = a.db.write(ctx, a.client, func(tx *sql.Tx) (_ []larder.Target, err error) {
		if row, err = a.lockRow(ctx, tx, id); err == nil {
			_, err = tx.ExecContext(ctx, a.db.bind(`DELETE FROM shop_advert WHERE id = ?`), id)
		}
		return []larder.Target{a.carousels.Key(row.Position)}, err
	})
	return row, err
}

// lockRow keeps another writer from moving the advert to a position that this one would not invalidate.
func (a *adverts) lockRow(ctx context.Context, tx *sql.Tx, id int64) (Advert, error) {
	return selectOne[Advert](ctx, tx, a.db.bind(selectAdverts+` WHERE id = ?`+a.db.dialect.forUpdate), id)
}
