// Package node is the process that the checker runs several of. It reads and writes one table
// through Larder, in every way that Larder offers, and records each call.
//
// It prints "ready" once it has started, and then runs one command per line of input:
// [HangCommand], [WriteCommand] or [SaturateCommand]. At the end of input it closes.
package node

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/checker/history"
)

const (
	// Variable names the environment variable that holds a node's Config as JSON.
	Variable = "LARDER_CHECK_NODE"
	// Namespace is the nodes' namespace.
	Namespace = "check"

	// HangCommand commits a write to [IntendedRow] under Update, prints the version, and blocks until the node is killed.
	HangCommand = "hang"
	// WriteCommand writes to [IntendedRow] and invalidates it, and prints the version whether or not that is confirmed.
	WriteCommand = "write"
	// SaturateCommand overloads the node's scheduler for two seconds, and then prints "done".
	SaturateCommand = "saturate"

	writerCount = 2
	readTimeout = time.Second
	// memoryReadsPerRemoteRead keeps the share of reads from Redis or the loader above a tenth.
	memoryReadsPerRemoteRead = 8
)

// Config is what the checker tells a node.
type Config struct {
	Index      int
	Seed       uint64
	Dir        string // of the history
	Redis      string
	Database   string
	Witness    string        // a DSN, or empty
	Rest       time.Duration // between a reader's bursts; writers slow down with it
	Burst      int           // reads from memory between two rests
	Readers    int           // goroutines that read
	NoLease    bool          // sets larder.Config.NoLease
	LocalSize  int           // of each cache
	NewRelease bool          // use the second version of the value's type
	CacheAside bool          // use plain cache-aside in place of Larder
}

// RunIfAsked runs a node and exits, if this process was started as one.
func RunIfAsked() {
	text := os.Getenv(Variable)
	if text == "" {
		return
	}
	var cfg Config
	err := json.Unmarshal([]byte(text), &cfg)
	if err == nil {
		err = run(cfg)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "node:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A workload makes one call, chosen at random, and records it.
type workload interface {
	read(*worker) history.Outcome
	write(*worker)
	// hang commits a write that it never invalidates, and passes on the version.
	hang(committed func(version uint32)) error
	// writeIntended writes IntendedRow and invalidates it. The invalidation may be left pending.
	writeIntended() (version uint32, err error)
}

func run(cfg Config) error {
	board, _, err := history.OpenBoard(cfg.Dir)
	if err != nil {
		return err
	}
	db, err := openTable(cfg.Database)
	if err != nil {
		return err
	}
	load, closeLoad, err := openWorkload(cfg, db, board)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var running sync.WaitGroup
	for i := range cfg.Readers + writerCount {
		log, err := history.NewLog(cfg.Dir, fmt.Sprint("node", cfg.Index))
		if err != nil {
			return err
		}
		w := &worker{Rand: rand.New(rand.NewPCG(cfg.Seed, uint64(i))), board: board, log: log, quiet: i%2 == 0}
		if i < cfg.Readers {
			running.Go(func() { w.keepReading(ctx, load, cfg) })
		} else {
			running.Go(func() { w.keepWriting(ctx, load, cfg) })
		}
	}

	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch command := input.Text(); command {
		case HangCommand:
			if err := load.hang(func(version uint32) { fmt.Println(version) }); err != nil {
				return err
			}
		case WriteCommand:
			version, err := load.writeIntended()
			if err != nil {
				return err
			}
			fmt.Println(version)
		case SaturateCommand:
			saturateCPU(2 * time.Second)
			fmt.Println("done")
		default:
			return fmt.Errorf("unknown command %q", command)
		}
	}
	stop()
	running.Wait()
	if err := closeLoad(); err != nil {
		fmt.Fprintln(os.Stderr, "node:", err) // their writers were told that they were pending
	}
	return nil
}

// saturateCPU runs 1,000 goroutines on one processor for duration. Each yields after 1 ms of work.
func saturateCPU(duration time.Duration) {
	runtime.GOMAXPROCS(1)
	defer runtime.SetDefaultGOMAXPROCS()
	deadline := time.Now().Add(duration)
	var running sync.WaitGroup
	for range 1000 {
		running.Go(func() {
			for time.Now().Before(deadline) {
				for start := time.Now(); time.Since(start) < time.Millisecond; {
					continue
				}
				runtime.Gosched()
			}
		})
	}
	running.Wait()
}

func openWorkload(cfg Config, db table, board *history.Board) (workload, func() error, error) {
	if cfg.CacheAside {
		return openCacheAside(cfg.Redis, db)
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Any("tick", board.Tick.Load())
			}
			return a
		},
	}))
	config := larder.Config{Redis: cfg.Redis, Namespace: Namespace, NoLease: cfg.NoLease, Logger: logger.With("node", cfg.Index)}
	if cfg.Witness != "" {
		var err error
		if config.Witness, err = sql.Open("pgx", cfg.Witness); err != nil {
			return nil, nil, err
		}
	}
	client, err := larder.Open(context.Background(), config)
	if err != nil {
		return nil, nil, err
	}
	open := openCaches[oldValue]
	if cfg.NewRelease {
		open = openCaches[newValue]
	}
	load, err := open(client, db, board, cfg.LocalSize)
	return load, client.Close, err
}

// A worker is one goroutine's source of chance, and its record.
type worker struct {
	*rand.Rand
	board *history.Board
	log   *history.Log
	quiet bool // it reads only rows that are seldom written, and so is seldom waiting for a load

	readContext context.Context
	cancelRead  context.CancelFunc
	renewAt     time.Time // of readContext
}

// getReadContext returns a context that times out after readTimeout, or up to 10% later.
// Consecutive reads share it, because a timer costs more than a read from memory.
func (w *worker) getReadContext() context.Context {
	if now := time.Now(); now.After(w.renewAt) {
		if w.cancelRead != nil {
			w.cancelRead()
		}
		w.renewAt = now.Add(readTimeout / 10)
		w.readContext, w.cancelRead = context.WithDeadline(context.Background(), w.renewAt.Add(readTimeout))
	}
	return w.readContext
}

// keepReading reads in bursts, and sleeps between them. A load or an error ends a burst.
// While Board.MemoryBudget is exhausted, so does a read from memory.
func (w *worker) keepReading(ctx context.Context, load workload, cfg Config) {
	for ctx.Err() == nil {
		outcome := history.Memory
		for spent := 0; spent < cfg.Burst && ctx.Err() == nil; {
			outcome = load.read(w)
			if outcome == history.Failed || outcome == history.Loader {
				break
			}
			w.board.Hits[cfg.Index].Add(1)
			if outcome == history.Redis {
				spent += memoryReadsPerRemoteRead
			} else if spent++; w.board.MemoryBudget.Load() <= 0 {
				break
			}
		}
		if outcome == history.Loader { // spare the database in an outage
			time.Sleep(3 * time.Millisecond)
		}
		time.Sleep(cfg.Rest)
	}
}

func (w *worker) keepWriting(ctx context.Context, load workload, cfg Config) {
	for ctx.Err() == nil {
		load.write(w)
		time.Sleep(w.upTo(300*time.Millisecond + 40*cfg.Rest))
	}
}

func (w *worker) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }

// observe makes one read, and records the rows that it returns.
func (w *worker) observe(kind history.Kind, read func() (rows, history.Outcome, error)) history.Outcome {
	e := history.Event{Kind: kind, Tick: w.board.Tick.Load()}
	seen, outcome, err := read()
	switch {
	case errors.Is(err, errGarbled): // also of a read that a loader made
		e.Kind, e.Outcome, e.Row = history.Garbled, outcome, seen[0].ID
		w.log.Add(e)
	case err != nil:
		fmt.Fprintf(os.Stderr, "tick=%d a read failed: %v\n", e.Tick, err)
		w.board.FailedReads.Add(1)
		w.log.Add(e)
	default:
		if e.Outcome = outcome; outcome == history.Memory {
			w.board.MemoryBudget.Add(-1)
		} else {
			w.board.MemoryBudget.Add(memoryReadsPerRemoteRead)
		}
		w.record(e, seen[:])
	}
	return e.Outcome
}

// finish records a write whose invalidation has returned err.
func (w *worker) finish(kind history.Kind, written []row, err error) {
	if len(written) == 0 { // the database failed, and nothing is claimed
		return
	}
	e := history.Event{Kind: kind, Tick: w.board.Tick.Load()}
	if err == nil {
		e.Outcome, e.Tick = history.Done, w.board.Tick.Add(1)
		w.board.Latest.Store(written[0].ID)
	}
	w.record(e, written)
}

func (w *worker) record(e history.Event, list []row) {
	for _, r := range list {
		if r.ID != 0 {
			e.Row, e.Version = r.ID, r.Version
			w.log.Add(e)
			e.More = true
		}
	}
}
