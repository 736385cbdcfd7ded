package session

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/internal/redisconn"
)

//go:embed vouch.lua
var vouchSource string

var vouchScript = data.NewScript(vouchSource)

const (
	lookEvery = 250 * time.Millisecond
	// witnessWait is how long a new process waits for an older one to vouch for Redis.
	witnessWait = 2 * time.Second
	// ownLog begins the history of a server that has an AOF, and never had a replica
	// nor was one. When it restarts, it comes back with its own writes.
	ownLog = "aof "
)

// A witness follows Redis for as long as its Manager is open. Once Redis has all
// of its ledger, it records in which history that is so. A process that starts
// later, and finds another, knows that logouts may be missing.
type witness struct {
	*ledger
	replicas data.ReplicaTracker
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func startWitness(ctx context.Context, server *data.Server, o Options) (*witness, error) {
	w := &witness{ledger: newLedger(server, o)}
	if err := w.join(ctx); err != nil {
		w.ledger.close()
		return nil, err
	}
	ctx, w.stop = context.WithCancel(context.Background())
	w.running.Go(func() {
		defer w.ledger.close()
		for backoff.Sleep(ctx, lookEvery) == nil {
			// Any other error is reported by the requests that meet it.
			if errors.Is(w.look(ctx), larder.ErrClosed) {
				return
			}
		}
	})
	return w, nil
}

func (w *witness) close() {
	w.stop()
	w.running.Wait()
}

// join reads the log. If nobody vouches for it, every session ends.
func (w *witness) join(ctx context.Context) error {
	if err := w.server.CheckReplicationID(ctx); err != nil {
		return err
	}
	if err := w.server.CheckFormat(ctx, w.keys[1]); err != nil {
		return err
	}
	for began := time.Now(); ; {
		history, err := w.survey(ctx)
		if err == nil {
			err = w.exchange(ctx)
		}
		switch recorded := w.onRecord(); {
		case err != nil || recorded == history:
			return err
		case recorded == "":
			return w.vouch(ctx, history, false)
		case time.Since(began) < witnessWait:
			_ = backoff.Sleep(ctx, lookEvery/5) // if ctx has ended, the next survey says so
		case strings.HasPrefix(recorded, ownLog) && strings.HasPrefix(history, ownLog):
			return w.vouch(ctx, history, false)
		default:
			w.server.Log.Warn("larder: Redis may have lost logouts while no process was watching, so all sessions end", "key", w.keys[1])
			return errors.Join(w.vouch(ctx, history, true), w.exchange(ctx))
		}
	}
}

// look surveys first, so that it never vouches for a server newer than its exchange.
func (w *witness) look(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, staleAfter/2) // a silent shard must not keep the log unread
	defer cancel()
	history, err := w.survey(brief)
	if err = errors.Join(err, w.exchange(ctx)); err != nil || history == w.onRecord() {
		return err
	}
	return w.vouch(ctx, history, false)
}

func (w *witness) vouch(ctx context.Context, history string, endAll bool) error {
	return w.server.Run(ctx, vouchScript, w.keys[1:], history, endAll).Err()
}

// survey counts every primary's replicas. It returns the history of the one that
// has the log: its replication ID, which changes at each restart and failover.
func (w *witness) survey(ctx context.Context) (history string, err error) {
	home, err := w.server.Primary(ctx, w.keys[0])
	if err != nil {
		return "", w.server.Explain(ctx, err)
	}
	var info, persistence redisconn.Info
	err = w.server.EachPrimary(ctx, func(ctx context.Context, node redis.UniversalClient) error {
		text, err := data.ParseInfo(node.Info(ctx, "replication").Result())
		w.replicas.Observe(text, time.Now())
		if node != home {
			return err
		}
		if info = text; info.Field("repl_backlog_active") == "0" && info.Field("second_repl_offset") == "-1" {
			persistence, err = data.ParseInfo(node.Info(ctx, "persistence").Result())
		}
		return err
	})
	if history = data.ReplicationID(info); persistence.Field("aof_enabled") == "1" {
		history = ownLog + history
	}
	return history, err
}
