package stock_test

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/stock"
)

var (
	buyers = flag.Int("buyers", 8_000, "buyers in TestCrowd")
	units  = flag.Int("units", 400, "units on sale in TestCrowd")
)

const shopEnv = "STOCK_TEST_SHOP"

func TestMain(m *testing.M) {
	var s shop
	if json.Unmarshal([]byte(os.Getenv(shopEnv)), &s) == nil {
		panic(s.run())
	}
	dt.Main(m)
}

// buy repeats itself, as a buyer would, until it has an answer.
func buy(ctx context.Context, s *stock.Sale, o stock.Order) error {
	for attempt := 0; ; attempt++ {
		err := s.Reserve(ctx, o)
		if errors.Is(err, stock.ErrExpired) {
			return err
		}
		if err == nil {
			err = s.Confirm(ctx, o.ID)
		}
		if err == nil {
			err = s.Wait(ctx, o.ID)
		}
		if err == nil || errors.Is(err, stock.ErrSoldOut) || errors.Is(err, stock.ErrLimit) ||
			errors.Is(err, stock.ErrRefused) || data.Retry.Wait(ctx, attempt) != nil {
			return err
		}
	}
}

// A shop is a process that serves a range of buyers, and settles orders until
// it is killed. It prints what each buyer is told.
type shop struct {
	Site        dt.Site
	Driver, DSN string
	From, To    int
}

var crowdOptions = stock.Options{PerBuyer: 2, Hold: 3 * time.Second}

func (s shop) run() error {
	ctx := context.Background()
	c, err := larder.Open(ctx, larder.Config{Redis: s.Site.URL, Namespace: s.Site.Namespace, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	db, err := sql.Open(s.Driver, s.DSN)
	if err != nil {
		return err
	}
	sale, err := stock.New(ctx, c, "tv", crowdOptions)
	if err != nil {
		return err
	}
	fmt.Println("open")
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		return err
	}
	var next atomic.Int64
	for range 32 {
		go func() {
			for i := s.From + int(next.Add(1)) - 1; i < s.To; i = s.From + int(next.Add(1)) - 1 {
				id := fmt.Sprint("order", i)
				fmt.Println(id, buy(ctx, sale, order(id, fmt.Sprint("buyer", i), 1)))
			}
		}()
	}
	return sale.Settle(ctx, func(ctx context.Context, o stock.Order) error { return record(ctx, db, o) },
		queue.ConsumeOptions{Concurrency: 4, Lease: 2 * time.Second, Backoff: 50 * time.Millisecond})
}

// A crowd is the shops' processes, and what they have told their buyers. Four
// share the buyers. The fifth stands by, to serve those of the fourth again.
type crowd struct {
	shops [5]*testserver.Process
	gates [5]io.Writer

	mu      sync.Mutex
	opened  int
	served  [5]int
	answers map[string]int
	final   map[string]bool // the fifth shop repeats some of the fourth's answers
}

func startCrowd(t *testing.T, s shop) *crowd {
	c := &crowd{answers: map[string]int{}, final: map[string]bool{}}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for i := range c.shops {
		s.From = min(i, 3) * (*buyers / 4)
		s.To = s.From + *buyers/4
		text, err := json.Marshal(s)
		dt.Check(t, err)
		r, w, err := os.Pipe()
		dt.Check(t, err)
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), shopEnv+"="+string(text)), w, os.Stderr
		c.gates[i], err = cmd.StdinPipe()
		dt.Check(t, err)
		c.shops[i] = testserver.Spawn(t, cmd)
		dt.Check(t, w.Close())
		readers.Go(func() {
			defer r.Close()
			for lines := bufio.NewScanner(r); lines.Scan(); {
				c.hear(i, lines.Text())
			}
		})
	}
	c.await(t, "the shops are open", func() bool { return c.opened == len(c.shops) })
	c.admit(t, 0, 1, 2, 3)
	return c
}

func (c *crowd) admit(t *testing.T, shops ...int) {
	for _, i := range shops {
		_, err := io.WriteString(c.gates[i], "\n")
		dt.Check(t, err)
	}
}

func (c *crowd) hear(shop int, line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, answer, ok := strings.Cut(line, " ")
	if !ok {
		c.opened++
		return
	}
	c.served[shop]++
	if c.answers[answer]++; answer == "<nil>" {
		c.final[id] = true
	}
}

func (c *crowd) await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	dt.Eventually(t, what, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return holds()
	})
}

// In the middle of a sale a process is killed, and then the primary, which has
// sold units that its successor knows nothing of. At full size:
//
//	go test ./stock -v -run TestCrowd -parallel 1 -buyers 100000 -units 1000
func TestCrowd(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url string, lag, kill func()){
		"single": func(t *testing.T) (string, func(), func()) {
			r := testserver.StartRedis(t, testserver.RedisOptions{})
			var before []byte
			return r.URL(), func() { before = r.Snapshot() }, func() { r.RestartFrom(before) }
		},
		"sentinel": func(t *testing.T) (string, func(), func()) {
			s := testserver.StartSentinel(t, testserver.RedisOptions{})
			primary := s.Primary()
			return s.URL(), func() { primary.CutReplication() }, primary.Kill
		},
		"cluster": func(t *testing.T) (string, func(), func()) {
			c := testserver.StartCluster(t, testserver.RedisOptions{})
			primary := c.PrimaryOf(c.Slot("stock.tv"))
			return c.URL(), func() { primary.CutReplication() }, primary.Kill
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, lag, kill := start(t)
			site, database := dt.At(url), testserver.NewDatabase(t, testserver.Postgres)
			db, sale := database.Open(), open(t, site, crowdOptions)
			dt.Check(t, createTables(db, *units))
			dt.Check(t, sale.Add(t.Context(), "opening", *units))
			c := startCrowd(t, shop{Site: site, Driver: database.Driver, DSN: database.DSN})

			c.await(t, "a tenth is sold", func() bool { return len(c.final) >= *units/10 })
			c.shops[3].Kill()
			c.admit(t, 4)
			lag()
			c.await(t, "half is sold", func() bool { return len(c.final) >= *units/2 })
			kill()
			c.await(t, "every buyer has an answer", func() bool { return c.served[0]+c.served[1]+c.served[2]+c.served[4] == *buyers/4*4 })

			// Reservations that the failover brought back expire, and latecomers get those units.
			late := 0
			dt.Eventually(t, "the sale is over", func() bool {
				level, err := sale.Level(t.Context())
				if level.Left > 0 {
					late++
					_ = buy(dt.Context(t), sale, order(fmt.Sprint("late", late), fmt.Sprint("late", late), 1)) // the database is checked below
				}
				return err == nil && level == stock.Level{Final: level.Final}
			})
			var sold, left, kept int
			c.mu.Lock()
			defer c.mu.Unlock()
			dt.Check(t, db.QueryRow(`SELECT sum(units), (SELECT units FROM items), count(*) FILTER (WHERE id = ANY($1)) FROM orders`,
				slices.Collect(maps.Keys(c.final))).Scan(&sold, &left, &kept))
			t.Logf("%d sold, %d left; %d told final, of which the database has %d; answers: %v", sold, left, len(c.final), kept, c.answers)
			if sold != *units || left != 0 || kept != len(c.final) {
				t.Fail()
			}
		})
	}
}
