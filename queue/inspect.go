package queue

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
)

var (
	//go:embed stats.lua
	statsSource string
	//go:embed dead.lua
	deadSource string

	statsScript = data.NewScript(statsSource)
	deadScript  = data.NewScript(deadSource)
)

const maxLetters = 1000

// Stats is what a queue held at one moment.
type Stats struct {
	Name      string
	Ready     int64 // waiting for a consumer
	Active    int64 // being handled
	Delayed   int64 // waiting for their time, or to be tried again
	Dead      int64 // given up on
	Consumers int64 // Consume calls whose lease is running
}

// Stats counts the queue's messages.
func (q *Queue[T]) Stats(ctx context.Context) (Stats, error) { return q.stats(ctx) }

func (p place) stats(ctx context.Context) (Stats, error) {
	n, err := p.server.Run(ctx, statsScript, p.keys).Int64Slice()
	if err != nil {
		return Stats{}, p.wrap(err)
	}
	return Stats{Name: p.name, Ready: n[0], Active: n[1], Delayed: n[2], Dead: n[3], Consumers: n[4]}, nil
}

// List counts the messages of every queue that has been opened in c's
// namespace, in order of name. To work on one without knowing its type, open it
// as a Queue[json.RawMessage].
func List(ctx context.Context, c *larder.Client) ([]Stats, error) {
	server, err := data.Connect(c)
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	names, err := server.Do(ctx, "smembers", server.QueueNames()).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("queue: listing: %w", err)
	}
	slices.Sort(names)
	all := make([]Stats, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, name := range names {
		group.Go(func() (err error) {
			all[i], err = locate(server, name).stats(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return all, nil
}

// A DeadLetter is a message that was given up on. It stays until it is sent
// again or discarded.
type DeadLetter struct {
	ID       string
	Body     string // as stored, since being unreadable may be why it is here
	Attempts int
	Error    string // of the last attempt
	Died     time.Time
}

// letter returns the stored form of a dead letter.
func letter(envelope string, cause error) string {
	text := cause.Error()
	quoted, _ := json.Marshal(text[:min(len(text), 2048)]) // a string cannot fail
	return string(quoted) + "\n" + envelope
}

func parseLetter(text string) DeadLetter {
	quoted, envelope, _ := strings.Cut(text, "\n")
	l := DeadLetter{Body: envelope}
	if json.Unmarshal([]byte(quoted), &l.Error) != nil {
		l.Error = quoted
	}
	if e, ok := data.ParseEnvelope(envelope); ok {
		l.Body, l.Attempts = e.Body, e.Failures
	}
	return l
}

// Dead lists up to limit dead letters, at most 1,000, oldest first, after
// skipping offset of them.
func (q *Queue[T]) Dead(ctx context.Context, offset, limit int) ([]DeadLetter, error) {
	if offset < 0 || limit < 1 || limit > maxLetters {
		return nil, q.wrap(fmt.Errorf("offset is %d and limit is %d: need an offset of 0 or more, and a limit of 1 to %d", offset, limit, maxLetters))
	}
	reply, err := q.server.Run(ctx, deadScript, q.keys, "list", offset, offset+limit-1).StringSlice()
	if err != nil {
		return nil, q.wrap(err)
	}
	var letters []DeadLetter
	for fields := range slices.Chunk(reply, 3) {
		l := parseLetter(fields[2])
		died, _ := strconv.ParseFloat(fields[1], 64) // a score
		l.ID, l.Died = fields[0], time.UnixMilli(int64(died))
		letters = append(letters, l)
	}
	return letters, nil
}

// Resend moves dead letters to the back of the queue, with all their attempts
// before them. It returns how many of the ids were dead letters.
func (q *Queue[T]) Resend(ctx context.Context, ids ...string) (int, error) {
	return q.exhume(ctx, "resend", ids)
}

// Discard deletes dead letters. It returns how many of the ids were dead letters.
func (q *Queue[T]) Discard(ctx context.Context, ids ...string) (int, error) {
	return q.exhume(ctx, "discard", ids)
}

func (p place) exhume(ctx context.Context, verb string, ids []string) (int, error) {
	total, keys := 0, append(slices.Clip(p.keys), p.server.QueueKey(p.name, "discarded"))
	for ids := range slices.Chunk(ids, maxLetters) {
		args := []any{verb, p.channel}
		for _, id := range ids {
			args = append(args, id)
		}
		n, err := p.server.Run(ctx, deadScript, keys, args...).Int()
		if total += n; err != nil {
			return total, p.wrap(err)
		}
	}
	return total, nil
}
