package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/report"
)

const (
	lookTimeout = 3 * time.Second
	// unhealthyTimeout replaces lookTimeout while the client's own renewals are failing.
	unhealthyTimeout = time.Second

	redisAdvice = `check Redis, or run "larder doctor"`
)

// withLookTimeout bounds the requests of one look to client's Redis.
func withLookTimeout(ctx context.Context, client *larder.Client) (context.Context, context.CancelFunc) {
	if client.Health().Redis != nil {
		return context.WithTimeout(ctx, unhealthyTimeout)
	}
	return context.WithTimeout(ctx, lookTimeout)
}

// fetchFleet asks every node for a report. The fleet always has client's own node, and with an error no other.
func fetchFleet(ctx context.Context, client *larder.Client) (report.Fleet, error) {
	ctx, cancel := withLookTimeout(ctx, client)
	defer cancel()
	node, wasUnhealthy := bridge.Unwrap(client).Node(), client.Health().Redis != nil
	fleet, err := node.Overview(ctx)
	// A server can answer while the nodes cannot use it, such as a primary that its sentinels do not confirm.
	if err != nil || wasUnhealthy {
		err = cmp.Or(client.Health().Redis, err)
	}
	if err != nil {
		fleet = report.Fleet{}
	}
	// The own node's report may be late, and an observer writes none, although it has seen outages.
	if !hasAnswered(fleet, node.ID()) {
		fleet.Nodes = append(fleet.Nodes, node.ReportDetails())
		fleet.Silent = slices.DeleteFunc(fleet.Silent, func(id string) bool { return id == node.ID() })
	}
	return fleet, err
}

func hasAnswered(fleet report.Fleet, nodeID string) bool {
	return slices.ContainsFunc(fleet.Nodes, func(r report.Node) bool { return r.ID == nodeID })
}

// A redisError tells an operator what a failure of Redis has prevented, and what to do.
type redisError struct {
	consequence string
	cause       error
}

func newRedisError(consequence string, cause error) error { return redisError{consequence, cause} }

func (e redisError) Error() string {
	return "Redis cannot be used (" + report.DescribeFailure(e.cause) + "), so " + e.consequence + "; " + redisAdvice
}

func (e redisError) Unwrap() error { return e.cause }
