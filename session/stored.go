package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder/internal/data"
)

//go:embed session.lua
var source string

var script = data.NewScript(source)

// readsPerCall bounds the sessions that are read together.
const readsPerCall = 64

// An id has two random halves. The first names the key, and stays. The second
// is the secret, of which Redis has only a digest, and which each login replaces.
// So a login is one atomic step, and a logout that races with it still finds the key.
type id struct{ key, secret string }

const half = 26 // the length of rand.Text: 130 bits

func newHalf() string { return rand.Text()[:half] }

func (i id) String() string { return i.key + i.secret }

func parseID(text string) (id, bool) {
	if len(text) != 2*half || strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
		return id{}, false
	}
	return id{text[:half], text[half:]}, true
}

func digest(secret string) string {
	if secret == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// A state is a session as last seen. The zero state is no session.
type state struct {
	id       id
	revision string
	value    string
}

func decode[T any](s state) (T, error) {
	var zero T
	if s == (state{}) {
		return zero, nil
	}
	value, err := data.Unmarshal[T](s.value)
	if err != nil {
		return zero, wrapUnreadable(err)
	}
	return value, nil
}

// wrapUnreadable removes the outer layer of a decoding error, which quotes the value. That may be secret.
func wrapUnreadable(err error) error {
	return fmt.Errorf("session: unreadable value: %w", cmp.Or(errors.Unwrap(err), errors.New("not UTF-8")))
}

// A lookup is one session's part in a call of session.lua.
type lookup struct {
	key, digest string
	era         int64

	outcome, revision, value string
}

// call reads a session, or with session.lua's further arguments writes it. It
// returns the zero state if the session has ended, and no value if it wrote one.
func (m *Manager[T]) call(ctx context.Context, i id, write ...any) (s state, written bool, err error) {
	q := &lookup{key: m.prefix + i.key, digest: digest(i.secret), outcome: "ended"}
	var refused bool
	switch refused, q.era, err = m.witness.refuses(ctx, i.key, q.digest); {
	case err != nil || refused:
	case len(write) > 0 || m.server.IsSharded():
		err = m.run(ctx, []*lookup{q}, write...)
	default:
		err = m.reads.Do(ctx, q, 1)
		if _, replied := errors.AsType[redis.Error](err); replied { // perhaps about another session in the batch
			err = m.run(ctx, []*lookup{q})
		}
	}
	switch {
	case err != nil:
		return state{}, false, fmt.Errorf("session: %w", err)
	case q.outcome == "foreign":
		return state{}, false, fmt.Errorf("session: the session is in format %s, and this release reads format 1", q.value)
	case q.outcome == "ended":
		return state{}, false, nil
	}
	return state{id: i, revision: q.revision, value: q.value}, q.outcome == "written", nil
}

func (m *Manager[T]) run(ctx context.Context, lookups []*lookup, write ...any) error {
	keys, args := make([]string, len(lookups)), make([]any, 2+len(lookups), 2+len(lookups)+len(write))
	var era int64
	for i, q := range lookups {
		keys[i], args[2+i], era = q.key, &q.digest, max(era, q.era)
	}
	args[0], args[1] = m.options.Idle.Milliseconds(), era
	reply, err := m.server.Run(ctx, script, keys, append(args, write...)...).Slice()
	if err != nil {
		return err
	}
	for i, q := range lookups {
		q.outcome, q.revision, q.value = reply[3*i].(string), reply[3*i+1].(string), reply[3*i+2].(string)
	}
	return nil
}
