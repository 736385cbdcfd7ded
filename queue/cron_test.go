package queue

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/larder-go/larder/internal/testing/assert"
)

func TestCronTicks(t *testing.T) {
	newYork := assert.Must(time.LoadLocation("America/New_York"))
	for _, test := range []struct{ cron, after, expected string }{
		{"30 2 * * *", "2027-03-13T12:00:00Z", "03-14 03:30 EDT, 03-15 02:30 EDT, 03-16 02:30 EDT"},
		{"30 1 * * *", "2027-11-06T12:00:00Z", "11-07 01:30 EDT, 11-08 01:30 EST, 11-09 01:30 EST"},
		{"@hourly", "2027-11-07T04:30:00Z", "11-07 01:00 EDT, 11-07 01:00 EST, 11-07 02:00 EST"},
		{"0 0 1 * MON", "2027-03-28T12:00:00Z", "03-29 00:00 EDT, 04-01 00:00 EDT, 04-05 00:00 EDT"},
	} {
		next := assert.Must(Schedule{Cron: test.cron, Location: newYork}.compile())
		tick := assert.Must(time.Parse(time.RFC3339, test.after))
		var actual []string
		for range 3 {
			tick = next(tick)
			actual = append(actual, tick.Format("01-02 15:04 MST"))
		}
		assert.Equal(t, strings.Join(actual, ", "), test.expected)
	}
	for _, s := range []Schedule{{}, {Every: time.Millisecond}, {Every: time.Hour, Cron: "@daily"}, {Cron: "61 * * * *"}, {Cron: "@every 1h"}, {Cron: "TZ=UTC * * * * *"}} {
		_, err := s.compile()
		assert.ErrorContains(t, err, "Schedule")
	}
}
