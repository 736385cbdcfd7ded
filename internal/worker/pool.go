// Package worker runs background tasks on goroutines that it reuses.
package worker

import (
	"sync"
	"sync/atomic"
)

const maxIdleWorkers = 128

// A Pool owns background goroutines. It reuses them, because
// growing a new goroutine's stack is a tenth of the cost of a miss.
type Pool struct {
	tasks     chan func() // unbuffered: a send succeeds only if a worker is idle
	idleCount atomic.Int32
	running   sync.WaitGroup

	mu     sync.RWMutex // orders Start and Close
	closed bool
}

// NewPool returns a pool without goroutines.
func NewPool() *Pool { return &Pool{tasks: make(chan func())} }

// Start runs task in the background. It returns false, without running task, if the pool is closed.
func (p *Pool) Start(task func()) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return false
	}
	select {
	case p.tasks <- task:
	default:
		p.running.Go(func() { p.runWorker(task) })
	}
	return true
}

func (p *Pool) runWorker(task func()) {
	for ; task != nil; p.idleCount.Add(-1) {
		task()
		task = nil
		if p.idleCount.Add(1) <= maxIdleWorkers {
			task = <-p.tasks
		}
	}
}

// Close rejects new tasks, and returns a channel that is closed when the running tasks have returned.
func (p *Pool) Close() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	close(p.tasks)
	finished := make(chan struct{})
	go func() {
		p.running.Wait()
		close(finished)
	}()
	return finished
}
