package larder_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func constant[K comparable, V any](make func() V) larder.Options[K, V] {
	return larder.Options[K, V]{Load: func(context.Context, K) (V, error) { return make(), nil }}
}

func TestAHitEqualsAMissAndIsTheCallersOwn(t *testing.T) {
	type row struct {
		At         time.Time
		Nil, Empty []int
		Zero       *int
		Big        uint64
		Raw        string
		Secret     string `json:"-"`
		Price      decimal.Decimal
		Note       sql.NullString
		Counts     map[string][]int
	}
	fresh := func() row {
		return row{
			At:    time.Date(2024, 2, 29, 1, 2, 3, 4, time.FixedZone("NPT", 20700)),
			Empty: []int{}, Zero: new(int), Big: math.MaxUint64, Raw: "\xff\x00", Secret: "s",
			Price: decimal.RequireFromString("1.10"), Note: sql.NullString{Valid: true}, Counts: map[string][]int{"a": {1}},
		}
	}
	everywhere(t, func(t *testing.T, r *rig) {
		kept := fresh() // by the loader, which edits it later
		a, b := pair(r, constant[int](func() row { return kept }))
		for i, c := range []*larder.Cache[int, row]{a, a, b, b} {
			got, err := c.Get(t.Context(), 1)
			if err != nil || !reflect.DeepEqual(got, fresh()) {
				t.Fatalf("read %d: %+v, %v", i, got, err)
			}
			*got.Zero, got.Counts["a"][0], got.Counts["b"], *kept.Zero = 7, 7, nil, 7
		}
	})
}

func TestAValueThatCannotBeEncodedIsReturnedUncached(t *testing.T) {
	type ring struct{ Next *ring }
	everywhere(t, func(t *testing.T, r *rig) {
		c := cacheOn(r, r.node(), "c", constant[int](func() *ring {
			v := new(ring)
			v.Next = v
			return v
		}))
		first, err := c.Get(t.Context(), 1)
		noError(t, err)
		second, err := c.GetMany(t.Context(), []int{1})
		noError(t, err)
		if n := c.Stats().Uncached; first.Next != first || second[1] == first || n != 2 {
			t.Errorf("got %p and %p, and %d were counted", first, second[1], n)
		}
	})
}

func TestImmutableValuesAreShared(t *testing.T) {
	t.Parallel()
	r, value := newRig(t, ""), new(int)
	o := constant[int](func() *int { return value })
	o.Immutable = true
	c := cacheOn(r, r.node(), "c", o)
	first, err := c.Get(t.Context(), 1)
	noError(t, err)
	wantValue(t, c, 1, first)
}

func TestReleasesWithOtherTypesMissAndInvalidateEachOther(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Title string }
	r := onRedis(t)
	version := "1"
	old := cacheOn(r, r.node(), "c", constant[int32](func() before { return before{version} }))
	next := cacheOn(r, r.node(), "c", constant[int64](func() after { return after{"title " + version} }))
	wantValue(t, old, 1, before{"1"})
	wantValue(t, next, 1, after{"title 1"})
	version = "2"
	noError(t, next.Invalidate(t.Context(), 1, math.MaxInt64))
	wantValue(t, old, 1, before{"2"})
	version = "3"
	noError(t, old.Invalidate(t.Context(), 1))
	wantValue(t, next, 1, after{"title 3"})
}

func TestAnEntryFromBeforeTagsWereSetIsAMiss(t *testing.T) {
	r, db := onRedis(t), newTable("old")
	wantValue(t, cacheOn(r, r.node(), "c", db.options()), 1, "old")
	db.set(1, "new")
	client := r.node()
	noError(t, client.InvalidateTags(t.Context(), "row 1"))
	wantValue(t, cacheOn(r, client, "c", tagged(db)), 1, "new")
}

func TestAnEntryGetsTheTagsOfTheReleaseThatReadsIt(t *testing.T) {
	r, db := onRedis(t), newTable("old", "old")
	earlier := db.options()
	earlier.Tags = func(int, string) []string { return []string{"rows"} }
	before, client := cacheOn(r, r.node(), "c", earlier), r.node()
	after := cacheOn(r, client, "c", tagged(db))
	wantValue(t, before, 1, "old")
	wantValue(t, before, 2, "old")
	wantValue(t, after, 2, "old") // now in memory
	db.wantLoads(t, 2)
	db.set(1, "new")
	db.set(2, "new")
	noError(t, client.InvalidateTags(t.Context(), "row 1", "row 2"))
	wantValue(t, after, 1, "new")
	wantValue(t, after, 2, "new")
}

func TestReleasesWithOtherKeysInvalidateEachOther(t *testing.T) {
	type before struct{ ID int }
	type after struct{ ID, Shop int }
	r := onRedis(t)
	version := "1"
	load := func() string { return version }
	old := cacheOn(r, r.node(), "c", constant[before](load))
	next := cacheOn(r, r.node(), "c", constant[after](load))
	wantValue(t, next, after{1, 1}, "1")
	wantValue(t, next, after{1, 2}, "1")
	version = "2"
	noError(t, old.Invalidate(t.Context(), before{1}))
	wantValue(t, next, after{1, 1}, "2")
	waitFor(t, "a node that starts later to miss too", func() bool {
		client := r.node()
		defer client.Close()
		v, _ := cacheOn(r, client, "c", constant[after](load)).Get(t.Context(), after{1, 2})
		return v == "2"
	})
}

func TestGarbageInRedisIsAMissThatHeals(t *testing.T) {
	t.Parallel()
	for _, url := range []string{testserver.RedisURL(t), testserver.ClusterURL(t)} {
		r, db := steadyRig(t, url), newTable("one")
		r.size = -1
		client := r.node()
		o := db.options()
		o.LoadTimeout = time.Second
		c, rdb, key := cacheOn(r, client, "c", o), client.Redis(), r.cfg.Namespace+":c:c:1"
		wantValue(t, c, 1, "one")
		wantValue(t, c, 1, "one")
		good := rdb.Get(t.Context(), key).Val()
		for _, damage := range [][]any{
			{"SET", key, ""}, {"SET", key, "{}"}, {"SET", key, good[:len(good)-1]}, {"SET", key, good[:len(good)-1] + "X"},
			{"SET", key, "\xf1no token"}, {"LPUSH", key, "a list"},
		} {
			rdb.Del(t.Context(), key)
			noError(t, rdb.Do(t.Context(), damage...).Err())
			wantValue(t, c, 1, "one")
			if tier := tierOf(t, c, 1); tier != larder.Redis {
				t.Errorf("after %q, the %v answered", damage, tier)
			}
		}
	}
}

func TestLargeValuesAreCompressedAndHugeOnesNotCached(t *testing.T) {
	r := onRedis(t)
	noise := make([]byte, 100_000)
	_, _ = rand.Read(noise)
	db := newTable(strings.Repeat("text ", 100_000), string(noise), strings.Repeat("x", larder.MaxValueSize+1))
	a, b := pair(r, db.options())
	for id := 1; id <= 3; id++ {
		for _, c := range []*larder.Cache[int, string]{a, b} {
			if got, err := c.Get(t.Context(), id); got != db.rows[id] {
				t.Fatalf("row %d came back as %d bytes, %v", id, len(got), err)
			}
		}
	}
	db.wantLoads(t, 4)
	if n := a.Stats().Uncached; n != 1 {
		t.Errorf("%d values were counted as uncached", n)
	}
	if n := r.node().Redis().StrLen(t.Context(), r.cfg.Namespace+":c:c:1").Val(); n == 0 || n > 50_000 {
		t.Errorf("500,000 bytes of text take %d in Redis", n)
	}
}

func TestNoTwoKeysOrNamesCollide(t *testing.T) {
	type key struct {
		A, B string
		ID   uuid.UUID
	}
	r := onRedis(t)
	r.size = -1
	client := r.node()
	awkward := []string{"", "a", ":", "a:", ":a", "a:a", "%3A", "a+b", "a b", "{a}", ",", "\x00", "\xff", "A=a"}
	for _, name := range awkward[1:] {
		texts := cacheOn(r, client, name, larder.Options[string, string]{
			Load: func(_ context.Context, k string) (string, error) { return name + "|" + k, nil },
		})
		for _, k := range awkward {
			wantValue(t, texts, k, name+"|"+k)
		}
	}
	structs := cacheOn(r, client, "structs", larder.Options[key, key]{Load: func(_ context.Context, k key) (key, error) { return k, nil }})
	for _, a := range awkward {
		for _, b := range awkward {
			wantValue(t, structs, key{A: a, B: b}, key{A: a, B: b})
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	client, load := r.node(), newTable().load
	type options = larder.Options[int, string]
	try := func(name string, o options) error { _, err := larder.New(client, name, o); return err }
	type row struct{ Inner struct{ OnSave func() } }
	_, errValue := larder.New(client, "v", constant[int](func() row { return row{} }))
	_, errKey := larder.New(client, "k", constant[*int](func() int { return 0 }))
	_, errOpen := larder.Open(t.Context(), larder.Config{Namespace: "a:b"})
	_, errLong := cacheOn(r, client, "long", constant[string](func() int { return 0 })).Get(t.Context(), strings.Repeat("k", larder.MaxKeySize+1))
	for want, err := range map[string]error{
		"Inner.OnSave":        errValue,
		"*int":                errKey,
		"Config.Namespace":    errOpen,
		"over the limit":      errLong,
		"name":                try("", options{Load: load}),
		"Options.Load":        try("c", options{}),
		"Options.TTL":         try("c", options{Load: load, TTL: 60}),
		"Options.AbsentTTL":   try("c", options{Load: load, AbsentTTL: -1}),
		"Options.LoadTimeout": try("c", options{Load: load, LoadTimeout: -1}),
		"Options.StaleFor":    try("c", options{Load: load, StaleFor: -1}),
		"Options.LocalBytes":  try("c", options{Load: load, LocalBytes: -1}),
		"Options.Rows":        try("c", options{Load: load, Rows: larder.Rows[int]{Table: "t"}}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that names %s", err, want)
		}
	}
}
