package larder_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
)

// A fakeTransaction buffers writes to a table until Commit.
type fakeTransaction struct {
	db      *table
	pending map[int]string
}

type transactionKey struct{}

func (tx *fakeTransaction) Commit() error {
	for id, row := range tx.pending {
		tx.db.set(id, row)
	}
	return nil
}

func (tx *fakeTransaction) Rollback() error { return nil }

// beginTransaction returns a context that carries a transaction with pending rows.
func beginTransaction(ctx context.Context, db *table, pending map[int]string) (context.Context, *fakeTransaction) {
	tx := &fakeTransaction{db, pending}
	return context.WithValue(ctx, transactionKey{}, tx), tx
}

// loadInTransaction reads through the context's transaction, if there is one.
func (db *table) loadInTransaction(ctx context.Context, id int) (string, error) {
	tx, _ := ctx.Value(transactionKey{}).(*fakeTransaction)
	row, err := db.load(ctx, id)
	if tx == nil {
		return row, err
	}
	if pending, ok := tx.pending[id]; ok {
		return pending, nil
	}
	return "", errAborted
}

var (
	errAborted    = errors.New("the transaction is aborted")
	errRolledBack = errors.New("rolled back")
)

func TestReadsUnderUpdateUseNeitherTier(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("a", "b"), r.node()
		visible := db // the loader's transaction is not in its context
		c := cacheOn(r, client, "c", larder.Options[int, string]{StaleFor: time.Hour, Load: func(ctx context.Context, id int) (string, error) {
			return visible.load(ctx, id)
		}})
		wantValue(t, c, 1, "a")
		var leaked context.Context
		assert.ErrorIs(t, client.Update(t.Context(), func(ctx context.Context) error {
			visible, leaked = newTable("A", "B"), ctx
			assert.Equal(t, assert.Must(c.Get(ctx, 1)), "A")
			assert.Equal(t, maps.Equal(assert.Must(c.GetMany(ctx, []int{1, 2, 3})), map[int]string{1: "A", 2: "B"}), true)
			assert.Equal(t, assert.Must(c.Fetch(ctx, 1, nil, func(context.Context) (string, error) { return "fetched", nil })), "fetched")
			_, found := c.Peek(ctx, 1)
			assert.Equal(t, found, false)
			return errRolledBack
		}), errRolledBack)
		visible = db
		wantValue(t, c, 1, "a")
		db.wantLoads(t, 1) // the rollback evicted nothing
		assert.Equal(t, assert.Must(c.Get(leaked, 2)), "b")
		wantValue(t, c, 2, "b")
		db.wantLoads(t, 2) // the scope ended with the write
	})
}

func TestReadUnderUpdateJoinsNoLoadAndNeedsNoSlot(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("a"), r.node()
		c := cacheOn(r, client, "c", larder.Options[int, string]{Load: db.loadInTransaction, MaxLoads: 1})
		blocked := db.stallNext()
		other := getLater(t.Context(), c, 1)
		<-blocked.reached
		assert.NoError(t, client.Update(t.Context(), func(ctx context.Context) error {
			ctx, _ = beginTransaction(ctx, db, map[int]string{1: "A"})
			assert.Equal(t, assert.Must(c.Get(ctx, 1)), "A")
			return nil
		}))
		close(blocked.release)
		assert.Equal(t, <-other, outcome{value: "a"})
	})
}

func TestCycleUnderUpdateIsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	var c *larder.Cache[int, string]
	c = cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) { return c.Get(ctx, id) }})
	assert.ErrorIs(t, c.Update(t.Context(), 1, func(ctx context.Context) error {
		_, err := c.Get(ctx, 1)
		return err
	}), larder.ErrCycle)
}

func TestInvalidationsUnderUpdateAreRepeatedAfterTheCommit(t *testing.T) {
	type cache = *larder.Cache[int, string]
	succeed := func(context.Context) error { return nil }
	invalidations := map[string]func(context.Context, *larder.Client, cache) error{
		"Invalidate": func(ctx context.Context, _ *larder.Client, c cache) error { return c.Invalidate(ctx, 1) },
		"Refresh":    func(ctx context.Context, _ *larder.Client, c cache) error { return c.Refresh(ctx, 1) },
		"Update":     func(ctx context.Context, _ *larder.Client, c cache) error { return c.Update(ctx, 1, succeed) },
		"InvalidateTags": func(ctx context.Context, client *larder.Client, _ cache) error {
			return client.InvalidateTags(ctx, "tag")
		},
		"narrowed Update": func(ctx context.Context, client *larder.Client, c cache) error {
			return client.Update(ctx, func(ctx context.Context) error { larder.Narrow(ctx, c.Key(1)); return nil }, c.All())
		},
		"Invalidate in a statement": func(ctx context.Context, client *larder.Client, c cache) error {
			return client.UpdateInTransaction(ctx, func(ctx context.Context) error { return c.Invalidate(ctx, 1) })
		},
		"Invalidate at depth 2": func(ctx context.Context, client *larder.Client, c cache) error {
			return client.Update(ctx, func(ctx context.Context) error { return c.Invalidate(ctx, 1) })
		},
	}
	endings := map[string]func() error{
		"success":    func() error { return nil },
		"lost reply": func() error { return errors.New("the reply to COMMIT was lost") },
		"panic":      func() error { panic("after the commit") },
	}
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("old", "unrelated"), r.node()
		options := db.options()
		options.Tags = func(id int, _ string) []string { return map[int][]string{1: {"tag"}}[id] }
		writer := cacheOn(r, client, "c", options)
		reader := writer
		if r.only == nil {
			reader = cacheOn(r, r.node(), "c", options)
		}
		wantValue(t, reader, 2, "unrelated")
		db.set(2, "reloaded")
		before := "old"
		for name, invalidate := range invalidations {
			for ending, finish := range endings {
				after := name + ", " + ending
				func() {
					defer func() { assert.Equal(t, recover() != nil, ending == "panic") }()
					err := client.Update(t.Context(), func(ctx context.Context) error {
						assert.NoError(t, invalidate(ctx, client, writer))
						assert.Equal(t, tierOf(t, reader, 1), larder.Loader) // caches the old row again
						wantValue(t, reader, 1, before)
						db.set(1, after)
						return finish()
					})
					assert.Equal(t, err == nil, ending == "success")
				}()
				wantValue(t, reader, 1, after)
				before = after
			}
		}
		wantValue(t, reader, 2, "unrelated")
	})
}

func TestUpdateInTransaction(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db, client := newTable("old", "old"), r.node()
		c := cacheOn(r, client, "c", db.options())
		assert.ErrorContains(t, client.UpdateInTransaction(t.Context(), func(context.Context) error {
			t.Error("the write ran outside an Update")
			return nil
		}), "Client.Update")

		for _, test := range []struct {
			statementErr, transactionErr error
			expected                     [2]string
		}{
			{nil, nil, [2]string{"new", "old"}},
			{nil, errors.New("the reply to COMMIT was lost"), [2]string{"new", "old"}},
			{errAborted, errRolledBack, [2]string{"old", "old"}},
			{errAborted, nil, [2]string{"new", "new"}},
		} {
			assert.NoError(t, c.InvalidateAll(t.Context()))
			for id := 1; id <= 2; id++ {
				db.set(id, "old")
				wantValue(t, c, id, "old")
				db.set(id, "new")
			}
			assert.ErrorIs(t, client.Update(t.Context(), func(ctx context.Context) error {
				assert.ErrorIs(t, client.UpdateInTransaction(ctx, func(ctx context.Context) error {
					larder.Narrow(ctx, c.Key(1))
					return test.statementErr
				}, c.All()), test.statementErr)
				return test.transactionErr
			}), test.transactionErr)
			wantValue(t, c, 1, test.expected[0])
			wantValue(t, c, 2, test.expected[1])
		}
	})
}

func TestInvalidationUnderUpdateSurvivesTheWriter(t *testing.T) {
	r, db := onRedis(t), newTable("old")
	client := r.node()
	writer, reader := cacheOn(r, client, "c", db.options()), cacheOn(r, r.node(), "c", db.options())
	assert.ErrorIs(t, client.Update(t.Context(), func(ctx context.Context) error {
		assert.NoError(t, writer.Invalidate(ctx, 1))
		wantValue(t, reader, 1, "old")
		db.set(1, "new")
		return client.Close()
	}), larder.ErrPending)
	assert.WaitUntil(t, "the reader executes the intent", func() bool { return assert.Must(reader.Get(t.Context(), 1)) == "new" })
}

func TestLoaderThatTakesATransactionSharesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		db := newTable("a", "b")
		a, b := pair(r, larder.Options[int, string]{Load: db.loadInTransaction})
		ctx, _ := beginTransaction(t.Context(), db, map[int]string{1: "uncommitted"})
		for id, expected := range map[int]string{1: "a", 2: "b"} {
			blocked := db.stallNext()
			leader := getLater(ctx, a, id)
			<-blocked.reached
			waiter := joinLater(t.Context(), a, id)
			close(blocked.release)
			if result := <-leader; id == 1 {
				assert.Equal(t, result, outcome{value: "uncommitted"})
			} else {
				assert.ErrorIs(t, result.err, errAborted)
			}
			assert.Equal(t, <-waiter, outcome{value: expected})
			wantValue(t, a, id, expected)
			wantValue(t, b, id, expected)
		}
	})
}

func TestResultBuiltOnATransactionIsNotStored(t *testing.T) {
	t.Parallel()
	r, db := newRig(t, ""), newTable("a")
	inner := cacheOn(r, r.node(), "inner", larder.Options[int, string]{Load: db.loadInTransaction})
	outer := cacheOn(r, r.node(), "outer", larder.Options[int, string]{Load: inner.Get})
	ctx, _ := beginTransaction(t.Context(), db, map[int]string{1: "uncommitted"})
	assert.Equal(t, assert.Must(outer.Get(ctx, 1)), "uncommitted")
	assert.Equal(t, assert.Must(outer.Fetch(ctx, 1, nil, func(ctx context.Context) (string, error) { return db.loadInTransaction(ctx, 1) })), "uncommitted")
	wantValue(t, outer, 1, "a")
}

type (
	executor     interface{ ExecContext() }
	fakePool     struct{}
	sqlcQueries  struct{ db executor }
	requestState struct{ tx *fakeTransaction }
)

func (fakePool) ExecContext()         {}
func (*fakeTransaction) ExecContext() {}

func TestGetManyUsesATransactionFromOneLoadAtATime(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	var connection gauge
	c := cacheOn(r, r.node(), "c", larder.Options[int, string]{Load: func(ctx context.Context, id int) (string, error) {
		_ = ctx.Value(transactionKey{})
		return connection.load(ctx, id)
	}})
	ctx := context.WithValue(t.Context(), transactionKey{}, new(fakeTransaction))
	assert.Equal(t, len(assert.Must(c.GetMany(ctx, []int{1, 2, 3, 4, 5, 6, 7, 8}))), 8)
	assert.Equal(t, connection.peak.Load(), 1)
}

func TestTransactionIsDetectedInsideAContextValue(t *testing.T) {
	t.Parallel()
	r, tx := newRig(t, ""), new(fakeTransaction)
	c := cacheOn(r, r.node(), "c", larder.Options[int, bool]{Load: func(ctx context.Context, _ int) (bool, error) {
		return ctx.Value(transactionKey{}) != nil, nil
	}})
	for i, test := range []struct {
		value    any
		isStored bool
	}{
		{tx, false}, {&sqlcQueries{tx}, false}, {requestState{tx}, false},
		{&struct{ queries *sqlcQueries }{&sqlcQueries{tx}}, false}, {&struct{ queries *sqlcQueries }{&sqlcQueries{fakePool{}}}, true},
		{(*fakeTransaction)(nil), true}, {&sqlcQueries{fakePool{}}, true}, {&requestState{}, true}, {"text", true},
	} {
		assert.Must(c.Get(context.WithValue(t.Context(), transactionKey{}, test.value), i))
		if _, isStored := c.Peek(t.Context(), i); isStored != test.isStored {
			t.Errorf("with %#v in the context, stored is %v", test.value, isStored)
		}
	}
}
