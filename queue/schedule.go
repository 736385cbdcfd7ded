package queue

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"sort"
	"time"

	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/data"
)

//go:embed schedule.lua
var scheduleSource string

var scheduleScript = data.NewScript(scheduleSource)

const (
	maxMissedTicks = 100
	// schedulePoll bounds how long a tick that a failover has lost stays unnoticed.
	schedulePoll = 5 * time.Second
)

// SendPeriodically sends newBody(tick) at each tick of schedule, until ctx ends.
// Run it in any number of processes with the same name: each tick is enqueued once,
// by Redis's clock. It continues through any outage of Redis, and returns nil when
// ctx ends. newBody may be called for a tick that another process enqueues.
//
// Ticks that passed while no process ran are sent late, up to the last 100. If a
// failover loses a tick, it is enqueued again with the same Message.ID.
func (q *Queue[T]) SendPeriodically(ctx context.Context, name string, schedule Schedule, newBody func(tick time.Time) T) error {
	next, err := schedule.compile()
	if newBody == nil {
		err = errors.New("newBody is nil")
	}
	if err = cmp.Or(err, data.CheckName(name)); err != nil {
		return q.wrap(err)
	}
	keys := []string{q.keys[0], q.server.QueueKey(q.name, "schedules")}
	var (
		last    int64
		dueArgs []any // the tick to enqueue and its envelope, if one is due
	)
	for failures := 0; ctx.Err() == nil; {
		if err := q.checkOpen(); err != nil {
			return q.wrap(err)
		}
		bounded, cancel := q.server.WithTimeout(ctx)
		reply, err := q.server.Run(bounded, scheduleScript, keys, append([]any{q.channel, name, last}, dueArgs...)...).Int64Slice()
		cancel()
		if err != nil && ctx.Err() == nil && !data.Transient(err) {
			return q.wrap(err)
		}
		if err != nil {
			if failures == 0 && ctx.Err() == nil {
				q.server.Log.Warn("larder: periodic job cannot reach Redis, and will keep trying", "queue", q.name, "job", name, "error", err)
			}
			_ = data.Retry.Wait(ctx, failures) // the loop checks ctx
			failures++
			continue
		}
		last, dueArgs, failures = reply[0], nil, 0
		now, tick := time.UnixMilli(reply[1]), next(time.UnixMilli(last))
		if tick.IsZero() {
			return q.wrap(fmt.Errorf("the schedule of %q has no further tick", name))
		}
		if tick.After(now) {
			_ = backoff.Sleep(ctx, min(tick.Sub(now), schedulePoll)) // the loop checks ctx
			continue
		}
		if recent := findFirstRecentTick(next, time.UnixMilli(last), now); !recent.Equal(tick) {
			q.server.Log.Warn("larder: periodic job skips its oldest missed ticks", "queue", q.name, "job", name, "from", tick, "before", recent)
			tick = recent
		}
		envelope, err := encodeMessage(fmt.Sprintf("%s@%d", url.QueryEscape(name), tick.UnixMilli()), newBody(tick))
		if err != nil {
			return q.wrap(err)
		}
		dueArgs = []any{tick.UnixMilli(), envelope}
	}
	return nil
}

// findFirstRecentTick returns the first of the last maxMissedTicks ticks after last and up to now.
func findFirstRecentTick(next func(time.Time) time.Time, last, now time.Time) time.Time {
	withinLimit := func(offset int) bool {
		tick := last.Add(time.Duration(offset) * time.Second)
		for range maxMissedTicks + 1 {
			if tick = next(tick); tick.IsZero() || tick.After(now) {
				return true
			}
		}
		return false
	}
	if withinLimit(0) {
		return next(last)
	}
	return next(last.Add(time.Duration(sort.Search(int(now.Sub(last)/time.Second), withinLimit)) * time.Second))
}
