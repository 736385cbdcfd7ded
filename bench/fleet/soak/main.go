// Soak runs three nodes under a steady mix of reads, writes and faults, and fails if memory or
// goroutines keep growing. It is paced, and times nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const (
	ttl        = 5 * time.Second // short, so that the steady state comes soon
	tick       = 50 * time.Millisecond
	faultEvery = 4 * time.Second
	samples    = 10
)

var ctx = context.Background()

func main() {
	length := flag.Duration("for", 10*time.Minute, "how long to run, a minute at least")
	flag.Parse()
	if *length < time.Minute {
		log.Fatal("-for must be a minute at least")
	}
	if err := testserver.Run(func(t testserver.T) { soak(t, *length) }); err != nil {
		log.Fatal(err)
	}
}

// A node has a cache of tagged rows, a seventh of them absent, and one of pages built on those.
type node struct {
	client      *larder.Client
	rows, pages *larder.Cache[int64, string]
}

func open(t testserver.T, url string) *node {
	client, err := larder.Open(ctx, larder.Config{Redis: url, Logger: slog.New(slog.DiscardHandler)})
	harness.Check(t, err)
	n := &node{client: client}
	n.rows, err = larder.New(client, "rows", larder.Options[int64, string]{
		TTL: ttl, LocalSize: 500,
		Load: func(_ context.Context, id int64) (string, error) {
			if id%7 == 0 {
				return "", larder.ErrNotFound
			}
			return fmt.Sprintf("%0250d", id), nil
		},
		Tags: func(id int64, _ string) []string { return []string{tagOf(id)} },
	})
	harness.Check(t, err)
	n.pages, err = larder.New(client, "pages", larder.Options[int64, string]{TTL: ttl, LocalSize: 100, Load: n.rows.Get})
	harness.Check(t, err)
	return n
}

func tagOf(id int64) string { return strconv.FormatInt(id%100, 10) }

// work does one tick's operations. Keys that are read keep changing, as they do in a real system.
// Those that are invalidated repeat, or the bounded table of stamps would be filling all through the run.
func (n *node) work(t testserver.T) (operations int) {
	hot := func() int64 { return rand.Int64N(300) }
	check := func(err error) {
		operations++
		if !errors.Is(err, larder.ErrNotFound) && !errors.Is(err, larder.ErrPending) && !errors.Is(err, context.Canceled) {
			harness.Check(t, err)
		}
	}
	read := func(ctx context.Context, c *larder.Cache[int64, string], id int64) {
		_, err := c.Get(ctx, id)
		check(err)
	}
	for range 4 {
		read(ctx, n.rows, hot())
	}
	read(ctx, n.pages, hot())
	_, err := n.rows.GetMany(ctx, []int64{hot(), rand.Int64(), rand.Int64()})
	check(err)

	switch rand.IntN(8) {
	case 0:
		check(n.rows.Invalidate(ctx, hot()))
	case 1:
		check(n.client.InvalidateTags(ctx, tagOf(hot())))
	case 2:
		check(n.rows.Update(ctx, hot(), func(context.Context) error { return nil }))
	case 3:
		leaving, leave := context.WithCancel(ctx)
		go leave()
		read(leaving, n.pages, rand.Int64())
	}
	return operations
}

func soak(t testserver.T, length time.Duration) {
	redis := testserver.StartRedis(t, testserver.RedisOptions{Config: testserver.NoPersistence})
	admin := redis.Client()
	nodes := []*node{open(t, redis.URL()), open(t, redis.URL()), open(t, redis.URL())}
	defer func() {
		for _, n := range nodes {
			_ = n.client.Close()
		}
	}()
	// The first two nodes last the whole run, and no fault starts an epoch, which would hide a leak.
	faults := []func(){
		func() { _ = nodes[2].client.Close(); nodes[2] = open(t, redis.URL()) },
		func() { redis.Must("CLIENT", "KILL", "TYPE", "normal") },
		func() { redis.Must("SCRIPT", "FLUSH") },
		func() { redis.Must("CLIENT", "PAUSE", 1200) },
	}

	fmt.Println("| Time | Operations | Heap, KiB | Goroutines | Redis, KiB | Redis connections |\n|---|--:|--:|--:|--:|--:|")
	var heap, goroutines, used, connections []float64
	began, operations, faultsDone := time.Now(), 0, 0
	for len(heap) < samples {
		time.Sleep(tick)
		operations += nodes[rand.IntN(len(nodes))].work(t)
		switch elapsed := time.Since(began); {
		case elapsed > length*time.Duration(len(heap)+1)/samples:
			heap, goroutines = append(heap, harness.Heap()/1024), append(goroutines, float64(runtime.NumGoroutine()))
			info, err := admin.InfoMap(ctx).Result()
			harness.Check(t, err)
			bytes, bytesErr := strconv.ParseFloat(info["Memory"]["used_memory"], 64)
			clients, clientsErr := strconv.ParseFloat(info["Clients"]["connected_clients"], 64)
			harness.Check(t, errors.Join(bytesErr, clientsErr))
			used, connections = append(used, bytes/1024), append(connections, clients)
			i := len(heap) - 1
			fmt.Printf("| %v | %d | %.0f | %.0f | %.0f | %.0f |\n", elapsed.Round(time.Second), operations, heap[i], goroutines[i], used[i], clients)
		case elapsed > faultEvery*time.Duration(faultsDone+1):
			faults[faultsDone%len(faults)]()
			faultsDone++
		}
	}
	harness.Check(t, errors.Join(flat("the heap", heap, 512), flat("goroutines", goroutines, 5),
		flat("Redis's memory", used, 256), flat("connections", connections, 5)))
	fmt.Printf("\nFlat, through %d faults.\n", faultsDone)
}

// flat fails if even the least of the last three samples is more than slack above the most of samples 2 to 4.
func flat(what string, series []float64, slack float64) error {
	if early, late := slices.Max(series[1:4]), slices.Min(series[len(series)-3:]); late > early+slack {
		return fmt.Errorf("%s grew from %.0f to %.0f", what, early, late)
	}
	return nil
}
