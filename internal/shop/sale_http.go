package shop

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/larder-go/larder/stock"
)

// orderRequest is the body of a purchase. Sent again with the same RequestID, it counts once.
type orderRequest struct {
	RequestID string `json:"request_id"`
	Units     *int   `json:"units"`
}

var requestPattern = regexp.MustCompile(`^[a-z0-9_-]{0,40}$`)

func (o orderRequest) check() error {
	if !requestPattern.MatchString(o.RequestID) {
		return invalidField("request_id", "must be at most 40 lower-case letters, digits, hyphens and underscores")
	}
	return checkRange("units", o.Units, 1, perBuyer)
}

type restockRequest struct {
	Units int `json:"units"`
}

func (r restockRequest) check() error { return checkRange("units", &r.Units, 1, 10_000) }

func (s *Shop) sale(product int64) (*till, *stock.Sale, error) {
	t, err := s.openTill()
	if err == nil && t.sales[product] == nil {
		err = &refusal{status: http.StatusNotFound, reason: "this product is not in a flash sale"}
	}
	return t, t.sales[product], err
}

func (s *Shop) placeOrder(r *http.Request, product int64) (any, error) {
	user, userErr := s.user(r.Context())
	body, bodyErr := readChecked[orderRequest](r)
	_, sale, saleErr := s.sale(product)
	if err := cmp.Or(userErr, bodyErr, saleErr); err != nil {
		return nil, err
	}
	body.RequestID = cmp.Or(body.RequestID, strings.ToLower(rand.Text()))
	body.Units = cmp.Or(body.Units, new(1))
	// The buyer is part of the id, so that nobody can name another's order.
	order := stock.Order{ID: fmt.Sprint(user.ID, ":", body.RequestID), Buyer: fmt.Sprint(user.ID), Quantity: *body.Units}

	ctx, cancel := context.WithTimeout(r.Context(), 15*time.Second)
	defer cancel()
	switch err := s.buy(ctx, sale, order); {
	case err == nil:
		return body, nil
	case errors.Is(err, stock.ErrSoldOut):
		return nil, s.explainSoldOut(ctx, product, order.Quantity)
	case errors.Is(err, stock.ErrLimit):
		return nil, conflict(fmt.Sprintf("at most %d for each buyer", perBuyer))
	case errors.Is(err, stock.ErrRefused):
		return nil, conflict("sold out, or over the limit for one buyer")
	case errors.Is(err, stock.ErrConflict):
		return nil, conflict("this request_id was used for another number of units")
	case errors.Is(err, stock.ErrExpired):
		return s.findOrder(ctx, product, user, order, body)
	default:
		s.config.Data.Logger().WarnContext(ctx, "an order's outcome is unknown", "order", order.ID, "error", err)
		return nil, unavailable("the outcome is not known yet; ask again with the request_id "+body.RequestID, err)
	}
}

// explainSoldOut says "sold out" only if the product's row agrees. Redis also has no units while other buyers
// hold the last ones, and after a restart without its data, until the job has offered them again.
func (s *Shop) explainSoldOut(ctx context.Context, product int64, units int) error {
	if p, err := s.products.get(ctx, product); err != nil || p.Stock >= int64(units) {
		return conflict("no unit is available at the moment; try again shortly")
	}
	return conflict("sold out")
}

// findOrder looks in the database before telling a buyer no, since a failover can make Redis forget a final order.
func (s *Shop) findOrder(ctx context.Context, product int64, user User, order stock.Order, body orderRequest) (any, error) {
	var known int
	err := s.config.DB.QueryRowContext(ctx, s.config.DB.bind(`SELECT COUNT(*) FROM shop_order WHERE product_id = ? AND user_id = ? AND id = ?`),
		product, user.ID, order.ID).Scan(&known)
	if err == nil && known == 0 {
		err = conflict("the reservation ran out; order again with a new request_id")
	}
	return body, err
}

func (s *Shop) routeSale(visitors, admins *router) {
	visitors.handle("POST /products/{id}/orders", http.StatusCreated, byID(s.placeOrder))
	admins.handle("POST /products/{id}/stock", http.StatusOK, byID(func(r *http.Request, product int64) (any, error) {
		body, bodyErr := readChecked[restockRequest](r)
		t, _, saleErr := s.sale(product)
		if err := cmp.Or(bodyErr, saleErr); err != nil {
			return nil, err
		}
		if err := s.restock(r.Context(), t, product, body.Units); err != nil {
			return nil, err
		}
		return s.products.get(r.Context(), product)
	}))
}
