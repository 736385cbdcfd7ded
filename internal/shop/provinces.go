package shop

import (
	"context"
	"net/http"
	"time"

	"github.com/larder-go/larder"
)

// Province is one choice in the "deliver to" drop-down.
type Province struct {
	Code int    `json:"code"`
	Name string `json:"name"`
}

func (p *Province) fields() []any { return []any{&p.Code, &p.Name} }

// provinces is a list that the shop never writes, so it needs a loader and nothing else.
type provinces struct {
	db  *DB
	get reader[string, []Province]
}

func newProvinces(db *DB, client *larder.Client) (*provinces, error) {
	p := &provinces{db: db}
	cache, err := larder.New(client, "provinces", larder.Options[string, []Province]{
		Load:      p.load,
		TTL:       time.Hour,
		Immutable: true, // nobody edits the slice, so all can share it
	})
	p.get = cache.Get
	return p, err
}

func (p *provinces) load(ctx context.Context, _ string) ([]Province, error) {
	return selectAll[Province](ctx, p.db, `SELECT code, name FROM shop_province ORDER BY code`)
}

func (p *provinces) list(ctx context.Context) ([]Province, error) { return p.get(ctx, everyRow) }

func (p *provinces) route(anyone *router) {
	anyone.handle("GET /provinces", http.StatusOK, func(r *http.Request) (any, error) { return p.list(r.Context()) })
}
