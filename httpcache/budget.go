package httpcache

import "sync"

// smallBody is the size up to which a body counts as one of its connection's buffers, and is refused by no budget.
const smallBody = 32 << 10

// sendBudget bounds the pages that are being sent. A slow client keeps its page in memory after the local tier has
// evicted it. A page counts once, however many clients it is being sent to.
type sendBudget struct {
	mu        sync.Mutex
	freeBytes int64
	senders   map[*page]int
}

func (p *page) bodyBytes() int64 { return int64(len(p.Body) + len(p.Gzip)) }

// acquire reports whether p may be sent. If so, the caller must call release.
func (b *sendBudget) acquire(p *page) bool {
	if p.bodyBytes() <= smallBody {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.senders[p] == 0 {
		if b.freeBytes < p.bodyBytes() {
			return false
		}
		b.freeBytes -= p.bodyBytes()
	}
	b.senders[p]++
	return true
}

func (b *sendBudget) release(p *page) {
	if p.bodyBytes() <= smallBody {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.senders[p]--; b.senders[p] == 0 {
		delete(b.senders, p)
		b.freeBytes += p.bodyBytes()
	}
}
