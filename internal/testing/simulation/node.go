package simulation

import (
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
	"github.com/larder-go/larder/internal/coherence/watermark"
)

const (
	cacheName = "rows"
	keyCount  = 4
)

var keyTable = watermark.CacheTable(cacheName)

func getTag(key int) string { return "tag" + strconv.Itoa(key%2) }

// getIDs returns the IDs of a key and of its tag.
var getIDs = func() func(int) []watermark.ID {
	var ids [keyCount][]watermark.ID
	for key := range ids {
		ids[key] = []watermark.ID{keyTable.Key(strconv.Itoa(key)), watermark.Tag(getTag(key))}
	}
	return func(key int) []watermark.ID { return ids[key] }
}()

type entry struct {
	key, version int
	epoch        uint64
	position     protocol.LocalPosition
	logPosition  uint64
}

// A node is the real protocol machine under a minimal cache.
type node struct {
	link
	sim        *simulation
	name       string
	machine    *protocol.Machine
	noLease    bool
	isDead     bool
	queryCount int

	view       *protocol.View
	resetCount int
	memory     [keyCount]*entry
	flights    [keyCount]*entry // the load whose result may be kept in memory
	ownWrites  [keyCount]int    // versions whose invalidation has returned on this node, even as pending
	waiters    []waiter
}

type waiter struct {
	done <-chan struct{}
	then func()
}

func (s *simulation) startNode(noLease bool) *node {
	n := &node{sim: s, name: "node" + strconv.Itoa(len(s.nodes)), noLease: noLease}
	n.clockRate, n.clockOffset, n.latency = 0.98+0.04*s.random.Float64(), s.pickDuration(0, time.Minute), s.latency
	n.machine = protocol.New(n, protocol.Config{
		Caches: n, Logger: slog.New(slog.DiscardHandler), Channel: "log", NoLease: noLease, NewServer: len(s.nodes) == 0, Format: s.format,
	})
	s.nodes = append(s.nodes, n)
	n.machine.UseTable(keyTable, time.Hour)
	n.machine.UseTable(watermark.TagTable, time.Hour)
	var readRepeatedly func()
	readRepeatedly = func() {
		n.read(s.random.IntN(keyCount))
		if noLease {
			n.runAfter(s.pickDuration(0, 500*time.Millisecond), readRepeatedly)
		} else {
			n.runAfter(s.pickDuration(0, 200*time.Millisecond), readRepeatedly)
		}
	}
	n.runAfter(0, readRepeatedly)
	return n
}

// Reset implements protocol.Caches.
func (n *node) Reset(view *protocol.View) {
	n.view, n.memory, n.flights = view, [keyCount]*entry{}, [keyCount]*entry{}
	n.resetCount++
}

// Apply implements protocol.Caches. Like the real cache, it leaves tags to the watermarks.
func (n *node) Apply(change protocol.Change) bool {
	for key := range keyCount {
		if change.Kind == protocol.All || change.Kind == protocol.Keys && slices.Contains(change.Items, strconv.Itoa(key)) {
			n.memory[key], n.flights[key] = nil, nil
		}
	}
	return true
}

func (n *node) afterEvent() {
	for index := 0; index < len(n.waiters); index++ {
		select {
		case <-n.waiters[index].done:
			then := n.waiters[index].then
			n.waiters = slices.Delete(n.waiters, index, index+1)
			index--
			then()
		default:
		}
	}
	n.checkLeasedReads()
}

func (n *node) getRequiredVersions() (required [keyCount]int) {
	for key := range required {
		required[key] = max(n.sim.required[key], n.ownWrites[key])
	}
	return required
}

func (n *node) isValidInMemory(e *entry) bool {
	return e != nil && (n.view.UnchangedSince(e.position) || n.view.Valid(getIDs(e.key)[1:], e.position))
}

func (n *node) isValidInRedis(e entry) bool {
	return e.epoch == n.view.Epoch && !slices.ContainsFunc(getIDs(e.key), func(id watermark.ID) bool {
		return n.view.CheckStored(id, e.logPosition) != protocol.Valid
	})
}

// checkLeasedReads checks every read that could start on the node now, whether or not one does.
func (n *node) checkLeasedReads() {
	if !n.isDead && n.view.HasLease(n.Now()) {
		n.checkEntries(n.getRequiredVersions())
	}
}

func (n *node) checkEntries(required [keyCount]int) {
	for key, e := range n.memory {
		if e != nil && e.version < required[key] && n.isValidInMemory(e) {
			n.sim.fail("stale read: %s serves version %d of key %d from memory, expected %d", n.name, e.version, key, required[key])
		}
	}
	for _, e := range n.sim.entries {
		if e.version < required[e.key] && n.isValidInRedis(e) {
			n.sim.fail("stale read: %s serves version %d of key %d from Redis, expected %d", n.name, e.version, e.key, required[e.key])
		}
	}
}

func (n *node) read(key int) {
	if n.view.HasLease(n.Now()) {
		n.lookUp(key)
		return
	}
	required := n.getRequiredVersions()
	if request := n.machine.RequestHead(); request != nil {
		n.waiters = append(n.waiters, waiter{request.Done, func() {
			if request.View == n.view {
				n.checkEntries(required)
				n.lookUp(key)
			}
		}})
	}
}

func (n *node) lookUp(key int) {
	s := n.sim
	if n.isValidInMemory(n.memory[key]) {
		s.result.Hits++
		return
	}
	flight := &entry{key: key, version: s.versions[key], epoch: n.view.Epoch, position: n.view.Position(), logPosition: n.view.LogPosition()}
	if index := slices.IndexFunc(s.entries, func(e entry) bool { return e.key == key && n.isValidInRedis(e) }); index >= 0 {
		s.result.Hits++
		flight.version, n.memory[key] = s.entries[index].version, flight
		return
	}
	s.result.Loads++
	n.flights[key] = flight
	n.runAfter(s.pickDuration(0, 60*time.Millisecond), func() {
		if n.flights[key] == flight {
			n.memory[key] = flight
		}
		// The data shards lose every DEL, and accept every late fill.
		const maxEntries = 24
		s.entries = append(s.entries[max(len(s.entries)-maxEntries, 0):], *flight)
	})
}

func (n *node) pickChange(key int) []protocol.Change {
	switch n.sim.random.IntN(8) {
	case 0:
		return []protocol.Change{{Kind: protocol.All, Cache: cacheName}}
	case 1, 2:
		return []protocol.Change{{Kind: protocol.Tags, Items: []string{getTag(key)}}}
	}
	return []protocol.Change{{Kind: protocol.Keys, Cache: cacheName, Items: []string{strconv.Itoa(key)}}}
}

// write commits a version of a key, and invalidates it.
func (n *node) write(key int, changes []protocol.Change, intents ...*protocol.Intent) {
	s := n.sim
	s.versions[key]++
	version, began := s.versions[key], s.now
	s.logf("%s writes version %d of key %d", n.name, version, key)
	invalidation := n.machine.Invalidate(changes, intents, func(err error) {
		s.logf("%s has invalidated version %d of key %d: %v", n.name, version, key, err)
		n.ownWrites[key] = max(n.ownWrites[key], version)
		if err != nil {
			s.pendingCount++
			return
		}
		s.result.Confirmed++
		s.longestWrite = max(s.longestWrite, s.now-began)
		s.requireVersion(key, version)
	})
	if s.abandonsWrites && s.random.IntN(8) == 0 {
		n.runAfter(s.pickDuration(0, 50*time.Millisecond), func() { n.machine.Abandon(invalidation, errConnection) })
	}
}

func (n *node) writeRandomKey() {
	key := n.sim.random.IntN(keyCount)
	changes := n.pickChange(key)
	if n.sim.random.IntN(4) > 0 {
		n.write(key, changes)
		return
	}
	intent := n.machine.Intend(changes, time.Second)
	n.waiters = append(n.waiters, waiter{intent.Done, func() { n.write(key, changes, intent) }})
}
