package coherence

import (
	"testing"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/assert"
)

func TestTheEventLogIsBoundedAndKeepsOpenIntervals(t *testing.T) {
	var log eventLog
	now := time.Now()
	log.updateInterval(report.WitnessOutage, true, "", now)
	flap := func(period time.Duration) {
		for index := range 1000 {
			now = now.Add(period)
			log.updateInterval(report.RedisOutage, index%2 == 0, "", now)
		}
	}
	flap(minIntervalGap / 2)
	assert.Equal(t, len(log.events), 2)
	flap(minIntervalGap)
	assert.Equal(t, len(log.events), maxEvents)
	assert.Equal(t, log.events[0].Kind, report.WitnessOutage)
	assert.Equal(t, log.events[maxEvents-1].End, now)
}

func TestALeaseGapBetweenTwoStatusesIsRecorded(t *testing.T) {
	var log eventLog
	now := time.Now()
	beforeFreeze := protocol.Status{Active: true, LeaseEnd: now.Add(-time.Minute)}
	afterFreeze := protocol.Status{Active: true, LeaseEnd: now.Add(Lease), LeaseLostAt: beforeFreeze.LeaseEnd}
	log.updateLeaseGap(&beforeFreeze, &afterFreeze, now)
	log.updateLeaseGap(&afterFreeze, &afterFreeze, now.Add(time.Second))
	assert.Equal(t, len(log.events), 1)
	assert.Equal(t, log.events[0].End.Sub(log.events[0].Start), time.Minute)
}

func TestABrieflySlowShardIsNoOutage(t *testing.T) {
	var log eventLog
	start := time.Now()
	for index, isShardDown := range []bool{true, true, false, true, true, true, false} {
		log.recordSurvey(isShardDown, start.Add(time.Duration(index)*Lease/2))
	}
	assert.Equal(t, len(log.events), 1)
	assert.Equal(t, log.events[0].End.Sub(log.events[0].Start), 3*Lease/2)
}
