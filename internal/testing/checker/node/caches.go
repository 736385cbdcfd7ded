package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/checker/history"
)

// Two releases' types for the same value. One's bytes would decode as the other, into nonsense.
type (
	oldValue struct{ IDs, Versions [3]uint32 }
	newValue struct{ Versions, IDs [3]uint32 }
)

type value[V any] interface {
	parts() (ids, versions [3]uint32)
	with(ids, versions [3]uint32) V
}

func (v oldValue) parts() (ids, versions [3]uint32) { return v.IDs, v.Versions }
func (v newValue) parts() (ids, versions [3]uint32) { return v.IDs, v.Versions }

func (oldValue) with(ids, versions [3]uint32) oldValue { return oldValue{ids, versions} }
func (newValue) with(ids, versions [3]uint32) newValue { return newValue{versions, ids} }

func pack[V value[V]](list ...row) (v V) {
	var ids, versions [3]uint32
	for i, r := range list {
		ids[i], versions[i] = r.ID, r.Version
	}
	return v.with(ids, versions)
}

var errGarbled = errors.New("the value is not one of its key's")

// unpack returns the rows that a value was made from. The first is always its key's own.
func unpack[V value[V]](id uint32, v V) (list rows, err error) {
	ids, versions := v.parts()
	if ids[0] != id {
		return rows{{ID: id}}, errGarbled
	}
	for i := range list {
		list[i] = row{ids[i], versions[i]}
	}
	return list, nil
}

// get reads a key. An absent row is one of version 0.
func get[V value[V]](ctx context.Context, c *larder.Cache[uint32, V], id uint32) (rows, error) {
	v, err := c.Get(ctx, id)
	if errors.Is(err, larder.ErrNotFound) {
		return rows{{ID: id}}, nil
	} else if err != nil {
		return rows{}, err
	}
	return unpack(id, v)
}

// getMany reads up to three keys.
func getMany[V value[V]](ctx context.Context, c *larder.Cache[uint32, V], ids ...uint32) (list rows, err error) {
	found, err := c.GetMany(ctx, ids)
	if err != nil {
		return rows{}, err
	}
	for i, id := range ids {
		list[i].ID = id
		if v, ok := found[id]; ok {
			one, err := unpack(id, v)
			if err != nil {
				return one, err
			}
			list[i] = one[0]
		}
	}
	return list, nil
}

// caches is the workload on Larder. Every cache's key is the id of a row.
type caches[V value[V]] struct {
	client *larder.Client
	table  table
	board  *history.Board

	plain    *larder.Cache[uint32, V] // plainRows
	tagged   *larder.Cache[uint32, V] // taggedRows
	hot      *larder.Cache[uint32, V] // hotRows
	intended *larder.Cache[uint32, V] // IntendedRow
	guarded  *larder.Cache[uint32, V] // the inserted rows
	absent   *larder.Cache[uint32, V] // the same, with no guard

	// Nothing invalidates these but what they depend on.
	pairs *larder.Cache[uint32, V] // a plain row and a tagged one
	pages *larder.Cache[uint32, V] // a pair and another plain row
	notes *larder.Cache[uint32, V] // a guarded row, or its absence

	rejected atomic.Uint64 // what the guard has been seen to answer
}

// pairedRows are the keys of pairs and pages.
var pairedRows = span{plainRows.first, 8}

func rowTag(id uint32) string   { return fmt.Sprint("row ", id) }
func groupTag(id uint32) string { return fmt.Sprint("group ", groupOf(id).first) }
func groupOf(id uint32) span    { return span{id - (id-taggedRows.first)%4, 4} }

func openCaches[V value[V]](client *larder.Client, t table, board *history.Board, localSize int) (workload, error) {
	type options = larder.Options[uint32, V]
	var errs []error
	open := func(name string, o options) *larder.Cache[uint32, V] {
		o.LocalSize = localSize
		c, err := larder.New(client, name, o)
		errs = append(errs, err)
		return c
	}
	c := &caches[V]{client: client, table: t, board: board}
	c.plain = open("plain", options{LoadMany: c.load})
	c.tagged = open("tagged", options{LoadMany: c.load, Tags: func(id uint32, _ V) []string { return []string{rowTag(id), groupTag(id)} }})
	c.hot = open("hot", options{LoadMany: c.loadHot, TTL: 700 * time.Millisecond})
	c.intended = open(IntendedCache, options{LoadMany: c.load})
	c.guarded = open("guarded", options{LoadMany: c.load, Keys: t.inserted, TTL: 2 * time.Second})
	c.absent = open("absent", options{LoadMany: c.load})
	c.pairs = open("pairs", options{Load: c.loadPair})
	c.pages = open("pages", options{Load: c.loadPage})
	c.notes = open("notes", options{Load: c.loadNote})
	return c, errors.Join(errs...)
}

func (c *caches[V]) load(ctx context.Context, ids []uint32) (map[uint32]V, error) {
	list, err := c.table.load(ctx, ids...)
	found := map[uint32]V{}
	for _, r := range list {
		found[r.ID] = pack[V](r)
		// These rows have one cache each, do not expire during a round, and change before every invalidation.
		if (plainRows.has(r.ID) || taggedRows.has(r.ID)) && c.board.LoadedVersions[r.ID].Swap(r.Version) == r.Version {
			c.board.Reloads.Add(1)
		}
	}
	return found, err
}

func (c *caches[V]) loadHot(ctx context.Context, ids []uint32) (map[uint32]V, error) {
	if _, cached := c.hot.Peek(context.Background(), ids[0]); cached {
		c.board.Refreshed.Add(1)
		defer time.Sleep(30 * time.Millisecond) // nobody waits, so give a write time to overtake it
	}
	return c.load(ctx, ids)
}

func (c *caches[V]) loadPair(ctx context.Context, id uint32) (V, error) {
	plain, err1 := get(ctx, c.plain, id)
	tagged, err2 := get(ctx, c.tagged, id-plainRows.first+taggedRows.first)
	return pack[V](plain[0], tagged[0]), errors.Join(err1, err2)
}

func (c *caches[V]) loadPage(ctx context.Context, id uint32) (V, error) {
	pair, err1 := get(ctx, c.pairs, id)
	other, err2 := getMany(ctx, c.plain, id+pairedRows.count)
	return pack[V](pair[0], pair[1], other[0]), errors.Join(err1, err2)
}

func (c *caches[V]) loadNote(ctx context.Context, id uint32) (V, error) {
	one, err := get(ctx, c.guarded, id)
	return pack[V](one[0]), err
}
