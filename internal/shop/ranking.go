package shop

import (
	"context"
	"net/http"
)

// Rank is one place among the best sellers.
type Rank struct {
	Product Product `json:"product"`
	Units   int64   `json:"units"`
}

// bestSellers takes the order from a sorted set, and each product from its cached query.
func (s *Shop) bestSellers(ctx context.Context) ([]Rank, error) {
	t, err := s.openTill()
	if err != nil {
		return nil, err
	}
	top, err := t.ranking.Top(ctx, 0, 10)
	if err == nil && len(top) == 0 { // either nothing is sold, or Redis has lost its data: the database knows which
		if _, err = s.mendRanking(ctx, t); err == nil {
			top, err = t.ranking.Top(ctx, 0, 10)
		}
	}
	if err != nil {
		return nil, unavailable("the ranking is unavailable until Redis is back", err)
	}
	ranks := []Rank{}
	for _, place := range top {
		product, err := s.products.get(ctx, place.Member)
		if err != nil {
			return nil, err
		}
		ranks = append(ranks, Rank{product, int64(place.Score)})
	}
	return ranks, nil
}

// mendRanking sets each score to the database's count, and returns their sum. Scores are set and
// not added to, so an order that is delivered twice counts once.
func (s *Shop) mendRanking(ctx context.Context, t *till) (units int64, err error) {
	products, err := s.products.list(ctx)
	if err != nil {
		return 0, err
	}
	for _, p := range products {
		if p.Sold == 0 {
			continue
		}
		if err := t.ranking.Set(ctx, p.ID, float64(p.Sold)); err != nil {
			return 0, err
		}
		units += p.Sold
	}
	return units, nil
}

func (s *Shop) routeRanking(anyone *router) {
	anyone.handle("GET /ranking", http.StatusOK, func(r *http.Request) (any, error) { return s.bestSellers(r.Context()) })
}
