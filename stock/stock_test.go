package stock_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/larder-go/larder"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/stock"
)

func open(t *testing.T, site dt.Site, o stock.Options) *stock.Sale {
	t.Helper()
	s, err := stock.New(t.Context(), site.Open(t), "tv", o)
	dt.Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func order(id, buyer string, quantity int) stock.Order {
	return stock.Order{ID: id, Buyer: buyer, Quantity: quantity}
}

func settle(t *testing.T, s *stock.Sale, record func(context.Context, stock.Order) error) {
	ended := make(chan error)
	go func() {
		ended <- s.Settle(t.Context(), record, queue.ConsumeOptions{Backoff: time.Millisecond, Lease: 2 * time.Second})
	}()
	t.Cleanup(func() { dt.Check(t, <-ended) })
}

func hasLevel(t *testing.T, s *stock.Sale, want stock.Level) {
	t.Helper()
	got, err := s.Level(t.Context())
	dt.Check(t, err)
	dt.Equal(t, got, want)
}

// sellOut has s find that nothing is left, and stop asking.
func sellOut(t *testing.T, s *stock.Sale) {
	t.Helper()
	dt.Eventually(t, "it refuses from memory", func() bool {
		dt.Is(t, s.Reserve(t.Context(), order("too late", "late", 1)), stock.ErrSoldOut)
		return s.RefusesFromMemory()
	})
}

func TestLifeOfAnOrder(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, a, b := dt.Context(t), open(t, site, stock.Options{PerBuyer: 3}), open(t, site, stock.Options{PerBuyer: 3})
		dt.Check(t, a.Add(ctx, "opening", 10))
		dt.Check(t, b.Add(ctx, "opening", 10))
		dt.Is(t, b.Add(ctx, "opening", 11), stock.ErrConflict)
		verdicts := map[string]error{"good one": nil, "missing": stock.ErrSoldOut, "fraud": fmt.Errorf("card: %w", stock.ErrRefused)}
		for id := range verdicts {
			for _, s := range []*stock.Sale{a, b} {
				dt.Check(t, s.Reserve(ctx, order(id, "buyer of\n"+id, 2)))
			}
			dt.Is(t, a.Wait(ctx, id), stock.ErrUnknown)
			dt.Check(t, errors.Join(a.Confirm(ctx, id), b.Confirm(ctx, id)))
		}
		hasLevel(t, a, stock.Level{Left: 4, Confirmed: 6})
		dt.Is(t, a.Release(ctx, "fraud"), stock.ErrConfirmed)
		dt.Is(t, a.Reserve(ctx, order("more", "buyer of\nfraud", 2)), stock.ErrLimit)
		dt.Says(t, a.Delete(ctx), "6 confirmed units")

		var seen sync.Map
		settle(t, b, func(_ context.Context, o stock.Order) error {
			if _, again := seen.LoadOrStore(o, true); !again || o != order(o.ID, "buyer of\n"+o.ID, 2) {
				return errors.New("the database is down")
			}
			return verdicts[o.ID]
		})
		dt.Check(t, a.Wait(ctx, "good one"))
		dt.Is(t, a.Wait(ctx, "missing"), stock.ErrRefused)
		dt.Is(t, a.Wait(ctx, "fraud"), stock.ErrRefused)
		hasLevel(t, a, stock.Level{Left: 7, Final: 2}) // the database lacks one unit, and may have the other
		dt.Is(t, a.Reserve(ctx, order("fraud", "buyer of\nfraud", 2)), stock.ErrRefused)
		dt.Check(t, a.Reserve(ctx, order("more", "buyer of\nfraud", 2)))

		dt.Check(t, a.Delete(ctx))
		hasLevel(t, b, stock.Level{})
		dt.Is(t, a.Confirm(ctx, "more"), stock.ErrUnknown)
		c := site.Open(t)
		for listed := range 2 {
			queues, err := queue.List(ctx, c)
			dt.Check(t, errors.Join(err, a.Add(ctx, "reopening", 1)))
			dt.Equal(t, len(queues), listed)
		}
	})
}

func TestDiscardedOrderIsReleased(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, s := dt.Context(t), open(t, site, stock.Options{PerBuyer: 1})
		orders, err := queue.New[stock.Order](ctx, site.Open(t), "stock.tv", queue.Options{})
		dt.Check(t, err)
		defer orders.Close()
		dt.Check(t, s.Add(ctx, "opening", 2))
		ids := []string{"a \"quoted\" é\u2028", "plain"}
		for _, id := range ids {
			dt.Check(t, errors.Join(s.Reserve(ctx, order(id, id, 1)), s.Confirm(ctx, id)))
		}
		settle(t, s, func(context.Context, stock.Order) error { return queue.ErrPermanent })
		var letters []queue.DeadLetter
		dt.Eventually(t, "both are dead", func() bool { letters, _ = orders.Dead(ctx, 0, 2); return len(letters) == 2 })

		for i, letter := range letters {
			dt.Says(t, s.Delete(ctx), "dead letters")
			_, err = orders.Discard(ctx, letter.ID)
			dt.Check(t, err)
			hasLevel(t, s, stock.Level{Left: int64(1 + i), Confirmed: int64(1 - i)})
		}
		dt.Is(t, s.Wait(ctx, ids[0]), stock.ErrExpired)
		dt.Check(t, s.Reserve(ctx, order("again", ids[0], 1)))
		dt.Check(t, s.Delete(ctx))
		dt.Equal(t, site.Open(t).Redis().Exists(ctx, site.Namespace+":queue:{stock.tv}:discarded").Val(), 0)
	})
}

func TestRushWithRetries(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, o := dt.Context(t), stock.Options{PerBuyer: 2}
		nodes := []*stock.Sale{open(t, site, o), open(t, site, o)}
		dt.Check(t, nodes[0].Add(ctx, "opening", 100))
		var mu sync.Mutex
		admitted := map[stock.Order]int{}
		var all sync.WaitGroup
		for i := range 1200 { // each order four times, twice on each node, and three orders a buyer
			all.Go(func() {
				o := order(strconv.Itoa(i/4), strconv.Itoa(i/12), 1)
				err := nodes[i%2].Reserve(ctx, o)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					admitted[o]++
				} else if !errors.Is(err, stock.ErrSoldOut) && !errors.Is(err, stock.ErrLimit) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		dt.Equal(t, len(admitted), 100)
		bought := map[string]int{}
		for o, times := range admitted {
			bought[o.Buyer]++
			dt.Equal(t, times == 4 && bought[o.Buyer] <= 2, true)
		}
		hasLevel(t, nodes[1], stock.Level{Reserved: 100})
	})
}

func TestSoldOutAndBackInStock(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		ctx, a, b := dt.Context(t), open(t, site, stock.Options{}), open(t, site, stock.Options{})
		brief := open(t, site, stock.Options{Hold: 300 * time.Millisecond})
		dt.Check(t, a.Add(ctx, "opening", 1))
		dt.Check(t, a.Reserve(ctx, order("first", "x", 1)))
		sellOut(t, b)
		dt.Check(t, b.Reserve(ctx, order("first", "x", 1))) // a retry, on a node that never saw it
		gets := func(id string) {
			dt.Eventually(t, id+" is admitted", func() bool { return b.Reserve(ctx, order(id, "x", 1)) == nil })
			sellOut(t, b)
		}
		dt.Check(t, a.Release(ctx, "first"))
		gets("after a release")
		dt.Check(t, a.Add(ctx, "more", 1))
		gets("after a restock")

		sellOut(t, brief)
		dt.Check(t, brief.Add(ctx, "own", 1))
		dt.Check(t, brief.Reserve(ctx, order("abandoned", "x", 1))) // at once, where the restock was made
		dt.Check(t, brief.Close())
		gets("after an expiry")
		dt.Is(t, b.Confirm(ctx, "abandoned"), stock.ErrExpired)
		dt.Is(t, b.Reserve(ctx, order("abandoned", "x", 1)), stock.ErrExpired)
		dt.Is(t, brief.Reserve(ctx, order("new", "x", 1)), larder.ErrClosed)
	})
}

func TestSoldOutAsksNothingAndNeedsNoNotice(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	ctx, site, proxy := dt.Context(t), dt.At(server.URL()), testserver.NewProxy(t, server.Addr)
	a, b := open(t, site, stock.Options{}), open(t, site.Via(proxy), stock.Options{})
	const units = 5000 // more ids than one look brings
	dt.Check(t, a.Add(ctx, "opening", units))
	errs := make(chan error, units)
	for i := range units {
		go func() { errs <- a.Reserve(ctx, order(strconv.Itoa(i), "x", 1)) }()
	}
	for range units {
		dt.Check(t, dt.Await(t, errs))
	}
	sellOut(t, b)
	for _, id := range []string{"0", "4999"} {
		dt.Check(t, b.Reserve(ctx, order(id, "x", 1)))
	}
	dead, cancel := context.WithCancel(ctx) // could not reach Redis
	cancel()
	dt.Eventually(t, "it answers by itself", func() bool { return errors.Is(b.Reserve(dead, order("new", "x", 1)), stock.ErrSoldOut) })

	proxy.Set(testserver.CutSubscriptions)
	defer proxy.Set(testserver.Healthy)
	dt.Check(t, a.Add(ctx, "more", 1))
	dt.Eventually(t, "it sells again", func() bool { return b.Reserve(ctx, order("new", "x", 1)) == nil })
}

func TestDatabaseHasTheLastWordAfterARollback(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	ctx, site := dt.Context(t), dt.At(server.URL())
	db := testserver.NewDatabase(t, testserver.Postgres).Open()
	dt.Check(t, createTables(db, 2))
	s := open(t, site, stock.Options{})
	settle(t, s, func(ctx context.Context, o stock.Order) error { return record(ctx, db, o) })
	dt.Check(t, s.Add(ctx, "opening", 2))
	before := server.Snapshot()
	dt.Check(t, buy(ctx, s, order("1", "a", 1)))
	dt.Check(t, buy(ctx, s, order("2", "b", 1)))

	server.RestartFrom(before)
	dt.Is(t, s.Wait(ctx, "1"), stock.ErrUnknown)
	dt.Eventually(t, "Redis admits too many", func() bool { return s.Reserve(ctx, order("3", "c", 1)) == nil })
	dt.Is(t, buy(ctx, s, order("3", "c", 1)), stock.ErrRefused)
	dt.Check(t, buy(ctx, s, order("1", "a", 1)))
	var sold int
	dt.Check(t, db.QueryRow(`SELECT sum(units) FROM orders`).Scan(&sold))
	dt.Equal(t, sold, 2)
}

func TestAgainstAModel(t *testing.T) {
	t.Parallel()
	c := dt.Single(t).Open(t)
	rapid.Check(t, func(r *rapid.T) {
		ctx := t.Context()
		s, err := stock.New(ctx, c, testserver.Namespace(), stock.Options{PerBuyer: 4})
		if err != nil {
			r.Fatal(err)
		}
		defer s.Close()
		var level stock.Level
		orders, states, bought := map[string]stock.Order{}, map[string]string{}, map[string]int{}
		for step := range rapid.IntRange(1, 25).Draw(r, "steps") {
			o := order(rapid.StringMatching("[a-e]").Draw(r, "id"), rapid.StringMatching("[xy]").Draw(r, "buyer"), rapid.IntRange(1, 3).Draw(r, "n"))
			state, n, held := states[o.ID], int64(o.Quantity), int64(orders[o.ID].Quantity)
			var got, want error
			switch rapid.IntRange(0, 4).Draw(r, "verb") {
			case 0:
				got, level.Left = s.Add(ctx, strconv.Itoa(step), o.Quantity), level.Left+n
			case 1:
				got, want = s.Confirm(ctx, o.ID), map[string]error{"": stock.ErrUnknown, "released": stock.ErrExpired}[state]
				if state == "reserved" {
					states[o.ID], level.Reserved, level.Confirmed = "confirmed", level.Reserved-held, level.Confirmed+held
				}
			case 2:
				got, want = s.Release(ctx, o.ID), map[string]error{"": stock.ErrUnknown, "confirmed": stock.ErrConfirmed}[state]
				if state == "reserved" {
					states[o.ID], level.Reserved, level.Left = "released", level.Reserved-held, level.Left+held
					bought[orders[o.ID].Buyer] -= int(held)
				}
			default:
				switch got = s.Reserve(ctx, o); {
				case state != "" && orders[o.ID] != o:
					want = stock.ErrConflict
				case state == "released":
					want = stock.ErrExpired
				case state != "":
				case n > level.Left:
					want = stock.ErrSoldOut
				case bought[o.Buyer]+o.Quantity > 4:
					want = stock.ErrLimit
				default:
					orders[o.ID], states[o.ID], level.Left, level.Reserved = o, "reserved", level.Left-n, level.Reserved+n
					bought[o.Buyer] += o.Quantity
				}
			}
			if now, err := s.Level(ctx); !errors.Is(got, want) || err != nil || now != level {
				r.Fatalf("got %v and %+v (%v), want %v and %+v", got, now, err, want, level)
			}
		}
	})
}

func TestFormat1AndBadInput(t *testing.T) {
	t.Parallel()
	ctx, site := dt.Context(t), dt.Single(t)
	c := site.Open(t)
	dt.Load(t, c, "testdata/format1.json")
	s := open(t, site, stock.Options{PerBuyer: 4})
	dt.Check(t, s.Add(ctx, "opening", 10))
	hasLevel(t, s, stock.Level{Left: 3, Reserved: 2, Confirmed: 1, Final: 4})
	dt.Check(t, s.Reserve(ctx, order("held", "buyer one", 2)))
	dt.Is(t, s.Reserve(ctx, order("new", "b4", 1)), stock.ErrLimit)
	settle(t, s, func(context.Context, stock.Order) error { return nil })
	for id, want := range map[string]error{
		"queued": nil, "sold": nil, "late": stock.ErrExpired, "let go": stock.ErrExpired, "old": stock.ErrExpired, "denied": stock.ErrRefused,
	} {
		dt.Is(t, s.Wait(ctx, id), want)
	}

	dt.Says(t, s.Reserve(ctx, order("", "b", 1)), "Order.ID")
	dt.Says(t, s.Reserve(ctx, order("a", "\xff", 1)), "Order.Buyer")
	dt.Says(t, s.Reserve(ctx, order("a", "b", -1)), "quantity")
	dt.Says(t, s.Add(ctx, "a", 0), "quantity")
	hasLevel(t, s, stock.Level{Left: 3, Reserved: 2, Final: 5})
	_, err := stock.New(ctx, c, "tv", stock.Options{Hold: 60})
	dt.Says(t, err, "Hold")
	dt.Check(t, c.Redis().HSet(ctx, site.Namespace+":stock:{stock.tv}:level", "format", 2).Err())
	_, err = stock.New(ctx, c, "tv", stock.Options{})
	dt.Says(t, err, `format "2"`)

	evicting := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"maxmemory-policy allkeys-lru"}})
	_, err = stock.New(ctx, dt.At(evicting.URL()).Open(t), "tv", stock.Options{})
	dt.Says(t, err, "maxmemory-policy is allkeys-lru")
}
