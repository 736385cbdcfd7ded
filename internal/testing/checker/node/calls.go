package node

import (
	"context"
	"errors"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/checker/history"
)

// read reads some row. One time in four it is the one last invalidated, which is the likeliest to be stale.
func (c *caches[V]) read(w *worker) history.Outcome {
	var id uint32
	switch n := w.IntN(16); {
	case w.quiet:
		id = quietRows.any(w)
	case n < 4:
		id = max(w.board.Latest.Load(), plainRows.first)
	case n < 10:
		id = plainRows.any(w)
	case n < 12:
		id = taggedRows.any(w)
	case n < 13:
		id = hotRows.any(w)
	case n < 14:
		id = IntendedRow
	default: // the last few to be inserted, and the next few
		id = firstInserted + max(w.board.Inserted.Load(), 4) - 4 + w.Uint32N(8)
	}
	return c.readRow(w, id)
}

// readRow reads a row through any one of the caches that hold it.
func (c *caches[V]) readRow(w *worker, id uint32) history.Outcome {
	kind, cache := history.Get, c.plain
	switch n := w.IntN(4); {
	case n == 0 && plainRows.has(id):
		kind = history.GetMany
	case n == 1 && pairedRows.has(id):
		kind, cache = history.Dependent, c.pairs
	case n == 2 && pairedRows.has(id):
		kind, cache = history.Dependent, c.pages
	case taggedRows.has(id):
		kind, cache = history.Tagged, c.tagged
	case hotRows.has(id):
		kind, cache = history.Hot, c.hot
	case id == IntendedRow:
		kind, cache = history.Intended, c.intended
	case id < firstInserted:
	case n == 0:
		kind, cache = history.Absent, c.absent
	case n == 1:
		kind, cache = history.Dependent, c.notes
	default:
		kind, cache = history.Guarded, c.guarded
	}
	return w.observe(kind, func() (seen rows, _ history.Outcome, err error) {
		ctx, tier := larder.WithTier(w.getReadContext())
		if kind == history.GetMany {
			seen, err = getMany(ctx, cache, id, quietRows.any(w), quietRows.any(w))
		} else {
			seen, err = get(ctx, cache, id)
		}
		switch tier() {
		case larder.Memory:
			return seen, history.Memory, err
		case larder.Redis:
			return seen, history.Redis, err
		}
		return seen, history.Loader, err
	})
}

// write writes some row and reads it back, or now and then writes it twice in quick succession,
// so that the second write meets the loads that the first set off.
func (c *caches[V]) write(w *worker) {
	var id uint32
	switch n := w.IntN(10); {
	case n < 5:
		id = plainRows.skewed(w)
	case n < 7:
		id = taggedRows.skewed(w)
	case n < 8:
		id = hotRows.any(w)
	default:
		id = firstInserted + w.board.Inserted.Add(1)
	}
	c.writeRow(w, id)
	if w.IntN(3) == 0 {
		time.Sleep(w.upTo(4 * time.Millisecond))
		c.writeRow(w, id)
	}
	c.readRow(w, id)

	rejected := c.guarded.Stats().Guarded
	c.board.Rejected.Add(rejected - c.rejected.Swap(rejected))
}

// writeRow writes a row, and invalidates it in any one of the ways that suit it.
func (c *caches[V]) writeRow(w *worker, id uint32) {
	timeout := 5 * time.Second
	if w.IntN(100) == 0 { // a caller that gives up, and leaves its invalidation pending
		timeout = w.upTo(2 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cache := c.plain
	if hotRows.has(id) {
		cache = c.hot
	}
	var written []row
	switch n := w.IntN(100); {
	case id >= firstInserted:
		written = c.table.write(id)
		w.finish(history.Insert, written, c.client.Invalidate(ctx, c.guarded.Key(id), c.absent.Key(id)))
	case taggedRows.has(id) && n < 20:
		written = c.table.write(groupOf(id).all()...)
		w.finish(history.InvalidateTags, written, c.client.InvalidateTags(ctx, groupTag(id)))
	case taggedRows.has(id):
		written = c.table.write(id)
		w.finish(history.InvalidateTags, written, c.client.InvalidateTags(ctx, rowTag(id)))
	case plainRows.has(id) && n < 1:
		written = c.table.write(plainRows.all()...)
		w.finish(history.InvalidateAll, written, cache.InvalidateAll(ctx))
	case n < 30:
		err := cache.Update(ctx, id, func(context.Context) error {
			written = c.table.write(id)
			return nil
		})
		w.finish(history.Update, written, err)
	case n < 45:
		written = c.table.write(id)
		w.finish(history.Refresh, written, cache.Refresh(ctx, id))
	default:
		written = c.table.write(id)
		w.finish(history.Invalidate, written, cache.Invalidate(ctx, id))
	}
}

func (c *caches[V]) hang(committed func(uint32)) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return c.intended.Update(ctx, IntendedRow, func(context.Context) error {
		written := c.table.write(IntendedRow)
		if written == nil {
			return errors.New("the write failed")
		}
		committed(written[0].Version)
		select {}
	})
}

func (c *caches[V]) writeIntended() (version uint32, err error) {
	written := c.table.write(IntendedRow)
	if written == nil {
		return 0, errors.New("the write failed")
	}
	if err = c.intended.Invalidate(context.Background(), IntendedRow); errors.Is(err, larder.ErrPending) {
		err = nil
	}
	return written[0].Version, err
}
