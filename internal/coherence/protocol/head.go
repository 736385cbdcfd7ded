package protocol

import "time"

// A HeadRequest lets readers without a lease use the cache (rule 6). Those that arrive while
// one request is in flight share the next.
type HeadRequest struct {
	// Done is closed when the request has ended.
	Done chan struct{}
	// View is then the view that has applied every invalidation confirmed before the request, or nil.
	View *View

	lastJoined time.Time
	since      time.Duration // of its start or last progress, on the steady clock
	head       uint64
	hasHead    bool
}

type headState struct {
	readLane lane
	requests []*HeadRequest // oldest first
	open     *HeadRequest   // the last of them, until it is sent
	failing  bool           // a request has timed out, and no renewal has succeeded since
}

// RequestHead returns the request for a read that has just begun, or nil if Redis cannot answer it.
func (m *Machine) RequestHead() (request *HeadRequest) {
	m.handle(func() {
		s := &m.reads
		if s.failing || m.renewal.failure != nil || m.writes.closing || m.HiddenID { // rule 24
			return
		}
		if s.open == nil {
			s.open = &HeadRequest{Done: make(chan struct{}), since: m.timing.steady}
			s.requests = append(s.requests, s.open)
		}
		request, s.open.lastJoined = s.open, m.timing.now
	})
	return request
}

func (m *Machine) failHeadRequests() {
	for _, request := range m.reads.requests {
		close(request.Done)
	}
	m.reads.requests, m.reads.open = nil, nil
}

// driveReads fetches the head for readers, and the records that the node has to catch up on.
func (m *Machine) driveReads() {
	s, log := &m.reads, &m.log
	for len(s.requests) > 0 {
		request := s.requests[0]
		if isCaughtUp := request.hasHead && log.cursor >= request.head; !isCaughtUp && !m.view.HasLease(m.timing.now) {
			if m.renewal.failure != nil || m.hasElapsed(request.since, m.getReadTimeout()) {
				s.failing = true
				m.failHeadRequests()
			}
			break
		} else if isCaughtUp && !m.writes.closing {
			m.view.lastVerified.Store(newLease("", request.lastJoined))
		}
		if request.View, s.requests = m.view, s.requests[1:]; request == s.open {
			s.open = nil
		}
		close(request.Done)
	}

	if !m.isFree(&s.readLane) || !log.isUsable() {
		return
	}
	var served []*HeadRequest
	for _, request := range s.requests {
		if !request.hasHead && m.hasSurveyFor(request.lastJoined) {
			if served = append(served, request); request == s.open {
				s.open = nil
			}
		}
	}
	if len(served) == 0 && log.cursor >= log.target {
		return
	}
	m.callInTerm(&s.readLane, Call{}, "read", 2, func(r *reply) {
		if r == nil {
			return
		}
		var d decoder
		from := d.parseNumber(r.results[0])
		if records, err := decodeRecords(r.results[1]); err == nil && d.err == nil {
			m.applyRecords(from, records)
		} else if r.head > log.cursor {
			m.resetView(log.epoch, r.head, "") // with a hidden replication id, Redis would have refused the call
		}
		for _, request := range served {
			request.head, request.hasHead, log.target = r.head, true, max(log.target, r.head)
		}
		for _, request := range s.requests {
			request.since = m.timing.steady
		}
	})
}

// startTerm discards the heads of the previous term.
func (s *headState) startTerm() {
	for _, request := range s.requests {
		request.hasHead = false
	}
}
