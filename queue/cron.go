package queue

import (
	"errors"
	"fmt"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// A Schedule gives the ticks of a periodic job. Set Every or Cron.
type Schedule struct {
	// Every is an interval of at least 1 s. Ticks are its multiples since the Unix epoch.
	Every time.Duration
	// Cron is a five-field expression, such as "30 2 * * MON-FRI", or a name such as "@daily".
	// A time that a clock change skips runs once, after the change, and one that it repeats runs once.
	Cron string
	// Location is the time zone of Cron: UTC by default.
	Location *time.Location
}

// cronOptions is the syntax of Vixie cron.
const cronOptions = cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom | cron.StepWildcard

// compile returns a function that gives the first tick after a time, or the zero time if there is none.
func (s Schedule) compile() (next func(time.Time) time.Time, err error) {
	if s.Cron == "" {
		if s.Every < time.Second || s.Location != nil {
			return nil, fmt.Errorf("Schedule.Every is %v: without Cron it must be at least 1s, and Location must be nil", s.Every)
		}
		interval := s.Every.Milliseconds()
		return func(after time.Time) time.Time {
			return time.UnixMilli((after.UnixMilli()/interval + 1) * interval).UTC()
		}, nil
	}
	if s.Every != 0 {
		return nil, errors.New("the Schedule has both Every and Cron: set one")
	}
	parsed, err := cron.MustNewParser(cronOptions).WithMaxSearchYears(9).Parse(strings.TrimSpace(s.Cron)) // leap days can be 8 years apart
	if err != nil {
		return nil, fmt.Errorf("Schedule.Cron %.100q: %w", s.Cron, err)
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok || strings.Contains(s.Cron, "TZ=") {
		return nil, fmt.Errorf("Schedule.Cron %.100q: use Schedule.Every for an interval, and Schedule.Location for a time zone", s.Cron)
	}
	if spec.Location = s.Location; s.Location == nil {
		spec.Location = time.UTC
	}
	const allHours = 1<<24 - 1
	return func(after time.Time) time.Time {
		tick := spec.Next(after.In(spec.Location))
		for !tick.IsZero() && spec.Hour&allHours != allHours && isRepeatedWallTime(tick) {
			tick = spec.Next(tick)
		}
		return tick
	}, nil
}

// isRepeatedWallTime reports whether t's wall-clock time has already occurred, before clocks were set back.
func isRepeatedWallTime(t time.Time) bool {
	start, _ := t.ZoneBounds()
	_, offset := t.Zone()
	_, previousOffset := start.Add(-time.Second).Zone()
	return !start.IsZero() && t.Sub(start) < time.Duration(previousOffset-offset)*time.Second
}
