package shop

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/larder-go/larder/queue"
)

// announcementRequest is the body that schedules a notice.
type announcementRequest struct {
	noticeRequest
	DelaySeconds int `json:"delay_seconds"`
}

func (a announcementRequest) check() error {
	return cmp.Or(a.noticeRequest.check(), checkRange("delay_seconds", &a.DelaySeconds, 0, 24*60*60))
}

// scheduleAnnouncement keeps the notice in Redis until it is due, so that it outlives this instance.
func (s *Shop) scheduleAnnouncement(r *http.Request) (any, error) {
	body, bodyErr := readChecked[announcementRequest](r)
	t, tillErr := s.openTill()
	if err := cmp.Or(bodyErr, tillErr); err != nil {
		return nil, err
	}
	options := queue.SendOptions{Delay: time.Duration(body.DelaySeconds) * time.Second}
	if _, err := t.announcements.SendWith(r.Context(), body.Text, options); err != nil {
		return nil, unavailable("Redis did not confirm the notice, so it may not be published", err)
	}
	return body, nil
}

// publishAnnouncements publishes each notice when it is due, until ctx ends.
func (s *Shop) publishAnnouncements(ctx context.Context, t *till) error {
	return t.announcements.Consume(ctx, func(ctx context.Context, m queue.Message[string]) error {
		return s.notices.publish(ctx, "news", m.Body)
	}, queue.ConsumeOptions{Concurrency: 1})
}

// scheduleBestSeller runs on every instance until ctx ends. Each tick is enqueued once for all of them.
func (s *Shop) scheduleBestSeller(ctx context.Context, t *till) error {
	return t.bestSellerTicks.SendPeriodically(ctx, "best-seller", s.config.BestSellerSchedule, func(tick time.Time) time.Time { return tick })
}

// publishBestSeller publishes the top of the ranking at each tick, until ctx ends.
func (s *Shop) publishBestSeller(ctx context.Context, t *till) error {
	return t.bestSellerTicks.Consume(ctx, func(ctx context.Context, m queue.Message[time.Time]) error {
		if time.Since(m.Body) > time.Minute { // ticks that were missed in an outage arrive late, all at once
			return nil
		}
		ranks, err := s.bestSellers(ctx)
		if err != nil || len(ranks) == 0 {
			return err
		}
		return s.notices.publish(ctx, "ranking", fmt.Sprintf("Best seller at %s UTC: %s", m.Body.UTC().Format(time.TimeOnly), ranks[0].Product.Name))
	}, queue.ConsumeOptions{Concurrency: 1})
}

func (s *Shop) routeAnnouncements(admins *router) {
	admins.handle("POST /announcements", http.StatusCreated, s.scheduleAnnouncement)
}
