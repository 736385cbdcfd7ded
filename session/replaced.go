package session

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/data"
)

// replacedTTL is how long after a login requests may still arrive with the earlier cookie. It is
// finite because a browser that never received the new cookie must be able to start a session.
const replacedTTL = time.Minute

//go:embed replaced.lua
var replacedSource string

var replacedScript = data.NewScript(replacedSource)

// markReplaced records that a login is about to replace the cookie that holds offered.
// The cookie's session may have expired, so the mark is a key of its own.
func (m *Manager[T]) markReplaced(ctx context.Context, offered id) error {
	_, err := m.runReplacedScript(ctx, offered, replacedTTL)
	return err
}

// checkNotReplaced returns ErrEnded if a login has just replaced the cookie that holds offered.
// The cookie of a new session would overwrite that of the login, and log the user out.
func (m *Manager[T]) checkNotReplaced(ctx context.Context, offered id) error {
	replaced, err := m.runReplacedScript(ctx, offered, 0)
	if replaced {
		return ErrEnded
	}
	return err
}

func (m *Manager[T]) runReplacedScript(ctx context.Context, offered id, ttl time.Duration) (bool, error) {
	if offered == (id{}) {
		return false, nil
	}
	keys := []string{m.prefix + "replaced:" + digest(offered.String())}
	replaced, err := m.server.Run(ctx, replacedScript, keys, ttl.Milliseconds()).Bool()
	if err != nil {
		return false, fmt.Errorf("session: %w", err)
	}
	return replaced, nil
}
