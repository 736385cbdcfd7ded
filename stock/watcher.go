package stock

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
)

const (
	// lookEvery bounds how late a node is if a notice does not reach it.
	lookEvery  = 500 * time.Millisecond
	idsPerLook = 4096
)

// A watcher is a Sale's background half. It returns expired reservations to
// stock, wakes Wait, and knows when Reserve may refuse from memory.
//
// A retry of an admitted order must not be told "sold out". So before it refuses
// anybody, the watcher fetches the ids of the admitted orders, which cannot grow
// while no unit is left.
type watcher struct {
	sale     *Sale
	wake     data.Signal
	listener *data.Listener
	seed     maphash.Seed
	ctx      context.Context // ends with close
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu       sync.RWMutex
	soldOut  bool
	wanted   bool                // a reservation has found no unit left
	restocks int                 // counts news that an answer on its way would not know
	admitted map[uint64]struct{} // hashes of ids; a collision only costs a round trip
	fetched  int64               // how far into Redis's list of ids
	began    int64               // of the sale that the list belongs to
	waiters  map[string]map[data.Signal]struct{}
}

func watch(s *Sale) *watcher {
	w := &watcher{
		sale: s, wake: data.NewSignal(), seed: maphash.MakeSeed(),
		admitted: map[uint64]struct{}{}, waiters: map[string]map[data.Signal]struct{}{},
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.listener = s.server.Listen(s.queueName, w, s.channel)
	w.running.Go(w.run)
	return w
}

func (w *watcher) close() {
	w.stop()
	w.running.Wait()
	w.listener.Close()
	w.restocked()
}

func (w *watcher) refuses(id string) bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.soldOut {
		return false
	}
	_, admitted := w.admitted[maphash.String(w.seed, id)]
	return !admitted
}

func (w *watcher) sawSoldOut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.wanted {
		w.wanted = true
		w.wake.Raise()
	}
}

// restocked has Reserve ask Redis again.
func (w *watcher) restocked() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.soldOut, w.wanted = false, false
	w.restocks++
}

// expect returns a signal that is raised when the order may have been settled.
func (w *watcher) expect(id string) (settled data.Signal, forget func()) {
	settled = data.NewSignal()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters[id] == nil {
		w.waiters[id] = map[data.Signal]struct{}{}
	}
	w.waiters[id][settled] = struct{}{}
	return settled, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(w.waiters[id], settled); len(w.waiters[id]) == 0 {
			delete(w.waiters, id)
		}
	}
}

// Heard takes the id of a settled order, or nothing for a restock.
func (w *watcher) Heard(m *redis.Message) {
	if m.Payload == "" {
		w.restocked()
		return
	}
	w.mu.RLock()
	defer w.mu.RUnlock()
	for settled := range w.waiters[m.Payload] {
		settled.Raise()
	}
}

// Connected forgets the ids, since this may be another server with other orders.
func (w *watcher) Connected() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forget()
}

func (w *watcher) ClientClosed() { w.restocked() }

func (w *watcher) forget() {
	w.soldOut, w.fetched = false, 0
	w.restocks++
	clear(w.admitted)
	w.wake.Raise()
}

func (w *watcher) run() {
	for w.ctx.Err() == nil {
		select {
		case <-time.After(w.update()):
		case <-w.wake:
		case <-w.ctx.Done():
		}
	}
}

// update looks at the sale, and returns the pause before the next look.
func (w *watcher) update() time.Duration {
	w.mu.RLock()
	restocks, from, count := w.restocks, w.fetched, int64(0)
	if w.wanted {
		count = idsPerLook
	}
	w.mu.RUnlock()

	ctx, cancel := w.sale.server.WithTimeout(w.ctx)
	defer cancel()
	v, err := w.sale.look(ctx, from, count)

	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err != nil:
		w.soldOut = false // and Reserve, asking Redis, reports the error
		return lookEvery
	case restocks != w.restocks:
	case from > 0 && (v.began != w.began || v.admitted < from):
		w.forget()
	case v.Left > 0:
		w.soldOut, w.wanted = false, false
	case count > 0:
		for _, id := range v.ids {
			w.admitted[maphash.String(w.seed, id.(string))] = struct{}{}
		}
		w.began, w.fetched = v.began, from+int64(len(v.ids))
		if w.soldOut = w.fetched == v.admitted; !w.soldOut {
			return 0
		}
	}
	if v.nextExpiry >= 0 {
		return min(v.nextExpiry, lookEvery)
	}
	return lookEvery
}

// A view is the reply to "look" in level.lua.
type view struct {
	Level
	began      int64
	nextExpiry time.Duration // negative if nothing is held
	admitted   int64
	ids        []any
}

func (s *Sale) look(ctx context.Context, from, count int64) (view, error) {
	last := from + count - 1
	if count == 0 {
		from, last = 1, 0 // an empty range: to Redis, -1 is the end of the list
	}
	reply, err := s.server.Run(ctx, levelScript, s.keys, s.channel, "look", from, last).Slice()
	if err != nil {
		return view{}, err
	}
	n := func(i int) int64 { return reply[i].(int64) }
	return view{
		Level: Level{Left: n(0), Reserved: n(1), Confirmed: n(2), Final: n(3)},
		began: n(4), nextExpiry: time.Duration(n(5)) * time.Millisecond, admitted: n(6), ids: reply[7].([]any),
	}, nil
}
