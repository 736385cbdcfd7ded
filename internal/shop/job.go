package shop

import (
	"context"
	"net/http"
	"time"
)

const jobInterval = 5 * time.Second

// Report is the one row of shop_report: what the job last found, and which instance ran it.
type Report struct {
	Instance string    `json:"instance"`
	Runs     int64     `json:"runs"`
	Units    int64     `json:"units_sold"`
	Time     time.Time `json:"time"`
}

func (r *Report) fields() []any { return []any{&r.Instance, &r.Runs, &r.Units, &r.Time} }

// lead waits for the lock, and runs the job for as long as this instance holds it. Every instance
// calls it, so another takes over when this one stops, dies or is cut off.
func (s *Shop) lead(ctx context.Context, t *till) error {
	return t.locker.Do(ctx, "job", func(ctx context.Context, token int64) error {
		for held := true; held; held = sleep(ctx, jobInterval) { // ctx ends before the lock can pass on
			if err := s.runJob(ctx, t, token); err != nil {
				return err
			}
		}
		return nil
	})
}

// runJob brings Redis into line with the database, after a crash or a failover, and writes the report.
func (s *Shop) runJob(ctx context.Context, t *till, token int64) error {
	if err := s.offerStock(ctx, t); err != nil {
		return err
	}
	units, err := s.mendRanking(ctx, t)
	if err != nil {
		return err
	}
	// The token fences the write: an instance that was paused here, and lost the lock, changes nothing.
	_, err = s.config.DB.ExecContext(ctx, s.config.DB.bind(`
		UPDATE shop_report SET token = ?, instance = ?, runs = runs + 1, units = ?, update_time = ? WHERE token <= ?`),
		token, s.config.Instance, units, now(), token)
	return err
}

func (s *Shop) report(ctx context.Context) (Report, error) {
	return selectOne[Report](ctx, s.config.DB, `SELECT instance, runs, units, update_time FROM shop_report`)
}

func (s *Shop) routeReport(anyone *router) {
	anyone.handle("GET /report", http.StatusOK, func(r *http.Request) (any, error) { return s.report(r.Context()) })
}
