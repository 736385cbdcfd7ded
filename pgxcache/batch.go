package pgxcache

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/larder-go/larder/internal/sql/querycache"
)

var errCallbackInterrupted = errors.New("pgxcache: a batch callback panicked, or ended the transaction")

// batchResults implements pgx.BatchResults.
type batchResults struct {
	detachedResults
	conn     *conn
	ownsConn bool   // Close releases conn
	finish   func() // resumes querycache.Conn.RunBatch, which invalidates and sets err
	tx       *tx    // the transaction that the batch begins, or nil
	err      error
	isClosed bool
}

// sendBatch sends batch in the transaction parent. If parent is nil, the results take ownership of c.
func (c *conn) sendBatch(ctx context.Context, batch *pgx.Batch, parent pgx.Tx) pgx.BatchResults {
	b, send := &batchResults{conn: c}, c.inner.SendBatch
	if parent != nil {
		send = parent.SendBatch
	}
	// The batch commits at some time before Close returns, and the intent to invalidate must cover all of that time.
	// So RunBatch is a coroutine, which is suspended in its callback until then.
	resume, finish := iter.Pull(func(yield func(struct{}) bool) {
		var requests []querycache.Request
		if requests, b.err = c.newBatchRequests(ctx, batch); b.err != nil {
			return
		}
		b.err = c.cache.RunBatch(ctx, requests, func() error {
			b.BatchResults = send(ctx, batch)
			yield(struct{}{})
			return b.err
		})
	})
	_, isSent := resume()
	switch b.finish = finish; {
	case !isSent:
		if parent == nil {
			c.release()
		}
		return pgx.FailedBatchResults(batch, b.err)
	case parent != nil:
	case b.BatchResults.Tx() != nil:
		b.tx = &tx{inner: b.BatchResults.Tx(), conn: c}
	default:
		b.ownsConn = true
	}
	c.openBatches = append(c.openBatches, b)
	return b
}

// closeBatches closes the open batches, which must not use c after its release. It returns the first error.
func (c *conn) closeBatches() (err error) {
	for len(c.openBatches) > 0 {
		b := c.openBatches[0]
		err = cmp.Or(err, b.Close())
		b.end() // Close has not, if this call is from one of b's callbacks
	}
	return err
}

// newBatchRequests also replaces each of batch's queries with its rewritten form, as pgx does, and gives
// its callback detachedResults.
func (c *conn) newBatchRequests(ctx context.Context, batch *pgx.Batch) (requests []querycache.Request, err error) {
	requests = make([]querycache.Request, len(batch.QueuedQueries))
	for i, query := range batch.QueuedQueries {
		if requests[i], err = c.newRequest(ctx, query.SQL, query.Arguments); err != nil {
			return nil, err
		}
		query.SQL, query.Arguments = requests[i].Text, toPgxArguments(requests[i])
		if callback := query.Fn; callback != nil {
			query.Fn = func(results pgx.BatchResults) error { return callback(detachedResults{results}) }
		}
	}
	return requests, nil
}

func (b *batchResults) Close() (err error) {
	if b.isClosed {
		return b.err
	}
	b.isClosed, b.err = true, errCallbackInterrupted
	defer func() {
		b.end()
		err = b.err
	}()
	b.err = b.BatchResults.Close()
	return b.err
}

// end invalidates b's writes and ends its use of the connection. Later calls do nothing.
func (b *batchResults) end() {
	c := b.conn
	if c == nil {
		return
	}
	b.conn, c.openBatches = nil, slices.DeleteFunc(c.openBatches, func(open *batchResults) bool { return open == b })
	if b.finish(); b.ownsConn {
		c.release()
	}
}

func (b *batchResults) Tx() pgx.Tx {
	if b.tx == nil {
		return b.BatchResults.Tx() // nil, or one that is closed
	}
	return b.tx
}
