package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/larder-go/larder/internal/data"
)

//go:embed enqueue.lua
var enqueueSource string

var enqueueScript = data.NewScript(enqueueSource)

const maxKey = 1024

// SendOptions configures one message. Times are compared with Redis's clock.
type SendOptions struct {
	// Delay is how long the message waits before it joins the back of the queue.
	Delay time.Duration
	// At is the time at which it does so. Set Delay or At, not both.
	At time.Time
	// Key, of up to 1,024 bytes, deduplicates: further messages with the same key
	// are dropped until KeyTTL has passed, whether or not the first has been handled.
	Key string
	// KeyTTL counts from when the first message is due: 24 hours by default.
	KeyTTL time.Duration
}

func (o SendOptions) validate() error {
	switch {
	case o.Delay != 0 && !o.At.IsZero():
		return errors.New("SendOptions has both Delay and At: set one")
	case len(o.Key) > maxKey:
		return fmt.Errorf("SendOptions.Key has %d bytes, and the limit is %d", len(o.Key), maxKey)
	case o.KeyTTL != 0 && (o.Key == "" || o.KeyTTL < time.Millisecond):
		return fmt.Errorf("SendOptions.KeyTTL is %v: it needs a Key, and must be at least 1ms", o.KeyTTL)
	}
	return nil
}

// SendWith is Send for one message with options. It reports whether the message
// was added, which it is not if its Key is a duplicate. With a Key, the call can
// be repeated after any error.
func (q *Queue[T]) SendWith(ctx context.Context, body T, o SendOptions) (added bool, err error) {
	envelope, err := encodeMessage(rand.Text(), body)
	if err = cmp.Or(err, o.validate(), q.checkOpen()); err != nil {
		return false, q.wrap(err)
	}
	// A part of a millisecond is rounded up, so that the message is not early.
	delay, at := o.Delay.Milliseconds(), o.At.Add(time.Millisecond-1).UnixMilli()
	if o.Delay > 0 {
		delay++
	}
	args := []any{q.channel, envelope, max(delay, 0), at, o.Key, cmp.Or(o.KeyTTL, 24*time.Hour).Milliseconds()}
	cmd := q.runReplicated(ctx, enqueueScript, q.keys, args)
	return cmd.Val() == int64(1), q.wrap(cmd.Err())
}
