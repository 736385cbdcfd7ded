package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/bridge"
	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/report"
	"github.com/larder-go/larder/queue"
)

const (
	// recent is the time constant with which waiting times decay, and the age up to which a report serves as a baseline.
	recent = 10 * time.Second
	maxHot = 10
)

// A Monitor turns the reports of a fleet's nodes into views. It is not safe for concurrent use.
type Monitor struct {
	client, queueClient *larder.Client

	lookedAt      time.Time
	nodes         map[string]*knownNode // by id
	retiredTotals map[string]Counts     // of the nodes that have been forgotten, by cache
	epoch         string
	notices       uint64 // at the last look; a node that has not applied them by the next is behind
}

// NewMonitor returns a monitor of client's fleet, and of queueClient's queues.
func NewMonitor(client, queueClient *larder.Client) *Monitor {
	return &Monitor{client: client, queueClient: queueClient, nodes: map[string]*knownNode{}, retiredTotals: map[string]Counts{}}
}

// Look asks every node for a report. Unless it has done so lately, it asks twice, and takes about a second.
// A failure of Redis is described in the view. It returns an error only if ctx ends.
func (m *Monitor) Look(ctx context.Context) (View, error) {
	if time.Since(m.lookedAt) > recent/2 {
		_, _ = m.collectView(ctx) // the baseline for rates
		if err := backoff.Sleep(ctx, 600*time.Millisecond); err != nil {
			return View{}, err
		}
	}
	v, _ := m.collectView(ctx)
	return v, ctx.Err()
}

// collectView returns a view, and the error that its RedisError describes.
func (m *Monitor) collectView(ctx context.Context) (View, error) {
	fleet, err := fetchFleet(ctx, m.client)
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	var history []report.Node
	var historyErr error
	if err == nil {
		isNeeded := func(id string) bool { return !hasAnswered(fleet, id) && m.needsHistory(id) }
		history, historyErr = bridge.Unwrap(m.client).Node().ListHistory(ctx, isNeeded)
	}
	v := m.buildView(fleet, history, err, time.Now())
	if historyErr != nil {
		v.addProblem("%v.", newRedisError("nodes that have stopped may be missing", historyErr))
	}
	if err != nil && m.queueClient == m.client {
		v.QueuesError = newRedisError("the queues are unknown", err).Error()
	} else if m.queueClient.Redis() != nil {
		m.addQueues(ctx, &v)
	}
	return v, err
}

func (m *Monitor) addQueues(ctx context.Context, v *View) {
	ctx, cancel := withLookTimeout(ctx, m.queueClient)
	defer cancel()
	queues, err := queue.List(ctx, m.queueClient)
	switch {
	case forbidden(err): // the ACL for caches alone allows no queue
		v.QueuesError = "This Redis user's ACL does not allow it to list queues, so they are unknown"
	case err != nil:
		v.QueuesError = newRedisError("the queues are unknown", err).Error()
		v.addProblem("%s.", v.QueuesError)
	}
	for _, q := range queues {
		v.Queues = append(v.Queues, Queue(q))
	}
}

func (v *View) addProblem(format string, args ...any) {
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
}

// buildView compares a fleet's reports with the last ones, and remembers them. history has the
// reports of nodes that did not answer, and redisErr says why no other node could be asked.
func (m *Monitor) buildView(fleet report.Fleet, history []report.Node, redisErr error, now time.Time) View {
	m.forgetNodes(now)
	if fleet.Epoch != m.epoch {
		m.notices = 0
	}
	v := View{
		Namespace: m.client.Namespace(), Epoch: fleet.Epoch, EpochBegan: fleet.Began, RecoveryReason: fleet.RecoveryReason,
		Notices: protocol.CountRecords(fleet.Seq), RedisError: report.DescribeFailure(redisErr), Traffic: Traffic{At: now},
		Queues: []Queue{}, Problems: []string{},
	}
	caches, answered, measuredCount := map[string]*Cache{}, map[string]Node{}, 0
	for _, r := range fleet.Nodes {
		row := m.addReport(&v.Traffic, caches, r, now)
		if row.HasRates && row.Caches > 0 {
			measuredCount++
		}
		answered[r.ID] = row
	}
	m.lookedAt, m.epoch, m.notices = now, fleet.Epoch, v.Notices
	for _, r := range history {
		m.getNode(r.ID).update(r)
	}
	for _, id := range fleet.Silent {
		m.getNode(id)
	}
	m.applyMarks()
	for id, node := range m.nodes {
		node.isMember = slices.Contains(fleet.Silent, id)
		node.updateAbsence(redisErr == nil, now)
	}
	m.assignLabels()

	v.Nodes, v.Timeline = m.listNodes(answered, fleet, now), m.buildTimeline(now)
	v.Caches, v.Statements = m.listCaches(caches), mergeStatements(m.listLastReports(now))
	v.Traffic.Coverage = getCoverage(v, measuredCount)
	if redisErr != nil {
		v.addProblem("%v.", newRedisError("the other nodes cannot be asked, and their figures are unknown", redisErr))
	}
	m.addProblems(&v, fleet)
	return v
}

// getCoverage compares the number of nodes that have caches and rates with the number that may be serving.
func getCoverage(v View, measuredCount int) string {
	servingCount := 0
	for _, node := range v.Nodes {
		if node.Caches > 0 || node.State == Silent {
			servingCount++
		}
	}
	switch {
	case measuredCount >= servingCount && v.RedisError == "":
		return AllNodes
	case measuredCount > 0:
		return SomeNodes
	}
	return NoNodes
}

func (m *Monitor) addProblems(v *View, fleet report.Fleet) {
	if slices.ContainsFunc(v.Timeline, func(e Event) bool { return e.Kind == report.ShardOutage && e.End.IsZero() }) {
		v.addProblem("A primary of the Redis Cluster does not answer, so its keys are not cached in Redis; %s.", redisAdvice)
	}
	for _, r := range fleet.Nodes {
		node := m.nodes[r.ID]
		if r.Owes > 0 {
			v.addProblem("%s is retrying invalidations (pending: %d) until Redis confirms them. Other nodes may serve the old values meanwhile.", node.label, r.Owes)
		}
		if outage, isOpen := node.findOpenInterval(report.WitnessOutage); isOpen {
			v.addProblem("%s cannot use the witness (%s). Check that database: without it, a Redis outage sends reads to the loaders.", node.label, outage.Detail)
		}
	}
	for _, n := range v.Nodes {
		switch {
		case n.State == Unleased && v.RedisError != "":
			v.addProblem("%s has no lease, so its reads go to the loaders.", n.Name)
		case n.State == Unleased:
			v.addProblem("%s has no lease (%s), so each of its reads waits for Redis or a loader.", n.Name, cmp.Or(n.Cause, "see its log"))
		case n.State == OnWitness:
			v.addProblem("%s has no lease from Redis, and serves from the witness.", n.Name)
		case n.State == Silent:
			v.addProblem("%s does not answer. Check that it is running, and has CPU to spare.", n.Name)
		case n.State == Gone && !m.isReplaced(m.nodes[n.ID]):
			v.addProblem("%s is gone: %s. Check its process and its log.", n.Name, n.Cause)
		}
	}
	for _, c := range v.Caches {
		if len(c.Mismatched) > 0 {
			v.addProblem("The auditor found entries of %q that differ from the database: look for a write that lacks its invalidation.", c.Name)
		}
		if len(shapes(fleet, url.QueryEscape(c.Name))) > 1 {
			v.addProblem("Nodes differ on the type of %q, so each release loads its own entries. This should end with a deploy.", c.Name)
		}
	}
}

// addReport adds the rates of a node that has answered to traffic and caches, and returns its row.
func (m *Monitor) addReport(traffic *Traffic, caches map[string]*Cache, r report.Node, now time.Time) Node {
	node := m.getNode(r.ID)
	before, seconds := node.Node, r.At.Sub(node.At).Seconds()
	hasBaseline := now.Sub(node.answeredAt) <= recent && seconds > 0
	if !hasBaseline {
		before, seconds = r, 1
	}
	node.At, node.answeredAt = time.Time{}, now // an answer is the latest report even if the node's clock was set back
	node.update(r)
	r = node.Node
	for id, waited := range r.WaitedFor {
		if increase := rise(before.WaitedFor[id], waited); increase > 0 {
			m.getNode(id).waitedFor += increase.Seconds()
		}
	}

	row := Node{
		HasAnswered: true, HasRates: hasBaseline, State: Unleased, LeaseSeconds: r.LeaseLeft.Seconds(), Pending: r.Owes, Caches: len(r.Caches),
		Behind: m.notices - min(m.notices, protocol.CountRecords(r.Applied)),
	}
	switch {
	case r.OnWitness:
		row.State = OnWitness
	case r.Leased:
		row.State = Leased
	case r.NoLease:
		row.State = NoLease
	default:
		loss, _ := node.findOpenInterval(report.LeaseLost)
		row.Cause = loss.Detail
	}
	row.InvalidationLatency.add(&before.Invalidations, &r.Invalidations)
	traffic.InvalidationsPerSecond += float64(traffic.InvalidationLatency.add(&before.Invalidations, &r.Invalidations)) / seconds
	traffic.RedisLatency.add(&before.RedisLatency, &r.RedisLatency)

	previousCaches := map[string]report.Cache{}
	for _, c := range before.Caches {
		previousCaches[c.Name] = c
	}
	for _, current := range r.Caches {
		c, previous := m.getCache(caches, current.Name), previousCaches[current.Name]
		c.Nodes++
		c.HasRates = c.HasRates || hasBaseline
		c.LocalEntries += current.LocalEntries
		c.Mismatched = append(c.Mismatched, current.Mismatched...)
		for _, rates := range []*Counts{&c.PerSecond, &row.PerSecond, &traffic.PerSecond} {
			rates.add(&previous, &current, seconds)
		}
		c.LoadLatency.add(&previous.LoadLatency, &current.LoadLatency)
		traffic.LoadLatency.add(&previous.LoadLatency, &current.LoadLatency)
		for _, key := range current.Hot {
			if index := slices.IndexFunc(c.Hot, func(hot HotKey) bool { return hot.Key == key.Key }); index >= 0 {
				c.Hot[index].Count += key.Count
			} else {
				c.Hot = append(c.Hot, HotKey{Key: key.Key, Label: labelKey(current.Role, key), Count: key.Count})
			}
		}
	}
	return row
}

func (m *Monitor) getCache(caches map[string]*Cache, escapedName string) *Cache {
	if caches[escapedName] == nil {
		caches[escapedName] = &Cache{Name: report.UnescapeName(escapedName), Total: m.retiredTotals[escapedName], Hot: []HotKey{}, Mismatched: []string{}}
	}
	return caches[escapedName]
}

// listCaches adds the totals of all known nodes to caches, and returns them in order of name.
func (m *Monitor) listCaches(caches map[string]*Cache) []Cache {
	for _, node := range m.nodes {
		for name, cache := range node.caches {
			m.getCache(caches, name).Total.add(&report.Cache{}, &cache, 1)
		}
	}
	list := []Cache{}
	for _, name := range slices.Sorted(maps.Keys(caches)) {
		c := caches[name]
		slices.SortFunc(c.Hot, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Key, b.Key)) })
		slices.Sort(c.Mismatched)
		c.Hot, c.Mismatched = c.Hot[:min(len(c.Hot), maxHot)], slices.Compact(c.Mismatched)
		list = append(list, *c)
	}
	return list
}

// listLastReports returns the last known caches of each node that is still listed.
func (m *Monitor) listLastReports(now time.Time) (reports []report.Node) {
	for _, node := range m.nodes {
		if node.absence == "" || now.Sub(node.getEndTime()) <= listedFor {
			reports = append(reports, report.Node{Caches: slices.Collect(maps.Values(node.caches))})
		}
	}
	return reports
}

// shapes counts the nodes that have a cache open, by the fingerprint of their type for it.
func shapes(f report.Fleet, cache string) map[uint64]int {
	all := map[uint64]int{}
	for _, n := range f.Nodes {
		for _, c := range n.Caches {
			if c.Name == cache {
				all[c.Shape]++
			}
		}
	}
	return all
}
