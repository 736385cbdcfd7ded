package main

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/larder-go/larder/bench/internal/harness"
	"github.com/larder-go/larder/feed"
	"github.com/larder-go/larder/internal/testing/testserver"
)

const feedRows = 20_000

// feedDelay measures the time from sending an outside write to reading it on two nodes, while another
// connection commits so many transactions a second, of so many rows each.
func feedDelay(e testserver.Engine, rows, perSecond int) harness.Workload {
	setup := func(t testserver.T) harness.Round {
		options := testserver.SQLOptions{ChangeLog: true}
		if e == testserver.MySQL {
			options.Settings = []string{"gtid-mode=ON", "enforce-gtid-consistency=ON"}
		}
		d, namespace := testserver.SharedSQL(t, e, options).NewDatabase(t), testserver.Namespace()
		outside := plain(t, d)
		exec := func(format string, args ...any) error {
			_, err := outside.Exec(fmt.Sprintf(format, args...))
			return err
		}
		values := make([]string, feedRows+1)
		for id := range values {
			values[id] = fmt.Sprintf("(%d, 0, 'a row of some sixty bytes, which the log carries whole')", id)
		}
		harness.Check(t, exec("CREATE TABLE item (id INT PRIMARY KEY, n INT, note VARCHAR(80))"))
		harness.Check(t, exec("INSERT INTO item VALUES %s", strings.Join(values, ",")))
		nodes := []*sql.DB{cached(t, node(t, namespace), d, "item"), cached(t, node(t, namespace), d, "item")}
		startFeed(t, d, namespace)

		version := 0
		return func(length time.Duration) harness.Result {
			start, written := time.Now(), 0
			var load sync.WaitGroup
			var loadErr error
			load.Go(func() {
				for n := 0; time.Since(start) < length && loadErr == nil; n++ {
					time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
					from := 1 + written%feedRows
					loadErr = exec("UPDATE item SET n = n + 1 WHERE id BETWEEN %d AND %d", from, from+rows-1)
					written += rows
				}
			})
			var delays []time.Duration
			for time.Since(start) < length {
				version++
				sent := time.Now()
				harness.Check(t, exec("UPDATE item SET n = %d WHERE id = 0", version))
				for _, db := range nodes {
					awaitVersion(t, db, version)
				}
				delays = append(delays, time.Since(sent))
				time.Sleep(2 * time.Millisecond)
			}
			load.Wait()
			harness.Check(t, loadErr)
			slices.Sort(delays)
			ms := func(percentile int) float64 { return delays[(len(delays)-1)*percentile/100].Seconds() * 1000 }
			return harness.Result{Value: ms(99)}.With("median ms", ms(50)).With("rows/s", float64(written)/time.Since(start).Seconds()).
				WithSum("samples", float64(len(delays)))
		}
	}
	return harness.Workload{
		Name: fmt.Sprintf("feed/%s/%d", e, rows*perSecond), Unit: "p99 ms", LowerIsBetter: true,
		Title:      fmt.Sprintf("Outside write to fresh read on two nodes, %s, beside %d commits a second of %d rows", e, perSecond, rows),
		Contenders: []harness.Contender{{Name: "feed", Setup: setup}},
	}
}

func startFeed(t testserver.T, d *testserver.Database, namespace string) {
	c := node(t, namespace)
	ctx, stop := context.WithCancel(context.Background())
	working, done := make(chan struct{}), make(chan error, 1)
	started := sync.OnceFunc(func() { close(working) })
	go func() { done <- feed.Run(ctx, c, d.Driver, d.DSN, feed.Options{OnWorking: func(bool) { started() }}) }()
	select {
	case <-working:
		t.Cleanup(func() { stop(); <-done }) //nolint:errcheck // it only reports the cancellation
	case err := <-done:
		stop()
		t.Fatalf("%v", err)
	}
}

func awaitVersion(t testserver.T, db *sql.DB, version int) {
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(100 * time.Microsecond) {
		var n int
		if harness.Check(t, db.QueryRow("SELECT n FROM item WHERE id = 0").Scan(&n)); n == version {
			return
		}
	}
	t.Fatalf("a write did not reach a node in ten seconds")
}
