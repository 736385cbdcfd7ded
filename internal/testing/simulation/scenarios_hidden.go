package simulation

import "time"

// suspend pauses a node, which also misses the messages of that time.
func (n *node) suspend(period time.Duration) {
	n.pausedUntil, n.deafUntil = n.sim.now+period, n.sim.now+period
}

// playForgottenMember rolls Redis back to before a node joined, and lets another write while the first is cut off.
func playForgottenMember(s *simulation) {
	s.startIdleFleet(1)
	before := s.primary.getBranch()
	writer, forgotten := s.nodes[0], s.startNode(false)
	s.advance(s.pickDuration(300*millisecond, 600*millisecond))
	forgotten.cutUntil = s.now + 2*time.Second
	if s.random.IntN(2) == 0 { // the list of members is empty, and the writer is new
		before[len(before)-1]["members"], writer.isDead = "", true
		writer = s.startNode(false)
	}
	s.switchBranch(before)
	writer.writeEveryKey()
	s.advance(3 * time.Second)
}

// playReusedPosition loses a record that only its dead writer applied, after that writer has filled an entry.
func playReusedPosition(s *simulation) {
	s.startIdleFleet(2)
	doomed, survivor := s.nodes[0], s.nodes[1]
	before := s.primary.getBranch()
	survivor.suspend(105 * millisecond)
	doomed.writeKey(1)
	s.advance(5 * millisecond)
	doomed.memory[0], s.entries = nil, nil
	doomed.read(0)
	s.advance(99 * millisecond)
	doomed.isDead = true
	s.switchBranch(before)
	survivor.writeKey(0)
	s.advance(3 * time.Second)
}

// playReturningEpoch lets a newcomer start an epoch on an empty Redis, and then brings back the old state for the old node.
func playReturningEpoch(s *simulation) {
	s.startIdleFleet(1)
	old, before := s.nodes[0], s.primary.getBranch()
	old.cutUntil = s.now + time.Minute
	s.switchBranch(branch{{}})
	newcomer := s.startNode(false)
	s.advanceUntil("the newcomer has a lease", func() bool { return newcomer.view.HasLease(newcomer.Now()) })
	s.advance(300 * millisecond)
	old.cutUntil, newcomer.cutUntil = 0, s.now+3*time.Second
	s.switchBranch(before)
	old.writeEveryKey()
	s.advance(3 * time.Second)
}

// playReturningMark pauses a writer between two reads of its mark, while the marked node renews in a state without it.
func playReturningMark(s *simulation) {
	s.startIdleFleet(2)
	writer, marked := s.nodes[0], s.nodes[1]
	before := s.primary.getBranch()
	marked.suspend(330 * millisecond)
	marked.noWitnessUntil = s.now + time.Minute
	writer.writeKey(0)
	s.advanceUntil("the node is marked", func() bool { return s.primary.hash["marks"] != "" })
	s.advance(2 * millisecond)
	withMark := s.primary.getBranch()
	writer.suspend(2200 * millisecond)
	s.switchBranch(before)
	s.advance(2190 * millisecond)
	marked.cutUntil = s.now + 3*time.Second
	s.switchBranch(withMark)
	s.advance(3 * time.Second)
}
