package simulation

import (
	"slices"
	"time"
)

// advanceUntil runs events until condition holds, which must be within ten seconds.
func (s *simulation) advanceUntil(description string, condition func() bool) {
	for deadline := s.now + 10*time.Second; !condition() && s.result.Failure == ""; s.advance(millisecond) {
		if s.now > deadline {
			s.fail("timed out waiting until %s", description)
		}
	}
}

// advanceWithLeases requires that nodes have a lease throughout period.
func (s *simulation) advanceWithLeases(period time.Duration, nodes []*node) {
	for end := s.now + period; s.now < end; s.advance(10 * millisecond) {
		for _, n := range nodes {
			if !n.isDead && !n.view.HasLease(n.Now()) {
				s.fail("%s has no lease", n.name)
			}
		}
	}
}

// startIdleFleet starts members that only read.
func (s *simulation) startIdleFleet(memberCount int) {
	s.startFleet(memberCount, time.Hour)
	s.writesEnd = s.now
	s.advance(500 * millisecond)
}

func (n *node) writeKey(key int) { n.runAfter(0, func() { n.write(key, n.pickChange(key)) }) }

func (n *node) writeEveryKey() {
	for key := range keyCount {
		n.writeKey(key)
	}
}

func playLongOutage(s *simulation) {
	s.startFleet(1+s.random.IntN(3), 300*millisecond)
	s.advance(s.pickDuration(100*millisecond, time.Second))
	downtime, survivors := s.pickDuration(time.Second, 6*time.Second), slices.Clone(s.nodes)
	s.restartPrimary(downtime)
	if len(survivors) == 3 {
		survivors[2].isDead = true
	}
	s.advanceWithLeases(downtime/2, survivors)
	newcomer := s.startNode(false)
	if s.format.HiddenID {
		s.advance(downtime/2 + 6*time.Second) // a node whose last records the installer lacks has to rejoin
	} else {
		for _, n := range survivors { // the newcomer reaches Redis first
			n.cutUntil = s.now + downtime/2 + 1500*millisecond
		}
		s.advanceWithLeases(downtime/2+6*time.Second, survivors)
	}
	newcomer.isDead = true
	s.checkWarm()
}

// playWriterDeathInOutage kills a writer after its invalidation has returned, or between its intent and its invalidation.
func playWriterDeathInOutage(s *simulation) {
	s.startIdleFleet(3)
	s.restartPrimary(6 * time.Second)
	s.advance(s.pickDuration(0, 2*time.Second))
	writer, delay := s.nodes[2], 1500*millisecond
	if s.random.IntN(2) == 0 {
		writer.writeKey(0)
		s.advanceUntil("the invalidation has returned", func() bool { return s.pendingCount > 0 })
	} else {
		intent := writer.machine.Intend(writer.pickChange(0), time.Second)
		writer.waiters = append(writer.waiters, waiter{intent.Done, func() { s.versions[0]++ }})
		s.advanceUntil("the intent is recorded", func() bool { return len(writer.waiters) == 0 })
		delay = 2 * time.Second
	}
	writer.isDead = true
	s.advanceWithLeases(delay, s.nodes)
	s.requireVersion(0, s.versions[0])
	s.advanceWithLeases(10*time.Second, s.nodes)
	s.checkWarm()
	s.checkJoinerHits()
}

func playWitnessOutage(s *simulation) {
	s.startFleet(3, 100*millisecond)
	s.advance(time.Second)
	n := s.nodes[0]
	queryCount := n.queryCount
	s.advance(3 * time.Second)
	if n.queryCount-queryCount > 3 {
		s.fail("%s has sent %d queries in 3 s, expected at most 3", n.name, n.queryCount-queryCount)
	}
	for _, n := range s.nodes {
		n.noWitnessUntil = s.now + 4*time.Second
	}
	s.advanceWithLeases(5*time.Second, s.nodes)
	s.checkWrites(50 * millisecond)
}

// playMissedTerm lets a node install its log after a term that it never saw, whose positions are in entries.
func playMissedTerm(s *simulation) {
	s.startIdleFleet(2)
	absent, present := s.nodes[0], s.nodes[1]
	absent.cutUntil = s.now + time.Minute
	s.failOver(0)
	s.advanceUntil("the term has settled", func() bool { return s.primary.hash["status"] == "settled" && present.machine.Status().Settled })
	present.writeKey(1)
	s.advance(50 * millisecond)
	present.memory[0], s.entries = nil, nil
	present.read(0)
	s.advance(100 * millisecond)
	present.isDead, absent.cutUntil = true, 0
	s.stopServer(s.primary)
	s.primary = s.newServer(map[string]string{})
	absent.writeKey(0)
	s.advance(4 * time.Second)
}

func playEpochBesideWitnessLease(s *simulation) {
	s.startIdleFleet(1)
	s.nodes[0].cutUntil = s.now + 9*time.Second
	clear(s.primary.hash)
	newcomer := s.startNode(false)
	newcomer.writeEveryKey()
	s.advanceUntil("the epoch has started", func() bool { return newcomer.machine.Status().Settled })
	newcomer.writeKey(0)
	s.advance(3 * time.Second)
}

// playLateListing commits a node's listing after its removal.
func playLateListing(s *simulation) {
	s.startIdleFleet(1)
	late := s.startNode(false)
	s.advanceUntil("the node has a lease", func() bool { return late.view.HasLease(late.Now()) })
	s.advance(300 * millisecond)
	// The listing is lost, so the node inserts another, which waits for a lock.
	s.witness.listings = s.witness.listings[:1]
	queryCount := late.queryCount
	s.advanceUntil("the node polls", func() bool { return late.queryCount > queryCount })
	late.lockWait = 1800 * millisecond
	s.advanceUntil("the insert has begun", func() bool { return late.lockWait == 0 })
	late.cutUntil = s.now + 4*time.Second
	s.nodes[0].writeEveryKey()
	s.advance(4 * time.Second)
}
