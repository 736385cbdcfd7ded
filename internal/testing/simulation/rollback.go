package simulation

import (
	"maps"
	"slices"
	"time"
)

// With a hidden replication id there is one server, whose state is replaced without a sign.

// minReturnTime is the protocol's assumption: a lost write does not come back sooner.
const minReturnTime = 2 * time.Second

// A branch is the states that led to one, which is the last.
type branch = []map[string]string

func (srv *server) getBranch() branch {
	return append(slices.Clone(srv.snapshots), maps.Clone(srv.hash))
}

// switchBranch gives the server the last state of b, and remembers the branch that is lost.
func (s *simulation) switchBranch(b branch) {
	srv := s.primary
	s.lostBranches, s.lastLoss = append(s.lostBranches, srv.getBranch()), s.now
	srv.hash, srv.snapshots = maps.Clone(b[len(b)-1]), slices.Clone(b)
	s.logf("Redis changes to the state %q", srv.hash)
}

func (s *simulation) rollBack() {
	b := append(branch{{}}, s.primary.getBranch()...)
	s.switchBranch(b[:len(b)-s.random.IntN(min(len(b), 2<<s.random.IntN(5)))])
}

// restoreLostBranch brings back writes that were lost, if the assumption allows it.
func (s *simulation) restoreLostBranch() {
	if len(s.lostBranches) > 0 && s.now-s.lastLoss >= minReturnTime {
		b := s.lostBranches[len(s.lostBranches)-1-s.random.IntN(min(len(s.lostBranches), 2))]
		s.switchBranch(b[:len(b)-s.random.IntN(min(len(b), 2))])
	}
}

func (s *simulation) injectRollback() {
	switch srv := s.primary; s.random.IntN(6) {
	case 0:
		downtime := s.pickDuration(0, 3*time.Second)
		s.logf("Redis stops for %v", downtime)
		s.stopServer(srv)
		s.rollBack()
		s.schedule(downtime, func() { srv.isDown = false })
	case 1, 2:
		s.rollBack()
		s.schedule(minReturnTime+s.pickDuration(0, time.Second), s.restoreLostBranch)
	case 3:
		s.restoreLostBranch()
	default:
		s.rollBack()
	}
}
