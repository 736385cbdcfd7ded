package simulation

import (
	"math"
	"time"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

const millisecond = time.Millisecond

type scenario struct {
	name   string
	format protocol.Format
	play   func(*simulation)
}

var (
	plain             = protocol.Format{}
	withWitness       = protocol.Format{WitnessID: "w"}
	hidden            = protocol.Format{HiddenID: true}
	hiddenWithWitness = protocol.Format{HiddenID: true, WitnessID: "w"}
)

// directedScenarios each inject one fault, and check what it may cost.
var directedScenarios = []scenario{
	{"short restart", plain, playShortRestart},
	{"planned failover", plain, playPlannedFailover},
	{"node cut off", plain, playNodeCutOff},
	{"node dies", plain, playNodeDeath},
	{"writer dies across a failover", plain, playWriterDeath},
	{"writer dies in a fleet without members", plain, playWriterDeathWithoutMembers},
	{"node freezes repeatedly", plain, playFreezes},
	{"distant Redis", plain, playDistantRedis},
	{"primary changes back and forth", plain, playFlappingPrimary},
	{"node dies", withWitness, playNodeDeath},
	{"node dies", hidden, playNodeDeath},
	{"long outage", withWitness, playLongOutage},
	{"long outage", hiddenWithWitness, playLongOutage},
	{"writer dies in an outage", withWitness, playWriterDeathInOutage},
	{"witness is down", withWitness, playWitnessOutage},
	{"a node misses a whole term", withWitness, playMissedTerm},
	{"a new epoch starts beside a witness lease", withWitness, playEpochBesideWitnessLease},
	{"a listing commits late", withWitness, playLateListing},
	{"a rollback forgets a member", hidden, playForgottenMember},
	{"a rollback reuses a position", hidden, playReusedPosition},
	{"an old epoch returns", hiddenWithWitness, playReturningEpoch},
	{"a mark is lost and returns", hiddenWithWitness, playReturningMark},
}

// pickScenario gives one seed in eight to a directed scenario, and the others to random faults.
func pickScenario(seed uint64) scenario {
	if seed%8 == 0 {
		return directedScenarios[seed/8%uint64(len(directedScenarios))]
	}
	formats := [...]protocol.Format{1: plain, plain, withWitness, withWitness, hidden, hiddenWithWitness, hiddenWithWitness}
	return scenario{"random faults", formats[seed%8], playRandomFaults}
}

// startFleet starts members, and writes at about the given interval.
func (s *simulation) startFleet(memberCount int, writeInterval time.Duration) {
	for range memberCount {
		s.startNode(false)
		s.advance(s.pickDuration(0, 100*millisecond) + 4*s.latency)
		if s.format.HiddenID && len(s.nodes) == 1 {
			s.advance(1100*millisecond + 8*s.latency)
		}
	}
	s.advance(100*millisecond + 8*s.latency)
	s.writesEnd = math.MaxInt64
	var write func()
	write = func() {
		if n := s.pickNode(); s.now < s.writesEnd {
			if s.now >= n.pausedUntil {
				n.runAfter(0, n.writeRandomKey)
			}
			s.schedule(s.pickDuration(0, 2*writeInterval), write)
		}
	}
	write()
}

func (s *simulation) pickNode() *node {
	live := s.getLiveNodes()
	return live[s.random.IntN(len(live))]
}

func (s *simulation) restartPrimary(downtime time.Duration) {
	old := s.primary
	s.logf("%s stops for %v", old.route.id, downtime)
	s.stopServer(old)
	s.schedule(downtime, func() {
		if s.format.HiddenID {
			s.rollBack()
			old.isDown = false
		} else if s.primary == old {
			s.primary = s.newServer(s.pickLaggingState(old))
		}
	})
}

// failOver promotes a replica that lags. The old primary goes on taking commands for overlap.
func (s *simulation) failOver(overlap time.Duration) {
	old := s.primary
	s.primary = s.newServer(s.pickLaggingState(old))
	s.logf("%s replaces %s, which stops after %v", s.primary.route.id, old.route.id, overlap)
	s.schedule(overlap, func() { s.stopServer(old) })
}

func playRandomFaults(s *simulation) {
	s.abandonsWrites = true
	s.latency = []time.Duration{200 * time.Microsecond, 5 * millisecond, 30 * millisecond}[s.random.IntN(3)]
	s.startFleet(1+s.random.IntN(3), s.pickDuration(40*millisecond, 400*millisecond))
	if s.random.IntN(2) == 0 {
		s.startNode(true)
	}
	for _, n := range s.nodes {
		n.jitter = []time.Duration{0, 0, 100 * millisecond, 700 * millisecond}[s.random.IntN(4)]
	}
	for range 2 + s.random.IntN(5) {
		s.advance([]time.Duration{0, s.pickDuration(0, 300*millisecond), s.pickDuration(0, 1500*millisecond)}[s.random.IntN(3)])
		s.injectRandomFault()
	}
	s.advance(2500 * millisecond)
	if s.format != plain {
		s.advance(s.pickDuration(0, 2*time.Second))
	}
	for _, n := range s.nodes {
		n.jitter = 0
	}
}

func (s *simulation) injectRandomFault() {
	n, until := s.pickNode(), s.now+s.pickDuration(100*millisecond, 3*time.Second)
	choice := s.random.IntN(12)
	if s.format.WitnessID != "" && s.random.IntN(3) == 0 {
		s.injectWitnessFault(n, until)
	}
	if s.format.HiddenID && choice > 4 {
		s.injectRollback()
		return
	}
	switch choice {
	case 0:
		s.logf("%s is paused until %v", n.name, until)
		n.pausedUntil = until
	case 1:
		s.logf("%s is cut off until %v", n.name, until)
		n.cutUntil = until
	case 2:
		s.logf("%s receives no messages until %v", n.name, until)
		n.deafUntil = until
	case 3:
		s.logf("%s is killed and replaced", n.name)
		n.isDead = true
		s.startNode(s.random.IntN(3) == 0)
	case 4:
		s.logf("%s closes and is replaced", n.name)
		n.runAfter(0, n.machine.BeginClose)
		s.schedule(s.pickDuration(0, time.Second), func() {
			n.isDead = true
			s.startNode(false)
		})
	case 5:
		s.restartPrimary(s.pickDuration(0, 1500*millisecond))
	case 6:
		s.logf("the control hash is evicted")
		clear(s.primary.hash)
	case 7:
		s.logf("a replica attaches")
		s.changeReplicationID(s.primary)
	case 8:
		s.failOver(s.pickDuration(0, 3*time.Second))
	default: // the fleet splits: some nodes cannot learn of the failover, or are slow to
		s.failOver(3 * time.Second)
		for _, n := range s.getLiveNodes() {
			if s.random.IntN(2) == 0 {
				n.noSurveysUntil = s.now + s.pickDuration(0, 3*time.Second)
				s.logf("%s completes no survey until %v", n.name, n.noSurveysUntil)
			}
		}
	}
}

// injectWitnessFault cuts nodes off from the witness, or leaves one with nothing else.
func (s *simulation) injectWitnessFault(n *node, until time.Duration) {
	switch s.random.IntN(4) {
	case 0:
		s.logf("the witness is down until %v", until)
		for _, n := range s.nodes {
			n.noWitnessUntil = until
		}
	case 1:
		s.logf("%s cannot reach the witness until %v", n.name, until)
		n.noWitnessUntil = until
	default:
		n.cutUntil = until + s.pickDuration(0, 5*time.Second)
		s.logf("%s is cut off until %v", n.name, n.cutUntil)
	}
}

// checkWarm requires that no node has dropped its memory since it joined, and that each has a lease.
func (s *simulation) checkWarm() {
	for _, n := range s.getLiveNodes() {
		const resetsUntilJoined = 2
		if n.resetCount != resetsUntilJoined || !n.view.HasLease(n.Now()) {
			s.fail("%s has dropped its memory %d times, and has a lease: %v", n.name, n.resetCount-resetsUntilJoined, n.view.HasLease(n.Now()))
		}
	}
}

func (s *simulation) checkWrites(limit time.Duration) {
	if s.pendingCount > 0 || s.longestWrite > limit {
		s.fail("%d invalidations were pending, and the longest took %v, expected at most %v", s.pendingCount, s.longestWrite, limit)
	}
}

// checkJoinerHits requires that a node which joins now accepts the entries that the others accept.
func (s *simulation) checkJoinerHits() {
	s.writesEnd = s.now
	s.advance(200 * millisecond)
	joiner := s.startNode(false)
	s.advance(50 * millisecond)
	for _, e := range s.entries {
		if s.nodes[0].isValidInRedis(e) && !joiner.isValidInRedis(e) {
			s.fail("a joining node rejects a valid entry of key %d", e.key)
		}
	}
}

func playShortRestart(s *simulation) {
	s.startFleet(3, 200*millisecond)
	s.advance(s.pickDuration(0, time.Second))
	s.restartPrimary(s.pickDuration(0, 500*millisecond))
	s.advance(2 * time.Second)
	s.checkWarm()
	s.checkWrites(2 * time.Second)
}

func playPlannedFailover(s *simulation) {
	s.startFleet(3, 300*millisecond)
	s.advance(s.pickDuration(0, time.Second))
	s.writesEnd = s.now + 200*millisecond
	s.failOver(s.pickDuration(0, 2*time.Second))
	s.advance(2 * time.Second)
	s.checkWarm()
	s.checkWrites(2 * time.Second)
	s.checkJoinerHits()
}

// playFlappingPrimary lets a node install its log, miss the reply, and find the old primary again for less than a lease.
func playFlappingPrimary(s *simulation) {
	s.latency = 5 * millisecond
	s.startFleet(1, 30*millisecond)
	old, promoted := s.primary, s.newServer(map[string]string{})
	s.primary = promoted
	for promoted.hash["status"] != "settling" && promoted.hash["status"] != "settled" && s.result.Failure == "" {
		s.advance(millisecond)
	}
	s.nodes[0].cutUntil, s.primary = s.now+2*s.latency, old
	s.advance(800 * millisecond)
	s.writesEnd, s.primary = s.now, promoted
	s.stopServer(old)
	s.advance(2 * time.Second)
}

func playNodeCutOff(s *simulation) {
	s.startFleet(3, time.Second)
	s.writesEnd = s.now + 4*time.Second
	if n := s.pickNode(); s.random.IntN(2) == 0 {
		n.cutUntil = s.now + 10*time.Second
	} else {
		n.pausedUntil = s.now + 10*time.Second
	}
	s.advance(12 * time.Second)
	s.checkWarm()
}

func playNodeDeath(s *simulation) {
	s.startFleet(3, 100*millisecond)
	s.advance(s.pickDuration(0, 500*millisecond))
	s.pickNode().isDead = true
	s.advance(3 * time.Second)
	s.checkWarm()
	s.checkWrites(1500 * millisecond)
}

func playWriterDeath(s *simulation) {
	s.startFleet(3, time.Second)
	s.writesEnd = s.now
	s.advance(500 * millisecond)
	writer := s.pickNode()
	writer.machine.Intend(writer.pickChange(0), time.Second)
	s.advance(10 * millisecond)
	s.versions[0]++
	writer.isDead = true
	if s.random.IntN(2) == 0 {
		s.failOver(0)
	}
	s.advance(3 * time.Second)
	s.requireVersion(0, s.versions[0])
}

func playWriterDeathWithoutMembers(s *simulation) {
	writer, reader := s.startNode(true), s.startNode(true)
	s.advance(time.Second)
	reader.read(0)
	writer.machine.Intend(writer.pickChange(0), time.Second)
	s.advance(100 * millisecond)
	s.versions[0]++
	writer.isDead = true
	s.advance(3 * time.Second)
	s.requireVersion(0, s.versions[0])
	reader.read(0)
	s.advance(100 * millisecond)
	if intents := s.primary.hash["intents"]; intents != "" {
		s.fail("intents %q are still open", intents)
	}
}

func playFreezes(s *simulation) {
	s.startFleet(2, 100*millisecond)
	frozen, noLease := s.nodes[1], s.startNode(true)
	for cycle := range 4 {
		if cycle == 2 {
			s.longestWrite = 0
		}
		frozen.pausedUntil, noLease.pausedUntil = s.now+1500*millisecond, s.now+1500*millisecond
		s.advance(1700 * millisecond)
	}
	s.checkWrites(1550 * millisecond) // a write may begin on a node just before it freezes
	if frozen.machine.Status().Member {
		s.fail("a node that keeps freezing is still a member")
	}
}

func playDistantRedis(s *simulation) {
	s.latency = 100 * millisecond
	s.startFleet(3, 500*millisecond)
	s.advance(4 * time.Second)
	s.checkWarm()
	s.checkWrites(1200 * millisecond)
}
