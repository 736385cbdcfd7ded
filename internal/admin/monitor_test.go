package admin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/internal/testing/assert"
)

var testStart = time.Now()

func getTime(second int) time.Time { return testStart.Add(time.Duration(second) * time.Second) }

func newTestMonitor(t *testing.T) *Monitor {
	client := open(t, larder.Config{})
	return NewMonitor(client, client)
}

func newReport(id string, second int, hits uint64, events ...report.Event) report.Node {
	return report.Node{ID: id, Name: id, Leased: true, At: getTime(second), Caches: []report.Cache{{Name: "a+b", LocalHits: hits}}, Events: events}
}

func newFleet(nodes ...report.Node) report.Fleet { return report.Fleet{Nodes: nodes} }

func formatStates(v View) string {
	var states []string
	for _, n := range v.Nodes {
		states = append(states, n.Name+" "+n.State)
	}
	return strings.Join(states, ", ")
}

func TestRatesAndTotalsAsNodesComeAndGo(t *testing.T) {
	t.Parallel()
	m := newTestMonitor(t)
	for _, step := range []struct {
		second   int
		fleet    report.Fleet
		redisErr error
		expected string // rate, coverage, total and states
	}{
		{0, newFleet(newReport("x", 0, 1000)), nil, "0 none 1000: x leased"},
		{2, newFleet(newReport("x", 2, 1200), newReport("y", 2, 9000)), nil, "100 partial 10200: x leased, y leased"},
		{3, report.Fleet{Nodes: []report.Node{newReport("x", 3, 1230)}, Silent: []string{"y"}}, nil, "30 partial 10230: x leased, y silent"},
		{4, newFleet(newReport("x", 4, 1240), newReport("y", 4, 9100)), nil, "60 all 10340: x leased, y leased"},
		{5, newFleet(newReport("x", 5, 1240)), errors.New("EOF"), "0 partial 10340: x leased, y unknown"},
		{12, newFleet(newReport("x", 12, 1240)), nil, "0 partial 10340: x leased, y silent"},
		{18, newFleet(newReport("x", 18, 1300)), nil, "10 all 10400: x leased, y gone"},
		{700, newFleet(newReport("x", 700, 1300)), nil, "0 none 10400: x leased"},
		{8000, newFleet(newReport("x", 8000, 1300)), nil, "0 none 10400: x leased"},
		{8001, newFleet(newReport("x", 8001, 30)), nil, "30 all 9130: x leased"}, // its cache was reopened
	} {
		v := m.buildView(step.fleet, nil, step.redisErr, getTime(step.second))
		assert.Equal(t, fmt.Sprint(v.Traffic.PerSecond.Reads(), " ", v.Traffic.Coverage, " ", v.Caches[0].Total.Reads(), ": ", formatStates(v)), step.expected)
	}
	assert.Equal(t, len(m.nodes), 1)
}

func TestRatesAreUnknownWithoutARecentBaseline(t *testing.T) {
	t.Parallel()
	m := newTestMonitor(t)
	for index, second := range []int{0, 1, 60} {
		v := m.buildView(newFleet(newReport("x", second, 0)), nil, nil, getTime(second))
		assert.Equal(t, v.Nodes[0].HasRates, index == 1)
		assert.Equal(t, v.Caches[0].HasRates, index == 1)
	}
}

func TestTheLastNodeDiedUnobserved(t *testing.T) {
	t.Parallel()
	v := newTestMonitor(t).buildView(report.Fleet{Silent: []string{"x"}}, []report.Node{newReport("x", 0, 7)}, nil, getTime(70))
	assert.Equal(t, formatStates(v), "x gone")
	assert.Equal(t, v.Caches[0].Total.LocalHits, 7)
	assert.Equal(t, strings.HasPrefix(v.Timeline[0].Text, "x stopped responding"), true)
}

func TestTheTimelineMergesWhatNodesSaw(t *testing.T) {
	t.Parallel()
	newOutage := func(start, end int) report.Event {
		return report.Event{Kind: report.RedisOutage, Start: getTime(start), End: getTime(end), Detail: "down"}
	}
	newInstant := func(kind report.EventKind, second int, id, detail string) report.Event {
		return report.Event{Kind: kind, Start: getTime(second), End: getTime(second), ID: id, Detail: detail}
	}
	const memberID = "00000000000a00000001"
	v := newTestMonitor(t).buildView(newFleet(
		newReport("x", 99, 0, newOutage(-4000, -3900), newOutage(10, 20), newInstant(report.WarmRecovery, 21, "term", "why"), newOutage(40, 45),
			newInstant(report.Unresponsive, 50, memberID, "z"), report.Event{Kind: report.OnWitness, Start: getTime(90)}),
		newReport("y", 99, 0, newOutage(11, 22), newInstant(report.WarmRecovery, 25, "term", "why"), newInstant(report.Unresponsive, 51, memberID, "")),
	), nil, nil, getTime(100))
	var actual []string
	for _, event := range slices.Backward(v.Timeline) {
		actual = append(actual, fmt.Sprint(event.Kind, " ", event.Nodes, " ", max(event.End.Sub(event.Start), -time.Second)))
	}
	assert.Equal(t, strings.Join(actual, ", "), "redis outage [x y] 12s, warm recovery [x y] 0s, redis outage [x] 5s, unresponsive [z] 0s, on witness [x] -1s")
	assert.Equal(t, formatStates(v), "x leased, y leased, z gone")
}

func TestHotKeysAddUpOverNodes(t *testing.T) {
	t.Parallel()
	x, y := newReport("x", 0, 0), newReport("y", 0, 0)
	x.Caches[0].Hot = []report.KeyCount{{Key: "a", Count: 30}, {Key: "b", Count: 20}}
	y.Caches[0].Hot = []report.KeyCount{{Key: "b", Count: 20}}
	hot := newTestMonitor(t).buildView(newFleet(x, y), nil, nil, testStart).Caches[0].Hot
	assert.Equal(t, fmt.Sprint(hot), "[{b b 40} {a a 30}]")
}
